//! Checks inside window aggregates that have a FILTER clause.
//!
//! A physical plan does not give that clause away, so [`window`](super::window) cannot copy them.
//! Their function is wrapped in the logical plan instead.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, ReversedUDAF, SetMonotonicity,
    Signature, WindowFunctionDefinition,
};

use super::{Checking, Statement};
use crate::Session;
use crate::datafusion::search::{any_node, holds};

/// A copy of `plan` with checks in such windows, if it has any.
pub(super) fn with_checks(
    plan: &LogicalPlan,
    session: &Arc<Session>,
) -> Result<Option<LogicalPlan>> {
    let has_filter =
        |expr: &Expr| matches!(expr, Expr::WindowFunction(call) if call.params.filter.is_some());
    let needs_checks = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Window(window)
            if window.window_expr.iter().any(|expr| holds(expr, has_filter)))
    };
    if !session.is_guarded() || !any_node(plan, needs_checks) {
        return Ok(None);
    }
    let check = |mut expr: Expr| {
        let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        if let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
            && call.params.filter.is_some()
        {
            *function = Checked::wrap(function, session);
        }
        Ok(Transformed::yes(expr))
    };
    let check_node = |node: LogicalPlan| node.map_expressions(|expr| expr.transform_up(check));
    Ok(Some(plan.clone().transform_up_with_subqueries(check_node)?.data))
}

#[derive(Debug)]
struct Checked {
    inner: Arc<dyn AggregateUDFImpl>,
    session: Arc<Session>,
}

impl Checked {
    fn wrap(function: &AggregateUDF, session: &Arc<Session>) -> Arc<AggregateUDF> {
        Arc::new(Self { inner: function.inner().clone(), session: session.clone() }.into())
    }

    /// The plan's own [`Statement`] does not exist yet when the function is wrapped.
    fn checking(&self, accumulator: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        Box::new(Checking::new(accumulator, &Statement::new(&self.session, false).into()))
    }
}

impl AggregateUDFImpl for Checked {
    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.checking(self.inner.accumulator(args)?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.checking(self.inner.create_sliding_accumulator(args)?))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.inner.reverse_expr() {
            ReversedUDAF::Reversed(it) => ReversedUDAF::Reversed(Self::wrap(&it, &self.session)),
            other => other,
        }
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn window_function_schema_name(&self, params: &WindowFunctionParams) -> Result<String> {
        self.inner.window_function_schema_name(params)
    }

    fn window_function_display_name(&self, params: &WindowFunctionParams) -> Result<String> {
        self.inner.window_function_display_name(params)
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.inner.is_nullable()
    }

    fn default_value(&self, of: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(of)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.inner.order_sensitivity()
    }

    fn set_monotonicity(&self, of: &DataType) -> SetMonotonicity {
        self.inner.set_monotonicity(of)
    }
}

impl PartialEq for Checked {
    fn eq(&self, other: &Self) -> bool {
        self.inner.dyn_eq(other.inner.as_ref())
    }
}

impl Eq for Checked {}

impl Hash for Checked {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.name().hash(state);
    }
}
