//! What all the checks in one DataFusion plan share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Session;
use crate::end::{Job, SqlError, lock};

#[derive(Debug)]
pub(crate) struct Statement {
    session: Arc<Session>,
    is_short: bool,
    /// Stays set when clean-up lifts the session's guard, since some tasks may not have seen it yet.
    stopped: AtomicBool,
    run: Mutex<Run>,
}

/// One execution of the plan.
#[derive(Debug, Default)]
struct Run {
    partitions: Vec<usize>,
    first_saw_end: Option<Instant>,
    error: Option<SqlError>,
}

impl Statement {
    /// How long a read of a few rows may outlast an end, should it call a slow function.
    pub const SHORT_TIME: Duration = Duration::from_secs(1);

    pub fn new(session: &Arc<Session>, is_short: bool) -> Self {
        Self { session: session.clone(), is_short, stopped: false.into(), run: Mutex::default() }
    }

    pub fn job(&self) -> &Job {
        self.session.job()
    }

    pub fn is_short(&self) -> bool {
        self.is_short
    }

    /// Refuses new work. Once a partition has begun, a quiesce lets the others begin too.
    pub fn begin(&self, partition: usize) -> Result<(), SqlError> {
        let mut run = lock(&self.run);
        if run.partitions.is_empty() || run.partitions.contains(&partition) {
            if !self.is_short && self.session.refuses_new_work() {
                return Err(self.session.stop_error());
            }
            *run = Run::default();
            self.stopped.store(false, Ordering::Relaxed);
        }
        run.partitions.push(partition);
        Ok(())
    }

    /// Two atomic loads while no end is pending.
    #[inline]
    pub fn check(&self) -> Result<(), SqlError> {
        if self.stopped.load(Ordering::Relaxed) || self.session.must_stop() {
            return self.stop();
        }
        Ok(())
    }

    #[cold]
    fn stop(&self) -> Result<(), SqlError> {
        let mut run = lock(&self.run);
        let first_saw_end = *run.first_saw_end.get_or_insert_with(Instant::now);
        if self.is_short && first_saw_end.elapsed() < Self::SHORT_TIME {
            return Ok(());
        }
        self.stopped.store(true, Ordering::Relaxed);
        Err(run.error.get_or_insert_with(|| self.session.stop_error()).clone())
    }

    /// The error with which a check has stopped this execution.
    #[cfg(feature = "datafusion")]
    pub fn error(&self) -> Option<SqlError> {
        lock(&self.run).error.clone()
    }
}
