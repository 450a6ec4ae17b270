//! The morning after a DataFusion script was stopped.

use std::fs;
use std::path::PathBuf;

use crate::files::tree;
use crate::script::Script;
use crate::support::process::Signal;

const LOG: &str = "CREATE EXTERNAL TABLE log (entry VARCHAR) STORED AS CSV LOCATION 'out/log/';";

/// Loads `in/` into the log, then pauses in a step that runs `rest`.
fn loader(rest: &str) -> Script {
    let script = Script::new(&format!(
        "{LOG}
         CREATE EXTERNAL TABLE raw STORED AS CSV LOCATION 'in/';
         -- jobend: step load
         INSERT INTO log SELECT job_param('day', '') || name FROM raw;
         -- jobend: step rest
         INSERT INTO log VALUES (job_param('day', '') || 'z');
         /* pause */ {rest}"
    ));
    script.write("in/1.csv", "name\na\n");
    script
}

fn log(script: &Script) -> String {
    script.rows("out/log", "csv").join(" ")
}

fn checkpoint(script: &Script) -> PathBuf {
    script.dir().join(tree(script.dir()).iter().find(|path| path.ends_with("run")).unwrap())
}

#[test]
fn an_append_that_committed_is_not_repeated_and_a_finished_job_runs_afresh() {
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        let script = loader("");
        let mut run = script.pause(&[]);
        run.signal(signal);
        assert_eq!(run.finish().status.code(), (signal != Signal::KILL).then_some(75));
        assert_eq!(log(&script), "a");
        script.run(&[]).exits(0);
        assert_eq!(log(&script), "a z");
        script.assert_no_litter();
        script.run(&[]).exits(0);
        assert_eq!(log(&script), "a a z z");
    }
}

#[test]
fn a_run_killed_between_its_last_commit_and_its_exit_is_not_repeated() {
    let script = loader("");
    assert_eq!(script.run(&["--notify", "kill -9 $PPID"]).status.code(), None);
    script.run(&[]).exits(0).says("was cut off after its last step had committed");
    assert_eq!(log(&script), "a z");
    script.assert_no_litter();
}

#[test]
fn many_unnamed_steps_do_not_crowd_out_the_named_ones() {
    let mut script = loader("");
    script.text = format!("SELECT 1; SELECT 2;\n{}", script.text);
    script.stop(&[]);
    script.run(&[]).exits(0).says("done already: load and 4 more");
}

#[test]
fn a_stop_between_emptying_a_table_and_filling_it_leaves_the_old_one() {
    let script = loader("");
    script.run(&[]).exits(0);
    let mut script = script;
    script.text = format!(
        "{LOG} BEGIN; INSERT OVERWRITE log SELECT * FROM log LIMIT 0; /* pause */ INSERT INTO log VALUES ('new'); COMMIT;"
    );
    script.stop(&[]);
    assert_eq!(log(&script), "a z");
    script.run(&[]).exits(0);
    assert_eq!(log(&script), "new");
}

