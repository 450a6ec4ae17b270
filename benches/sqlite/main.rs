//! The guard beside stock SQLite: `cargo bench --bench sqlite [cost | latency | blind | load]`.

mod cost;
mod latency;
mod load;
mod peer;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::Duration;

use rusqlite::Connection;

use support::extension::EXTENSION;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [mode, database, set_up, is_all] = &args[..]
        && mode == "--counted"
    {
        return cost::run_workloads(database.as_ref(), set_up.parse().unwrap(), is_all == "true");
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

/// Starts a Markdown table, whose `columns` are set apart by ` | `.
fn heading(title: &str, columns: &str) {
    println!("\n{title}:\n\n| | {columns} |\n|---|{}", "---|".repeat(columns.split('|').count()));
}

fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
}

/// The median and the maximum, in milliseconds.
fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let show = |time: &Duration| match time.as_secs_f64() * 1e3 {
        time @ ..1.0 => format!("{time:.2}"),
        time @ ..10.0 => format!("{time:.1}"),
        time => format!("{time:.0}"),
    };
    let both = times.get(times.len() / 2).zip(times.last());
    both.map_or("over too soon".into(), |(median, most)| {
        format!("{} / {}", show(median), show(most))
    })
}
