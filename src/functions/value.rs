//! SQL values, as both engines hand them to a function.

use std::borrow::Cow;
use std::time::Duration;

use crate::end::{SqlError, duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Boolean,
    Integer,
    Real,
    Text,
    /// Whatever the context wants: the function never returns, or only on SQLite.
    Any,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl Value<'_> {
    /// The value as a cast to text would give it; `None` for NULL.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Null => return None,
            Self::Boolean(value) => value.to_string().into(),
            Self::Integer(value) => value.to_string().into(),
            Self::Real(value) => format!("{value:?}").into(),
            Self::Text(text) => Cow::Borrowed(text),
            Self::Blob(bytes) => String::from_utf8_lossy(bytes),
        })
    }

    /// As [`text`](Self::text), for an argument that may not be NULL.
    pub fn required_text(&self, what: &str) -> Result<Cow<'_, str>, SqlError> {
        self.text().ok_or_else(|| SqlError::invalid(format!("{what} cannot be NULL")))
    }

    /// A number of seconds, or text such as `10m`.
    pub fn duration(&self, what: &str) -> Result<Duration, SqlError> {
        match *self {
            Self::Real(seconds) if let Some(duration) = duration::from_seconds(seconds) => {
                Ok(duration)
            }
            _ => duration::parse(&self.required_text(what)?),
        }
    }

    /// NULL is false, as in a WHERE clause.
    pub fn is_true(&self) -> Result<bool, SqlError> {
        match self {
            Self::Null => Ok(false),
            Self::Boolean(value) => Ok(*value),
            Self::Integer(value) => Ok(*value != 0),
            Self::Real(value) => Ok(*value != 0.0),
            Self::Text(_) | Self::Blob(_) => {
                let text = self.text().unwrap_or_default();
                text.trim().parse().map(|number: f64| number != 0.0).map_err(|_| {
                    SqlError::invalid(format!("'{}' is not a condition", text.escape_debug()))
                })
            }
        }
    }
}

impl From<bool> for Value<'_> {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<i64> for Value<'_> {
    fn from(value: i64) -> Self {
        Self::Integer(value)
    }
}

impl From<f64> for Value<'_> {
    fn from(value: f64) -> Self {
        Self::Real(value)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
