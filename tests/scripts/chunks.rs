//! One long statement that commits range by range.

use crate::Fixture;

const IN_CHUNK: &str = "BETWEEN job_chunk_first() AND job_chunk_last()";

fn copy(key: &str, every: &str, extra: &str) -> String {
    format!(
        "-- jobend: step copy\n-- jobend: chunk source.{key} {every}\nINSERT INTO t SELECT k FROM source WHERE {key} {IN_CHUNK} {extra};"
    )
}

const SAME: &str = "SELECT (SELECT group_concat(quote(k) ORDER BY quote(k)) FROM t) IS (SELECT group_concat(quote(k) ORDER BY quote(k)) FROM source)";

#[test]
fn every_kind_of_key_gives_each_row_once_across_stops() {
    for (declared, value, key) in [
        ("INTEGER PRIMARY KEY", "(value - 10) * (value - 10) * (value - 10) * 1000003", "k"),
        (
            "INTEGER PRIMARY KEY",
            "CASE value WHEN 1 THEN -9223372036854775808 WHEN 2 THEN 9223372036854775807 ELSE value END",
            "rowid",
        ),
        ("TEXT", "value * 37 % 11 * 50", "k"),
        ("TEXT COLLATE NOCASE", "char(65 + value % 7 + value % 2 * 32)", "k"),
        ("DATE", "date('2026-12-20', value || ' days')", "k"),
        ("REAL", "value / 3.0 - 4", "k"),
        (
            "",
            "CASE value % 4 WHEN 0 THEN value WHEN 1 THEN value / 7.0 WHEN 2 THEN '' || value ELSE CAST(value AS BLOB) END",
            "k",
        ),
        ("", "value", "rowid"),
    ] {
        let job = Fixture::gated(
            &format!(
                "CREATE TABLE source (k {declared}); CREATE INDEX by_k ON source (k); INSERT INTO source SELECT {value} FROM generate_series(1, 24); CREATE TABLE t (k)"
            ),
            // Each run finishes the chunk in hand, and no more.
            &copy(key, "every 5", "AND end_job('quiesce', 3600)"),
        );
        let stops = std::iter::repeat_with(|| job.go(&[]))
            .take(9)
            .take_while(|run| run.status.code() == Some(75))
            .count();
        assert!((3..=4).contains(&stops), "{declared} {value}: {stops} stops");
        assert_eq!(job.query(SAME), "1", "{declared} {value}");
        assert_eq!(job.tables(), "gate source t");
    }
}

const SOURCE: &str = "CREATE TABLE source AS SELECT value AS k, value % 3 AS g FROM generate_series(1, 100); CREATE TABLE t (k); CREATE TABLE other (k);";

#[test]
fn an_end_loses_the_chunk_in_hand_and_no_more() {
    let job = Fixture::gated(
        SOURCE,
        &copy(
            "rowid",
            "every 10",
            "AND CASE WHEN k = 35 AND EXISTS (SELECT * FROM gate) THEN end_job() ELSE 1 END",
        ),
    );
    job.go(&[]).exits(75);
    assert_eq!(job.query("SELECT count(*) FROM t"), "30");
    job.open_gate();
    job.edit(&job.read("job.sql").replace("every 10", ""));
    job.go(&[]).exits(0).says("30 rows of copy").says("step copy: 100 rows");
    assert_eq!(job.query(SAME), "1");
}

#[test]
fn a_step_can_move_rows_and_an_empty_table_is_no_trouble() {
    let job = Fixture::gated(
        SOURCE,
        &format!("{}\nDELETE FROM source WHERE rowid {IN_CHUNK};", copy("rowid", "every 7", "")),
    );
    for _ in 0..2 {
        job.go(&[]).exits(0);
        assert_eq!(job.query("SELECT count(*), (SELECT count(*) FROM source) FROM t"), "100|0");
    }
}

