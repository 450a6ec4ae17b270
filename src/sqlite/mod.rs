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

mod calls;
mod guard;
mod lock_wait;
mod patrol;
mod raw;
mod stops;
mod tables;
mod transaction;
mod verb;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use rusqlite::{Connection, ffi};

use crate::end::{Job, SqlError, Subscription, lock};
use crate::functions::Session;
use guard::Guard;
pub(crate) use stops::{explain, report_once};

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
    install(connection, job, Host { has_progress_handler: true, is_foreign: false })
}

/// What the entry point of `libjobend` does.
#[doc(hidden)]
pub fn load(connection: &Connection, has_progress_handler: bool) -> rusqlite::Result<()> {
    #[cfg(feature = "registry")]
    if crate::registry::is_opening() {
        return Ok(());
    }
    let job = Job::process().map_err(failure)?;
    job.adopt_host().map_err(failure)?;
    install(connection, job, Host { has_progress_handler, is_foreign: true })?;
    #[cfg(feature = "registry")]
    crate::registry::begin_from_environment(job).map_err(failure)?;
    Ok(())
}

/// A connection of the host's, for a package whose language keeps the handle to itself.
pub(crate) struct Lent {
    connection: Connection,
    guard: Arc<Guard>,
}

impl Lent {
    /// The connection on which this thread started a statement last.
    pub fn last_used() -> Option<Self> {
        let guard = lock_wait::last_guard()?;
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

#[derive(Clone, Copy)]
struct Host {
    has_progress_handler: bool,
    /// Whether the program cannot translate "interrupted", so that stderr must say why.
    is_foreign: bool,
}

/// Owned by the connection's SQL functions, whose destructors are the only sure news of a close.
struct Attachment {
    guard: Arc<Guard>,
    _subscription: Subscription,
}

/// By the connection's address.
static ATTACHED: Mutex<BTreeMap<usize, Weak<Guard>>> = Mutex::new(BTreeMap::new());

fn guards() -> Vec<Arc<Guard>> {
    lock(&ATTACHED).values().filter_map(Weak::upgrade).collect()
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.guard.handle.close();
        let (mut attached, address) = (lock(&ATTACHED), self.guard.handle.address());
        if attached.get(&address).is_some_and(|guard| guard.as_ptr() == Arc::as_ptr(&self.guard)) {
            attached.remove(&address);
        }
    }
}

fn install(connection: &Connection, job: &Job, host: Host) -> rusqlite::Result<Arc<Session>> {
    let db = raw::Db::of(connection);
    let earlier = lock(&ATTACHED).get(&db.address()).and_then(Weak::upgrade);
    if let Some(guard) = earlier.filter(|guard| guard.session.job() == job) {
        return Ok(guard.session.clone());
    }
    let session = Arc::new(Session::new(job));
    let guard = Guard::new(db, session.clone(), host);
    let subscriber = Arc::downgrade(&guard);
    let subscription = job.on_change(move |_| {
        if let Some(guard) = subscriber.upgrade() {
            guard.end_changed();
        }
    });
    let attachment = Arc::new(Attachment { guard: guard.clone(), _subscription: subscription });
    calls::create_functions(db, &attachment)?;
    // At once: any earlier guard went with its functions, and the hooks still point to it.
    db.set_hooks(&guard);
    tables::create_tables(db, &session)?;
    raw::wrap_sleep();
    guard.claim_thread();
    lock(&ATTACHED).insert(db.address(), Arc::downgrade(&guard));
    Ok(session)
}

fn failure(error: SqlError) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_ERROR), Some(error.to_string()))
}
