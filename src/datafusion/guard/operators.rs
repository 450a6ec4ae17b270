//! Puts checks inside the operators that can work for long between two batches.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinType, Result};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{LexOrdering, Partitioning};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, PhysicalGroupBy};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};

use super::expr::{Checked, may_be_slow};
use super::{Plan, Statement, window};

/// A copy of `plan` that gives the same rows and checks as it works, if it needs one.
pub(super) fn with_checks(plan: &Plan, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    let checked = if let Some(join) = plan.downcast_ref() {
        hash_join(join, statement)?
    } else if let Some(join) = plan.downcast_ref() {
        nested_loop_join(join, statement)?
    } else if let Some(join) = plan.downcast_ref() {
        merge_join(join, statement)
    } else if let Some(sorting) = plan.downcast_ref() {
        sort(sorting, statement)?
    } else if let Some(grouping) = plan.downcast_ref() {
        aggregate(grouping, statement)?
    } else if let Some(filtering) = plan.downcast_ref() {
        filter(filtering, statement)?
    } else if let Some(projecting) = plan.downcast_ref() {
        projection(projecting, statement)?
    } else if let Some(source) = plan.downcast_ref() {
        scan(source, statement)?
    } else {
        window::with_checks(plan, statement)?
    };
    let partitions = |plan: &Plan| plan.output_partitioning().partition_count();
    Ok(checked.filter(|it| it.schema() == plan.schema() && partitions(it) == partitions(plan)))
}

/// A join evaluates its filter for every batch of candidate pairs, whether or not any passes.
fn join_filter(
    filter: Option<&JoinFilter>,
    join_type: JoinType,
    statement: &Arc<Statement>,
) -> Option<JoinFilter> {
    let filter = match filter {
        Some(filter) => filter.clone(),
        // These give a row for each pair, so they come back to the guard by themselves.
        None if join_type == JoinType::Inner || join_type.is_outer() => return None,
        None => JoinFilter::new(lit(true), Vec::new(), Schema::empty().into()),
    };
    let checked = Checked::wrap(filter.expression(), statement);
    Some(JoinFilter::new(checked, filter.column_indices().to_vec(), filter.schema().clone()))
}

fn hash_join(join: &HashJoinExec, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    let filter = join_filter(join.filter(), join.join_type, statement);
    let mut checked = join.builder().with_filter(filter).build()?;
    // The build side's key is evaluated batch by batch as the table is filled. Over ranges, the
    // dynamic filter is used only if that key is still the one that the ranges name.
    if !matches!(join.left.output_partitioning(), Partitioning::Range(_))
        && let Some((key, _)) = checked.on.first_mut()
    {
        *key = Checked::wrap(key, statement);
    }
    Ok(Some(Arc::new(checked)))
}

fn nested_loop_join(join: &NestedLoopJoinExec, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    let filter = join_filter(join.filter(), *join.join_type(), statement);
    if filter.is_none() {
        return Ok(None);
    }
    Ok(Some(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(filter).build()?)))
}

/// Without a filter, a merge join's work is linear in its input and output.
fn merge_join(join: &SortMergeJoinExec, statement: &Arc<Statement>) -> Option<Plan> {
    let mut checked = join.clone();
    checked.filter = join_filter(Some(join.filter.as_ref()?), join.join_type, statement);
    Some(Arc::new(checked))
}

/// A sort evaluates its keys for each run that it sorts or merges.
fn sort(sort: &SortExec, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    // A top-k works a batch at a time, and sorted input is only passed through.
    if sort.fetch().is_some()
        || sort.input().equivalence_properties().ordering_satisfy(sort.expr().clone())?
    {
        return Ok(None);
    }
    let mut keys = sort.expr().to_vec();
    for (position, key) in keys.iter_mut().enumerate() {
        let wrap = if position == 0 { Checked::wrap } else { Checked::wrap_if_slow };
        key.expr = wrap(&key.expr, statement);
    }
    Ok(LexOrdering::new(keys).map(|keys| {
        let checked = SortExec::new(keys, sort.input().clone());
        Arc::new(checked.with_preserve_partitioning(sort.preserve_partitioning())) as Plan
    }))
}

