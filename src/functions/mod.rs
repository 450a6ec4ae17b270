//! What each SQL function means, declared once for both engines.
//!
//! To add a function, declare a [`Scalar`] in the file of its topic, list it in [`SCALARS`], and
//! describe it in `docs/sql.md` and an `.slt` file. The engines need no change.

mod asking;
mod control;
mod inputs;
mod raising;
#[cfg(feature = "registry")]
mod runs;
mod session;
mod statement;
#[cfg(feature = "registry")]
mod tables;
mod value;

use std::ops::RangeInclusive;

use crate::end::SqlError;

pub(crate) use inputs::Params;
#[cfg(feature = "datafusion")]
pub(crate) use raising::RAISE_ERROR_IF;
pub use session::Session;
pub(crate) use statement::Statement;
pub(crate) use value::{Type, Value};

pub(crate) type Answer = Result<Value<'static>, SqlError>;

/// A scalar function. All are non-deterministic, and all take NULL arguments.
pub(crate) struct Scalar {
    pub name: &'static str,
    pub arity: RangeInclusive<usize>,
    pub returns: Type,
    /// Whether it may stand in a SQLite view or trigger.
    pub innocuous: bool,
    /// Set for a function that ignores its arguments and gives this answer while
    /// the job `is_quiet`, so that an engine can skip the call in its inner loop.
    pub when_quiet: Option<Value<'static>>,
    pub call: fn(&Session, &[Value<'_>]) -> Answer,
}

impl Scalar {
    pub const fn new(
        name: &'static str,
        arity: RangeInclusive<usize>,
        returns: Type,
        call: fn(&Session, &[Value<'_>]) -> Answer,
    ) -> Self {
        Self { name, arity, returns, innocuous: false, when_quiet: None, call }
    }

    const fn innocuous(mut self) -> Self {
        self.innocuous = true;
        self
    }

    /// Calls the function, and keeps the state of a failure for `job_sqlstate()`.
    pub fn invoke(&self, session: &Session, args: &[Value<'_>]) -> Answer {
        (self.call)(session, args).inspect_err(|error| session.note_failure(error.state))
    }
}

pub(crate) static SCALARS: &[&Scalar] = &[
    &asking::IS_JOB_ENDING,
    &asking::IS_JOB_END,
    &asking::CHECK_JOB_END,
    &asking::JOB_END_REASON,
    &asking::JOB_END_MODE,
    &asking::JOB_SECONDS_LEFT,
    &asking::JOB_SLEEP,
    &raising::RAISE_ERROR,
    &raising::RAISE_ERROR_IF,
    &raising::JOB_SQLSTATE,
    &control::JOB_LISTEN,
    &control::JOB_CLEANUP,
    &control::END_JOB,
    &control::JOB_CONFIG,
    &inputs::JOB_PARAM,
    &inputs::JOB_CHUNK_FIRST,
    &inputs::JOB_CHUNK_LAST,
    #[cfg(feature = "registry")]
    &runs::JOB_BEGIN,
    #[cfg(feature = "registry")]
    &runs::JOB_FINISH,
    #[cfg(feature = "registry")]
    &runs::JOB_LOG,
    #[cfg(feature = "registry")]
    &runs::JOB_SET_INFO,
    #[cfg(feature = "registry")]
    &runs::WAIT_FOR_JOB,
    #[cfg(feature = "registry")]
    &runs::WAIT_FOR_FILE,
];

/// A table function.
pub(crate) struct Table {
    pub name: &'static str,
    /// The arguments' names. Any may be left out, and then arrives as NULL.
    pub params: &'static [&'static str],
    pub columns: &'static [(&'static str, Type)],
    /// The columns on which a [`Filter`] saves work, best first.
    pub indexed: &'static [usize],
    pub rows: Scan,
}

type Scan = fn(&Session, &[Value<'_>], &[Filter]) -> Result<Rows, SqlError>;

/// A hint that only rows with one of `values` in `column` are wanted. The engine checks again.
pub(crate) struct Filter {
    pub column: usize,
    pub values: Vec<Value<'static>>,
}

pub(crate) type Rows = Box<dyn Iterator<Item = Result<Vec<Value<'static>>, SqlError>> + Send>;

#[cfg(feature = "registry")]
pub(crate) static TABLES: &[&Table] = &[
    &tables::JOB_INFO,
    &tables::JOBLOG_INFO,
    &tables::JOB_STEPS,
    &tables::JOB_RUNS,
    &tables::MISSED_RUNS,
];
#[cfg(not(feature = "registry"))]
pub(crate) static TABLES: &[&Table] = &[];
