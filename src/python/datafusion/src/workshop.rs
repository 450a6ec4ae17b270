//! Makes operators of DataFusion's own, which its C interface has no way to construct.
//!
//! The Python package plans a few queries in a context whose only rule is [`rule`]. That keeps one
//! operator of each kind, and giving it another input makes a new one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use std::task::{Context, Poll};

use crate::ffi::{Batches, Next, Node, Plan, Result, Settings, TaskContext};
use crate::{lock, stragglers};

pub const YIELDING: &str = "CooperativeExec";
pub const EXCHANGE: &str = "RepartitionExec";
pub const DEFERRING: &str = "ScalarSubqueryExec";
const BUFFER: &str = "BufferExec";
const MERGE: &str = "CoalescePartitionsExec";

static SEEN: Mutex<BTreeMap<String, Plan>> = Mutex::new(BTreeMap::new());
static STOCK: OnceLock<Stock> = OnceLock::new();

thread_local! {
    static HANDED_OVER: RefCell<Option<Plan>> = const { RefCell::new(None) };
}

pub struct Stock {
    yielding: Plan,
    relay: Plan,
    deferring: Plan,
    buffer: Plan,
    merge: Plan,
    context: TaskContext,
    process: u32,
}

impl Stock {
    pub fn get() -> Result<&'static Self> {
        STOCK.get().ok_or_else(|| "this version of DataFusion lacks what jobend needs".into())
    }

    /// A forked child has none of DataFusion's threads.
    pub fn has_threads(&self) -> bool {
        self.process == std::process::id()
    }

    /// It has no memory limit, and a batch size of 1, so that an exchange joins no batches.
    pub fn spare_context(&'static self) -> TaskContext {
        self.context.share()
    }

    /// Lets its task be cancelled, after at most 128 batches.
    pub fn yielding(&self, input: Plan) -> Result<Plan> {
        self.yielding.with_children([input])
    }

    /// Reads each partition of `input` in a task, and gives one.
    pub fn relayed(&self, input: Plan) -> Result<Plan> {
        self.relay.with_children([input])
    }

    /// Starts `input` only when it is first read.
    pub fn deferred(&self, input: Plan) -> Result<Plan> {
        if input.name() == DEFERRING { Ok(input) } else { self.deferring.with_children([input]) }
    }

    /// Reads each partition of `input` in a task, one batch ahead.
    pub fn buffered(&self, input: Plan) -> Result<Plan> {
        self.buffer.with_children([input])
    }

    pub fn merged(&self, input: Plan) -> Result<Plan> {
        self.merge.with_children([input])
    }
}

/// Makes `plan` the next that this thread gets from the workshop, the only way to give it to Python.
pub fn hand_over(plan: Plan) {
    HANDED_OVER.set(Some(plan));
}

pub fn rule(plan: Plan, settings: Settings<'_>) -> Result<Plan> {
    if STOCK.get().is_some() {
        return Ok(HANDED_OVER.take().unwrap_or(plan));
    }
    let mut seen = lock(&SEEN);
    let mut unseen = vec![plan.clone()];
    while let Some(operator) = unseen.pop() {
        unseen.extend(operator.children());
        if operator.name() != EXCHANGE || !operator.properties().is_keyed() {
            seen.insert(operator.name(), operator);
        }
    }
    if let Some(exchange) = seen.get_mut(EXCHANGE) {
        *exchange = exchange.with_partitions(1, settings.get())?.ok_or("no exchange")?;
    }
    Ok(Plan::export(Opening { like: plan.clone() }, plan.properties()))
}

/// Running it completes the stock, with the context that it is given.
struct Opening {
    like: Plan,
}

impl Node for Opening {
    fn name(&self) -> &str {
        "JobEndWorkshop"
    }

    fn execute(&self, _: usize, context: TaskContext) -> Result<Box<dyn Batches>> {
        let mut seen = lock(&SEEN);
        let mut take = |name| seen.remove(name).ok_or(format!("DataFusion has made no {name}"));
        let stock = Stock {
            yielding: take(YIELDING)?,
            relay: take(EXCHANGE)?,
            deferring: take(DEFERRING)?,
            buffer: take(BUFFER)?,
            merge: take(MERGE)?,
            context,
            process: std::process::id(),
        };
        seen.clear();
        stragglers::post_attendants(STOCK.get_or_init(|| stock), &self.like)?;
        Ok(Box::new(NoRows))
    }
}

struct NoRows;

impl Batches for NoRows {
    fn poll_next(&mut self, _: &mut Context<'_>) -> Result<Next> {
        Ok(Poll::Ready(None))
    }
}
