//! A table function as a table provider.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{self, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;

use super::values::{self, Argument};
use crate::functions::{Filter, Session, Table, Value};

const BATCH_ROWS: usize = 8192;

#[derive(Clone)]
pub(super) struct Udtf {
    pub function: &'static Table,
    pub session: Arc<Session>,
}

impl fmt::Debug for Udtf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.name)
    }
}

impl TableFunctionImpl for Udtf {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let Table { name, params, columns, .. } = self.function;
        if call.exprs().len() > params.len() {
            return plan_err!("too many arguments to {name}({})", params.join(", "));
        }
        let fields =
            columns.iter().map(|&(name, of)| Field::new(name, values::data_type(of), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Arc::new(Call { udtf: self.clone(), arguments: call.exprs().to_vec(), schema }))
    }
}

#[derive(Debug)]
struct Call {
    udtf: Udtf,
    arguments: Vec<Expr>,
    schema: SchemaRef,
}

impl Call {
    fn arguments(&self, state: &dyn catalog::Session) -> Result<Vec<Value<'static>>> {
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let one_row = RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &one_row)?;
        let mut values = vec![Value::Null; self.udtf.function.params.len()];
        for (value, expr) in values.iter_mut().zip(&self.arguments) {
            let expr = state.create_physical_expr(expr.clone(), &DFSchema::empty())?;
            *value = owned(Argument::new(&expr.evaluate(&one_row)?)?.value(0));
        }
        Ok(values)
    }

    /// Reads `column = constant`, `column IN (constants)`, and an OR of those on one column.
    fn hint(&self, filter: &Expr) -> Option<Filter> {
        let (mut column, mut values) = (None, Vec::new());
        for alternative in split_binary(filter, Operator::Or) {
            let (tested, constants) = match alternative {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                    (left, std::slice::from_ref(&**right))
                }
                Expr::InList(list) if !list.negated => (&list.expr, list.list.as_slice()),
                _ => return None,
            };
            let index = self.schema.index_of(&tested.try_as_col()?.name).ok()?;
            if *column.get_or_insert(index) != index {
                return None;
            }
            for constant in constants {
                values.push(constant_value(constant.as_literal()?)?);
            }
        }
        Some(Filter { column: column?, values })
    }
}

fn constant_value(constant: &ScalarValue) -> Option<Value<'static>> {
    Some(owned(Argument::new(&constant.clone().into()).ok()?.value(0)))
}

fn owned(value: Value<'_>) -> Value<'static> {
    match value {
        Value::Null => Value::Null,
        Value::Boolean(value) => value.into(),
        Value::Integer(value) => value.into(),
        Value::Real(value) => value.into(),
        Value::Text(text) => text.into_owned().into(),
        Value::Blob(bytes) => Value::Blob(bytes.into_owned().into()),
    }
}

#[async_trait]
impl TableProvider for Call {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    /// Reads the rows here and now, so that the guard can tell a short read from a long one.
    async fn scan(
        &self,
        state: &dyn catalog::Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Udtf { function, session } = &self.udtf;
        let hints: Vec<Filter> = filters.iter().filter_map(|filter| self.hint(filter)).collect();
        let rows = (function.rows)(session, &self.arguments(state)?, &hints)
            .inspect_err(|error| session.note_failure(error.state))?;
        let mut rows = rows.take(limit.unwrap_or(usize::MAX)).peekable();
        let mut batches = Vec::new();
        while rows.peek().is_some() {
            if !batches.is_empty() && session.must_stop() {
                return Err(session.stop_error().into());
            }
            let mut columns = vec![Vec::new(); function.columns.len()];
            for row in rows.by_ref().take(BATCH_ROWS) {
                columns.iter_mut().zip(row?).for_each(|(column, value)| column.push(value));
            }
            let types = function.columns.iter().map(|&(_, of)| of);
            let arrays = types.zip(&columns).map(|(of, column)| values::to_array(of, column));
            batches.push(RecordBatch::try_new(self.schema(), arrays.collect::<Result<_>>()?)?);
        }
        Ok(MemorySourceConfig::try_new_exec(&[batches], self.schema(), projection.cloned())?)
    }
}
