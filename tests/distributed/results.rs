//! Workers give what one machine gives.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::SessionContext;
use jobend::Job;
use jobend::datafusion::distributed::{self, Access, Worker};

use crate::fleet::{Fleet, ROWS, SPREAD_SMALL_FILES, TOKEN};
use crate::queries;

async fn coordinator(addresses: &[&str]) -> SessionContext {
    let ctx = SessionContext::new();
    distributed::attach(&ctx, &Job::new(), addresses, Access::new(TOKEN).unwrap()).unwrap();
    ctx.sql(SPREAD_SMALL_FILES).await.unwrap();
    ctx
}

#[tokio::test(flavor = "multi_thread")]
async fn all_tpch_queries_give_the_same_rows_on_three_workers() {
    let fleet = Fleet::new(3, &[]);
    let data = fleet.sandbox.path("tpch");
    queries::generate(&data, 0.005).await.unwrap();
    let (spread, alone) = (coordinator(&fleet.addresses()).await, SessionContext::new());
    for ctx in [&spread, &alone] {
        queries::register(ctx, &data).await.unwrap();
    }
    for number in 1..=22 {
        let sql = queries::query(number);
        let plan = spread.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
        assert!(
            displayable(&*plan).indent(true).to_string().contains("Network"),
            "query {number} stayed here"
        );
        let rows = collect(plan, spread.task_ctx()).await.unwrap();
        let expected = alone.sql(&sql).await.unwrap().collect().await.unwrap();
        assert_eq!(queries::to_text(&rows), queries::to_text(&expected), "query {number}");
    }
    fleet.wait_for_idle();
}

