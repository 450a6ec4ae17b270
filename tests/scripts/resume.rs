//! Checkpoints: what a second run does with the first one's.

use crate::Fixture;
use crate::support::process::{Running, Signal};

const APPEND: &str = "-- jobend: step first\nINSERT INTO t VALUES (1);\n-- jobend: step second\nINSERT INTO t VALUES (2); {GATE}\n";

fn stopped(script: &str, args: &[&str]) -> Fixture {
    let job = Fixture::gated("CREATE TABLE t (a)", script);
    job.go(args).exits(75);
    job.open_gate();
    job
}

fn age(job: &Fixture, hours: u32) {
    job.sql(&format!("UPDATE _jobend_checkpoint SET record = json_set(record, '$.saved_at', unixepoch() - {hours} * 3600)"));
}

#[test]
fn a_committed_append_is_not_repeated() {
    let job = Fixture::gated("CREATE TABLE t (a)", APPEND);
    job.go(&[])
        .exits(75)
        .says("step first: 1 row")
        .says("done: first; left: second; the same command resumes");
    assert_eq!(job.query("SELECT * FROM t"), "1");
    job.open_gate();
    job.go(&[]).exits(0).says("making no new one; done already: first");
    assert_eq!(job.query("SELECT * FROM t"), "1 2");
    assert_eq!(job.tables(), "gate t");
}

#[test]
fn a_stop_between_drop_and_create_keeps_the_old_table() {
    let job = Fixture::gated(
        "CREATE TABLE t AS SELECT 'old'",
        "-- jobend: step swap\nDROP TABLE t; {GATE} CREATE TABLE t AS SELECT 'new';",
    );
    job.go(&[]).exits(75);
    assert_eq!(job.query("SELECT * FROM t"), "old");
}

#[test]
fn a_failed_run_resumes_with_its_unfinished_steps_edited() {
    let job = Fixture::gated(
        "CREATE TABLE t (a)",
        "INSERT INTO t VALUES (1);\nINSERT INTO typo VALUES (2);",
    );
    job.go(&[]).exits(1).says("the same command resumes");
    job.edit("-- A comment changes nothing.\n\nINSERT INTO t VALUES (1) -- nor this\n;\nINSERT INTO t VALUES (2);\nINSERT INTO t VALUES (3);");
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "1 2 3");
}

#[test]
fn a_change_to_finished_work_is_refused_by_name() {
    let script = "-- jobend: step load\n.import --csv in.csv t\n-- jobend: step tag\nUPDATE t SET a = a || :tag;\n-- jobend: step last\n{GATE}";
    let job = Fixture::gated("CREATE TABLE t (a)", script);
    job.write("in.csv", "1\n");
    job.go(&["--param", "tag=x"]).exits(75);
    job.open_gate();

    job.go(&["--param", "tag=y"]).exits(2).says("parameter 'tag' has changed");
    job.edit(&script.replace("a || :tag", ":tag"));
    job.go(&["--param", "tag=x"])
        .exits(2)
        .says("job.sql:4: cannot resume: step 'tag' is done, and has changed");
    job.edit("-- jobend: step load\n.import --csv in.csv t");
    job.go(&["--param", "tag=x"]).exits(2).says("step 'tag' is done, and has been removed");
    job.edit(script);
    job.write("in.csv", "2\n");
    job.go(&["--param", "tag=x"]).exits(2).says("in.csv has changed");

    job.write("in.csv", "1\n");
    job.go(&["--param", "tag=x"]).exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "1x");
}

#[test]
fn an_input_that_the_script_itself_replaces_is_no_change() {
    let job = Fixture::gated(
        "CREATE TABLE t (a)",
        ".shell echo 1 > in.csv\n.import --csv in.csv t\n.shell echo 22 > in.csv\n{GATE}\n.import --csv in.csv t",
    );
    job.stop_and_resume().exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "1 22");
}

