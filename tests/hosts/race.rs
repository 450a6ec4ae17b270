//! SIGTERM at a random moment of a random script: what the host reported must match the file.
//!
//! `JOBEND_TEST_TRIALS` sets the number of ends for each host, and `JOBEND_TEST_SEED` the first seed.

use std::time::{Duration, Instant};

use fastrand::Rng;
use rusqlite::Connection;

use crate::host::{ENDLESS, Host, IDIOM, Kind, Program, Reply, database, for_hosts};
use crate::statements::endless_statements;
use crate::support::process::{Sandbox, trials};

const UNITS: usize = 30;

/// Statements that stand or fall together. One that writes tags its rows in `new` with its number.
struct Unit {
    statements: Vec<String>,
    rows_written: i64,
    rows_read: usize,
}

fn unit(rng: &mut Rng, number: usize) -> Unit {
    let rows = [1, 1, 40, 700][rng.usize(..4)];
    let source = format!("FROM numbers WHERE i <= {rows}");
    let write = match rng.usize(..3) {
        _ if rows == 1 => format!("INSERT INTO new VALUES ({number});"),
        0 => format!("INSERT INTO new SELECT {number} {source} AND {IDIOM};"),
        _ => format!("INSERT INTO new SELECT {number} {source};"),
    };
    let (statements, writes) = match rng.usize(..6) {
        0 => {
            let statements = vec![format!("SELECT i {source};")];
            return Unit { statements, rows_written: 0, rows_read: rows as usize };
        }
        1 | 2 => (vec![&*write], 1),
        3 => (vec!["BEGIN;", &write, &write, "COMMIT;"], 2),
        4 => (vec!["BEGIN IMMEDIATE;", &write, "SAVEPOINT a;", &write, "RELEASE a;", "END;"], 2),
        _ => (vec!["SAVEPOINT a;", &write, &write, &write, "RELEASE a;"], 3),
    };
    let statements = statements.into_iter().map(Into::into).collect();
    Unit { statements, rows_written: writes * rows, rows_read: 0 }
}

/// Returns whether the end came while the script was under way.
fn trial(program: &Program, template: &[u8], seed: u64) -> bool {
    let rng = &mut Rng::with_seed(seed);
    let sandbox = Sandbox::new();
    sandbox.write("test.db", template);
    let mut host = program.listening_in(sandbox);
    let journal = ["delete", "wal"][rng.usize(..2)];
    host.run(&format!("PRAGMA journal_mode = {journal};")).gives(journal);
    // A missed end then kills a host that has loaded the extension, which fails the trial.
    host.run("SELECT job_listen(10);").gives("1");
    let has_cursor = ![Kind::Shell, Kind::Node].contains(&program.kind) && rng.usize(..3) == 0;
    if has_cursor {
        host.run(".cursor SELECT i FROM numbers").gives("1");
    }

    let units: Vec<_> = (0..UNITS).map(|number| unit(rng, number)).collect();
    let mut script: Vec<&str> =
        units.iter().flat_map(|unit| &unit.statements).map(|sql| &**sql).collect();
    // The script ends in a statement that only an end can stop.
    let endless = rng.choice(endless_statements()).unwrap();
    let lock = Connection::open(host.sandbox.path("locked.db")).unwrap();
    if rng.usize(..8) == 0 {
        lock.execute_batch("PRAGMA synchronous = OFF; CREATE TABLE gate (x); BEGIN IMMEDIATE")
            .unwrap();
        script.extend(["ATTACH 'locked.db' AS locked;", "INSERT INTO gate VALUES (1);"]);
    } else {
        script.push(&endless);
    }
    let replies = end_during(&mut host, &script, rng);
    let errors = script.iter().zip(&replies).filter(|(_, reply)| !reply.errors.is_empty());
    let first_errors = format!("{:?}", errors.take(3).collect::<Vec<_>>());
    let mut replies = replies.into_iter();
    replies.next_back().unwrap().fails();

    host.run(&format!("{ENDLESS} SELECT max(i) FROM n;")).was_interrupted();
    host.run("DELETE FROM old;").fails();
    host.run("ROLLBACK;");
    host.cleans_up();
    let stored = host.finish().has("old", 3).has("numbers WHERE i > 0", 3000).has("audit", 1);

    let mut has_stopped = false;
    for (number, unit) in units.iter().enumerate() {
        let replies: Vec<_> = replies.by_ref().take(unit.statements.len()).collect();
        let is_done = replies.iter().all(|reply| reply.errors.is_empty());
        let written = stored.number(&format!("SELECT count(*) FROM new WHERE x = {number}"));
        let context =
            format!("{:?} gave {replies:?}; the first errors: {first_errors}", unit.statements);
        assert_eq!(written, if is_done { unit.rows_written } else { 0 }, "rows stored: {context}");
        assert!(!is_done || replies[0].rows.len() == unit.rows_read, "short result: {context}");
        assert!(!has_stopped || written == 0, "a write after a stop: {context}");
        has_stopped |= !is_done;
    }
    has_stopped
}

/// The host runs ahead of the replies, so the signal lands anywhere in a statement or between two.
fn end_during(host: &mut Host, script: &[&str], rng: &mut Rng) -> Vec<Reply> {
    let ahead = rng.usize(1..8);
    let moment = rng.usize(..script.len());
    let (before, after) = script.split_at((moment + ahead).min(script.len()));
    host.send(&before.join("\n"));
    let mut replies: Vec<_> = (0..moment).map(|_| host.reply()).collect();
    if !after.is_empty() {
        host.send(&after.join("\n"));
    }
    let then = Instant::now() + Duration::from_micros(rng.u64(..300));
    while Instant::now() < then {}
    host.terminate();
    replies.extend((moment..script.len()).map(|_| host.reply()));
    replies
}

#[test]
fn what_is_reported_matches_the_file_wherever_the_end_lands() {
    let sandbox = database();
    let template = std::fs::read(sandbox.path("test.db")).unwrap();
    let first = std::env::var("JOBEND_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let count = trials(60);
    for_hosts(|program| {
        let run = |&seed: &u64| {
            let outcome = std::panic::catch_unwind(|| trial(program, &template, seed));
            outcome.unwrap_or_else(|_| panic!("the trial with seed {seed} failed"))
        };
        let in_the_script = (first..first + count).filter(run).count();
        println!("{count} ends, {in_the_script} of them before the script's endless statement");
        assert!(in_the_script > 0);
    });
}
