//! Steps that write to attached databases.

use crate::{Fixture, rows};

#[test]
fn each_checkpoint_goes_with_the_file_that_its_step_writes() {
    for mode in ["delete", "wal"] {
        let job = Fixture::gated(
            &format!("PRAGMA journal_mode = {mode}; CREATE TABLE t (a)"),
            "ATTACH :other AS other; CREATE TABLE other.u (a); INSERT INTO u VALUES (1); INSERT INTO t VALUES (1);
             INSERT INTO u VALUES (2); DETACH other; {GATE} INSERT INTO t VALUES (2);",
        );
        let args = ["--param", "other=other.db"];
        job.go(&args).exits(75);
        assert_eq!(rows(&job.open("other.db"), "SELECT step FROM _jobend_checkpoint"), "0 1 2 3 5");
        job.open_gate();
        job.go(&args).exits(0);
        assert_eq!(job.query("SELECT * FROM t"), "1 2");
        assert_eq!(
            rows(&job.open("other.db"), "SELECT a FROM u UNION ALL SELECT name FROM sqlite_master"),
            "1 2 u"
        );
    }
}

#[test]
fn a_database_that_is_only_read_is_not_written() {
    let job = Fixture::gated(
        "",
        "ATTACH 'out.db' AS out; CREATE TABLE out.copy AS SELECT * FROM gate; {GATE} INSERT INTO copy VALUES (2);",
    );
    let before = std::fs::read(job.path("job.db")).unwrap();
    job.go(&[]).exits(75);
    assert_eq!(std::fs::read(job.path("job.db")).unwrap(), before);
    job.open_gate();
    job.go(&[]).exits(0);
    assert_eq!(rows(&job.open("out.db"), "SELECT * FROM copy"), "1 2");
}

#[test]
fn runs_on_different_databases_can_share_an_output() {
    let job = Fixture::new(
        "ATTACH 'all.db' AS whole; CREATE TABLE IF NOT EXISTS whole.t (a); INSERT INTO t VALUES (1);",
    );
    for db in ["a.db", "b.db", "a.db"] {
        job.run(&["run", "job.sql", "--db", db, "--key", "monday"]).exits(0);
    }
    assert_eq!(rows(&job.open("all.db"), "SELECT count(*) FROM t"), "2");
}

#[test]
fn a_step_on_two_files_runs_only_if_they_commit_together() {
    let script = |pragma| {
        format!(
            "{pragma} ATTACH 'other.db' AS other; CREATE TABLE t (a); CREATE TABLE other.u (a);\n-- jobend: step both\nINSERT INTO t VALUES (1); INSERT INTO u VALUES (1);"
        )
    };
    Fixture::new(&script("")).go(&[]).exits(0);
    for pragma in ["PRAGMA journal_mode = WAL;", "PRAGMA synchronous = OFF;"] {
        let job = Fixture::new(&script(pragma));
        job.go(&[]).exits(2).says("job.sql:3: this step writes to main and other");
        assert_eq!(job.files(), ["job.sql"]);
    }
}

#[test]
fn a_script_can_remove_or_publish_a_file_that_it_built() {
    for (command, left) in [
        ("rm stage.db", &["job.db", "job.sql"][..]),
        ("mv stage.db out.db", &["job.db", "job.sql", "out.db"]),
    ] {
        let job = Fixture::gated(
            "CREATE TABLE t (a)",
            &format!(
                "ATTACH 'stage.db' AS s; CREATE TABLE s.raw AS SELECT 1; INSERT INTO t SELECT * FROM raw; DETACH s;\n.shell {command}\n{{GATE}}"
            ),
        );
        job.stop_and_resume().exits(0);
        assert_eq!((job.query("SELECT * FROM t").as_str(), job.tables().as_str()), ("1", "gate t"));
        assert_eq!(job.files(), left);
        assert!(!rows(&job.open("out.db"), "SELECT name FROM sqlite_master").contains("jobend"));
    }
}

#[test]
fn statistics_can_be_gathered_across_files_in_wal_mode() {
    Fixture::new("PRAGMA journal_mode = WAL; ATTACH 'other.db' AS o; CREATE TABLE o.u (a); CREATE TABLE t (a); ANALYZE;").go(&[]).exits(0);
}

#[test]
fn a_lost_file_is_noticed() {
    let job = Fixture::gated(
        "",
        "ATTACH 'other.db' AS other; CREATE TABLE other.u (a); CREATE TABLE t (a); {GATE}",
    );
    job.go(&[]).exits(75);
    std::fs::remove_file(job.path("other.db")).unwrap();
    job.go(&[]).exits(2).says("the database that step 1 wrote is gone");
}
