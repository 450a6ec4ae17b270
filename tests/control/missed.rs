//! Schedules and the report of missed runs.

use jiff::{SignedDuration, Timestamp};
use jobend::registry::State;

use crate::support::process::Running;
use crate::{Shop, column};

pub const THREE_DAYS: &str = "--from 2020-01-01 --to 2020-01-04";

pub fn daily(shop: &Shop, name: &str, command: &str) {
    shop.ok(&format!(
        "schedule add {name} --cron '0 6 * * *' --tz Asia/Kolkata --since 2020-01-01 -- {command}"
    ));
}

/// Schedules one slot a year, which was due a few minutes ago, and returns it.
fn due_lately(shop: &Shop, name: &str, options: &str) -> Timestamp {
    let due = Timestamp::from_second(
        (Timestamp::now() - SignedDuration::from_mins(5)).as_second() / 60 * 60,
    )
    .unwrap();
    shop.ok(&format!(
        "schedule add {name} --cron '{} *' --tz UTC --since 1h {options} -- true",
        due.strftime("%-M %-H %-d %-m")
    ));
    due
}

#[track_caller]
pub fn causes(shop: &Shop, arguments: &str) -> Vec<String> {
    column(&shop.json(&format!("missed --all {arguments}")), "cause")
}

#[test]
fn calendars_decide_which_slots_of_a_downtime_were_missed() {
    let shop = Shop::new();
    shop.ok("calendar add STATIC --dates 2016-11-02");
    shop.ok("calendar add MONDAY --weekdays mon");
    shop.ok("calendar add TUESDAY --weekdays tue");
    for (name, hour, calendars) in [
        ("noon", 12, ""),
        ("two", 14, "--calendar MONDAY --calendar STATIC --rule none"),
        ("four", 16, "--calendar TUESDAY --calendar STATIC --rule any"),
        ("six", 18, "--calendar TUESDAY --calendar STATIC"),
    ] {
        shop.ok(&format!("schedule add {name} --cron '0 {hour} * * *' --tz Europe/Vienna --since 2016-01-01 {calendars} -- true"));
    }
    let day = "--from 2016-11-02 --to 2016-11-03";
    shop.call(&format!("missed {day}")).exits(1).prints(
        "JOB   DUE                        UTC                   CAUSE\n\
         four  2016-11-02T16:00:00+01:00  2016-11-02T15:00:00Z  never_launched\n\
         noon  2016-11-02T12:00:00+01:00  2016-11-02T11:00:00Z  never_launched\n",
    );
    assert_eq!(causes(&shop, day), ["never_launched", "never_launched", "ruled_out", "ruled_out"]);
    shop.ok(&format!("missed two {day}"));
    assert_eq!(
        shop.query(
            "SELECT name, due FROM missed_runs('2016-11-02', '2016-11-03 00:00:00') ORDER BY due;"
        ),
        ["noon,2016-11-02T11:00:00Z", "four,2016-11-02T15:00:00Z"]
    );
}

#[test]
fn each_of_many_schedules_is_reported_once() {
    let shop = Shop::new();
    let names: Vec<String> = (100..170).map(|number| format!("job{number}")).collect();
    names.iter().for_each(|name| daily(&shop, name, "true"));
    assert_eq!(column(&shop.json("missed --to 2020-01-02"), "name"), names);
}

#[test]
fn days_are_judged_in_the_schedule_s_zone() {
    let shop = Shop::new();
    shop.ok("calendar add holiday --dates 2024-02-29");
    shop.ok("schedule add job --cron '30 0 * * *' --tz Australia/Lord_Howe --since 2024-02-28 --calendar holiday --rule none -- true");
    assert_eq!(causes(&shop, "--to 2024-03-01"), ["never_launched", "ruled_out", "never_launched"]);
}

