//! Statements that DataFusion would not run as they read, restated or refused.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{
    DdlStatement, DmlStatement, EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp, lit,
};
use datafusion::prelude::{DataFrame, SessionContext};

/// DataFusion's writers only append, and in an empty stage that is the same as overwriting.
pub(super) fn overwrite_as_append(plan: LogicalPlan) -> LogicalPlan {
    match plan {
        LogicalPlan::Analyze(mut analyze) => {
            analyze.input = Arc::new(overwrite_as_append(Arc::unwrap_or_clone(analyze.input)));
            LogicalPlan::Analyze(analyze)
        }
        LogicalPlan::Dml(write) if write.op == WriteOp::Insert(InsertOp::Overwrite) => {
            LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(InsertOp::Append), ..write })
        }
        plan => plan,
    }
}

/// A DELETE or an UPDATE is given only the plain filters that the optimizer leaves. When that has
/// turned the condition into a join, or found it false, it would change every row.
pub(super) fn keep_condition(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let statement = match &plan {
        LogicalPlan::Analyze(analyze) => &analyze.input,
        plan => plan,
    };
    let LogicalPlan::Dml(DmlStatement { op: op @ (WriteOp::Delete | WriteOp::Update), .. }) =
        statement
    else {
        return Ok(plan);
    };
    let optimized = state.optimize(statement)?;
    let has_subquery = |expr: &Expr| {
        expr.exists(|it| {
            Ok(matches!(it, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)))
        })
    };
    let is_beyond_it = |node: &LogicalPlan| {
        use LogicalPlan::{Dml, EmptyRelation, Filter, Projection, SubqueryAlias, TableScan};
        let is_plain = matches!(
            node,
            Dml(_) | EmptyRelation(_) | Filter(_) | Projection(_) | SubqueryAlias(_) | TableScan(_)
        );
        Ok(!is_plain || node.expressions().iter().any(|expr| has_subquery(expr).unwrap_or(true)))
    };
    if optimized.exists(is_beyond_it)? {
        return plan_err!(
            "DataFusion cannot {} by a subquery, a join or a LIMIT: use CREATE OR REPLACE TABLE … AS SELECT",
            op.name().to_uppercase()
        );
    }
    if optimized.exists(|node| Ok(matches!(node, LogicalPlan::EmptyRelation(_))))? {
        return LogicalPlanBuilder::empty(true).project([lit(0_u64).alias("count")])?.build();
    }
    Ok(plan)
}

/// CREATE OR REPLACE TABLE forgets the old table first. If it then fails, that table is put back.
pub(super) async fn keeping_old_table(
    ctx: &SessionContext,
    plan: LogicalPlan,
) -> Result<DataFrame> {
    let replaced = match &plan {
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) if table.or_replace => {
            ctx.table_provider(table.name.clone()).await.ok().map(|old| (table.name.clone(), old))
        }
        _ => None,
    };
    let outcome = ctx.execute_logical_plan(plan).await;
    if let (Err(_), Some((name, old))) = (&outcome, replaced)
        && !ctx.table_exist(name.clone())?
    {
        ctx.register_table(name, old)?;
    }
    outcome
}

/// A COPY of no rows writes no file to a folder, and then nobody can tell its columns.
/// This writes one with no rows, named `stem`.
pub(super) fn empty_file(plan: &LogicalPlan, folder: &url::Url, stem: &str) -> Option<LogicalPlan> {
    let LogicalPlan::Copy(copy) = plan else { return None };
    let no_rows = EmptyRelation { produce_one_row: false, schema: Arc::clone(copy.input.schema()) };
    let mut options = copy.options.clone();
    options.insert("single_file_output".into(), "true".into());
    let file = CopyTo {
        input: Arc::new(LogicalPlan::EmptyRelation(no_rows)),
        output_url: format!("{folder}{stem}.{}", copy.file_type.get_ext()),
        options,
        ..copy.clone()
    };
    copy.partition_by.is_empty().then_some(LogicalPlan::Copy(file))
}
