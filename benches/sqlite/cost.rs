//! What the guard and the functions cost while no end is pending, in instructions.

use std::path::Path;
use std::process::Command;

use jobend::Job;
use rusqlite::Connection;

use crate::support::extension::EXTENSION;
use crate::support::tpch;
use crate::{heading, load_extension, peer, row};

/// The calls and the streams are counted at the first.
const SCALES: [f64; 2] = [0.01, 0.1];

const QUERIES: [(&str, &str); 3] = [
    ("scan", "SELECT sum(l_extendedprice) FROM lineitem WHERE {} l_quantity < 24"),
    (
        "join",
        "SELECT count(*) FROM orders JOIN lineitem ON l_orderkey = o_orderkey WHERE {} l_tax > 0",
    ),
    ("GROUP BY", "SELECT l_partkey, sum(l_quantity) FROM lineitem WHERE {} 1 GROUP BY 1"),
];
const READ: &str = "SELECT o_comment FROM orders WHERE rowid = ?1";
/// Each with the SQL that comes before it.
const STREAMS: [(&str, &str, &str); 3] = [
    (
        "one-row prepared inserts",
        "",
        "INSERT INTO stream VALUES (?1, 'a line of the usual length')",
    ),
    ("one-row prepared reads", "", READ),
    ("one-row prepared reads, each its own transaction", "ROLLBACK", READ),
];
const STREAM_LENGTH: i64 = 15_000;

const CHECKS: [(&str, &str); 2] = [
    ("`check_job_end(column)`", "check_job_end(l_quantity) AND"),
    (
        "the CASE idiom",
        "CASE WHEN IsJobEnd()='1' THEN RAISE_ERROR('38E00', l_comment) ELSE 'OK' END='OK' AND",
    ),
];

type SetUp = fn(&Connection);
/// Stock SQLite, and then a column each.
const SET_UPS: [SetUp; 4] = [
    |db| {
        ["check_job_end", "raise_error", "isjobend"]
            .iter()
            .for_each(|name| peer::add_function(db, name, -1))
    },
    |db| drop(jobend::sqlite::register(db).unwrap()),
    |db| drop(jobend::sqlite::attach(db, &Job::new()).unwrap()),
    load_extension,
];
const COLUMNS: &str = "`register` | `attach` | extension";

/// callgrind counts only inside this function, and writes a file each time that it returns.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    std::hint::black_box(());
}

fn drain(mut rows: rusqlite::Rows<'_>) {
    while rows.next().unwrap().is_some() {}
}

/// Runs under callgrind: the queries, and if `is_all`, the queries with each check and the streams.
pub fn run_workloads(database: &Path, set_up: usize, is_all: bool) {
    let db = Connection::open(database).unwrap();
    SET_UPS[set_up](&db);
    db.execute_batch("PRAGMA cache_size = -200000; BEGIN; CREATE TABLE stream (id, line)").unwrap();
    db.execute_batch("SELECT check_job_end()").unwrap();
    for pages in ["lineitem NOT INDEXED", "lineitem INDEXED BY by_order", "orders"] {
        db.execute_batch(&format!("SELECT count(*) FROM {pages}")).unwrap();
    }
    let count_queries = |check: &str| {
        for (_, query) in QUERIES {
            let mut statement = db.prepare(&query.replace("{}", check)).unwrap();
            if is_all {
                // A difference of two counts must not hold the allocator's first growth.
                drain(statement.query([]).unwrap());
            }
            counted(&mut || drain(statement.query([]).unwrap()));
        }
    };
    count_queries("");
    if !is_all {
        return;
    }
    CHECKS.iter().for_each(|(_, check)| count_queries(check));
    for (_, before, sql) in STREAMS {
        db.execute_batch(before).unwrap();
        let mut statement = db.prepare(sql).unwrap();
        counted(&mut || (1..=STREAM_LENGTH).for_each(|id| drain(statement.query([id]).unwrap())));
    }
}

/// For each workload, the instructions under each set-up.
fn count(scale: f64, is_all: bool) -> Vec<[f64; 4]> {
    let folder = tempfile::tempdir().unwrap();
    let database = folder.path().join("tpch.db");
    tpch::write_sqlite(&database, &["orders", "lineitem"], scale);
    let index = "CREATE INDEX by_order ON lineitem (l_orderkey)";
    Connection::open(&database).unwrap().execute_batch(index).unwrap();
    // A process for each, so that all find the allocator in the same state.
    let start = |set_up: usize| {
        let copy = folder.path().join(format!("{set_up}.db"));
        std::fs::copy(&database, &copy).unwrap();
        Command::new("valgrind")
            .args(["-q", "--tool=callgrind", "--toggle-collect=counted", "--dump-after=counted"])
            .arg(format!("--callgrind-out-file=count{set_up}"))
            .arg(std::env::current_exe().unwrap())
            .arg("--counted")
            .arg(copy)
            .args([set_up.to_string(), is_all.to_string()])
            .env("JOBEND_TEST_EXTENSION", &*EXTENSION)
            .current_dir(&folder)
            .spawn()
    };
    for mut callgrind in [0, 1, 2, 3].map(|set_up| start(set_up).unwrap()) {
        assert!(callgrind.wait().unwrap().success());
    }
    let read = |workload: usize, set_up: usize| {
        let dump = std::fs::read_to_string(folder.path().join(format!("count{set_up}.{workload}")));
        dump.ok()?.lines().find_map(|line| line.strip_prefix("summary: ")?.parse().ok())
    };
    let counts = |workload| (0..4).map(|set_up| read(workload, set_up)).collect::<Option<Vec<_>>>();
    (1..).map_while(counts).map(|counts| counts.try_into().unwrap()).collect()
}

pub fn report() {
    if Command::new("valgrind").arg("--version").output().is_err() {
        return println!("\nInstall valgrind for the counts of instructions.");
    }
    let (usual, large) = (count(SCALES[0], true), count(SCALES[1], false));
    let (plain, rest) = usual.split_at(QUERIES.len());
    let (checked, streams) = rest.split_at(QUERIES.len() * CHECKS.len());

    heading("Extra instructions while no end is pending", &format!("stock, millions | {COLUMNS}"));
    let extra = |name: &str, &[stock, ref guarded @ ..]: &[f64; 4]| {
        let shares = guarded.map(|count| format!("{:.2}%", (count / stock - 1.0) * 100.0));
        row(name, [format!("{:.1}", stock / 1e6)].into_iter().chain(shares));
    };
    for (scale, counts) in SCALES.iter().zip([plain, &large]) {
        for ((name, _), counts) in QUERIES.iter().zip(counts) {
            extra(&format!("{name}, scale {scale}"), counts);
        }
    }
    STREAMS.iter().zip(streams).for_each(|((name, ..), counts)| extra(name, counts));

    let title = "The instructions of a call for each row, as a multiple of a C function's";
    heading(title, &format!("the C function adds | {COLUMNS}"));
    for ((check, _), checked) in CHECKS.iter().zip(checked.chunks(QUERIES.len())) {
        for (((query, _), plain), checked) in QUERIES.iter().zip(plain).zip(checked) {
            let [c, ours @ ..] = [0, 1, 2, 3].map(|set_up| checked[set_up] - plain[set_up]);
            let (share, ours) =
                (c / plain[0] * 100.0, ours.map(|count| format!("{:.2}", count / c)));
            row(&format!("{check}, {query}"), [format!("{share:.0}%")].into_iter().chain(ours));
        }
    }
}
