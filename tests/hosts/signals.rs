//! Who dies of SIGTERM, and when.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use crate::host::{ENDLESS, Host, Kind, database, for_hosts, for_hosts_but};
use crate::support::process::wait_until;

/// A Rust program decides for itself when to listen and to exit.
const LINKED: &[Kind] = &[Kind::Linked];

fn endless_read() -> String {
    format!("{ENDLESS} SELECT max(i) FROM n;")
}

#[test]
fn a_host_that_only_loaded_jobend_dies_as_it_always_did() {
    for_hosts(|program| {
        let mut host = program.start(database());
        host.begin(&endless_read());
        host.terminate();
        assert_eq!(host.exit().signal(), Some(libc::SIGTERM));
    });
}

#[test]
fn asking_about_an_end_is_listening() {
    for_hosts_but(LINKED, |program| {
        for question in ["is_job_ending()", "IsJobEnd()", "check_job_end()", "job_sleep(0)"] {
            let mut host = program.start(database());
            host.run(&format!("SELECT {question};")).succeeds();
            host.terminate_during(&endless_read()).was_interrupted();
        }
    });
}

#[test]
fn a_grace_in_the_environment_is_listening_and_the_reason_is_written_once() {
    for_hosts_but(LINKED, |program| {
        let sandbox = database();
        let mut command = program.command(&sandbox);
        command.env("JOBEND_GRACE", "1m");
        let mut host = Host::spawn(program.kind, command, sandbox);
        host.terminate_during(&endless_read()).was_interrupted();
        host.run("DELETE FROM old;").was_interrupted();
        assert_eq!(host.notices, ["jobend: SQLSTATE 38E00: controlled end requested (SIGTERM)"]);
    });
}

#[test]
fn an_idle_host_dies_at_the_deadline_even_with_no_connection_left() {
    for_hosts_but(LINKED, |program| {
        for closes in [false, true] {
            let mut host = program.listening();
            host.run("SELECT job_listen(0.3);").gives("1");
            if closes {
                host.run(if program.kind == Kind::Shell { ".open :memory:" } else { ".close" })
                    .succeeds();
            }
            let start = Instant::now();
            host.terminate();
            assert_eq!(host.exit().signal(), Some(libc::SIGTERM));
            assert!(start.elapsed() >= Duration::from_millis(300));
        }
    });
}

#[test]
fn end_job_never_makes_a_host_exit() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run("SELECT end_job('controlled', 0.01);").gives("1");
        wait_until("the deadline", || host.run("SELECT job_end_mode();").rows == ["immediate"]);
        host.run("SELECT job_cleanup();").gives("0");
        host.run("DELETE FROM old;").was_interrupted();
        host.finish().has("old", 3);
    });
}

#[test]
fn a_forked_child_dies_at_once() {
    for_hosts_but(&[Kind::Shell, Kind::Node, Kind::NodeSqlite], |program| {
        let mut host = program.listening();
        let fork = host.run(".fork");
        assert_eq!(fork.rows.last(), Some(&libc::SIGTERM.to_string()));
        host.run("SELECT is_job_ending();").gives("0");
    });
}

#[test]
fn the_hosts_handler_runs_too_whether_it_came_before_or_after() {
    for_hosts_but(&[Kind::Shell], |program| {
        for steps in [".hook signal\n SELECT job_listen();", "SELECT job_listen();\n .hook signal"]
        {
            let mut host = program.start(database());
            host.run_all(steps);
            host.terminate_during(&endless_read()).was_interrupted();
            wait_until("the host's handler runs", || host.run(".calls").rows == ["1"]);
            host.cleans_up();
        }
    });
}

#[test]
fn a_handler_installed_after_the_last_statement_does_not_switch_jobend_off() {
    for_hosts_but(&[Kind::Shell, Kind::Linked], |program| {
        let mut host = program.listening();
        host.run_all("SELECT job_config('grace', 0);\n .hook signal");
        // Any question put to the host would itself mend the handler, so this must wait for time.
        std::thread::sleep(Duration::from_millis(1500));
        host.terminate();
        wait_until("the end", || host.run("SELECT job_end_mode();").rows == ["immediate"]);
        wait_until("the host's handler runs", || host.run(".calls").rows == ["1"]);
    });
}