#[test]
fn rowids_that_a_vacuum_has_renumbered_are_refused() {
    let job = Fixture::gated(
        &format!("{SOURCE} DELETE FROM source WHERE g = 0"),
        &copy("rowid", "every 10", "AND end_job('quiesce', 3600)"),
    );
    job.go(&[]).exits(75);
    job.sql("VACUUM");
    job.go(&[]).exits(2).says("the rowids of source have changed");
    assert_eq!(job.query("SELECT count(*) FROM t"), "10");
}

#[test]
fn a_finished_chunk_step_needs_its_index_no_longer() {
    let job = Fixture::gated(
        &format!("{SOURCE} CREATE INDEX by_k ON source (k)"),
        &format!(
            "{}\n-- jobend: step drop\nDROP INDEX by_k;\n-- jobend: step last\n{{GATE}}",
            copy("k", "", "")
        ),
    );
    job.stop_and_resume().exits(0);
    assert_eq!(job.query(SAME), "1");
}

#[test]
fn a_temp_table_filled_in_chunks_is_there_on_a_resume() {
    let job = Fixture::gated(
        SOURCE,
        &format!(
            "CREATE TEMP TABLE seen (k);\n{}\nINSERT INTO seen SELECT k FROM source WHERE rowid {IN_CHUNK};\n\
             -- jobend: step last\nINSERT INTO other SELECT count(*) FROM seen;",
            copy(
                "rowid",
                "every 30",
                "AND CASE WHEN EXISTS (SELECT * FROM gate) THEN end_job('quiesce', 3600) ELSE 1 END"
            )
        ),
    );
    job.stop_and_resume().exits(0);
    assert_eq!(job.query("SELECT * FROM other"), "100");
}

fn with_statement(key: &str, statement: &str) -> Fixture {
    let script = format!(
        "CREATE TABLE ran (a);\n-- jobend: chunk source.{key} every 7\n{};",
        statement.replace("IN_CHUNK", IN_CHUNK)
    );
    Fixture::gated(
        &format!("{SOURCE} CREATE INDEX by_g ON source (g); INSERT INTO other VALUES (5), (500);"),
        &script,
    )
}

