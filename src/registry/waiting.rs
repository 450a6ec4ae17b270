//! Waiting for another run, without polling.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::alive::{self, Locks, Token};
use super::{Error, Registry, Result, RunRecord, Which};
use crate::end::{Job, Subscription, duration, lock};

/// Wakes one waiting thread, for whatever cause. A ring that comes before the wait is kept.
#[derive(Clone, Default)]
pub(crate) struct Alarm(Arc<(Mutex<bool>, Condvar)>);

impl Alarm {
    pub(crate) fn ring(&self) {
        *lock(&self.0.0) = true;
        self.0.1.notify_all();
    }

    pub(crate) fn wait(&self, timeout: Duration) {
        let waited = self.0.1.wait_timeout_while(lock(&self.0.0), timeout, |rung| !*rung);
        *waited.unwrap_or_else(PoisonError::into_inner).0 = false;
    }

    pub(crate) fn ring_on_end(&self, job: &Job) -> Subscription {
        let alarm = self.clone();
        job.on_change(move |_| alarm.ring())
    }
}

/// Rings an alarm when runs let go of their locks, which they do at each change of state.
pub(super) struct Watch {
    id: Token,
    alarm: Alarm,
}

impl Watch {
    pub(super) fn new(alarm: &Alarm) -> Self {
        Self { id: alive::random(), alarm: alarm.clone() }
    }

    pub(super) fn add(&self, registry: &Registry, token: Token) -> Result<()> {
        let alarm = self.alarm.clone();
        let watching = Locks::open(&registry.home)
            .and_then(|locks| locks.watch(token, self.id, Box::new(move || alarm.ring())));
        watching.map_err(|error| registry.blame(error.into()))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        alive::unwatch(self.id);
    }
}

impl Registry {
    /// Blocks until a run is over or the timeout has passed, and returns its record then.
    pub fn wait(&self, run: i64, timeout: Option<Duration>) -> Result<RunRecord> {
        self.wait_until(run, timeout, &Job::new(), || false, |run| run.state.is_final())
    }

    /// As `wait`, for any `goal`. Each change to `job`'s end asks `give_up`.
    pub(crate) fn wait_until(
        &self,
        run: i64,
        timeout: Option<Duration>,
        job: &Job,
        give_up: impl Fn() -> bool,
        goal: impl Fn(&RunRecord) -> bool,
    ) -> Result<RunRecord> {
        let until = Instant::now() + timeout.unwrap_or(duration::LONGEST).min(duration::LONGEST);
        let alarm = Alarm::default();
        let (watch, _subscription) = (Watch::new(&alarm), alarm.ring_on_end(job));
        let mut lending = None;
        loop {
            let record = self.run(&Which::Run(run))?;
            let left = until.saturating_duration_since(Instant::now());
            if goal(&record) || left.is_zero() {
                return Ok(record);
            }
            if give_up() {
                return Err(Error::Ended);
            }
            lending = lending.or_else(|| self.lend(job, run));
            watch.add(self, record.lock)?;
            alarm.wait(left);
        }
    }

    /// Blocks until the run is in another state than `record` shows, or the timeout has passed.
    /// It leaves the database alone.
    pub(crate) fn await_change(&self, record: &RunRecord, timeout: Duration) -> Result<()> {
        let locks = Locks::open(&self.home).map_err(|error| self.blame(error.into()))?;
        if locks.is_held(record.lock) {
            let alarm = Alarm::default();
            let watch = Watch::new(&alarm);
            watch.add(self, record.lock)?;
            alarm.wait(timeout);
        }
        Ok(())
    }
}
