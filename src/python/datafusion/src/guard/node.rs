//! The node that holds a check.

use std::sync::Arc;

use super::Checks;
use super::streams::{Checked, Exit, Paced};
use super::write::Gate;
use crate::ffi::{Batches, Node, Plan, Result, TaskContext};
use crate::pace::Pace;

pub(super) enum Role {
    Inner,
    /// The input that a join streams.
    Probe(Arc<Pace>),
    /// The root of a read, or the input of a provider's own writer.
    Exit,
    /// The input of a sink.
    Feed(Arc<Gate>),
    /// The sink itself.
    Sink(Arc<Gate>),
}

pub(super) struct Guard {
    pub checks: Checks,
    pub role: Role,
}

impl Node for Guard {
    fn name(&self) -> &str {
        "JobEndGuard"
    }

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        context: TaskContext,
    ) -> Result<Box<dyn Batches>> {
        let Self { checks, role } = self;
        let start = || input.execute(partition, context);
        let checked = |input| Checked::new(input, checks);
        if matches!(role, Role::Exit | Role::Feed(_)) {
            checks.statement.begin(partition)?;
        }
        Ok(match role {
            Role::Inner => Box::new(checked(start()?)),
            Role::Probe(pace) => Box::new(Checked::new(Paced::new(start()?, pace), checks)),
            Role::Exit => Box::new(Exit::new(checked(start()?))),
            Role::Feed(gate) => Box::new(gate.feed(Exit::new(checked(start()?)))),
            Role::Sink(gate) => Box::new(gate.sink(start)?),
        })
    }
}