#[test]
fn parameters_settings_and_staged_files_hold_on_workers_as_they_do_here() {
    let text = "
        SET datafusion.execution.time_zone = '+05:00';
        SELECT max(job_param('x') || n) AS a, max(to_timestamp(n)::VARCHAR) AS b FROM t;
        SELECT count(*) AS asked FROM t WHERE job_config('grace') = '7' || CASE WHEN n < 0 THEN '' ELSE 's' END;
        WITH RECURSIVE r(k) AS (SELECT min(n) FROM t UNION ALL SELECT k + 1 FROM r WHERE k < 3) SELECT count(*) AS c FROM r;
        SELECT sum(r) AS even FROM (SELECT sum(n) FILTER (WHERE n % 2 = 0) OVER (PARTITION BY n % 5) AS r FROM t);
        SELECT count(r) AS filled FROM (SELECT lag(nullif(n % 3, 0)) IGNORE NULLS OVER (PARTITION BY n % 5 ORDER BY n) AS r FROM t);
        SELECT n % 2 AS k, sum(n) FILTER (WHERE n < 9) AS a, count(DISTINCT n % 7) AS b, first_value(nullif(n, 0) ORDER BY n) IGNORE NULLS AS c FROM t GROUP BY 1 ORDER BY 1;
        CREATE EXTERNAL TABLE tilde (n INT) STORED AS CSV LOCATION 'tilde/' OPTIONS ('terminator' '~');
        CREATE EXTERNAL TABLE list (n INT) STORED AS JSON LOCATION 'list/' OPTIONS ('newline_delimited' 'false');
        SELECT sum(n) AS tildes FROM tilde;
        SELECT sum(n) AS listed FROM list;
        CREATE TABLE m AS SELECT n % 7 AS k, count(*) AS c FROM t GROUP BY 1;
        INSERT INTO m SELECT n % 5, count(*) FROM t GROUP BY 1;
        SELECT sum(c) AS joined FROM t JOIN m ON n = k;
        BEGIN;
        COPY (SELECT n, n % 3 AS k FROM t) TO 'out/' || :x || '/' STORED AS PARQUET PARTITIONED BY (k);
        CREATE EXTERNAL TABLE staged STORED AS PARQUET LOCATION 'out/' || :x || '/';
        SELECT k, sum(n) AS total FROM staged GROUP BY k ORDER BY k;
        COMMIT;";
    let (fleet, args) = (Fleet::new(2, &[]), ["--param", "x=x", "--grace", "7"]);
    for file in 0..4 {
        fleet.sandbox.write(&format!("tilde/{file}.csv"), "n~1~2~");
        fleet.sandbox.write(&format!("list/{file}.json"), r#"[{"n": 1}, {"n": 2}]"#);
    }
    let spread = fleet.coordinator("job.sql", text).args(args).output().unwrap();
    fleet.sandbox.write("job.sql", fleet.sandbox.read("job.sql").replace(SPREAD_SMALL_FILES, ""));
    let alone = fleet
        .jobend(&["run", "job.sql", "--engine", "datafusion", "--format", "csv"])
        .args(args)
        .output()
        .unwrap();
    assert!(spread.status.success() && alone.status.success(), "{spread:?} {alone:?}");
    assert_eq!(String::from_utf8(spread.stdout).unwrap(), String::from_utf8(alone.stdout).unwrap());
    fleet
        .start("EXPLAIN ANALYZE SELECT n % 3, count(*) FROM t GROUP BY 1")
        .wait_for("NetworkShuffleExec");
}

#[test]
fn an_error_raised_on_a_worker_arrives_whole() {
    let fleet = Fleet::new(2, &[]);
    for state in ["75001", "38E00", "08006"] {
        let check =
            format!("raise_error_if(n = {}, '{state}', 'row \"' || n || '\" is bad: é')", ROWS - 1);
        let failed = fleet
            .start(&format!("SELECT n % 3, count(*) FROM t WHERE {check} GROUP BY 1"))
            .finish();
        failed.exits(1).says(&format!("job.sql:1: SQLSTATE {state}: row \"59999\" is bad: é\n"));
    }
}

#[test]
fn a_long_message_arrives_whole_too() {
    let sql = "SELECT n % 3, count(*) FROM t WHERE raise_error_if(n = 7, '75001', repeat('x', 50000)) GROUP BY 1";
    let message = format!("SQLSTATE 75001: {}\n", "x".repeat(50_000));
    Fleet::new(2, &[]).start(sql).finish().exits(1).says(&message);
}

/// Runs `sql` through a worker in this process that has the function `probe`.
async fn with_probe(
    sql: &str,
    probe: impl Fn() + Send + Sync + 'static,
) -> datafusion::error::Result<()> {
    let call = Arc::new(move |arguments: &[datafusion::logical_expr::ColumnarValue]| {
        probe();
        Ok(arguments[0].clone())
    });
    let function =
        create_udf("probe", vec![DataType::Int64], DataType::Int64, Volatility::Volatile, call);
    let mut addresses = Vec::new();
    for _ in 0..2 {
        let function = Arc::new(function.clone());
        let worker = Worker::bind(([127, 0, 0, 1], 0).into(), Access::new(TOKEN)?)?.with_setup(
            move |mut state| {
                state.scalar_functions().get_or_insert_default().push(Arc::clone(&function));
                state
            },
        );
        addresses.push(worker.address().to_string());
        tokio::spawn(worker.serve(Job::new()));
    }
    let (fleet, ctx) = (Fleet::new(0, &[]), SessionContext::new());
    let session = distributed::attach(&ctx, &Job::new(), &addresses, Access::new(TOKEN)?)?;
    ctx.sql(SPREAD_SMALL_FILES).await?;
    ctx.register_udf(function);
    ctx.register_csv("t", fleet.sandbox.path("in").to_string_lossy(), Default::default()).await?;
    jobend::datafusion::output::sql(&ctx, &session, sql).await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_on_a_worker_is_an_error_and_not_a_short_result() {
    let outcome = with_probe("SELECT max(probe(n)) FROM t", || panic!("as intended")).await;
    assert!(outcome.unwrap_err().to_string().contains("panicked"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_raised_error_is_not_retried_whatever_its_state() {
    for state in ["38E00", "08006"] {
        let calls = Arc::new(AtomicU32::new(0));
        let counter = Arc::clone(&calls);
        let sql = format!(
            "SELECT max(CASE WHEN n = 5 THEN raise_error('{state}', 'row ' || probe(n)) END) FROM t"
        );
        let outcome = with_probe(&sql, move || {
            counter.fetch_add(1, Ordering::Relaxed);
        })
        .await;
        assert!(outcome.unwrap_err().to_string().contains("row 5"));
        assert_eq!(calls.load(Ordering::Relaxed), 1);
    }
}
