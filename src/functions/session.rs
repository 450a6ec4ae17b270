//! What jobend knows about one SQLite connection or DataFusion session.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::Value;
use crate::end::{End, Job, Mode, SqlError, SqlState, lock};

const NO_CLEANUP: u64 = u64::MAX;

/// One connection's or session's view of its job: the Rust side of `job_cleanup()` and
/// `job_sqlstate()`.
#[derive(Debug)]
pub struct Session {
    job: Job,
    guarded: AtomicBool,
    /// The job's epoch when clean-up began.
    cleanup: AtomicU64,
    in_transaction: AtomicBool,
    told_of_end: AtomicBool,
    holds_commits: AtomicBool,
    has_held_commit: AtomicBool,
    last_failure: Mutex<Option<SqlState>>,
    chunk: Mutex<Option<[Value<'static>; 2]>>,
}

impl Session {
    pub(crate) fn new(job: &Job) -> Self {
        Self {
            job: job.clone(),
            guarded: job.guards_by_default().into(),
            cleanup: NO_CLEANUP.into(),
            in_transaction: false.into(),
            told_of_end: false.into(),
            holds_commits: false.into(),
            has_held_commit: false.into(),
            last_failure: None.into(),
            chunk: None.into(),
        }
    }

    /// The job whose end stops this session's work.
    #[inline]
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Lifts the guard until the deadline, so that the program can save its state.
    ///
    /// Does nothing and returns false if no end is pending, or if it is immediate.
    pub fn cleanup(&self) -> bool {
        let epoch = self.job.epoch();
        let allowed = matches!(self.job.mode(), Some(Mode::Quiesce | Mode::Controlled));
        if allowed {
            self.cleanup.store(epoch, Relaxed);
        }
        allowed
    }

    /// The state with which jobend last failed a statement here.
    pub fn last_sqlstate(&self) -> Option<SqlState> {
        *lock(&self.last_failure)
    }

    /// Switches the guard on or off. The functions work either way.
    pub fn set_guard(&self, on: bool) {
        self.guarded.store(on, Relaxed);
    }

    /// Runs bookkeeping that an end must not refuse.
    pub(crate) fn unguarded<T>(&self, work: impl FnOnce() -> T) -> T {
        let was_guarded = self.guarded.swap(false, Relaxed);
        let result = work();
        self.set_guard(was_guarded);
        result
    }

    /// Runs a step's work, all of whose commits are vetoed. Also says whether it tried one.
    pub(crate) fn without_commits<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        self.holds_commits.store(true, Relaxed);
        let result = work();
        self.holds_commits.store(false, Relaxed);
        (result, self.has_held_commit.swap(false, Relaxed))
    }

    /// Whether the commit in hand must be vetoed for [`Self::without_commits`].
    #[inline]
    pub(crate) fn holds_commit(&self) -> bool {
        let holds = self.holds_commits.load(Relaxed);
        if holds {
            self.has_held_commit.store(true, Relaxed);
        }
        holds
    }

    /// Whether the guard is on.
    #[inline]
    pub fn is_guarded(&self) -> bool {
        self.guarded.load(Relaxed)
    }

    /// The mode that binds this session: none during clean-up, until the end is immediate.
    #[inline]
    pub(crate) fn binding_mode(&self) -> Option<Mode> {
        self.job.mode().filter(|&mode| mode == Mode::Immediate || !self.is_cleaning_up())
    }

    pub(crate) fn is_cleaning_up(&self) -> bool {
        self.cleanup.load(Relaxed) == self.job.epoch()
    }

    /// Whether the guard should stop the work in hand.
    #[inline]
    pub(crate) fn must_stop(&self) -> bool {
        self.binding_mode() >= Some(Mode::Controlled) && self.is_guarded()
    }

    /// Whether the guard should refuse work that has not begun.
    #[inline]
    pub(crate) fn refuses_new_work(&self) -> bool {
        let refuses = |mode| mode > Mode::Quiesce || !self.in_transaction.load(Relaxed);
        self.binding_mode().is_some_and(refuses) && self.is_guarded()
    }

    /// Makes further statements part of the work in hand, which a quiesce lets finish. This is for
    /// DataFusion, which has no transactions of its own. Gives the earlier setting.
    #[cfg(feature = "datafusion")]
    pub(crate) fn set_in_transaction(&self, open: bool) -> bool {
        self.in_transaction.swap(open, Relaxed)
    }

    /// The error for a statement that the guard stops, noted for `job_sqlstate()`.
    pub(crate) fn stop_error(&self) -> SqlError {
        self.note_failure(SqlState::JOB_ENDED);
        self.job.note_told_sql();
        let lapsed = || SqlError::new(SqlState::JOB_ENDED, "end requested");
        self.job.end().map_or_else(lapsed, |end| end.error())
    }

    pub(crate) fn note_failure(&self, state: SqlState) {
        *lock(&self.last_failure) = Some(state);
    }

    /// The pending end, for SQL that will be told of it and may skip rows because of it.
    pub(super) fn disclose_end(&self) -> Option<End> {
        self.job.end().inspect(|_| self.note_told())
    }

    /// As [`disclose_end`](Self::disclose_end), without a lock.
    pub(crate) fn disclose_ending(&self) -> bool {
        let ending = self.job.is_ending();
        if ending {
            self.note_told();
        }
        ending
    }

    fn note_told(&self) {
        self.told_of_end.store(true, Relaxed);
        self.job.note_told_sql();
    }

    pub(crate) fn was_told_of_end(&self) -> bool {
        self.told_of_end.load(Relaxed)
    }

    /// Whether SQL has been told of an end since the last call.
    pub(crate) fn take_told_of_end(&self) -> bool {
        self.told_of_end.swap(false, Relaxed)
    }

    /// Forgets what an earlier run's end has left here.
    pub(crate) fn forget_ends(&self) {
        self.take_told_of_end();
        lock(&self.last_failure).take_if(|state| *state == SqlState::JOB_ENDED);
    }

    pub(crate) fn set_chunk(&self, bounds: Option<[Value<'static>; 2]>) {
        *lock(&self.chunk) = bounds;
    }

    pub(super) fn chunk_bound(&self, index: usize) -> Option<Value<'static>> {
        lock(&self.chunk).as_ref().map(|bounds| bounds[index].clone())
    }
}
