//! `jobend drill`.

use crate::Fixture;
use crate::support::process::Finished;

/// Also asserts that the drill leaves every real file as it was.
#[track_caller]
fn drill(script: &str) -> Finished {
    let job = Fixture::gated(
        "CREATE TABLE t AS SELECT value AS a FROM generate_series(1, 50); CREATE TABLE audit (why)",
        script,
    );
    job.open("other.db").execute_batch("CREATE TABLE u AS SELECT 1 AS a").unwrap();
    job.write("out.csv", "yesterday");
    let state = || {
        job.files()
            .into_iter()
            .map(|name| (std::fs::read(job.path(&name)).unwrap(), name))
            .collect::<Vec<_>>()
    };
    let before = state();
    let finished = job.run(&["drill", "job.sql", "--db", "job.db", "--moments", "6"]);
    assert!(state() == before, "{finished:#?}");
    finished
}

#[test]
fn a_safe_script_passes_and_touches_nothing_real() {
    drill(
        "ATTACH 'file:other.db' AS other; CREATE TABLE stamp AS SELECT random();
         -- jobend: chunk t.rowid every 10
         INSERT INTO u SELECT a FROM t WHERE rowid BETWEEN job_chunk_first() AND job_chunk_last();
.once out.csv
         SELECT sum(a) FROM u;
         VACUUM other INTO 'backup.db';
         -- jobend: on end
         INSERT INTO audit SELECT count(*) FROM t;",
    )
    .exits(0)
    .says("table stamp of job.db differs between clean runs")
    .says("table audit is written by `on end`")
    .says("safe to stop");
}

#[test]
fn a_script_that_cannot_resume_is_caught() {
    drill("CREATE TEMP TABLE todo AS SELECT * FROM t;\nDELETE FROM t;\nCREATE TABLE done AS SELECT * FROM todo;")
        .exits(1)
        .says("not safe to stop: with SIGTERM just after step job.sql:2 committed")
        .says("'todo'");
}

#[test]
fn a_clean_up_that_loses_rows_is_caught() {
    drill("CREATE TABLE staged AS SELECT * FROM t;\nCREATE TABLE fact AS SELECT * FROM staged;\n-- jobend: on end\nDELETE FROM staged;")
        .exits(1)
        .says("table fact of job.db has 0 rows, and 50 after a clean run");
}

#[test]
fn what_a_sandbox_cannot_contain_is_refused() {
    drill(".shell rm out.csv").exits(2).says("job.sql:1: a drill cannot keep `.shell rm out.csv`");
    drill(".load ./fileio").exits(2).says(".load");
    Fixture::new("COPY (SELECT 1) TO 'out.csv';")
        .run(&["drill", "job.sql", "--engine", "datafusion"])
        .exits(2)
        .says("COPY");
}
