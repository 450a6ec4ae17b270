//! jobend for DataFusion: the SQL functions, and the guard that stops unmodified queries.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use jobend::{Job, SqlError, SqlState};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let (context, job) = (SessionContext::new(), Job::new());
//! jobend::datafusion::attach(&context, &job)?;
//!
//! job.set_time_limit(Some(std::time::Duration::from_millis(100)));
//! let endless = context.sql("SELECT max(value) FROM range(9000000000000000000)").await?;
//! let error = endless.collect().await.unwrap_err();
//! assert_eq!(SqlError::of(&error).unwrap().state, SqlState::JOB_ENDED);
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "distributed")]
pub mod distributed;
mod guard;
pub mod output;
mod search;
mod udf;

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;

pub use guard::guard;

use crate::{Job, Session, SqlError};

/// Adds the SQL functions and the guard to `context`, for the job that is this process.
///
/// It installs no signal handler: call [`Job::listen`] for that.
pub fn register(context: &SessionContext) -> Result<Arc<Session>> {
    attach(context, Job::process()?)
}

/// Adds the SQL functions and the guard to `context`, for `job` in place of any earlier one.
///
/// The guard wraps the context's query planner, so call this after setting one of your own.
/// Statements prepared earlier are forgotten.
pub fn attach(context: &SessionContext, job: &Job) -> Result<Arc<Session>> {
    attach_session(context, Arc::new(Session::new(job)))
}

fn attach_session(context: &SessionContext, session: Arc<Session>) -> Result<Arc<Session>> {
    let shared = context.state_ref();
    let mut state = shared.write();
    udf::add_to(&mut state, &session)?;
    let planner = guard::Planner::around(&mut state, &session);
    *state = udf::with_rules(&state)
        .with_session_id(state.session_id().to_owned())
        .with_query_planner(planner)
        .build();
    Ok(session)
}

/// Adds the scalar functions alone to any registry.
///
/// Nothing is stopped unless its SQL asks, or its plan is passed to [`guard`] with the session
/// that this returns.
pub fn register_all(registry: &mut dyn FunctionRegistry, job: &Job) -> Result<Arc<Session>> {
    let session = Arc::new(Session::new(job));
    udf::add_scalars(registry, &session)?;
    udf::add_rewrite(registry)?;
    Ok(session)
}

impl From<SqlError> for DataFusionError {
    fn from(error: SqlError) -> Self {
        Self::External(Box::new(error))
    }
}
