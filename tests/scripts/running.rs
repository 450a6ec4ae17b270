//! Running a script to its end: splitting, results, parameters and bad input.

use crate::Fixture;
use crate::support::process::{Finished, Running};

#[track_caller]
fn one_line(finished: Finished, code: i32, cause: &str) {
    let finished = finished.exits(code).says(cause);
    assert_eq!(finished.stderr.lines().count(), 1, "{finished:#?}");
}

#[test]
fn semicolons_in_triggers_strings_names_and_comments_end_nothing() {
    let job = Fixture::new(
        "CREATE TABLE t (\"a;b\", [c;d]); -- one; two
         CREATE TABLE log (text);;
         /* ; -- jobend is not addressed here
            ; */
         CREATE TRIGGER note AFTER INSERT ON t BEGIN
           INSERT INTO log VALUES (CASE WHEN 1 THEN 'x;' END); -- END;
           INSERT INTO log VALUES ('it''s;
-- jobend: step inside a string
.quit');
         END;
         INSERT INTO t VALUES (1, 2) /* ; */ ; SELECT count(*) AS n FROM log -- no last semicolon",
    );
    job.go(&[]).exits(0).prints("n\n2\n");
    assert_eq!(job.query("SELECT * FROM log"), "x; it's;\n-- jobend: step inside a string\n.quit");
    assert_eq!(job.tables(), "log t");
    assert_eq!(job.files(), ["job.db", "job.sql"]);
}

#[test]
fn a_script_as_windows_saves_it_gives_the_same_result() {
    let clean = "-- jobend: step one\nCREATE TABLE t (a);\nINSERT INTO t VALUES ('two\nlines');\n.headers on\nSELECT * FROM t;\n";
    let saved = format!(
        "\u{feff}\r\n{}",
        clean
            .replace("jobend: step", "JOBEND: Step")
            .replace('\n', "\r\n")
            .trim_end()
            .trim_end_matches(';')
    );
    for script in [clean, &saved] {
        Fixture::new(script).go(&[]).exits(0).says("step one").prints("a\ntwo\nlines\n");
    }
}

#[test]
fn results_come_as_a_table_csv_or_json() {
    let job = Fixture::new(
        "SELECT 1 AS n, 'é,\"' AS text, NULL AS \"no value\", 2.5 AS x; SELECT 1 AS empty WHERE 0;",
    );
    let run = |format| job.run(&["run", "job.sql", "--format", format]).exits(0);
    run("csv").prints(
        "n,text,no value,x\n1,\"é,\"\"\",,2.5\nempty\n"
            .replace("no value", "\"no value\"")
            .as_str(),
    );
    run("json").prints("[{\"n\":1,\"text\":\"é,\\\"\",\"no value\":null,\"x\":2.5}]\n[]\n");
    assert!(run("table").stdout.starts_with(
        "+---+------+----------+-----+\n| n | text | no value |  x  |\n+---+------+----------+-----+\n| 1 | é,\"  |          | 2.5 |\n"
    ));
}

#[test]
fn data_cannot_drive_the_terminal() {
    let job = Fixture::new(
        "SELECT char(27) || '[2J' AS a; SELECT raise_error('75001', char(27, 10) || '[2J');",
    );
    let finished = job.run(&["run", "job.sql"]);
    assert!(!(finished.stdout.clone() + &finished.stderr).contains('\x1b'));
    one_line(finished, 1, "job.sql:1: SQLSTATE 75001: \\u{1b}\\n[2J");
}

#[test]
fn sqlite_has_the_shells_defaults_and_functions() {
    let job = Fixture::new(
        ".mode list
PRAGMA foreign_keys;
SELECT sqrt(16), pow(2, 10), floor(2.5), ceil(2), log(100), log(2, 8), ln(0), mod(7, 4), sqrt('9'), sqrt('x'), round(pi(), 2);
SELECT group_concat(value) FROM generate_series(1, 10, 4);
SELECT group_concat(value) FROM generate_series(9, 0, -4);
SELECT count(*) FROM generate_series(9223372036854775806, 9223372036854775807) UNION ALL SELECT count(*) FROM generate_series(1, NULL);
SELECT count(*) FROM generate_series(1, b.value), generate_series(1, 3) AS b;",
    );
    job.go(&[])
        .exits(0)
        .prints("0\n4.0|1024.0|2.0|2|2.0|3.0||3.0|3.0||3.14\n1,5,9\n9,5,1\n2\n0\n6\n");
}

#[test]
fn a_script_can_come_on_standard_input_and_runs_in_memory_by_default() {
    let job = Fixture::new("");
    let mut running = job.start(&["run", "-", "--format", "csv"]);
    running.send("CREATE TABLE t AS SELECT 7 AS a; SELECT * FROM t");
    running.finish().exits(0).prints("a\n7\n");
    assert_eq!(job.files(), ["job.sql"]);
}

#[test]
fn parameters_are_values_and_never_sql() {
    let job = Fixture::new(
        "CREATE TABLE t AS SELECT :name, job_param('name'), @n + 0 > 3, typeof($n), :zip, job_param('other', 'none');",
    );
    job.go(&["--param", "name='); DROP TABLE t; --", "--param", "n=10", "--param", "zip=007"])
        .exits(0);
    assert_eq!(
        job.query("SELECT * FROM t"),
        "'); DROP TABLE t; --|'); DROP TABLE t; --|1|integer|007|none"
    );
}

#[test]
fn what_can_be_known_is_refused_before_anything_runs() {
    for (rest, cause) in [
        ("SELEC 1;", "job.sql:2: near \"SELEC\": syntax error"),
        ("SELECT (1;", "job.sql:2: incomplete input"),
        ("SELECT 'open;\nSELECT 2;", "job.sql:2: a quote that opens here is never closed"),
        ("/* open\nSELECT 2;", "job.sql:2: a comment that opens here is never closed"),
        ("SELECT :day;", "job.sql:2: parameter 'day' is missing"),
        ("SELECT JOB_PARAM('day');", "job.sql:2: parameter 'day' is missing"),
        ("SELECT ?;", "name the parameter"),
        ("-- jobend: stpe one\nSELECT 1;", "job.sql:2: `-- jobend: stpe one` is not a directive"),
        (
            "SELECT 1\n-- jobend: step two\nSELECT 2;",
            "job.sql:3: the statement that starts on line 2 has no semicolon",
        ),
        ("SELECT 1; -- jobend: step one", "a directive needs a line of its own"),
        (
            "-- jobend: step a\nSELECT 1;\n-- jobend: step a\nSELECT 1;",
            "there is a step 'a' at job.sql:2 already",
        ),
        ("-- jobend: step a\n-- jobend: step b\nSELECT 1;", "step 'a' has no statement"),
        ("BEGIN; SELECT 1;", "job.sql:2: this transaction has no COMMIT"),
        ("COMMIT;", "no transaction is open"),
        (
            "BEGIN; PRAGMA foreign_keys = OFF; COMMIT;",
            "PRAGMA foreign_keys cannot run, or does nothing, inside",
        ),
        (
            "-- jobend: step a\nDELETE FROM t;\nVACUUM;\nDELETE FROM t;",
            "job.sql:4: VACUUM cannot run in the middle",
        ),
        ("-- jobend: on end\nVACUUM;", "`on end` is one transaction"),
        (".schema", "the dot command .schema is not supported"),
        (".import only-a-file", "usage: .import"),
        (".once |mail\nSELECT 1;", "cannot be made safe to stop"),
        (".once out.csv\n.mode csv\nSELECT 1;", ".once must come right before its query"),
        (".read job.sql", "more than 25 files deep"),
        (".read missing.sql", "job.sql:2: cannot read missing.sql"),
        (".once made.sql\nSELECT 1;\n.read made.sql", "made.sql is written by this script"),
        ("-- old Mac\rSELECT 1;\r-- more", "lone CR"),
        ("SELECT '\0';", "job.sql:2: this is not UTF-8"),
    ] {
        let job = Fixture::new(&format!("CREATE TABLE t (a);\n{rest}"));
        one_line(job.go(&[]), 2, cause);
        assert_eq!(job.files(), ["job.sql"], "{rest}");
    }
}

#[test]
fn bad_arguments_get_one_line_that_names_the_cause() {
    let job = Fixture::new("SELECT raise_error('00000', 'fine');");
    one_line(job.go(&[]), 1, "job.sql:1: SQLSTATE 428B3: '00000' is not a SQLSTATE");
    one_line(job.run(&["run", "missing.sql"]), 2, "cannot read missing.sql: No such file");
    one_line(job.run(&["run", "."]), 2, "cannot read .: Is a directory");
    one_line(job.run(&["run", "job.sql", "--db", "no/where.db"]), 2, "cannot open no/where.db");
    job.write("text.db", "this is long enough to have had a header, and has none. ".repeat(9));
    one_line(
        job.run(&["run", "job.sql", "--db", "text.db"]),
        2,
        "cannot open text.db: file is not a database",
    );
    job.write("latin.sql", b"SELECT 1;\nSELECT 'caf\xe9';");
    one_line(job.run(&["run", "latin.sql"]), 2, "latin.sql:2: this is not UTF-8");
    one_line(
        Running::spawn(job.jobend(&["run", "job.sql"]).env("JOBEND_GRACE", "soon")).finish(),
        2,
        "JOBEND_GRACE: 'soon' is not a duration",
    );
    if !cfg!(feature = "datafusion") {
        one_line(
            job.run(&["run", "job.sql", "--engine", "datafusion"]),
            2,
            "built without DataFusion",
        );
    }
}

#[test]
fn an_error_undoes_its_step_and_runs_nothing_after_it() {
    let job = Fixture::new(
        "CREATE TABLE t (a UNIQUE);\n-- jobend: step load\nINSERT INTO t VALUES (1);\n\nINSERT INTO t VALUES (1);\n\
         -- jobend: step drop\nDROP TABLE t;\n-- jobend: on end\nCREATE TABLE ended (a);",
    );
    job.go(&[]).exits(1).says("job.sql:5: UNIQUE constraint failed: t.a");
    assert_eq!(job.query("SELECT count(*) FROM t"), "0");
    assert_eq!(job.tables(), "_jobend_checkpoint t");
}

#[test]
fn the_scripts_own_transactions_keep_their_meaning() {
    let body = "BEGIN; INSERT INTO t VALUES (1); COMMIT;
                BEGIN IMMEDIATE TRANSACTION; INSERT INTO t VALUES (2); ROLLBACK;
                SAVEPOINT a; INSERT INTO t VALUES (3); SAVEPOINT b; INSERT INTO t VALUES (4); ROLLBACK TO b; RELEASE a;
                BEGIN; SAVEPOINT c; INSERT INTO t VALUES (5); END;";
    for step in ["", "-- jobend: step all"] {
        let job = Fixture::new(&format!("CREATE TABLE t (a);\n{step}\n{body}"));
        job.go(&[]).exits(0);
        assert_eq!(job.query("SELECT * FROM t"), "1 3 5");
    }
}

#[test]
fn pragmas_at_the_edge_of_a_step_take_effect() {
    let job = Fixture::new(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY); CREATE TABLE child (id REFERENCES parent ON DELETE CASCADE);
         INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1); PRAGMA foreign_keys = ON;
         -- jobend: step rebuild
         PRAGMA foreign_keys = OFF;
         CREATE TABLE new (id INTEGER PRIMARY KEY); INSERT INTO new SELECT * FROM parent;
         DROP TABLE parent; ALTER TABLE new RENAME TO parent;
         PRAGMA foreign_keys = ON;
         VACUUM;",
    );
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT * FROM child"), "1");
}

