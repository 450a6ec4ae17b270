//! `jobend run --engine datafusion`: reading scripts, stopping, and running short of memory or disk.

use std::fs;
use std::ops::Deref;

use crate::files::{litter, tree};
use crate::script::Script;
use crate::support::process::{Running, Signal, wait_until};
use crate::support::tpch;

fn tpch_tables(script: &mut Script, tables: &[&str], scale: f64) {
    for table in tables {
        tpch::write_csv(&script.path("in"), table, scale);
        let columns = tpch::columns(table);
        script.text.insert_str(0, &format!("CREATE EXTERNAL TABLE {table} ({columns}) STORED AS CSV LOCATION 'in/{table}.csv';\n"));
    }
}

#[test]
fn sigterm_stops_a_join_and_the_case_idiom_and_runs_the_clean_up() {
    let idiom = "CASE WHEN IsJobEnd()='1' THEN RAISE_ERROR('38E00', 'Controlled Shutdown Request was Received') \
                 ELSE 'OK' END='OK'";
    for condition in ["true", idiom] {
        let mut script = Script::new(&format!(
            "SELECT 'started' AS now;
             SELECT count(*) FROM lineitem a, lineitem b, orders
             WHERE (a.l_orderkey + b.l_partkey + o_custkey) % 1000003 = 7 AND {condition};
             -- jobend: on end
             COPY (SELECT job_end_reason(), count(*) FROM orders) TO 'stopped.csv';"
        ));
        tpch_tables(&mut script, &["lineitem", "orders"], 0.002);
        let mut run = script.start(&[]);
        run.wait_for("started");
        std::thread::sleep(std::time::Duration::from_millis(500));
        run.signal(Signal::TERM);
        run.finish().exits(75).says("SQLSTATE 38E00").says("job.sql:4").prints("now\nstarted\n");
        assert_eq!(script.rows("stopped.csv", "csv"), ["signal,3000"]);
        script.assert_no_litter();
    }
}

#[test]
fn statements_end_only_at_real_semicolons() {
    let text = "SELECT 'a;é\n-- jobend: on end' AS \"b;\"; /* ; */ SELECT $$;$$ AS c -- ;\n;;\nSELECT [1,2,3][2:3] AS d, {k:1} AS e";
    let expected = "b;\n\"a;é\n-- jobend: on end\"\nc\n;\nd,e\n\"[2, 3]\",\"{k: 1}\"\n";
    Script::new(text).run(&[]).exits(0).prints(expected);
    Script::new(&format!("\u{feff}{}", text.replace('\n', "\r\n")))
        .run(&[])
        .exits(0)
        .prints(expected);
}

#[test]
fn results_keep_their_types_in_json() {
    let script = Script::new("");
    script.write("json.sql", "SELECT 1.5 AS a, true AS b, NULL AS c, 'x' AS d, 'NaN'::DOUBLE AS e, DATE '2027-01-02' AS f");
    let run = Running::spawn(&mut script.jobend(&[
        "run",
        "json.sql",
        "--engine",
        "datafusion",
        "--format",
        "json",
    ]));
    let printed: serde_json::Value = serde_json::from_str(&run.finish().exits(0).stdout).unwrap();
    assert_eq!(
        printed,
        serde_json::json!([{"a": 1.5, "b": true, "c": null, "d": "x", "e": "NaN", "f": "2027-01-02"}])
    );
}

#[test]
fn a_faulty_script_is_refused_by_line_before_anything_runs() {
    for (rest, message) in [
        ("SELECT 1,\n2 FROM FROM (;", "job.sql:3: syntax error"),
        ("SELECT 1 AS a\nb c,\n2;", "job.sql:3: syntax error"),
        ("\nSELECT 'open", "job.sql:3: Unterminated string"),
        (
            "SELECT 1\n-- jobend: step two\nSELECT 2;",
            "job.sql:3: the statement before this directive has no semicolon",
        ),
        (".mode csv", "job.sql:2: dot commands need the SQLite engine"),
        (
            "COPY (SELECT 2) TO 'out/total.csv';",
            "total.csv would be taken for a part of this output",
        ),
        (
            "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'out/'; COPY (SELECT 2) TO 'out/' STORED AS CSV; SELECT * FROM t;",
            "job.sql:2: this would replace",
        ),
        ("BEGIN; ROLLBACK;", "job.sql:2: ROLLBACK needs the SQLite engine"),
        ("SELECT :day;", "job.sql:2: parameter 'day' is missing"),
        ("SELECT job_param('day');", "job.sql:2: parameter 'day' is missing"),
        (
            "COPY (SELECT 2) TO 'out' STORED AS CSV;",
            "job.sql:2: this would replace what job.sql:1 copies",
        ),
    ] {
        let script = Script::new(&format!("COPY (SELECT 1) TO 'out/' STORED AS CSV;\n{rest}"));
        let refused = script.run(&[]).exits(2).says(message);
        assert_eq!(refused.stderr.lines().count(), 1, "{refused:?}");
        assert!(!script.path("out").exists());
    }
}