#[test]
fn statements_that_would_differ_in_chunks_are_refused_before_anything_runs() {
    let select = "INSERT INTO t SELECT";
    for (statement, cause) in [
        ("k FROM source", "needs `source.rowid BETWEEN"),
        ("k FROM source WHERE rowid >= job_chunk_first()", "needs `source.rowid BETWEEN"),
        (
            "k FROM source WHERE rowid > job_chunk_first() AND rowid <= job_chunk_last()",
            "needs `source.rowid BETWEEN",
        ),
        ("k FROM source WHERE g IN_CHUNK", "needs `source.rowid BETWEEN"),
        ("k FROM source WHERE rowid IN_CHUNK + 1", "needs `source.rowid BETWEEN"),
        ("k FROM source WHERE NOT rowid IN_CHUNK", "needs `source.rowid BETWEEN"),
        ("k FROM source WHERE rowid IN_CHUNK OR g = 1", "outside any OR"),
        ("k FROM source WHERE g = 1 OR (g = 2 AND rowid IN_CHUNK)", "outside any OR"),
        ("k FROM source WHERE CASE WHEN g AND rowid IN_CHUNK THEN 0 ELSE 1 END", "outside any OR"),
        ("k FROM source WHERE NOT (rowid IN_CHUNK)", "outside any OR"),
        (
            "k FROM other WHERE k NOT IN (SELECT k FROM source WHERE rowid IN_CHUNK)",
            "outside any OR",
        ),
        ("(SELECT k FROM source WHERE rowid IN_CHUNK) FROM other", "outside any OR"),
        (
            "other.k FROM other LEFT JOIN source ON source.rowid IN_CHUNK AND source.k = other.k",
            "outer join",
        ),
        (
            "other.k FROM other LEFT JOIN (SELECT k FROM source WHERE rowid IN_CHUNK) USING (k)",
            "outer join",
        ),
        ("k FROM other WHERE rowid IN_CHUNK", "needs `source.rowid BETWEEN"),
        (
            "other.k FROM other LEFT JOIN source USING (k) WHERE other.rowid IN_CHUNK",
            "needs `source.rowid BETWEEN",
        ),
        (
            "sum(g) FROM source JOIN other USING (k) WHERE source.rowid IN_CHUNK GROUP BY other.rowid",
            "GROUP BY without the key",
        ),
        (
            "k FROM other WHERE k IN (SELECT g FROM source WHERE rowid IN_CHUNK)",
            "in several chunks",
        ),
        (
            "k FROM other WHERE EXISTS (SELECT 1 FROM source WHERE rowid IN_CHUNK)",
            "in several chunks",
        ),
        ("k FROM source WHERE rowid IN_CHUNK AND k IS DISTINCT FROM 10 OR g = 1", "outside any OR"),
        ("k FROM source WHERE rowid IN_CHUNK AND k > (SELECT max(k) FROM t)", "a subquery reads t"),
        ("k FROM source WHERE rowid IN_CHUNK RETURNING k", "in pieces"),
        ("k FROM source WHERE rowid IN_CHUNK LIMIT 5", "LIMIT would reach"),
        ("DISTINCT g FROM source WHERE rowid IN_CHUNK", "DISTINCT would reach"),
        ("1 + Sum(k) FROM source WHERE rowid IN_CHUNK", "aggregate sum()"),
        ("max(k) FROM (SELECT k FROM source WHERE rowid IN_CHUNK)", "aggregate max()"),
        ("g FROM source WHERE rowid IN_CHUNK GROUP BY g", "GROUP BY without the key"),
        ("g FROM source WHERE rowid IN_CHUNK GROUP BY rowid / 10", "GROUP BY without the key"),
        ("row_number() OVER (ORDER BY k) FROM source WHERE rowid IN_CHUNK", "window"),
        ("k FROM source WHERE rowid IN_CHUNK UNION ALL SELECT 0", "UNION would reach"),
    ] {
        let job = with_statement("rowid", &format!("{select} {statement}"));
        job.go(&[]).exits(2).says("job.sql:3: ").says(cause);
        assert_eq!(job.tables(), "gate other source t", "{statement}");
    }
    for (key, statement, cause) in [
        (
            "rowid",
            "WITH part AS (SELECT k FROM source WHERE rowid IN_CHUNK) INSERT INTO t SELECT count(*) FROM part",
            "aggregate count()",
        ),
        (
            "rowid",
            "WITH part AS (SELECT k FROM source WHERE rowid IN_CHUNK) INSERT INTO t SELECT 1",
            "needs `source.rowid BETWEEN",
        ),
        ("rowid", "INSERT INTO source SELECT * FROM source WHERE rowid IN_CHUNK", "writes the key"),
        ("rowid", "UPDATE source SET rowid = rowid + 1000 WHERE rowid IN_CHUNK", "writes the key"),
        ("g", "UPDATE source SET g = g + 1 WHERE g IN_CHUNK", "writes the key"),
        (
            "rowid",
            "UPDATE source SET k = k / (SELECT sum(k) FROM source) WHERE rowid IN_CHUNK",
            "a subquery reads source",
        ),
        (
            "rowid",
            "CREATE TABLE IF NOT EXISTS n AS SELECT * FROM source WHERE rowid IN_CHUNK",
            "only INSERT, UPDATE and DELETE",
        ),
        (
            "rowid",
            "WITH part AS (SELECT k FROM source WHERE rowid IN_CHUNK) INSERT INTO t SELECT a.k FROM part a, part b",
            "used once",
        ),
        (
            "rowid",
            "UPDATE source SET k = p.k FROM source AS p WHERE p.rowid = source.rowid - 1 AND source.rowid IN_CHUNK",
            "a join reads source.k",
        ),
        (
            "rowid",
            "UPDATE source SET k = old FROM (SELECT a.rowid AS id, b.k AS old FROM source a JOIN source b ON b.rowid = a.rowid - 1 WHERE a.rowid IN_CHUNK) WHERE id = source.rowid",
            "a join reads source.k",
        ),
        ("k", "DELETE FROM source WHERE k IN_CHUNK", "has no index"),
    ] {
        with_statement(key, statement).go(&[]).exits(2).says(cause);
    }
}

