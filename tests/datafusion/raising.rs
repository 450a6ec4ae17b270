//! `raise_error` fires for the rows that qualify and no others, wherever it stands.

use crate::engine::{Engine, Threads};

/// In each query `$` is a condition on `v` that picks the rows to raise for, `?` the number that it
/// looks for, and `!` the call.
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
    "SELECT CASE WHEN $ THEN (SELECT max(CASE WHEN w > 0 THEN ! END) FROM u) END FROM t",
    "SELECT CASE WHEN $ THEN (SELECT ! FROM u WHERE w = 1) END FROM t",
    "SELECT CASE WHEN $ THEN (SELECT w FROM u WHERE w > 0 AND ! ORDER BY w LIMIT 1) END FROM t",
    "SELECT CASE WHEN $ THEN (SELECT coalesce(nullif(w, 2), !) FROM u ORDER BY -w LIMIT 1) END FROM t",
    "SELECT CASE WHEN $ THEN (SELECT max(w) FROM u HAVING count(*) = 4 AND !) END FROM t",
    "SELECT (SELECT max(w) FROM u WHERE w > 0 AND !) FROM t WHERE $",
    "SELECT v FROM t WHERE ($) IS NOT TRUE OR v > (SELECT max(w) FROM u WHERE w > 0 AND !)",
    "SELECT (SELECT sum(CASE WHEN w > 0 THEN ! ELSE w END) FROM u WHERE w = v) FROM t WHERE $",
    "SELECT (SELECT sum(CASE WHEN v = 2 OR $ THEN ! ELSE v END) FROM t WHERE v = w) FROM u WHERE w <> 2",
    "SELECT (SELECT sum(v) FILTER (WHERE v = 1 OR (v = 2 OR $) AND !) FROM t WHERE v = w) FROM u WHERE w <> 2",
    "SELECT (SELECT max(CASE WHEN v > 0 THEN ! END) FILTER (WHERE $) FROM t WHERE v = w) FROM u",
    "SELECT (SELECT sum(v) FROM t WHERE v = w AND (v = 2 OR $) AND !) FROM u WHERE w <> 2",
    "SELECT (SELECT CASE WHEN count(*) = 0 THEN ! ELSE max(w) END FROM u WHERE w = v + 9) FROM t WHERE $",
    "SELECT * FROM u WHERE w <> 2 AND w >= (SELECT min(CASE WHEN v = 2 OR $ THEN ! ELSE v END) FROM t WHERE v = w)",
    "SELECT CASE WHEN $ THEN (SELECT max(w + (SELECT max(x) FROM wide WHERE x > 0 AND !)) FROM u) END FROM t",
    "SELECT * FROM (VALUES (1, 'a'), (CASE WHEN 3 = ? THEN ! END, 'b'))",
    "INSERT INTO wide VALUES (8, 8, 8), (9, CASE WHEN 3 = ? THEN ! END, 9)",
    "SELECT count(*) FROM t GROUP BY ROLLUP (CASE WHEN $ THEN ! ELSE v END)",
    "SELECT (SELECT DISTINCT CASE WHEN $ THEN ! ELSE 1 END FROM t)",
    "SELECT (SELECT ! FROM t, u WHERE $)",
    "SELECT (SELECT sum(w) FROM u WHERE w >= (SELECT max(CASE WHEN $ THEN ! ELSE v END) FROM t WHERE v = w))",
    "SELECT * FROM u WHERE EXISTS (SELECT 1 FROM wide WHERE x = w AND y >= (SELECT max(CASE WHEN $ THEN ! ELSE t.v END) FROM t WHERE t.v = x))",
    "SELECT (SELECT sum(v) FROM t WHERE v = w GROUP BY v HAVING max(CASE WHEN $ THEN 1 END) = 1 AND !) FROM u",
    "SELECT (SELECT count(*) FROM t WHERE v = w HAVING max(CASE WHEN $ THEN 1 END) = 1 AND !) FROM u",
    "SELECT (SELECT count(*) FROM t WHERE v = w HAVING count(*) < 9 AND (max(CASE WHEN $ THEN 1 END) IS NULL OR !)) FROM u",
    "UPDATE t SET v = ! WHERE $",
    "DELETE FROM t WHERE $ AND !",
];

