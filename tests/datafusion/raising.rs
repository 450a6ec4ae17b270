//! `raise_error` fires for the rows that qualify and no others, wherever it stands.

use crate::engine::{Engine, Threads};

/// In each query `$` is a condition on `v` that picks the rows to raise for, and `!` the call.
const WITHIN_AN_EXPRESSION: &[&str] = &[
    "SELECT CASE WHEN $ THEN ! ELSE v END FROM t",
    "SELECT CASE WHEN NOT ($) THEN 'fine' ELSE ! END FROM t WHERE v IS NOT NULL",
    "SELECT CASE WHEN $ THEN ! END FROM t",
    "SELECT CASE $ WHEN true THEN ! ELSE DATE '2030-01-01' END FROM t",
    "SELECT CASE WHEN $ THEN ! ELSE [v] END FROM t",
    "SELECT CASE WHEN $ THEN ! ELSE true END FROM t",
    "SELECT CASE WHEN v = 1 THEN false WHEN $ THEN ! ELSE v > 2 END FROM t",
    "SELECT CASE WHEN $ THEN ! > 0 ELSE true END FROM t",
    "SELECT CASE WHEN v > 0 THEN CASE WHEN $ THEN ! ELSE true END ELSE false END FROM t",
    "SELECT CASE WHEN ($) IS NOT TRUE THEN true WHEN ! THEN false END FROM t",
    "SELECT * FROM t WHERE CASE WHEN $ THEN ! ELSE true END",
    "SELECT * FROM t WHERE CASE WHEN $ THEN ! ELSE 'OK' END = 'OK'",
    "SELECT * FROM t WHERE NOT CASE WHEN $ THEN ! ELSE false END",
    "SELECT * FROM t WHERE ($) IS NOT TRUE OR !",
    "SELECT coalesce(CASE WHEN $ THEN NULL ELSE 1 END, !) FROM t",
    "SELECT coalesce(nullif(($) IS TRUE, true), !) FROM t",
    "SELECT ifnull(nullif(($) IS TRUE, true), !) FROM t",
    "SELECT nvl2(nullif(($) IS TRUE, true), true, !) FROM t",
    "SELECT raise_error_if($, '75001', 'row ' || v) FROM t",
    "SELECT sum(CASE WHEN $ THEN ! ELSE v END) FROM t",
    "SELECT v FROM t GROUP BY v HAVING CASE WHEN $ THEN ! ELSE true END",
    "SELECT v FROM t ORDER BY CASE WHEN $ THEN ! ELSE true END",
    "SELECT bool_and(CASE WHEN $ THEN ! ELSE true END) OVER (ORDER BY v) FROM t",
    "SELECT * FROM t JOIN u ON v = w AND CASE WHEN $ THEN ! ELSE true END",
    "SELECT (SELECT bool_and(CASE WHEN $ THEN ! ELSE true END) FROM t)",
    "SELECT CASE WHEN $ THEN (SELECT !) ELSE 1 END FROM t",
    "SELECT sum(CASE WHEN v > 0 THEN ! ELSE v END) FILTER (WHERE $) OVER () FROM t",
    "SELECT ! FROM t WHERE $",
];

/// These need the rewriting of whole plans, which only `attach` can add.
const AMONG_OTHER_CONDITIONS: &[&str] = &[
    "SELECT ($) IS TRUE AND ! FROM t",
    "SELECT * FROM t WHERE $ AND !",
    "SELECT * FROM t WHERE $ AND raise_error_if(true, '75001', 'row ' || v)",
    "SELECT * FROM (SELECT * FROM t WHERE $) WHERE !",
    "SELECT * FROM t, u WHERE v = w AND $ AND !",
    "SELECT * FROM t JOIN u ON v = w AND $ AND !",
    "SELECT * FROM t LEFT JOIN u ON v = w AND $ AND !",
    "SELECT * FROM t JOIN (SELECT v AS w FROM t WHERE $) ON v = w WHERE raise_error_if(v > 0, '75001', 'row')",
    "SELECT * FROM u WHERE w IN (SELECT v FROM t WHERE $) AND !",
    "SELECT * FROM u WHERE EXISTS (SELECT 1 FROM t WHERE $ AND !)",
    "SELECT v FROM t GROUP BY v HAVING max(CASE WHEN $ THEN 1 END) = 1 AND !",
    "SELECT v, CASE WHEN x + y > 0 THEN ! END FROM wide WHERE $",
    "SELECT v FROM wide WHERE $ AND raise_error_if(x + y > 0, '75001', 'row')",
    "SELECT * FROM u WHERE EXISTS (SELECT 1 FROM t WHERE v = w AND $ AND !)",
    "SELECT (SELECT CASE WHEN count(*) > 0 THEN ! END FROM t WHERE v = w AND $) FROM u",
    "SELECT * FROM (SELECT w AS v FROM u WHERE w <> 2) o WHERE EXISTS (SELECT 1 FROM t WHERE t.v = o.v AND raise_error_if(t.v = 2 OR $, '75001', 'row'))",
    "UPDATE t SET v = ! WHERE $",
    "DELETE FROM t WHERE $ AND !",
];

