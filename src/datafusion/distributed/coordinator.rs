//! Plans a session's statements for its workers, where they can run there.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session as State;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{
    DistributedExec, DistributedExt, MaybeEncoded, SessionStateBuilderExt,
};

use super::exec::{LeasedExec, Urls};
use super::portable::needs_this_process;
use super::{Access, Cluster};
use crate::datafusion::output::reads_staged_files;
use crate::{Job, Session};

/// As [`attach`](crate::datafusion::attach), and runs the session's queries on the `workers`,
/// each given as `HOST:PORT`. They must see the same files under the same paths.
///
/// A query that loses a worker fails with SQLSTATE `08006`. Run it through
/// [`output`](crate::datafusion::output) to have it run again on the others.
pub fn attach(
    ctx: &SessionContext,
    job: &Job,
    workers: &[impl AsRef<str>],
    access: Access,
) -> Result<Arc<Session>> {
    Arc::new(Cluster::new(workers, &access)?).attach(ctx, job)
}

impl Cluster {
    pub(crate) fn attach(self: Arc<Self>, ctx: &SessionContext, job: &Job) -> Result<Arc<Session>> {
        let session = Arc::new(Session::new(job));
        let before = ctx.state();
        let local = Arc::clone(before.query_planner());
        let state = SessionStateBuilder::new_from_existing(before)
            .with_session_id(ctx.session_id())
            .with_distributed_worker_resolver(Urls(self.urls.clone()))
            .with_distributed_channel_resolver(self.data.clone())
            .with_distributed_planner()
            .with_query_planner(Arc::new(Planner {
                local,
                cluster: self,
                session: Arc::clone(&session),
            }));
        *ctx.state_ref().write() = state.build();
        crate::datafusion::attach_session(ctx, session)
    }
}

#[derive(Debug)]
struct Planner {
    local: Arc<dyn QueryPlanner + Send + Sync>,
    cluster: Arc<Cluster>,
    session: Arc<Session>,
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn State,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let local = self.local.create_physical_plan(plan, state).await?;
        if self.session.is_cleaning_up()
            || needs_this_process(plan)
            || reads_staged_files(plan, state.config())?
        {
            return Ok(local);
        }
        // A sink stays outside the lease, where the guard sees it and lets it report its outcome.
        match local.downcast_ref::<DataSinkExec>() {
            Some(sink) => {
                let input = self.distribute(Arc::clone(sink.input()), plan, state).await?;
                replace_children_if_necessary(local, vec![input])
            }
            None => self.distribute(local, plan, state).await,
        }
    }
}

impl Planner {
    async fn distribute(
        &self,
        local: Arc<dyn ExecutionPlan>,
        plan: &LogicalPlan,
        state: &dyn State,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // The distributed planner is not public, but a builder gives one away.
        let mut builder = SessionStateBuilder::new()
            .with_query_planner(Arc::new(Planned(Arc::clone(&local))))
            .with_distributed_planner();
        let Some(planner) = builder.query_planner().take() else {
            return Ok(local);
        };
        let staged = planner.create_physical_plan(plan, state).await?;
        let sent = local.downcast_ref::<AnalyzeExec>().map_or(&local, AnalyzeExec::input);
        let can_be_sent =
            || MaybeEncoded::Decoded(Arc::clone(sent)).encode(&state.task_ctx()).is_ok();
        if !staged.exists(|node| Ok(node.is::<DistributedExec>()))? || !can_be_sent() {
            return Ok(local);
        }
        // Workers send each operator's metrics back, and only EXPLAIN ANALYZE can show them.
        let staged = match staged.children()[..] {
            [stages] if staged.is::<DistributedExec>() => {
                Arc::new(DistributedExec::new(Arc::clone(stages)))
            }
            _ => Arc::clone(&staged),
        };
        Ok(Arc::new(LeasedExec::new(staged, &self.cluster, &self.session)))
    }
}

/// Gives a plan that has been made already.
#[derive(Debug)]
struct Planned(Arc<dyn ExecutionPlan>);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(
        &self,
        _: &LogicalPlan,
        _: &dyn State,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::clone(&self.0))
    }
}
