//! Functions that ask whether the job is ending.

use std::borrow::Cow;

use super::{Answer, Scalar, Session, Type, Value};
use crate::end::{Mode, SqlError};

/// SQLite's own limit in older hosts.
const ANY_NUMBER: usize = 127;

pub(super) static IS_JOB_ENDING: Scalar = Scalar {
    name: "is_job_ending",
    arity: 0..=0,
    returns: Type::Boolean,
    innocuous: true,
    when_quiet: Some(Value::Boolean(false)),
    call: |session, _| Ok(is_ending(session)?.into()),
};

pub(super) static IS_JOB_END: Scalar = Scalar {
    name: "isjobend",
    arity: 0..=0,
    returns: Type::Text,
    innocuous: true,
    when_quiet: Some(Value::Text(Cow::Borrowed("0"))),
    call: |session, _| Ok(if is_ending(session)? { "1" } else { "0" }.into()),
};

pub(super) static CHECK_JOB_END: Scalar = Scalar {
    name: "check_job_end",
    arity: 0..=ANY_NUMBER,
    returns: Type::Boolean,
    innocuous: true,
    when_quiet: Some(Value::Boolean(true)),
    call: |session, _| {
        listen_if_first(session)?;
        if session.binding_mode() >= Some(Mode::Controlled) {
            return Err(session.stop_error());
        }
        Ok(true.into())
    },
};

pub(super) static JOB_END_REASON: Scalar =
    Scalar::new("job_end_reason", 0..=0, Type::Text, |session, _| {
        Ok(session.disclose_end().map(|end| end.reason.as_str()).into())
    });

pub(super) static JOB_END_MODE: Scalar =
    Scalar::new("job_end_mode", 0..=0, Type::Text, |session, _| {
        Ok(session.disclose_end().map(|end| end.mode.as_str()).into())
    });

pub(super) static JOB_SECONDS_LEFT: Scalar =
    Scalar::new("job_seconds_left", 0..=0, Type::Real, |session, _| {
        Ok(session.disclose_end().map(|end| end.time_left().as_secs_f64()).into())
    });

pub(super) static JOB_SLEEP: Scalar = Scalar::new("job_sleep", 1..=1, Type::Boolean, sleep);

fn sleep(session: &Session, args: &[Value<'_>]) -> Answer {
    let duration = args[0].duration("the time to sleep")?;
    listen_if_first(session)?;
    let woken = session.job().wait_timeout(duration).is_some() && session.disclose_ending();
    Ok((!woken).into())
}

fn is_ending(session: &Session) -> Result<bool, SqlError> {
    listen_if_first(session)?;
    Ok(session.disclose_ending())
}

/// A host that asks about ends has shown that it handles them.
fn listen_if_first(session: &Session) -> Result<(), SqlError> {
    if session.job().listens_when_asked() { session.job().listen() } else { Ok(()) }
}
