//! What can be learnt of a plan's operators through the C interface.

use super::node::bare;
use crate::ffi::{Batches, Node, Plan, Result, Statistics, TaskContext};
use crate::workshop::{EXCHANGE, YIELDING};

pub(super) const SINK: &str = "DataSinkExec";
pub(super) const RECURSION: &str = "RecursiveQueryExec";
pub(super) const PROJECTION: &str = "ProjectionExec";

/// The column in which the Python package unnests a table function.
const TABLE_ROWS: &str = "__jobend_rows";

/// Operators that read a batch for each that they give.
const IN_STEP: [&str; 9] = [
    "CoalescePartitionsExec",
    "FilterExec",
    "GlobalLimitExec",
    "LocalLimitExec",
    "ScalarSubqueryExec",
    "UnionExec",
    EXCHANGE,
    PROJECTION,
    YIELDING,
];

/// DataFusion's own sources.
const QUICK_SOURCES: [&str; 5] =
    ["DataSourceExec", "EmptyExec", "LazyMemoryExec", "PlaceholderRowExec", "WorkTableExec"];

/// Functions that take about a millisecond for a batch at most.
const QUICK_FUNCTIONS: &str = "abs avg bool_and bool_or btrim ceil character_length coalesce \
    concat count date_bin date_part date_trunc ends_with first_value floor generate_series \
    get_field greatest last_value least left lower ltrim max min nullif range right round rtrim \
    scalar_subquery starts_with stddev substr sum trunc upper var";

/// How the names of casts and types begin, which are also followed by a bracket.
const NO_FUNCTIONS: &str =
    "Boolean CAST Date Decimal Dictionary Float Int LargeUtf8 Some TRY_CAST Time UInt Utf8";

pub(super) struct Operator {
    pub plan: Plan,
    pub name: String,
    pub inputs: Vec<Operator>,
    /// The text of each of its expressions.
    pub expressions: Vec<String>,
}

impl Operator {
    /// Leaves out the nodes of any earlier guard.
    pub fn read(plan: Plan, is_root: bool) -> Result<Self> {
        let plan = bare(plan, is_root)?;
        let inputs = plan.children().into_iter().map(|input| Self::read(input, false));
        let expressions = plan.expressions().iter().map(|it| it.text()).collect();
        Ok(Self { name: plan.name(), inputs: inputs.collect::<Result<_>>()?, expressions, plan })
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.inputs.iter().any(|input| input.any(test))
    }

    pub fn map_inputs(self, mut map: impl FnMut(usize, Self) -> Result<Plan>) -> Result<Plan> {
        if self.inputs.is_empty() {
            return Ok(self.plan);
        }
        let inputs = self.inputs.into_iter().enumerate().map(|(index, input)| map(index, input));
        self.plan.with_children(inputs.collect::<Result<Vec<_>>>()?)
    }

    /// Whether it may commit, or run after a commit. A provider's own writer is known only by the
    /// count of rows that it gives.
    pub fn writes(&self) -> bool {
        let schema = self.plan.properties().schema();
        let gives_count = matches!(schema.children().collect::<Vec<_>>()[..], [only]
            if only.name() == Some("count") && only.format() == "L" && !only.nullable());
        gives_count || self.any(&|it| it.name == SINK)
    }

    /// The product of the sizes of its sources, if they are known and bound its work.
    pub fn rows_read(&self) -> Option<u64> {
        match self.name.as_str() {
            RECURSION => None,
            "UnnestExec" if !self.has_column(|name| name.starts_with(TABLE_ROWS)) => None,
            _ if self.inputs.is_empty() => Some(self.plan.statistics()?.exact_rows()?.max(1)),
            _ => self.inputs.iter().try_fold(1, |rows: u64, it| rows.checked_mul(it.rows_read()?)),
        }
    }

    /// Whether it sorts or hashes its rows.
    pub fn reorders(&self) -> bool {
        self.name == "SortExec" || self.plan.properties().is_keyed()
    }