#[test]
fn a_failure_names_its_line_and_undoes_its_step() {
    for (failing, message) in [
        (
            "CREATE EXTERNAL TABLE t (n INT) STORED AS CSV LOCATION 'lost/*.csv'; SELECT * FROM t",
            "lost: there is no such",
        ),
        (
            "CREATE EXTERNAL TABLE t (n INT) STORED AS CSV LOCATION 'lost.csv'; PREPARE p AS SELECT * FROM t; EXECUTE p",
            "lost.csv: there is no such",
        ),
        ("SELECT nothing", "job.sql:3: No field named nothing"),
        ("SELECT raise_error('75001', 'no rows')", "job.sql:3: SQLSTATE 75001: no rows"),
        ("SELECT raise_error('38E00', 'mine')", "job.sql:3: SQLSTATE 38E00: mine"),
        (
            "CREATE EXTERNAL TABLE t (n INT) STORED AS CSV LOCATION 'lost.csv'; SELECT * FROM t",
            "lost.csv: there is no such file",
        ),
    ] {
        let script =
            Script::new(&format!("BEGIN;\nCOPY (SELECT 1) TO 'one.csv';\n{failing};\nCOMMIT;"));
        script.run(&[]).exits(1).says(message);
        assert!(!script.path("one.csv").exists());
        script.assert_no_litter();
    }
}

#[test]
fn parameters_are_values_even_in_paths() {
    let text = "x'); DROP TABLE t; -- :n";
    let script = Script::new(
        "COPY (SELECT :text AS a, $text = @text AND @text = job_param('text') AS b, ':n' AS c, value
               FROM range(20) WHERE value > :least LIMIT :n)
         TO job_param('dir', 'out') || '/' || :n || '.json';",
    );
    script
        .run(&["--param", &format!("text={text}"), "--param", "n=2", "--param", "least=9"])
        .exits(0);
    assert_eq!(
        script.rows("out/2.json", "json"),
        [format!("{text},true,:n,10"), format!("{text},true,:n,11")]
    );
}

#[test]
fn a_quiesce_lets_the_step_finish_unless_its_sql_heard_of_it() {
    for (condition, is_published) in [("true", true), ("NOT is_job_ending()", false)] {
        let script = Script::new(&format!(
            "-- jobend: step one
             SELECT end_job('quiesce', 600);
             COPY (SELECT * FROM range(5000) WHERE {condition}) TO 'one.csv';
             -- jobend: step two
             COPY (SELECT 2) TO 'two.csv';"
        ));
        script.run(&[]).exits(75);
        assert_eq!(
            (script.path("one.csv").exists(), script.path("two.csv").exists()),
            (is_published, false)
        );
    }
}

#[test]
fn clean_up_sees_the_session_as_the_last_finished_step_left_it() {
    let script = Script::new(
        "CREATE TABLE kept AS VALUES (1), (2); CREATE TABLE dropped AS VALUES (5);
         -- jobend: step undone
         INSERT INTO kept VALUES (3); DELETE FROM kept WHERE column1 = 1; DROP TABLE dropped; CREATE TABLE fresh (n INT);
         /* pause */
         -- jobend: on end
         CREATE TABLE fresh AS SELECT * FROM kept UNION ALL SELECT * FROM dropped;
         COPY fresh TO 'seen.csv';",
    );
    script.stop(&[]);
    assert_eq!(script.rows("seen.csv", "csv"), ["1", "2", "5"]);
}

const WIDE_ROWS: &str =
    "SELECT value * 7919 % 200000 AS n, repeat('x', 200) || value AS pad FROM range(200000)";

