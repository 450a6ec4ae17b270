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
    let script = "ATTACH 'new.db' AS new; CREATE TABLE new.big AS {ENDLESS};\nBEGIN; DROP TABLE IF EXISTS people;\n.import --csv in.csv people\nCOMMIT;\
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
            "CREATE TABLE new (a);\nDROP TABLE t;\nALTER TABLE new RENAME TO T;",
            "job.sql:2: warning: unsafe to stop: T is gone or empty",
        ),
        (
            "DROP TABLE IF EXISTS main.u;\nCREATE TABLE IF NOT EXISTS u AS SELECT 1;",
            "job.sql:1: warning: unsafe to stop: u is gone or empty",
        ),
        ("INSERT INTO t SELECT replace('a', 'a', 'b');", "job.sql:1: warning: unsafe to repeat"),
        ("INSERT OR IGNORE INTO t VALUES (1);", "job.sql:1: warning: unsafe to repeat"),
        (
            "UPDATE t SET a = t.a * 2;",
            "job.sql:1: warning: unsafe to repeat: a second run changes t.a again",
        ),
        (
            "CREATE UNIQUE INDEX i ON t (a);\nINSERT INTO t VALUES (1) ON CONFLICT DO UPDATE SET a = a + 1;",
            "job.sql:2: warning: unsafe to repeat: a second run changes t.a again",
        ),
        (
            "CREATE TEMP TABLE x AS SELECT a FROM t; CREATE TEMP TABLE y AS SELECT a FROM x;\nUPDATE t SET a = 0;\nSELECT * FROM y;",
            "job.sql:3: warning: unsafe to stop: a resume cannot rebuild the TEMP table y",
        ),
        (
            "CREATE TABLE u (a);\n.import --csv late.csv u",
            "job.sql:2: warning: late.csv is not there yet",
        ),
        (".once out/a.csv\nSELECT 1;", "job.sql:1: warning: the folder out is not there yet"),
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

#[test]
fn what_only_looks_unsafe_or_wrong_is_let_be() {
    for script in [
        "INSERT INTO t SELECT shut FROM gate WHERE shut NOT IN (SELECT a FROM t);",
        "CREATE UNIQUE INDEX i ON t (a); REPLACE INTO t VALUES (1);",
        "UPDATE t SET a = a * 100 WHERE a < 1;",
        "DELETE FROM t; INSERT INTO t VALUES (1); SELECT * FROM t; DELETE FROM t;",
        "DROP TABLE IF EXISTS new; CREATE TABLE new AS SELECT 1; BEGIN; DROP TABLE t; ALTER TABLE new RENAME TO t; COMMIT;",
        "ALTER TABLE t ADD b AS (a + 1); SELECT b FROM t;",
        "BEGIN; CREATE TABLE u (a); ROLLBACK; CREATE TABLE u (b); SELECT b FROM u;",
        "CREATE TABLE u (a);\n.once made.csv\nSELECT 1;\n.import --csv made.csv u",
        "CREATE TEMP TABLE x AS SELECT a FROM t; UPDATE t SET a = 0; DROP TABLE x; CREATE TEMP TABLE x AS SELECT 1; SELECT * FROM x;",
    ] {
        assert_eq!(check(script, 0), "", "{script}");
    }
}

#[test]
fn the_start_of_an_imported_file_is_held_against_its_table() {
    assert_eq!(
        check("CREATE TABLE u (id, name);\n.import --csv in.csv u", 2),
        "in.csv:1: error: this row is a header, and would be loaded as data: pass over it with --skip\n"
    );
}
