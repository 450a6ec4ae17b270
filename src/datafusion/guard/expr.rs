//! The check in an expression, for operators that evaluate one in their inner loop.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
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

/// Learns how many rows an expression should take at a time.
///
/// A call may cost much whatever its size, as when it compiles a pattern. The first calls, of one
/// row each, find that cost, and a slice lasts at least a hundred times as long.
#[derive(Debug)]
struct Pace {
    rows: AtomicUsize,
    calls: AtomicUsize,
    quickest_nanos: AtomicU64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { rows: 1.into(), calls: 0.into(), quickest_nanos: u64::MAX.into() }
    }
}

impl Pace {
    const SLICE_NANOS: u64 = 10_000_000;
    /// The first call also pays for cold caches.
    const PROBES: usize = 2;
    /// An expression that does this many rows in a slice's time is never sliced.
    const QUICK_ROWS: u64 = 8192;

    fn rows(&self) -> usize {
        self.rows.load(Relaxed)
    }

    fn record(&self, rows: usize, nanos: u64) {
        if rows == 0 {
            return;
        }
        let quickest = self.quickest_nanos.fetch_min(nanos, Relaxed).min(nanos);
        if self.calls.fetch_add(1, Relaxed) + 1 < Self::PROBES {
            return;
        }
        let slice_nanos = Self::SLICE_NANOS.max(quickest.saturating_mul(100));
        let next = (slice_nanos.saturating_mul(rows as u64) / nanos.max(1)).max(1);
        // A short remainder says little, unless it was slow.
        if rows >= self.rows() || next >= self.rows() as u64 || nanos > slice_nanos {
            self.rows
                .store(if next < Self::QUICK_ROWS { next as usize } else { usize::MAX }, Relaxed);
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The calls and the nanoseconds that a million rows take, and the longest call after the probes.
    fn simulate(per_call: u64, per_row: u64) -> (u64, u64, u64) {
        let (pace, mut calls, mut total, mut longest) = (Pace::default(), 0, 0, 0);
        for _ in 0..128 {
            let mut left = 8192;
            while left > 0 {
                let rows = pace.rows().min(left);
                let nanos = per_call + per_row * rows as u64;
                pace.record(rows, nanos);
                (calls, total, longest, left) =
                    (calls + 1, total + nanos, longest.max(nanos), left - rows);
            }
        }
        (calls, total, longest)
    }

    #[test]
    fn a_quick_expression_is_left_whole_after_its_first_batch() {
        assert!(simulate(2_000, 20).0 <= 128 + 3);
    }

    #[test]
    fn a_slow_expression_is_checked_every_ten_milliseconds() {
        assert!(simulate(2_000, 30_000).2 <= Pace::SLICE_NANOS);
    }

    #[test]
    fn slicing_adds_little_however_dear_a_call_is() {
        for per_call in [1_000, 100_000, 20_000_000] {
            for per_row in [10, 2_000, 30_000, 1_000_000] {
                let whole = 128 * (per_call + 8192 * per_row);
                let (_, sliced, _) = simulate(per_call, per_row);
                let learning = 4 * per_call;
                assert!(sliced - learning <= whole + whole / 100, "{per_call} + {per_row} a row");
            }
        }
    }
}
