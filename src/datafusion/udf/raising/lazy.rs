//! Restates operators as `CASE x WHEN`, whose branches DataFusion evaluates only where they apply.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, LogicalPlan, Operator, Projection, binary_expr, cast, lit,
};

use super::raises;

pub(super) fn make_all_lazy(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| Ok(make_lazy(expr)))
}

/// Restates one operator whose later operands can raise, so that they run only where needed.
pub(super) fn make_lazy(expr: Expr) -> Transformed<Expr> {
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
                && args.iter().skip(1).any(raises) =>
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
pub(super) fn only_value(subquery: &LogicalPlan) -> Option<Expr> {
    let LogicalPlan::Projection(Projection { expr, input, .. }) = subquery else { return None };
    let has_no_from = matches!(&**input, LogicalPlan::EmptyRelation(it) if it.produce_one_row);
    let value = expr.first().filter(|it| has_no_from && raises(it) && !it.contains_outer())?;
    Some(value.clone().unalias())
}

/// `CASE true WHEN … THEN … ELSE … END`
pub(super) fn first_true(
    branches: impl IntoIterator<Item = (Expr, Expr)>,
    otherwise: Option<Expr>,
) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (boolean(when).into(), then.into()));
    Expr::Case(Case::new(Some(lit(true).into()), branches.collect(), otherwise.map(Box::new)))
}

pub(super) fn only_if(condition: Expr, check: Expr) -> Expr {
    first_true([(condition, boolean(check))], Some(lit(false)))
}

pub(super) fn boolean(expr: Expr) -> Expr {
    cast(expr, DataType::Boolean)
}
