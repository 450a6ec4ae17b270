//! Exit codes, and messages on stderr.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use crate::end::duration;
pub(super) use crate::end::exit::{COMPLETED, ENDED, FAILED, NOT_STARTED, REFUSED};
use crate::registry::{Ending, Error};

/// Why a verb gives up: one line for stderr, and the exit code.
pub(super) struct Failure {
    pub code: u8,
    pub message: String,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn refused(message: impl Display) -> Self {
        Self::new(REFUSED, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(FAILED, message)
    }

    pub fn report(self) -> u8 {
        say(self.message);
        self.code
    }

    /// Reports it, as the end of a run.
    pub fn into_ending(self) -> Ending {
        Ending { message: Some(self.message.clone()), ..Ending::of_code(self.report()) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::SubsystemEnded(_) | Error::AlreadyRunning { .. } => NOT_STARTED,
            Error::Invalid(_) => REFUSED,
            _ => FAILED,
        };
        Self::new(code, error)
    }
}

/// Writes one line to stderr. A closed stderr must not cost a job its work, so errors are dropped.
pub(super) fn say(message: impl Display) {
    let line = format!("jobend: {}\n", printable(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Spells out line breaks and escape codes, so that users' text cannot drive the terminal.
pub(super) fn printable(text: &str) -> String {
    crate::script::defuse(text.as_bytes(), |_| false)
}

/// For clap's `value_parser`.
pub(super) fn parse_duration(text: &str) -> Result<Duration, String> {
    duration::parse(text).map_err(|error| error.message)
}
