//! What is recorded of a run, and how it is shown.

use jobend::registry::{Level, Run, State};
use jobend::{Job, Mode};
use serde_json::{Value, json};

use crate::support::process::Signal;
use crate::{Shop, column};

#[test]
fn a_run_records_its_parameters_steps_figures_and_failure() {
    let shop = Shop::new();
    shop.write(
        "etl.sql",
        "-- jobend: step load
         CREATE TABLE t (x);
         INSERT INTO t VALUES (1), (2), (3);
         SELECT job_set_info('region', job_param('region')), job_set_info('share', 0.5), job_log('warning', 'thin');
         -- jobend: step verify
         SELECT raise_error('75001', 'too few rows');",
    );
    shop.call("run etl.sql --db etl.db --key monday --param region=north --param API_KEY=hush")
        .exits(1);
    let run = &shop.json("status etl")[0];
    let expected = json!({
        "name": "etl", "run": 1, "key": "monday", "state": "failed", "end_reason": null, "sqlstate": "75001",
        "exit_code": 1, "rows": 3, "warnings": 1, "step": "verify",
        "params": { "region": "north", "API_KEY": "***" }, "info": { "region": "north", "share": 0.5 },
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&run[field], value, "{field}"));
    assert_eq!(
        shop.query("SELECT name, state, row_count, sqlstate FROM job_steps('etl');"),
        ["load,completed,3,", "verify,failed,0,75001"]
    );
    assert_eq!(column(&run["steps"], "name"), ["load", "verify"]);
    assert!(shop.ok("status etl").stdout.contains("too few rows"));
}

#[test]
fn a_script_that_is_refused_is_a_failed_run() {
    let shop = Shop::new();
    shop.write("broken.sql", "SELEC 1;");
    shop.call("run broken.sql").exits(2);
    assert_eq!(
        (shop.record("broken").state, shop.record("broken").exit_code),
        (State::Failed, Some(2))
    );
}

#[test]
fn run_numbers_rise_even_after_all_history_is_pruned() {
    let shop = Shop::new();
    shop.ok("run quick.sql");
    shop.ok("run quick.sql");
    assert_eq!(column(&shop.json("status"), "run"), ["2", "1"]);
    let idle = shop.launch("idle", State::Running, "run idle.sql");
    shop.ok("prune --keep 0").says("deleted now: 2");
    assert_eq!(column(&shop.json("status"), "run"), ["3"]);
    shop.write("go", "");
    idle.finish().exits(0);
    shop.ok("prune");
    shop.ok("prune --keep 1d");
    shop.ok("run quick.sql");
    assert_eq!(column(&shop.json("status"), "run"), ["4"]);
}

#[test]
fn finishing_a_run_prunes_the_old_ones() {
    let shop = Shop::new();
    shop.ok("prune --keep 0");
    shop.ok("run quick.sql --name first");
    shop.ok("run quick.sql --name second");
    assert_eq!(shop.json("status first"), json!([]));
}

#[test]
fn looking_creates_nothing() {
    let shop = Shop::new();
    assert_eq!(shop.json("status"), json!([]));
    assert_eq!(shop.json("missed"), json!([]));
    for verb in ["status", "log", "wait"] {
        shop.call(&format!("{verb} nobody")).exits(1).says("there is no job named \"nobody\"");
    }
    assert_eq!(shop.home().read_dir().unwrap().count(), 0);
}

#[test]
fn a_killed_run_is_crashed_at_once_and_leaves_nothing_to_clear() {
    let shop = Shop::new();
    let mut job = shop.launch("job", State::Running, "run idle.sql");
    let waiter = shop.spawn("wait --run 1");
    job.signal(Signal::KILL);
    job.wait();
    assert_eq!(shop.record("job").state, State::Crashed);
    waiter.finish().exits(1).says("crashed");
    assert!(shop.ok("log job").stdout.contains("crashed"));
    shop.ok("run quick.sql --name job");
    assert_eq!(column(&shop.json("status job"), "state"), ["completed", "crashed"]);
}

#[test]
fn a_reused_pid_does_not_bring_a_run_back() {
    let shop = Shop::new();
    drop(shop.launch("job", State::Running, "run idle.sql"));
    let registry = rusqlite::Connection::open(shop.home().join("registry.db")).unwrap();
    registry.execute("UPDATE runs SET pid = ?", [std::process::id()]).unwrap();
    assert_eq!(shop.record("job").state, State::Crashed);
}

#[test]
fn a_stopped_or_busy_process_is_alive_however_old_its_heartbeat() {
    let shop = Shop::new();
    let mut job = shop.launch("job", State::Running, "run endless.sql");
    crate::wait_until("the step is saved", || shop.record("job").step.is_some());
    job.signal(Signal::STOP);
    let registry = rusqlite::Connection::open(shop.home().join("registry.db")).unwrap();
    registry.execute("UPDATE runs SET heartbeat_at = heartbeat_at - 3600000", []).unwrap();
    assert_eq!(shop.record("job").state, State::Running);
    shop.call("run quick.sql --name job").exits(69).says("already running");
    shop.ok("end job");
    assert_eq!(shop.record("job").state, State::Ending);
    job.signal(Signal::CONT);
    job.wait().exits(75);
}

#[test]
fn one_name_may_run_on_two_databases_at_once() {
    let shop = Shop::new();
    let _first = shop.launch("job", State::Running, "run idle.sql --db a.db");
    shop.ok("run quick.sql --name job --db b.db");
    shop.call("run quick.sql --name job --db ./a.db").exits(69);
    assert_eq!(shop.record("job").run, 1);
}

