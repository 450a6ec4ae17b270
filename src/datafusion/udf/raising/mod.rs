//! Keeps `raise_error` and `raise_error_if` from firing for rows that do not qualify.
//!
//! DataFusion takes expressions to be free of effects. It evaluates both sides of AND and OR for
//! whole batches, turns a boolean `CASE WHEN` or `coalesce` into those, and merges filters and
//! moves them below joins. It does keep two things as written: the branches of `CASE x WHEN`, and
//! a filter on a volatile column. So whatever can raise is restated in those terms.

mod lazy;
mod subquery;
mod values;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::expr_rewriter::{FunctionRewrite, NamePreserver};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Projection, WriteOp,
    ident, lit,
};
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};

use super::scalar::Udf;
use crate::datafusion::search::{any_expression, holds};
use lazy::{boolean, make_all_lazy, make_lazy, only_if};
pub(super) use subquery::CARRIERS;

pub(super) const NAME: &str = "jobend_keep_raises_conditional";

#[derive(Debug)]
pub(super) struct KeepRaisesConditional;

impl FunctionRewrite for KeepRaisesConditional {
    fn name(&self) -> &str {
        NAME
    }

    fn rewrite(&self, expr: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        match expr {
            // Seen alone, this may be the AND that holds a query's join conditions.
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => Ok(Transformed::no(expr)),
            _ => Ok(make_lazy(expr)),
        }
    }
}

impl AnalyzerRule for KeepRaisesConditional {
    fn name(&self) -> &str {
        NAME
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(restate_plan(plan)?.data)
    }
}

/// PREPARE optimizes a plan that has not been analyzed, and gives itself away by having no time.
impl OptimizerRule for KeepRaisesConditional {
    fn name(&self) -> &str {
        NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match config.query_execution_start_time() {
            None => restate_plan(plan),
            Some(_) => Ok(Transformed::no(plan)),
        }
    }
}

fn restate_plan(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !any_expression(&plan, |expr| unplaced(expr).is_some()) {
        return Ok(Transformed::no(plan));
    }
    // A table's provider evaluates the filters of these itself, on the table's own columns.
    let filters_must_stay = matches!(&plan, LogicalPlan::Dml(dml)
            if matches!(dml.op, WriteOp::Delete | WriteOp::Update));
    let plan = if filters_must_stay {
        plan
    } else {
        plan.transform_up_with_subqueries(subquery::defer_in)?.data
    };
    let restate = |node| restate(node, filters_must_stay).map(Transformed::yes);
    let plan = plan.transform_up_with_subqueries(restate)?.data;
    plan.transform_up_with_subqueries(|node| {
        node.map_expressions(|it| it.transform_up(mark_placed))
    })
}

fn unplaced(expr: &Expr) -> Option<&Udf> {
    let Expr::ScalarFunction(call) = expr else { return None };
    call.func.inner().downcast_ref::<Udf>().filter(|udf| is_raise(expr) && !udf.is_placed)
}

fn mark_placed(mut expr: Expr) -> Result<Transformed<Expr>> {
    if let (Some(placed), Expr::ScalarFunction(call)) =
        (unplaced(&expr).map(Udf::placed), &mut expr)
    {
        call.func = Arc::new(placed.into());
    }
    Ok(Transformed::yes(expr))
}

fn restate(node: LogicalPlan, filters_must_stay: bool) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::Filter(mut filter) if filters_must_stay => {
            filter.predicate = Condition::new(filter.predicate)?.in_order();
            Ok(LogicalPlan::Filter(filter))
        }
        LogicalPlan::Filter(filter) => check_last(filter),
        LogicalPlan::Join(mut join) => {
            let on = join.filter.map(Condition::new).transpose()?;
            join.filter = on.map(Condition::in_place);
            Ok(LogicalPlan::Join(join))
        }
        _ => match rewrite_expressions(node, make_all_lazy)?.data {
            LogicalPlan::Projection(projection) if !filters_must_stay => project_last(projection),
            LogicalPlan::Values(rows) => values::raise_when_run(rows),
            node => Ok(node),
        },
    }
}

/// The node's columns keep their names.
fn rewrite_expressions(
    node: LogicalPlan,
    rewrite: impl Fn(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let rewrite = |expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    // An alias around a ROLLUP would hide it.
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(rewrite),
        _ => rewrite(expr),
    })
}

