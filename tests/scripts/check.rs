//! `jobend check`.

use crate::Fixture;

#[track_caller]
fn check(script: &str, code: i32) -> String {
    let job = Fixture::gated("CREATE TABLE t (a)", script);
    job.write("in.csv", "id,name\n1,Ada\n");
    let before = (job.files(), std::fs::read(job.path("job.db")).unwrap());
    let findings = job.run(&["check", "job.sql", "--db", "job.db"]).exits(code).stdout;
    assert_eq!((job.files(), std::fs::read(job.path("job.db")).unwrap()), before);
    findings
}

#[test]
fn a_sound_script_has_no_findings_and_is_not_run() {
    let script = "ATTACH 'new.db' AS new; CREATE TABLE new.big AS {ENDLESS};\nDROP TABLE IF EXISTS people;\n.import --csv in.csv people\n\
                  BEGIN; DELETE FROM t; INSERT INTO t SELECT sqrt(id) FROM people; COMMIT;\n\
                  .once out.csv\nSELECT job_sleep(3600), end_job() FROM big; VACUUM INTO 'copy.db';";
    assert_eq!(check(script, 0), "");
}

#[test]
fn a_dump_passes_and_loads_beside_a_checkpoint() {
    let dump = "CREATE TABLE first (a); BEGIN; PRAGMA writable_schema=ON;
        INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)VALUES('view','v','v',0,'CREATE VIEW v AS SELECT 1');
        CREATE TABLE _jobend_checkpoint (job TEXT, origin TEXT, key TEXT, step INTEGER, record TEXT NOT NULL, PRIMARY KEY (job, origin, key, step)) WITHOUT ROWID;
        ANALYZE sqlite_schema; INSERT INTO sqlite_stat1 VALUES('first',NULL,'1');
        PRAGMA writable_schema=OFF; COMMIT; SELECT job_param('key');";
    assert_eq!(check(dump, 0), "");
    Fixture::new(dump).go(&["--key", "k"]).exits(0);
}

#[test]
fn every_error_is_named_in_one_go() {
    assert_eq!(
        check(
            "SELECT median_ish(a) FROM t;\nSELECT :day;\nSELECT b FROM t;\nSELECT FROM;\nCREATE TABLE t (a);",
            2
        ),
        "job.sql:1: error: no such function: median_ish\n\
         job.sql:2: error: parameter 'day' is missing: pass --param day=VALUE\n\
         job.sql:3: error: no such column: b\n\
         job.sql:4: error: near \"FROM\": syntax error\n\
         job.sql:5: error: table t already exists\n"
    );
}

#[test]
fn what_is_unsafe_to_stop_or_repeat_is_named() {
    for (script, finding) in [
        (
            "DELETE FROM t;\nINSERT INTO t VALUES (1);",
            "job.sql:1: warning: unsafe to stop: t is gone or empty",
        ),
        (
            "DROP TABLE t;\nCREATE TABLE t AS SELECT 1;",
            "job.sql:1: warning: unsafe to stop: t is gone or empty",
        ),
        (
            "INSERT INTO t VALUES (1);",
            "job.sql:1: warning: unsafe to repeat: a second run adds these rows to t again",
        ),
        (
            "CREATE TABLE IF NOT EXISTS u (a);\nINSERT INTO u VALUES (1);",
            "job.sql:2: warning: unsafe to repeat",
        ),
        (
            ".shell touch ran",
            "job.sql:1: warning: unsafe to repeat: after a stop or a crash this command may run a second time",
        ),
        (
            "CREATE TEMP TABLE todo AS SELECT a FROM t;\nUPDATE t SET a = 0;\nSELECT * FROM todo;",
            "job.sql:3: warning: unsafe to stop: a resume cannot rebuild the TEMP table todo",
        ),
        (
            "SELECT 1;\n-- jobend: on end\nDELETE FROM t;",
            "job.sql:3: note: another host ignores `on end`",
        ),
    ] {
        let findings = check(script, 0);
        assert!(
            findings.starts_with(finding) && findings.lines().count() == 1,
            "{script}\n{findings}"
        );
    }
}