fn create_tables(engine: &Engine) {
    engine.rows("CREATE TABLE t(v BIGINT) AS VALUES (1), (2), (3), (4), (NULL)");
    engine.rows("CREATE TABLE wide AS SELECT v, v AS x, v AS y FROM t");
    engine.rows("CREATE TABLE u(w BIGINT) AS VALUES (1), (2), (3), (4)");
}

fn assert_raises_only_when_due(engine: &Engine, queries: &[&str]) {
    create_tables(engine);
    for call in
        ["raise_error('75001', 'constant')", "raise_error('75001', 'row ' || job_param('none', 1))"]
    {
        for query in queries {
            let query = query.replace('$', "v % 10 = ?").replace('!', call);
            let with = |number| query.replace('?', number);
            engine.rows(&with("7"));
            let plan = engine.rows(&format!("EXPLAIN {}", with("3"))).concat();
            assert!(plan.contains("physical_plan|") && !plan.contains("SQLSTATE"), "{plan}");
            assert_eq!(engine.error(&with("3")).state.as_str(), "75001", "{query}");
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
fn it_is_as_exact_in_a_prepared_statement() {
    let engine = Engine::new();
    create_tables(&engine);
    for query in WITHIN_AN_EXPRESSION.iter().chain(AMONG_OTHER_CONDITIONS) {
        let query = query.replace('$', "v % 10 = ?").replace('?', "$1");
        engine.rows(&format!("PREPARE p(BIGINT) AS {}", query.replace('!', "raise_error('due')")));
        engine.try_rows("EXECUTE p(7)").unwrap_or_else(|error| panic!("{query}: {error}"));
        let error = engine.try_rows("EXECUTE p(3)").expect_err(&query);
        assert!(error.to_string().contains("SQLSTATE"), "{query}: {error}");
        engine.rows("DEALLOCATE p");
    }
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
fn a_subquery_that_can_raise_keeps_its_value_and_its_message() {
    let engine = Engine::new();
    engine.rows("CREATE TABLE t(k BIGINT, v BIGINT) AS VALUES (1, 10), (1, 20), (2, 0), (3, 5)");
    let over = |keys: &str, subquery: &str| {
        format!("SELECT o.k, ({subquery}) FROM (VALUES {keys}) o(k) ORDER BY 1")
    };
    let sum = "SELECT sum(CASE WHEN raise_error_if(v = 0, '22012', 'key ' || t.k) THEN 100 / v END)
               FROM t WHERE t.k = o.k";
    assert_eq!(engine.rows(&over("(1), (3), (4)", sum)), ["1|15", "3|20", "4|"]);
    assert_eq!(engine.error(&over("(1), (2)", sum)).to_string(), "SQLSTATE 22012: key 2");
    assert_eq!(engine.rows("SELECT job_sqlstate()"), ["22012"]);

    let count = "SELECT count(*) FROM t WHERE t.k = o.k AND (v > 0 OR raise_error('zero'))";
    assert_eq!(engine.rows(&over("(1), (4)", count)), ["1|2", "4|0"]);
    assert_eq!(engine.error(&over("(2)", count)).to_string(), "SQLSTATE P0001: zero");
    let bad_state = count.replace("'zero'", "'00000', 'zero'");
    assert_eq!(engine.error(&over("(2)", &bad_state)).state.as_str(), "428B3");
}

#[test]
fn explaining_a_change_does_not_make_it() {
    let engine = Engine::new();
    engine.rows("CREATE TABLE t(v BIGINT) AS VALUES (1)");
    engine.rows("EXPLAIN UPDATE t SET v = 2");
    engine.rows("EXPLAIN DELETE FROM t");
    assert_eq!(engine.rows("SELECT v FROM t"), ["1"]);
}

#[test]
fn values_that_can_raise_keep_their_order() {
    let sql =
        "VALUES (3, 'a'), (CASE WHEN false THEN raise_error('no') ELSE 1 END, 'b'), (2, NULL)";
    assert_eq!(Engine::new().rows(sql), ["3|a", "1|b", "2|"]);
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