#[test]
fn of_two_resumes_at_once_one_runs() {
    let job = stopped(APPEND, &[]);
    job.edit(&format!("{APPEND}-- jobend: step wait\n.print ready\nSELECT job_sleep(3600);"));
    let mut first = job.launch(&[]);
    first.wait_for("ready");
    // With a registry of its own, as in another pod, only the lock beside the data can tell.
    let mut elsewhere = job.jobend(&["run", "job.sql", "--db", "job.db"]);
    Running::spawn(elsewhere.env("JOBEND_HOME", job.home().join("other")))
        .finish()
        .exits(69)
        .says("already running");
    first.signal(Signal::KILL);
    first.wait();
    job.edit(APPEND);
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "1 2");
    assert_eq!(job.files(), ["job.db", "job.sql"]);
}

#[test]
fn yesterdays_keyless_leftovers_never_swallow_today() {
    let job = stopped(APPEND, &[]);
    age(&job, 13);
    job.go(&[]).exits(2).says("--resume").says("--restart");
    job.go(&["--key", "tuesday"]).exits(2).says("no --key");
    job.go(&["--resume"]).exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "1 2");

    let job = stopped(APPEND, &[]);
    age(&job, 11);
    job.go(&[]).exits(0).says("resuming");
}

#[test]
fn a_new_key_waits_for_the_unfinished_one() {
    let job = stopped(APPEND, &["--key", "monday"]);
    age(&job, 100);
    for args in [&["--key", "tuesday"][..], &["--key", "tuesday", "--resume"], &[]] {
        job.go(args).exits(2).says("--resume and --key monday").says("--restart");
    }
    job.go(&["--key", "monday"]).exits(0);
    job.go(&["--key", "tuesday"]).exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "1 2 1 2");
}

#[test]
fn a_finished_key_does_nothing_and_no_key_runs_afresh() {
    let job = Fixture::gated("CREATE TABLE t (a)", "INSERT INTO t VALUES (1);");
    job.go(&["--key", "monday"]).exits(0);
    job.go(&["--key", "monday"]).exits(0).says("has finished already");
    job.go(&["--key", "monday", "--restart"]).exits(0).says("has finished already");
    job.go(&["--key", "monday", "--name", "other"]).exits(0);
    job.go(&[]).exits(0);
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT count(*) FROM t"), "4");
}

#[test]
fn a_finished_key_never_stands_for_other_work() {
    let job = Fixture::gated("CREATE TABLE t (a)", "INSERT INTO t VALUES (:region);");
    job.go(&["--key", "monday", "--param", "region=EU"]).exits(0);
    job.go(&["--key", "monday", "--param", "region=US"])
        .exits(2)
        .says("another value of parameter 'region'");
    job.run(&["run", "-", "--db", "job.db", "--key", "monday"]).exits(2).says("needs a --name");
}

#[test]
fn a_run_that_could_not_be_closed_is_not_reported_as_complete() {
    let job = Fixture::gated(
        "CREATE TABLE t (a)",
        ".timeout 0\nINSERT INTO t VALUES (1);\n.print ready\nSELECT wait_for_file('go');",
    );
    let mut running = job.launch(&[]);
    running.wait_for("ready");
    let reader = job.open("job.db");
    reader.execute_batch("BEGIN; SELECT * FROM t WHERE 0").unwrap();
    job.write("go", "");
    running.wait().exits(1).says("every step has committed");
    drop(reader);
    job.go(&[]).exits(0);
    assert_eq!((job.query("SELECT * FROM t").as_str(), job.tables().as_str()), ("1", "gate t"));
}

#[test]
fn a_restart_lists_what_stays_and_undoes_nothing() {
    let job = stopped(APPEND, &["--key", "monday"]);
    job.go(&["--key", "tuesday", "--restart"])
        .exits(0)
        .says("with key monday; these steps had committed, and stay: first");
    assert_eq!(job.query("SELECT * FROM t"), "1 1 2");
}

#[test]
fn a_single_transaction_commits_all_or_nothing() {
    let script = format!(
        "PRAGMA foreign_keys = ON;\n{APPEND}-- jobend: step copy\n-- jobend: chunk t.rowid every 1\n\
         UPDATE t SET a = a * 10 WHERE rowid BETWEEN job_chunk_first() AND job_chunk_last();\n-- jobend: on end\nSELECT 'bye' AS word;"
    );
    let job = Fixture::gated("CREATE TABLE t (a)", &script);
    assert!(job.go(&["--single-transaction"]).exits(75).stdout.ends_with("bye\n"));
    assert_eq!(job.query("SELECT count(*) FROM t"), "0");
    job.open_gate();
    job.go(&["--single-transaction"]).exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "10 20");
}

