//! Keeps `raise_error` and `raise_error_if` from firing for rows that do not qualify.
//!
//! DataFusion takes expressions to be free of effects. It evaluates both sides of AND and OR for
//! whole batches, turns a boolean `CASE WHEN` or `coalesce` into those, and merges filters and
//! moves them below joins. It does keep two things as written: the branches of `CASE x WHEN`, and
//! a filter on a volatile column. So whatever can raise is restated in those terms.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunctionParams};
use datafusion::logical_expr::expr_rewriter::{FunctionRewrite, NamePreserver};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator,
    Projection, WriteOp, binary_expr, cast, ident, lit,
};
use datafusion::optimizer::AnalyzerRule;

use super::scalar::Udf;

const NAME: &str = "jobend_keep_raises_conditional";

#[derive(Debug)]
pub(super) struct KeepRaisesConditional;

impl FunctionRewrite for KeepRaisesConditional {
    fn name(&self) -> &str {
        NAME
    }

    fn rewrite(
        &self,
        expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        match expr {
            // Seen alone, this may be the AND that holds a query's join conditions.
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => Ok(Transformed::no(expr)),
            _ => Ok(make_lazy(expr, schema)),
        }
    }
}

impl AnalyzerRule for KeepRaisesConditional {
    fn name(&self) -> &str {
        NAME
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !plan_raises(&plan)? {
            return Ok(plan);
        }
        // A table's provider evaluates the filters of these itself, on the table's own columns.
        let filters_must_stay = matches!(&plan, LogicalPlan::Dml(dml)
            if matches!(dml.op, WriteOp::Delete | WriteOp::Update));
        let restate = |node| restate(node, filters_must_stay).map(Transformed::yes);
        Ok(plan.transform_up_with_subqueries(restate)?.data)
    }
}

fn restate(node: LogicalPlan, filters_must_stay: bool) -> Result<LogicalPlan> {
    let schema = merge_schema(&node.inputs());
    match node {
        LogicalPlan::Filter(mut filter) if filters_must_stay => {
            filter.predicate = Condition::new(filter.predicate, &schema)?.in_order();
            Ok(LogicalPlan::Filter(filter))
        }
        LogicalPlan::Filter(filter) => check_last(filter, &schema),
        LogicalPlan::Join(mut join) => {
            let on = join.filter.map(|on| Condition::new(on, &schema)).transpose()?;
            join.filter = on.map(Condition::in_place);
            Ok(LogicalPlan::Join(join))
        }
        _ => {
            let names = NamePreserver::new(&node);
            let restated = node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(make_all_lazy(expr, &schema)?.update_data(|expr| name.restore(expr)))
            });
            match restated?.data {
                LogicalPlan::Projection(projection) if !filters_must_stay => {
                    project_last(projection)
                }
                node => Ok(node),
            }
        }
    }
}

fn plan_raises(plan: &LogicalPlan) -> Result<bool> {
    let stop_if =
        |found| Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    let search =
        plan.apply_with_subqueries(|node| node.apply_expressions(|it| stop_if(raises(it))));
    Ok(search? == TreeNodeRecursion::Stop)
}

fn calls(expr: &Expr, names: &[&str]) -> bool {
    let is_call = |expr: &Expr| {
        matches!(expr, Expr::ScalarFunction(call)
            if names.contains(&call.name()) && call.func.inner().is::<Udf>())
    };
    expr.exists(|expr| Ok(is_call(expr))).unwrap_or(false)
}

fn raises(expr: &Expr) -> bool {
    calls(expr, &["raise_error", "raise_error_if"])
}

/// The terms of a WHERE or ON: those that select rows, and those that check the rows selected.
struct Condition {
    selection: Option<Expr>,
    check: Option<Expr>,
}

