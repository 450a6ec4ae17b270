//! The threads, memory limit and workers of a run's session.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::datafusion::output::Spill;
use crate::script::{Error, Options};
use crate::{Job, Session};

pub(super) struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
    _spill: Option<Spill>,
}

impl Threads {
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.handle.block_on(work)
    }

    /// A panic in DataFusion fails the step like any other error.
    pub fn run<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let outcome = self.block_on(AssertUnwindSafe(work).catch_unwind());
        outcome.unwrap_or_else(|_| Err(Error::failed("DataFusion panicked")))
    }
}

impl Drop for Threads {
    /// An operator that cannot be interrupted must not hold up the exit.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub(super) fn start(
    options: &Options,
    job: &Job,
) -> Result<(Threads, SessionContext, Arc<Session>), Error> {
    let runtime = Builder::new_multi_thread().enable_all().build();
    let runtime =
        runtime.map_err(|cause| Error::failed(format!("cannot start threads: {cause}")))?;
    let spill = match (Spill::new(std::env::temp_dir()), options.memory_limit) {
        (Err(cause), Some(_)) => {
            return Err(Error::refused(format!(
                "cannot spill, so set TMPDIR to a folder: {cause}"
            )));
        }
        // Without a limit nothing spills, and a read-only system will do.
        (spill, _) => spill.ok(),
    };
    let environment = spill
        .as_ref()
        .map_or_else(RuntimeEnvBuilder::new, |spill| spill.runtime(options.memory_limit));
    let environment = environment.with_object_list_cache_limit(0).build_arc()?;
    let threads =
        Threads { handle: runtime.handle().clone(), runtime: Some(runtime), _spill: spill };

    let mut config = SessionConfig::new().with_information_schema(true);
    if let Some(limit) = options.memory_limit {
        // A Parquet writer holds a whole row group, and a table keeps the options that it was made with.
        let parquet = &mut config.options_mut().execution.parquet;
        parquet.allow_single_file_parallelism = false;
        parquet.max_row_group_size = parquet.max_row_group_size.min(limit / 4096);
    }
    let ctx = SessionContext::new_with_config_rt(config, environment);
    let session = threads.run(attach(&ctx, options, job))?;
    // Under a quiesce the step in hand finishes, and it is the runner that refuses the next.
    session.set_in_transaction(true);
    Ok((threads, ctx, session))
}

#[cfg_attr(not(feature = "distributed"), expect(unused_variables))]
async fn attach(ctx: &SessionContext, options: &Options, job: &Job) -> Result<Arc<Session>, Error> {
    #[cfg(feature = "distributed")]
    if let Some(cluster) = &options.cluster {
        // A wrong token or address shows before anything runs.
        let defaults = Default::default();
        let leased = tokio::select! {
            leased = cluster.lease(job, &defaults) => leased,
            end = job.stopped() => Err(end.error()),
        };
        return match leased {
            Ok(_) => Ok(Arc::clone(cluster).attach(ctx, job)?),
            Err(error) if error.state == crate::SqlState::REJECTED => {
                Err(Error::refused(error.message))
            }
            Err(error) => Err(error.into()),
        };
    }
    Ok(crate::datafusion::attach(ctx, job)?)
}
