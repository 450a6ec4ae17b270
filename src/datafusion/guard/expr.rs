//! The check in an expression, for operators that evaluate one in their inner loop.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::{
    HigherOrderFunctionExpr, PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr,
};

use super::Statement;
use crate::pace::Pace;

/// Evaluates `inner` after a check; if that is slow, in slices with a check before each.
#[derive(Debug)]
pub(super) struct Checked {
    inner: PhysicalExprRef,
    statement: Arc<Statement>,
    pace: Option<Arc<Pace>>,
}

impl Checked {
    pub fn wrap(inner: &PhysicalExprRef, statement: &Arc<Statement>) -> PhysicalExprRef {
        let pace = may_be_slow(inner).then(Arc::default);
        Arc::new(Self { inner: inner.clone(), statement: statement.clone(), pace })
    }

    pub fn wrap_if_slow(inner: &PhysicalExprRef, statement: &Arc<Statement>) -> PhysicalExprRef {
        if may_be_slow(inner) { Self::paced(inner.clone(), statement) } else { inner.clone() }
    }

    /// For an expression that is, or will be replaced by, one that may be slow.
    pub fn paced(inner: PhysicalExprRef, statement: &Arc<Statement>) -> PhysicalExprRef {
        Arc::new(Self { inner, statement: statement.clone(), pace: Some(Arc::default()) })
    }

    fn timed(&self, batch: &RecordBatch, pace: &Pace) -> Result<ColumnarValue> {
        self.statement.check()?;
        let start = Instant::now();
        let values = self.inner.evaluate(batch)?;
        pace.record(batch.num_rows(), start.elapsed().as_nanos() as u64);
        Ok(values)
    }

    fn in_slices(&self, batch: &RecordBatch, pace: &Pace) -> Result<ArrayRef> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        while done < batch.num_rows() {
            let rows = pace.rows().min(batch.num_rows() - done);
            pieces.push(self.timed(&batch.slice(done, rows), pace)?.into_array(rows)?);
            done += rows;
        }
        Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }
}

/// Whether the time for a row is anyone's guess: so it is for functions and regular expressions.
pub(super) fn may_be_slow(expr: &PhysicalExprRef) -> bool {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let is_open_ended = |expr: &PhysicalExprRef| {
        // Field accesses ask to be pushed down. They are cheap, and scans look for them.
        expr.is::<ScalarFunctionExpr>() && !expr.placement().should_push_to_leaves()
            || expr.is::<HigherOrderFunctionExpr>()
            || expr.downcast_ref::<BinaryExpr>().is_some_and(|binary| {
                matches!(binary.op(), RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
            })
    };
    expr.exists(|expr| Ok(is_open_ended(expr))).unwrap_or(false)
}

/// Joining slices could overflow the keys of a dictionary or the run ends of an encoded array.
fn can_be_joined(of: &DataType) -> bool {
    match of {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            can_be_joined(item.data_type())
        }
        DataType::Struct(fields) => fields.iter().all(|field| can_be_joined(field.data_type())),
        DataType::Dictionary(..) | DataType::RunEndEncoded(..) => false,
        _ => !of.is_nested(),
    }
}

impl PhysicalExpr for Checked {
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Some(pace) = &self.pace else {
            self.statement.check()?;
            return self.inner.evaluate(batch);
        };
        if batch.num_rows() > pace.rows() && can_be_joined(&self.data_type(batch.schema_ref())?) {
            return self.in_slices(batch, pace).map(ColumnarValue::Array);
        }
        self.timed(batch, pace)
    }

    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.inner.data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.inner.nullable(schema)
    }

    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.inner.return_field(schema)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.inner]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let inner = children.into_iter().next().unwrap_or_else(|| self.inner.clone());
        Ok(Arc::new(Self { inner, statement: self.statement.clone(), pace: self.pace.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(f)
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl PartialEq for Checked {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Eq for Checked {}

impl Hash for Checked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}
