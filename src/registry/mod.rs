//! Runs, subsystems and logs, shared between processes with no daemon.
//!
//! A [`Run`] makes a [`Job`](crate::Job) visible to operators. A [`Registry`] is their side: it
//! lists runs, ends them and waits for them.
//!
//! ```
//! use jobend::registry::{Registry, Run, State, Target, Which};
//! use jobend::{Job, Mode};
//!
//! # let home = tempfile::tempdir()?;
//! let registry = Registry::at(home.path()); // or Registry::from_env()?
//! let job = Job::new();
//! let run = Run::named("nightly").subsystem("etl").begin(&registry, &job)?;
//!
//! // What `jobend end nightly` does, from any process.
//! registry.end(&Target::Job("nightly".into()), Mode::Controlled, None, Some("maintenance"))?;
//!
//! assert_eq!(job.wait().note.as_deref(), Some("maintenance"));
//! run.finish(State::Stopped)?;
//! assert_eq!(registry.run(&Which::Job("nightly".into()))?.exit_code, Some(75));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A request travels like this. `requests` stores it in the database (`store`) and rings the run's
//! FIFO (`bell`). The run's thread (`link`) reads it and ends the job. The same thread saves what
//! the job has noted in its `journal`, so the job itself does not wait for the registry.

mod admission;
mod alive;
mod bell;
mod error;
mod fork;
mod gone;
mod history;
pub(crate) mod host;
pub(crate) mod inherited;
pub(crate) mod journal;
pub(crate) mod keys;
mod launch;
mod lending;
mod link;
mod log;
mod memory;
mod moment;
mod queue;
mod record;
mod requests;
mod run;
pub(crate) mod store;
mod subsystems;
mod unsaved;
mod waiting;
mod wal;
mod words;

pub use error::Error;
pub(crate) use error::Result;
pub(crate) use gone::Dead;
pub(crate) use host::begin_from_environment;
pub(crate) use inherited::RUN_VARIABLE;
pub use launch::Launch;
pub(crate) use log::Page;
pub use log::{Level, LogEntry};
pub use moment::Moment;
pub use record::{RunRecord, State, StepRecord, Which};
pub use requests::Target;
pub(crate) use run::Ending;
pub use run::Run;
pub use store::Registry;
pub(crate) use store::is_opening;
pub use subsystems::Subsystem;
pub(crate) use waiting::Alarm;
pub(crate) use words::words;

pub(crate) const DEFAULT_SUBSYSTEM: &str = "default";
const LONGEST_NAME: usize = 255;

/// A name may be any text, since it never becomes part of a path or a command.
pub(crate) fn check_name(kind: &str, name: &str) -> Result<()> {
    let fault = match name {
        _ if name.trim().is_empty() => "cannot be empty".into(),
        "*" => "cannot be *".into(),
        _ if name.len() > LONGEST_NAME => format!("has at most {LONGEST_NAME} bytes"),
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("the name of a {kind} {fault}")))
}

/// Starts a thread that takes none of the host's signals.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into());
    crate::end::signals::with_all_blocked(|| thread.spawn(work)).map(drop)
}
