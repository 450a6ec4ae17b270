//! Notices a host that installs its own signal handler over ours, as Python's `signal.signal` and
//! Node's `process.on` do. Nothing tells of that, so the only way is to look.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{signals, sys, watcher};

/// A look is a system call, so statements in quick succession share one.
const WHILE_BUSY: Duration = Duration::from_millis(10);
const WHILE_IDLE: Duration = Duration::from_millis(500);
/// Less processor time than this between two looks is the error of measuring it.
const SOME_WORK: Duration = Duration::from_micros(50);

static DUE: AtomicBool = AtomicBool::new(false);

/// A job has begun to listen. Only a host that loaded the extension is looked at between its
/// statements too: a Rust program knows which handlers it installs.
pub(super) fn start(is_host: bool) {
    DUE.store(true, Relaxed);
    if is_host {
        keep_looking(WHILE_BUSY, Duration::ZERO);
    }
}

/// Only a host that runs can install a handler, so the looks thin out while it sleeps.
fn keep_looking(pause: Duration, worked: Duration) {
    let look = move || {
        signals::reclaim();
        let now = sys::time_of_other_threads().unwrap_or_default();
        let has_worked = now.saturating_sub(worked) >= SOME_WORK;
        keep_looking(if has_worked { WHILE_BUSY } else { WHILE_IDLE.min(2 * pause) }, now);
    };
    watcher::at(Instant::now() + pause, look).detach();
}

#[inline]
pub(crate) fn is_due() -> bool {
    DUE.load(Relaxed)
}

/// Called as a statement starts.
#[inline]
pub(crate) fn if_due() {
    if is_due() {
        look_now_and_soon();
    }
}

#[cold]
fn look_now_and_soon() {
    if DUE.swap(false, Relaxed) {
        signals::reclaim();
        let look = || {
            DUE.store(true, Relaxed);
            signals::reclaim();
        };
        watcher::at(Instant::now() + WHILE_BUSY, look).detach();
    }
}
