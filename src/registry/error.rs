//! What can go wrong with the registry.

use std::path::PathBuf;

use crate::end::{SqlError, SqlState};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the registry did not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The run was not admitted, because its subsystem or everything is ended.
    #[error("{0}")]
    SubsystemEnded(String),
    /// The run was not admitted, because the job has one already.
    #[error("{name:?} is already running, as run {run} (pid {pid})")]
    AlreadyRunning {
        /// The job's name.
        name: String,
        /// The number of the run that is in the way.
        run: i64,
        /// Its process.
        pid: u32,
    },
    /// An end arrived during a wait.
    #[error("an end was requested")]
    Ended,
    /// There is no such job, run, schedule or calendar.
    #[error("{0}")]
    NotFound(String),
    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),
    /// A newer jobend wrote the registry.
    #[error("the registry in {} has format version {found}, newer than this jobend's {known}: upgrade jobend, or set JOBEND_HOME", home.display())]
    NewerFormat {
        /// Its folder.
        home: PathBuf,
        /// Its format.
        found: i64,
        /// The format that this build reads.
        known: i64,
    },
    /// The registry is full, read-only, damaged, locked or somebody else's.
    #[error("cannot use the registry{}: {cause}", home.as_ref().map_or_default(|home| format!(" in {}", home.display())))]
    Storage {
        /// Its folder.
        home: Option<PathBuf>,
        /// What SQLite or the operating system said.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    pub(crate) fn storage(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Storage { home: None, cause: cause.into() }
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        let state = match error {
            Error::SubsystemEnded(_) | Error::AlreadyRunning { .. } => SqlState::WRONG_STATE,
            Error::Ended => SqlState::JOB_ENDED,
            Error::NotFound(_) | Error::Invalid(_) => SqlState::INVALID_ARGUMENT,
            Error::NewerFormat { .. } | Error::Storage { .. } => SqlState::SYSTEM_ERROR,
        };
        Self::new(state, error.to_string())
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::storage(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::storage(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::storage(error)
    }
}