impl Condition {
    fn new(condition: Expr, schema: &DFSchema) -> Result<Self> {
        // A term that only polls for an end is about no row, and does best deep in the plan.
        let polls =
            |term: &Expr| calls(term, &["is_job_ending", "isjobend"]) && !term.any_column_refs();
        let (mut selections, mut checks) = (Vec::new(), Vec::new());
        for term in split_conjunction_owned(condition) {
            let term = make_all_lazy(term, schema)?.data;
            if raises(&term) && !polls(&term) { &mut checks } else { &mut selections }.push(term);
        }
        Ok(Self { selection: conjunction(selections), check: checks.into_iter().reduce(only_if) })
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
fn check_last(mut filter: Filter, schema: &DFSchema) -> Result<LogicalPlan> {
    // The terms that tie a subquery to its outer row are taken out from under any fence.
    let is_correlated = filter.predicate.contains_outer();
    match Condition::new(filter.predicate, schema)? {
        Condition { selection, check: Some(check) }
            if !is_correlated && !needs_plain_filter(&check) =>
        {
            let rows = LogicalPlanBuilder::from(filter.input);
            fenced(selection.into_iter().try_fold(rows, LogicalPlanBuilder::filter)?, check)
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
    expr.exists(|expr| Ok(needs_filter(expr))).unwrap_or(true)
}

fn make_all_lazy(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| Ok(make_lazy(expr, schema)))
}

/// Restates one operator whose later operands can raise, so that they run only where needed.
fn make_lazy(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_boolean = |expr: &Expr| expr.get_type(schema).is_ok_and(|of| of == DataType::Boolean);
    Transformed::yes(match expr {
        Expr::Case(Case { expr: None, when_then_expr, else_expr }) if raises(&expr) => {
            let branches = when_then_expr.into_iter().map(|(when, then)| (*when, *then));
            first_true(branches, else_expr.map(|otherwise| *otherwise))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
            if raises(&right) =>
        {
            let decisive = op == Operator::Or;
            let right = Box::new(boolean(*right));
            let unknown = binary_expr(lit(ScalarValue::Boolean(None)), op, (*right).clone());
            let decided = (lit(decisive).into(), lit(decisive).into());
            let branches = vec![decided, (lit(!decisive).into(), right)];
            Expr::Case(Case::new(Some(boolean(*left).into()), branches, Some(unknown.into())))
        }
        // A subquery runs before the query, whether or not its branch is taken.
        Expr::ScalarSubquery(ref subquery) if let Some(value) = only_value(&subquery.subquery) => {
            value
        }
        // A window's arguments are evaluated before its FILTER.
        Expr::WindowFunction(mut call)
            if call.params.filter.is_some() && call.params.args.iter().any(raises) =>
        {
            let WindowFunctionParams { args, filter, .. } = &mut call.params;
            for argument in args.iter_mut().filter(|argument| raises(argument)) {
                *argument =
                    first_true(filter.as_deref().cloned().map(|it| (it, argument.clone())), None);
            }
            Expr::WindowFunction(call)
        }
        Expr::ScalarFunction(ScalarFunction { func, mut args })
            if ["coalesce", "nvl", "nvl2"].contains(&func.name())
                && args.iter().skip(1).any(raises)
                && args.iter().any(is_boolean) =>
        {
            let otherwise = args.pop();
            match args.as_slice() {
                [tested, then] if func.name() == "nvl2" => {
                    first_true([(tested.clone().is_not_null(), then.clone())], otherwise)
                }
                _ => {
                    first_true(args.into_iter().map(|it| (it.clone().is_not_null(), it)), otherwise)
                }
            }
        }
        _ => return Transformed::no(expr),
    })
}

/// The expression of a `(SELECT …)` that has no FROM and can raise.
fn only_value(subquery: &LogicalPlan) -> Option<Expr> {
    let LogicalPlan::Projection(Projection { expr, input, .. }) = subquery else { return None };
    let has_no_from = matches!(&**input, LogicalPlan::EmptyRelation(it) if it.produce_one_row);
    let value = expr.first().filter(|it| has_no_from && raises(it) && !it.contains_outer())?;
    Some(value.clone().unalias())
}

/// `CASE true WHEN … THEN … ELSE … END`
fn first_true(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (boolean(when).into(), then.into()));
    Expr::Case(Case::new(Some(lit(true).into()), branches.collect(), otherwise.map(Box::new)))
}

fn only_if(condition: Expr, check: Expr) -> Expr {
    first_true([(condition, boolean(check))], Some(lit(false)))
}

fn boolean(expr: Expr) -> Expr {
    cast(expr, DataType::Boolean)
}