#[test]
fn statements_that_keep_to_their_chunk_give_what_they_give_in_one_go() {
    for (key, statement) in [
        (
            "rowid",
            "INSERT INTO t SELECT max(k, 50) FROM source s WHERE (g = 1 OR g = 2) AND (s.rowid >= job_chunk_first() AND s.rowid <= job_chunk_last())",
        ),
        (
            "rowid",
            "INSERT INTO t SELECT (SELECT max(k) FROM other) + k FROM source WHERE rowid IN_CHUNK AND k IS NOT DISTINCT FROM k",
        ),
        (
            "rowid",
            "INSERT INTO t SELECT other.k FROM source LEFT JOIN other USING (k) WHERE source.rowid IN_CHUNK",
        ),
        (
            "rowid",
            "INSERT INTO t SELECT other.k FROM other JOIN source ON source.k = other.k AND source.rowid IN_CHUNK",
        ),
        (
            "rowid",
            "WITH top AS (SELECT max(k) AS m FROM source), part (k) AS (SELECT k FROM source WHERE rowid IN_CHUNK) INSERT INTO t SELECT m - part.k FROM part, top",
        ),
        ("rowid", "DELETE FROM other WHERE k IN (SELECT k FROM source WHERE rowid IN_CHUNK)"),
        (
            "rowid",
            "UPDATE source SET k = p.g FROM source AS p WHERE p.rowid = source.rowid - 1 AND source.rowid IN_CHUNK",
        ),
        (
            "rowid",
            "UPDATE source SET k = new FROM (SELECT a.rowid AS id, a.k * 2 AS new FROM source a WHERE a.rowid IN_CHUNK) WHERE id = source.rowid",
        ),
        (
            "rowid",
            "BEGIN; UPDATE source SET k = -k WHERE k IS DISTINCT FROM 1 AND rowid IN_CHUNK; COMMIT",
        ),
        (
            "rowid",
            "UPDATE other SET k = k + 1 WHERE rowid IN (SELECT rowid FROM source WHERE rowid IN_CHUNK)",
        ),
        (
            "rowid",
            "INSERT INTO other SELECT k FROM source WHERE rowid IN_CHUNK AND k NOT IN (SELECT k FROM other)",
        ),
        (
            "g",
            "INSERT INTO t SELECT n FROM (SELECT g AS one, sum(k) AS n FROM source WHERE g IN_CHUNK GROUP BY 1)",
        ),
        ("g", "INSERT INTO t SELECT sum(k) FROM source WHERE g IN_CHUNK GROUP BY source.g"),
        (
            "g",
            "INSERT INTO t SELECT sum(k) OVER (PARTITION BY g ORDER BY k) FROM source WHERE g IN_CHUNK",
        ),
    ] {
        let (chunked, whole) = (with_statement(key, statement), with_statement(key, statement));
        chunked.go(&[]).exits(0);
        whole.sql(
            &statement
                .replace("IN_CHUNK", IN_CHUNK)
                .replace("job_chunk_first()", "-999")
                .replace("job_chunk_last()", "999"),
        );
        let all = "SELECT 1, k FROM t UNION ALL SELECT 2, k FROM other UNION ALL SELECT 3, k FROM source ORDER BY 1, 2";
        assert_eq!(chunked.query(all), whole.query(all), "{statement}");
    }
}

#[test]
fn null_keys_are_refused_and_bounds_exist_only_in_a_chunk() {
    let job = with_statement("g", "DELETE FROM source WHERE g IN_CHUNK");
    job.sql("UPDATE source SET g = NULL WHERE k = 50");
    assert!(!job.go(&[]).says("source.g has NULLs").status.success());
    assert_eq!(job.query("SELECT count(*) FROM source"), "100");

    Fixture::new("SELECT job_chunk_first();")
        .go(&[])
        .exits(1)
        .says("SQLSTATE 55000: no chunk is in hand");
}
