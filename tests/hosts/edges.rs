//! Stops that SQLite does not pass on to the transaction, and errors that are no stops.

use std::time::Duration;

use crate::hooks::for_hooks;
use crate::host::{ENDLESS, Host, IDIOM, Kind, for_hosts, for_hosts_but, open};
use crate::transactions::endless_insert;

fn stopped_read_dooms(mut host: Host, read: &str) {
    host.run_all("INSERT INTO new VALUES (1);\n BEGIN;\n DELETE FROM old;");
    host.terminate_during(read).was_interrupted();
    host.run("SELECT job_sqlstate();").gives("38E00");
    host.run("SELECT job_cleanup();").gives("1");
    host.run("COMMIT;").fails();
    host.finish().has("old", 3);
}

#[test]
fn a_transaction_in_which_a_read_was_stopped_commits_nothing() {
    let slow_opcodes = "length(hex(zeroblob(20000000 + i % 2)))";
    for work in ["i", slow_opcodes] {
        let read = format!("{ENDLESS} SELECT max({work}) FROM n;");
        for_hosts(|program| stopped_read_dooms(program.listening(), &read));
        for_hooks(|host, _| stopped_read_dooms(host, &read));
    }
}

#[test]
fn a_write_stays_refused_when_another_connection_changes_the_schema() {
    let test = |mut host: Host| {
        host.run("BEGIN;").succeeds();
        host.end();
        host.run("INSERT INTO new VALUES (1);");
        for (number, write) in ["DROP TABLE old;", &endless_insert()].into_iter().enumerate() {
            let other = open(&host.sandbox);
            other.busy_timeout(Duration::ZERO).unwrap();
            // With the trace hook taken, the first write runs and holds the lock until COMMIT fails.
            if other.execute_batch(&format!("CREATE TABLE other_{number} (x)")).is_ok() {
                host.run(write).fails();
            }
        }
        host.run("COMMIT;").fails();
        host.finish().has("old", 3).has("new", 0);
    };
    for_hosts(|program| test(program.listening()));
    for_hooks(|host, _| test(host));
}

#[test]
fn a_quiesce_spares_the_transaction_only_from_errors_that_it_did_not_cause() {
    for_hosts(|program| {
        for (condition, rows_left) in [("1", 0), ("is_job_ending()", 3)] {
            let mut host = program.listening();
            host.run_all("BEGIN;\n DELETE FROM old;\n SELECT end_job('quiesce', 600);");
            host.run(&format!("SELECT raise_error_if({condition}, '75001', 'no');"))
                .fails_with("75001");
            host.run("COMMIT;");
            host.finish().has("old", rows_left);
        }
    });
}

#[test]
fn a_quiesce_lets_a_cursor_finish_with_reads_between_its_rows() {
    for_hosts_but(&[Kind::Shell], |program| {
        let mut host = program.listening();
        host.run_all(".cursor SELECT i FROM numbers\n SELECT end_job('quiesce', 600);\n SELECT is_job_ending();");
        // Longer than the patrol waits.
        std::thread::sleep(Duration::from_millis(300));
        host.run(".each SELECT x FROM old").succeeds();
    });
}

#[test]
fn an_idle_host_has_had_nothing_stopped() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run_all("BEGIN;\n DELETE FROM old;\n SELECT end_job();");
        // Longer than the patrol waits.
        std::thread::sleep(Duration::from_millis(300));
        host.run("SELECT job_sqlstate() IS NULL;").gives("1");
        host.run_all("SELECT job_cleanup();\n COMMIT;");
        assert!(host.notices.is_empty());
    });
}

#[test]
fn the_idiom_in_the_outer_loop_of_a_join_gives_its_own_error() {
    for_hosts(|program| {
        let join = format!(
            "{ENDLESS} SELECT count(*) FROM n CROSS JOIN numbers b ON b.i + n.i > 0 AND {IDIOM};"
        );
        program.listening().terminate_during(&join).fails_with("Controlled Shutdown Request");
    });
}

#[test]
fn a_wait_for_the_schema_is_cut_short_whenever_sqlite_has_dropped_it() {
    for_hosts(|program| {
        for drops_it in ["VACUUM;", "BEGIN;\n CREATE TABLE made (x);\n ROLLBACK;"] {
            let mut host = program.listening();
            host.run_all(&format!("PRAGMA busy_timeout = 600000;\n {drops_it}"));
            let other = open(&host.sandbox);
            other.execute_batch("BEGIN EXCLUSIVE").unwrap();
            host.send("DELETE FROM old;");
            host.terminate();
            host.reply().fails_with("locked");
        }
    });
}
