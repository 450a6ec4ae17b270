//! Signals, limits and deadlines.

use std::process::Stdio;

use crate::support::process::{Running, Signal, wait_until};
use crate::support::tpch;
use crate::{ENDLESS, Fixture};

const AUDIT: &str = "\n-- jobend: on end\nCREATE TABLE IF NOT EXISTS audit (why);\nINSERT INTO audit VALUES (job_end_reason());";

fn signalled(job: &Fixture, args: &[&str], signal: Signal) -> Running {
    let mut running = job.launch(args);
    running.wait_for("ready\n");
    running.signal(signal);
    running
}

#[test]
fn sigterm_stops_a_tpch_join_with_or_without_the_case_idiom() {
    let idiom = "AND CASE WHEN IsJobEnd()='1' THEN RAISE_ERROR('38E00', 'Controlled Shutdown Request was Received') ELSE 'OK' END='OK'";
    for check in ["", idiom] {
        let job = Fixture::new(&format!(
            "-- jobend: step join\nDELETE FROM orders WHERE o_orderkey > 50000;\n.print ready\n\
             CREATE TABLE pairs AS SELECT count(*) FROM lineitem a, lineitem b, orders\n\
             WHERE a.l_quantity + b.l_quantity < o_totalprice {check};{AUDIT}"
        ));
        tpch::write_sqlite(&job.path("job.db"), &["lineitem", "orders"], 0.01);
        signalled(&job, &[], Signal::TERM).wait().exits(75).says("SQLSTATE 38E00");
        assert_eq!(job.query("SELECT why, (SELECT count(*) FROM orders), (SELECT * FROM pragma_integrity_check) FROM audit"), "signal|15000|ok");
    }
}

#[test]
fn a_stopped_block_keeps_the_old_table_and_its_rows() {
    for block in [
        "INSERT INTO new {ENDLESS}; DROP TABLE old;",
        "DELETE FROM old; INSERT INTO old {ENDLESS};",
    ] {
        let job = Fixture::gated(
            "CREATE TABLE old AS SELECT 7; CREATE TABLE new (a);",
            &format!("BEGIN;\n.print ready\n{block} COMMIT;"),
        );
        signalled(&job, &[], Signal::TERM).wait().exits(75);
        assert_eq!(job.query("SELECT * FROM old"), "7");
    }
}

#[test]
fn term_int_and_hup_each_end_the_job_once() {
    // Under nohup, the children would inherit an ignored SIGHUP.
    #[allow(unsafe_code)]
    // SAFETY: no handler is installed.
    let _ = unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
    for (signal, name) in
        [(Signal::TERM, "SIGTERM"), (Signal::INT, "SIGINT"), (Signal::HUP, "SIGHUP")]
    {
        let job = Fixture::new(&format!(".print ready\n{ENDLESS};{AUDIT}"));
        signalled(&job, &[], signal)
            .wait()
            .exits(75)
            .says(&format!("SQLSTATE 38E00: controlled end requested ({name})"));
        assert_eq!(job.query("SELECT * FROM audit"), "signal");
    }
}

#[test]
fn a_hangup_that_nohup_ignores_stays_ignored() {
    let job = Fixture::new(".print ready\n{ENDLESS};");
    let mut running = Running::spawn(job.command("sh").args([
        "-c",
        "trap '' HUP; exec \"$0\" run job.sql",
        env!("CARGO_BIN_EXE_jobend"),
    ]));
    running.wait_for("ready");
    running.signal(Signal::HUP);
    running.signal(Signal::TERM);
    running.wait().exits(75).says("(SIGTERM)");
}

#[test]
fn a_second_ctrl_c_is_immediate_and_a_second_sigterm_is_not() {
    let script = ".print ready\n{ENDLESS};\n-- jobend: on end\n.print cleaning\n\
                  SELECT wait.value AS mode FROM (SELECT count(*) FROM generate_series(1, :rows)), json_each(json_array(job_end_mode())) AS wait;";
    let job = Fixture::new(script);
    let mut running =
        signalled(&job, &["--grace", "1h", "--param", "rows=9000000000000000000"], Signal::INT);
    running.wait_for("cleaning");
    running.signal(Signal::INT);
    running.wait().exits(75).says("immediate end requested (SIGINT)");

    let mut running = signalled(&job, &["--grace", "1h", "--param", "rows=3000000"], Signal::TERM);
    running.wait_for("cleaning");
    running.signal(Signal::TERM);
    running.wait().exits(75).prints("ready\ncleaning\nmode\ncontrolled\n");
}

