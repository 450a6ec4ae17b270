//! Catching up on missed runs.

use std::assert_matches;

use jiff::Timestamp;

use crate::Shop;
use crate::missed::{GATED, THREE_DAYS, causes, daily};
use crate::support::process::{Running, Signal};

const APPEND: &str = "sh -c 'echo $JOBEND_KEY >> keys'";

#[test]
fn pruned_history_is_not_reported_as_missed() {
    let shop = Shop::new();
    daily(&shop, "job", APPEND);
    shop.ok(&format!("catch-up {THREE_DAYS}"));
    shop.ok("prune --keep 0");
    shop.ok(&format!("missed {THREE_DAYS}")).says("is pruned");
    shop.ok(&format!("catch-up {THREE_DAYS}")).says("nothing to catch up");
}

#[test]
fn catching_up_runs_each_slot_once_in_order_under_its_own_key() {
    let shop = Shop::new();
    shop.write(
        "job.sql",
        "CREATE TABLE IF NOT EXISTS t (x); INSERT INTO t VALUES (substr(job_param('key'), 10, 1));",
    );
    daily(&shop, "job", "jobend run job.sql --db a.db --detach");
    daily(&shop, "renamed", "sh -c 'jobend run job.sql --name inner --db b.db --key scheduled'");
    shop.call("catch-up").exits(2).says("more than 1000 slots");
    assert_eq!(shop.ok(&format!("catch-up {THREE_DAYS} --dry-run")).stdout.lines().count(), 7);
    assert!(!shop.path("a.db").exists());
    for _ in 0..2 {
        Running::spawn(&mut shop.shell(&format!("cd /; jobend catch-up {THREE_DAYS}")))
            .finish()
            .exits(0);
        for database in ["a.db", "b.db"] {
            assert_eq!(shop.number(database, "SELECT group_concat(x, '') + 0 FROM t"), 123);
        }
    }
    shop.ok(&format!("missed {THREE_DAYS}"));
}

#[test]
fn catching_up_the_latest_does_not_work_backwards() {
    let shop = Shop::new();
    daily(&shop, "job", APPEND);
    for _ in 0..2 {
        shop.ok(&format!("catch-up --latest {THREE_DAYS}"));
    }
    assert_eq!(shop.read("keys"), "2020-01-03T06:00:00+05:30\n");
}

#[test]
fn a_failure_holds_up_its_own_job_s_later_slots_only() {
    let shop = Shop::new();
    daily(&shop, "bad", "false");
    daily(&shop, "good", "true");
    shop.call(&format!("catch-up {THREE_DAYS}")).exits(1);
    assert_eq!(
        causes(&shop, THREE_DAYS),
        ["failed", "never_launched", "never_launched", "ran", "ran", "ran"]
    );
    daily(&shop, "good", "true");
    shop.ok("schedule add bad --cron '0 6 * * *' --tz Asia/Kolkata -- true");
    shop.ok(&format!("catch-up {THREE_DAYS}"));
}

#[test]
fn catching_up_is_safe_to_end_and_to_run_twice_at_once() {
    let shop = Shop::new();
    shop.write("slot.sh", "case $JOBEND_KEY in *-02T*) touch busy; until [ -e go ]; do sleep 0.01; done;; esac; echo $JOBEND_KEY | cut -c10 >> days");
    daily(&shop, "job", "sh slot.sh");
    let mut first = shop.spawn(&format!("catch-up {THREE_DAYS}"));
    shop.until_file("busy");
    shop.call(&format!("catch-up {THREE_DAYS}")).exits(69);
    first.signal(Signal::TERM);
    first.wait().exits(75);
    assert_eq!(shop.read("days"), "1\n");
    shop.write("go", "");
    for rival in [(); 3].map(|()| shop.spawn(&format!("catch-up {THREE_DAYS}"))) {
        assert_matches!(rival.wait().status.code(), Some(0 | 69));
    }
    shop.ok(&format!("catch-up {THREE_DAYS}"));
    assert_eq!(shop.read("days"), "1\n2\n3\n");
}

