//! An end never commits half a transaction, whatever the host does next.

use crate::host::{ENDLESS, Host, IDIOM, Kind, database, for_hosts, for_hosts_but, open};

pub fn endless_insert() -> String {
    format!("INSERT INTO new {ENDLESS} SELECT i FROM n WHERE i % 1000 = 1;")
}

/// The copy is stopped, and the script goes on to drop the original.
pub fn copy_then_drop(host: &mut Host, lifts_guard: bool) {
    host.run("BEGIN;").succeeds();
    host.terminate_during(&endless_insert()).was_interrupted();
    if lifts_guard {
        host.run("SELECT job_cleanup();").gives("1");
    }
    for _ in 0..2 {
        host.run("DROP TABLE old;").fails();
        host.run("DELETE FROM old WHERE x > 0;").fails();
    }
    host.run("COMMIT;").fails();
    host.cleans_up();
    host.finish().has("old", 3).has("new", 0).has("audit", 1);
}

/// The refill fails by its own `raise_error`, which leaves the DELETE standing.
pub fn delete_then_refill(host: &mut Host, lifts_guard: bool) {
    host.run_all("BEGIN;\n DELETE FROM old;");
    let refill =
        format!("INSERT INTO old {ENDLESS} SELECT i FROM n WHERE {IDIOM} AND i % 1000 = 1;");
    host.terminate_during(&refill)
        .fails_with("SQLSTATE 38E00: Controlled Shutdown Request was Received");
    if lifts_guard {
        host.run("SELECT job_cleanup();").gives("1");
    }
    host.run("COMMIT;").fails();
    host.cleans_up();
    host.finish().has("old", 3).has("audit", 1);
}

#[test]
fn a_script_that_carries_on_cannot_drop_the_original_of_a_stopped_copy() {
    for_hosts(|program| {
        [false, true].map(|lifts| copy_then_drop(&mut program.listening(), lifts))[0]
    });
}

#[test]
fn a_script_that_carries_on_cannot_commit_the_delete_before_a_failed_refill() {
    for_hosts(|program| {
        [false, true].map(|lifts| delete_then_refill(&mut program.listening(), lifts))[0]
    });
}

#[test]
fn a_transaction_that_is_idle_at_the_end_cannot_commit() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run_all("BEGIN;\n DELETE FROM old;");
        host.end();
        host.run("COMMIT;").fails();
        host.run("SELECT job_sqlstate();").gives("38E00");
        host.cleans_up();
        host.finish().has("old", 3).has("audit", 1);
    });
}

#[test]
fn a_transaction_in_which_nothing_was_stopped_commits_as_clean_up() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run_all("BEGIN;\n DELETE FROM old;");
        host.end();
        host.cleans_up();
        host.run("COMMIT;").succeeds();
        host.finish().has("old", 0).has("audit", 1);
    });
}

#[test]
fn a_transaction_begun_after_the_end_stays_broken_past_the_clean_up_call() {
    for_hosts(|program| {
        for begin in ["BEGIN;", "BEGIN IMMEDIATE;", "SAVEPOINT copy;"] {
            let mut host = program.listening();
            host.end();
            host.run(begin);
            host.run("INSERT INTO new SELECT * FROM old;").was_interrupted();
            host.run("SELECT job_cleanup();").gives("1");
            host.run("DROP TABLE old;").was_interrupted();
            host.run("COMMIT;");
            host.cleans_up();
            host.finish().has("old", 3).has("new", 0).has("audit", 1);
        }
    });
}

#[test]
fn only_the_outermost_savepoint_ends_a_stopped_transaction() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run_all(
            "SAVEPOINT a;\n DELETE FROM old WHERE x = 1;\n SAVEPOINT \"A\";\n SAVEPOINT b;",
        );
        host.terminate_during(&endless_insert()).was_interrupted();
        host.run("SELECT job_cleanup();").gives("1");
        for inner in ["ROLLBACK TO b;", "RELEASE b;", "RELEASE a;"] {
            host.run(inner);
            host.run("DELETE FROM old;").was_interrupted();
        }
        host.run("RELEASE a;");
        host.cleans_up();
        host.finish().has("old", 3).has("audit", 1);
    });
}

