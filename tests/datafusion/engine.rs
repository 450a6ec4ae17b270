//! A context with a job and a runtime of its own, driven from plain tests.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use jobend::{Job, Mode, Session, SqlError, SqlState};
use tokio::runtime::{Builder, Runtime};

use crate::support::process::wait_until;
use crate::tpch::queries::to_text;

pub type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, Copy, Debug)]
pub enum Threads {
    One,
    Two,
}

pub struct Engine {
    pub context: SessionContext,
    pub job: Job,
    /// `None` for stock DataFusion.
    pub session: Option<Arc<Session>>,
    pub runtime: Arc<Runtime>,
}

impl Engine {
    pub fn new() -> Self {
        Self::with_threads(Threads::Two)
    }

    pub fn with_threads(threads: Threads) -> Self {
        Self::stock(threads).attached()
    }

    pub fn stock(threads: Threads) -> Self {
        let (mut runtime, partitions) = match threads {
            Threads::One => (Builder::new_current_thread(), 1),
            Threads::Two => (Builder::new_multi_thread(), 2),
        };
        let config = SessionConfig::new().with_target_partitions(partitions);
        Self {
            context: SessionContext::new_with_config(config),
            job: Job::new(),
            session: None,
            runtime: runtime.worker_threads(2).enable_all().build().unwrap().into(),
        }
    }

    pub fn attached(mut self) -> Self {
        self.session = Some(jobend::datafusion::attach(&self.context, &self.job).unwrap());
        self
    }

    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        let batches = self.runtime.block_on(async { self.context.sql(sql).await?.collect().await });
        Ok(lines(&batches?))
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    #[track_caller]
    pub fn sorted_rows(&self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort();
        rows
    }

    #[track_caller]
    pub fn error(&self, sql: &str) -> SqlError {
        let error = self.try_rows(sql).expect_err(sql);
        SqlError::of(&error).unwrap_or_else(|| panic!("{sql}: {error}"))
    }

    #[track_caller]
    pub fn plan(&self, sql: &str) -> Plan {
        let plan = async { self.context.sql(sql).await?.create_physical_plan().await };
        self.runtime.block_on(plan).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub fn execute(&self, plan: &Plan) -> Result<Vec<String>> {
        Ok(lines(&self.runtime.block_on(collect(plan.clone(), self.context.task_ctx()))?))
    }

    /// Adds a function that gives back its BIGINT argument after calling `effect` with each value.
    pub fn add_function(&self, name: &str, effect: impl Fn(i64) + Send + Sync + 'static) {
        let call = move |arguments: &[ColumnarValue]| {
            let values = arguments[0].to_array(1)?;
            datafusion::common::cast::as_int64_array(&values)?.iter().flatten().for_each(&effect);
            Ok(arguments[0].clone())
        };
        let (of, volatility) = (DataType::Int64, Volatility::Immutable);
        self.context.register_udf(create_udf(
            name,
            vec![of.clone()],
            of,
            volatility,
            Arc::new(call),
        ));
    }

    /// Runs a plan that would take hours, ends the job once `under_way`, and expects all to stop.
    #[track_caller]
    pub fn assert_stops(&self, plan: Plan, under_way: impl Fn(&Plan) -> bool) {
        let (shown, runtime) = (show(&plan), self.runtime.clone());
        let work = collect(plan.clone(), self.context.task_ctx());
        // Not a scoped thread: one that never stops must fail the test, and not hang it.
        let query = std::thread::spawn(move || runtime.block_on(work));
        wait_until(&format!("this starts:\n{shown}"), || query.is_finished() || under_way(&plan));
        // Nothing depends on this pause, but it lets the end find the operator deep in its loop.
        std::thread::sleep(Duration::from_millis(40));
        assert!(!query.is_finished(), "{:?} came too soon from\n{shown}", query.join().unwrap());
        drop(plan);
        self.job.request_end(Mode::Controlled);
        wait_until(&format!("this returns:\n{shown}"), || query.is_finished());
        assert_ended(&query.join().unwrap().unwrap_err());
        self.wait_for_idle(&shown);
        assert!(self.job.reset());
    }

    /// Waits until no task and no memory reservation is left.
    #[track_caller]
    pub fn wait_for_idle(&self, what: &str) {
        wait_until(&format!("nothing is left of\n{what}"), || {
            self.runtime.block_on(tokio::task::yield_now());
            self.runtime.metrics().num_alive_tasks() == 0
                && self.context.runtime_env().memory_pool.reserved() == 0
        });
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Dropping a runtime waits for its tasks, and after a failure one may never end.
        if std::thread::panicking() {
            std::mem::forget(self.runtime.clone());
        }
    }
}

#[track_caller]
pub fn assert_ended(error: &DataFusionError) {
    assert_eq!(SqlError::of(error).map(|it| it.state), Some(SqlState::JOB_ENDED), "{error}");
}

pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    to_text(batches).iter().map(|row| row.join("|")).collect()
}

pub fn show(plan: &Plan) -> String {
    displayable(plan.as_ref()).indent(true).to_string()
}

/// The plan and all below it.
pub fn operators(plan: &Plan) -> Vec<Plan> {
    let below = plan.children().into_iter().flat_map(operators);
    std::iter::once(plan.clone()).chain(below).collect()
}

pub fn has_read_every_input(plan: &Plan) -> bool {
    let has_rows = |leaf: &Plan| leaf.metrics().is_none_or(|it| it.output_rows() > Some(0));
    operators(plan).iter().filter(|node| node.children().is_empty()).all(has_rows)
}