#[test]
fn each_way_of_not_running_has_its_cause() {
    let shop = Shop::new();
    daily(&shop, "job", "true");
    let on = |day: u32, rest: &str| format!("exec --key 2020-01-0{day}T06:00+05:30 {rest}");
    let attempt = |day, rest| shop.call(&on(day, &format!("--name job {rest}")));
    attempt(1, "-- false").exits(1);
    attempt(1, "-- true").exits(0);
    attempt(2, "-- false").exits(1);
    attempt(3, "--time-limit 0.01 -- sleep 1000").exits(75);
    let running = shop.launch("job", State::Running, &on(4, "-- sleep 1000"));
    attempt(5, "-- true").exits(69);
    assert_eq!(causes(&shop, "--from 2020-01-04 --to 2020-01-05"), ["running"]);
    drop(running);
    shop.ok("subsystem full --max-runs 0");
    let waiting = shop.launch("job", State::Waiting, &on(6, "--subsystem full -- true"));
    shop.ok("end job");
    waiting.wait().exits(75);
    shop.ok("end --all");
    attempt(7, "-- true").exits(69);
    assert_eq!(
        causes(&shop, "--to 2020-01-09"),
        [
            "ran",
            "failed",
            "stopped",
            "crashed",
            "still_running",
            "no_capacity",
            "subsystem_ended",
            "never_launched"
        ]
    );
}

#[test]
fn a_slot_with_no_launch_is_put_down_to_the_outage_or_the_run_that_covered_it() {
    let shop = Shop::new();
    daily(&shop, "job", "jobend run job.sql --subsystem etl");
    shop.ok("exec --name job --key 2020-01-01T00:30Z -- true");
    shop.ok("end --subsystem etl");
    shop.ok("end --subsystem other");
    let at =
        |day: u32| format!("2020-01-0{day}T12:00Z").parse::<Timestamp>().unwrap().as_millisecond();
    let registry = rusqlite::Connection::open(shop.home().join("registry.db")).unwrap();
    registry.execute("UPDATE runs SET created_at = ?, finished_at = ?", [at(1), at(2)]).unwrap();
    registry
        .execute(
            "UPDATE outages SET since = ?, until = iif(subsystem = 'etl', ?, NULL)",
            [at(2), at(3)],
        )
        .unwrap();
    assert_eq!(
        causes(&shop, "--to 2020-01-05"),
        ["ran", "still_running", "subsystem_ended", "never_launched"]
    );
    assert_eq!(causes(&shop, "--from 2020-01-02 --to 2020-01-03"), ["still_running"]);
}

#[test]
fn a_run_with_no_key_counts_for_the_slot_that_it_is_in_time_for() {
    let shop = Shop::new();
    due_lately(&shop, "punctual", "--late 1h");
    due_lately(&shop, "tardy", "--late 1m");
    assert_eq!(causes(&shop, ""), ["pending", "never_launched"]);
    shop.ok("run quick.sql --name punctual");
    shop.ok("run quick.sql --name tardy");
    assert_eq!(causes(&shop, ""), ["ran", "never_launched"]);
}

#[test]
fn a_resume_counts_for_the_slot_of_the_run_that_it_finishes() {
    let shop = Shop::new();
    daily(&shop, "job", "true");
    shop.write("job.sql", "CREATE TABLE t (x);\nINSERT INTO t SELECT wait_for_file('go', 0);");
    shop.call("run job.sql --db a.db").exits(1);
    let slot = "2020-01-01T00:31Z".parse::<Timestamp>().unwrap().as_millisecond();
    rusqlite::Connection::open(shop.home().join("registry.db"))
        .unwrap()
        .execute("UPDATE runs SET counts_at = ?", [slot])
        .unwrap();
    assert_eq!(causes(&shop, "--to 2020-01-02"), ["failed"]);
    shop.write("go", "");
    shop.ok("run job.sql --db a.db");
    assert_eq!(causes(&shop, "--to 2020-01-02"), ["ran"]);
}

#[test]
fn the_scheduled_key_is_the_latest_slot_unless_the_calendars_rule_it_out() {
    let shop = Shop::new();
    shop.write(
        "job.sql",
        "CREATE TABLE IF NOT EXISTS t (x); INSERT INTO t VALUES (job_param('key'));",
    );
    shop.call("run job.sql --db a.db --key scheduled").exits(2).says("no schedule named \"job\"");
    let due = due_lately(&shop, "job", "--late 0");
    for _ in 0..2 {
        shop.ok("run job.sql --db a.db --key scheduled");
    }
    assert_eq!(shop.number("a.db", "SELECT sum(unixepoch(x)) FROM t"), due.as_second());
    assert_eq!(causes(&shop, "job"), ["ran"]);

    shop.ok("calendar add always --weekdays mon-sun");
    due_lately(&shop, "off", "--calendar always --rule none");
    shop.ok("run job.sql --db b.db --name off --key scheduled").says("rule out");
    shop.ok("calendar add old --dates 2020-12-25");
    due_lately(&shop, "unsure", "--calendar old --rule none");
    shop.call("run job.sql --db b.db --name unsure --key scheduled")
        .exits(2)
        .says("\"old\" has run out of dates");
    assert!(!shop.path("b.db").exists());
}