#[test]
fn releasing_the_outermost_savepoint_is_a_commit() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run_all("SAVEPOINT a;\n DELETE FROM old;\n SAVEPOINT b;");
        host.end();
        host.run("RELEASE b;").succeeds();
        host.run("RELEASE a;").fails();
        host.cleans_up();
        host.finish().has("old", 3).has("audit", 1);
    });
}

#[test]
fn the_drivers_own_transactions_roll_back_and_clean_up() {
    for_hosts_but(&[Kind::Shell], |program| {
        let mut host = program.listening();
        host.terminate_during(&format!(".atomically DELETE FROM old; {}", endless_insert()))
            .fails();
        host.run("SELECT job_cleanup();").gives("1");
        host.run(".atomically INSERT INTO audit VALUES (1)").succeeds();
        host.finish().has("old", 3).has("audit", 1);
    });
}

#[test]
fn no_attached_database_keeps_its_part_in_any_journal_mode() {
    for_hosts(|program| {
        for mode in ["delete", "wal"] {
            let mut host = program.listening();
            host.run_all("ATTACH 'other.db' AS other;\n CREATE TABLE other.moved (x);");
            host.run(&format!("PRAGMA journal_mode = {mode};")).gives(mode);
            host.run_all("BEGIN;\n INSERT INTO moved SELECT * FROM old;\n DELETE FROM old;");
            host.terminate_during(&endless_insert()).was_interrupted();
            host.run("COMMIT;").fails();
            host.run("SELECT count(*) FROM moved;").gives("0");
            host.cleans_up();
            host.finish().has("old", 3).has("audit", 1);
        }
    });
}

#[test]
fn a_stream_of_inserts_stops_with_every_reported_row_stored() {
    for_hosts_but(&[Kind::Shell], |program| {
        for stream in [".cached", ".fresh"] {
            let mut host = program.listening();
            let reply =
                host.terminate_during(&format!("{stream} INSERT INTO new VALUES (1)")).fails();
            host.cleans_up();
            host.finish().has("new", reply.rows[0].parse().unwrap()).has("audit", 1);

            let mut host = program.listening();
            host.run("BEGIN;").succeeds();
            host.terminate_during(&format!("{stream} INSERT INTO new VALUES (1)"))
                .was_interrupted();
            host.run("COMMIT;").fails();
            host.cleans_up();
            host.finish().has("new", 0).has("audit", 1);
        }
    });
}

/// In better-sqlite3 only an interrupt can stop a statement, and that lasts until cursors are closed.
const NO_PROGRESS_HANDLER: &[Kind] = &[Kind::Shell, Kind::Node];

#[test]
fn rollback_and_clean_up_work_while_an_outer_cursor_is_open() {
    let long_read = format!("{ENDLESS} SELECT max(i) FROM n;");
    let (cached, fresh) =
        (".cached INSERT INTO new VALUES (1)", ".fresh INSERT INTO new VALUES (1)");
    for_hosts_but(NO_PROGRESS_HANDLER, |program| {
        for inner in [&long_read, &endless_insert(), cached, fresh] {
            let mut host = program.listening();
            host.run_all("BEGIN;\n DELETE FROM old;\n .cursor SELECT i FROM numbers");
            host.terminate_during(inner).was_interrupted();
            let rollback = host.run("ROLLBACK;");
            assert!(rollback.errors.iter().all(|error| error.contains("no transaction is active")));
            host.cleans_up();
            host.run(".next").gives("2");
            host.finish().has("old", 3).has("new", 0);
        }
    });
}

#[test]
fn a_host_that_dawdles_with_a_cursor_open_can_still_clean_up() {
    for_hosts_but(NO_PROGRESS_HANDLER, |program| {
        let mut host = program.listening();
        host.run(".cursor SELECT i FROM numbers").gives("1");
        host.terminate();
        // Longer than the patrol waits for a statement that calls no hook.
        std::thread::sleep(std::time::Duration::from_millis(400));
        host.run("SELECT job_sqlstate() IS NULL;").gives("1");
        host.cleans_up();
    });
}

