//! The guard, which stops a plan when its job ends.
//!
//! A check costs DataFusion an export and an import of every batch, and needs a [`shield`]. So
//! there are few, and the rest of the plan stops because its tasks are cancelled:
//!
//! - **At the exit**, where rows leave for the caller or a writer. An end wakes it, and it fails at
//!   once and drops the plan, whatever the operators are doing.
//! - **A task can be cancelled when it yields**, which sources do every 128 batches. An operator that
//!   can give many batches for one that it reads is made to do the same.
//! - **Below an operator that may be slow**, that is too seldom, and each batch is checked. A hash
//!   join that can work for seconds and give nothing is fed in slices. A nested-loop join is not,
//!   since slices make it several times slower.
//!
//! Nothing at or above a writer is stopped, so a write that commits is reported as done.

mod node;
mod operator;
mod raising;
mod shield;
mod streams;
mod write;

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::ffi::{Plan, Result};
use crate::jobend::{Session, Statement};
use crate::workshop::{EXCHANGE, Stock, YIELDING};
use node::{Check, Role};
use operator::{Operator, PROJECTION, RECURSION, SINK};
use shield::Shield;

/// A read of no more rows than this is still answered while an end is pending.
const SHORT_READ_ROWS: u64 = 1000;

/// Each yielding node takes one of the 128 steps that a task has between two yields. Where no check
/// can stand, this many make it yield that much sooner.
const YIELDS_FOR_A_CHECK: usize = 16;

/// With 128 of them in a row, a task would never get a batch.
const MOST_YIELDS_IN_A_ROW: usize = 80;

/// What this thread makes plans for. The Python package has the same numbers.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To run it for its rows, whichever partition they are in.
    Rows,
    /// To run it for each partition's rows.
    Partitions,
    /// To look at its operators, and perhaps to run it.
    Inspect,
    /// Only to print it.
    Explain,
    /// To run it for its rows, one partition after the other.
    Sequence,
}

thread_local! {
    static PURPOSE: Cell<Purpose> = const { Cell::new(Purpose::Rows) };
}

/// How many threads want a [`Purpose::Sequence`]. One of DataFusion's may plan for them, so it goes
/// for every thread that has no other purpose, to which it gives the same rows.
static SEQUENCES: AtomicUsize = AtomicUsize::new(0);

impl Purpose {
    fn current() -> Self {
        match PURPOSE.get() {
            Self::Rows if SEQUENCES.load(SeqCst) > 0 => Self::Sequence,
            purpose => purpose,
        }
    }

    /// Gives the one before.
    pub fn set(self) -> Self {
        let before = PURPOSE.replace(self);
        SEQUENCES.fetch_add(usize::from(self == Self::Sequence), SeqCst);
        SEQUENCES.fetch_sub(usize::from(before == Self::Sequence), SeqCst);
        before
    }
}

/// Guards a finished plan, in place of any guard that it or its parts had.
pub fn guard(plan: Plan, session: &Session) -> Result<Plan> {
    if Purpose::current() == Purpose::Explain {
        return Ok(plan);
    }
    let root = Operator::read(plan, true)?;
    let purpose = match Purpose::current() {
        // An operator that spills leaves no memory for buffers.
        Purpose::Sequence if root.any(&Operator::reorders) => Purpose::Rows,
        Purpose::Sequence => Purpose::Partitions,
        purpose => purpose,
    };
    raising::refuse_stray_checks(&root)?;
    let writes = root.writes();
    let is_short = !writes && root.rows_read().is_some_and(|rows| rows <= SHORT_READ_ROWS);
    let statement = Arc::new(session.prepare(is_short));
    let checks = Checks { statement, stock: Stock::get()?, purpose, is_short };
    let (plan, role) = if writes {
        (checks.writer(root)?, Role::Outcome)
    } else {
        (checks.read(root)?, Role::Exit)
    };
    let keeps_partitions = purpose != Purpose::Rows || plan.properties().partitions() == 0;
    let shield = if keeps_partitions { Shield::keeping_partitions(&plan) } else { Shield::Relay };
    let check = checks.check(role, shield);
    if purpose == Purpose::Inspect { Ok(check.above(plan)) } else { check.sealing(plan) }
}

/// Places the checks of one plan.
struct Checks {
    statement: Arc<Statement>,
    stock: &'static Stock,
    purpose: Purpose,
    is_short: bool,
}

