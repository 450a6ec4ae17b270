//! The registry's database: where it is, and how it is read and written.
//!
//! Every operation opens its own connection and closes it. Between operations a host therefore
//! holds nothing that a `fork` could copy, and no mapping that a damaged file could turn into
//! SIGBUS. The write-ahead log is left in place on close, so that the usual operation waits for
//! no disk sync.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};

use super::alive::{self, random};
use super::{Error, Result, fork};
use crate::end::{Job, lock};

const FORMAT: i64 = 1;
pub(super) const PAGE_SIZE: u64 = 2048;
const SCHEMA: &str = include_str!("schema.sql");
const ADDITIONS: &str = include_str!("additions.sql");
/// `wal` does the syncing and the checkpoints. With no size limit, a log never shrinks.
const SETTINGS: &str =
    "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = 0";
/// How long to wait for a lock while nobody gets any writing done.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PATIENCE_WHILE_ENDING: Duration = Duration::from_secs(3);

/// Closing a new file drops the locks of any thread that has opened it meanwhile.
static CREATING: Mutex<()> = Mutex::new(());

thread_local!(static OPENING: Cell<bool> = const { Cell::new(false) });

/// Whether this thread is opening the registry's own connection, which an automatically loaded
/// extension must leave unguarded.
pub(crate) fn is_opening() -> bool {
    OPENING.get()
}

/// The record of runs, subsystems and logs that a user's jobs share.
#[derive(Clone)]
pub struct Registry {
    pub(super) home: PathBuf,
    /// The job on whose behalf it is used. Its end cuts waits short.
    job: Option<Job>,
    /// Whether to wait for a lock at all.
    patient: bool,
}

impl Registry {
    /// The registry in the folder `home`. Nothing is created until something is written.
    pub fn at(home: impl AsRef<Path>) -> Self {
        let home = home.as_ref();
        // The process may change its working directory later.
        Self {
            home: std::path::absolute(home).unwrap_or_else(|_| home.into()),
            job: None,
            patient: true,
        }
    }

    /// The registry in `JOBEND_HOME`, or else in `jobend` under the user's state directory.
    pub fn from_env() -> Result<Self> {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state =
            || path("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
        let home = path("JOBEND_HOME").or_else(|| Some(state()?.join("jobend")));
        home.map(Self::at)
            .ok_or_else(|| Error::Invalid("there is no home directory: set JOBEND_HOME".into()))
    }

    /// The folder that holds it.
    pub fn home(&self) -> &Path {
        &self.home
    }

    pub(crate) fn for_job(&self, job: &Job) -> Self {
        Self { job: Some(job.clone()), ..self.clone() }
    }

    /// For work that can as well be done later.
    pub(super) fn impatient(&self) -> Self {
        Self { patient: false, ..self.clone() }
    }

    pub(super) fn is_ending(&self) -> bool {
        self.job.as_ref().is_some_and(Job::is_ending)
    }

    pub(super) fn file(&self) -> PathBuf {
        self.home.join("registry.db")
    }

    /// Runs `work` on one snapshot. A registry that does not exist reads as an empty one.
    pub(crate) fn read<T>(&self, work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        self.transact(false, work)
    }

    /// Runs `work` in one write transaction. It is called again if the lock is lost.
    pub(crate) fn write<T>(&self, work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        self.transact(true, work)
    }

    /// As `write`, for a setting that a power cut must not undo.
    pub(crate) fn write_for_good<T>(
        &self,
        work: impl FnMut(&Connection) -> Result<T>,
    ) -> Result<T> {
        let result = self.write(work)?;
        self.sync()?;
        self.tidy();
        Ok(result)
    }

    pub(super) fn create_home(&self) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.home)?;
        self.check_owner()
    }

    /// Adds the registry's path to an error that lacks it.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match error {
            Error::Storage { home: None, cause } => {
                Error::Storage { home: Some(self.home.clone()), cause }
            }
            other => other,
        }
    }

    fn transact<T>(
        &self,
        writing: bool,
        mut work: impl FnMut(&Connection) -> Result<T>,
    ) -> Result<T> {
        let mut connection = None;
        let mut attempt = || {
            let _no_fork = fork::hold_off();
            let db = match &mut connection {
                Some(db) => db,
                none => none.insert(self.connect(writing)?),
            };
            db.execute_batch(if writing { "BEGIN IMMEDIATE" } else { "BEGIN" })?;
            let result =
                work(db).and_then(|value| Ok(db.execute_batch("COMMIT").map(|()| value)?));
            if self.job.is_some() && result.is_ok() {
                alive::keep_wal_index(&self.home.join("registry.db-shm"));
            }
            // Closing rolls back. Only a wait for the write lock keeps its connection.
            connection = None;
            result
        };
        let start = Instant::now();
        let mut progress = (None, start);
        let mut longest_pause_us = 500;
        loop {
            match attempt() {
                Err(error) if self.patient && is_contention(&error) => {
                    let written = self.wal().and_then(|wal| wal.modified().ok());
                    if written != progress.0 {
                        progress = (written, Instant::now());
                    }
                    if progress.1.elapsed()
                        > if self.is_ending() { PATIENCE_WHILE_ENDING } else { PATIENCE }
                    {
                        return Err(self.blame(Error::storage("another process keeps it locked")));
                    }
                    thread::sleep(Duration::from_micros(random() as u64 % longest_pause_us));
                    // A crowd that kept trying at one pace would leave the lock's holder no CPU.
                    let limit =
                        (start.elapsed() / 2).clamp(Duration::from_millis(64), LONGEST_PAUSE);
                    longest_pause_us = (longest_pause_us * 2).min(limit.as_micros() as u64);
                }
                result => return result.map_err(|error| self.blame(error)),
            }
        }
    }

    pub(super) fn connect(&self, create: bool) -> Result<Connection> {
        let path = self.file();
        let creating = lock(&CREATING);
        if path.try_exists()? {
            self.check_owner()?;
        } else if create {
            self.create_home()?;
            // SQLite would make the file readable by all. Its other files take this one's mode.
            match File::options().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(error.into());
                }
                _ => {}
            }
        } else {
            return empty();
        }
        drop(creating);
        let db = open(&path)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        match format_of(&db)? {
            FORMAT => {}
            0 if create => initialize(&db)?,
            0 => return empty(),
            found => {
                return Err(Error::NewerFormat { home: self.home.clone(), found, known: FORMAT });
            }
        }
        db.execute_batch(SETTINGS)?;
        Ok(db)
    }

    /// Whoever can write here can end jobs and choose the commands that `catch-up` runs.
    fn check_owner(&self) -> Result<()> {
        let home = fs::metadata(&self.home)?;
        if home.uid() != rustix::process::geteuid().as_raw() {
            Err(Error::storage(format!("it belongs to another user (uid {})", home.uid())))
        } else if home.mode() & 0o002 != 0 {
            Err(Error::storage("anyone may write to that folder; set JOBEND_HOME to a private one"))
        } else {
            Ok(())
        }
    }
}

