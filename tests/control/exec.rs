//! `jobend exec`: programs, their process groups and their children.

use jobend::registry::State;

use crate::support::process::Signal;
use crate::{Shop, column, wait_until};

/// Whether the process that wrote its pid to the file `pid` still runs.
fn is_alive(shop: &Shop) -> bool {
    let pid = shop.read("pid");
    match std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => shop.shell(&format!("kill -0 {pid}")).output().unwrap().status.success(),
    }
}

#[test]
fn a_program_s_input_output_and_exit_code_pass_through() {
    let shop = Shop::new();
    let mut job = shop.spawn("exec --name cat -- cat");
    job.send("hello");
    job.finish().exits(0).prints("hello");
    shop.call("exec --name three -- sh -c 'exit 3'").exits(3);
    shop.call("exec --name later -- sh -c 'exit 75'").exits(75);
    shop.call("exec --name killed -- sh -c 'kill -9 $$'").exits(137);
    shop.call("exec --name typo -- no-such-program").exits(127).says("no-such-program");
    assert_eq!(
        column(&shop.json("status"), "state"),
        ["failed", "failed", "stopped", "failed", "completed"]
    );
}

#[test]
fn a_program_behind_a_shell_gets_one_signal_and_time_to_clean_up() {
    let shop = Shop::new();
    shop.write("inner.sh", "trap 'echo term >> signals' TERM; touch ready; until [ -e go ]; do sleep 0.01; done; touch cleaned");
    let mut job = shop.spawn("exec --name job -- sh -c 'sh inner.sh; touch next'");
    shop.until_file("ready");
    shop.ok("end job");
    shop.until_file("signals");
    job.signal(Signal::TERM);
    shop.ok("end job --delay 20");
    assert_eq!(shop.record("job").state, State::Ending);
    shop.write("go", "");
    job.wait().exits(75).says("SQLSTATE 38E00");
    assert_eq!(shop.read("signals"), "term\n");
    assert!(shop.path("cleaned").exists() && !shop.path("next").exists());
}

#[test]
fn a_program_that_exits_0_on_being_told_to_end_is_stopped() {
    let shop = Shop::new();
    let job = shop.spawn("exec --name job -- sh -c 'trap \"exit 0\" TERM; touch ready; while :; do sleep 0.01; done'");
    shop.until_file("ready");
    shop.ok("end job");
    job.wait().exits(75);
}

#[test]
fn the_whole_group_is_killed_at_the_deadline() {
    let shop = Shop::new();
    let job = shop.spawn(
        "exec --name job -- sh -c 'trap \"\" TERM; sleep 1000 & echo $! > pid; touch ready; wait'",
    );
    shop.until_file("ready");
    shop.ok("end job --delay 0.1 --wait");
    job.wait().exits(75);
    wait_until("the grandchild is gone", || !is_alive(&shop));
    assert_eq!(shop.record("job").state, State::Stopped);
}

#[test]
fn a_quiesce_lets_a_program_finish() {
    let shop = Shop::new();
    let job =
        shop.spawn("exec --name job -- sh -c 'touch ready; until [ -e go ]; do sleep 0.01; done'");
    shop.until_file("ready");
    shop.ok("end --subsystem default --mode quiesce");
    shop.write("go", "");
    job.wait().exits(0);
}

#[test]
fn a_program_s_children_do_not_outlive_its_killed_run() {
    let shop = Shop::new();
    let job =
        shop.spawn("exec --name job -- sh -c 'sleep 1000 & echo $! > pid; touch ready; wait'");
    shop.until_file("ready");
    drop(job);
    assert_eq!(shop.record("job").state, State::Crashed);
    wait_until("the program is gone", || !is_alive(&shop));
}

#[test]
fn a_finished_key_does_nothing() {
    let shop = Shop::new();
    for key in ["monday", "monday", "tuesday"] {
        shop.ok(&format!("exec --name job --key {key} -- sh -c 'echo $JOBEND_KEY >> days'"));
    }
    assert_eq!(shop.read("days"), "monday\ntuesday\n");
}

#[test]
fn what_a_finished_program_left_running_is_left_alone() {
    let shop = Shop::new();
    shop.ok("exec --name job -- sh -c '(until [ -e go ]; do sleep 0.01; done; touch survived) &'");
    shop.write("go", "");
    shop.until_file("survived");
}

