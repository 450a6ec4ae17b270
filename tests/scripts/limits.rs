//! The row limit on new tables, and scripts that are very large or deep.

use std::assert_matches;

use crate::Fixture;

#[test]
fn a_table_made_from_a_query_counts_against_the_row_limit() {
    let job = Fixture::new(
        "CREATE TABLE t AS SELECT value FROM generate_series(1, 9000000000000000000);",
    );
    job.go(&["--max-rows", "100"]).exits(1).says("no resume can get past the row limit");
    assert_eq!(job.tables(), "");

    let create =
        |name| format!("CREATE TABLE {name} AS SELECT 0 AS _rowid_ FROM generate_series(1, 60);\n");
    job.edit(&[create("a"), create("IF NOT EXISTS a"), create("b")].concat());
    job.go(&["--max-rows", "100"]).exits(75).says("step job.sql:1: 60 rows");
    assert_eq!(job.tables(), "_jobend_checkpoint a");
}

#[test]
fn a_row_limit_that_is_not_reached_changes_no_table() {
    let script = "CREATE TABLE s (i INT, r REAL, t TEXT COLLATE NOCASE, n NUMERIC); INSERT INTO s VALUES (1, 2, 'x', 4), (5, 6, 'y', 8);
        CREATE TABLE a AS SELECT s.i, i, i + :p, *, CAST(t AS INT) AS \"odd name\", rowid FROM s ORDER BY i DESC -- last
        ;
        CREATE TABLE b AS WITH w AS (SELECT r, t FROM s) SELECT * FROM w UNION ALL SELECT n, 'z' FROM s;
        CREATE TABLE c AS VALUES (1, 'a'), (2, 'b');";
    let [plain, limited] = [&[][..], &["--max-rows", "100"]].map(|limit| {
        let job = Fixture::new(script);
        job.go(&[limit, &["--param", "p=1"]].concat()).exits(0);
        (job.query("SELECT sql FROM sqlite_master"), crate::contents(&job.open("job.db")))
    });
    assert_eq!(plain, limited);
}

#[test]
fn a_trigger_may_be_of_any_length() {
    let body = "INSERT INTO t SELECT CASE WHEN 1 THEN 'END;' END;\n".repeat(12_000);
    let job = Fixture::new(&format!(
        "CREATE TABLE t (a); CREATE TABLE u (a); CREATE TRIGGER g AFTER INSERT ON u BEGIN\n{body} /* ; */ end -- ;\n; INSERT INTO u VALUES (1);"
    ));
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT count(*) FROM t"), "12000");
}

#[test]
fn nesting_past_sqlites_limits_gets_a_message() {
    let bounds = "rowid BETWEEN job_chunk_first() AND job_chunk_last()";
    for (open, depth) in [("(", 1_000_000), ("(SELECT ", 10_000), ("abs(", 10_000)] {
        let nested = format!("{}1{}", open.repeat(depth), ")".repeat(depth));
        for script in [
            format!("SELECT {nested};"),
            format!("-- jobend: chunk gate.rowid\nDELETE FROM gate WHERE {bounds} AND {nested};"),
        ] {
            let finished = Fixture::gated("", &script).go(&[]);
            assert_matches!(finished.status.code(), Some(1 | 2), "{open}: {finished:#?}");
            assert!(finished.stderr.lines().count() == 1 && finished.stderr.len() < 200);
        }
    }
}
