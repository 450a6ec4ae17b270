//! Exit codes, and who exits at the deadline.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::{Reason, signals, sys, watcher};

pub(crate) const COMPLETED: u8 = 0;
pub(crate) const FAILED: u8 = 1;
/// Wrong usage, or a script refused before anything ran.
pub(crate) const REFUSED: u8 = 2;
/// `EX_UNAVAILABLE`: already running, or its subsystem is ended.
pub(crate) const NOT_STARTED: u8 = 69;
/// `EX_TEMPFAIL`: ended on request, and the same command resumes.
pub(crate) const ENDED: u8 = 75;

/// How long the last hooks may hold up an exit.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub(super) type Hook = Arc<dyn Fn() + Send + Sync>;

/// Whose process the job runs in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Owner {
    /// A Rust program, which decides for itself.
    #[default]
    Program,
    /// A host that has loaded the extension.
    Host,
    /// The `jobend` command, or a program that has asked to be treated like it.
    Command,
}

#[derive(Clone, Copy)]
pub(super) enum Exit {
    Ended,
    DieOf(i32),
}

impl Owner {
    pub(super) fn exit_for(self, reason: Reason) -> Option<Exit> {
        match (self, reason) {
            (Self::Command, _)
            | (Self::Host, Reason::Operator | Reason::Subsystem | Reason::System) => {
                Some(Exit::Ended)
            }
            (Self::Host, Reason::Signal(signal)) if signals::is_fatal(signal) => {
                Some(Exit::DieOf(signal))
            }
            _ => None,
        }
    }
}

impl Exit {
    /// The hooks may block, so they get a thread of their own and a limit.
    pub(super) fn after(self, hooks: Vec<Hook>) {
        if hooks.is_empty() {
            self.now();
        }
        watcher::at(Instant::now() + LAST_WORDS, move || self.now()).detach();
        let _ = std::thread::Builder::new().spawn(move || {
            hooks.iter().for_each(|hook| hook());
            self.now();
        });
    }

    fn now(self) -> ! {
        // `_exit`, because the host's other threads are still using what `exit` would tear down.
        signal_hook::low_level::exit(match self {
            Self::Ended => ENDED.into(),
            Self::DieOf(signal) => {
                signals::raise_as_before(signal);
                // PID 1 survives its own signal.
                128 + signal
            }
        })
    }
}

/// The process that may not exit with 0, if any. A forked child has its own say.
static MUST_FAIL: AtomicI32 = AtomicI32::new(0);
static WITNESS: OnceLock<fn(u8)> = OnceLock::new();

/// Makes a host that goes on to exit with 0 exit with 1.
pub(crate) fn forbid_success() {
    MUST_FAIL.store(sys::pid(), SeqCst);
    sys::at_exit(host_exits);
}

/// Tells `witness` the code with which the host exits, or 0 where the C library does not say.
#[cfg(feature = "registry")]
pub(crate) fn witness(witness: fn(u8)) {
    let _ = WITNESS.set(witness);
    sys::at_exit(host_exits);
}

fn host_exits(status: Option<i32>) {
    let code = status.map_or(COMPLETED, |status| status as u8);
    let is_overruled = code == COMPLETED && MUST_FAIL.load(SeqCst) == sys::pid();
    WITNESS.get().inspect(|witness| witness(if is_overruled { FAILED } else { code }));
    if is_overruled {
        sys::flush_c_streams();
        signal_hook::low_level::exit(FAILED.into());
    }
}
