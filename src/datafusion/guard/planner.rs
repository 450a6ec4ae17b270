//! Guards each plan of a session, after every optimizer rule has had its turn.

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::{MemTable, provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{DmlStatement, Explain, LogicalPlan, WriteOp};
use futures::future::{Either, select};

use super::Plan;
use crate::Session;

#[derive(Debug)]
pub(in crate::datafusion) struct Planner {
    inner: Arc<dyn QueryPlanner + Send + Sync>,
    session: Arc<Session>,
}

impl Planner {
    /// Wraps the planner of `state`, or takes the place of the wrapper that it has.
    pub fn around(state: &mut SessionState, session: &Arc<Session>) -> Arc<Self> {
        let current = state.query_planner();
        let earlier = state.config().get_extension::<Self>();
        let earlier = earlier.filter(|it| std::ptr::addr_eq(Arc::as_ptr(it), Arc::as_ptr(current)));
        let inner = earlier.as_ref().map_or(current, |earlier| &earlier.inner).clone();
        let planner = Arc::new(Self { inner, session: session.clone() });
        state.config_mut().set_extension(planner.clone());
        planner
    }

    /// Providers list files and read footers while a plan is made, which can take minutes.
    async fn unless_stopped(&self, planning: impl Future<Output = Result<Plan>>) -> Result<Plan> {
        match select(pin!(planning), self.session.job().stopped()).await {
            Either::Left((plan, _)) => plan,
            Either::Right(_) if self.session.must_stop() => Err(self.session.stop_error().into()),
            Either::Right((_, planning)) => planning.await,
        }
    }
}

/// A table in memory carries out a DELETE or an UPDATE even while EXPLAIN plans it, so an empty one
/// takes its place.
fn without_effect(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Explain(explain) = plan else { return Ok(None) };
    let LogicalPlan::Dml(write) = explain.plan.as_ref() else { return Ok(None) };
    let is_in_memory = source_as_provider(&write.target).is_ok_and(|it| it.is::<MemTable>());
    if !is_in_memory || !matches!(write.op, WriteOp::Delete | WriteOp::Update) {
        return Ok(None);
    }
    let empty = MemTable::try_new(write.target.schema(), vec![Vec::new()])?;
    let write = DmlStatement { target: provider_as_source(Arc::new(empty)), ..write.clone() };
    Ok(Some(LogicalPlan::Explain(Explain {
        plan: LogicalPlan::Dml(write).into(),
        ..explain.clone()
    })))
}

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        state: &dyn catalog::Session,
    ) -> Result<Plan> {
        let statement = match logical {
            LogicalPlan::Analyze(analyze) => analyze.input.as_ref(),
            other => other,
        };
        // Some providers carry out a DELETE or an UPDATE while it is planned.
        let (writes, may_write_now) = match statement {
            LogicalPlan::Dml(dml) => (true, !matches!(dml.op, WriteOp::Insert(_))),
            LogicalPlan::Copy(_) => (true, false),
            _ => (false, false),
        };
        if writes && self.session.refuses_new_work() {
            return Err(self.session.stop_error().into());
        }
        let scans = logical.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(_))))?;
        let checked = match without_effect(logical)? {
            None => super::filtered_window::with_checks(logical, &self.session)?,
            explained => explained,
        };
        let planning = self.inner.create_physical_plan(checked.as_ref().unwrap_or(logical), state);
        // Under an end that is pending already, only the plan can tell whether a read is short.
        let plan = if scans && !may_write_now && !self.session.must_stop() {
            self.unless_stopped(planning).await?
        } else {
            planning.await?
        };
        super::guard_statement(plan, &self.session, writes)
    }
}