#[test]
fn the_checkpoint_moves_with_its_database() {
    let job = stopped(APPEND, &[]);
    let moved = Fixture::new(APPEND);
    std::fs::copy(job.path("job.db"), moved.path("job.db")).unwrap();
    moved.go(&[]).exits(0);
    assert_eq!(moved.query("SELECT * FROM t"), "1 2");
}

#[test]
fn a_script_that_only_reads_leaves_the_database_untouched() {
    let job = Fixture::gated("", ".once out.txt\nSELECT 1;\n.shell true\n{GATE}");
    let before = std::fs::read(job.path("job.db")).unwrap();
    job.go(&["--key", "monday"]).exits(75);
    assert_eq!(std::fs::read(job.path("job.db")).unwrap(), before);
}

#[test]
fn a_newer_or_damaged_checkpoint_is_refused() {
    let job = stopped(APPEND, &[]);
    job.sql(
        "UPDATE _jobend_checkpoint SET record = json_set(record, '$.version', 2) WHERE step = 0",
    );
    job.go(&[]).exits(2).says("the checkpoint has format 2");
    job.sql("UPDATE _jobend_checkpoint SET record = '{'");
    job.go(&[]).exits(2).says("the checkpoint is damaged");
    assert_eq!(job.query("SELECT * FROM t"), "1");
}

#[test]
fn a_checkpoint_in_format_1_resumes() {
    let job = Fixture::gated("CREATE TABLE t AS SELECT 1 AS a", APPEND);
    job.sql(
        r#"DELETE FROM gate;
        CREATE TABLE _jobend_checkpoint (job TEXT, origin TEXT, key TEXT, step INTEGER, record TEXT NOT NULL, PRIMARY KEY (job, origin, key, step)) WITHOUT ROWID;
        INSERT INTO _jobend_checkpoint VALUES
          ('job', '', 'k', 0, '{"version":1,"id":7,"key":"k","run":1,"started_at":1798848000,"params":{},"finished":false,"errors":0}'),
          ('job', '', 'k', 1, '{"step":1,"label":"first","is_work":true,"hash":15928982785554922817,"rows":1,"saved_at":1798848000,"session":{"counts":{"changes":1,"total_changes":1,"last_insert_rowid":1}}}');"#,
    );
    job.go(&["--key", "k"]).exits(0);
    assert_eq!(job.query("SELECT * FROM t"), "1 2");
}

#[test]
fn a_full_disk_loses_nothing() {
    let job = Fixture::gated(
        "CREATE TABLE source AS SELECT value FROM generate_series(1, 2000); CREATE TABLE t (a, padding)",
        ".bail off\n-- jobend: chunk source.rowid every 100\n\
         INSERT INTO t SELECT value, zeroblob(1000) FROM source WHERE rowid BETWEEN job_chunk_first() AND job_chunk_last();\n\
         .once out.txt\nSELECT a, hex(padding) FROM t;",
    );
    job.write("out.txt", "yesterday");
    // Past the limit a write fails as on a full disk: first the database's, and then the export's.
    for blocks in [2000, 7000] {
        let limited =
            format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" run job.sql --db job.db");
        Running::spawn(job.command("sh").args(["-c", &limited, env!("CARGO_BIN_EXE_jobend")]))
            .finish()
            .exits(1)
            .says("resumes");
        assert_eq!(job.read("out.txt"), "yesterday");
    }
    job.go(&[]).exits(0);
    assert_eq!(job.query("SELECT count(*), count(DISTINCT a) FROM t"), "2000|2000");
    assert_eq!(job.read("out.txt").lines().count(), 2000);
}

#[test]
fn a_resume_names_the_steps_whose_results_it_leaves_out() {
    let job =
        Fixture::gated("", "SELECT 1;\n.once out.txt\nSELECT 2;\nCREATE TABLE t (a);\n{GATE}");
    job.stop_and_resume().exits(0).says("are not printed again: job.sql:1\n");
}