#[test]
fn the_journal_cannot_be_switched_off() {
    let job = Fixture::gated(
        "CREATE TABLE t (a)",
        "PRAGMA journal_mode = OFF;\nBEGIN; INSERT INTO t SELECT randomblob(999) FROM generate_series(1, 9999); {GATE} COMMIT;",
    );
    job.go(&[])
        .exits(75)
        .says("job.sql:1: journal_mode stays as it is")
        .prints("journal_mode\ndelete\n");
    assert_eq!(job.query("SELECT count(*), (SELECT * FROM pragma_integrity_check) FROM t"), "0|ok");
}

#[test]
fn a_dumps_literals_are_stored_as_sqlite_would_parse_them() {
    let values = [
        "NULL",
        "0",
        "-7",
        "- 7",
        "9223372036854775807",
        "-9223372036854775808",
        "9223372036854775808",
        "0x1F",
        "1_000",
        "0.1",
        "-0.0",
        "1e999",
        "2.2250738585072011e-308",
        ".5",
        "5.",
        "1.0000000000000002220",
        "''",
        "'it''s'",
        "X''",
        "x'00fF'",
        "'a' || 'b'",
        "TRUE",
    ];
    let inserts = values
        .map(|value| format!("INSERT INTO t VALUES({value},{value},{value},{value});\n"))
        .concat();
    let script =
        format!("CREATE TABLE t (a, b TEXT, c INTEGER, d REAL);\nBEGIN;\n{inserts}COMMIT;");
    let job = Fixture::new(&script);
    job.go(&[]).exits(0);
    let plain = job.open("plain.db");
    plain.execute_batch(&script).unwrap();
    assert_eq!(crate::contents(&job.open("job.db")), crate::contents(&plain));
}

#[test]
fn a_script_too_big_to_hold_streams_from_a_file_or_a_pipe() {
    let script = format!(
        "CREATE TABLE t (a);\nBEGIN;\n{}COMMIT;\nSELECT count(*) AS n FROM t;",
        format!("INSERT INTO t VALUES('{}');\n", "x".repeat(999)).repeat(6000)
    );
    let job = Fixture::new(&script);
    job.go(&[]).exits(0).prints("n\n6000\n");
    let mut piped = job.start(&["run", "--format", "csv"]);
    piped.send(&script);
    piped.finish().exits(0).prints("n\n6000\n");
}