fn is_call(expr: &Expr, names: &[&str]) -> bool {
    matches!(expr, Expr::ScalarFunction(call)
        if names.contains(&call.name()) && call.func.inner().is::<Udf>())
}

fn is_raise(expr: &Expr) -> bool {
    is_call(expr, &["raise_error", "raise_error_if", subquery::RAISE_FAULT.name])
}

fn raises(expr: &Expr) -> bool {
    holds(expr, is_raise)
}

/// The terms of a WHERE or ON: those that select rows, and those that check the rows selected.
struct Condition {
    selection: Option<Expr>,
    check: Option<Expr>,
}

impl Condition {
    fn new(condition: Expr) -> Result<Self> {
        // A term that only polls for an end is about no row, and does best deep in the plan.
        let polls = |term: &Expr| {
            holds(term, |it| is_call(it, &["is_job_ending", "isjobend"])) && !term.any_column_refs()
        };
        let (mut selections, mut checks) = (Vec::new(), Vec::new());
        for term in split_conjunction_owned(condition) {
            let term = make_all_lazy(term)?.data;
            if raises(&term) && !polls(&term) { &mut checks } else { &mut selections }.push(term);
        }
        Ok(Self {
            selection: conjunction(selections),
            check: checks.into_iter().map(boolean).reduce(only_if),
        })
    }

    fn in_order(self) -> Expr {
        self.selection.into_iter().chain(self.check).reduce(only_if).unwrap_or(lit(true))
    }

    /// As [`Self::in_order`], with the selection repeated where the optimizer can find its terms.
    fn in_place(self) -> Expr {
        let repeated =
            self.selection.clone().filter(|it| self.check.is_some() && !it.is_volatile());
        repeated.into_iter().rfold(self.in_order(), |checked, selection| selection.and(checked))
    }
}

/// Evaluates a filter's checks on the rows that all else has selected.
fn check_last(mut filter: Filter) -> Result<LogicalPlan> {
    // The terms that tie a subquery to its outer row are taken out from under any fence.
    let is_correlated = filter.predicate.contains_outer();
    match Condition::new(filter.predicate)? {
        Condition { selection, check: Some(check) }
            if !is_correlated && !needs_plain_filter(&check) =>
        {
            let rows = LogicalPlanBuilder::from(filter.input);
            fenced(selection.into_iter().try_fold(rows, LogicalPlanBuilder::filter)?, check)
        }
        // DataFusion cannot move a term that holds a subquery into a join's filter.
        Condition { selection, check: Some(check) }
            if is_correlated && holds(&check, |it| matches!(it, Expr::ScalarSubquery(_))) =>
        {
            filter.predicate = selection.into_iter().rfold(check, |check, rest| rest.and(check));
            Ok(LogicalPlan::Filter(filter))
        }
        condition => {
            filter.predicate = condition.in_place();
            Ok(LogicalPlan::Filter(filter))
        }
    }
}

/// A filter on a volatile `condition` that stays above `rows`, and keeps projections above itself.
///
/// It reads a volatile column that exists only here, so it cannot be moved down. Filters from
/// above can still pass it, which only spares rows the check.
fn fenced(rows: LogicalPlanBuilder, condition: Expr) -> Result<LogicalPlan> {
    const FENCE: &str = "__jobend_fence";
    let columns: Vec<Expr> = rows.schema().columns().into_iter().map(Expr::Column).collect();
    rows.project(columns.iter().cloned().chain([random().alias(FENCE)]))?
        .filter(only_if(ident(FENCE).lt(lit(1.0)), condition))?
        .project(columns)?
        .build()
}

/// DataFusion would move a projection that drops columns to below the filter under it.
fn project_last(mut projection: Projection) -> Result<LogicalPlan> {
    let selects =
        |node: &LogicalPlan| matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    if projection.expr.iter().any(raises) && projection.input.exists(|node| Ok(selects(node)))? {
        projection.input = fenced(projection.input.into(), random().lt(lit(1.0)))?.into();
    }
    Ok(LogicalPlan::Projection(projection))
}

/// DataFusion turns these into joins, which it can do only from where they stand.
fn needs_plain_filter(expr: &Expr) -> bool {
    let needs_filter = |expr: &Expr| {
        matches!(
            expr,
            Expr::OuterReferenceColumn(..)
                | Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
        )
    };
    holds(expr, needs_filter)
}
