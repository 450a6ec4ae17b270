//! Checks inside window operators, which can compute a whole partition, row by row, in one call.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, LimitEffect, PartitionEvaluator, Signature,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
    StandardWindowFunctionExpr, WindowExpr,
};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::expr::Checked;
use super::{Checking, Plan, Statement};

type Window = Arc<dyn WindowExpr>;

pub(super) fn with_checks(plan: &Plan, statement: &Arc<Statement>) -> Result<Option<Plan>> {
    let check_all = |windows: &[Window], input: &Plan| -> Result<Vec<Window>> {
        windows.iter().map(|window| checked_window(window, input.schema(), statement)).collect()
    };
    if let Some(exec) = plan.downcast_ref::<WindowAggExec>() {
        let windows = check_all(exec.window_expr(), exec.input())?;
        return Ok(Some(Arc::new(WindowAggExec::try_new(windows, exec.input().clone(), true)?)));
    }
    let Some(exec) = plan.downcast_ref::<BoundedWindowAggExec>() else { return Ok(None) };
    // An observer is handed the window expressions, and may know them by their types.
    if exec.state_observer().is_some() {
        return Ok(None);
    }
    let windows = check_all(exec.window_expr(), exec.input())?;
    let (input, mode) = (exec.input().clone(), exec.input_order_mode.clone());
    Ok(Some(Arc::new(BoundedWindowAggExec::try_new(windows, input, mode, true)?)))
}

fn checked_window(window: &Window, input: SchemaRef, statement: &Arc<Statement>) -> Result<Window> {
    let (partition_by, order_by) = (window.partition_by(), window.order_by());
    let (frame, any) = (window.get_window_frame().clone(), window.as_any());
    let arguments = window.expressions();
    let arguments: Vec<_> =
        arguments.iter().map(|it| Checked::wrap_if_slow(it, statement)).collect();
    let checked = |inner: &AggregateFunctionExpr| -> Result<_> {
        let function = Arc::new(Checking::new(inner.clone(), statement).into());
        let builder = AggregateExprBuilder::new(function, arguments.clone());
        Ok(Arc::new(builder.schema(input).alias(inner.name()).build()?))
    };
    Ok(if let Some(standard) = any.downcast_ref::<StandardWindowExpr>() {
        let function = Arc::new(Checking::new(
            Call { function: standard.get_standard_func_expr().clone(), arguments },
            statement,
        ));
        Arc::new(StandardWindowExpr::new(function, partition_by, order_by, frame))
    } else if may_have_filter(window) {
        window.clone()
    } else if let Some(plain) = any.downcast_ref::<PlainAggregateWindowExpr>() {
        let function = checked(plain.get_aggregate_expr())?;
        Arc::new(PlainAggregateWindowExpr::new(function, partition_by, order_by, frame, None))
    } else if let Some(sliding) = any.downcast_ref::<SlidingAggregateWindowExpr>() {
        let function = checked(sliding.get_aggregate_expr())?;
        Arc::new(SlidingAggregateWindowExpr::new(function, partition_by, order_by, frame, None))
    } else {
        window.clone()
    })
}

/// DataFusion shows a window's FILTER clause only in its debug text, so a copy would lose it.
/// Should that text change, windows go unchecked, and their results stay right.
/// [`filtered_window`](super::filtered_window) checks those that do have one.
fn may_have_filter(window: &Window) -> bool {
    !format!("{window:?}").ends_with(", filter: None }")
}

impl PartialEq for Checking<AggregateFunctionExpr> {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Eq for Checking<AggregateFunctionExpr> {}

impl Hash for Checking<AggregateFunctionExpr> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.name().hash(state);
    }
}

impl AggregateUDFImpl for Checking<AggregateFunctionExpr> {
    fn name(&self) -> &str {
        self.inner.fun().name()
    }

    fn signature(&self) -> &Signature {
        self.inner.fun().signature()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.inner.field().data_type().clone())
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(self.inner.field())
    }

    fn default_value(&self, of: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(of)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Checking::new(self.inner.create_accumulator()?, &self.statement)))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Checking::new(self.inner.create_sliding_accumulator()?, &self.statement)))
    }
}

impl Accumulator for Checking<Box<dyn Accumulator>> {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.statement.check()?;
        self.inner.evaluate()
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }
}

#[derive(Debug)]
struct Call {
    function: Arc<dyn StandardWindowFunctionExpr>,
    arguments: Vec<PhysicalExprRef>,
}

impl StandardWindowFunctionExpr for Checking<Call> {
    fn create_evaluator(&self) -> Result<Box<dyn PartitionEvaluator>> {
        self.statement.check()?;
        let evaluator = self.inner.function.create_evaluator()?;
        // Ranks, lags and the like take nanoseconds a row, where a check would show.
        if !evaluator.uses_window_frame() {
            return Ok(evaluator);
        }
        Ok(Box::new(Checking::new(evaluator, &self.statement)))
    }

    fn as_any(&self) -> &dyn Any {
        self.inner.function.as_any()
    }

    fn field(&self) -> Result<FieldRef> {
        self.inner.function.field()
    }

    fn expressions(&self) -> Vec<PhysicalExprRef> {
        self.inner.arguments.clone()
    }

    fn name(&self) -> &str {
        self.inner.function.name()
    }

    fn limit_effect(&self) -> LimitEffect {
        self.inner.function.limit_effect()
    }
}

impl PartitionEvaluator for Checking<Box<dyn PartitionEvaluator>> {
    fn evaluate(&mut self, values: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        self.statement.check()?;
        self.inner.evaluate(values, frame)
    }

    fn uses_window_frame(&self) -> bool {
        true
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.inner.memoize(state)
    }

    fn is_causal(&self) -> bool {
        self.inner.is_causal()
    }

    fn supports_bounded_execution(&self) -> bool {
        self.inner.supports_bounded_execution()
    }

    fn include_rank(&self) -> bool {
        self.inner.include_rank()
    }
}
