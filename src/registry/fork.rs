//! Makes a host's `fork` wait while one of our threads is inside SQLite.
//!
//! A child would otherwise inherit SQLite's mutexes locked by a thread that it lacks, and hang.

use std::cell::Cell;
use std::sync::{Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::end::sys;

static GATE: RwLock<()> = RwLock::new(());

thread_local!(static FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) });

/// No fork happens while the result lives. Its holder must not sleep, fork, or call this again.
pub(super) fn hold_off() -> RwLockReadGuard<'static, ()> {
    extern "C" fn before() {
        let _ = FORKING
            .try_with(|held| held.set(Some(GATE.write().unwrap_or_else(PoisonError::into_inner))));
    }
    extern "C" fn after() {
        let _ = FORKING.try_with(Cell::take);
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| sys::at_fork(before, after, after));
    GATE.read().unwrap_or_else(PoisonError::into_inner)
}
