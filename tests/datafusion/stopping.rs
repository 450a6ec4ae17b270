//! Every kind of operator stops, and leaves nothing running.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use jobend::Mode;

use crate::engine::{Engine, Plan, Threads, assert_ended, has_read_every_input, operators, show};
use crate::support::process::wait_until;

pub const ENDLESS: &str = "range(9000000000000000000)";

/// Runs each query on one thread and on two, once its plan is seen to hold the text given.
fn assert_all_stop(set_up: &[&str], queries: &[(&str, String)]) {
    for threads in [Threads::One, Threads::Two] {
        let engine = Engine::with_threads(threads);
        set_up.iter().for_each(|sql| drop(engine.rows(sql)));
        for (operator, sql) in queries {
            let plan = engine.plan(sql);
            assert!(show(&plan).contains(operator), "no {operator} for {sql} in\n{}", show(&plan));
            engine.assert_stops(plan, has_read_every_input);
        }
    }
}

/// One batch each, so that a join's whole work lies between two polls of its inputs.
const JOIN_TABLES: [&str; 4] = [
    "SET datafusion.execution.batch_size = 300000",
    "CREATE VIEW a AS SELECT value AS v, value % 2 AS k FROM range(200000)",
    "CREATE VIEW b AS SELECT value AS v, value % 2 AS k FROM range(200000)",
    "SET datafusion.optimizer.join_reordering = false",
];

