//! What `run` and `exec` share: the options of a job, and its life around the work itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use libc::{SIGHUP, SIGINT};

use super::report::{ENDED, Failure, REFUSED, parse_duration, say};
use super::supervisors::{self, Systemd};
use super::{detach, notify};
use crate::end::{Job, Reason, duration, signals, variable};
use crate::registry::inherited;
use crate::registry::journal::Journal;
use crate::registry::{Ending, Error, Launch, Level, RUN_VARIABLE, Registry, Run};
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
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub grace: Option<Duration>,
    /// End on this signal too, such as USR1; may be repeated
    #[arg(long, value_name = "SIGNAL", value_delimiter = ',', value_parser = |text: &str| signals::parse(text).map_err(|error| error.message))]
    pub end_on: Vec<i32>,
    /// End after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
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
}

/// This process, set up to be a job.
pub(super) struct Process {
    pub job: &'static Job,
    pub limits: Limits,
    systemd: Systemd,
}

/// These pass to the jobs that a job starts.
pub(super) struct Limits {
    pub time: Option<Duration>,
    pub rows: Option<u64>,
    warnings: Option<u64>,
    log_level: Option<Level>,
}

/// How one go at the work turned out.
pub(super) enum Attempt {
    Over(Ending),
    /// The database is locked or gone, for this reason.
    Outage(String),
}

/// The work of a run. A persistent run may have several attempts at it.
pub(super) trait Work {
    fn attempt(&mut self, context: &Context<'_>) -> Attempt;

    /// After an outage, whether another attempt is worth making.
    fn is_reachable(&mut self) -> bool {
        true
    }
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
            None => {
                let parent =
                    Registry::from_env().ok().and_then(|registry| launch.parent_run(&registry));
                parent.filter(|parent| parent.name == name).and_then(|joined| joined.key)
            }
        };
        launch.subsystem = self.subsystem.clone().unwrap_or(launch.subsystem);
        (launch.needs_memory, launch.persistent) = (self.needs_memory, self.persistent);
        Ok(Some(launch))
    }
}

fn scheduled_key(name: &str) -> Result<Option<String>, Failure> {
    if let Ok(slot) = std::env::var(SLOT_VARIABLE) {
        return Ok(Some(slot));
    }
    match schedule::latest_slot(&Registry::from_env()?, name).map_err(Failure::refused)? {
        Some((due, true)) => return Ok(Some(due.local().to_string())),
        Some((due, false)) => {
            say(format!("nothing to do: the calendars of {name:?} rule out {}", due.day))
        }
        None => say(format!("nothing to do: {name:?} has not been due yet")),
    }
    Ok(None)
}

/// What an attempt may use of its run.
pub(super) struct Context<'a> {
    pub process: &'a Process,
    /// `None` if the registry is unusable.
    pub run: Option<Run>,
    pub launch: Launch,
    notifier: notify::Notifier,
}

impl Process {
    /// Registers the run, waits for its turn, does the work and records how it ended.
    pub fn supervise(
        &self,
        args: &JobArgs,
        launch: Launch,
        work: &mut dyn Work,
    ) -> Result<u8, Failure> {
        Journal::of(self.job)
            .configure(self.limits.log_level.unwrap_or(Level::Info), self.limits.warnings);
        let registry = Registry::from_env().map_err(|error| Error::storage(error.to_string()));
        let enrolled = registry
            .and_then(|registry| Ok((launch.clone().enrol(&registry, self.job)?, registry)));
        let (run, registry) = match enrolled {
            Ok((run, registry)) => (Some(run), Some(registry)),
            // In the background, a run that nobody can find or end would be worse than none.
            Err(error @ Error::Storage { .. }) if !args.detach => {
                say(format!("{error}; going on without it, so only a signal can end this run"));
                (None, None)
            }
            Err(error @ Error::NewerFormat { .. }) => return Err(Failure::new(REFUSED, error)),
            Err(error) => return Err(error.into()),
        };
        let registered = registry.zip(run.as_ref().map(Run::number));
        if let Some((registry, number)) = registered.as_ref().filter(|_| args.detach) {
            detach::leave(&registry.output_of(*number), *number)?;
        }
        let notifier = notify::Notifier::new(args.notify.clone(), &launch, registered);
        let notified = Arc::new(AtomicBool::new(false));
        if args.notify.is_some() {
            let (notifier, notified) = (notifier.clone(), notified.clone());
            self.job.before_exit(move || {
                if !notified.swap(true, Ordering::SeqCst) {
                    notifier.start(Some(&Ending::of_code(ENDED)));
                }
            });
        }
        self.systemd.ready();
        let mut context = Context { process: self, run, launch, notifier };
        let ending = context.see_through(work);
        self.systemd.finished(&ending);
        if let Some(Err(error)) = context.run.as_ref().map(|run| run.close(&ending)) {
            say(format!("the run is {}, but that was not recorded: {error}", ending.state));
        }
        if !notified.swap(true, Ordering::SeqCst) {
            context.notifier.send(Some(&ending), self.job);
        }
        Ok(ending.exit_code)
    }
}

