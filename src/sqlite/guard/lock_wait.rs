//! Cuts a lock wait short, without taking the host's busy handler.
//!
//! SQLite waits for a lock in naps, and adds up the time that it asked for, not the time that
//! passed. With the naps skipped, it reaches the busy timeout at once. A nap does not say whose it
//! is, so each thread remembers the guard of the last statement that it started.

use std::cell::{Cell, RefCell};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use super::stops::Means;
use super::{Guard, guards};
use crate::end::sys::ThreadClock;
use crate::end::{lock, watcher};
use crate::sqlite::raw::Db;

/// A wait's first nap is the shortest of these, and its later ones grow to the longest.
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(100);

/// Two places this near each other are on the stack of one thread.
const STACK_RANGE: usize = 32 * 1024;

/// More than the table `sqlite_schema` takes in any build.
const ONE_TABLE_BYTES: i32 = 768;

/// Until then no nap has reason to look through all the guards.
static SOME_JOB_HAS_ENDED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LAST_GUARD: RefCell<Option<Arc<Guard>>> = const { RefCell::new(None) };
    /// The address of that guard, for the hot path. Its own address names the thread.
    static LAST_ADDRESS: Cell<usize> = const { Cell::new(0) };
    static LAST_CUT: Cell<Option<Instant>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Waits {
    thread: AtomicUsize,
    processor_clock: ThreadClock,
    changes_threads: AtomicBool,
    /// While plain statements follow each other with no commit between, the lowest address on the
    /// stack from which they may come. Otherwise 0.
    stream: AtomicUsize,
    /// The memory of the connection's schemas when a statement first started with them, or 0.
    schema_bytes: AtomicI32,
    napping: Mutex<()>,
    end_changed: Condvar,
}

impl Waits {
    /// The processor time of the thread that used the connection last.
    pub fn processor_time(&self) -> Option<Duration> {
        self.processor_clock.read()
    }

    #[inline]
    pub fn note_start(&self, db: Db<'_>) {
        if self.schema_bytes.load(Relaxed) == 0 {
            self.schema_bytes.store(db.schema_bytes(), Relaxed);
        }
    }

    /// No statement exists yet while SQLite waits to read the schema. It has declared
    /// `sqlite_schema` by then and nothing else, while whole schemas have that table twice.
    fn reads_schema(&self, db: Db<'_>) -> bool {
        let whole = Some(self.schema_bytes.load(Relaxed)).filter(|&bytes| bytes != 0);
        let most = whole.map_or(ONE_TABLE_BYTES, |whole| ONE_TABLE_BYTES.min(whole / 4 * 3));
        (1..most).contains(&db.schema_bytes())
    }

    #[inline]
    pub fn set_streaming(&self, streams: bool) {
        let lowest = place_on_stack().wrapping_sub(STACK_RANGE / 2);
        self.stream.store(if streams { lowest } else { 0 }, Relaxed);
    }

    /// A stream ends when its connection moves to another thread, which must claim the guard. The
    /// stack tells of that for less than a thread-local would cost.
    #[inline(always)]
    pub fn is_streaming_here(&self) -> bool {
        place_on_stack().wrapping_sub(self.stream.load(Relaxed)) < STACK_RANGE
    }

    pub fn wake(&self) {
        SOME_JOB_HAS_ENDED.store(true, Relaxed);
        let _napping = lock(&self.napping);
        self.end_changed.notify_all();
    }
}

pub(in crate::sqlite) fn last_guard() -> Option<Arc<Guard>> {
    LAST_GUARD.try_with(|guard| guard.borrow().clone()).ok().flatten()
}

#[inline(always)]
fn place_on_stack() -> usize {
    let local = MaybeUninit::<u8>::uninit();
    local.as_ptr().addr()
}

#[inline]
fn this_thread() -> usize {
    LAST_ADDRESS.with(|address| address.as_ptr().addr())
}

impl Guard {
    /// Makes this the guard that answers for the thread's naps and errors.
    #[inline]
    pub(super) fn claim_thread(&self) {
        let address = std::ptr::from_ref(self).addr();
        if LAST_ADDRESS.get() != address || self.waits.thread.load(Relaxed) != this_thread() {
            self.move_to_thread(address);
        }
    }

    #[cold]
    fn move_to_thread(&self, address: usize) {
        let moved = self.waits.thread.swap(this_thread(), Relaxed) != this_thread();
        if moved {
            self.waits.processor_clock.follow_this_thread();
        }
        if moved && self.current.load(Relaxed) != 0 {
            self.waits.changes_threads.store(true, Relaxed);
        }
        let Ok(last) = LAST_GUARD.try_with(|guard| guard.replace(self.me.upgrade())) else {
            return;
        };
        LAST_ADDRESS.set(address);
        // Its next statement must take a lock, and so must claim the thread back.
        if let Some(last) = last.filter(|last| !last.transaction.is_open()) {
            last.waits.set_streaming(false);
        }
    }

    /// Returns whether an end that stops this connection cut the nap short.
    fn naps_until_end(&self, length: Duration) -> bool {
        let Waits { napping, end_changed, .. } = &self.waits;
        let nap = end_changed.wait_timeout_while(lock(napping), length, |_| !self.is_stopping());
        !nap.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// Whether the thread naps on behalf of this connection, and not of one without a guard.
    fn is_waiting(&self, patience: Duration) -> bool {
        if self.handle.has_mutex() {
            // A mutex yields to the thread that holds it, and to no other.
            let yields = |guard: &Self| guard.handle.if_paused(|_| ()).is_some();
            let (guard, (answer, answered)) = (self.me.clone(), mpsc::channel());
            let ask_watcher = || {
                let look = move || _ = answer.send(guard.upgrade().map(|guard| yields(&guard)));
                let _look = watcher::at(Instant::now(), look);
                answered.recv_timeout(patience)
            };
            yields(self) && ask_watcher() == Ok(Some(false)) && yields(self)
        } else if self.waits.changes_threads.load(Relaxed) {
            // Another thread may have the connection by now, so it cannot be asked.
            self.patrol.is_on()
        } else {
            let runs = |db: Db<'_>| {
                db.open_statements().any(|open| self.is_current(open) && !open.has_row())
            };
            self.handle.if_open(|db| self.waits.reads_schema(db) || runs(db)) == Some(true)
        }
    }
}

/// Naps for as long as the thread's guard sees no end, and returns what is left to sleep.
pub(super) fn nap(length: Duration) -> Duration {
    let start = Instant::now();
    let wait_goes_on = LAST_CUT.take().is_some_and(|cut| start - cut < FIRST_NAP)
        && length > FIRST_NAP
        && length <= LONGEST_NAP;
    if !wait_goes_on {
        // A nap that is left alone passes to the next wrapper, which may be another copy of jobend's.
        let own = last_guard().filter(|guard| {
            guard.waits.thread.load(Relaxed) == this_thread() && !guard.handle.is_closed()
        });
        let own = own.filter(|guard| guard.naps_until_end(length) && guard.is_waiting(length));
        // With a mutex to go by, any connection can be asked, whoever used it last.
        let other = || {
            let may_wait = |guard: &Arc<Guard>| guard.handle.has_mutex() && guard.is_stopping();
            let guards = SOME_JOB_HAS_ENDED.load(Relaxed).then(guards)?;
            guards.into_iter().filter(may_wait).find(|guard| guard.is_waiting(length))
        };
        let Some(waiting) = own.or_else(other) else {
            return length.saturating_sub(start.elapsed());
        };
        waiting.note_strike(Means::CutWait);
    }
    LAST_CUT.set(Some(Instant::now()));
    Duration::ZERO
}