#[test]
fn a_resume_is_refused_naming_what_changed() {
    type Change = fn(&mut Script);
    let changes: [(Change, &str); 7] = [
        (
            |script| script.text = script.text.replace("|| name", "|| upper(name)"),
            "step 'load' is done, and has changed",
        ),
        (
            |script| drop(script.write("in/1.csv", "name\nb\n")),
            "in/1.csv has changed since a finished step read it",
        ),
        (|script| drop(script.write("in/2.csv", "name\nb\n")), "in/2.csv has been added"),
        (|script| fs::remove_file(script.path("in/1.csv")).unwrap(), "in/1.csv has been removed"),
        (
            |script| fs::remove_dir_all(script.path("out/log")).unwrap(),
            "has been removed since a finished step wrote it",
        ),
        (
            |script| fs::write(checkpoint(script), "{\"format\":").unwrap(),
            "cannot read the checkpoint",
        ),
        (
            |script| fs::write(checkpoint(script), r#"{"format":2,"content":0}"#).unwrap(),
            "it has format 2",
        ),
    ];
    for (change, message) in changes {
        let mut script = loader("SELECT * FROM raw;");
        script.stop(&[]);
        change(&mut script);
        let before = tree(script.dir());
        script.run(&[]).exits(2).says(message);
        assert_eq!(tree(script.dir()), before);
    }
    let script = loader("");
    script.stop(&["--param", "day=1"]);
    script.run(&["--param", "day=2"]).exits(2).says("parameter 'day' has changed");
    script.run(&["--param", "day=2", "--restart"]).exits(0).says("load");
    assert_eq!(log(&script), "1a 2a 2z");
}

#[test]
fn an_input_may_be_fetched_again_or_once_loaded_be_moved_away() {
    let script = loader("SELECT * FROM raw;");
    script.stop(&[]);
    fs::remove_dir_all(script.path("in")).unwrap();
    script.write("in/1.csv", "name\na\n");
    script.run(&[]).exits(0).prints("name\na\n");

    let mut dropped_early = loader("");
    dropped_early.text = dropped_early.text.replace("FROM raw;", "FROM raw; DROP TABLE raw;");
    for script in [loader("DROP TABLE raw;"), dropped_early] {
        script.stop(&[]);
        fs::remove_dir_all(script.path("in")).unwrap();
        script.run(&[]).exits(0);
        assert_eq!(log(&script), "a z");
    }
}

#[test]
fn an_input_that_made_the_run_fail_can_be_mended() {
    let script = Script::new(&format!(
        "{LOG} CREATE EXTERNAL TABLE late STORED AS CSV LOCATION 'late.csv';
         INSERT INTO log VALUES ('a');
         SELECT sum(n) AS total FROM late;"
    ));
    script.write("late.csv", "n\n1\ntwo\n");
    script.run(&[]).exits(1);
    script.write("late.csv", "n\n1\n2\n");
    script.run(&[]).exits(0).prints("total\n3\n");
    assert_eq!(log(&script), "a");
}

#[test]
fn of_two_resumes_at_once_one_runs() {
    for state in [&[][..], &["--state", "kept/here"]] {
        let script = loader("");
        script.stop(state);
        assert_eq!(checkpoint(&script).starts_with(script.path("kept/here")), !state.is_empty());
        let _first = script.pause(state);
        // With a registry of its own, as in another container, only the lock is in its way.
        let other_home = tempfile::tempdir().unwrap();
        let second = script.command(state).env("JOBEND_HOME", other_home.path()).output().unwrap();
        assert_eq!(second.status.code(), Some(69), "{second:?}");
        assert_eq!(log(&script), "a");
    }
}

#[test]
fn a_resumed_session_is_the_one_that_was_stopped() {
    let text = "
        SET datafusion.execution.time_zone = '+05:00';
        SELECT job_config('grace', '77');
        CREATE SCHEMA work;
        COPY (SELECT value AS n, value % 2 AS odd FROM range(4)) TO 'out/t/' STORED AS PARQUET PARTITIONED BY (odd);
        CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'out/t';
        CREATE TABLE work.earlier AS SELECT * FROM t;
        CREATE TABLE m (n BIGINT, note VARCHAR DEFAULT 'none');
        INSERT INTO m (n) VALUES (1), (2);
        CREATE VIEW first_m AS SELECT * FROM m;
        CREATE TABLE gone AS VALUES (0);
        SELECT random() AS r INTO dice;
        COPY dice TO 'out/dice.parquet';
        INSERT INTO m (n) VALUES (3);
        INSERT OVERWRITE t SELECT n + 10, odd FROM t;
        UPDATE m SET note = 'two' WHERE n = 2;
        DROP TABLE gone;
        CREATE OR REPLACE TABLE m (n BIGINT, note VARCHAR DEFAULT 'new');
        CREATE TABLE IF NOT EXISTS m AS VALUES (9);
        COPY m TO 'out/m.csv';
        PREPARE above(BIGINT) AS SELECT sum(n) AS total FROM t WHERE n > $1;
        -- jobend: step rest
        /* pause */
        INSERT INTO m (n) VALUES (4);
        CREATE EXTERNAL TABLE thrown STORED AS PARQUET LOCATION 'out/dice.parquet';
        SELECT 'rest' AS rest, count(*) AS same FROM dice JOIN thrown USING (r);
        SELECT * FROM first_m UNION ALL SELECT * FROM m ORDER BY n;
        SELECT * FROM work.earlier UNION ALL SELECT * FROM t ORDER BY n;
        EXECUTE above(11);
        SELECT table_name FROM information_schema.tables WHERE table_schema <> 'information_schema' ORDER BY 1;
        SELECT '2027-01-02T00:00:00Z'::TIMESTAMPTZ AS t, job_config('grace') AS grace;";
    let clean = Script::new(text).run(&[]).exits(0).stdout;
    let rest = &clean[clean.find("rest,same\nrest,1\n").unwrap()..];
    assert!(rest.contains("2,two\n3,none\n4,new\n") && rest.contains("+05:00"), "{rest}");

    let script = Script::new(text);
    script.stop(&[]);
    script.stop(&[]);
    script.run(&[]).exits(0).prints(rest);
    script.assert_no_litter();
}

#[test]
fn tuesday_is_never_swallowed_by_mondays_leftovers() {
    let day = |key, day| ["--key", key, "--param", day];
    let script = loader("");
    script.stop(&day("mon", "day=m"));
    script.run(&day("tue", "day=t")).exits(2).says("with key mon is unfinished");
    for args in [day("mon", "day=m"), day("tue", "day=t"), day("mon", "day=m")] {
        script.run(&args).exits(0);
    }
    assert_eq!(log(&script), "ma mz ta tz");

    let script = loader("");
    script.stop(&[]);
    let mut stored: serde_json::Value =
        serde_json::from_slice(&fs::read(checkpoint(&script)).unwrap()).unwrap();
    for record in stored["content"]["records"].as_array_mut().unwrap() {
        record["saved_at"] = (record["saved_at"].as_u64().unwrap() - 24 * 3600).into();
    }
    fs::write(checkpoint(&script), stored.to_string()).unwrap();
    script.run(&[]).exits(2).says("--resume").says("--restart");
    script.run(&["--resume"]).exits(0);
    assert_eq!(log(&script), "a z");
}

#[test]
fn the_checkpoint_stays_out_of_tables_and_in_one_place_for_all_parameters() {
    let script = Script::new(
        "COPY (SELECT 1) TO 'out/t/day=' || :day || '/part.csv'; BEGIN; /* pause */ COMMIT;",
    );
    script.stop(&["--param", "day=1"]);
    assert_eq!(checkpoint(&script).ancestors().nth(2), Some(&*script.path("out")));
    script.run(&["--param", "day=2"]).exits(2).says("parameter 'day' has changed");
}

#[test]
fn a_script_that_writes_no_file_always_runs_afresh() {
    let script = Script::new(
        "CREATE TABLE m (n INT); INSERT INTO m VALUES (1); SELECT * FROM m; /* pause */",
    );
    script.stop(&["--key", "k"]);
    for _ in 0..2 {
        script.run(&["--key", "k"]).exits(0).prints("n\n1\n");
    }
    script.assert_no_litter();
}

#[test]
fn a_parameter_that_places_an_output_does_not_move_the_checkpoint() {
    let mut script = Script::new(&format!(
        "COPY (SELECT 1) TO :dir || '/one.csv'; {LOG} INSERT INTO log VALUES ('a'); BEGIN; /* pause */ COMMIT;"
    ));
    script.stop(&["--param", "dir=x/mon"]);
    script.run(&["--param", "dir=x/tue"]).exits(2).says("parameter 'dir' has changed");

    script.text = "COPY (SELECT 1) TO :a; COPY (SELECT 1) TO :b;".into();
    let apart =
        ["--name", "apart", "--param", "a=a/1.csv", "--param", "b=b/1.csv", "--state", "state"];
    script.run(&apart[..6]).exits(2).says("pass --state");
    script.run(&apart).exits(0);
}
