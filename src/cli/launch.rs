//! The life of a run around its work: registering, waiting, suspending and finishing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::job_args::{JobArgs, joined_run};
use super::process::{Limits, Process};
use super::report::{ENDED, Failure, say};
use super::{detach, notify};
use crate::end::{Job, Reason, duration};
use crate::registry::journal::Journal;
use crate::registry::{Ending, Error, Launch, Level, RUN_VARIABLE, Registry, Run};

/// How one go at the work turned out.
pub(super) enum Attempt {
    Over(Ending),
    /// The database is locked or gone, for this reason.
    Outage(String),
}

/// The work of a run. A persistent run may have several attempts at it.
pub(super) trait Work {
    fn attempt(&mut self, context: &Context<'_>) -> Attempt;

    /// Whether it is safe to do with no registry to say that it has been done, and to record it.
    fn may_go_unrecorded(&self) -> bool {
        true
    }

    /// After an outage, whether another attempt is worth making.
    fn is_reachable(&mut self) -> bool {
        true
    }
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
    ///
    /// Work that could not even be prepared is recorded too, as a run that failed.
    pub fn supervise(
        &self,
        args: &JobArgs,
        launch: Launch,
        work: Result<impl Work, Failure>,
    ) -> Result<u8, Failure> {
        Journal::of(self.job)
            .configure(self.limits.log_level.unwrap_or(Level::Info), self.limits.warnings);
        // In the background, a run that nobody can find or end would be worse than none.
        let may_go_unrecorded =
            !detach::is_background() && work.as_ref().map_or(true, Work::may_go_unrecorded);
        let (run, registry) = match self.enrol(args, &launch, may_go_unrecorded) {
            Ok(enrolled) => enrolled.unzip(),
            Err(refusal) => return Err(work.err().unwrap_or(refusal)),
        };
        let registered = registry.zip(run.as_ref().map(Run::number));
        if let Some((registry, number)) =
            registered.as_ref().filter(|_| detach::is_background() && work.is_ok())
        {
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
        let ending = match work {
            Ok(mut work) => context.see_through(&mut work),
            Err(failure) => failure.into_ending(),
        };
        self.systemd.finished(&ending, self.job);
        if let Some(Err(error)) = context.run.as_ref().map(|run| run.close(&ending)) {
            say(format!("the run is {}, but that was not recorded: {error}", ending.state));
        }
        if !notified.swap(true, Ordering::SeqCst) {
            context.notifier.send(Some(&ending), self.job);
        }
        Ok(ending.exit_code)
    }

    fn enrol(
        &self,
        args: &JobArgs,
        launch: &Launch,
        may_go_unrecorded: bool,
    ) -> Result<Option<(Run, Registry)>, Failure> {
        if args.unrecorded {
            return Ok(None);
        }
        let registry = Registry::from_env().map_err(|error| Error::storage(error.to_string()));
        match registry
            .and_then(|registry| Ok((launch.clone().enrol(&registry, self.job)?, registry)))
        {
            Ok(enrolled) => Ok(Some(enrolled)),
            Err(error @ Error::Storage { .. }) if may_go_unrecorded => {
                say(format!("{error}; going on without it, so only a signal can end this run"));
                Ok(None)
            }
            Err(error @ Error::NewerFormat { .. }) => Err(Failure::refused(error)),
            Err(error) => Err(error.into()),
        }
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
    name: &str,
    launch: impl FnOnce() -> Result<u8, Failure>,
) -> Result<u8, Failure> {
    // The run that a child joins is over when the child returns, so such a child stays.
    if args.detach && !detach::is_background() && joined_run(name).is_none() {
        return detach::start();
    }
    launch()
}