#[test]
fn sorts_joins_and_aggregates_far_over_the_memory_limit_finish() {
    let script = Script::new(&format!(
        "SET datafusion.execution.target_partitions = 8;
         CREATE VIEW wide AS {WIDE_ROWS};
         COPY (SELECT * FROM wide ORDER BY n) TO 'sorted.parquet';
         CREATE EXTERNAL TABLE parts (n BIGINT, pad VARCHAR, k BIGINT) STORED AS PARQUET PARTITIONED BY (k) LOCATION 'parts/';
         INSERT INTO parts SELECT n, pad, n % 4 FROM wide;
         SELECT count(*) AS pairs FROM wide a JOIN wide b ON a.pad = b.pad WHERE a.n = b.n;
         SELECT count(*) AS kinds FROM (SELECT pad, max(n) AS most FROM wide GROUP BY pad) WHERE most >= 0;
         CREATE EXTERNAL TABLE sorted STORED AS PARQUET LOCATION 'sorted.parquet';
         SELECT count(*) AS rows, sum(n) AS total FROM sorted;"
    ));
    script
        .run(&["--memory-limit", "16M"])
        .exits(0)
        .prints("pairs\n200000\nkinds\n200000\nrows,total\n200000,19999900000\n");
    script.assert_no_litter();
}

#[test]
fn a_sort_spills_although_one_parquet_page_is_larger_than_the_limit() {
    let mut script = Script::new(
        "COPY (SELECT arrow_cast(repeat('x', 100) || value, 'Utf8View') AS s FROM range(100000)) TO 'one_page.parquet'
         OPTIONS (data_pagesize_limit 100000000, data_page_row_count_limit 1000000, dictionary_enabled false);",
    );
    script.run(&[]).exits(0);
    script.text = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'one_page.parquet';
         SELECT max(r) AS last FROM (SELECT row_number() OVER (ORDER BY s) AS r FROM t);"
        .into();
    script.run(&["--memory-limit", "16M"]).exits(0).prints("last\n100000\n");
}

#[test]
fn a_sort_of_small_batches_is_charged_for_its_strings_once() {
    let script = Script::new(
        "SET datafusion.execution.batch_size = 64;
         SELECT max(r) AS last FROM (SELECT row_number() OVER (ORDER BY s) AS r
         FROM (SELECT arrow_cast(repeat('x', 100) || value, 'Utf8View') AS s FROM range(3000)));",
    );
    script.run(&["--memory-limit", "8M"]).exits(0).prints("last\n3000\n");
}

#[test]
fn the_next_run_sweeps_the_stage_and_spill_files_of_a_killed_one() {
    let mut script = Script::new(
        "COPY (SELECT value, repeat('x', 200) || value FROM range(100000000000) ORDER BY 2) TO 'out/big.csv';",
    );
    script.write("out/big.csv", "yesterday");
    script.write("tmp/mine", "");
    let mut run = script.start(&["--memory-limit", "32M"]);
    wait_until("it spills", || {
        tree(&script.path("tmp")).iter().any(|path| path.iter().count() == 3) || run.has_exited()
    });
    run.signal(Signal::KILL);
    assert_eq!(run.finish().status.code(), None);
    assert!(!litter(&script.path("out")).is_empty());
    assert_eq!(script.read("out/big.csv"), "yesterday");

    script.text = "COPY (SELECT 1) TO 'out/small.csv';".into();
    script.run(&[]).exits(0);
    script.assert_no_litter();
    assert!(script.path("tmp/mine").exists());
}

/// A limit on file size refuses a write as a full disk does, and needs no privileges.
#[test]
fn a_refused_write_loses_nothing_and_the_run_resumes() {
    for (big, format) in [("big.parquet", "parquet"), ("big/", "csv"), ("big.json", "json")] {
        let script = Script::new(&format!(
            "CREATE EXTERNAL TABLE log (n BIGINT) STORED AS CSV LOCATION 'out/log/';
             INSERT INTO log VALUES (1);
             -- jobend: step big
             INSERT INTO log VALUES (2);
             COPY (SELECT random() FROM range(300000) LIMIT :rows) TO 'out/{big}' STORED AS {format};"
        ));
        script.run(&["--param", "rows=3"]).exits(0);
        let (big, args) = (format!("out/{big}"), ["--param", "rows=300000"]);
        let yesterday = script.rows(&big, format);

        let run = script.command(&args);
        let mut limited = script.deref().command("sh");
        limited
            .args(["-c", "trap '' XFSZ; ulimit -f 1000; exec \"$@\"", "sh"])
            .arg(run.get_program())
            .args(run.get_args());
        Running::spawn(&mut limited)
            .finish()
            .exits(1)
            .says("job.sql:5: cannot write")
            .says("too large");
        assert_eq!(script.rows(&big, format), yesterday);
        assert_eq!(script.rows("out/log", "csv"), ["1", "1", "2"]);

        script.run(&args).exits(0);
        assert_eq!(script.rows("out/log", "csv"), ["1", "1", "2", "2"]);
        script.assert_no_litter();
    }
}

