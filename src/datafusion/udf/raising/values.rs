//! DataFusion evaluates VALUES while it plans them, even under EXPLAIN. Cells that can raise are
//! moved to a projection, which runs with the query.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, Values, ident, lit};

use super::raises;

pub(super) fn raise_when_run(mut rows: Values) -> Result<LogicalPlan> {
    if !rows.values.iter().flatten().any(raises) {
        return Ok(LogicalPlan::Values(rows));
    }
    // DataFusion gives the columns such names again when it fills in parameters.
    let row_number = format!("column{}", rows.schema.fields().len() + 1);
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (index, (table, field)) in rows.schema.iter().enumerate() {
        let null = lit(ScalarValue::try_from(field.data_type())?);
        let cells = rows.values.iter_mut().map(|row| &mut row[index]).zip(0_i64..);
        let moved: Vec<_> = cells
            .filter(|(cell, _)| raises(cell))
            .map(|(cell, row)| (lit(row).into(), std::mem::replace(cell, null.clone()).into()))
            .collect();
        let is_nullable = field.is_nullable() || !moved.is_empty();
        fields.push((table.cloned(), Arc::new(Field::clone(field).with_nullable(is_nullable))));
        let column = Expr::from((table, field));
        columns.push(if moved.is_empty() {
            column
        } else {
            Expr::Case(Case::new(Some(ident(&row_number).into()), moved, Some(column.into())))
                .alias_qualified(table.cloned(), field.name())
        });
    }
    fields.push((None, Arc::new(Field::new(row_number, DataType::Int64, false))));
    rows.values.iter_mut().zip(0_i64..).for_each(|(cells, row)| cells.push(lit(row)));
    rows.schema = DFSchema::new_with_metadata(fields, rows.schema.metadata().clone())?.into();
    LogicalPlanBuilder::from(LogicalPlan::Values(rows)).project(columns)?.build()
}
