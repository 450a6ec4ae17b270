//! The guard, which stops a DataFusion plan when its job ends.
//!
//! Dropping a plan's stream cancels only those tasks that yield, and a join or a window can compute
//! for minutes without yielding. So a [`Statement`] is checked in three kinds of place:
//!
//! - **Between operators.** Each is wrapped in a [`GuardExec`], which neither EXPLAIN nor
//!   downcasting sees, and whose stream checks around every batch.
//! - **Inside operators** that loop without producing batches. The wrapper runs a copy that has
//!   checks in the expressions, accumulators and spill files that the loop calls ([`operators`]).
//! - **At the exit**, where rows leave the plan for the caller or a writer ([`exit`]). An end wakes
//!   it, and it fails at once, whatever the operators below are doing.
//!
//! Nothing at or above a writer is stopped, so a write that commits is reported as done.

mod exec;
mod exit;
mod expr;
mod filtered_window;
mod operators;
mod planner;
mod spill;
mod stream;
mod window;
mod write;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::functions::{Session, Statement};
use exec::{GuardExec, Role};
pub(super) use planner::Planner;

type Plan = Arc<dyn ExecutionPlan>;

/// Something that an operator calls in its inner loop, with a check added.
#[derive(Debug)]
struct Checking<T> {
    inner: T,
    statement: Arc<Statement>,
}

impl<T> Checking<T> {
    fn new(inner: T, statement: &Arc<Statement>) -> Self {
        Self { inner, statement: statement.clone() }
    }
}

/// A read of no more rows than this is still answered while an end is pending.
const SHORT_READ_ROWS: usize = 1000;

/// Makes a finished physical plan stop with `38E00` when the job of `session` ends.
///
/// [`attach`](super::attach) does this for every plan of a context. Call it yourself for a plan
/// that was built, deserialized or rewritten elsewhere; it replaces any guard that the plan had.
/// A session whose guard is off gets the plan back as it is.
/// The result displays, downcasts and serializes as the plan itself does.
pub fn guard(
    plan: Arc<dyn ExecutionPlan>,
    session: &Arc<Session>,
) -> Result<Arc<dyn ExecutionPlan>> {
    guard_statement(plan, session, false)
}

/// `writes` tells of a writer that may be a provider's own operator, and no [`DataSinkExec`].
fn guard_statement(plan: Plan, session: &Arc<Session>, writes: bool) -> Result<Plan> {
    if !session.is_guarded() {
        return Ok(plan);
    }
    let has_sink = holds_sink(&plan);
    let is_short =
        !writes && !has_sink && rows_in_memory(&plan).is_some_and(|rows| rows <= SHORT_READ_ROWS);
    let statement = Arc::new(Statement::new(session, is_short));
    if has_sink {
        wrap_writer(plan, &statement, &holds_sink)
    } else if writes {
        // Whatever passes on the count of rows written may run after the commit.
        let count = plan.schema();
        wrap_writer(plan, &statement, &|node| node.schema() == count)
    } else {
        wrap_exit(plan, &statement)
    }
}

fn wrap_writer(
    plan: Plan,
    statement: &Arc<Statement>,
    may_commit: &dyn Fn(&Plan) -> bool,
) -> Result<Plan> {
    wrap(plan, statement, Role::Writer, |child| {
        if may_commit(&child) {
            wrap_writer(child, statement, may_commit)
        } else {
            wrap_exit(child, statement)
        }
    })
}

fn wrap_exit(plan: Plan, statement: &Arc<Statement>) -> Result<Plan> {
    // An operator that holds back its output, or builds a hash table, has stretches that no check
    // can enter. DataFusion itself gives each of several partitions a task.
    let gathers = |node: &Plan| {
        node.pipeline_behavior() != EmissionType::Incremental || node.is::<HashJoinExec>()
    };
    let detached = !statement.is_short()
        && plan.output_partitioning().partition_count() == 1
        && plan.exists(|node| Ok(gathers(node)))?;
    let in_rounds = plan.is::<RecursiveQueryExec>();
    wrap(plan, statement, Role::Exit { detached }, |child| wrap_inner(child, statement, in_rounds))
}

/// What is `in_rounds` is built anew for each round of a recursive query, which may be of one row.
/// There even a wrapper shows, so operators that only pass batches on go without.
fn wrap_inner(plan: Plan, statement: &Arc<Statement>, in_rounds: bool) -> Result<Plan> {
    let role = if in_rounds && only_passes_on(&plan) { Role::Relay } else { Role::Inner };
    let in_rounds = in_rounds || plan.is::<RecursiveQueryExec>();
    wrap(plan, statement, role, |child| wrap_inner(child, statement, in_rounds))
}

fn only_passes_on(plan: &Plan) -> bool {
    plan.is::<WorkTableExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
}

fn wrap(
    plan: Plan,
    statement: &Arc<Statement>,
    role: Role,
    wrap_child: impl Fn(Plan) -> Result<Plan>,
) -> Result<Plan> {
    let plan = GuardExec::strip(plan);
    // What is below runs on a worker, which guards it with a session of its own.
    #[cfg(feature = "distributed")]
    if datafusion_distributed::NetworkBoundaryExt::is_network_boundary(plan.as_ref()) {
        return GuardExec::wrap(plan, statement, role);
    }
    let plan = plan.map_children(|child| wrap_child(child).map(Transformed::yes))?.data;
    GuardExec::wrap(plan, statement, role)
}

fn holds_sink(plan: &Plan) -> bool {
    plan.is::<DataSinkExec>() || plan.children().into_iter().any(holds_sink)
}

/// The product of the sizes of a plan's inputs, if all are in memory and none is unnested.
fn rows_in_memory(plan: &Plan) -> Option<usize> {
    if let Some(scan) = plan.downcast_ref::<DataSourceExec>() {
        let batches = scan.data_source().downcast_ref::<MemorySourceConfig>()?.partitions();
        return Some(batches.iter().flatten().map(|batch| batch.num_rows()).sum::<usize>().max(1));
    }
    if plan.is::<PlaceholderRowExec>() || plan.is::<EmptyExec>() || plan.is::<ExplainExec>() {
        return Some(1);
    }
    let children = plan.children();
    if children.is_empty() || plan.is::<UnnestExec>() {
        return None;
    }
    children.into_iter().try_fold(1, |rows: usize, child| rows.checked_mul(rows_in_memory(child)?))
}

/// `TaskContext` has no `clone`.
fn with_runtime(context: &TaskContext, runtime: RuntimeEnv) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone(),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        Arc::new(runtime),
    ))
}
