-- Format 1. Times are milliseconds since 1970, UTC. Everything here runs on SQLite 3.34.

CREATE TABLE runs (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    name         TEXT NOT NULL,
    key          TEXT,
    database     TEXT,
    subsystem    TEXT NOT NULL,
    state        TEXT NOT NULL,
    waiting_for  TEXT,
    parent       INTEGER,
    slot         INTEGER,           -- the run whose slot this one is in: itself, or a lender
    lock         INTEGER NOT NULL,  -- the byte of alive.lock that the process holds
    bell         INTEGER NOT NULL,  -- its folder under bells/
    pid          INTEGER NOT NULL,
    params       TEXT NOT NULL,     -- JSON object
    info         TEXT NOT NULL DEFAULT '{}',
    step         TEXT,
    row_count    INTEGER NOT NULL DEFAULT 0,
    warnings     INTEGER NOT NULL DEFAULT 0,
    counts_at    INTEGER NOT NULL,  -- the time that decides which scheduled slot it is for
    created_at   INTEGER NOT NULL,
    started_at   INTEGER,
    heartbeat_at INTEGER NOT NULL,
    finished_at  INTEGER,
    end_mode     TEXT,
    end_reason   TEXT,
    ended_by     TEXT,
    end_note     TEXT,
    sqlstate     TEXT,
    message      TEXT,
    exit_code    INTEGER
);
CREATE INDEX runs_by_name ON runs (name);
CREATE INDEX runs_by_slot ON runs (name, counts_at);
CREATE INDEX runs_by_finish ON runs (finished_at);

CREATE TABLE steps (
    run         INTEGER NOT NULL,
    position    INTEGER NOT NULL,
    name        TEXT NOT NULL,
    state       TEXT NOT NULL,
    row_count   INTEGER NOT NULL,
    sqlstate    TEXT,
    started_at  INTEGER NOT NULL,
    finished_at INTEGER,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;

CREATE TABLE log (
    run        INTEGER NOT NULL,
    position   INTEGER NOT NULL,
    at         INTEGER NOT NULL,
    level      TEXT NOT NULL,
    message_id TEXT,
    text       TEXT NOT NULL,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE INDEX log_of_ends ON log (run, position) WHERE message_id IS NOT NULL;

CREATE TABLE requests (
    run      INTEGER NOT NULL,
    position INTEGER NOT NULL,
    mode     TEXT NOT NULL,
    delay_ms INTEGER NOT NULL,
    reason   TEXT NOT NULL,
    sender   TEXT NOT NULL,
    note     TEXT,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;

CREATE TABLE subsystems (name TEXT PRIMARY KEY, max_runs INTEGER) WITHOUT ROWID;

-- A subsystem is ended while it has an open outage. The name '*' stands for everything.
CREATE TABLE outages (
    subsystem TEXT NOT NULL,
    since     INTEGER NOT NULL,
    until     INTEGER,
    sender    TEXT NOT NULL,
    note      TEXT
);

-- Launches that did no work for their own slot, for the report of missed runs.
CREATE TABLE refusals (
    name      TEXT NOT NULL,
    counts_at INTEGER NOT NULL,
    cause     TEXT NOT NULL,
    PRIMARY KEY (name, counts_at)
) WITHOUT ROWID;

-- Up to when each job's history has been pruned.
CREATE TABLE horizons (name TEXT PRIMARY KEY, until INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE settings (key TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- A change closes one version and opens the next, so that the past keeps its meaning.
CREATE TABLE schedules (
    name       TEXT NOT NULL,
    since      INTEGER NOT NULL,
    until      INTEGER,
    definition TEXT NOT NULL        -- JSON
);
CREATE TABLE calendars (
    name       TEXT NOT NULL,
    until      INTEGER,
    definition TEXT NOT NULL        -- JSON
);

PRAGMA user_version = 1;