impl Context<'_> {
    /// The variables that make a child's jobs children of this run, under its limits.
    pub fn child_environment(&self) -> Vec<(&'static str, String)> {
        let Limits { time, rows, warnings, log_level } = self.process.limits;
        let variables = [
            (RUN_VARIABLE, self.run.as_ref().map(Run::child_token)),
            ("JOBEND_KEY", self.launch.key.clone()),
            ("JOBEND_TIME_LIMIT", time.map(duration::format)),
            ("JOBEND_MAX_ROWS", rows.map(|most| most.to_string())),
            ("JOBEND_MAX_WARNINGS", warnings.map(|most| most.to_string())),
            ("JOBEND_LOG_LEVEL", log_level.map(|level| level.to_string())),
        ];
        variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// A line for the supervisor to show.
    pub fn show(&self, status: &str) {
        self.process.systemd.status(status);
    }

    fn see_through(&mut self, work: &mut dyn Work) -> Ending {
        let (job, time_limit) = (self.process.job, self.process.limits.time);
        let mut started = None;
        loop {
            let attempt = if self.admit() {
                started.get_or_insert_with(|| {
                    job.set_time_limit(time_limit);
                    Instant::now()
                });
                self.show("running");
                work.attempt(self)
            } else {
                Attempt::Over(stopped_idle(job))
            };
            let outage = match attempt {
                Attempt::Outage(why) => Some(why),
                Attempt::Over(ending)
                    if ending.exit_code == ENDED && job.is_ending() && self.outlasts_end() =>
                {
                    None
                }
                Attempt::Over(ending) => return ending,
            };
            // The limit may have passed unseen, behind the end that has just been forgotten.
            if started.zip(time_limit).is_some_and(|(start, limit)| start.elapsed() >= limit) {
                job.request_end(Reason::TimeLimit);
                return stopped_idle(job);
            }
            self.suspend(outage.as_deref());
            let mut pause = Duration::from_millis(100);
            while outage.is_some() && job.wait_timeout(pause).is_none() && !work.is_reachable() {
                pause = (pause * 2).min(Duration::from_secs(2));
            }
        }
    }

    fn outlasts_end(&self) -> bool {
        self.launch.persistent && self.run.as_ref().is_some_and(Run::outlast_end)
    }

    /// False if an end came first.
    fn admit(&mut self) -> bool {
        let Some(run) = &mut self.run else { return true };
        let systemd = &self.process.systemd;
        let mut tell = |why: &str| {
            say(format!("waiting: {why}"));
            systemd.status(&format!("waiting: {why}"));
        };
        run.admit(&mut tell).is_ok()
    }

    fn suspend(&self, why: Option<&str>) {
        let status = format!("suspended: {}", why.unwrap_or("its subsystem is ended"));
        say(&status);
        self.show(&status);
        if let Some(Err(error)) = self.run.as_ref().map(|run| run.suspend(why)) {
            say(error);
        }
        self.notifier.send(None, self.process.job);
    }
}

/// The ending of a run that had no work in hand.
fn stopped_idle(job: &Job) -> Ending {
    job.end().inspect(|end| say(end.error()));
    Ending::of_code(ENDED)
}

/// Runs `launch`, in the background if that was asked for.
pub(super) fn maybe_detached(
    args: &JobArgs,
    launch: impl FnOnce() -> Result<u8, Failure>,
) -> Result<u8, Failure> {
    if args.detach && !detach::is_background() {
        return detach::start();
    }
    launch()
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
