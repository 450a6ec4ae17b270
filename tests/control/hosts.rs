//! Runs of hosts that have loaded the extension. `.ci/run` runs these.

use jobend::registry::State;

use crate::support::extension::EXTENSION;
use crate::support::process::{Running, Signal};
use crate::{ENDLESS, Shop, column, wait_until};

/// The command that starts the sqlite3 shell with the extension.
fn sqlite3() -> String {
    let shell = std::env::var("JOBEND_TEST_SHELL").unwrap_or("sqlite3".into());
    format!("'{shell}' -init /dev/null -cmd '.load {}' a.db", EXTENSION.display())
}

fn start(shop: &Shop, prefix: &str, sql: &str) -> Running {
    shop.write("input.sql", sql);
    Running::spawn(&mut shop.shell(&format!("exec env {prefix} {} < input.sql", sqlite3())))
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn a_host_with_no_job_name_writes_nothing() {
    let shop = Shop::new();
    let sql = "SELECT job_log('info', 'hello'); SELECT message_text FROM joblog_info('*'); SELECT count(*) FROM job_runs();";
    start(&shop, "", sql).finish().exits(0).prints("1\nhello\n0\n");
    assert_eq!(shop.home().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn a_host_s_exit_finishes_its_run() {
    let shop = Shop::new();
    start(&shop, "JOBEND_JOB=job JOBEND_SUBSYSTEM=etl", "SELECT job_set_info('rows', 3);")
        .finish()
        .exits(0);
    assert_eq!(
        (shop.record("job").subsystem, shop.record("job").info["rows"].as_i64()),
        ("etl".into(), Some(3))
    );
    start(&shop, "JOBEND_JOB=job", "SELECT raise_error('no');").finish().exits(1);
    assert_eq!(column(&shop.json("status"), "state"), ["failed", "completed"]);
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn an_operator_ends_a_host_deep_in_a_statement() {
    let shop = Shop::new();
    let db2 = "SELECT message_id FROM joblog_info('*') WHERE message_id IN ('CPC1206','CPC1126') AND message_type = 'COMPLETION';";
    let host = start(
        &shop,
        "",
        &format!("SELECT job_begin('job');\n{ENDLESS}\n{db2}\nCREATE TABLE late (x);\n"),
    );
    shop.until("job", State::Running);
    shop.ok("end job --wait");
    assert!(host.wait().says("38E00").stdout.ends_with("CPC1126\n"));
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM sqlite_master"), 0);
    shop.call("wait job").exits(75);
    assert_eq!(shop.query("SELECT message_id FROM joblog_info('job') WHERE message_id IN ('CPC1231', 'CPC1126', 'CPC1206');"), ["CPC1126"]);
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn an_idle_host_exits_at_the_deadline_as_a_stopped_run() {
    let shop = Shop::new();
    let host = Running::spawn(&mut shop.shell(&format!("JOBEND_JOB=job exec {}", sqlite3())));
    shop.until("job", State::Running);
    shop.ok("end job --delay 0.1");
    host.wait().exits(75);
    assert_eq!(shop.record("job").state, State::Stopped);
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn a_host_that_is_refused_writes_nothing_though_it_carries_on() {
    let shop = Shop::new();
    shop.ok("end --all");
    for (prefix, first) in
        [("JOBEND_JOB=job", ""), ("", "SELECT job_begin('job');\nSELECT job_finish();")]
    {
        start(&shop, prefix, &format!("{first}\nCREATE TABLE t (x);\n"))
            .finish()
            .exits(1)
            .says("everything is ended");
        assert_eq!(shop.number("a.db", "SELECT count(*) FROM sqlite_master"), 0);
    }
}

#[test]
#[ignore = "needs the sqlite3 shell"]
fn a_host_under_exec_joins_the_run() {
    let shop = Shop::new();
    shop.write("input.sql", "SELECT job_listen(), job_log('info', 'inside');\nSELECT job_sleep('1h'), job_end_mode();\n");
    shop.write("host.sh", format!("{} < input.sql", sqlite3()));
    let job = shop.launch("job", State::Running, "exec -- sh host.sh");
    wait_until("the host has logged", || shop.ok("log job").stdout.contains("inside"));
    shop.ok("end job --mode quiesce");
    job.wait().exits(75).prints("1|1\n0|quiesce\n");
    assert_eq!(column(&shop.json("status"), "state"), ["stopped"]);
}

#[test]
#[ignore = "needs Debian's Python"]
fn a_forked_child_neither_keeps_a_run_alive_nor_finishes_it() {
    let shop = Shop::new();
    // Loaded this way, the extension is offered the registry's own connections too.
    let program = format!(
        "import ctypes, os, sqlite3, sys, _sqlite3
ctypes.CDLL(_sqlite3.__file__).sqlite3_auto_extension(ctypes.CDLL({:?}).sqlite3_jobend_init)
db = sqlite3.connect(':memory:')
db.execute(\"SELECT job_begin('job')\")
for _ in range(50):
    db.execute(\"SELECT job_log('info', 'forking')\")
    if os.fork() == 0:
        sqlite3.connect(':memory:').execute('SELECT count(*) FROM job_runs()')
        sys.exit(0)
    assert os.wait()[1] == 0
if os.fork() == 0:
    print('forked', flush=True)
    sys.stdin.read()
else:
    db.execute(\"SELECT job_sleep('1h')\")",
        EXTENSION.display()
    );
    for signal in [Signal::KILL, Signal::TERM] {
        let mut host = Running::spawn(shop.command("/usr/bin/python3").args(["-c", &program]));
        host.wait_for("forked");
        assert_eq!(shop.record("job").state, State::Running);
        host.signal(signal);
        // The child lives for as long as its input is open.
        shop.call("wait job").exits(if signal == Signal::KILL { 1 } else { 75 });
    }
    assert_eq!(column(&shop.json("status"), "state"), ["stopped", "crashed"]);
}
