//! A keyless run that is killed after its last commit is not done over by the same command.

use crate::Fixture;

const APPEND: &str = "CREATE TABLE IF NOT EXISTS t (a);\n.import --csv in.csv t";

/// The notification runs once the checkpoint is closed, just before the exit.
fn killed_at_its_exit(script: &str) -> Fixture {
    let job = Fixture::gated("", script);
    job.write("in.csv", "1\n");
    assert_eq!(job.go(&["--notify", "kill -9 $PPID"]).status.code(), None);
    assert_eq!((job.tables().as_str(), job.query("SELECT a FROM t").as_str()), ("gate t", "1"));
    job
}

#[test]
fn the_same_command_only_acknowledges_the_work() {
    for script in [APPEND, &format!("-- jobend: step all\n{APPEND}")] {
        let job = killed_at_its_exit(script);
        job.go(&[]).exits(0).says("run 1 was cut off after its last step had committed");
        assert_eq!(job.query("SELECT a FROM t"), "1");
        assert_eq!(job.files(), ["in.csv", "job.db", "job.sql"]);
        job.go(&[]).exits(0);
        assert_eq!(job.query("SELECT a FROM t"), "1 1");
    }
}

#[test]
fn other_work_is_not_taken_for_it() {
    type Change = fn(&Fixture);
    let cases: [(Change, &[&str], &str); 5] = [
        (|_| {}, &["--restart"], "1 1"),
        (|_| {}, &["--param", "day=2"], "1 1"),
        (|job| drop(job.write("in.csv", "22\n")), &[], "1 22"),
        (|job| job.edit(&format!("{APPEND}\nDELETE FROM gate;")), &[], "1 1"),
        (|job| std::fs::rename(job.path("job.db"), job.path("old.db")).unwrap(), &[], "1"),
    ];
    for (change, args, rows) in cases {
        let job = killed_at_its_exit(APPEND);
        change(&job);
        job.go(args).exits(0);
        assert_eq!(job.query("SELECT a FROM t"), rows);
        assert!(!job.files().iter().any(|file| file.starts_with('.')));
    }
}

#[test]
fn a_run_that_is_still_alive_holds_no_other_back() {
    let job = Fixture::new(APPEND);
    job.write("in.csv", "1\n");
    let again = format!("'{}' run job.sql --db job.db", env!("CARGO_BIN_EXE_jobend"));
    job.go(&["--notify", &again]).exits(0);
    assert_eq!(job.query("SELECT a FROM t"), "1 1");
    assert_eq!(job.files(), ["in.csv", "job.db", "job.sql"]);
}