/// Where in the plan an operator stands.
#[derive(Clone, Copy)]
struct Place {
    /// Its task yields for each batch that it gives.
    feeds_exchange: bool,
    /// In the recursive term of a query, and below no join there. A round may take microseconds.
    in_round: bool,
    yields_above: usize,
}

impl Checks {
    fn check(&self, role: Role, shield: Shield) -> Check {
        Check { statement: self.statement.clone(), role, shield }
    }

    fn exit(&self, plan: Plan, role: Role) -> Plan {
        self.check(role, Shield::keeping_partitions(&plan)).above(plan)
    }

    fn writer(&self, operator: Operator) -> Result<Plan> {
        if operator.name == SINK {
            let gate = Arc::<write::Gate>::default();
            let feed = |_, input| Ok(self.exit(self.read(input)?, Role::Feed(gate.clone())));
            let sink = operator.map_inputs(feed)?;
            Ok(self.exit(sink, Role::Sink(gate)))
        } else if operator.writes() {
            operator.map_inputs(|_, input| self.writer(input))
        } else {
            Ok(self.exit(self.read(operator)?, Role::Exit))
        }
    }

    fn read(&self, operator: Operator) -> Result<Plan> {
        self.within(operator, Place { feeds_exchange: true, in_round: false, yields_above: 0 })
    }

    /// Guards the operator's inputs.
    fn within(&self, operator: Operator, place: Place) -> Result<Plan> {
        let name = operator.name.clone();
        let in_round = place.in_round && !name.contains("Join");
        let feeds_exchange = name == EXCHANGE || name == PROJECTION && place.feeds_exchange;
        let needs_none = self.is_short || in_round || feeds_exchange;
        let role = |(index, input): (usize, &Operator)| match () {
            () if needs_none => None,
            () if index == 1 && operator.may_discard_matches() => Some(Role::Probe(Arc::default())),
            () if operator.may_be_slow(index) => Some(Role::Inner),
            () => (input.inputs.is_empty() && input.may_be_slow(0)).then_some(Role::Inner),
        };
        let mut roles: Vec<_> = operator.inputs.iter().enumerate().map(role).collect();
        let yields_above = place.yields_above + usize::from(name == YIELDING);
        operator.map_inputs(|index, input| {
            let in_round = in_round || name == RECURSION && index == 1;
            let place = Place { feeds_exchange, in_round, yields_above };
            match roles[index].take() {
                Some(role) => self.checked(input, role, place),
                None if needs_none || name == YIELDING || !input.multiplies() => {
                    self.within(input, place)
                }
                None => self.yielding(input, 1, place),
            }
        })
    }

    fn checked(&self, input: Operator, role: Role, place: Place) -> Result<Plan> {
        let properties = input.plan.properties();
        let shielded = Place { feeds_exchange: true, yields_above: 0, ..place };
        let shield = if !properties.can_export_batches() {
            None
        } else if input.is_plain_exchange() {
            let start_late = |_, source| self.stock.deferred(self.within(source, shielded)?);
            return Ok(self.check(role, Shield::Own).above(input.map_inputs(start_late)?));
        } else if properties.partitions() == 1 {
            Some(Shield::Relay)
        } else if self.purpose == Purpose::Rows && input.has_arbitrary_partitions() {
            Some(Shield::pool())
        } else {
            None
        };
        match shield {
            Some(shield) => Ok(self.check(role, shield).above(self.within(input, shielded)?)),
            // A slice stays a slice on its way through these.
            None if [PROJECTION, YIELDING].contains(&&*input.name) => {
                let yields_above = place.yields_above + usize::from(input.name == YIELDING);
                let place = Place { yields_above, ..place };
                input.map_inputs(|_, input| self.checked(input, role.clone(), place))
            }
            None => self.yielding(input, YIELDS_FOR_A_CHECK, place),
        }
    }

    fn yielding(&self, input: Operator, times: usize, place: Place) -> Result<Plan> {
        let times = times.min(MOST_YIELDS_IN_A_ROW.saturating_sub(place.yields_above));
        let plan =
            self.within(input, Place { yields_above: place.yields_above + times, ..place })?;
        (0..times).try_fold(plan, |plan, _| self.stock.yielding(plan))
    }
}
