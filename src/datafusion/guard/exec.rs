//! The wrapper around each operator.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{
    CardinalityEffect, InvariantLevel, replace_children_if_necessary,
};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    InputDistributionRequirements, PlanProperties, ReplaceChildrenOptions, SortOrderPushdownResult,
    StatisticsArgs,
};

use super::exit::ExitStream;
use super::stream::CheckedStream;
use super::{Plan, Statement, operators, spill};

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    Inner,
    /// An inner operator that is left bare, unless it needs checks inside it.
    Relay,
    /// The root of a read, or the input of a writer.
    Exit {
        detached: bool,
    },
    /// A writer or an operator above one, which runs to its own outcome.
    Writer,
}

/// Stands in for an operator, with the operator's children as its own.
#[derive(Debug)]
pub(super) struct GuardExec {
    /// The operator as planned, which is all that anyone else sees.
    planned: Plan,
    /// A copy with checks inside it, which runs in its place.
    checked: Option<Plan>,
    statement: Arc<Statement>,
    role: Role,
}

impl GuardExec {
    pub fn wrap(planned: Plan, statement: &Arc<Statement>, role: Role) -> Result<Plan> {
        let checked = match role {
            Role::Writer => super::write::with_gate(&planned),
            _ => operators::with_checks(&planned, statement)?,
        };
        if matches!(role, Role::Relay) && checked.is_none() {
            return Ok(planned);
        }
        Ok(Arc::new(Self { planned, checked, statement: statement.clone(), role }))
    }

    pub fn strip(plan: Plan) -> Plan {
        let guarded = (plan.as_ref() as &dyn Any).downcast_ref::<Self>();
        guarded.map(|guarded| guarded.planned.clone()).unwrap_or(plan)
    }

    fn running(&self) -> &Plan {
        self.checked.as_ref().unwrap_or(&self.planned)
    }

    fn rewrap(&self, planned: Plan) -> Result<Plan> {
        Self::wrap(planned, &self.statement, self.role)
    }

    /// Cheaper than [`Self::rewrap`], for what a recursive query does in every round.
    fn change_both(&self, change: impl Fn(Plan) -> Result<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            planned: change(self.planned.clone())?,
            checked: self.checked.clone().map(change).transpose()?,
            statement: self.statement.clone(),
            role: self.role,
        }))
    }
}

impl DisplayAs for GuardExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.planned.fmt_as(format, f)
    }
}

impl ExecutionPlan for GuardExec {
    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Self { statement, .. } = self;
        match self.role {
            Role::Writer => self.running().execute(partition, context),
            Role::Inner | Role::Relay => {
                let input = self.running().execute(partition, context)?;
                Ok(Box::pin(CheckedStream::new(input, statement)))
            }
            Role::Exit { detached } => {
                statement.begin(partition)?;
                let context = spill::with_checks(context, statement)?;
                let input = self.running().execute(partition, context)?;
                Ok(Box::pin(ExitStream::new(input, statement, detached)))
            }
        }
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.running().metrics()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.planned.as_ref())
    }

    fn replace_children(
        self: Arc<Self>,
        children: Vec<Plan>,
        options: ReplaceChildrenOptions,
    ) -> Result<Plan> {
        let replace = |plan: Plan| plan.replace_children(children.clone(), options);
        match options.children_properties {
            ChildrenPropertiesMode::Keep => self.change_both(replace),
            ChildrenPropertiesMode::Recompute => self.rewrap(replace(self.planned.clone())?),
        }
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        self.rewrap(replace_children_if_necessary(self.planned.clone(), children)?)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.change_both(ExecutionPlan::reset_state)
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        self.rewrap(self.planned.with_new_state(state)?).ok()
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Plan> {
        self.rewrap(self.planned.with_fetch(limit)?).ok()
    }

    fn with_preserve_order(&self, preserve: bool) -> Option<Plan> {
        self.rewrap(self.planned.with_preserve_order(preserve)?).ok()
    }

    fn repartitioned(&self, partitions: usize, config: &ConfigOptions) -> Result<Option<Plan>> {
        self.planned.repartitioned(partitions, config)?.map(|plan| self.rewrap(plan)).transpose()
    }

    // The rest only delegates. A provider may plan a view by itself and hand the guarded result
    // to the optimizer, which must find in it all that it would have; the whole is guarded anew.

    fn name(&self) -> &str {
        self.planned.name()
    }

    fn schema(&self) -> SchemaRef {
        self.planned.schema()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.planned.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.planned.children()
    }

    fn check_invariants(&self, level: InvariantLevel) -> Result<()> {
        self.planned.check_invariants(level)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.planned.apply_expressions(visit)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.planned.dynamic_expressions_produced()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.planned.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.planned.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.planned.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.planned.benefits_from_input_partitioning()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.planned.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.planned.statistics_from_inputs(inputs, args)
    }

    fn supports_limit_pushdown(&self) -> bool {
        self.planned.supports_limit_pushdown()
    }

    fn fetch(&self) -> Option<usize> {
        self.planned.fetch()
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.planned.cardinality_effect()
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        self.planned.try_swapping_with_projection(projection)
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Plan>> {
        self.planned.try_pushdown_sort(order)
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        self.planned.gather_filters_for_pushdown(phase, filters, config)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        result: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        self.planned.handle_child_pushdown_result(phase, result, config)
    }
}
