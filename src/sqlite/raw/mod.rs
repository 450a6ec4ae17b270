//! Safe wrappers for SQLite's C API, and the callbacks through which SQLite reaches jobend.
//!
//! rusqlite's own will not do. In a loadable extension its hooks fail on older hosts, its functions
//! cost twice as much in an inner loop, and its traits for tables differ between the versions that
//! we take.
#![allow(unsafe_code)]

mod db;
mod functions;
mod handle;
mod hooks;
mod sleep;
mod tables;

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rusqlite::ffi;

use crate::end::{SqlError, SqlState};

pub(super) use db::{Db, Sql, Statement};
pub(super) use functions::{Caller, create_functions};
pub(super) use handle::Handle;
pub(super) use hooks::Hooks;
pub(super) use sleep::wrap_sleep;
pub(super) use tables::create_tables;

#[cfg(feature = "cli")]
pub(crate) fn is_keyword(name: &str) -> bool {
    // SAFETY: the length is that of the string, or less.
    unsafe { ffi::sqlite3_keyword_check(name.as_ptr().cast(), name.len().min(99) as c_int) != 0 }
}

/// Makes an error of a panic, which must not reach the host.
fn contained<T>(work: impl FnOnce() -> Result<T, SqlError>) -> Result<T, SqlError> {
    let bug = |_| Err(SqlError::new(SqlState::SYSTEM_ERROR, "jobend has panicked"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(bug)
}

fn created(name: &str, code: c_int) -> rusqlite::Result<()> {
    let cause = match code {
        ffi::SQLITE_OK => return Ok(()),
        ffi::SQLITE_BUSY => "it exists already, and a statement is open",
        _ => ffi::code_to_str(code),
    };
    let message = format!("cannot create {name}(): {cause}");
    Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message)))
}
