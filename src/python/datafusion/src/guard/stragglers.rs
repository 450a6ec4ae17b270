//! The operators that still work on a batch after their query was stopped.
//!
//! One that calls Python while the interpreter shuts down aborts the process, so the exit waits.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// How many of a plan's streams are being read, or have given a batch that may be in hand.
#[derive(Default)]
pub(super) struct Activity(AtomicUsize);

static STOPPED: Mutex<Vec<Weak<Activity>>> = Mutex::new(Vec::new());

/// Counts as one until it is dropped.
pub(super) struct Active(Arc<Activity>);

impl Activity {
    pub fn enter(self: &Arc<Self>) -> Active {
        self.0.fetch_add(1, SeqCst);
        Active(self.clone())
    }

    pub fn note_stop(self: &Arc<Self>) {
        still_active().push(Arc::downgrade(self));
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}

fn still_active() -> MutexGuard<'static, Vec<Weak<Activity>>> {
    let mut stopped = STOPPED.lock().unwrap_or_else(PoisonError::into_inner);
    stopped.retain(|activity| activity.upgrade().is_some_and(|it| it.0.load(SeqCst) > 0));
    stopped
}

pub fn wait_for_stragglers() {
    let give_up = Instant::now() + LONGEST_WAIT;
    while !still_active().is_empty() && Instant::now() < give_up {
        std::thread::sleep(Duration::from_millis(1));
    }
}
