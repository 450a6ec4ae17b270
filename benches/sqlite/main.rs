//! The guard beside stock SQLite: `cargo bench --bench sqlite [cost | latency | blind | load]`.

mod cost;
mod latency;
mod load;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use rusqlite::Connection;

use support::extension::EXTENSION;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [mode, database, set_up] = &args[..]
        && mode == "--counted"
    {
        return cost::run_workloads(database.as_ref(), set_up.parse().unwrap());
    }
    // `load` is first, since it measures what the process had before jobend.
    let parts: [(&str, fn()); 4] = [
        ("load", load::report),
        ("cost", cost::report),
        ("latency", latency::report),
        ("blind", latency::report_blind_spots),
    ];
    for (name, report) in parts {
        if args.is_empty() || args.iter().any(|arg| arg == name) {
            report();
        }
    }
}

#[allow(unsafe_code)]
fn load_extension(db: &Connection) {
    // SAFETY: the extension is this project's own.
    unsafe {
        db.load_extension_enable().and_then(|()| db.load_extension(&*EXTENSION, None::<&str>))
    }
    .unwrap();
}

/// The median and the maximum, in milliseconds.
fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let [median, most] = [times.len() / 2, times.len() - 1].map(|at| times[at].as_secs_f64() * 1e3);
    format!("{median:8.3} / {most:8.3}")
}
