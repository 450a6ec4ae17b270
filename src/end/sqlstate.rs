//! SQLSTATEs, and the text `SQLSTATE <state>: <message>` that carries them where types cannot go.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

const MARKER: &str = "SQLSTATE ";

/// An error's five-character SQLSTATE.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SqlState([u8; 5]);

impl SqlState {
    /// `38E00`: the job was asked to end.
    pub const JOB_ENDED: Self = Self(*b"38E00");
    /// `P0001`: `raise_error(message)`.
    pub const RAISED: Self = Self(*b"P0001");
    /// `428B3`: something that is no SQLSTATE was given as one.
    pub const INVALID_SQLSTATE: Self = Self(*b"428B3");
    /// `22023`: a bad argument or setting.
    pub const INVALID_ARGUMENT: Self = Self(*b"22023");
    /// `55000`: a call that makes no sense in the present state.
    pub const WRONG_STATE: Self = Self(*b"55000");
    /// `58000`: the operating system refused.
    pub const SYSTEM_ERROR: Self = Self(*b"58000");
    /// `08004`: a worker refused the token, or has another version.
    pub const REJECTED: Self = Self(*b"08004");
    /// `08006`: a worker was lost, or none is left.
    pub const CONNECTION_FAILURE: Self = Self(*b"08006");
    /// `HYT00`: a wait or a step ran out of time.
    pub const TIMEOUT: Self = Self(*b"HYT00");

    /// The five characters.
    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or_default()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let state: [u8; 5] = bytes.try_into().ok()?;
        let well_formed = state.iter().all(|c| matches!(c, b'0'..=b'9' | b'A'..=b'Z'));
        // Classes 00, 01 and 02 mean success, warning and no data.
        let is_error = !matches!(state, [b'0', b'0'..=b'2', ..]);
        (well_formed && is_error).then_some(Self(state))
    }

    pub(crate) fn rejection(shown: &str) -> SqlError {
        SqlError::new(
            Self::INVALID_SQLSTATE,
            format!(
                "{shown} is not a SQLSTATE: use five of 0-9 and A-Z, outside classes 00, 01 and 02"
            ),
        )
    }
}

impl FromStr for SqlState {
    type Err = SqlError;

    fn from_str(text: &str) -> Result<Self, SqlError> {
        Self::from_bytes(text.as_bytes())
            .ok_or_else(|| Self::rejection(&format!("'{}'", text.escape_debug())))
    }
}

impl fmt::Display for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SqlState({self})")
    }
}

/// An error with a SQLSTATE. It prints as `SQLSTATE <state>: <message>`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{MARKER}{state}: {message}")]
pub struct SqlError {
    /// What kind of error it is.
    pub state: SqlState,
    /// What happened, for people.
    pub message: String,
}

impl SqlError {
    /// An error with this state and message.
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self { state, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(SqlState::INVALID_ARGUMENT, message)
    }

    pub(crate) fn system(action: &str, cause: impl fmt::Display) -> Self {
        Self::new(SqlState::SYSTEM_ERROR, format!("cannot {action}: {cause}"))
    }

    /// Finds the first marker in the text of an error, however a host has wrapped it.
    pub fn find(text: &str) -> Option<Self> {
        text.match_indices(MARKER).find_map(|(at, _)| {
            let (state, rest) = text[at + MARKER.len()..].split_at_checked(5)?;
            let state = SqlState::from_bytes(state.as_bytes())?;
            Some(Self::new(state, rest.strip_prefix(": ")?))
        })
    }

    /// Finds a `SqlError` among the causes of `error`, or else a marker in their text.
    pub(crate) fn among_causes(error: &(dyn Error + 'static)) -> Option<Self> {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        causes()
            .find_map(|cause| cause.downcast_ref::<Self>().cloned())
            .or_else(|| causes().find_map(|cause| Self::find(&cause.to_string())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    #[test]
    fn only_error_classes_are_states() {
        for good in ["38E00", "P0001", "03000", "ZZZZZ"] {
            assert_eq!(good.parse::<SqlState>().unwrap().as_str(), good);
        }
        for bad in ["00000", "01004", "02000", "38e00", "38E0", "38E000", "", "38É0", "38 00"] {
            assert_eq!(bad.parse::<SqlState>().unwrap_err().state, SqlState::INVALID_SQLSTATE);
        }
    }

    #[test]
    fn text_that_only_resembles_a_marker_is_passed_over() {
        let found = SqlError::find("no SQLSTATE here; SQLSTATE 75001: late").unwrap();
        assert_eq!(found.to_string(), "SQLSTATE 75001: late");
        assert_eq!(SqlError::find("SQLSTATE 38É00: x"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_marker_survives_wrapping(
            prefix in "[^S]*",
            state in "[1-9A-Z][0-9A-Z]{4}",
            message in "(SQLSTATE 38E00: )?.*",
        ) {
            let error = SqlError::new(state.parse().unwrap(), message);
            prop_assert_eq!(SqlError::find(&format!("{prefix}{error}")), Some(error));
        }

        #[test]
        fn any_text_can_be_searched(text in "(SQLSTATE |.|: ){0,20}") {
            if let Some(found) = SqlError::find(&text) {
                prop_assert!(text.ends_with(&found.to_string()));
            }
        }
    }
}
