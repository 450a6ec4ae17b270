//! Makes a scan's batches own their strings.
//!
//! A batch of string views points into whole Parquet pages, and an operator that keeps it is charged
//! for all of them, however few its rows. Under a memory limit, not one such batch may fit.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct CompactScans;

impl PhysicalOptimizerRule for CompactScans {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(compact)?.data)
    }

    fn name(&self) -> &str {
        "jobend_compact_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn compact(plan: Plan) -> Result<Transformed<Plan>> {
    let schema = plan.schema();
    if !plan.is::<DataSourceExec>()
        || !schema.fields().iter().any(|it| owning(it.data_type()).is_some())
    {
        return Ok(Transformed::no(plan));
    }
    let cast = |expr, to| Arc::new(CastExpr::new(expr, to, None)) as PhysicalExprRef;
    let columns = schema.fields().iter().enumerate().map(|(index, field)| {
        let column: PhysicalExprRef = Arc::new(Column::new(field.name(), index));
        let copied = match owning(field.data_type()) {
            Some(owning) => cast(cast(column, owning), field.data_type().clone()),
            None => column,
        };
        ProjectionExpr::new(copied, field.name())
    });
    Ok(Transformed::yes(Arc::new(ProjectionExec::try_new_with_schema_metadata(
        columns, plan, &schema,
    )?)))
}

/// The type that holds a copy of what a view points to.
fn owning(view: &DataType) -> Option<DataType> {
    match view {
        DataType::Utf8View => Some(DataType::Utf8),
        DataType::BinaryView => Some(DataType::Binary),
        _ => None,
    }
}
