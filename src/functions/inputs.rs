//! Functions that give a script its parameters and the bounds of its chunk.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{Answer, Scalar, Session, Type};
use crate::end::{Job, SqlError, SqlState, lock};

/// The parameters of a job, kept among its locals.
#[derive(Default)]
pub(crate) struct Params(Mutex<BTreeMap<String, String>>);

impl Params {
    pub fn set(job: &Job, params: BTreeMap<String, String>) {
        *lock(&job.local::<Self>().0) = params;
    }

    #[cfg(feature = "distributed")]
    pub fn all(job: &Job) -> BTreeMap<String, String> {
        lock(&job.local::<Self>().0).clone()
    }

    pub fn get(job: &Job, name: &str) -> Option<String> {
        lock(&job.local::<Self>().0).get(name).cloned()
    }
}

pub(super) static JOB_PARAM: Scalar =
    Scalar::new("job_param", 1..=2, Type::Text, |session, args| {
        let name = args[0].required_text("the parameter's name")?;
        match (Params::get(session.job(), &name), args.get(1)) {
            (Some(value), _) => Ok(value.into()),
            (None, Some(default)) => Ok(default.text().map(|text| text.into_owned()).into()),
            (None, None) => Err(SqlError::invalid(format!(
                "the job has no parameter '{}'",
                name.escape_debug()
            ))),
        }
    });

pub(super) static JOB_CHUNK_FIRST: Scalar =
    Scalar::new("job_chunk_first", 0..=0, Type::Any, |session, _| chunk_bound(session, 0));

pub(super) static JOB_CHUNK_LAST: Scalar =
    Scalar::new("job_chunk_last", 0..=0, Type::Any, |session, _| chunk_bound(session, 1));

fn chunk_bound(session: &Session, index: usize) -> Answer {
    session.chunk_bound(index).ok_or_else(|| {
        SqlError::new(
            SqlState::WRONG_STATE,
            "no chunk is in hand: the statement needs a `-- jobend: chunk` line",
        )
    })
}
