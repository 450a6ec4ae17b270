//! A resume rebuilds what the session had, or refuses.

use crate::{Fixture, contents};

/// Holds a stopped and resumed run against one that met no gate.
#[track_caller]
fn resumes_as_if_clean(setup: &str, script: &str) -> Fixture {
    let [clean, resumed] = [(); 2].map(|()| Fixture::gated(setup, script));
    for job in [&clean, &resumed] {
        job.write("in.csv", "a\n1\n2\n");
    }
    clean.open_gate();
    clean.go(&[]).exits(0);
    resumed.stop_and_resume().exits(0).says("resuming");
    assert_eq!(contents(&resumed.open("job.db")), contents(&clean.open("job.db")));
    resumed
}

const SOURCE: &str =
    "CREATE TABLE source AS SELECT value AS a FROM generate_series(1, 5); CREATE TABLE t (a);";

#[test]
fn temp_tables_views_and_triggers_come_back() {
    let job = resumes_as_if_clean(
        SOURCE,
        "CREATE TEMP TABLE odd AS SELECT a FROM source JOIN generate_series(1, 9, 2) ON a = value;
         CREATE INDEX temp.by_a ON odd (a);
         CREATE TEMP VIEW tens AS SELECT a * 10 AS a FROM odd;
         CREATE TABLE log (a);
         CREATE TEMP TRIGGER note AFTER INSERT ON t BEGIN INSERT INTO log VALUES (new.a); END;
         ATTACH ':memory:' AS scratch;
.import --csv --schema scratch in.csv extra
         -- jobend: step mixed
         INSERT INTO odd VALUES (7);
         INSERT INTO t VALUES (0);
         BEGIN; DELETE FROM odd; ROLLBACK;
         -- jobend: step last
         {GATE}
         INSERT INTO t SELECT * FROM tens UNION ALL SELECT * FROM extra;",
    );
    assert_eq!(job.query("SELECT * FROM log"), "0 10 30 50 70 1 2");
}

#[test]
fn pragmas_and_settings_come_back() {
    let job = resumes_as_if_clean(
        SOURCE,
        "PRAGMA case_sensitive_like = ON; PRAGMA foreign_keys = ON; SELECT job_config('grace', '7m'); PRAGMA user_version = 1;
.separator ;
         PRAGMA user_version = 2; INSERT INTO t VALUES (0); {GATE}
         INSERT INTO t SELECT 'a' LIKE 'A' UNION ALL SELECT * FROM pragma_foreign_keys UNION ALL SELECT job_config('grace');
.once out.txt
         SELECT 1, user_version FROM pragma_user_version;",
    );
    assert_eq!(
        (job.query("SELECT * FROM t").as_str(), job.read("out.txt").as_str()),
        ("0 0 1 7m", "1;2\n")
    );
}

#[test]
fn checkpoints_do_not_disturb_the_counters() {
    let job = resumes_as_if_clean(
        SOURCE,
        "INSERT INTO source VALUES (6), (7); {GATE}
         INSERT INTO t VALUES (changes() || ' ' || total_changes() || ' ' || last_insert_rowid());
         DELETE FROM source WHERE a > 99; INSERT INTO t VALUES (changes());
         DELETE FROM source WHERE a > 4; INSERT INTO t VALUES (changes() || ' ' || total_changes());",
    );
    assert_eq!(job.query("SELECT * FROM t"), "2 2 7 0 3 7");
}

#[test]
fn a_temp_table_made_from_chance_keeps_its_values() {
    let job = Fixture::gated(
        SOURCE,
        "CREATE TEMP TABLE vars AS SELECT random() AS id; CREATE TEMP TABLE copy AS SELECT id FROM vars;
         INSERT INTO t SELECT id FROM vars; {GATE} INSERT INTO t SELECT id FROM copy;",
    );
    job.stop_and_resume().exits(0);
    assert_eq!(job.query("SELECT count(*), count(DISTINCT a) FROM t"), "2|1");
}

#[test]
fn temp_tables_that_no_statement_could_make_again_are_saved() {
    for make in [
        "CREATE TEMP TABLE kept (a, b DEFAULT (random())); INSERT INTO kept (a) VALUES (1);",
        "CREATE TEMP TABLE kept (a, b AS (a + 1)); CREATE TEMP TRIGGER fill AFTER INSERT ON source BEGIN INSERT INTO kept VALUES (new.a); END; INSERT INTO source VALUES (8), (9);",
        "CREATE TEMP TABLE kept AS SELECT a, a AS b FROM source; DELETE FROM kept WHERE a < 3 AND date() NOT NULL;",
        "CREATE TEMP TABLE kept AS SELECT id AS a, x0 AS b FROM places;",
    ] {
        let copy = "INSERT INTO t SELECT group_concat(rowid || a || b) FROM kept;";
        let setup = format!(
            "{SOURCE} CREATE VIRTUAL TABLE places USING rtree (id, x0, x1); INSERT INTO places VALUES (1, 2, 3);"
        );
        let job = Fixture::gated(&setup, &format!("{make} {copy} {{GATE}} {copy}"));
        job.stop_and_resume().exits(0);
        assert_eq!(job.query("SELECT count(a), count(DISTINCT a) FROM t"), "2|1", "{make}");
    }
}

#[test]
fn a_needed_temp_table_whose_input_changed_is_refused() {
    let make = "CREATE TEMP TABLE todo AS SELECT * FROM source;";
    for (change, used) in [
        ("DELETE FROM source WHERE a = 1;", "todo"),
        ("DROP TABLE source;", "todo"),
        ("CREATE TEMP VIEW v AS SELECT * FROM todo; UPDATE source SET a = 0;", "v"),
    ] {
        let job = Fixture::gated(
            SOURCE,
            &format!("{make} {change} {{GATE}} INSERT INTO t SELECT * FROM {used};"),
        );
        job.stop_and_resume()
            .exits(2)
            .says("the temporary table 'todo' is needed")
            .says("its input has changed");
        assert_eq!(job.query("SELECT count(*) FROM t"), "0");
    }

    let job = Fixture::gated(
        SOURCE,
        &format!("{make} INSERT INTO t VALUES (0); {{GATE}} INSERT INTO t SELECT * FROM todo;"),
    );
    job.go(&[]).exits(75);
    job.sql("DELETE FROM gate; INSERT INTO source VALUES (6)");
    job.go(&[]).exits(2).says("'todo'");
}

#[test]
fn a_temp_table_that_has_served_its_purpose_is_no_obstacle() {
    resumes_as_if_clean(
        SOURCE,
        "CREATE TEMP TABLE t AS SELECT * FROM source; INSERT INTO t VALUES (6); CREATE TABLE kept AS SELECT * FROM t;
         DROP TABLE source; {GATE} DROP TABLE t;",
    );
}

#[test]
fn a_resume_says_that_it_rebuilds_temp_tables_before_it_does() {
    let job = Fixture::gated(
        "",
        "CREATE TEMP TABLE x AS SELECT 1; CREATE TABLE t AS SELECT * FROM x; {GATE}",
    );
    assert!(
        job.stop_and_resume().exits(0).stderr.starts_with("jobend: rebuilding the TEMP tables")
    );
}
