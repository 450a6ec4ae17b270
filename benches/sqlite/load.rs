//! What loading the extension costs in time, threads and memory.

use std::time::Instant;

use rusqlite::Connection;

use crate::support::extension::EXTENSION;
use crate::{load_extension, spread};

const CONNECTIONS: usize = 1000;

/// A figure from `/proc/self/status`, or 0 where there is none.
fn status(name: &str) -> i64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap_or(0)
}

pub fn report() {
    std::sync::LazyLock::force(&EXTENSION);
    let timed = |db: &Connection| {
        let start = Instant::now();
        load_extension(db);
        start.elapsed()
    };
    let open = |_| {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch("SELECT 1").unwrap();
        db
    };
    let connections: Vec<_> = (0..=CONNECTIONS).map(open).collect();
    let (threads, memory) = (status("Threads"), status("RssAnon"));

    let first = timed(&connections[0]);
    connections[0].execute_batch("SELECT job_listen()").unwrap();
    let with_one = status("RssAnon");
    let further = connections[1..].iter().map(timed).collect();
    let each = (status("RssAnon") - with_one) as f64 / CONNECTIONS as f64;

    println!("\nLoading the extension");
    println!(
        "first connection     {:8.3} ms, {} kB once it listens",
        first.as_secs_f64() * 1e3,
        with_one - memory
    );
    println!("each of {CONNECTIONS} more    {} ms (median / max), {each:.1} kB", spread(further));
    println!("threads added        {:8}", status("Threads") - threads);
    connections[0].execute_batch("SELECT job_config('signals', 'off')").unwrap();
}
