//! Notices a host that installs its own signal handler over ours, as Python's `signal.signal` and
//! Node's `process.on` do. Nothing tells of that, so the only way is to look.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{signals, watcher};

/// A look is a system call, so statements in quick succession share one.
const WHILE_BUSY: Duration = Duration::from_millis(10);
const WHILE_IDLE: Duration = Duration::from_millis(500);

static DUE: AtomicBool = AtomicBool::new(false);

/// A job has begun to listen. Only a host that loaded the extension is looked at while idle: a Rust
/// program knows which handlers it installs.
pub(super) fn start(while_idle: bool) {
    DUE.store(true, Relaxed);
    if while_idle {
        keep_looking();
    }
}

fn keep_looking() {
    let look = || {
        signals::reclaim();
        keep_looking();
    };
    watcher::at(Instant::now() + WHILE_IDLE, look).detach();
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