#[test]
fn a_finished_key_does_nothing_even_when_its_run_is_pruned() {
    let shop = Shop::new();
    let run =
        |key| shop.ok(&format!("exec --name job --key {key} -- sh -c 'echo $JOBEND_KEY >> keys'"));
    run("monday");
    run("2020-01-01T06:00+05:30");
    shop.call("prune --keep 30").exits(2).says("30d for days");
    crate::wait_until("both are pruned", || {
        shop.ok("prune --keep 0");
        shop.json("status") == serde_json::json!([])
    });
    run("monday").says("nothing to do");
    run("2020-01-01T00:30Z").says("nothing to do");
    assert_eq!(shop.read("keys").lines().count(), 2);
}

#[test]
fn one_instant_is_one_key_however_it_is_written() {
    let shop = Shop::new();
    shop.write("job.sql", "CREATE TABLE IF NOT EXISTS t (x);\nINSERT INTO t VALUES (1);\nINSERT INTO t SELECT wait_for_file('go', 0);");
    shop.call("run job.sql --db a.db --key 2020-01-01T06:00:00+05:30").exits(1);
    shop.write("go", "");
    for key in ["2020-01-01T00:30Z", "2019-12-31T19:30:00-05:00", "2020-01-01T06:00:00+05:30"] {
        shop.ok(&format!("run job.sql --db a.db --key {key}"));
        shop.ok(&format!("exec --name program --key {key} -- sh -c 'echo once >> runs'"));
    }
    assert_eq!(
        (shop.number("a.db", "SELECT count(*) FROM t"), shop.read("runs")),
        (2, "once\n".into())
    );
}

#[test]
fn a_hyphen_in_a_time_does_not_make_two_keys_one() {
    let shop = Shop::new();
    // Read as offsets, all of these are 15:00 UTC.
    let times = ["10-05", "15-00", "14:00:00-01", "13:00:00-02", "07:00-08:00", "15:00Z"];
    for time in times.iter().chain(&times) {
        shop.ok(&format!("exec --name job --key 2020-01-01T{time} -- sh -c 'echo {time} >> runs'"));
    }
    assert_eq!(Vec::from_iter(shop.read("runs").lines()), times);
}

#[test]
fn a_script_of_the_same_name_joins_the_run() {
    let shop = Shop::new();
    shop.write("etl.sql", "CREATE TABLE t AS SELECT 1; INSERT INTO t VALUES (2); SELECT job_log('info', 'inside'); SELECT wait_for_file('go');");
    let job = shop.launch("etl", State::Running, "exec -- jobend run etl.sql --db a.db");
    wait_until("the script has logged", || shop.ok("log etl").stdout.contains("inside"));
    shop.ok("end etl --mode quiesce");
    job.wait().exits(75);
    assert_eq!(column(&shop.json("status"), "state"), ["stopped"]);
    assert_eq!(shop.ok("log etl").stdout.matches("CPC1126").count(), 1);
    assert!(shop.record("etl").rows > 0);
}

#[test]
fn a_notify_command_gets_the_record_and_cannot_change_the_outcome() {
    let shop = Shop::new();
    shop.call("exec --name job --notify 'cat > note; echo noise; exit 9' -- sh -c 'exit 3'")
        .exits(3)
        .says("--notify command failed")
        .prints("");
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&shop.read("note")).unwrap(),
        shop.json("status")[0]
    );

    let job = shop.spawn("exec --name deaf --notify 'cat > part; mv part late' -- sh -c 'trap \"\" TERM; touch ready; exec sleep 1000'");
    shop.until_file("ready");
    shop.ok("end deaf --delay 0.1");
    job.wait().exits(75);
    shop.until_file("late");
    assert!(shop.read("late").contains("\"state\":\"stopped\""));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs script(1) for a terminal; .ci/run runs it"]
fn a_program_may_read_the_terminal_and_gives_it_back() {
    let shop = Shop::new();
    shop.write(
        "ask.sh",
        "jobend exec --name ask -- sh -c 'read a; echo $a > first'; read b; echo $b > second",
    );
    let mut terminal =
        crate::Running::spawn(&mut shop.shell("exec script -qec 'sh ask.sh' /dev/null"));
    terminal.send("one\ntwo\n");
    terminal.wait().exits(0);
    assert_eq!(shop.read("first") + &shop.read("second"), "one\ntwo\n");
}
