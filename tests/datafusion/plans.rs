//! The guard leaves DataFusion's shortcuts in working order.

use datafusion::physical_plan::joins::HashJoinExec;
use tempfile::TempDir;

use crate::engine::{Engine, Plan, Threads, operators, show};

/// A guarded and a stock engine over a Parquet table `t` of 20 row groups.
fn engines() -> (TempDir, [Engine; 2]) {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("t.parquet").display().to_string();
    let engines = [Engine::with_threads(Threads::One), Engine::stock(Threads::One)];
    let rows = "SELECT value AS v, 'row ' || value AS s FROM range(20000)";
    engines[1].rows(&format!("COPY ({rows}) TO '{file}' OPTIONS (max_row_group_size 1000)"));
    for engine in &engines {
        engine.rows(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"));
        engine.rows("CREATE TABLE few(w BIGINT) AS VALUES (4100), (4200)");
    }
    (dir, engines)
}

fn rows_read(plan: &Plan) -> usize {
    let scans =
        operators(plan).into_iter().filter(|node| show(node).starts_with("DataSourceExec: file"));
    scans.map(|scan| scan.metrics().unwrap().output_rows().unwrap()).sum()
}

#[test]
fn scans_skip_as_much_as_without_the_guard() {
    let (_dir, engines) = engines();
    for (shortcut, most_rows, sql) in [
        ("pruning", 1000, "SELECT upper(s) FROM t WHERE v = 7777"),
        ("a join's dynamic filter", 1000, "SELECT upper(s) FROM few JOIN t ON v = w"),
        ("a semi join's dynamic filter", 1000, "SELECT s FROM t WHERE v IN (SELECT w FROM few)"),
        ("limit pushdown", 5, "SELECT upper(s) FROM t LIMIT 5"),
        ("a count from statistics", 0, "SELECT count(*) FROM t"),
    ] {
        let [guarded, stock] = engines.each_ref().map(|engine| {
            let plan = engine.plan(sql);
            (engine.execute(&plan).unwrap(), rows_read(&plan), show(&plan))
        });
        assert!(guarded.1 <= most_rows, "no {shortcut}: {guarded:?}");
        assert_eq!(guarded, stock);
    }
}

#[test]
fn operators_with_checks_inside_still_downcast_and_report_their_metrics() {
    let (_dir, engines) = engines();
    let sql =
        "SELECT upper(s), sum(v) OVER (ORDER BY s) FROM t JOIN few ON v % 100 = w % 100 AND v > w";
    let [guarded, stock] = engines.each_ref().map(|engine| {
        let plan = engine.plan(sql);
        engine.execute(&plan).unwrap();
        assert!(operators(&plan).iter().any(|node| node.is::<HashJoinExec>()));
        let rows =
            |node: &Plan| (node.name().to_owned(), node.metrics().and_then(|it| it.output_rows()));
        operators(&plan).iter().map(rows).collect::<Vec<_>>()
    });
    assert_eq!(guarded, stock);
}

#[test]
fn with_the_guard_off_the_plan_is_datafusions_own() {
    let engine = Engine::new();
    let is_wrapped = || {
        operators(&engine.plan("SELECT max(value) FROM range(9999)"))
            .iter()
            .any(|it| it.downcast_delegate().is_some())
    };
    assert!(is_wrapped());
    engine.rows("SELECT job_config('guard', 'off')");
    assert!(!is_wrapped());
}

#[test]
fn a_sort_with_too_little_memory_still_spills_and_finishes() {
    let engine = Engine::with_threads(Threads::One);
    engine.rows("SET datafusion.runtime.memory_limit = '2M'");
    engine.rows("SET datafusion.execution.sort_spill_reservation_bytes = 500000");
    let plan = engine.plan("SELECT * FROM range(300000) ORDER BY -value OFFSET 299999");
    assert_eq!(engine.execute(&plan).unwrap(), ["0"]);
    assert!(
        operators(&plan)
            .iter()
            .any(|node| node.metrics().and_then(|it| it.spill_count()) > Some(0))
    );
}
