//! The nodes that hold a check.

use std::sync::{Arc, Mutex};
use std::task::Context;

use super::shield::Shield;
use super::streams::{Checked, Exit, Input, Paced};
use super::write::Gate;
use crate::ffi::{Batches, Next, Node, Plan, Result, TaskContext};
use crate::jobend::Statement;
use crate::lock;
use crate::pace::Pace;
use crate::workshop::{self, Stock};

#[derive(Clone)]
pub(super) enum Role {
    /// The input of an operator that may be slow.
    Inner,
    /// The input that a hash join streams.
    Probe(Arc<Pace>),
    /// The root of a read, or the input of a provider's own writer.
    Exit,
    /// The input of a sink.
    Feed(Arc<Gate>),
    /// The sink itself.
    Sink(Arc<Gate>),
    /// The root of a write, which is never stopped.
    Outcome,
}

pub(super) struct Check {
    pub statement: Arc<Statement>,
    pub role: Role,
    pub shield: Shield,
}

impl Check {
    /// A node that shows its input.
    pub fn above(self, input: Plan) -> Plan {
        let properties = input.properties();
        Plan::export(Guard { check: self, input }, properties)
    }

    /// A leaf that hides its input.
    pub fn sealing(self, input: Plan) -> Result<Plan> {
        let properties = self.outward(input.clone())?.properties();
        Ok(Plan::export(Seal { check: self, input: Arc::new(Some(input).into()) }, properties))
    }

    /// What can take the place of the check.
    fn outward(&self, input: Plan) -> Result<Plan> {
        let merges = matches!(self.shield, Shield::Relay) && input.properties().partitions() > 1;
        if merges { Stock::get()?.merged(input) } else { Ok(input) }
    }

    fn behind(&self, shield: Shield) -> Self {
        Self { statement: self.statement.clone(), role: self.role.clone(), shield }
    }

    fn read(&self, input: &Plan, partition: usize, context: TaskContext) -> Result<Input> {
        let Self { statement, role, shield } = self;
        let start = || shield.read(input, partition, context);
        let checked = |input| Checked::new(input, statement);
        if matches!(role, Role::Exit | Role::Feed(_)) {
            statement.begin(partition)?;
        }
        Ok(match role {
            Role::Inner => Box::new(checked(start()?)),
            Role::Probe(pace) => Box::new(checked(Box::new(Paced::new(start()?, pace)))),
            Role::Exit => Box::new(Exit::new(checked(start()?))),
            Role::Feed(gate) => Box::new(gate.feed(Exit::new(checked(start()?)))),
            Role::Sink(gate) => Box::new(gate.sink(start)?),
            Role::Outcome => start()?,
        })
    }
}

/// The plan without this library's nodes on top. Only at a root may its partitions change.
pub(super) fn bare(plan: Plan, is_root: bool) -> Result<Plan> {
    if let Some(guard) = plan.node::<Guard>() {
        return bare(guard.input.clone(), is_root);
    }
    let Some(seal) = plan.node::<Seal>() else { return Ok(plan) };
    let input = bare(seal.input()?, is_root)?;
    if is_root { Ok(input) } else { seal.check.outward(input) }
}

struct Guard {
    check: Check,
    input: Plan,
}

impl Node for Guard {
    fn name(&self) -> &str {
        "JobEndGuard"
    }

    fn execute(&self, partition: usize, context: TaskContext) -> Result<Input> {
        self.check.read(&self.input, partition, context)
    }

    fn child(&self) -> Option<Plan> {
        Some(self.input.clone())
    }

    fn with_child(&self, input: Plan) -> Result<Plan> {
        Ok(self.check.behind(self.check.shield.renewed(&input)).above(input))
    }
}

/// The only owner of a plan, which it drops when it fails.
///
/// An exchange's tasks run until the *plan* is dropped, and a DataFrame keeps its last plan.
struct Seal {
    check: Check,
    input: Arc<Mutex<Option<Plan>>>,
}

impl Seal {
    fn input(&self) -> Result<Plan> {
        lock(&self.input).clone().ok_or_else(|| "this plan has failed and cannot run again".into())
    }
}

impl Node for Seal {
    /// The Python package knows it by this name.
    fn name(&self) -> &str {
        "JobEndSeal"
    }

    fn execute(&self, partition: usize, context: TaskContext) -> Result<Input> {
        let batches = self.check.read(&self.input()?, partition, context)?;
        Ok(Box::new(Sealed { batches, plan: self.input.clone() }))
    }

    /// The Python package wants the plan that has run, for its metrics.
    fn inspected(&self) {
        if let (Ok(input), super::Purpose::Inspect) = (self.input(), super::Purpose::current()) {
            workshop::hand_over(self.check.behind(Shield::keeping_partitions(&input)).above(input));
        }
    }
}

struct Sealed {
    batches: Input,
    plan: Arc<Mutex<Option<Plan>>>,
}

impl Batches for Sealed {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Result<Next> {
        self.batches.poll_next(cx).inspect_err(|_| drop(lock(&self.plan).take()))
    }
}
