//! What the guard and the functions cost while no end is pending, in instructions.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rusqlite::{Connection, ffi};

use crate::support::extension::EXTENSION;
use crate::support::tpch;

const QUERIES: [(&str, &str); 3] = [
    ("scan", "SELECT sum(l_extendedprice) FROM lineitem WHERE {} l_quantity < 24"),
    (
        "join",
        "SELECT count(*) FROM orders JOIN lineitem ON l_orderkey = o_orderkey WHERE {} l_tax > 0",
    ),
    ("GROUP BY", "SELECT l_partkey, sum(l_quantity) FROM lineitem WHERE {} 1 GROUP BY 1"),
];
const STREAMS: [(&str, &str); 2] = [
    ("one-row inserts", "INSERT INTO stream VALUES (?1, 'a line of the usual length')"),
    ("one-row reads", "SELECT o_comment FROM orders WHERE rowid = ?1"),
];
const STREAM_LENGTH: i64 = 15_000;

const CHECKS: [(&str, &str); 2] = [
    ("check_job_end", "check_job_end(l_quantity) AND"),
    (
        "CASE idiom",
        "CASE WHEN IsJobEnd()='1' THEN RAISE_ERROR('38E00', l_comment) ELSE 'OK' END='OK' AND",
    ),
];

type SetUp = fn(&Connection);
const SET_UPS: [SetUp; 3] = [add_c_functions, register, crate::load_extension];

fn register(db: &Connection) {
    jobend::sqlite::register(db).unwrap();
}

/// The least that such functions can be: each reads one global flag.
fn add_c_functions(db: &Connection) {
    use ffi::{sqlite3_context as Context, sqlite3_value as Value};
    static ENDING: AtomicBool = AtomicBool::new(false);
    unsafe extern "C" fn check(context: *mut Context, _: c_int, _: *mut *mut Value) {
        // SAFETY: SQLite passes a live context.
        unsafe {
            match ENDING.load(Relaxed) {
                true => ffi::sqlite3_result_error(context, c"ended".as_ptr(), -1),
                false => ffi::sqlite3_result_int(context, 1),
            }
        }
    }
    unsafe extern "C" fn ask(context: *mut Context, _: c_int, _: *mut *mut Value) {
        let answer = if ENDING.load(Relaxed) { c"1" } else { c"0" };
        // SAFETY: SQLite passes a live context, and the text is static.
        unsafe { ffi::sqlite3_result_text(context, answer.as_ptr(), 1, ffi::SQLITE_STATIC()) }
    }
    std::hint::black_box(&ENDING);
    for (name, function) in
        [(c"check_job_end", check as _), (c"raise_error", check as _), (c"IsJobEnd", ask as _)]
    {
        let (data, function) = (std::ptr::null_mut(), Some(function));
        // SAFETY: the connection is open, and the functions use no data.
        unsafe {
            ffi::sqlite3_create_function_v2(
                db.handle(),
                name.as_ptr(),
                -1,
                ffi::SQLITE_UTF8,
                data,
                function,
                None,
                None,
                None,
            )
        };
    }
}

/// callgrind counts only inside this function, and writes a file each time that it returns.
#[unsafe(no_mangle)]
#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    std::hint::black_box(());
}

fn drain(mut rows: rusqlite::Rows<'_>) {
    while rows.next().unwrap().is_some() {}
}

/// Runs under callgrind, in the order in which `report` reads the counts.
pub fn run_workloads(database: &Path, set_up: usize) {
    let db = Connection::open(database).unwrap();
    SET_UPS[set_up](&db);
    db.execute_batch("PRAGMA cache_size = -100000; BEGIN; CREATE TABLE stream (id, line)").unwrap();
    db.execute_batch(
        "SELECT check_job_end(); SELECT count(*) FROM lineitem; SELECT count(*) FROM orders",
    )
    .unwrap();
    for (_, query) in QUERIES {
        for check in ["", CHECKS[0].1, CHECKS[1].1] {
            let mut statement = db.prepare(&query.replace("{}", check)).unwrap();
            // Once to fill the page cache.
            drain(statement.query([]).unwrap());
            counted(&mut || drain(statement.query([]).unwrap()));
        }
    }
    for (_, sql) in STREAMS {
        let mut statement = db.prepare(sql).unwrap();
        counted(&mut || (1..=STREAM_LENGTH).for_each(|id| drain(statement.query([id]).unwrap())));
    }
}

pub fn report() {
    let folder = tempfile::tempdir().unwrap();
    let database = folder.path().join("tpch.db");
    tpch::write_sqlite(&database, &["orders", "lineitem"], 0.01);
    Connection::open(&database)
        .unwrap()
        .execute_batch("CREATE INDEX by_order ON lineitem (l_orderkey)")
        .unwrap();
    // A process for each, so that all find the allocator in the same state.
    for set_up in 0..SET_UPS.len() {
        let mut callgrind = Command::new("valgrind");
        callgrind.args([
            "-q",
            "--tool=callgrind",
            "--toggle-collect=counted",
            "--dump-after=counted",
        ]);
        callgrind
            .arg(format!("--callgrind-out-file=count{set_up}"))
            .arg(std::env::current_exe().unwrap());
        callgrind.arg("--counted").arg(&database).arg(set_up.to_string());
        let Ok(status) =
            callgrind.env("JOBEND_TEST_EXTENSION", &*EXTENSION).current_dir(&folder).status()
        else {
            return println!("\nInstall valgrind for the counts of instructions.");
        };
        assert!(status.success());
    }
    let counts = |workload: usize| {
        [0, 1, 2].map(|set_up| {
            let dump = folder.path().join(format!("count{set_up}.{}", workload + 1));
            let dump = std::fs::read_to_string(dump).unwrap();
            dump.lines()
                .find_map(|line| line.strip_prefix("summary: "))
                .unwrap()
                .parse::<f64>()
                .unwrap()
        })
    };

    println!("\nThe guard, in instructions {:>14} {:>8} {:>10}", "stock", "linked", "extension");
    let queries = QUERIES.iter().zip((0..).step_by(3));
    for ((name, _), workload) in queries.chain(STREAMS.iter().zip(QUERIES.len() * 3..)) {
        let [stock, linked, loaded] = counts(workload);
        let [linked, loaded] = [linked, loaded].map(|count| (count / stock - 1.0) * 100.0);
        println!("{name:26} {stock:14} {linked:+7.2}% {loaded:+9.2}%");
    }
    println!(
        "\nA call for each row        {:>14} {:>8} {:>10}",
        "C function", "linked", "extension"
    );
    for (at, (query, _)) in QUERIES.iter().enumerate() {
        for (which, (check, _)) in CHECKS.iter().enumerate() {
            let (plain, checked) = (counts(at * 3), counts(at * 3 + which + 1));
            let [c, linked, loaded] = [0, 1, 2].map(|set_up| checked[set_up] - plain[set_up]);
            let (name, share) = (format!("{check}, {query}"), c / plain[0] * 100.0);
            println!("{name:26} {share:+13.1}% {:7.2}x {:9.2}x", linked / c, loaded / c);
        }
    }
}
