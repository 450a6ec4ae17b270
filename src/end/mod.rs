//! The end state of a job: requests, deadlines, signals and SQLSTATEs. It knows no engine.
//!
//! A SIGTERM lands in [`signals`], which raises the flag of the process's [`Job`] and wakes the
//! [`watcher`]. The watcher records the [`Request`], tells the job's subscribers (the engines'
//! guards among them) and keeps the deadline, at which [`exit`] ends the process if it may.

pub(crate) mod duration;
pub(crate) mod exit;
mod fork;
mod job;
pub(crate) mod reclaim;
mod request;
mod settings;
pub(crate) mod signals;
mod sqlstate;
pub(crate) mod sys;
pub(crate) mod watcher;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use job::{Job, Subscription};
pub use request::{End, Mode, Reason, Request};
pub(crate) use settings::{Setting, variable};
pub use sqlstate::{SqlError, SqlState};

/// Locks through poison: a panic elsewhere must not keep a job from ending.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
