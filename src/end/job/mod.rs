//! A job's end state.
//!
//! Invariants:
//! - `level` is the mode of `State::end`, or 0. The signal handler alone may raise it further,
//!   and whoever reads the end next records that signal first.
//! - Within one epoch the mode only rises and the deadline only draws nearer.
//! - Subscribers run with no lock held.

mod config;
mod subscribe;
mod wait;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::Instant;

use once_cell::sync::OnceCell;

use super::exit::{Hook, Owner};
use super::settings::Settings;
use super::watcher::{self, Timer};
use super::{End, Mode, Reason, Request, SqlError, fork, lock, signals};
use subscribe::Subscriber;
pub use subscribe::Subscription;

static PROCESS: OnceCell<Job> = OnceCell::new();

/// A unit of work that can be asked to end. Clones share one state.
///
/// ```
/// use jobend::{Job, Mode};
///
/// let job = Job::new();
/// assert!(job.check().is_ok());
/// job.request_end(Mode::Controlled);
/// assert_eq!(job.check().unwrap_err().state.as_str(), "38E00");
/// ```
#[derive(Clone, Default)]
pub struct Job(Arc<Shared>);

#[derive(Default)]
struct Shared {
    level: AtomicU8,
    epoch: AtomicU64,
    has_told_sql: AtomicBool,
    listens_when_asked: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub(super) struct State {
    end: Option<End>,
    unannounced: bool,
    signalled: bool,
    listening: bool,
    owner: Owner,
    settings: Settings,
    advance: Option<Timer>,
    time_limit: Option<Timer>,
    exit: Option<(Instant, Timer)>,
    before_exit: Vec<Hook>,
    subscribers: BTreeMap<u64, Subscriber>,
    next_subscriber: u64,
    locals: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Job {
    /// An independent job, which only its own requests end: one per tenant or request, say.
    pub fn new() -> Self {
        Self::default()
    }

    /// The job that is this process, set up from the `JOBEND_*` variables on first use.
    ///
    /// It hears no signal until [`listen`](Self::listen) is called. It fails if a variable is bad.
    pub fn process() -> Result<&'static Self, SqlError> {
        fork::prepare();
        PROCESS.get_or_try_init(|| {
            let job = Self::new();
            let mut state = job.state();
            state.settings = Settings::from_environment()?;
            job.start_time_limit(&mut state);
            drop(state);
            Ok(job)
        })
    }

    /// Whether an end is pending, in any mode. This is one atomic load.
    #[inline]
    pub fn is_ending(&self) -> bool {
        self.mode().is_some()
    }

    /// The mode of the pending end. This is one atomic load.
    #[inline]
    pub fn mode(&self) -> Option<Mode> {
        Mode::from_level(self.0.level.load(Ordering::Acquire))
    }

    /// Fails with `38E00` once the work in hand should stop, which under a quiesce it need not.
    #[inline]
    pub fn check(&self) -> Result<(), SqlError> {
        if self.mode() < Some(Mode::Controlled) {
            return Ok(());
        }
        self.end().map_or(Ok(()), |end| Err(end.error()))
    }

    /// The pending end.
    pub fn end(&self) -> Option<End> {
        self.mode()?;
        self.end_in(&mut self.state())
    }

    fn end_in(&self, state: &mut State) -> Option<End> {
        if self.mode() > state.end.as_ref().map(|end| end.mode)
            && let (Some(mode), Some(signal)) = (self.mode(), signals::raised_by())
        {
            self.record(state, Request { mode, ..Reason::Signal(signal).into() });
        }
        state.end.clone()
    }

    /// Asks the job to end. Returns false if a pending end was as strict and as soon already.
    pub fn request_end(&self, request: impl Into<Request>) -> bool {
        let mut state = self.state();
        self.end_in(&mut state);
        let tightened = self.record(&mut state, request.into());
        self.announce(state);
        tightened
    }

    /// Forgets the pending end, so that the job can start afresh.
    ///
    /// Returns false and changes nothing after a signal, which asks the whole process to go.
    pub fn reset(&self) -> bool {
        let mut state = self.state();
        if state.signalled || (self.is_process() && signals::raised_by().is_some()) {
            return false;
        }
        self.clear_end(&mut state);
        true
    }

    /// Runs `hook` just before an exit at the deadline. All hooks together get 200 ms.
    #[cfg(feature = "registry")]
    pub(crate) fn before_exit(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.state().before_exit.push(Arc::new(hook));
    }

    /// The job's one value of type `T`, for layers that this one knows nothing of.
    pub(crate) fn local<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let locals = &mut self.state().locals;
        locals.iter().find_map(|local| local.clone().downcast().ok()).unwrap_or_else(|| {
            let local = Arc::<T>::default();
            locals.push(local.clone());
            local
        })
    }

