//! The report of missed runs, beside croniter, which only lists the slots.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jobend::Job;
use jobend::registry::{Registry, Run};

use crate::support::process::Sandbox;
use crate::{Times, counting, figure, fill, shown, table, time};

const ZONES: [&str; 4] = ["Europe/Berlin", "America/New_York", "Asia/Kolkata", "Asia/Tokyo"];
const FROM: &str = "2023-01-01";

pub fn run() {
    let croniter = croniter();
    let peer = croniter.as_ref().map_or("croniter (not measured)".into(), |(version, _)| {
        format!("croniter {version}, scaled from 20 hourly schedules")
    });
    table(&["", "slots", "time", "peak memory", &peer]);
    let row = |title: &str, slots: usize, took: Duration, peak: Option<f64>| {
        let theirs =
            croniter.as_ref().map(|(_, each)| Duration::from_secs_f64(each * slots as f64));
        let theirs = theirs.map(|theirs| {
            format!("{}, {:.0} times as long", shown(theirs), theirs.div_duration_f64(took))
        });
        let peak = peak.map(|kib| format!("{:.1} MiB", kib / 1024.0));
        println!(
            "| {title} | {slots} | {} | {} | {} |",
            shown(took),
            peak.unwrap_or_default(),
            theirs.unwrap_or_default()
        );
    };
    let (daily, mut slots) = (schedules(100, "3"), 0);
    let times = Times::of(31, || {
        let took;
        (slots, took, _) = report(&daily, "2023-01-08");
        took
    });
    row("`missed --json`, a week of 100 daily schedules", slots, times.0[15], None);

    let (hourly, tenfold, recorded) =
        (schedules(1000, "*"), schedules(10_000, "*"), schedules(100, "*"));
    record_a_year(&recorded);
    for (title, sandbox, to) in [
        ("a month of 1,000 hourly schedules", &hourly, "2023-02-01"),
        ("a year of them", &hourly, "2024-01-01"),
        ("a year of 10,000", &tenfold, "2024-01-01"),
        ("a year of 100, with a failed run for each slot", &recorded, "2024-01-01"),
    ] {
        let (slots, took, peak) = report(sandbox, to);
        row(title, slots, took, peak);
    }

    let (job, db) = (Job::new(), rusqlite::Connection::open_in_memory().unwrap());
    let _run = Run::named("report").begin(&Registry::at(hourly.home()), &job).unwrap();
    jobend::sqlite::attach(&db, &job).unwrap();
    let started = Instant::now();
    let slots: i64 = db
        .query_row("SELECT count(*) FROM missed_runs(?, '2023-02-01')", [FROM], |row| row.get(0))
        .unwrap();
    row("`missed_runs()` on SQLite, a month of 1,000", slots as usize, started.elapsed(), None);
}

/// Schedules in four zones, at every minute of these hours.
fn schedules(count: usize, hours: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    time(
        &sandbox,
        &[
            "schedule",
            "add",
            "model",
            "--cron",
            "@daily",
            "--tz",
            "UTC",
            "--since",
            "2020-01-01",
            "--",
            "true",
        ],
        0,
    );
    fill(&sandbox, &format!(
        "{} INSERT INTO schedules SELECT 'job' || i, since, until,
             json_set(definition, '$.cron', (i % 60) || ' {hours} * * *', '$.tz', '{ZONES:?}' ->> (i % 4)) FROM n, schedules;
         DELETE FROM schedules WHERE name = 'model'",
        counting(count)
    ));
    sandbox
}

/// A run at each slot of the hourly schedules. Kolkata's hours begin at half past.
fn record_a_year(sandbox: &Sandbox) {
    // The first launch completes the registry's indexes.
    time(sandbox, &["exec", "--name", "first", "--", "true"], 0);
    fill(sandbox, &format!(
        "{} INSERT INTO runs (name, subsystem, state, lock, bell, pid, params, counts_at, created_at, started_at, heartbeat_at, finished_at)
         SELECT name, 'default', 'failed', 0, 0, 0, '{{}}', at, at, at, at, at FROM (
             SELECT name, (unixepoch('{FROM}') + (i - 1) * 3600 + minute * 60) * 1000 AS at
             FROM n CROSS JOIN (SELECT name, (substr(name, 4) + 30 * (definition LIKE '%Kolkata%')) % 60 AS minute FROM schedules LIMIT -1 OFFSET 0))",
        counting(365 * 24)
    ));
}

/// The number of slots, the time and, if it ran long enough to be seen, the peak memory in KiB.
fn report(sandbox: &Sandbox, to: &str) -> (usize, Duration, Option<f64>) {
    let mut command =
        sandbox.jobend(&["missed", "--json", "--tz", "UTC", "--from", FROM, "--to", to]);
    let started = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (mut pipe, mut buffer) = (child.stdout.take().unwrap(), vec![0; 1 << 16]);
    let (mut slots, mut peak, mut reads) = (0, None, 0);
    while let length @ 1.. = pipe.read(&mut buffer).unwrap() {
        slots += memchr::memchr_iter(b'}', &buffer[..length]).count();
        reads += 1;
        if reads % 256 == 0 {
            peak = figure(&format!("/proc/{}/status", child.id()), "VmHWM:").or(peak);
        }
    }
    assert_eq!(child.wait().unwrap().code(), Some(1));
    (slots, started.elapsed(), peak)
}

/// Its version, and its seconds for each slot. A thousand schedules would take it minutes.
fn croniter() -> Option<(String, f64)> {
    let program = format!(
        "import time, importlib.metadata as m
from datetime import datetime, timezone
from zoneinfo import ZoneInfo
from croniter import croniter_range
year = [datetime(y, 1, 1, tzinfo=timezone.utc) for y in (2023, 2024)]
start = time.perf_counter()
slots = sum(1 for i in range(20) for _ in croniter_range(*(t.astimezone(ZoneInfo({ZONES:?}[i % 4])) for t in year), f'{{i}} * * * *'))
print(m.version('croniter'), (time.perf_counter() - start) / slots)"
    );
    let python = std::env::var("JOBEND_BENCH_PYTHON").unwrap_or("python3".into());
    let printed =
        String::from_utf8(Command::new(python).args(["-c", &program]).output().ok()?.stdout)
            .ok()?;
    let (version, each) = printed.trim().split_once(' ')?;
    Some((version.into(), each.parse().ok()?))
}