const KINDS: [&str; 8] =
    ["INNER", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI", "RIGHT SEMI", "RIGHT ANTI"];

fn joins(operator: &'static str, on: &str) -> Vec<(&'static str, String)> {
    let mark = format!("SELECT count(*) FROM a WHERE v < 0 OR EXISTS (SELECT 1 FROM b WHERE {on})");
    let joins = KINDS.map(|kind| format!("SELECT max(random()) FROM a {kind} JOIN b ON {on}"));
    joins.into_iter().chain([mark]).map(|sql| (operator, sql)).collect()
}

#[test]
fn hash_joins_stop_when_no_pair_passes_their_filter() {
    assert_all_stop(&JOIN_TABLES, &joins("HashJoinExec", "a.k = b.k AND a.v + b.v < 0"));
}

#[test]
fn hash_joins_on_a_key_of_few_values_stop() {
    let mut queries = joins("HashJoinExec", "a.k = b.k");
    let null_aware = "SELECT count(*) FROM a WHERE k NOT IN (SELECT nullif(k, 7) FROM b)";
    queries.push(("null_aware", null_aware.into()));
    assert_all_stop(&JOIN_TABLES, &queries);
}

#[test]
fn nested_loop_joins_stop_with_empty_or_huge_output() {
    assert_all_stop(&JOIN_TABLES, &joins("NestedLoopJoinExec", "a.v + b.v < 0"));
    assert_all_stop(&JOIN_TABLES, &joins("NestedLoopJoinExec", "a.v + b.v >= 0")[..4]);
}

#[test]
fn joins_with_no_condition_stop() {
    let queries = [
        ("CrossJoinExec", "SELECT sum(a.v + b.v) FROM a, b"),
        ("NestedLoopJoinExec", "SELECT sum(a.v + b.v) FROM a FULL JOIN b ON true"),
        ("NestedLoopJoinExec", "SELECT sum(a.v) FROM a LEFT SEMI JOIN b ON true"),
    ];
    assert_all_stop(&JOIN_TABLES, &queries.map(|(operator, sql)| (operator, sql.into())));
}

#[test]
fn merge_joins_stop() {
    let engine = Engine::new();
    JOIN_TABLES.iter().for_each(|sql| drop(engine.rows(sql)));
    engine.rows("SET datafusion.optimizer.prefer_hash_join = false");
    let mut queries = joins("SortMergeJoin", "a.k = b.k AND a.v + b.v < 0");
    queries.extend_from_slice(&joins("SortMergeJoin", "a.k = b.k")[..4]);
    for (operator, sql) in queries {
        let plan = engine.plan(&sql);
        assert!(show(&plan).contains(operator), "{}", show(&plan));
        engine.assert_stops(plan, has_sorted);
    }
}

#[test]
fn a_piecewise_merge_join_stops() {
    let set_up =
        [&JOIN_TABLES[..], &["SET datafusion.optimizer.enable_piecewise_merge_join = true"]];
    let sql = "SELECT sum(a.v - b.v) FROM a JOIN b ON a.v < b.v";
    assert_all_stop(&set_up.concat(), &[("PiecewiseMergeJoin", sql.into())]);
}

fn has_sorted(plan: &Plan) -> bool {
    let mut sorts = operators(plan).into_iter().filter(|node| node.name() == "SortExec");
    sorts.all(|sort| sort.metrics().unwrap().output_rows() > Some(0))
}

#[test]
fn windows_stop_within_one_partition() {
    let windows = [
        (
            "WindowAggExec",
            "median(v) OVER (ORDER BY v ROWS BETWEEN 5000 PRECEDING AND UNBOUNDED FOLLOWING)",
        ),
        ("BoundedWindowAggExec", "median(v) OVER (ORDER BY v ROWS 100000 PRECEDING)"),
        ("BoundedWindowAggExec", "median(v) OVER (ORDER BY v)"),
        ("BoundedWindowAggExec", "median(v) FILTER (WHERE v > 9) OVER (ORDER BY v)"),
        (
            "WindowAggExec",
            "median(v) FILTER (WHERE v > 9) OVER (ORDER BY v ROWS BETWEEN 9 PRECEDING AND UNBOUNDED FOLLOWING)",
        ),
        (
            "BoundedWindowAggExec",
            "nth_value(nullif(v, 3), 90000) IGNORE NULLS OVER (ORDER BY v ROWS 100000 PRECEDING)",
        ),
    ];
    let over = |(operator, window)| {
        (operator, format!("SELECT max(w) FROM (SELECT {window} AS w FROM a)"))
    };
    assert_all_stop(&JOIN_TABLES[..2], &windows.map(over));
}

#[test]
fn operators_over_an_endless_input_stop() {
    let queries = [
        ("AggregateExec", "SELECT sum(value) FROM $"),
        ("AggregateExec", "SELECT value % 1000, count(DISTINCT value) FROM $ GROUP BY 1"),
        ("FilterExec", "SELECT * FROM $ WHERE value % 2 = 5"),
        ("SortExec", "SELECT * FROM $ ORDER BY value % 7"),
        ("TopK", "SELECT * FROM $ ORDER BY value % 7 LIMIT 3"),
        ("UnnestExec", "SELECT max(n) FROM (SELECT unnest([value, 1]) AS n FROM $)"),
        ("AnalyzeExec", "EXPLAIN ANALYZE SELECT sum(value) FROM $"),
    ];
    assert_all_stop(&[], &queries.map(|(operator, sql)| (operator, sql.replace('$', ENDLESS))));
}

#[test]
fn subqueries_and_recursion_stop() {
    let rounds = "WITH RECURSIVE r(n) AS (SELECT 1 AS n UNION ALL";
    let queries = [
        format!("SELECT 1 + (SELECT sum(value) FROM {ENDLESS})"),
        format!("{rounds} SELECT n + 1 FROM r) SELECT max(n) FROM r"),
        format!("{rounds} SELECT n FROM r) SELECT * FROM r WHERE n < 0"),
        // The guard inside this join must survive the reset that each round begins with.
        format!("{rounds} SELECT n FROM r, a, b WHERE a.v + b.v + n < 0) SELECT max(n) FROM r"),
    ];
    for threads in [Threads::One, Threads::Two] {
        let engine = Engine::with_threads(threads);
        JOIN_TABLES.iter().for_each(|sql| drop(engine.rows(sql)));
        queries.iter().for_each(|sql| engine.assert_stops(engine.plan(sql), |_| true));
    }
}

#[test]
fn a_slow_function_is_stopped_within_its_batch() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("a.parquet");
    let copy = format!("COPY a TO '{}'", file.display());
    let table = format!("CREATE EXTERNAL TABLE f STORED AS PARQUET LOCATION '{}'", file.display());
    let queries = [
        "SELECT slow(v) FROM a",
        "SELECT slow(v) FROM f",
        "SELECT v FROM a WHERE slow(v) < 0",
        "SELECT sum(slow(v)) FROM a",
        "SELECT count(*) FROM a GROUP BY slow(v)",
        "SELECT v FROM a ORDER BY slow(v)",
        "SELECT sum(slow(v)) OVER (PARTITION BY k) FROM a",
        "SELECT lag(slow(v)) OVER () FROM a",
        "SELECT count(*) FROM a JOIN b ON slow(a.v) = b.v",
        "SELECT count(*) FROM a JOIN b ON a.k = b.k AND slow(a.v + b.v) < 0",
    ];
    for threads in [Threads::One, Threads::Two] {
        let (engine, called) = (Engine::with_threads(threads), Arc::new(AtomicBool::new(false)));
        let calls = called.clone();
        engine.add_function("slow", move |_| {
            calls.store(true, Ordering::Relaxed);
            std::thread::sleep(Duration::from_millis(2));
        });
        JOIN_TABLES.into_iter().chain([&*copy, &table]).for_each(|sql| drop(engine.rows(sql)));
        for sql in queries {
            called.store(false, Ordering::Relaxed);
            engine.assert_stops(engine.plan(sql), |_| called.load(Ordering::Relaxed));
        }
    }
}

