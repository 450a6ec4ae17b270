//! Functions that fail a statement with a SQLSTATE.

use super::{Scalar, Type, Value};
use crate::end::{SqlError, SqlState};

pub(super) static RAISE_ERROR: Scalar = Scalar::new("raise_error", 1..=2, Type::Any, |_, args| {
    Err(match args {
        [state, message] => error(parse_state(state)?, message),
        _ => error(SqlState::RAISED, &args[0]),
    })
})
.innocuous();

pub(crate) static RAISE_ERROR_IF: Scalar =
    Scalar::new("raise_error_if", 3..=3, Type::Boolean, |_, args| {
        if args[0].is_true()? {
            return Err(error(parse_state(&args[1])?, &args[2]));
        }
        Ok(true.into())
    })
    .innocuous();

pub(super) static JOB_SQLSTATE: Scalar =
    Scalar::new("job_sqlstate", 0..=0, Type::Text, |session, _| {
        Ok(session.last_sqlstate().map(|state| state.to_string()).into())
    });

fn parse_state(state: &Value<'_>) -> Result<SqlState, SqlError> {
    state.text().ok_or_else(|| SqlState::rejection("NULL"))?.parse()
}

fn error(state: SqlState, message: &Value<'_>) -> SqlError {
    SqlError::new(state, message.text().unwrap_or("(no message)".into()))
}
