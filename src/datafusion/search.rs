//! Looks through logical plans, their subqueries included.

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

fn stop_if(found: bool) -> Result<TreeNodeRecursion> {
    Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
}

fn found(search: Result<TreeNodeRecursion>) -> bool {
    matches!(search, Ok(TreeNodeRecursion::Stop))
}

pub(crate) fn any_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> bool {
    found(plan.apply_with_subqueries(|node| stop_if(test(node))))
}

pub(crate) fn any_expression(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    any_node(plan, |node| found(node.apply_expressions(|expr| stop_if(holds(expr, &test)))))
}

/// Whether `expr` or a part of it passes. This alone does not look into subqueries.
pub(crate) fn holds(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    found(expr.apply(|part| stop_if(test(part))))
}