#[test]
fn no_slot_is_due_before_its_schedule_and_a_change_leaves_the_past_alone() {
    let shop = Shop::new();
    shop.ok("schedule add new --cron '0 0 1 1 *' --tz UTC -- true");
    assert!(causes(&shop, "new --since 2000-01-01").is_empty());
    daily(&shop, "job", "true");
    daily(&shop, "job", "true");
    let before = shop.json(&format!("missed {THREE_DAYS}"));
    shop.call("schedule add job --cron @hourly --tz UTC --since 2020-01-01 -- true")
        .exits(2)
        .says("not rewritten");
    shop.ok("schedule add job --cron @hourly --tz UTC -- true");
    assert_eq!(column(&shop.json("schedule list"), "cron"), ["@hourly", "0 0 1 1 *"]);
    shop.ok("schedule remove job");
    assert_eq!(shop.json(&format!("missed {THREE_DAYS}")), before);
    shop.ok("catch-up").says("nothing to catch up");
    shop.ok("schedule remove job --forget");
    shop.ok(&format!("missed {THREE_DAYS}"));
}

#[test]
fn a_bad_schedule_gets_one_line_that_names_the_cause() {
    let shop = Shop::new();
    for (options, cause) in [
        ("--cron '0 6 * *' --tz UTC", "five fields"),
        ("--cron '61 6 * * *' --tz UTC", "no cron expression"),
        ("--cron @reboot --tz UTC", "no cron expression"),
        ("--cron '0 0 30 2 *' --tz UTC", "never due"),
        ("--cron @daily --tz Berlin", "no IANA time zone"),
        ("--cron @daily --tz UTC --since 01/02/2020", "is no time"),
        ("--cron @daily --tz Europe/Berlin --since 2024-10-27T02:30", "skips or repeats"),
        ("--cron @daily --tz UTC --calendar nope", "no calendar named"),
    ] {
        let refused = shop.call(&format!("schedule add job {options} -- true")).says(cause);
        assert!(!refused.status.success() && refused.stderr.lines().count() == 1, "{refused:?}");
    }
    assert_eq!(shop.json("schedule list"), serde_json::json!([]));
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs script(1) for a terminal; .ci/run runs it"]
fn a_terminal_gets_a_timeline() {
    let shop = Shop::new();
    daily(&shop, "job", "true");
    shop.ok("catch-up --from 2020-01-02 --to 2020-01-03");
    let shown = Running::spawn(
        &mut shop.shell(&format!("script -qec 'jobend missed --all {THREE_DAYS}' /dev/null")),
    )
    .wait()
    .exits(1)
    .stdout;
    let gap = " ".repeat(19);
    assert!(shown.contains(&format!("job  |✗{gap}█{gap}✗{gap}|")), "{shown}");
}

pub const GATED: &str = "CREATE TABLE IF NOT EXISTS t (x);\nINSERT INTO t VALUES (1);\nINSERT INTO t SELECT wait_for_file('go', 0);";

#[test]
fn a_slot_is_missed_until_it_has_run_on_each_database() {
    let shop = Shop::new();
    daily(&shop, "job", "true");
    shop.write("job.sql", GATED);
    let run = |database| shop.call(&format!("run job.sql --db {database} --key 2020-01-01T00:30Z"));
    run("a.db").exits(1);
    shop.write("go", "");
    run("b.db").exits(0);
    assert_eq!(causes(&shop, "--to 2020-01-02"), ["failed"]);
    run("a.db").exits(0);
    assert_eq!(causes(&shop, "--to 2020-01-02"), ["ran"]);
}
