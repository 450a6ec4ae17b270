//! TPC-H with the guard and without.

pub mod queries;

use crate::engine::{Engine, Threads, show};

#[test]
fn all_queries_give_the_same_rows_and_plans() {
    let dir = tempfile::tempdir().unwrap();
    let engines = [Engine::new(), Engine::stock(Threads::Two)];
    engines[1].runtime.block_on(queries::generate(dir.path(), 0.005)).unwrap();
    for engine in &engines {
        engine.runtime.block_on(queries::register(&engine.context, dir.path())).unwrap();
    }
    let mut with_rows = 0;
    for number in 1..=22 {
        let sql = queries::query(number);
        let [guarded, stock] = engines.each_ref().map(|engine| {
            let plan = engine.plan(&sql);
            (engine.rows(&format!("EXPLAIN {sql}")), show(&plan), engine.execute(&plan).unwrap())
        });
        assert_eq!(guarded, stock, "query {number}");
        with_rows += usize::from(!stock.2.is_empty());
    }
    assert!(with_rows >= 18, "only {with_rows} queries have rows to compare");
}
