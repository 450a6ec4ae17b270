//! Physical plans: DataFusion's operators, and nodes of this library's between them.

use std::any::Any;
use std::sync::Arc;

use prost::Message;

use super::{
    Batches, Config, Expr, List, Maybe, Outcome, Private, Properties, Result, Statistics, Stream,
    Text, Unused, keep, marker, released_on_drop, version,
};

/// `FFI_ExecutionPlan`
#[repr(C)]
pub struct Plan {
    properties: extern "C" fn(&Self) -> Properties,
    children: extern "C" fn(&Self) -> List<Self>,
    expressions: extern "C" fn(&Self) -> Outcome<List<Expr>>,
    dynamic_expressions: extern "C" fn(&Self) -> List<Expr>,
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

/// `FFI_TaskContext`, which holds the session's runtime and is only handed on.
#[repr(C)]
pub struct TaskContext {
    methods: [Unused; 6],
    release: unsafe extern "C" fn(&mut Self),
    private: Unused,
    marker: Unused,
}

released_on_drop!(Plan, TaskContext);

// SAFETY: the interface requires both of every plan.
unsafe impl Send for Plan {}
// SAFETY: likewise.
unsafe impl Sync for Plan {}
// SAFETY: it holds an `Arc<TaskContext>`, which is both.
unsafe impl Send for TaskContext {}
// SAFETY: likewise.
unsafe impl Sync for TaskContext {}

impl TaskContext {
    pub fn share(&'static self) -> Self {
        Self { release: keep, ..*self }
    }
}

impl Clone for Plan {
    fn clone(&self) -> Self {
        (self.clone)(self)
    }
}

impl Plan {
    /// The name of the operator's type.
    pub fn name(&self) -> String {
        (self.name)(self).as_str().to_owned()
    }

    pub fn children(&self) -> Vec<Self> {
        (self.children)(self).into_iter().collect()
    }

    pub fn with_children(&self, children: impl IntoIterator<Item = Self>) -> Result<Self> {
        (self.with_new_children)(self, children.into_iter().collect()).get()
    }

    pub fn with_partitions(&self, count: usize, config: Config) -> Result<Option<Self>> {
        (self.repartitioned)(self, count, config).get().map(Maybe::get)
    }

    pub fn properties(&self) -> Properties {
        (self.properties)(self)
    }

    pub fn expressions(&self) -> Vec<Expr> {
        (self.expressions)(self).get().into_iter().flatten().collect()
    }

    /// How many of [`Self::expressions`] are filters that it fills in for the scans below.
    pub fn dynamic_filters(&self) -> usize {
        (self.dynamic_expressions)(self).len()
    }

    pub fn statistics(&self) -> Option<Statistics> {
        Statistics::decode((self.statistics)(self, Maybe::None).get().ok()?.as_slice()).ok()
    }

    /// A panic in here, or in the stream, aborts the process: DataFusion's frames catch none.
    pub fn execute(&self, partition: usize, context: TaskContext) -> Result<Stream> {
        (self.execute)(self, partition, context).get()
    }

    /// The node, if this library has made the plan of a `T`.
    pub fn node<T: Node>(&self) -> Option<&T> {
        let node: &dyn Any = ((self.marker)() == marker()).then(|| &*self.exported().node)?;
        node.downcast_ref()
    }
}

/// An operator of this library's. Unless it says otherwise, it is a leaf.
pub trait Node: Any + Send + Sync {
    fn name(&self) -> &str;

    fn execute(&self, partition: usize, context: TaskContext) -> Result<Box<dyn Batches>>;

    /// The input that DataFusion sees, whose statistics it has.
    fn child(&self) -> Option<Plan> {
        None
    }

    fn with_child(&self, _: Plan) -> Result<Plan> {
        Err(format!("{} takes no input", self.name()))
    }

    /// Those of a leaf.
    fn statistics(&self) -> Option<Statistics> {
        None
    }

    /// DataFusion has asked for its metrics, of which it has none.
    fn inspected(&self) {}
}

#[derive(Clone)]
struct Exported {
    node: Arc<dyn Node>,
    properties: Arc<Properties>,
}

impl Plan {
    pub fn export(node: impl Node, properties: Properties) -> Self {
        Self::sharing(Exported { node: Arc::new(node), properties: Arc::new(properties) })
    }

    fn sharing(exported: Exported) -> Self {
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
            private: Private::new(exported),
            marker,
        }
    }

    fn exported(&self) -> &Exported {
        // SAFETY: this is called only for a plan that `sharing` has made.
        unsafe { self.private.get() }
    }
}

extern "C" fn properties(plan: &Plan) -> Properties {
    plan.exported().properties.lend()
}

extern "C" fn children(plan: &Plan) -> List<Plan> {
    plan.exported().node.child().into_iter().collect()
}

extern "C" fn expressions(_: &Plan) -> Outcome<List<Expr>> {
    Outcome::Ok(List::new())
}

extern "C" fn dynamic_expressions(_: &Plan) -> List<Expr> {
    List::new()
}

extern "C" fn with_new_children(plan: &Plan, mut children: List<Plan>) -> Outcome<Plan> {
    Outcome::of(|| match children.pop() {
        Some(child) => plan.exported().node.with_child(child),
        None => Ok(plan.clone()),
    })
}

extern "C" fn name(plan: &Plan) -> Text {
    plan.exported().node.name().into()
}

extern "C" fn execute(plan: &Plan, partition: usize, context: TaskContext) -> Outcome<Stream> {
    let Exported { node, properties } = plan.exported();
    Outcome::of(|| Ok(Stream::export(node.execute(partition, context)?, properties.clone())))
}

extern "C" fn repartitioned(_: &Plan, _: usize, _: Config) -> Outcome<Maybe<Plan>> {
    Outcome::Ok(Maybe::None)
}

extern "C" fn metrics(plan: &Plan) -> Maybe<List<Unused>> {
    plan.exported().node.inspected();
    Maybe::None
}

extern "C" fn statistics(plan: &Plan, partition: Maybe<usize>) -> Outcome<List<u8>> {
    let Exported { node, properties } = plan.exported();
    if let Some(child) = node.child() {
        return (child.statistics)(&child, partition);
    }
    let unknown = || Statistics::unknown(properties.columns());
    Outcome::Ok(node.statistics().unwrap_or_else(unknown).encode_to_vec().as_slice().into())
}

extern "C" fn clone(plan: &Plan) -> Plan {
    Plan::sharing(plan.exported().clone())
}

unsafe extern "C" fn release(plan: &mut Plan) {
    // SAFETY: `sharing` made the plan, which is being dropped.
    unsafe { plan.private.release::<Exported>() }
}
