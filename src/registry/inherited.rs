//! Settings that a job takes from the environment, where the job that started it has put them.

use super::alive::Token;
use super::{Error, Level, Result};

/// Tells a child which run started it.
pub(crate) const RUN_VARIABLE: &str = "JOBEND_RUN";

/// The number and the bell of the run that started this process.
pub(super) fn parent() -> Option<(i64, Token)> {
    let text = std::env::var(RUN_VARIABLE).ok()?;
    let (run, bell) = text.split_once(':')?;
    run.parse().ok().zip(bell.parse().ok())
}

pub(crate) fn log_level() -> Result<Option<Level>> {
    parsed("JOBEND_LOG_LEVEL", Level::parse)
}

pub(crate) fn max_warnings() -> Result<Option<u64>> {
    count("JOBEND_MAX_WARNINGS")
}

pub(crate) fn count(name: &str) -> Result<Option<u64>> {
    parsed(name, |text| text.trim().parse().map_err(|_| format!("{text:?} is no whole number")))
}

fn parsed<T>(name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    crate::end::variable(name)
        .map(|text| parse(&text).map_err(|why| Error::Invalid(format!("{name}: {why}"))))
        .transpose()
}
