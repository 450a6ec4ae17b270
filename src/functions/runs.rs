//! Functions that make a job a run, speak for it, and wait for others.

use std::path::Path;
use std::time::{Duration, Instant};

use super::{Answer, Scalar, Session, Type, Value};
use crate::end::{Job, SqlError, SqlState, duration};
use crate::registry::journal::Journal;
use crate::registry::{Error, Level, Registry, Which, host};

/// No portable call announces a new file, least of all on a network file system.
const LONGEST_FILE_POLL: Duration = Duration::from_millis(250);

pub(super) static JOB_BEGIN: Scalar =
    Scalar::new("job_begin", 1..=2, Type::Integer, |session, args| {
        let (job, name) = (session.job(), args[0].required_text("the job's name")?);
        if job.listens_when_asked() {
            job.listen()?;
        }
        let subsystem = args.get(1).and_then(Value::text);
        Ok(host::begin(job, &name, subsystem.as_deref())
            .map_err(|error| explain(session, error))?
            .into())
    });

pub(super) static JOB_FINISH: Scalar =
    Scalar::new("job_finish", 0..=1, Type::Boolean, |session, args| {
        let how = match args.first() {
            None | Some(Value::Null) => None,
            Some(&Value::Integer(code)) => Some(Err(code
                .try_into()
                .map_err(|_| SqlError::invalid(format!("{code} is no exit code")))?)),
            Some(state) => {
                Some(Ok(state.required_text("the status")?.parse().map_err(SqlError::invalid)?))
            }
        };
        Ok(host::finish(session.job(), how)?.into())
    });

pub(super) static JOB_LOG: Scalar =
    Scalar::new("job_log", 2..=3, Type::Boolean, |session, args| {
        let level =
            Level::parse(&args[0].required_text("the level")?).map_err(SqlError::invalid)?;
        let (job, text) = (session.job(), args[1].text().unwrap_or("NULL".into()));
        match other_run(job, args.get(2))? {
            Some((registry, run)) => registry.append_log(run, level, &text)?,
            None => Journal::of(job).log(job, level, &text),
        }
        Ok(true.into())
    });

pub(super) static JOB_SET_INFO: Scalar =
    Scalar::new("job_set_info", 2..=2, Type::Boolean, |session, args| {
        let value = match args[1] {
            Value::Boolean(value) => value.into(),
            Value::Integer(value) => value.into(),
            Value::Real(value) if value.is_finite() => value.into(),
            ref other => other.text().into(),
        };
        Journal::of(session.job()).set_info(&args[0].required_text("the key")?, value)?;
        Ok(true.into())
    });

pub(super) static WAIT_FOR_JOB: Scalar =
    Scalar::new("wait_for_job", 1..=2, Type::Text, |session, args| {
        let name = args[0].required_text("the job")?;
        let (job, timeout) = (session.job(), timeout(args.get(1))?);
        let (registry, run) = other_run(job, args.first())?
            .ok_or_else(|| SqlError::invalid("a job cannot wait for itself"))?;
        let waited = registry.wait_until(
            run,
            timeout,
            job,
            || session.binding_mode().is_some(),
            |run| run.state.is_final(),
        );
        match waited.map_err(|error| explain(session, error))?.state {
            state if state.is_final() => Ok(state.as_str().into()),
            state => Err(timed_out(timeout, &format!("job {name:?} is still {state}"))),
        }
    });

pub(super) static WAIT_FOR_FILE: Scalar =
    Scalar::new("wait_for_file", 1..=3, Type::Boolean, wait_for_file);

fn wait_for_file(session: &Session, args: &[Value<'_>]) -> Answer {
    let (path, timeout) = (args[0].required_text("the path")?, timeout(args.get(1))?);
    let wanted =
        match args.get(2).and_then(Value::text).map(|word| word.to_ascii_lowercase()).as_deref() {
            None | Some("present") => true,
            Some("absent") => false,
            Some(other) => {
                return Err(SqlError::invalid(format!(
                    "{other:?} is neither 'present' nor 'absent'"
                )));
            }
        };
    let alarm = crate::registry::Alarm::default();
    let (start, _subscription) = (Instant::now(), alarm.ring_on_end(session.job()));
    let exists = || {
        Path::new(&*path)
            .try_exists()
            .map_err(|error| SqlError::system(&format!("look for {path:?}"), error))
    };
    while exists()? != wanted {
        let left = timeout.unwrap_or(duration::LONGEST).saturating_sub(start.elapsed());
        if session.binding_mode().is_some() {
            return Err(session.stop_error());
        } else if left.is_zero() {
            return Err(timed_out(
                timeout,
                &format!("{path:?} is still {}", if wanted { "absent" } else { "there" }),
            ));
        }
        alarm.wait(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), LONGEST_FILE_POLL).min(left),
        );
    }
    Ok(true.into())
}

/// The registry of the job's run, or else the user's.
pub(super) fn registry_of(job: &Job) -> Result<Registry, Error> {
    Journal::of(job)
        .run()
        .map_or_else(|| Ok(Registry::from_env()?.for_job(job)), |(registry, _)| Ok(registry))
}

/// The run that a name or a run number stands for. `None` is this job.
pub(super) fn other_run(
    job: &Job,
    argument: Option<&Value<'_>>,
) -> Result<Option<(Registry, i64)>, Error> {
    let which = match argument.map(|argument| (argument, argument.text())) {
        Some((&Value::Integer(run), _)) => Which::Run(run),
        Some((_, Some(name))) if name != "*" => Which::Job(name.into()),
        _ => return Ok(None),
    };
    let registry = registry_of(job)?;
    let run = registry.run(&which)?.run;
    Ok(Journal::of(job).run().is_none_or(|(_, own)| own != run).then_some((registry, run)))
}

fn timeout(argument: Option<&Value<'_>>) -> Result<Option<Duration>, SqlError> {
    argument
        .filter(|value| **value != Value::Null)
        .map(|value| value.duration("the timeout"))
        .transpose()
}

fn timed_out(timeout: Option<Duration>, what: &str) -> SqlError {
    SqlError::new(
        SqlState::TIMEOUT,
        format!("{what} after {}", duration::format(timeout.unwrap_or_default())),
    )
}

fn explain(session: &Session, error: Error) -> SqlError {
    if matches!(error, Error::Ended) { session.stop_error() } else { error.into() }
}
