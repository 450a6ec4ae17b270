//! Graceful shutdown for SQL.

// Each engine and the command use a different part of the shared layers.
#![cfg_attr(not(all(feature = "cli", feature = "distributed")), allow(dead_code, unused_imports))]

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
