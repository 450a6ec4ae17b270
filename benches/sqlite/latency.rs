//! The time from a request to the return of the statement, beside `sqlite3_interrupt`.

use std::path::Path;
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use jobend::{Job, Mode};
use rusqlite::Connection;

use crate::support::tpch;
use crate::{heading, load_extension, row, spread};

#[derive(Clone, Copy, PartialEq)]
enum Stopper {
    Interrupt,
    Linked,
    Extension,
    /// The guard as it is in better-sqlite3.
    WithoutProgress,
}

const STOPPERS: [Stopper; 4] =
    [Stopper::Interrupt, Stopper::Linked, Stopper::Extension, Stopper::WithoutProgress];

/// Stops `sql` at `moment`, and gives the time until it returned, unless it was over by then.
fn stop(
    database: &Path,
    stopper: Stopper,
    set_up: &str,
    sql: &str,
    moment: Duration,
) -> Option<Duration> {
    let (db, job) = (Connection::open(database).unwrap(), Job::process().unwrap());
    // The extension has a job of its own, which only SQL can reach.
    let other = Connection::open_in_memory().unwrap();
    match stopper {
        Stopper::Interrupt => {}
        Stopper::Extension => [&other, &db].into_iter().for_each(load_extension),
        Stopper::Linked => drop(jobend::sqlite::register(&db).unwrap()),
        Stopper::WithoutProgress => jobend::sqlite::load(&db, false).unwrap(),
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
            Stopper::Extension => other.execute_batch("SELECT end_job()").unwrap(),
            _ => _ = job.request_end(Mode::Controlled),
        }
        (asked, other)
    });
    // As an extension, the guard gives the reason for each stop on stderr.
    let stderr = rustix::io::dup(std::io::stderr()).unwrap();
    rustix::stdio::dup2_stderr(std::fs::File::create("/dev/null").unwrap()).unwrap();
    start.send(()).unwrap();
    let mut rows = statement.query([]).unwrap();
    while let Ok(Some(_)) = rows.next() {}
    let (returned, (asked, other)) = (Instant::now(), asker.join().unwrap());
    rustix::stdio::dup2_stderr(stderr).unwrap();
    if stopper == Stopper::Extension {
        other.execute_batch("SELECT job_finish()").unwrap();
    }
    job.reset();
    returned.checked_duration_since(asked)
}

fn cell(moments: &[Duration], stop: impl Fn(Duration) -> Option<Duration>) -> String {
    spread(moments.iter().copied().filter_map(stop).collect())
}

const STATEMENTS: [(&str, &str); 6] = [
    ("cross join", "SELECT sum(l_tax * o_totalprice) FROM orders, lineitem"),
    (
        "recursive CTE",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
    ),
    ("window", "SELECT sum(l_tax) OVER (ROWS 100 PRECEDING) FROM lineitem"),
    ("`count(*)`", "SELECT count(*) FROM lineitem"),
    ("GROUP BY, which sorts", "SELECT l_partkey, sum(l_quantity) FROM lineitem GROUP BY 1"),
    ("UPDATE, with its rollback", "UPDATE lineitem SET l_tax = l_tax + 1"),
];

pub fn report() {
    for (scale, count, span) in [(0.1, 21, 10), (1.0, 9, 100)] {
        let folder = tempfile::tempdir().unwrap();
        let database = &folder.path().join("tpch.db");
        tpch::write_sqlite(database, &["orders", "lineitem"], scale);
        let moments: Vec<_> =
            (1..=count).map(|step| Duration::from_millis(span) * step / count).collect();
        heading(
            &format!(
                "Request to return at scale {scale}, in ms, as median / max of {count} moments in the first {span} ms"
            ),
            "`sqlite3_interrupt` | `register` | extension | with no progress handler",
        );
        for (name, sql) in STATEMENTS {
            let set_up = "PRAGMA synchronous = OFF";
            row(name, STOPPERS.map(|by| cell(&moments, |at| stop(database, by, set_up, sql, at))));
        }
        if scale < 1.0 {
            report_lock_waits(database, &moments);
        }
    }
}

fn report_lock_waits(database: &Path, moments: &[Duration]) {
    let holder = Connection::open(database).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    for seconds in [1, 60] {
        let set_up = format!("PRAGMA busy_timeout = {seconds}000");
        let cell = |by| {
            let stop = |at| stop(database, by, &set_up, "DELETE FROM orders", at);
            match (by, seconds) {
                (Stopper::Interrupt, 1) => cell(&moments[..1], stop),
                (Stopper::Interrupt, _) => "not run".into(),
                _ => cell(moments, stop),
            }
        };
        row(&format!("lock wait, {seconds} s timeout"), STOPPERS.map(cell));
    }
}

/// Work that SQLite does inside one opcode, or after a stop, at moments all through the statement.
pub fn report_blind_spots() {
    heading(
        "Work that SQLite cannot leave at once, in ms, as median / max of 5 moments through the statement",
        "`sqlite3_interrupt` | guard",
    );
    for (rows, size) in [(200_000, "200,000"), (2_000_000, "2,000,000")] {
        let folder = tempfile::tempdir().unwrap();
        let (database, copy) = (&folder.path().join("rows.db"), &folder.path().join("copy.db"));
        let fill = format!(
            "CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})
             SELECT i, hex(i * 2654435761 % 4294967296) AS word FROM n"
        );
        Connection::open(database).unwrap().execute_batch(&fill).unwrap();
        for (name, setting, sql) in [
            ("ORDER BY", "", "SELECT * FROM t ORDER BY word"),
            (
                "ORDER BY with `temp_store = MEMORY`",
                "PRAGMA temp_store = MEMORY",
                "SELECT * FROM t ORDER BY word",
            ),
            ("CREATE INDEX", "", "CREATE INDEX by_word ON t (word)"),
            ("VACUUM", "", "VACUUM"),
            ("UPDATE, with its rollback", "", "UPDATE t SET i = -i"),
        ] {
            let fresh = || std::fs::copy(database, copy).map(|_| copy).unwrap();
            let (db, start) = (Connection::open(fresh()).unwrap(), Instant::now());
            db.execute_batch(setting).unwrap();
            db.prepare(sql).unwrap().query_map([], |_| Ok(())).unwrap().for_each(drop);
            let moments = [1, 3, 5, 7, 9].map(|tenth| start.elapsed() * tenth / 10);
            drop(db);
            let cell = |by| cell(&moments, |at| stop(fresh(), by, setting, sql, at));
            row(&format!("{name}, {size} rows"), [Stopper::Interrupt, Stopper::Linked].map(cell));
        }
    }
}