fn aggregate(aggregate: &AggregateExec, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    let (groups, calls) = (aggregate.group_expr(), aggregate.aggr_expr());
    // Grouping that relies on its input's order must still know its keys.
    let slow_keys = *aggregate.input_order_mode() == InputOrderMode::Linear
        && groups.expr().iter().any(|(key, _)| may_be_slow(key));
    let slow_calls = calls.iter().any(|call| call.expressions().iter().any(may_be_slow));
    if aggregate.mode().input_mode() != AggregateInputMode::Raw || !(slow_keys || slow_calls) {
        return Ok(None);
    }
    let calls = calls.iter().map(|call| {
        let arguments = call.expressions();
        let arguments = arguments.iter().map(|it| Checked::wrap_if_slow(it, statement)).collect();
        // The copy of an ordered call would forget that it was reversed.
        let can_copy = call.order_bys().is_empty() && !call.is_reversed();
        let checked = can_copy.then(|| call.with_new_expressions(arguments, Vec::new())).flatten();
        checked.map_or_else(|| call.clone(), Arc::new)
    });
    let calls: Vec<_> = calls.collect();
    if !slow_keys || calls.iter().any(|call| !call.order_bys().is_empty()) {
        return Ok(Some(Arc::new(aggregate.with_new_aggr_exprs(calls))));
    }
    let keys = groups.expr().iter();
    let groups = PhysicalGroupBy::new(
        keys.map(|(key, name)| (Checked::wrap_if_slow(key, statement), name.clone())).collect(),
        groups.null_expr().to_vec(),
        groups.groups().to_vec(),
        groups.has_grouping_set(),
    );
    let checked = AggregateExec::try_new(
        *aggregate.mode(),
        groups,
        calls,
        aggregate.filter_expr().to_vec(),
        aggregate.input().clone(),
        aggregate.input_schema(),
    )?;
    Ok(Some(Arc::new(checked.with_limit_options(aggregate.limit_options()))))
}

fn filter(filter: &FilterExec, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    if !may_be_slow(filter.predicate()) {
        return Ok(None);
    }
    let predicate = Checked::wrap(filter.predicate(), statement);
    Ok(Some(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?)))
}

fn projection(projection: &ProjectionExec, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    if !projection.expr().iter().any(|column| may_be_slow(&column.expr)) {
        return Ok(None);
    }
    let columns = projection.expr().iter().map(|ProjectionExpr { expr, alias }| {
        ProjectionExpr::new(Checked::wrap_if_slow(expr, statement), alias)
    });
    let (input, schema) = (projection.input().clone(), projection.schema());
    Ok(Some(Arc::new(ProjectionExec::try_new_with_schema_metadata(columns, input, &schema)?)))
}

/// A file scan evaluates the projection that was pushed into it. That cannot be replaced, but one
/// that wraps its slow columns can be pushed in after it.
fn scan(scan: &DataSourceExec, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    let files = scan.data_source().downcast_ref::<FileScanConfig>();
    let pushed = files.and_then(|files| files.file_source().projection());
    let Some(pushed) = pushed.filter(|it| it.iter().any(|column| may_be_slow(&column.expr))) else {
        return Ok(None);
    };
    let columns = pushed.iter().enumerate().map(|(index, ProjectionExpr { expr, alias })| {
        let column = Arc::new(Column::new(alias, index));
        let column = if may_be_slow(expr) { Checked::paced(column, statement) } else { column };
        ProjectionExpr::new(column, alias)
    });
    let source = scan.data_source().try_swapping_with_projection(&ProjectionExprs::new(columns))?;
    Ok(source.map(|source| Arc::new(scan.clone().with_data_source(source)) as Plan))
}
