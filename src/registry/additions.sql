-- Made by the first writer that needs them. A jobend that knows nothing of them can still share
-- the registry, so its format stays 1.

-- What is out of the ordinary about a launch. Most runs have no row.
CREATE TABLE launches (
    run         INTEGER PRIMARY KEY,
    detached    INTEGER NOT NULL DEFAULT 0,  -- its parent went on without waiting for it
    catching_up INTEGER NOT NULL DEFAULT 0,
    memory      INTEGER                      -- bytes kept for it while it is at work
);

-- A row for each wait of one run for another that is in progress.
CREATE TABLE waits (run INTEGER NOT NULL, waiter INTEGER NOT NULL);

-- Keys that programs completed in runs that have since been pruned. A time is written in UTC.
CREATE TABLE pruned_keys (
    name TEXT NOT NULL,
    key  TEXT NOT NULL,
    run  INTEGER NOT NULL,
    PRIMARY KEY (name, key)
) WITHOUT ROWID;

CREATE INDEX runs_by_key ON runs (name, key) WHERE key IS NOT NULL;
CREATE INDEX schedules_by_name ON schedules (name);
-- All that the report of missed runs reads of a finished run. One job's rows lie far apart.
CREATE INDEX runs_for_reports
    ON runs (name, counts_at, state, created_at, started_at, finished_at, end_reason, key, database);
