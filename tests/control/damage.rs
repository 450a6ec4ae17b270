//! A registry that is broken costs a job its record, and nothing else.

use std::fs;

use jobend::registry::State;

use crate::Shop;
use crate::support::process::{Running, Signal};

const JOB: &str = "CREATE TABLE IF NOT EXISTS t (x);
    INSERT INTO t SELECT job_log('info', 'one') AND job_set_info('k', 1);
    .shell touch busy
    INSERT INTO t SELECT wait_for_file('go');
    -- jobend: on end
    SELECT message_id FROM joblog_info('*') WHERE message_type = 'COMPLETION';";

fn shop() -> Shop {
    let shop = Shop::new();
    shop.write("job.sql", JOB.replace("\n    ", "\n"));
    shop.ok("run quick.sql");
    shop
}

fn overwrite(shop: &Shop, contents: &[u8]) {
    for file in ["registry.db", "registry.db-wal", "registry.db-shm"] {
        fs::write(shop.home().join(file), contents).unwrap();
    }
}

/// Ways to break it. Each stays broken for as long as its result lives.
const DAMAGE: [fn(&Shop) -> Option<rusqlite::Connection>; 5] = [
    |shop| {
        overwrite(shop, &[0x5a; 5000]);
        None
    },
    |shop| {
        overwrite(shop, b"");
        None
    },
    |shop| {
        fs::remove_dir_all(shop.home()).unwrap();
        None
    },
    |shop| {
        fs::remove_dir_all(shop.home()).unwrap();
        fs::write(shop.home(), "no folder").unwrap();
        None
    },
    |shop| {
        let holder = rusqlite::Connection::open(shop.home().join("registry.db")).unwrap();
        holder.execute_batch("BEGIN IMMEDIATE").unwrap();
        Some(holder)
    },
];

#[track_caller]
fn stop_and_resume(shop: &Shop, mut job: Running, mend: impl FnOnce()) {
    job.signal(Signal::TERM);
    assert!(job.wait().exits(75).says("SQLSTATE 38E00").stdout.contains("CPC1126"));
    mend();
    shop.write("go", "");
    shop.ok("run job.sql --db a.db");
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM t"), 2);
    let _ = fs::remove_file(shop.home());
}

#[test]
fn damage_during_a_run_keeps_no_signal_from_stopping_it_and_no_resume_from_working() {
    for damage in DAMAGE {
        let shop = shop();
        let job = shop.launch("job", State::Running, "run job.sql --db a.db");
        shop.until_file("busy");
        crate::wait_until("all is saved", || {
            shop.registry().steps(&shop.record("job")).unwrap().len() == 4
        });
        let damage = damage(&shop);
        stop_and_resume(&shop, job, || drop(damage));
    }
}

#[test]
fn a_damaged_registry_is_named_and_the_job_goes_on_without_it() {
    let shop = shop();
    overwrite(&shop, &[0x5a; 5000]);
    for verb in [
        "status",
        "end --all",
        "missed",
        "run quick.sql --detach",
        "exec --name x --key k -- touch busy",
    ] {
        let said = shop.call(verb).exits(1).says(shop.home().to_str().unwrap()).stderr;
        assert_eq!(said.lines().count(), 1, "{said}");
    }
    let mut job = shop.spawn("run job.sql --db a.db");
    job.wait_for("going on without it");
    shop.until_file("busy");
    stop_and_resume(&shop, job, || {});
}

#[test]
fn a_signal_ends_the_wait_for_a_locked_registry() {
    let shop = shop();
    let _holder = DAMAGE[4](&shop);
    let mut job = shop.spawn("run job.sql --db a.db");
    crate::wait_until("it is registering", || {
        shop.home().join("bells").read_dir().unwrap().count() > 0
    });
    job.signal(Signal::TERM);
    job.wait().exits(75);
    assert!(!shop.path("busy").exists());
}

#[test]
fn a_run_that_finishes_while_the_registry_is_locked_is_recorded_later() {
    let shop = shop();
    let job = shop.launch("job", State::Running, "run job.sql --db a.db");
    shop.until_file("busy");
    let holder = DAMAGE[4](&shop);
    shop.write("go", "");
    job.wait().exits(0);
    drop(holder);
    assert_eq!((shop.record("job").state, shop.record("job").rows), (State::Completed, 2));
}

#[test]
fn a_full_registry_runs_the_job_and_still_honours_an_ended_subsystem() {
    let shop = shop();
    shop.write("go", "");
    shop.ok("end --subsystem closed");
    shop.registry().append_log(1, jobend::registry::Level::Info, &"x".repeat(60_000)).unwrap();
    // The job's own database stays under this limit, and the registry's log is over it already.
    let limit = fs::metadata(shop.home().join("registry.db-wal")).unwrap().len() / 512;
    let full = |rest: &str| {
        Running::spawn(&mut shop.shell(&format!(
            "trap '' XFSZ; ulimit -f {limit}; exec jobend run job.sql --db a.db {rest}"
        )))
        .finish()
    };
    full("--subsystem closed").exits(69);
    full("").exits(0).says("going on without it");
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM t"), 2);
    assert_eq!(shop.record("quick").state, State::Completed);
}

#[test]
fn a_read_only_registry_runs_the_job() {
    let shop = shop();
    shop.write("go", "");
    drop(
        rusqlite::Connection::open(shop.home().join("registry.db"))
            .map(|db| db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")),
    );
    // Permissions do not bind root, but SQLite never writes a file with a later write version.
    let file = fs::File::options().write(true).open(shop.home().join("registry.db")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &[3], 18).unwrap();
    shop.ok("run job.sql --db a.db").says("readonly");
    assert_eq!(shop.number("a.db", "SELECT count(*) FROM t"), 2);
    shop.ok("status quick");
}

#[test]
fn a_registry_of_the_first_release_is_read_and_written() {
    let shop = Shop::new();
    let first = rusqlite::Connection::open(shop.home().join("registry.db")).unwrap();
    first.execute_batch("PRAGMA journal_mode = WAL").unwrap();
    first.execute_batch(include_str!("registry-0.1.0.sql")).unwrap();
    drop(first);
    let causes = || crate::column(&shop.json("missed --all --to 2020-01-03"), "cause");
    assert_eq!(causes(), ["ran", "never_launched"]);
    shop.ok("exec --name job --key 2020-01-01T00:00Z -- false").says("nothing to do");
    shop.ok("prune --keep 36500d");
    shop.ok("catch-up --to 2020-01-03");
    assert_eq!(causes(), ["ran", "ran"]);
}

#[test]
fn the_write_ahead_log_stays_short() {
    let shop = shop();
    let (registry, run) = (shop.registry(), shop.record("quick").run);
    for _ in 0..200 {
        registry.append_log(run, jobend::registry::Level::Info, &"x".repeat(20_000)).unwrap();
        assert!(fs::metadata(shop.home().join("registry.db-wal")).unwrap().len() < 600 << 10);
    }
    assert_eq!(
        registry.log(run, 0).unwrap().iter().filter(|entry| entry.text.len() == 20_000).count(),
        200
    );
}

#[test]
fn a_newer_format_is_refused() {
    let shop = shop();
    rusqlite::Connection::open(shop.home().join("registry.db"))
        .unwrap()
        .execute_batch("PRAGMA user_version = 99")
        .unwrap();
    shop.call("status").exits(1).says("format version 99");
    shop.call("run job.sql --db a.db").exits(2).says("format version 99");
    assert!(!shop.path("busy").exists());
}
