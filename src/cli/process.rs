//! Making a job of this process: its signals, its limits and its supervisor.

use std::time::Duration;

use libc::{SIGHUP, SIGINT};

use super::job_args::JobArgs;
use super::report::{Failure, say};
use super::slurm;
use super::systemd::Systemd;
use crate::end::{Job, duration, signals, variable};
use crate::registry::{Level, inherited};

/// This process, set up to be a job.
pub(super) struct Process {
    pub job: &'static Job,
    pub limits: Limits,
    pub systemd: Systemd,
}

/// These pass to the jobs that a job starts.
pub(super) struct Limits {
    pub time: Option<Duration>,
    pub rows: Option<u64>,
    pub warnings: Option<u64>,
    pub log_level: Option<Level>,
}

impl JobArgs {
    /// Listens for signals and supervisors. From here on the process exits at any deadline.
    pub fn take_over_process(&self) -> Result<Process, Failure> {
        let job = Job::process().map_err(|error| Failure::refused(error.message))?;
        let limits = Limits {
            time: self
                .time_limit
                .or(job.config("time_limit").ok().and_then(|text| duration::parse(&text).ok())),
            rows: self.max_rows.or(inherited::count("JOBEND_MAX_ROWS")?),
            warnings: self.max_warnings.or(inherited::max_warnings()?),
            log_level: self.log_level.or(inherited::log_level()?),
        };
        // Time in the queue does not count.
        job.set_time_limit(None);
        job.exit_at_deadline();
        job.before_exit(|| {
            // The work has usually been stopped too, and then says more and exits by itself.
            std::thread::sleep(Duration::from_millis(100));
            job.end().inspect(|end| say(format_args!("{}; the deadline has passed", end.error())));
        });
        self.grace.inspect(|&grace| job.set_grace(grace));
        let usual = || if signals::is_ignored(SIGHUP) { "TERM,INT" } else { "TERM,INT,HUP" }.into();
        let mut names =
            vec![variable("JOBEND_SIGNALS").and(job.config("signals").ok()).unwrap_or_else(usual)];
        if !self.end_on.is_empty() {
            names.retain(|name| name != "off");
            names.extend(self.end_on.iter().map(i32::to_string));
        }
        signals::escalate_on_repeat(SIGINT);
        job.set_config("signals", &names.join(","))
            .and_then(|()| job.listen())
            .map_err(|error| Failure::failed(error.message))?;
        slurm::keep_deadline(job)?;
        Ok(Process { job, limits, systemd: Systemd::connect(job) })
    }
}
