//! jobend on a [rusqlite] connection: the SQL functions and the guard.
//!
//! ```
//! use jobend::{Job, Mode, SqlError, SqlState};
//!
//! let (job, db) = (Job::new(), rusqlite::Connection::open_in_memory()?);
//! let session = jobend::sqlite::attach(&db, &job)?;
//! db.execute_batch("CREATE TABLE audit (note)")?;
//!
//! job.request_end(Mode::Controlled);
//! let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
//! let error = db.execute_batch(endless).unwrap_err();
//! assert_eq!(SqlError::of(&error).unwrap().state, SqlState::JOB_ENDED);
//!
//! session.cleanup();
//! db.execute_batch("INSERT INTO audit VALUES ('stopped')")?;
//! # Ok::<(), rusqlite::Error>(())
//! ```

mod guard;
mod raw;

use std::sync::Arc;

use rusqlite::{Connection, ffi};

use crate::end::{Job, SqlError};
use crate::functions::Session;
#[doc(hidden)]
pub use guard::is_shell;
use guard::{Guard, Host, install};
pub(crate) use guard::{explain, report_once};
use raw::Db;
#[cfg(feature = "cli")]
pub(crate) use raw::is_keyword;

/// Adds the SQL functions and the guard to a connection, for the job that is this process.
///
/// No signal is heard until [`Job::listen`] or `job_listen()` is called. The guard takes the
/// connection's progress, trace and commit hooks, so call this before setting any of your own.
pub fn register(connection: &Connection) -> rusqlite::Result<Arc<Session>> {
    attach(connection, Job::process().map_err(failure)?)
}

/// As [`register`], for any job.
///
/// A second call for the same job returns the same session. A call for another job moves the
/// connection to that job, and fails while one of the connection's statements is open.
pub fn attach(connection: &Connection, job: &Job) -> rusqlite::Result<Arc<Session>> {
    install(Db::of(connection), job, Host { has_progress_handler: true, is_foreign: false })
}

/// What the entry point of `libjobend` does.
#[doc(hidden)]
pub fn load(connection: &Connection, has_progress_handler: bool) -> rusqlite::Result<()> {
    #[cfg(feature = "registry")]
    if crate::registry::is_opening() {
        return Ok(());
    }
    // First, while jobend has no thread.
    guard::recognize(connection);
    let job = Job::process().map_err(failure)?;
    job.adopt_host().map_err(failure)?;
    install(Db::of(connection), job, Host { has_progress_handler, is_foreign: true })?;
    #[cfg(feature = "registry")]
    crate::registry::begin_from_environment(job).map_err(failure)?;
    Ok(())
}

/// What `libjobend` does as the sqlite3 shell opens a later connection.
///
/// That of `.open` takes the place of a guarded one, and is guarded too. Those of `.backup`,
/// `.restore` and `.clone` stand beside it, and are refused as its writes are.
#[doc(hidden)]
pub fn shell_opens(connection: &Connection, has_progress_handler: bool) -> rusqlite::Result<()> {
    #[cfg(feature = "registry")]
    if crate::registry::is_opening() {
        return Ok(());
    }
    match &guard::guards()[..] {
        [] => load(connection, has_progress_handler),
        // `.import` works out the names of columns in memory.
        _ if connection.path().is_none_or(str::is_empty) => Ok(()),
        guards => guards.iter().try_for_each(|guard| guard.admit_other_work()).map_err(failure),
    }
}

/// A connection of the host's, for a package whose language keeps the handle to itself.
pub(crate) struct Lent {
    connection: Connection,
    guard: Arc<Guard>,
}

impl Lent {
    /// The connection on which this thread started a statement last.
    pub fn last_used() -> Option<Self> {
        let guard = guard::last_guard()?;
        let connection = guard.handle.lend()?;
        // A statement of ours would keep the host from closing it.
        connection.set_prepared_statement_cache_capacity(0);
        Some(Self { connection, guard })
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.guard.session
    }

    /// Must be asked each time that the host's code has run.
    pub fn is_closed(&self) -> bool {
        self.guard.handle.is_closed()
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }
}

fn failure(error: SqlError) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_ERROR), Some(error.to_string()))
}
