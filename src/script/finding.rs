//! What `jobend check` has to say of a script.

use std::fmt::{self, Display};

use super::{Error, Place};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    /// The script would be refused, or would fail.
    Error,
    Warning,
    Note,
}

pub(crate) struct Finding {
    level: Level,
    detail: Error,
}

impl Finding {
    pub(super) fn error(detail: Error) -> Self {
        Self { level: Level::Error, detail }
    }

    /// A fault that an earlier `.shell` or `.load` may well have mended.
    pub(super) fn doubt(detail: Error) -> Self {
        Self { level: Level::Warning, detail }
    }

    pub(super) fn warning(place: &Place, message: String) -> Self {
        Self::doubt(Error::failed(message).at(place))
    }

    pub(super) fn note(place: &Place, message: &str) -> Self {
        Self { level: Level::Note, detail: Error::failed(message).at(place) }
    }

    pub(super) fn place(&self) -> Option<&Place> {
        self.detail.place.as_ref()
    }

    pub fn is_error(&self) -> bool {
        self.level == Level::Error
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Error => "error",
            Level::Warning => "warning",
            Level::Note => "note",
        };
        self.detail.place.iter().try_for_each(|place| write!(f, "{place}: "))?;
        write!(f, "{level}: {}", Error { place: None, ..self.detail.clone() })
    }
}
