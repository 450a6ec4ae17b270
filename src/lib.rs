//! Graceful shutdown for SQL.
//!
//! A [`Job`] can be asked to end: by a signal, a time limit, an operator or the program itself.
//! The statements of each connection or session that is attached to it then stop within
//! milliseconds with SQLSTATE `38E00`, which [`SqlError::of`] finds in any engine's error.
//!
//! ```
//! use jobend::{Job, Mode, SqlState};
//!
//! let job = Job::process()?;
//! job.listen()?; // From here on SIGTERM ends the job, and does not kill the process.
//!
//! job.request_end(Mode::Controlled);
//! assert_eq!(job.check().unwrap_err().state, SqlState::JOB_ENDED);
//! # Ok::<(), jobend::SqlError>(())
//! ```
//!
//! | feature | gives |
//! |---|---|
//! | `sqlite` | the module `sqlite`, which guards a rusqlite connection, and `Steps`, which resume |
//! | `datafusion` | the module `datafusion`, which guards a session, with all-or-nothing output |
//! | `distributed` | `datafusion::distributed`, which carries an end to every worker |
//! | `registry` | the module `registry`, through which operators see and end a run |
//! | `cli` (default) | the `jobend` command, with `sqlite`, `registry` and a bundled SQLite |
//!
//! A library should set `default-features = false` and name what it needs.

// The shared layers hold much that only the command calls.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "sqlite")]
#[doc(hidden)]
pub mod bridge;
mod cause;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "datafusion")]
pub mod datafusion;
mod end;
mod functions;
#[cfg(all(test, feature = "registry"))]
mod fuzz;
#[cfg(feature = "datafusion")]
mod pace;
#[cfg(feature = "registry")]
pub mod registry;
#[cfg(feature = "registry")]
mod schedule;
#[cfg(feature = "sqlite")]
mod script;
#[cfg(feature = "sqlite")]
pub mod sqlite;

pub use end::{End, Job, Mode, Reason, Request, SqlError, SqlState, Subscription};
pub use functions::Session;
#[cfg(all(feature = "sqlite", feature = "registry"))]
#[doc(hidden)]
pub use script::hosted::serve_host;
#[cfg(feature = "sqlite")]
pub use script::{
    checkpoint::Unfinished,
    steps::{OpenStep, StepError, Steps, Work},
};
