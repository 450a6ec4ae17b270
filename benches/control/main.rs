//! Job control and the report of missed runs, as Markdown tables. It reads `/proc`, so it needs Linux.
//!
//! `cargo bench --bench control [-- ending history missed idle crowd]`
//!
//! `crowd` queues 1,000 processes, and runs only when it is named.
//!
//! `JOBEND_BENCH_PYTHON` names a Python that has croniter.

#[path = "../../tests/support/mod.rs"]
mod support;

mod ending;
mod history;
mod idle;
mod missed;

use std::process::Stdio;
use std::time::{Duration, Instant};

use jobend::registry::{Registry, RunRecord};
use support::process::{Sandbox, wait_until};

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|one| one == name);
    // The idle jobs count their own CPU time, so they can lie there while the rest is timed.
    let idlers = is_wanted("idle").then(idle::Idlers::start);
    for (name, part) in
        [("ending", ending::run as fn()), ("history", history::run), ("missed", missed::run)]
    {
        if is_wanted(name) {
            part();
        }
    }
    if wanted.iter().any(|one| one == "crowd") {
        ending::crowd();
    }
    if let Some(idlers) = idlers {
        idlers.report();
    }
}

fn table(header: &[&str]) {
    println!("\n| {} |\n{}|", header.join(" | "), "|---".repeat(header.len()));
}

/// The times of several rounds, in order.
struct Times(Vec<Duration>);

impl Times {
    fn of(rounds: usize, mut round: impl FnMut() -> Duration) -> Self {
        let mut times: Vec<_> = (0..rounds).map(|_| round()).collect();
        times.sort();
        Self(times)
    }

    fn median(&self) -> String {
        shown(self.0[self.0.len() / 2])
    }

    fn max(&self) -> String {
        shown(self.0[self.0.len() - 1])
    }
}

fn shown(time: Duration) -> String {
    match time.as_secs_f64() * 1e3 {
        ms @ ..1.0 => format!("{ms:.2} ms"),
        ms @ ..20.0 => format!("{ms:.1} ms"),
        ms @ ..1000.0 => format!("{ms:.0} ms"),
        ms => format!("{:.2} s", ms / 1e3),
    }
}

/// The time of a command that must exit with `code`.
fn time(sandbox: &Sandbox, args: &[&str], code: i32) -> Duration {
    let (mut command, started) = (sandbox.jobend(args), Instant::now());
    let output = command.stdout(Stdio::null()).output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{args:?}: {output:?}");
    started.elapsed()
}

/// The start of a statement that has the numbers from 1 to `rows` in the table `n(i)`.
fn counting(rows: usize) -> String {
    format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})")
}

/// Writes history that would take too long to make by running jobs.
fn fill(sandbox: &Sandbox, sql: &str) {
    let db = rusqlite::Connection::open(sandbox.home().join("registry.db")).unwrap();
    let fast = "PRAGMA journal_mode = OFF; PRAGMA cache_size = -200000; BEGIN";
    db.execute_batch(&format!("{fast}; {sql}; COMMIT; PRAGMA journal_mode = WAL")).unwrap();
}

fn until_running(sandbox: &Sandbox, count: usize) {
    until_runs(sandbox, count, |run| run.step.is_some());
}

fn until_runs(sandbox: &Sandbox, count: usize, is_ready: fn(&RunRecord) -> bool) {
    let registry = Registry::at(sandbox.home());
    wait_until("the jobs are ready", || {
        std::thread::sleep(Duration::from_millis(20 + count as u64 / 4));
        registry.active_runs().unwrap().into_iter().filter(is_ready).count() == count
    });
}

/// The number after `label` in a file of `/proc`.
fn figure(path: &str, label: &str) -> Option<f64> {
    std::fs::read_to_string(path).ok()?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}
