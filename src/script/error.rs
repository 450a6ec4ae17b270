//! Why a run did not complete, and where in the script.

use std::fmt::{self, Display};
use std::sync::Arc;

use crate::end::{Job, SqlError, SqlState, exit};

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub file: Arc<str>,
    pub line: u64,
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The script or the resume was refused, and nothing has changed.
    Refused,
    /// Another run holds the checkpoint.
    AlreadyRunning,
    Failed,
    /// The database is locked or gone, which may pass.
    Unavailable,
    /// A pending end stopped the work.
    Stopped,
}

impl Kind {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Refused => exit::REFUSED,
            Self::AlreadyRunning => exit::NOT_STARTED,
            Self::Failed | Self::Unavailable => exit::FAILED,
            Self::Stopped => exit::ENDED,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub kind: Kind,
    pub place: Option<Place>,
    pub state: Option<SqlState>,
    pub message: String,
}

impl Error {
    pub fn new(kind: Kind, message: impl Display) -> Self {
        Self { kind, place: None, state: None, message: message.to_string() }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(Kind::Refused, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(Kind::Failed, message)
    }

    /// Sets the place, unless the error knows a nearer one.
    pub fn at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
        self
    }

    pub fn into_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Only a pending end makes a stop: SQL can raise `38E00` for reasons of its own.
    pub fn or_stop(self, job: &Job) -> Self {
        match job.end() {
            // A wait for a lock is cut short by an end, and may then report the lock.
            Some(end) if self.kind == Kind::Unavailable => {
                Self { kind: Kind::Stopped, place: self.place, ..end.error().into() }
            }
            Some(_) if self.state == Some(SqlState::JOB_ENDED) => self.into_kind(Kind::Stopped),
            _ => self,
        }
    }
}

/// A failure. [`Error::or_stop`] tells whether it was a stop.
impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        Self { state: Some(error.state), ..Self::failed(error.message) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        match self.state {
            Some(state) => SqlError::new(state, &*self.message).fmt(f),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}
