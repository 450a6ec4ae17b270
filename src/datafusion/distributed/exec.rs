//! Runs a distributed plan under leases, and tells a lost worker from a failed query.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::{DistributedExec, DistributedExt, WorkerResolver};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tonic::codegen::http::{HeaderMap, HeaderValue};
use url::Url;

use super::lease::{Cluster, Leases};
use super::wire::LEASE_HEADER;
use crate::datafusion::output::Transient;
use crate::{Session, SqlError, SqlState};

pub(super) struct Urls(pub Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

#[derive(Clone, Debug)]
pub(super) struct LeasedExec {
    plan: Arc<dyn ExecutionPlan>,
    cluster: Arc<Cluster>,
    session: Arc<Session>,
}

impl LeasedExec {
    pub fn new(
        plan: Arc<dyn ExecutionPlan>,
        cluster: &Arc<Cluster>,
        session: &Arc<Session>,
    ) -> Self {
        Self { plan, cluster: Arc::clone(cluster), session: Arc::clone(session) }
    }

    async fn start(
        self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let options = task.session_config().options();
        let leases = self.cluster.lease(self.session.job(), options).await?;
        let is_analyzed = !self.plan.is::<DistributedExec>();
        let rows = self.plan.execute(partition, Arc::new(under(&leases, &task, is_analyzed)?))?;
        Ok(stream::try_unfold((rows, leases, self.session), |(mut rows, leases, session)| async {
            match rows.next().await {
                Some(Ok(batch)) => Ok(Some((batch, (rows, leases, session)))),
                last => {
                    drop(rows);
                    conclude(last.and_then(Result::err), leases, &session).await.map(|()| None)
                }
            }
        }))
    }
}

/// The statement's outcome, once its rows have ended or failed.
async fn conclude(error: Option<DataFusionError>, leases: Leases, session: &Session) -> Result<()> {
    let raised = error.as_ref().and_then(|error| SqlError::of(error));
    if let Some(raised) = raised.filter(|raised| raised.state != SqlState::JOB_ENDED) {
        session.note_failure(raised.state);
        return Err(raised.into());
    }
    // Asked after a success too: the rows of a worker that was stopped or lost are not trusted.
    let outcome = leases.release().await;
    if let Some(loss) = outcome.loss {
        let lost = Transient(SqlError::new(SqlState::CONNECTION_FAILURE, loss));
        return Err(DataFusionError::External(Box::new(lost)));
    }
    if outcome.told_of_end {
        session.disclose_ending();
    }
    error.map_or(Ok(()), Err)
}

/// A context whose tasks go to the workers that granted `leases`, and name them.
fn under(leases: &Leases, task: &TaskContext, is_analyzed: bool) -> Result<TaskContext> {
    let id = HeaderValue::try_from(&leases.id).map_err(|error| exec_datafusion_err!("{error}"))?;
    let mut headers = HeaderMap::new();
    headers.insert(LEASE_HEADER, id);
    let config =
        task.session_config().clone().with_distributed_worker_resolver(Urls(leases.urls()));
    Ok(TaskContext::new(
        task.task_id(),
        task.session_id(),
        config
            .with_distributed_passthrough_headers(headers)?
            .with_distributed_metrics_collection(is_analyzed)?,
        task.scalar_functions().clone(),
        task.higher_order_functions().clone(),
        task.aggregate_functions().clone(),
        task.window_functions().clone(),
        task.runtime_env(),
    ))
}

impl DisplayAs for LeasedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LeasedExec: workers={}", self.cluster.urls.len())
    }
}

impl ExecutionPlan for LeasedExec {
    fn name(&self) -> &'static str {
        "LeasedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.plan.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.plan]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan =
            children.pop().ok_or_else(|| exec_datafusion_err!("LeasedExec needs a child"))?;
        Ok(Arc::new(Self::new(plan, &self.cluster, &self.session)))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = stream::once(self.clone().start(partition, task)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
