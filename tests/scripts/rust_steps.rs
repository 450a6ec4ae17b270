//! Steps from Rust.

use jobend::{Job, Mode, SqlError, SqlState, StepError, Steps, Work};

use crate::Fixture;

/// `last` is the SQL of the last step.
fn nightly(
    fixture: &Fixture,
    work: impl Into<Work>,
    first: &str,
    last: &str,
) -> Result<(), StepError> {
    let db = fixture.open("job.db");
    let session = jobend::sqlite::attach(&db, &Job::new()).unwrap();
    let mut steps = Steps::start(&db, &session, work)?;
    steps.execute("first", first)?;
    if let Some(step) = steps.begin("second")? {
        db.execute("INSERT INTO t VALUES (2)", []).unwrap();
        step.commit()?;
    }
    steps.execute("last", last)?;
    steps.finish()
}

const FIRST: &str = "INSERT INTO t VALUES (1)";

#[test]
fn a_stopped_program_resumes_and_a_finished_key_does_nothing() {
    let fixture = Fixture::gated("CREATE TABLE t (a)", "");
    let work = Work { key: Some("monday".into()), ..Work::from("nightly") };
    for stopping in [
        "INSERT INTO t VALUES (end_job())",
        "SELECT end_job('quiesce', 3600); INSERT INTO t VALUES (is_job_ending())",
    ] {
        let stop = nightly(&fixture, work.clone(), FIRST, stopping).unwrap_err();
        assert_eq!(
            (stop.exit_code(), SqlError::of(&stop).unwrap().state),
            (75, SqlState::JOB_ENDED)
        );
        assert_eq!(fixture.query("SELECT * FROM t"), "1 2");
    }

    let changed = nightly(&fixture, work.clone(), "SELECT 1", "").unwrap_err();
    assert!(
        changed.exit_code() == 2
            && changed.to_string().contains("step 'first' is done, and has changed")
    );
    assert_eq!(nightly(&fixture, "nightly", FIRST, "").unwrap_err().exit_code(), 2);

    for _ in 0..2 {
        nightly(&fixture, work.clone(), FIRST, "INSERT INTO t VALUES (3)").unwrap();
        assert_eq!(fixture.query("SELECT * FROM t"), "1 2 3");
    }
}

#[test]
fn the_lock_keeps_out_this_process_and_others() {
    let fixture = Fixture::gated("CREATE TABLE t (a)", FIRST);
    let (db, job) = (fixture.open("job.db"), Job::new());
    let session = jobend::sqlite::attach(&db, &job).unwrap();
    let mut steps = Steps::start(&db, &session, "job").unwrap();
    assert_eq!(nightly(&fixture, "job", FIRST, "").unwrap_err().exit_code(), 69);
    fixture.go(&[]).exits(69);

    steps.execute("only", FIRST).unwrap();
    job.request_end(Mode::Controlled);
    steps.finish().unwrap();
    assert_eq!(fixture.tables(), "gate t");
    fixture.go(&[]).exits(0);
}