    /// Whether it may give any number of batches without reading one.
    pub fn multiplies(&self) -> bool {
        !self.inputs.is_empty() && self.name != RECURSION && !IN_STEP.contains(&&*self.name)
    }

    /// Whether one batch of its input `index`, or of its own for a source, may take long.
    pub fn may_be_slow(&self, index: usize) -> bool {
        match self.name.as_str() {
            "NestedLoopJoinExec" | "PiecewiseMergeJoinExec" | "HashJoinExec" if index == 0 => false,
            "NestedLoopJoinExec" | "PiecewiseMergeJoinExec" | "SortMergeJoinExec" => true,
            "BoundedWindowAggExec" | "WindowAggExec" => true,
            // The aggregate functions show only in the names of their results.
            "AggregateExec" if self.has_column(calls_slow_function) => true,
            name if self.inputs.is_empty() && !QUICK_SOURCES.contains(&name) => true,
            _ => self.expressions.iter().any(|text| calls_slow_function(text)),
        }
    }

    /// Whether this is a hash join that may go through many matches and give no row for them: one
    /// with a filter, or one that only asks whether there is a match.
    pub fn may_discard_matches(&self) -> bool {
        // Its keys come in pairs.
        let has_filter = || (self.expressions.len() + self.plan.dynamic_filters()) % 2 == 1;
        self.name == "HashJoinExec" && (has_filter() || !self.gives_each_match())
    }

    /// The type of a join is hidden, but shows in its estimate for inputs whose rows all match.
    fn gives_each_match(&self) -> bool {
        const ROWS: u64 = 1000;
        let inputs = self.inputs.iter().map(|input| {
            let properties = input.plan.properties();
            Plan::export(Mock(Statistics::of_equal_rows(ROWS, properties.columns())), properties)
        });
        let join = self.plan.with_children(inputs).ok();
        join.and_then(|it| it.statistics()?.estimated_rows()).is_some_and(|rows| rows > 2 * ROWS)
    }

    /// Whether this is an exchange that has nothing to do but pass on flat columns, as it reads them.
    pub fn is_plain_exchange(&self) -> bool {
        if self.name != EXCHANGE {
            return false;
        }
        let properties = self.plan.properties();
        let is_flat = properties
            .schema()
            .children()
            .all(|column| column.dictionary().is_none() && column.children().next().is_none());
        is_flat && (!properties.is_ordered() || self.inputs[0].plan.properties().partitions() == 1)
    }

    /// Whether no operator above can rely on the partition that a row is in. A union's partitions
    /// may each have a constant, which the interface does not tell.
    pub fn has_arbitrary_partitions(&self) -> bool {
        let properties = self.plan.properties();
        !properties.is_keyed()
            && !properties.is_ordered()
            && !self.any(&|it| matches!(&*it.name, "UnionExec" | "InterleaveExec"))
    }

    fn has_column(&self, test: impl Fn(&str) -> bool) -> bool {
        self.plan.properties().schema().children().any(|it| it.name().is_some_and(&test))
    }
}

/// It errs towards true, which costs a check and nothing else.
fn calls_slow_function(text: &str) -> bool {
    text.match_indices('(').any(|(bracket, _)| {
        let name = text[..bracket].rsplit([' ', '(', '[', ',']).next().unwrap_or_default();
        !name.is_empty()
            && !QUICK_FUNCTIONS.split(' ').any(|quick| quick == name)
            && !NO_FUNCTIONS.split(' ').any(|start| name.starts_with(start))
    })
}

/// An input that is only asked for its statistics.
struct Mock(Statistics);

impl Node for Mock {
    fn name(&self) -> &str {
        "JobEndMock"
    }

    fn execute(&self, _: usize, _: TaskContext) -> Result<Box<dyn Batches>> {
        Err("a mock has no rows".into())
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(self.0.clone())
    }
}