#[test]
fn wait_exits_with_the_worst_code_of_its_jobs() {
    let shop = Shop::new();
    shop.ok("run idle.sql --detach").prints("1\n");
    shop.call("run idle.sql --detach").exits(69).says("already running");
    shop.call("wait idle --timeout 0.01").exits(124);
    shop.ok("exec --name three --detach -- sh -c 'exit 3'");
    shop.ok("run quick.sql --detach");
    shop.ok("wait quick");
    shop.ok("end idle");
    shop.call("wait quick idle").exits(75);
    shop.call("wait idle three quick").exits(3);
    assert_eq!(column(&shop.json("wait idle three"), "state"), ["stopped", "failed"]);
}

#[test]
fn a_detached_run_reads_a_piped_script_and_keeps_its_output() {
    let shop = Shop::new();
    let mut starter = shop.spawn("run --name piped --detach --format csv");
    starter.send("SELECT 6 * 7 AS answer;");
    starter.finish().exits(0);
    shop.ok("wait piped");
    assert!(std::fs::read_to_string(shop.home().join("output/1.txt")).unwrap().contains("42"));
}

#[test]
fn following_a_log_shows_each_line_once_and_ends_with_the_run() {
    let shop = Shop::new();
    shop.write("talk.sql", "SELECT job_log('debug', 'hidden'), job_log('info', 'one'); SELECT wait_for_file('go'); SELECT job_log('error', 'two');");
    let job = shop.launch("talk", State::Running, "run talk.sql");
    let mut follower = shop.spawn("log talk --follow --json");
    follower.wait_for("one");
    shop.query("SELECT job_log('info', 'from outside', 'talk');");
    shop.write("go", "");
    job.finish().exits(0);
    let lines = follower
        .finish()
        .exits(0)
        .stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(column(&lines, "text"), ["started", "one", "from outside", "two", "completed"]);
    shop.ok("run talk.sql --log-level debug");
    assert!(shop.ok("log talk").stdout.contains("hidden"));
}

#[test]
fn a_flood_of_log_lines_loses_none() {
    let shop = Shop::new();
    shop.write(
        "flood.sql",
        "SELECT count(job_log('info', 'line ' || value)) FROM generate_series(1, 30000);",
    );
    shop.ok("run flood.sql");
    let sql = "SELECT count(*), sum(message_text = 'line ' || (ordinal_position - 1)) FROM joblog_info('flood');";
    assert_eq!(shop.query(sql), ["30002,30000"]);
}

#[test]
fn odd_names_and_log_text_stay_text() {
    let shop = Shop::new();
    let name = "../o'b\"; DROP TABLE runs; $(touch x)\n\x1b[2J";
    shop.write("say.sql", "SELECT job_log('info', 'a' || char(27) || '[31m' || char(10) || 'b');");
    shop.run(&[
        "run",
        "say.sql",
        "--name",
        name,
        "--subsystem",
        name,
        "--key",
        name,
        "--notify",
        "cat > note",
    ])
    .exits(0);
    assert_eq!(column(&shop.json("status"), "name"), [name]);
    for (verb, lines) in [("log", 3), ("status", 8)] {
        let shown = shop.run(&[verb, name]).exits(0).stdout;
        assert!(!shown.contains('\x1b') && shown.contains("\\u{1b}"), "{shown}");
        assert_eq!(shown.lines().count(), lines, "{shown}");
    }
    assert!(!shop.path("x").exists());
    shop.call("run quick.sql --name '*'").exits(2).says("cannot be *");
}

#[test]
fn table_functions_take_arguments_from_a_join_and_respect_collations() {
    let shop = Shop::new();
    shop.ok("run quick.sql --name One");
    shop.call("exec --name two -- false").exits(1);
    let sql = "SELECT r.name, l.message_type FROM job_runs() r, joblog_info(r.run) l
               WHERE r.name IN ('One', 'two') AND l.ordinal_position = 2 ORDER BY 1;";
    assert_eq!(shop.query(sql), ["One,INFORMATIONAL", "two,ESCAPE"]);
    assert_eq!(shop.query("SELECT run FROM job_runs() WHERE name = 'one' COLLATE NOCASE;"), ["1"]);
    assert_eq!(shop.query("SELECT name, state FROM job_info;"), ["query,running"]);
    shop.write("view.sql", "CREATE VIEW v AS SELECT * FROM job_runs(); SELECT * FROM v;");
    assert!(shop.call("run view.sql").stderr.contains("unsafe use of virtual table"));
}

#[test]
fn a_rust_program_registers_and_starts_afresh_with_each_run() {
    let (shop, job) = (Shop::new(), Job::new());
    let run = Run::named("tenant").param("day", "monday").begin(&shop.registry(), &job).unwrap();
    run.step("load");
    run.add_rows(7);
    run.log(Level::Info, "halfway");
    assert_eq!(shop.record("tenant").state, State::Running);
    shop.ok("end tenant --mode quiesce");
    assert_eq!(job.wait().mode, Mode::Quiesce);
    run.finish(State::Stopped).unwrap();
    assert_eq!((shop.record("tenant").rows, job.is_ending()), (7, false));

    drop(Run::named("tenant").begin(&shop.registry(), &job).unwrap());
    assert_eq!(column(&shop.json("status tenant"), "state"), ["failed", "stopped"]);
    assert_eq!(shop.record("tenant").end_reason, None);
}

#[test]
fn completions_know_the_verbs() {
    let shop = Shop::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(shop.ok(&format!("completions {shell}")).stdout.contains("catch-up"));
    }
}