    /// Lets [`Self::reset`] forget the pending end after all, if no other signal has come.
    pub(crate) fn confine_signal(&self, signal: i32) {
        let mut state = self.state();
        self.end_in(&mut state);
        state.signalled &= !signals::forget_if_alone(signal);
    }

    /// Whether any session's SQL has been stopped by the pending end, or has seen it.
    pub(crate) fn has_told_sql(&self) -> bool {
        self.0.has_told_sql.load(Ordering::Relaxed)
    }

    pub(crate) fn note_told_sql(&self) {
        self.0.has_told_sql.store(true, Ordering::Relaxed);
    }

    /// Rises each time the job starts afresh, so that what was granted for one end lapses.
    pub(crate) fn epoch(&self) -> u64 {
        self.0.epoch.load(Ordering::Acquire)
    }

    /// Whether no end is pending and asking would change nothing, in one branch.
    #[inline]
    pub(crate) fn is_quiet(&self) -> bool {
        self.0.level.load(Ordering::Acquire) | u8::from(self.listens_when_asked()) == 0
    }

    /// Whether SQL that asks about ends would be the first sign that this host handles them.
    #[inline]
    pub(crate) fn listens_when_asked(&self) -> bool {
        self.0.listens_when_asked.load(Ordering::Relaxed)
    }

    fn record(&self, state: &mut State, request: Request) -> bool {
        state.signalled |= matches!(request.reason, Reason::Signal(_));
        let asked = End::new(request, state.settings.grace, Instant::now());
        // The exit follows the requests that call for one: `end_job()` must not hasten a host's.
        if let Some(exit) = state.owner.exit_for(asked.reason)
            && state.exit.as_ref().is_none_or(|(due, _)| asked.deadline < *due)
        {
            let timer = self.at(asked.deadline, move |job| {
                job.advance();
                let hooks = job.state().before_exit.clone();
                exit.after(hooks);
            });
            state.exit = Some((asked.deadline, timer));
        }
        let tightened = match &mut state.end {
            Some(end) => end.tighten(asked),
            none => none.replace(asked).is_none(),
        };
        if tightened {
            self.publish(state);
        }
        tightened
    }

    fn publish(&self, state: &mut State) {
        let Some(end) = &state.end else { return };
        self.raise(end.mode as u8);
        state.advance = end.next_advance().map(|due| self.at(due, Self::advance));
        state.unannounced = true;
    }

    fn advance(&self) {
        let mut state = self.state();
        if let Some(end) = &mut state.end {
            let before = end.mode;
            end.advance(Instant::now());
            if end.mode != before {
                self.publish(&mut state);
            }
        }
        self.announce(state);
    }

    /// A timer that keeps no job alive.
    fn at(&self, due: Instant, task: impl FnOnce(&Self) + Send + 'static) -> Timer {
        let job = self.downgrade();
        watcher::at(due, move || {
            if let Some(job) = job.upgrade() {
                task(&job);
            }
        })
    }

    fn clear_end(&self, state: &mut State) {
        (state.end, state.advance, state.exit) = (None, None, None);
        self.0.level.store(0, Ordering::Release);
        self.0.has_told_sql.store(false, Ordering::Relaxed);
        self.0.epoch.fetch_add(1, Ordering::AcqRel);
    }

    pub(super) fn forget_parent(&self, state: &mut State) {
        self.clear_end(state);
        (state.signalled, state.listening, state.time_limit) = (false, false, None);
        // The parent's run is not ours to finish, which dropping these might do.
        std::mem::forget((
            std::mem::take(&mut state.before_exit),
            std::mem::take(&mut state.locals),
        ));
        self.0.listens_when_asked.store(state.owner == Owner::Host, Ordering::Relaxed);
    }

    pub(super) fn signalled(&self, signal: i32, immediately: bool) {
        let mode = if immediately { Mode::Immediate } else { self.state().settings.signal_mode };
        self.request_end(Request { mode, ..Reason::Signal(signal).into() });
    }

    /// Async-signal-safe.
    pub(super) fn raise(&self, level: u8) {
        self.0.level.fetch_max(level, Ordering::AcqRel);
    }

    /// Async-signal-safe.
    #[inline]
    pub(crate) fn process_if_made() -> Option<&'static Self> {
        PROCESS.get()
    }

    pub(crate) fn is_process(&self) -> bool {
        PROCESS.get() == Some(self)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(super) fn downgrade(&self) -> WeakJob {
        WeakJob(Arc::downgrade(&self.0))
    }
}

/// Two values are equal if they are the same job.
impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Job {}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("mode", &self.mode()).finish()
    }
}

pub(super) struct WeakJob(Weak<Shared>);

impl WeakJob {
    pub(super) fn upgrade(&self) -> Option<Job> {
        self.0.upgrade().map(Job)
    }

    pub(super) fn is(&self, job: &Job) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&job.0)
    }

    pub(super) fn is_gone(&self) -> bool {
        self.0.strong_count() == 0
    }
}