#[derive(Debug)]
struct Silent(SchemaRef);

impl PartitionStream for Silent {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), futures::stream::pending()))
    }
}

pub fn add_silent_table(engine: &Engine) {
    let schema = Arc::new(Schema::new(vec![Field::new("v", DataType::Int64, true)]));
    let table = StreamingTable::try_new(schema.clone(), vec![Arc::new(Silent(schema))]).unwrap();
    engine.context.register_table("silent", Arc::new(table)).unwrap();
}

#[test]
fn a_source_that_never_gives_a_batch_is_woken() {
    for threads in [Threads::One, Threads::Two] {
        let engine = Engine::with_threads(threads);
        add_silent_table(&engine);
        for sql in ["SELECT * FROM silent", "SELECT v, count(*) FROM silent GROUP BY v"] {
            engine.assert_stops(engine.plan(sql), |_| true);
        }
    }
}

#[test]
fn the_caller_is_told_while_an_operator_that_cannot_be_entered_runs_on() {
    let (engine, turns) = (Engine::new(), Arc::new(Barrier::new(2)));
    let (job, inside) = (engine.job.clone(), turns.clone());
    engine.add_function("stuck", move |_| {
        job.request_end(Mode::Controlled);
        inside.wait();
    });
    engine.rows("SET datafusion.execution.target_partitions = 1");
    for sql in [
        "SELECT max(stuck(value)) FROM range(1)",
        "SELECT * FROM range(1) a JOIN range(1) b ON stuck(a.value) = b.value",
    ] {
        assert_ended(&engine.try_rows(sql).unwrap_err());
        turns.wait();
        engine.wait_for_idle(sql);
        assert!(engine.job.reset());
    }
}

#[test]
fn a_stopped_spill_leaves_no_file_and_no_reservation() {
    let queries = [
        "SELECT * FROM $ ORDER BY -value",
        "SELECT value * 3 % 1000000007, count(*) FROM $ GROUP BY 1",
    ];
    for (threads, sql) in
        [Threads::One, Threads::Two].into_iter().flat_map(|it| queries.map(|sql| (it, sql)))
    {
        let dir = tempfile::tempdir().unwrap();
        let limited = RuntimeEnvBuilder::new().with_memory_limit(4 << 20, 1.0);
        let limited = limited.with_temp_file_path(dir.path()).build_arc().unwrap();
        let config = SessionConfig::new()
            .with_target_partitions(1)
            .with_sort_spill_reservation_bytes(1 << 20);
        let mut engine = Engine::stock(threads);
        engine.context = SessionContext::new_with_config_rt(config, limited.clone());
        let engine = engine.attached();
        let spill_dir = limited.disk_manager.temp_dir_paths().remove(0);
        let files = || spill_dir.read_dir().unwrap().count();

        engine.assert_stops(engine.plan(&sql.replace('$', ENDLESS)), |_| files() > 1);
        wait_until("the spill files are gone", || files() == 0);
        assert_eq!(limited.disk_manager.used_disk_space(), 0);
    }
}
