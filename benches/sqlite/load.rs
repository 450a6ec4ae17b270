//! What loading the extension costs in time, threads and memory.

use std::time::Instant;

use rusqlite::Connection;

use crate::support::extension::EXTENSION;
use crate::{heading, load_extension, peer, row, spread};

const CONNECTIONS: usize = 1000;

/// A figure from `/proc/self/status`, or 0 where there is none.
fn status(name: &str) -> i64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap_or(0)
}

/// Each function's name and arity.
fn functions(db: &Connection) -> Vec<(String, i32)> {
    let mut list = db.prepare("SELECT name, narg FROM pragma_function_list").unwrap();
    list.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
}

/// Sets up each connection, and gives the time and the memory that one takes.
fn measure(connections: &[Connection], set_up: impl Fn(&Connection)) -> [String; 2] {
    let before = status("RssAnon");
    let timed = |db| {
        let start = Instant::now();
        set_up(db);
        start.elapsed()
    };
    let times = connections.iter().map(timed).collect();
    let each = (status("RssAnon") - before) as f64 / connections.len() as f64;
    [spread(times), format!("{each:.1}")]
}

pub fn report() {
    std::sync::LazyLock::force(&EXTENSION);
    let open = |_| {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("SELECT 1").unwrap();
        db
    };
    let before = status("RssAnon");
    let connections: Vec<_> = (0..3 * CONNECTIONS + 1).map(open).collect();
    let stock = (status("RssAnon") - before) as f64 / connections.len() as f64;
    let (first, further) = connections.split_at(1);
    let (built_in, threads) = (functions(&first[0]), status("Threads"));

    heading("Adding jobend to a connection", "ms, median / max | kB of private memory each");
    let load_and_listen = |db: &Connection| {
        load_extension(db);
        db.execute_batch("SELECT job_listen()").unwrap();
    };
    row("the extension and `job_listen()`, the first time", measure(first, load_and_listen));
    let ours: Vec<_> =
        functions(&first[0]).into_iter().filter(|it| !built_in.contains(it)).collect();
    let register = |db: &Connection| drop(jobend::sqlite::register(db).unwrap());
    let bare = |db: &Connection| {
        ours.iter().for_each(|(name, arity)| peer::add_function(db, name, *arity))
    };
    let name = |what| format!("{what}, {CONNECTIONS} connections");
    let lots: Vec<_> = further.chunks(CONNECTIONS).collect();
    row(&name("the extension"), measure(lots[0], load_extension));
    row(&name("`register`"), measure(lots[1], register));
    row(&name("bare C functions of the same names"), measure(lots[2], bare));
    let added = status("Threads") - threads;
    println!("\nThreads added: {added}. An empty connection of stock SQLite takes {stock:.0} kB.");
    first[0].execute_batch("SELECT job_config('signals', 'off')").unwrap();
}
