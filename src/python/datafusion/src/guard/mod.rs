//! The guard, which stops a plan when its job ends.
//!
//! An operator cannot be opened from here, so the checks stand between operators:
//!
//! - **At the exit**, where rows leave for the caller or a writer. An end wakes it, and it fails at
//!   once, whatever the operators on other threads are doing.
//! - **Above each operator** that can give many batches for one that it reads.
//! - **Below a hash join**, which can work for seconds on one batch and give nothing. There a slow
//!   join is fed in slices. A nested-loop join is not, since slices make it several times slower.
//!
//! Nothing at or above a writer is stopped, so a write that commits is reported as done.

mod node;
mod stragglers;
mod streams;
mod write;

use std::sync::Arc;

use crate::ffi::{Plan, Result};
use crate::jobend::{Session, Statement};
use node::{Guard, Role};
use stragglers::Activity;
pub use stragglers::wait_for_stragglers;

/// A read of no more rows than this is still answered while an end is pending.
const SHORT_READ_ROWS: u64 = 1000;

/// The column in which the Python package unnests a table function.
const TABLE_ROWS: &str = "__jobend_rows";

/// Operators that read a batch for each that they give, so that the check below serves for them.
/// Each check costs DataFusion an export and an import of every batch.
const IN_STEP: [&str; 8] = [
    "CoalescePartitionsExec",
    "CooperativeExec",
    "FilterExec",
    "GlobalLimitExec",
    "LocalLimitExec",
    "ProjectionExec",
    "RepartitionExec",
    "UnionExec",
];

const SINK: &str = "DataSinkExec";
const RECURSION: &str = "RecursiveQueryExec";

/// Guards a finished plan, in place of any guard that it or its parts had.
pub fn guard(plan: Plan, session: &Session) -> Result<Plan> {
    let plan = Operator::read(plan);
    let is_short = !plan.writes() && plan.rows_read().is_some_and(|rows| rows <= SHORT_READ_ROWS);
    Checks { statement: Arc::new(session.prepare(is_short)), activity: Arc::default() }.top(plan)
}

struct Operator {
    plan: Plan,
    name: String,
    inputs: Vec<Operator>,
}

impl Operator {
    fn read(plan: Plan) -> Self {
        let plan = plan.bare();
        let inputs = plan.children().into_iter().map(Self::read).collect();
        Self { name: plan.name(), plan, inputs }
    }

    /// Whether it may commit, or run after a commit. A provider's own writer is known only by the
    /// count of rows that it gives.
    fn writes(&self) -> bool {
        let schema = self.plan.schema();
        let gives_count = matches!(schema.children().collect::<Vec<_>>()[..], [only]
            if only.name() == Some("count") && only.format() == "L" && !only.nullable());
        gives_count || self.holds_sink()
    }

    fn holds_sink(&self) -> bool {
        self.name == SINK || self.inputs.iter().any(Self::holds_sink)
    }

    /// The product of the sizes of its sources, if they are known and bound its work.
    fn rows_read(&self) -> Option<u64> {
        let is_table_function = || {
            let schema = self.plan.schema();
            schema.children().any(|it| it.name().is_some_and(|name| name.starts_with(TABLE_ROWS)))
        };
        match self.name.as_str() {
            RECURSION => None,
            "UnnestExec" if !is_table_function() => None,
            _ if self.inputs.is_empty() => Some(self.plan.exact_rows()?.max(1)),
            _ => self.inputs.iter().try_fold(1, |rows: u64, it| rows.checked_mul(it.rows_read()?)),
        }
    }

    fn map_inputs(self, mut map: impl FnMut(usize, Self) -> Result<Plan>) -> Result<Plan> {
        if self.inputs.is_empty() {
            return Ok(self.plan);
        }
        let inputs = self.inputs.into_iter().enumerate().map(|(index, input)| map(index, input));
        self.plan.with_children(inputs.collect::<Result<_>>()?)
    }
}

/// What all the checks in one plan share.
#[derive(Clone)]
struct Checks {
    statement: Arc<Statement>,
    activity: Arc<Activity>,
}

impl Checks {
    fn top(&self, operator: Operator) -> Result<Plan> {
        if operator.name == SINK {
            let gate = Arc::<write::Gate>::default();
            let feed = |_, input| self.guarded(input, Role::Feed(gate.clone()));
            let sink = operator.map_inputs(feed)?;
            Ok(self.check(sink, Role::Sink(gate)))
        } else if operator.writes() {
            operator.map_inputs(|_, input| self.top(input))
        } else {
            self.guarded(operator, Role::Exit)
        }
    }

    fn guarded(&self, operator: Operator, role: Role) -> Result<Plan> {
        Ok(self.check(self.within(operator, false)?, role))
    }

    /// Guards the operator's inputs. A round of a recursive query may take microseconds, and runs
    /// as a new copy of its plan, so only its joins get checks. The rest yields to the exit.
    fn within(&self, operator: Operator, in_round: bool) -> Result<Plan> {
        let name = operator.name.clone();
        let in_round = in_round && !name.contains("Join");
        operator.map_inputs(|index, input| {
            let in_round = in_round || name == RECURSION && index == 1;
            if name == "HashJoinExec" && index == 1 {
                self.guarded(input, Role::Probe(Arc::default()))
            } else if in_round || input.name == RECURSION || IN_STEP.contains(&&*input.name) {
                self.within(input, in_round)
            } else {
                self.guarded(input, Role::Inner)
            }
        })
    }

    fn check(&self, plan: Plan, role: Role) -> Plan {
        if matches!(role, Role::Inner | Role::Probe(_)) && !plan.can_export_batches() {
            return plan;
        }
        plan.below(Arc::new(Guard { checks: self.clone(), role }))
    }
}
