//! Work in steps that commit, so that a stopped run resumes and every row lands once.
//!
//! `text` reads a script into items, `plan` groups those into steps before anything runs, and
//! `runner` takes the steps through an `engine`. `checkpoint` has the rules for resuming, which
//! programs that are not scripts reach through `steps`.

pub(crate) mod checkpoint;
mod error;
#[cfg(feature = "registry")]
pub(crate) mod hosted;
pub(crate) mod steps;

pub(crate) use error::{Error, Kind, Place};

#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
mod console;
#[cfg(all(feature = "cli", feature = "datafusion"))]
mod datafusion;
#[cfg(feature = "cli")]
mod dispatch;
#[cfg(feature = "cli")]
mod engine;
#[cfg(feature = "cli")]
mod event;
#[cfg(feature = "cli")]
mod finding;
#[cfg(feature = "cli")]
mod options;
#[cfg(feature = "cli")]
mod plan;
#[cfg(feature = "cli")]
mod runner;
#[cfg(feature = "cli")]
mod shell;
#[cfg(feature = "cli")]
mod sqlite;
#[cfg(feature = "cli")]
mod text;

#[cfg(feature = "cli")]
pub(crate) use {
    check::check,
    console::defuse,
    event::{Event, Observer},
    finding::Finding,
    options::{EngineKind, Format, Options},
    plan::{Script, Step},
    runner::{Receipt, run},
    shell::wait_for_child,
    sqlite::{configure_library, copy_database, locate, tally_rows, written_on_end},
};