#[test]
fn catching_up_first_finishes_the_run_that_is_unfinished_with_its_key_or_none() {
    for (key, rows) in [("--key 2020-01-03T06:00:00+05:30", 6), ("", 6)] {
        let shop = Shop::new();
        shop.write("job.sql", GATED);
        daily(&shop, "job", "jobend run job.sql --db a.db");
        shop.call(&format!("run job.sql --db a.db {key}")).exits(1);
        let slot = "2020-01-03T00:30Z".parse::<Timestamp>().unwrap().as_millisecond();
        rusqlite::Connection::open(shop.home().join("registry.db"))
            .unwrap()
            .execute("UPDATE runs SET counts_at = ?", [slot])
            .unwrap();
        shop.write("go", "");
        shop.ok(&format!("catch-up {THREE_DAYS}"));
        assert_eq!(shop.number("a.db", "SELECT count(*) FROM t"), rows);
        assert_eq!(causes(&shop, THREE_DAYS), ["ran"; 3]);
    }
}

#[test]
fn catching_up_skips_a_slot_that_has_run_since_its_plan() {
    let shop = Shop::new();
    daily(&shop, "job", APPEND);
    daily(
        &shop,
        "early",
        "jobend exec --name early -- jobend exec --name job --key 2020-01-01T00:31Z -- true",
    );
    shop.ok("catch-up --to 2020-01-02").says("has run meanwhile");
    assert!(!shop.path("keys").exists());
}

#[test]
fn a_job_started_during_a_catch_up_keeps_to_its_own_schedule() {
    let shop = Shop::new();
    shop.ok("calendar add days --dates 2020-01-02");
    shop.ok("schedule add child --cron @daily --tz UTC --since 2020-01-01 --calendar days -- true");
    daily(
        &shop,
        "parent",
        &format!(
            "jobend exec --name parent -- jobend exec --name child --key scheduled -- {APPEND}"
        ),
    );
    shop.ok(&format!("catch-up parent {THREE_DAYS}"));
    assert_eq!(shop.read("keys"), "2020-01-02T00:00:00+00:00\n");
    shop.call("schedule add nightly --cron @daily --tz UTC -- jobend run load.sql")
        .exits(2)
        .says("would never count");
}

#[test]
fn catching_up_leaves_the_slots_that_a_bare_command_may_have_run_unseen() {
    let shop = Shop::new();
    daily(&shop, "job", APPEND);
    let added = "UPDATE schedules SET definition = json_set(definition, '$.added_at', '2020-01-02T00:00:00Z')";
    let registry = rusqlite::Connection::open(shop.home().join("registry.db")).unwrap();
    registry.execute(added, []).unwrap();
    for _ in 0..2 {
        shop.call(&format!("catch-up {THREE_DAYS}")).exits(2).says("registered: 2");
        assert_eq!(causes(&shop, THREE_DAYS), ["ran", "never_launched", "never_launched"]);
    }
    shop.ok(&format!("catch-up {THREE_DAYS} --unseen"));
    assert_eq!(causes(&shop, THREE_DAYS), ["ran"; 3]);

    // From the first launch that registers, a slot with no run is known to be missed.
    shop.ok("exec --name job --key 2020-01-05T00:30Z -- true");
    let launched = "UPDATE runs SET created_at = counts_at WHERE id = ?";
    registry.execute(launched, [shop.record("job").run]).unwrap();
    shop.call("catch-up --to 2020-01-07").exits(2);
    assert_eq!(
        causes(&shop, "--from 2020-01-04 --to 2020-01-07"),
        ["never_launched", "ran", "ran"]
    );
}

#[test]
fn a_key_that_is_not_the_slot_s_cannot_pass_for_it() {
    let shop = Shop::new();
    shop.call("schedule add quick --cron @daily --tz UTC -- jobend run quick.sql --key today")
        .exits(2)
        .says("same unit of work");
    daily(&shop, "today", "sh -c 'jobend run quick.sql --name today --key $(date +%F)'");
    daily(&shop, "then", "sh -c 'jobend run quick.sql --name then --key day-${JOBEND_KEY%T*}'");
    shop.call("catch-up --to 2020-01-02").exits(2).says("not that of the slot");
    assert_eq!(causes(&shop, "--to 2020-01-02"), ["ran", "failed"]);
}