fn assert_raises_only_when_due(engine: &Engine, queries: &[&str]) {
    engine.rows("CREATE TABLE t(v BIGINT) AS VALUES (1), (2), (3), (4), (NULL)");
    engine.rows("CREATE TABLE wide AS SELECT v, v AS x, v AS y FROM t");
    engine.rows("CREATE TABLE u(w BIGINT) AS VALUES (1), (2), (3), (4)");
    for call in ["raise_error('75001', 'constant')", "raise_error('75001', 'row ' || random())"] {
        for query in queries {
            let with = |condition| query.replace('$', condition).replace('!', call);
            engine.rows(&with("v % 10 = 7"));
            // DataFusion carries out these two while it plans them, even under EXPLAIN.
            if query.starts_with("SELECT") {
                let plan = engine.rows(&format!("EXPLAIN {}", with("v % 10 = 3"))).concat();
                assert!(plan.contains("physical_plan|") && !plan.contains("SQLSTATE"), "{plan}");
            }
            assert_eq!(engine.error(&with("v % 10 = 3")).state.as_str(), "75001", "{query}");
        }
    }
}

#[test]
fn it_fires_only_for_a_row_that_qualifies() {
    assert_raises_only_when_due(&Engine::new(), WITHIN_AN_EXPRESSION);
    assert_raises_only_when_due(&Engine::new(), AMONG_OTHER_CONDITIONS);
}

#[test]
fn its_branches_stay_conditional_with_the_functions_alone() {
    let engine = Engine::stock(Threads::Two);
    jobend::datafusion::register_all(&mut engine.context.clone(), &engine.job).unwrap();
    assert_raises_only_when_due(&engine, WITHIN_AN_EXPRESSION);
}

#[test]
fn restated_logic_keeps_its_truth_table_and_its_name() {
    let engine = Engine::new();
    engine.rows("CREATE TABLE b(x BOOLEAN) AS VALUES (true), (false), (NULL)");
    let right = "CASE WHEN random() > 2 THEN raise_error('never') ELSE r.x END";
    for logic in
        ["l.x AND $", "l.x OR $", "NOT (l.x AND $)", "coalesce(l.x, $)", "nvl2(l.x, $, false)"]
    {
        for query in
            ["SELECT l.x AS a, r.x AS b, # FROM b l, b r", "SELECT * FROM b l, b r WHERE #"]
        {
            let query = query.replace('#', logic);
            let (restated, plain) = (query.replace('$', right), query.replace('$', "r.x"));
            assert_eq!(engine.sorted_rows(&restated), engine.sorted_rows(&plain), "{query}");
        }
    }
    let sql = "SELECT x OR raise_error('no') FROM b";
    assert_eq!(engine.plan(sql).schema().field(0).name(), r#"b.x OR raise_error(Utf8("no"))"#);
}

#[test]
fn a_check_leaves_the_join_a_hash_join() {
    let engine = Engine::new();
    let check = "raise_error_if(a.value < 0, '75001', 'negative')";
    for sql in [
        format!("SELECT * FROM range(9) a, range(9) b WHERE a.value = b.value AND {check}"),
        format!("SELECT * FROM range(9) a LEFT JOIN range(9) b ON a.value = b.value AND {check}"),
    ] {
        assert!(engine.rows(&format!("EXPLAIN {sql}")).concat().contains("HashJoinExec"));
        assert_eq!(engine.rows(&sql).len(), 9);
    }
}

#[test]
fn the_message_is_that_of_the_first_row_at_fault() {
    let sql = "SELECT raise_error_if(value > 9000, '75001', value * 1.5) FROM range(20000)";
    assert_eq!(Engine::with_threads(Threads::One).error(sql).message, "13501.5");
}