#[test]
fn a_write_beside_an_open_cursor_does_not_commit() {
    for_hosts_but(NO_PROGRESS_HANDLER, |program| {
        let mut host = program.listening();
        host.run(".cursor SELECT i FROM numbers").gives("1");
        host.end();
        for _ in 0..3 {
            host.run("INSERT INTO new VALUES (1);").fails();
            host.run("SELECT job_sqlstate();").gives("38E00");
        }
        host.cleans_up();
        host.finish().has("new", 0).has("audit", 1);
    });
}

#[test]
fn a_cursor_with_a_short_read_for_each_row_stops() {
    for_hosts_but(&[Kind::Shell], |program| {
        let mut host = program.listening();
        host.run(&format!(".cursor {ENDLESS} SELECT i FROM n")).gives("1");
        host.terminate_during(".each SELECT x FROM old WHERE rowid = 1").was_interrupted();
        host.cleans_up();
    });
}

#[test]
fn a_quiesce_lets_the_open_transaction_commit_and_refuses_the_next() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run_all("SELECT job_config('signal_mode', 'quiesce');\n BEGIN;\n DELETE FROM old;");
        host.end();
        host.run_all("INSERT INTO new SELECT i FROM numbers;\n COMMIT;");
        host.run("BEGIN;");
        host.run("DELETE FROM new;").was_interrupted();
        host.run("COMMIT;").fails();
        host.run(&format!("{ENDLESS} SELECT max(i) FROM n;")).was_interrupted();
        host.cleans_up();
        host.finish().has("old", 0).has("new", 3000).has("audit", 1);
    });
}

#[test]
fn a_quiesce_lets_the_running_statement_commit() {
    for_hosts(|program| {
        let mut host = program.listening();
        host.run("SELECT job_config('signal_mode', 'quiesce');").succeeds();
        let until_the_end = "SELECT 1 UNION ALL SELECT 1 FROM n WHERE NOT is_job_ending()";
        let insert = format!(
            "INSERT INTO new WITH RECURSIVE n(one) AS ({until_the_end}) \
             SELECT max(one) FROM n UNION ALL SELECT i FROM numbers;"
        );
        host.terminate_during(&insert).succeeds();
        host.run("DELETE FROM new;").was_interrupted();
        host.finish().has("new", 3001);
    });
}

#[test]
fn a_lock_wait_is_cut_short() {
    let in_a_commit = ("BEGIN; SELECT * FROM old", "BEGIN;\n DELETE FROM old;", "COMMIT;");
    let waits = [
        ("PRAGMA journal_mode = wal; BEGIN IMMEDIATE", "SELECT 1 FROM old;", "DELETE FROM old;"),
        ("BEGIN IMMEDIATE", "SELECT 1 FROM old;", "BEGIN IMMEDIATE;"),
        ("BEGIN EXCLUSIVE", "SELECT 1 FROM old;", "SELECT * FROM numbers;"),
        in_a_commit,
    ];
    for_hosts(|program| {
        for (lock, before, waiter) in waits {
            let mut host = program.listening();
            // A wait that is not cut outlasts the test's patience.
            host.run_all(&format!("PRAGMA busy_timeout = 600000;\n {before}"));
            let other = open(&host.sandbox);
            other.execute_batch(lock).unwrap();
            host.send(waiter);
            // The end must stop the statement whether or not it has begun to wait by then.
            std::thread::sleep(std::time::Duration::from_millis(50));
            host.terminate();
            host.reply().fails();
            host.run("SELECT job_sqlstate();").gives("38E00");
            drop(other);
            host.run("COMMIT;").fails();
            host.cleans_up();
            host.finish().has("old", 3).has("audit", 1);
        }
    });
}

#[test]
fn a_wait_for_the_schema_is_cut_short() {
    for_hosts(|program| {
        let mut host = program.start(database());
        host.run_all("PRAGMA busy_timeout = 600000;\n SELECT job_listen(60);");
        let other = open(&host.sandbox);
        other.execute_batch("BEGIN EXCLUSIVE").unwrap();
        host.send("DELETE FROM old;");
        host.terminate();
        host.reply().fails_with("locked");
    });
}
