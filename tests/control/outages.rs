//! Persistent runs, which sit out what stops the others.

use jobend::registry::State;

use crate::support::process::Signal;
use crate::{Shop, wait_until};

const TWO_STEPS: &str = "-- jobend: step first
    INSERT INTO t VALUES (1);
    -- jobend: step second
    INSERT INTO t SELECT 2 WHERE wait_for_file('go');
    INSERT INTO t SELECT 3 FROM joblog_info('*') WHERE message_type = 'COMPLETION';";

fn shop() -> Shop {
    let shop = Shop::new();
    shop.write("job.sql", TWO_STEPS);
    shop.database("a.db").execute_batch("CREATE TABLE t (x)").unwrap();
    shop
}

#[track_caller]
fn assert_each_row_landed_once(shop: &Shop) {
    assert_eq!(shop.number("a.db", "SELECT group_concat(x, '') + 0 FROM t"), 12);
}

#[test]
fn it_suspends_with_its_subsystem_and_resumes_from_its_checkpoint() {
    let shop = shop();
    let job = shop.launch(
        "job",
        State::Running,
        "run job.sql --db a.db --persistent --restart --notify 'cat >> notes'",
    );
    wait_until("the second step runs", || shop.record("job").step.as_deref() == Some("second"));
    shop.ok("end --subsystem default --wait");
    assert_eq!(shop.record("job").state, State::Suspended);
    #[cfg(target_os = "linux")]
    for file in std::fs::read_dir(format!("/proc/{}/fd", job.pid())).unwrap().flatten() {
        assert!(!file.path().read_link().is_ok_and(|target| target.ends_with("a.db")));
    }
    shop.ok("end --all --wait");
    shop.write("go", "");
    shop.ok("start --all");
    job.wait().exits(0);
    assert_each_row_landed_once(&shop);
    assert_eq!((shop.record("job").run, shop.record("job").end_reason), (1, None));
    let log = shop.ok("log job").stdout;
    assert!(
        log.contains("suspended: subsystem \"default\" is ended") && log.contains("resumed"),
        "{log}"
    );
    let notes = shop
        .read("notes")
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap())
        .collect();
    assert_eq!(crate::column(&notes, "state"), ["suspended", "completed"]);
}

#[test]
fn it_may_start_during_an_outage_and_still_ends_when_it_is_asked_to() {
    let shop = shop();
    shop.ok("end --all");
    let [by_name, mut by_signal, patient] = ["a", "b", "c"]
        .map(|name| shop.launch(name, State::Suspended, "run quick.sql --persistent"));
    shop.ok("end a");
    by_name.wait().exits(75);
    by_signal.signal(Signal::TERM);
    by_signal.wait().exits(75);
    shop.ok("start --all");
    patient.wait().exits(0);
}

#[test]
fn it_never_takes_a_missing_database_for_a_new_one() {
    let shop = shop();
    std::fs::rename(shop.path("a.db"), shop.path("away.db")).unwrap();
    shop.write("go", "");
    shop.ok("subsystem default --max-runs 1");
    let job = shop.launch("job", State::Suspended, "run job.sql --db a.db --persistent");
    assert!(shop.record("job").waiting_for.unwrap().contains("a.db"));
    // Its slot is free meanwhile.
    shop.ok("run quick.sql");
    assert!(!shop.path("a.db").exists());
    std::fs::rename(shop.path("away.db"), shop.path("a.db")).unwrap();
    job.wait().exits(0);
    assert_each_row_landed_once(&shop);
}

#[test]
fn it_waits_out_a_lock_that_fails_other_runs() {
    let shop = shop();
    shop.write("go", "");
    shop.write("job.sql", format!(".timeout 10\n{TWO_STEPS}"));
    let other = shop.database("a.db");
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    shop.call("run job.sql --db a.db").exits(1).says("locked");
    let job = shop.launch("job", State::Suspended, "run job.sql --db a.db --persistent");
    drop(other);
    job.wait().exits(0);
    assert_each_row_landed_once(&shop);
}

#[test]
fn a_repeating_run_suspends_when_its_database_goes_away() {
    let shop = shop();
    shop.write("tick.sql", "INSERT INTO t VALUES (1);");
    let mut job =
        shop.launch("tick", State::Running, "run tick.sql --db a.db --persistent --repeat 0.2");
    wait_until("it has ticked", || shop.record("tick").rows > 0);
    let holder = shop.database("a.db");
    holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
    std::fs::rename(shop.path("a.db"), shop.path("away.db")).unwrap();
    drop(holder);
    shop.until("tick", State::Suspended);
    let before = shop.record("tick").rows;
    std::fs::rename(shop.path("away.db"), shop.path("a.db")).unwrap();
    wait_until("it ticks again", || shop.record("tick").rows > before);
    job.signal(Signal::TERM);
    job.wait().exits(75);
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM t"), shop.record("tick").rows);
}

#[test]
fn a_database_that_is_moved_away_under_a_run_is_an_outage() {
    let shop = shop();
    shop.write("job.sql", "INSERT INTO t VALUES (1);\n.shell touch busy; until [ -e go ]; do sleep 0.01; done\nINSERT INTO t VALUES (2);");
    let job = shop.launch("job", State::Running, "run job.sql --db a.db --persistent");
    shop.until_file("busy");
    std::fs::rename(shop.path("a.db"), shop.path("away.db")).unwrap();
    shop.write("go", "");
    shop.until("job", State::Suspended);
    std::fs::rename(shop.path("away.db"), shop.path("a.db")).unwrap();
    job.wait().exits(0);
    assert_each_row_landed_once(&shop);
}

#[test]
#[cfg(feature = "datafusion")]
fn a_datafusion_run_suspends_and_resumes_too() {
    let shop = Shop::new();
    let copy = |query, file| format!("COPY (SELECT {query} AS x) TO '{file}.csv';\n");
    let ended = "(SELECT count(*) FROM joblog_info('*') WHERE message_id IN ('CPC1206','CPC1126'))";
    shop.write(
        "job.sql",
        copy("1", "first") + &copy("wait_for_file('go')", "second") + &copy(ended, "third"),
    );
    let job = shop.launch(
        "job",
        State::Running,
        "run job.sql --engine datafusion --persistent --state one",
    );
    wait_until("the second step runs", || {
        shop.registry().steps(&shop.record("job")).unwrap().len() == 2
    });
    shop.ok("run quick.sql --name job --engine datafusion --state two");
    shop.ok("end --all --wait");
    assert!(!shop.path("second.csv").exists());
    shop.write("go", "");
    shop.ok("start --all");
    job.wait().exits(0);
    assert_eq!(shop.read("third.csv"), "x\n0\n");
    assert_eq!(shop.registry().run(&jobend::registry::Which::Run(1)).unwrap().rows, 3);
}

#[test]
fn an_end_that_it_has_outlasted_does_not_reach_its_next_child() {
    let shop = shop();
    let job =
        shop.launch("job", State::Running, "exec --persistent -- jobend run job.sql --db a.db");
    wait_until("the second step runs", || shop.record("job").step.as_deref() == Some("second"));
    shop.ok("end --all --wait");
    shop.write("go", "");
    shop.ok("start --all");
    job.wait().exits(0);
    assert_each_row_landed_once(&shop);
}