#[test]
fn the_deadline_holds_while_the_job_is_stuck_outside_sqlite() {
    let job = Fixture::new("SELECT value FROM generate_series(1, 9000000000000000000);");
    // Nobody reads the pipe, so the job blocks in a write.
    let mut command =
        job.jobend(&["run", "job.sql", "--format", "csv", "--time-limit", "1s", "--grace", "0.1"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the job exits", || child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(75));
    assert!(String::from_utf8_lossy(&output.stderr).contains("SQLSTATE 38E00"));
}

#[test]
fn a_stop_cuts_a_wait_for_a_lock_short() {
    let job = Fixture::gated("", ".timeout 3600000\n.print ready\nDELETE FROM gate;");
    let other = job.open("job.db");
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    signalled(&job, &["--grace", "1h"], Signal::TERM).wait().exits(75).says("38E00");
}

#[test]
fn on_end_runs_only_after_a_stop_and_its_failure_is_still_a_stop() {
    let job = Fixture::new(&format!("SELECT 1 AS one;{AUDIT}"));
    job.go(&[]).exits(0);
    job.edit(&format!("SELECT raise_error('38E00', 'nobody asked');{AUDIT}"));
    job.go(&[]).exits(1);
    job.edit(&format!("SELECT end_job(); SELECT 2;{AUDIT}\nINSERT INTO missing VALUES (1);"));
    job.go(&[]).exits(75).says("`on end` failed and was undone: job.sql:5: no such table: missing");
    assert_eq!(job.tables(), "");
}

#[test]
fn a_step_that_heard_of_the_end_is_undone_even_under_a_quiesce() {
    let step = |filter| {
        format!(
            "-- jobend: step copy\nSELECT end_job('quiesce', 3600);\nINSERT INTO t SELECT 1 WHERE {filter};\nINSERT INTO t VALUES (2);\n-- jobend: step more\nINSERT INTO t VALUES (3);"
        )
    };
    for (filter, kept) in
        [("1", "1 2"), ("NOT is_job_ending()", ""), ("job_end_reason() IS NULL", "")]
    {
        let job = Fixture::gated("CREATE TABLE t (a)", &step(filter));
        job.go(&[]).exits(75);
        assert_eq!(job.query("SELECT * FROM t"), kept, "{filter}");
    }
}

#[test]
fn an_end_after_the_last_commit_is_a_completed_run() {
    let job = Fixture::new("CREATE TABLE t (a); INSERT INTO t VALUES (end_job('quiesce', 3600));");
    job.go(&[]).exits(0);
    assert_eq!(job.tables(), "t");
}

#[test]
fn a_step_timeout_is_a_failure() {
    let job = Fixture::new(&format!("-- jobend: step slow\n{ENDLESS};{AUDIT}"));
    job.go(&["--step-timeout", "0.05"])
        .exits(1)
        .says("SQLSTATE HYT00: step 'slow' took over 0.05s");
    assert_eq!(job.tables(), "");
}

#[test]
fn a_shell_step_is_told_of_the_end_and_runs_again() {
    let job = Fixture::new("CREATE TABLE t (a);\n.shell sh work.sh\nINSERT INTO t VALUES (1);");
    job.write("work.sh", "echo run >> runs; [ -e again ] && exit; trap 'touch again; exit 0' TERM; echo ready; while :; do sleep 0.01; done");
    signalled(&job, &[], Signal::TERM).wait().exits(75);
    wait_until("the program has heard", || job.path("again").exists());
    job.go(&[]).exits(0);
    assert_eq!(
        (job.read("runs").as_str(), job.query("SELECT * FROM t").as_str()),
        ("run\nrun\n", "1")
    );
}
