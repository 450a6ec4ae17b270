//! Physical plans: DataFusion's operators, and nodes of this library's between them.

use std::sync::Arc;

use arrow_array::ffi::FFI_ArrowSchema;
use prost::Message;

use super::{
    Batches, Config, List, Maybe, Outcome, Private, Result, Stream, Text, Unused, marker,
    released_on_drop, version,
};

/// `FFI_ExecutionPlan`
#[repr(C)]
pub struct Plan {
    properties: extern "C" fn(&Self) -> Properties,
    children: extern "C" fn(&Self) -> List<Self>,
    expressions: extern "C" fn(&Self) -> Outcome<List<Unused>>,
    dynamic_expressions: extern "C" fn(&Self) -> List<Unused>,
    with_new_children: extern "C" fn(&Self, List<Self>) -> Outcome<Self>,
    name: extern "C" fn(&Self) -> Text,
    execute: extern "C" fn(&Self, usize, TaskContext) -> Outcome<Stream>,
    repartitioned: extern "C" fn(&Self, usize, Config) -> Outcome<Maybe<Self>>,
    metrics: extern "C" fn(&Self) -> Maybe<List<Unused>>,
    statistics: extern "C" fn(&Self, Maybe<usize>) -> Outcome<List<u8>>,
    clone: extern "C" fn(&Self) -> Self,
    release: unsafe extern "C" fn(&mut Self),
    version: extern "C" fn() -> u64,
    private: Private,
    marker: extern "C" fn() -> usize,
}

/// `FFI_PlanProperties`
#[repr(C)]
struct Properties {
    methods: [Unused; 4],
    schema: extern "C" fn(&Self) -> FFI_ArrowSchema,
    release: unsafe extern "C" fn(&mut Self),
    private: Unused,
    marker: Unused,
}

/// `FFI_TaskContext`, which holds the session's runtime and is only handed on.
#[repr(C)]
pub struct TaskContext {
    methods: [Unused; 6],
    release: unsafe extern "C" fn(&mut Self),
    private: Unused,
    marker: Unused,
}

released_on_drop!(Plan, Properties, TaskContext);

// SAFETY: the interface requires both of every plan.
unsafe impl Send for Plan {}
// SAFETY: likewise.
unsafe impl Sync for Plan {}

impl Clone for Plan {
    fn clone(&self) -> Self {
        (self.clone)(self)
    }
}

impl Plan {
    /// The name of the operator's type. Little else can be learnt of it.
    pub fn name(&self) -> String {
        (self.name)(self).as_str().to_owned()
    }

    pub fn children(&self) -> Vec<Self> {
        (self.children)(self).into_iter().collect()
    }

    pub fn with_children(&self, children: Vec<Self>) -> Result<Self> {
        (self.with_new_children)(self, children.into_iter().collect()).get()
    }

    pub fn schema(&self) -> FFI_ArrowSchema {
        let properties = (self.properties)(self);
        (properties.schema)(&properties)
    }

    /// Not if a column's name holds a NUL, as one made from the text of an expression may.
    pub fn can_export_batches(&self) -> bool {
        !self.schema().format.is_null()
    }

    /// How many rows it gives, if that is known for certain.
    pub fn exact_rows(&self) -> Option<u64> {
        let statistics = (self.statistics)(self, Maybe::None).get().ok()?;
        let rows = Statistics::decode(statistics.as_slice()).ok()?.rows?;
        rows.value?.unsigned.filter(|_| !rows.is_inexact)
    }

    pub fn execute(&self, partition: usize, context: TaskContext) -> Result<Stream> {
        (self.execute)(self, partition, context).get()
    }

    /// The plan without the nodes that this library has put on top of it.
    pub fn bare(self) -> Self {
        if (self.marker)() == marker() { self.exported().input.clone().bare() } else { self }
    }
}

/// What is needed of three messages of datafusion-proto-common.
#[derive(Message)]
struct Statistics {
    #[prost(message, optional, tag = "1")]
    rows: Option<Precision>,
}

#[derive(Message)]
struct Precision {
    #[prost(bool, tag = "1")]
    is_inexact: bool,
    #[prost(message, optional, tag = "2")]
    value: Option<ScalarValue>,
}

#[derive(Message)]
struct ScalarValue {
    #[prost(uint64, optional, tag = "11")]
    unsigned: Option<u64>,
}

/// A node with one input, whose rows, properties and statistics it leaves as they are.
pub trait Node: Send + Sync {
    fn name(&self) -> &str;

    fn execute(
        &self,
        input: &Plan,
        partition: usize,
        context: TaskContext,
    ) -> Result<Box<dyn Batches>>;
}

#[derive(Clone)]
struct Exported {
    node: Arc<dyn Node>,
    input: Plan,
}

impl Plan {
    pub fn below(self, node: Arc<dyn Node>) -> Self {
        Self {
            properties,
            children,
            expressions,
            dynamic_expressions,
            with_new_children,
            name,
            execute,
            repartitioned,
            metrics,
            statistics,
            clone,
            release,
            version,
            private: Private::new(Exported { node, input: self }),
            marker,
        }
    }

    fn exported(&self) -> &Exported {
        // SAFETY: this is called only for a plan that `below` has made.
        unsafe { self.private.get() }
    }
}

extern "C" fn properties(plan: &Plan) -> Properties {
    let input = &plan.exported().input;
    (input.properties)(input)
}

extern "C" fn children(plan: &Plan) -> List<Plan> {
    [plan.exported().input.clone()].into_iter().collect()
}

extern "C" fn expressions(_: &Plan) -> Outcome<List<Unused>> {
    Outcome::Ok(List::new())
}

extern "C" fn dynamic_expressions(_: &Plan) -> List<Unused> {
    List::new()
}

extern "C" fn with_new_children(plan: &Plan, mut children: List<Plan>) -> Outcome<Plan> {
    let input = children.pop().filter(|_| children.is_empty());
    let input = input.ok_or_else(|| "jobend's guard takes one input".to_owned());
    input.map(|input| input.below(plan.exported().node.clone())).into()
}

extern "C" fn name(plan: &Plan) -> Text {
    plan.exported().node.name().into()
}

extern "C" fn execute(plan: &Plan, partition: usize, context: TaskContext) -> Outcome<Stream> {
    let Exported { node, input } = plan.exported();
    Outcome::of(|| Ok(Stream::export(node.execute(input, partition, context)?, input.clone())))
}

extern "C" fn repartitioned(_: &Plan, _: usize, _: Config) -> Outcome<Maybe<Plan>> {
    Outcome::Ok(Maybe::None)
}

extern "C" fn metrics(_: &Plan) -> Maybe<List<Unused>> {
    Maybe::None
}

extern "C" fn statistics(plan: &Plan, partition: Maybe<usize>) -> Outcome<List<u8>> {
    let input = &plan.exported().input;
    (input.statistics)(input, partition)
}

extern "C" fn clone(plan: &Plan) -> Plan {
    let Exported { node, input } = plan.exported().clone();
    input.below(node)
}

unsafe extern "C" fn release(plan: &mut Plan) {
    // SAFETY: `below` made the plan, which is being dropped.
    unsafe { plan.private.release::<Exported>() }
}
