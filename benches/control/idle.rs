//! The CPU time of jobs that have nothing to do.

use std::time::{Duration, Instant};

use crate::support::process::{Running, Sandbox};
use crate::{figure, table, time, until_running};

/// Long enough for two heartbeats.
const SHORTEST: Duration = Duration::from_secs(31);

pub struct Idlers {
    /// Each with the time that it had used at the start.
    jobs: [(&'static str, Running, f64); 3],
    since: Instant,
    _sandbox: Sandbox,
}

impl Idlers {
    pub fn start() -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("anchor.sql", "SELECT job_sleep('1h');");
        sandbox.write("idle.sql", "SELECT wait_for_job('anchor');");
        time(&sandbox, &["subsystem", "held", "--max-runs", "0"], 0);
        let sleeping = sandbox.start(&["run", "anchor.sql"]);
        until_running(&sandbox, 1);
        let jobs = [
            ("in `job_sleep()`", sleeping),
            ("in `wait_for_job()`", sandbox.start(&["run", "idle.sql"])),
            (
                "waiting for a slot",
                sandbox.start(&["run", "idle.sql", "--name", "queued", "--subsystem", "held"]),
            ),
        ];
        until_running(&sandbox, 2);
        let jobs = jobs.map(|(title, job)| {
            let used = nanoseconds(&job);
            (title, job, used)
        });
        Self { jobs, since: Instant::now(), _sandbox: sandbox }
    }

    pub fn report(self) {
        std::thread::sleep(SHORTEST.saturating_sub(self.since.elapsed()));
        let span = self.since.elapsed();
        table(&["an idle job", &format!("share of a core over {} s", span.as_secs())]);
        for (title, job, before) in &self.jobs {
            println!(
                "| {title} | {:.4}% |",
                (nanoseconds(job) - before) / span.as_nanos() as f64 * 100.0
            );
        }
    }
}

fn nanoseconds(job: &Running) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap().flatten();
    threads.filter_map(|thread| figure(thread.path().join("schedstat").to_str()?, "")).sum()
}