#[test]
fn the_example_loads_each_day_once() {
    let script = Script::new(
        &fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/datafusion_etl.sql"))
            .unwrap(),
    );
    let day = |key, day, orders| ["--key", key, "--param", day, "--param", orders];
    let monday = "day,orders,revenue\nmon,1000,49500\n";
    script.run(&day("mon", "day=mon", "orders=1000")).exits(0).prints(monday);
    script.run(&day("mon", "day=mon", "orders=1000")).exits(0).prints("");
    script
        .run(&day("tue", "day=tue", "orders=200"))
        .exits(0)
        .prints(&format!("{monday}tue,200,9900\n"));
    assert_eq!(script.rows("out/best-tue.json", "json").len(), 10);

    let mut run = script.start(&day("wed", "day=wed", "orders=1000000000"));
    wait_until("it writes", || tree(&script.path("out")).iter().any(|it| it.ends_with("new")));
    run.signal(Signal::TERM);
    run.finish().exits(75);
    assert_eq!(script.rows("out/last-stop.csv", "csv"), ["wed,signal"]);
    assert_eq!(script.rows("out/orders", "parquet").len(), 200);
}

#[test]
fn check_plans_every_statement_and_runs_none() {
    let script = Script::new("");
    script.write(
        "job.sql",
        "CREATE TABLE m AS SELECT raise_error('never run') AS a, 1 AS n;
         CREATE EXTERNAL TABLE lost STORED AS PARQUET LOCATION 'lost.parquet';
         COPY (SELECT n FROM m) TO 'out/m.parquet';
         CREATE EXTERNAL TABLE later STORED AS PARQUET LOCATION 'out/m.parquet';
         CREATE VIEW v AS SELECT n FROM later;
         SELECT * FROM v;
         SELECT no_such_function(n) FROM m;",
    );
    let checked =
        Running::spawn(&mut script.jobend(&["check", "job.sql", "--engine", "datafusion"]))
            .finish()
            .exits(2);
    let errors: Vec<_> = checked.stdout.lines().filter(|line| line.contains("error")).collect();
    assert!(
        matches!(errors[..], [lost, unknown] if lost.contains("job.sql:2") && unknown.contains("no_such_function")),
        "{checked:#?}"
    );
    assert!(!script.path("out").exists());
}

#[test]
fn a_folder_that_has_been_read_may_be_copied_to_again_even_with_no_rows() {
    let script = Script::new(
        "COPY (SELECT 1 AS n) TO 'out/t/' STORED AS PARQUET;
         CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'out/t/';
         CREATE VIEW none AS SELECT n AS m FROM t WHERE n > 1;
         COPY none TO 'out/t/' STORED AS PARQUET;
         CREATE EXTERNAL TABLE emptied STORED AS PARQUET LOCATION 'out/t/';
         SELECT count(m) AS rows FROM emptied;",
    );
    (0..2).for_each(|_| drop(script.run(&[]).exits(0).prints("rows\n0\n")));
}

#[test]
fn a_file_is_compressed_as_its_name_says() {
    for (name, format, magic) in [
        ("a.csv.gz", "CSV", &b"\x1f\x8b"[..]),
        ("a.csv.bz2", "CSV", b"BZh"),
        ("a.json.xz", "JSON", b"\xfd7zXZ"),
        ("a.json.zst", "JSON", b"\x28\xb5"),
    ] {
        let script = Script::new(&format!(
            "COPY (SELECT md5('a') AS hash) TO 'out/{name}';
             CREATE EXTERNAL TABLE packed STORED AS {format} LOCATION 'out/{name}';
             COPY packed TO 'out/plain/' STORED AS CSV;"
        ));
        script.run(&[]).exits(0);
        assert!(std::fs::read(script.dir().join("out").join(name)).unwrap().starts_with(magic));
        assert_eq!(script.rows("out/plain", "csv"), ["0cc175b9c0f1b6a831c399e269772661"]);
    }
}