fn open(path: &Path) -> Result<Connection> {
    OPENING.set(true);
    let db = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    );
    OPENING.set(false);
    let db = db?;
    db.busy_timeout(Duration::ZERO)?;
    Ok(db)
}

fn empty() -> Result<Connection> {
    let db = open(Path::new(":memory:"))?;
    db.execute_batch(SCHEMA)?;
    Ok(db)
}

fn format_of(db: &Connection) -> Result<i64> {
    Ok(db.query_row("PRAGMA user_version", [], |row| row.get(0))?)
}

fn initialize(db: &Connection) -> Result<()> {
    // It is synced when it first has something to lose.
    db.execute_batch(&format!("PRAGMA synchronous = OFF; PRAGMA page_size = {PAGE_SIZE}"))?;
    db.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(()))?;
    db.execute_batch("BEGIN IMMEDIATE")?;
    if format_of(db)? == 0 {
        db.execute_batch(SCHEMA)?;
    }
    Ok(db.execute_batch("COMMIT")?)
}

/// Whether the tables of `additions.sql` exist.
pub(crate) fn is_extended(db: &Connection) -> Result<bool> {
    Ok(value::<i64>(db, "SELECT 1 FROM sqlite_master WHERE name = 'launches'", [])?.is_some())
}

/// Makes them, in a write transaction.
pub(super) fn extend(db: &Connection) -> Result<()> {
    if !is_extended(db)? {
        db.execute_batch(ADDITIONS)?;
    }
    Ok(())
}

pub(super) fn is_contention(error: &Error) -> bool {
    let Error::Storage { cause, .. } = error else { return false };
    let code = cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed))
}

/// Every row of a query.
pub(crate) fn rows<T>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
}

/// The first column of a query's first row, if there is one and it is not NULL.
pub(crate) fn value<T: rusqlite::types::FromSql>(
    db: &Connection,
    sql: &str,
    params: impl Params,
) -> Result<Option<T>> {
    let mut statement = db.prepare_cached(sql)?;
    Ok(statement.query(params)?.next()?.map(|row| row.get(0)).transpose()?.flatten())
}

/// A column that holds JSON.
pub(crate) fn json<T: serde::de::DeserializeOwned>(
    row: &Row<'_>,
    column: impl rusqlite::RowIndex,
) -> rusqlite::Result<T> {
    serde_json::from_str(&row.get::<_, String>(column)?)
        .map_err(|error| rusqlite::types::FromSqlError::Other(error.into()).into())
}
