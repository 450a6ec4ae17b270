//! Safe wrappers for the system calls that std and rustix lack.
#![allow(unsafe_code)]

mod process;
mod signal;

pub(crate) use process::{Input, ProgramGate, ThreadClock, at_fork};
pub(super) use process::{at_exit, flush_c_streams, pid, ring, time_of_other_threads};
pub(crate) use signal::with_all_blocked;
pub(super) use signal::{Context, Disposition, Info, Leaked};
