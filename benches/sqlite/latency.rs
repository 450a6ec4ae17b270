//! The time from a request to the return of the statement, beside `sqlite3_interrupt`.

use std::path::Path;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use jobend::{Job, Mode};
use rusqlite::Connection;

use crate::spread;
use crate::support::tpch;

#[derive(Clone, Copy, PartialEq)]
enum Stopper {
    Interrupt,
    Guard,
    /// The guard as it is in better-sqlite3.
    GuardWithoutProgress,
}

/// Stops `sql` at `moment`, and gives the time until it returned, whether it failed or finished.
fn stop(database: &Path, stopper: Stopper, set_up: &str, sql: &str, moment: Duration) -> Duration {
    let (db, job) = (Connection::open(database).unwrap(), Job::process().unwrap());
    match stopper {
        Stopper::Interrupt => {}
        Stopper::Guard => drop(jobend::sqlite::register(&db).unwrap()),
        Stopper::GuardWithoutProgress => jobend::sqlite::load(&db, false).unwrap(),
    }
    db.execute_batch(set_up).unwrap();
    let (handle, mut statement) = (db.get_interrupt_handle(), db.prepare(sql).unwrap());
    let (start, started) = channel();
    let asker = std::thread::spawn(move || {
        started.recv().unwrap();
        std::thread::sleep(moment);
        let asked = Instant::now();
        match stopper {
            Stopper::Interrupt => handle.interrupt(),
            _ => _ = job.request_end(Mode::Controlled),
        }
        asked
    });
    // As an extension, the guard gives the reason for each stop on stderr.
    let stderr = rustix::io::dup(std::io::stderr()).unwrap();
    rustix::stdio::dup2_stderr(std::fs::File::create("/dev/null").unwrap()).unwrap();
    start.send(()).unwrap();
    let mut rows = statement.query([]).unwrap();
    while let Ok(Some(_)) = rows.next() {}
    let (returned, asked) = (Instant::now(), asker.join().unwrap());
    rustix::stdio::dup2_stderr(stderr).unwrap();
    job.reset();
    returned.saturating_duration_since(asked)
}

fn row(
    name: &str,
    stoppers: &[Stopper],
    moments: &[Duration],
    stop: impl Fn(Stopper, Duration) -> Duration,
) {
    let cell =
        |&stopper: &Stopper| spread(moments.iter().map(|&moment| stop(stopper, moment)).collect());
    println!("{name:28} {}", stoppers.iter().map(cell).collect::<Vec<_>>().join("  "));
}

pub fn report() {
    let folder = tempfile::tempdir().unwrap();
    let database = &folder.path().join("tpch.db");
    tpch::write_sqlite(database, &["orders", "lineitem"], 0.2);
    let all = [Stopper::Interrupt, Stopper::Guard, Stopper::GuardWithoutProgress];
    let moments: Vec<_> = (0..41).map(|step| Duration::from_micros(2000 + 317 * step)).collect();

    println!("\nRequest to return, ms, median / max of {} moments", moments.len());
    println!(
        "{:28} {:>19}  {:>19}  {:>19}",
        "", "sqlite3_interrupt", "guard", "no progress handler"
    );
    for (name, sql) in [
        ("cross join", "SELECT sum(l_tax * o_totalprice) FROM orders, lineitem"),
        (
            "recursive CTE",
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
        ),
        ("GROUP BY", "SELECT l_partkey, sum(l_quantity) FROM lineitem GROUP BY 1"),
        ("window", "SELECT sum(l_tax) OVER (ROWS 100 PRECEDING) FROM lineitem"),
        ("count(*)", "SELECT count(*) FROM lineitem"),
        ("UPDATE, with its rollback", "UPDATE lineitem SET l_tax = l_tax + 1"),
    ] {
        row(name, &all, &moments, |stopper, moment| {
            stop(database, stopper, "PRAGMA synchronous = OFF", sql, moment)
        });
    }

    let holder = Connection::open(database).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    for (name, stoppers, milliseconds, moments) in [
        ("lock wait, 1 s timeout", &all[..], 1000, &moments[..3]),
        ("lock wait, 60 s timeout", &all[1..], 60_000, &moments),
    ] {
        let (set_up, name) = (
            format!("PRAGMA busy_timeout = {milliseconds}"),
            format!("{name:28}{}", " ".repeat(21 * (3 - stoppers.len()))),
        );
        row(&name, stoppers, moments, |stopper, moment| {
            stop(database, stopper, &set_up, "DELETE FROM orders", moment)
        });
    }
}

/// Work that SQLite does inside one opcode, or after a stop, at moments all through the statement.
pub fn report_blind_spots() {
    let folder = tempfile::tempdir().unwrap();
    let (database, copy) = (&folder.path().join("rows.db"), &folder.path().join("copy.db"));
    let fill = "CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2000000)
        SELECT i, hex(i * 2654435761 % 4294967296) AS word FROM n";
    Connection::open(database).unwrap().execute_batch(fill).unwrap();

    println!("\nOn 2,000,000 rows, ms, median / max of 9 moments through the statement");
    println!("{:28} {:>19}  {:>19}", "", "sqlite3_interrupt", "guard");
    for (name, setting, sql) in [
        ("ORDER BY", "", "SELECT * FROM t ORDER BY word"),
        ("ORDER BY in memory", "PRAGMA temp_store = MEMORY", "SELECT * FROM t ORDER BY word"),
        ("CREATE INDEX", "", "CREATE INDEX by_word ON t (word)"),
        ("VACUUM", "", "VACUUM"),
        ("UPDATE, with its rollback", "", "UPDATE t SET i = -i"),
    ] {
        let fresh = || std::fs::copy(database, copy).map(|_| copy).unwrap();
        let (db, start) = (Connection::open(fresh()).unwrap(), Instant::now());
        db.execute_batch(setting).unwrap();
        db.prepare(sql).unwrap().query_map([], |_| Ok(())).unwrap().for_each(drop);
        let moments: Vec<_> = (1..10).map(|tenth| start.elapsed() * tenth / 10).collect();
        drop(db);
        row(name, &[Stopper::Interrupt, Stopper::Guard], &moments, |stopper, moment| {
            stop(fresh(), stopper, setting, sql, moment)
        });
    }
}
