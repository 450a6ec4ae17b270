//! What a write reports is what happened.

use std::fmt;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use jobend::{Job, Mode, SqlState};

use crate::engine::{Engine, Plan, Threads, assert_ended};

#[test]
fn a_stopped_copy_leaves_the_file_that_was_there() {
    for threads in [Threads::One, Threads::Two] {
        // A small buffer makes the writer upload in parts.
        for (format, buffer) in
            [("parquet", 10 << 20), ("csv", 10 << 20), ("csv", 999), ("json", 999)]
        {
            let (engine, dir) = (Engine::with_threads(threads), tempfile::tempdir().unwrap());
            let (job, file) = (engine.job.clone(), dir.path().join(format!("out.{format}")));
            engine.add_function("ending", move |row| {
                if row == 90_000 {
                    job.request_end(Mode::Controlled);
                }
            });
            engine.rows(&format!(
                "SET datafusion.execution.objectstore_writer_buffer_size = {buffer}"
            ));
            let copy = |rows| {
                format!("COPY (SELECT ending(value) FROM range({rows})) TO '{}'", file.display())
            };
            assert_eq!(engine.rows(&copy(5000)), ["5000"]);
            let yesterday = fs::read(&file).unwrap();

            assert_eq!(engine.error(&copy(900_000)).state, SqlState::JOB_ENDED);
            engine.wait_for_idle("the copy");
            assert!(fs::read(&file).unwrap() == yesterday, "the {format} file changed");
            let files = || dir.path().read_dir().unwrap().count();
            crate::support::process::wait_until("the unfinished file is gone", || files() == 1);
        }
    }
}

#[test]
fn no_write_begins_under_an_end() {
    for mode in [Mode::Quiesce, Mode::Controlled] {
        let engine = Engine::new();
        engine.rows("CREATE TABLE t(v INT) AS VALUES (1)");
        let planned_before = engine.plan("INSERT INTO t VALUES (2)");
        engine.job.request_end(mode);
        assert_ended(&engine.execute(&planned_before).unwrap_err());
        for sql in [
            "INSERT INTO t VALUES (2)",
            "UPDATE t SET v = 2",
            "DELETE FROM t",
            "EXPLAIN ANALYZE DELETE FROM t",
        ] {
            assert_eq!(engine.error(sql).state, SqlState::JOB_ENDED);
        }
        assert_eq!(engine.rows("SELECT * FROM t"), ["1"]);
        engine.rows("SELECT job_cleanup()");
        assert_eq!(engine.rows("INSERT INTO t VALUES (2)"), ["1"]);
    }
}

#[test]
fn a_write_made_while_it_was_planned_is_reported_as_done() {
    let engine = Engine::new();
    engine.rows("CREATE TABLE t(v INT) AS VALUES (1), (2)");
    let plan = engine.plan("DELETE FROM t WHERE v = 1");
    engine.job.request_end(Mode::Controlled);
    assert_eq!(engine.execute(&plan).unwrap(), ["1"]);
    assert_eq!(engine.rows("SELECT * FROM t"), ["2"]);
}

/// Is asked to end as it commits or rolls back, and takes its time over either.
#[derive(Debug)]
struct SlowToSettle {
    schema: SchemaRef,
    job: Job,
    settled: Arc<AtomicBool>,
}

#[async_trait]
impl DataSink for SlowToSettle {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        _: &Arc<TaskContext>,
    ) -> Result<u64> {
        let count =
            rows.try_fold(0, async |count, batch| Ok(count + batch.num_rows() as u64)).await;
        self.job.request_end(Mode::Immediate);
        tokio::time::sleep(std::time::Duration::from_millis(30)).await;
        self.settled.store(true, Ordering::Relaxed);
        count
    }
}

impl DisplayAs for SlowToSettle {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SlowToSettle")
    }
}

/// Writes the rows of `sql`, and expects the sink to have settled by the time that the call returns.
fn write(sql: &str, above: impl Fn(Plan) -> Plan) -> Result<Vec<String>> {
    let (engine, settled) = (Engine::new(), Arc::<AtomicBool>::default());
    let rows = engine.plan(sql);
    let sink =
        SlowToSettle { schema: rows.schema(), job: engine.job.clone(), settled: settled.clone() };
    let plan = above(Arc::new(DataSinkExec::new(rows, Arc::new(sink), None)));
    let outcome =
        engine.execute(&jobend::datafusion::guard(plan, engine.session.as_ref().unwrap())?);
    assert!(settled.load(Ordering::Relaxed), "{outcome:?} came before the outcome was known");
    outcome
}

#[test]
fn a_write_that_commits_as_the_end_arrives_is_reported_as_done() {
    let sql = "SELECT * FROM range(20000)";
    assert_eq!(write(sql, |plan| plan).unwrap(), ["20000"]);
    let schema = datafusion::logical_expr::LogicalPlan::explain_schema();
    let analyzed =
        |plan| Arc::new(AnalyzeExec::builder(false, false, plan, schema.clone()).build()) as Plan;
    assert!(write(sql, analyzed).unwrap().concat().contains("SlowToSettle"));
}

#[test]
fn a_stopped_write_returns_only_once_it_has_rolled_back() {
    assert_ended(&write("SELECT bool_and(end_job()) FROM range(20000)", |plan| plan).unwrap_err());
}
