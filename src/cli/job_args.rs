//! The options that `run` and `exec` share, and what they make of the process.

use std::time::Duration;

use libc::{SIGHUP, SIGINT};

use super::launch::{Limits, Process};
use super::report::{Failure, parse_duration, say};
use super::supervisors::{self, Systemd};
use crate::end::{Job, duration, signals, variable};
use crate::registry::{Error, Launch, Level, Moment, Registry, Run, RunRecord, inherited};
use crate::schedule;

/// Set by `catch-up`: the slot that `--key scheduled` stands for.
pub(super) const SLOT_VARIABLE: &str = "JOBEND_SLOT";

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Job control")]
pub(super) struct JobArgs {
    /// Name the unit of work, such as a day; a finished key does nothing. `scheduled` takes the
    /// latest slot of the job's schedule
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// Run in this subsystem [default: default]
    #[arg(long, value_name = "NAME")]
    pub subsystem: Option<String>,
    /// The time from a signal or a limit to the deadline [default: 25s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub grace: Option<Duration>,
    /// End on this signal too, such as USR1; may be repeated
    #[arg(long, value_name = "SIGNAL", value_delimiter = ',', value_parser = |text: &str| signals::parse(text).map_err(|error| error.message))]
    pub end_on: Vec<i32>,
    /// End after this long
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub time_limit: Option<Duration>,
    /// End before writing more rows than this [env: JOBEND_MAX_ROWS]
    #[arg(long, value_name = "N")]
    pub max_rows: Option<u64>,
    /// End on logging more warnings than this [env: JOBEND_MAX_WARNINGS]
    #[arg(long, value_name = "N")]
    pub max_warnings: Option<u64>,
    /// Wait until this much memory is free, such as 8G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub needs_memory: Option<u64>,
    /// Sit out an ended subsystem, or a locked or missing database, and then go on
    #[arg(long)]
    pub persistent: bool,
    /// Run in the background, and print the run's number
    #[arg(long)]
    pub detach: bool,
    /// Pipe the run's record, as JSON, to this shell command when it ends or suspends
    #[arg(long, value_name = "COMMAND")]
    pub notify: Option<String>,
    /// Keep log entries from this level up: debug, info, warning or error [default: info] [env: JOBEND_LOG_LEVEL]
    #[arg(long, value_name = "LEVEL", value_parser = Level::parse)]
    pub log_level: Option<Level>,
    #[arg(skip)]
    pub unrecorded: bool,
    #[arg(skip)]
    pub slot: Option<Moment>,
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
        supervisors::keep_slurm_deadline(job)?;
        Ok(Process { job, limits, systemd: Systemd::connect(job) })
    }

    /// Describes the run. `None` if its schedule leaves nothing to do.
    pub fn launch(&self, name: &str) -> Result<Option<Launch>, Failure> {
        let mut launch = Run::named(name);
        launch.key = match self.key.as_deref() {
            Some("scheduled") => match scheduled_key(name)? {
                None => return Ok(None),
                key => key,
            },
            Some(key) => Some(key.into()),
            None => joined_run(name).and_then(|joined| joined.key),
        };
        launch.subsystem = self.subsystem.clone().unwrap_or(launch.subsystem);
        (launch.needs_memory, launch.persistent) = (self.needs_memory, self.persistent);
        launch.slot = self.slot;
        Ok(Some(launch))
    }
}

/// The run that started this process, if it is of the same job.
pub(super) fn joined_run(name: &str) -> Option<RunRecord> {
    Run::named(name).parent_run(&Registry::from_env().ok()?).filter(|parent| parent.name == name)
}

/// Whether this process is the command that `catch-up` runs for this job.
pub(super) fn is_catching_up(name: &str) -> bool {
    variable(SLOT_VARIABLE).is_some() && joined_run(name).is_some()
}

/// The job and its options, if the command is a `jobend run` or a `jobend exec`.
pub(super) fn job_of(command: &[String]) -> Option<(String, JobArgs)> {
    command.first().filter(|program| std::path::Path::new(program).ends_with("jobend"))?;
    match <super::Cli as clap::Parser>::try_parse_from(command).ok()?.verb {
        super::Verb::Run(args) => args.into_job(),
        super::Verb::Exec(args) => Some((args.name, args.job)),
        _ => None,
    }
}

fn scheduled_key(name: &str) -> Result<Option<String>, Failure> {
    // Under `catch-up`, the time is that of the slot in hand.
    let slot = variable(SLOT_VARIABLE);
    let then = slot.as_ref().and_then(|slot| slot.parse::<jiff::Timestamp>().ok());
    let latest = schedule::latest_slot(
        &Registry::from_env()?,
        name,
        then.map_or_else(Moment::now, Moment::from),
    );
    if slot.is_some() && matches!(latest, Err(Error::NotFound(_))) {
        return Ok(slot);
    }
    match latest.map_err(Failure::refused)? {
        Some((due, true)) => return Ok(Some(due.local().to_string())),
        Some((due, false)) => {
            say(format!("nothing to do: the calendars of {name:?} rule out {}", due.day))
        }
        None => say(format!("nothing to do: {name:?} has not been due yet")),
    }
    Ok(None)
}

/// Reads `512M`, `8G` or `8GiB`. All units are powers of 1024.
pub(super) fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) =
        lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|prefix| {
        unit.strip_prefix(prefix).is_some_and(|rest| ["", "b", "i", "ib"].contains(&rest))
    });
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let size =
        number.zip(power).map(|(number, power)| (number * 1024_f64.powi(power as i32)) as u64);
    size.ok_or_else(|| format!("{text:?} is no size, such as 512M or 8G"))
}
