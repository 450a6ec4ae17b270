//! `jobend end`, and what the job and its log make of it.

use std::os::unix::fs::PermissionsExt;

use jobend::registry::State;

use crate::support::process::trials;
use crate::{ENDLESS, Shop, column};

const DB2_QUERY: &str = "SELECT message_id FROM joblog_info('*') WHERE message_id IN ('CPC1206','CPC1126') AND message_type = 'COMPLETION'";

#[test]
fn an_end_reaches_a_statement_and_is_recorded_with_who_and_why() {
    for (target, reason, id) in [
        ("job", "operator", "CPC1126"),
        ("--subsystem etl", "subsystem", "CPC1206"),
        ("--all", "system", "CPC1206"),
    ] {
        let shop = Shop::new();
        shop.write("job.sql", format!("SELECT job_log('info', 'deep') FROM ({DB2_QUERY} UNION ALL SELECT 1);\n{ENDLESS}\n-- jobend: on end\n{DB2_QUERY};"));
        let job = shop.launch("job", State::Running, "run job.sql --subsystem etl --format csv");
        crate::wait_until("the job is under way", || shop.ok("log job").stdout.contains("deep"));
        shop.ok(&format!("end {target} --reason 'disk swap' --wait"));
        let run = shop.record("job");
        assert_eq!(
            (run.state, run.end_reason.as_deref(), run.end_note.as_deref()),
            (State::Stopped, Some(reason), Some("disk swap"))
        );
        assert_eq!(run.sqlstate.as_deref(), Some("38E00"));
        assert!(run.ended_by.unwrap().starts_with("ops (pid "));
        assert_eq!(job.wait().exits(75).says("SQLSTATE 38E00").stdout.matches(id).count(), 1);
        shop.ok("start --all");
        assert_eq!(shop.query(&format!("{};", DB2_QUERY.replace("'*'", "'job'"))), [id]);
    }
}

#[test]
fn a_quiesce_lets_the_step_finish_and_a_later_request_tightens_it() {
    let shop = Shop::new();
    shop.write(
        "job.sql",
        ".shell touch busy; until [ -e go ]; do sleep 0.01; done\nCREATE TABLE t (x);",
    );
    let job = shop.launch("job", State::Running, "run job.sql --db a.db");
    shop.until_file("busy");
    shop.ok("end job --mode quiesce --delay 10m");
    shop.write("go", "");
    job.wait().exits(75);
    assert_eq!(shop.query("SELECT state FROM job_steps('job');"), ["completed"]);

    let mut job = shop.launch("long", State::Running, "run endless.sql");
    crate::wait_until("the statement runs", || shop.record("long").step.is_some());
    shop.ok("end long --mode quiesce --delay 10m");
    crate::wait_until("the job has heard", || shop.ok("log long").stdout.contains("quiesce end"));
    assert!(!job.has_exited());
    shop.ok("end long --mode immediate --wait");
    job.wait().exits(75);
    assert_eq!(
        (shop.record("long").state, shop.record("long").end_mode.as_deref()),
        (State::Stopped, Some("immediate"))
    );
}

#[test]
fn clean_up_that_outlasts_the_delay_is_cut_off_and_still_counts_as_stopped() {
    let shop = Shop::new();
    shop.write("job.sql", format!("{ENDLESS}\n-- jobend: on end\n{ENDLESS}"));
    let job = shop.launch("job", State::Running, "run job.sql");
    crate::wait_until("the statement runs", || shop.record("job").step.is_some());
    shop.ok("end job --delay 0.3");
    job.wait().exits(75);
    assert_eq!(shop.record("job").state, State::Stopped);
    assert!(shop.ok("log job").stdout.contains("CPC1231"));
}

#[test]
fn an_end_during_start_up_applies_to_that_run() {
    let shop = Shop::new();
    for _ in 0..trials(20) {
        let job = shop.spawn("run idle.sql");
        let target = jobend::registry::Target::Job("idle".into());
        // With no pause, the request lands in the first moment in which the run exists.
        while shop.registry().active_runs().unwrap().is_empty() {}
        assert_eq!(
            shop.registry().end(&target, jobend::Mode::Controlled, None, None).unwrap().len(),
            1
        );
        job.wait().exits(75);
    }
}

#[test]
fn an_end_after_the_finish_never_touches_the_next_run() {
    let shop = Shop::new();
    shop.ok("run quick.sql");
    shop.ok("end quick").says("no run to end: run 1 of \"quick\" is completed");
    shop.ok("run quick.sql");
    assert_eq!(column(&shop.json("status"), "end_reason"), ["null", "null"]);
    shop.call("end nobody").exits(1).says("no job named");
    shop.call("end").exits(2);
    shop.call("end quick --all").exits(2);
}

#[test]
fn an_end_fails_a_wait_in_sql_and_a_timeout_has_its_own_state() {
    let shop = Shop::new();
    let idle = shop.launch("idle", State::Running, "run idle.sql");
    shop.write("short.sql", "SELECT wait_for_job('idle', 0.01);");
    shop.call("run short.sql").exits(1).says("SQLSTATE HYT00");
    shop.write("long.sql", "SELECT wait_for_job('idle') AS outcome;");
    let ended = shop.launch("ended", State::Running, "run long.sql");
    let patient = shop.launch("patient", State::Running, "run long.sql --format csv");
    shop.ok("end ended");
    ended.wait().exits(75).says("SQLSTATE 38E00");
    drop(idle);
    assert!(patient.wait().exits(0).stdout.contains("crashed"));
}

#[test]
fn the_registry_is_private_to_its_owner() {
    let shop = Shop::new();
    let home = shop.path("state/jobend");
    let call = |arguments: &str| {
        crate::Running::spawn(
            shop.shell(&format!("umask 0; jobend {arguments}")).env("JOBEND_HOME", &home),
        )
        .finish()
    };
    call(&format!("exec --name look -- find {} -perm /077", home.display())).exits(0).prints("");
    std::fs::set_permissions(&home, PermissionsExt::from_mode(0o777)).unwrap();
    call("end --all").exits(1).says("anyone may write");
    std::fs::set_permissions(&home, PermissionsExt::from_mode(0o700)).unwrap();
    // Only root can give a folder away.
    if std::os::unix::fs::chown(&home, Some(rustix::process::geteuid().as_raw() + 1), None).is_ok()
    {
        call("end --all").exits(1).says("belongs to another user");
    }
}
