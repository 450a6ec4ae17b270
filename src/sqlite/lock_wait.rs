//! Cuts a lock wait short, without taking the host's busy handler.
//!
//! SQLite waits for a lock in naps, and adds up the time that it asked for, not the time that
//! passed. With the naps skipped, it reaches the busy timeout at once. A nap does not say whose it
//! is, so each thread remembers the guard of the last statement that it started.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use super::guard::Guard;
use super::raw::{self, Db};
use super::stops::Means;
use crate::end::{lock, watcher};

/// A wait's first nap is the shortest of these, and its later ones grow to the longest.
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_GUARD: RefCell<Option<Arc<Guard>>> = const { RefCell::new(None) };
    /// The address of that guard, for the hot path. Its own address names the thread.
    static LAST_ADDRESS: Cell<usize> = const { Cell::new(0) };
    static LAST_CUT: Cell<Option<Instant>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Waits {
    thread: AtomicUsize,
    processor_clock: AtomicI32,
    changes_threads: AtomicBool,
    /// Whether a statement has started since the connection read its schema.
    is_past_schema: AtomicBool,
    napping: Mutex<()>,
    end_changed: Condvar,
}

impl Waits {
    /// The processor time of the thread that used the connection last.
    pub fn processor_time(&self) -> Option<Duration> {
        raw::processor_time(self.processor_clock.load(Relaxed))
    }

    #[inline]
    pub fn note_start(&self, db: Db<'_>) {
        if !self.is_past_schema.load(Relaxed) {
            self.is_past_schema.store(db.has_schema(), Relaxed);
        }
    }

    pub fn expect_schema_read(&self) {
        self.is_past_schema.store(false, Relaxed);
    }

    pub fn wake(&self) {
        let _napping = lock(&self.napping);
        self.end_changed.notify_all();
    }
}

pub(super) fn last_guard() -> Option<Arc<Guard>> {
    LAST_GUARD.try_with(|guard| guard.borrow().clone()).ok().flatten()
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
            self.waits.processor_clock.store(raw::own_processor_clock(), Relaxed);
        }
        if moved && self.current.load(Relaxed) != 0 {
            self.waits.changes_threads.store(true, Relaxed);
        }
        if LAST_GUARD.try_with(|guard| guard.replace(self.me.upgrade())).is_ok() {
            LAST_ADDRESS.set(address);
        }
    }

    /// Whether the thread naps on behalf of this connection, and not of one without a guard.
    fn is_waiting(&self, patience: Duration) -> bool {
        if self.handle.has_mutex {
            let (guard, (answer, answered)) = (self.me.clone(), mpsc::channel());
            let is_inside =
                move || guard.upgrade().map(|guard| guard.handle.if_paused(|_| ()).is_none());
            let _look = watcher::at(Instant::now(), move || _ = answer.send(is_inside()));
            answered.recv_timeout(patience) == Ok(Some(true)) && !self.handle.is_closed()
        } else if self.waits.changes_threads.load(Relaxed) {
            // Another thread may have the connection by now, so it cannot be asked.
            self.patrol.is_on()
        } else {
            // No statement exists yet while SQLite waits to read the schema.
            let reads_schema =
                |db: Db<'_>| !self.waits.is_past_schema.load(Relaxed) && db.has_schema();
            let runs = |db: Db<'_>| {
                db.open_statements().any(|open| self.is_current(open) && !open.has_row())
            };
            self.handle.if_open(|db| reads_schema(db) || runs(db)) == Some(true)
        }
    }
}

/// Naps for as long as the thread's guard sees no end, and returns what is left to sleep.
pub(super) fn nap(length: Duration) -> Duration {
    let is_ours = |guard: &Arc<Guard>| guard.waits.thread.load(Relaxed) == this_thread();
    let Some(guard) = last_guard().filter(is_ours) else { return length };
    let start = Instant::now();
    let wait_goes_on = LAST_CUT.take().is_some_and(|cut| start - cut < FIRST_NAP)
        && length > FIRST_NAP
        && length <= LONGEST_NAP;
    if !wait_goes_on {
        let Waits { napping, end_changed, .. } = &guard.waits;
        let nap = end_changed.wait_timeout_while(lock(napping), length, |_| !guard.is_stopping());
        let slept_it_out = nap.unwrap_or_else(PoisonError::into_inner).1.timed_out();
        let own = Some(guard.clone()).filter(|guard| !slept_it_out && guard.is_waiting(length));
        // With a mutex to go by, the thread's other connections can be asked as well.
        let other = || {
            let may_wait = |guard: &Arc<Guard>| {
                is_ours(guard) && guard.handle.has_mutex && guard.is_stopping()
            };
            super::guards().into_iter().filter(may_wait).find(|guard| guard.is_waiting(length))
        };
        let Some(waiting) = own.or_else(other) else {
            return length.saturating_sub(start.elapsed());
        };
        waiting.note_strike(Means::CutWait);
    }
    LAST_CUT.set(Some(Instant::now()));
    Duration::ZERO
}
