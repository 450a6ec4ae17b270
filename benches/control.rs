//! Job control and the report of missed runs. It reads `/proc`, so it needs Linux.
//!
//! `cargo bench --bench control [-- start end many history idle missed]`
//!
//! `JOBEND_BENCH_PYTHON` names a Python that has croniter.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jobend::registry::{Registry, Run, State};
use jobend::{Job, Mode};
use rusqlite::Connection;
use support::process::{Running, Sandbox, wait_until};

const ENDLESS: &str = "SELECT count(*) FROM generate_series(1, 1e15) WHERE value % 7 = 9;";
const IDLE: &str = "SELECT wait_for_job('anchor');";

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let parts = [
        ("start", start as fn(&Sandbox)),
        ("end", end),
        ("many", many),
        ("history", history),
        ("idle", idle),
        ("missed", missed),
    ];
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|one| one == name) {
            part(&Sandbox::new());
        }
    }
}

fn report(title: &str, rounds: usize, mut round: impl FnMut() -> Duration) {
    let mut times: Vec<f64> = (0..rounds).map(|_| round().as_secs_f64() * 1e3).collect();
    times.sort_by(f64::total_cmp);
    println!("{title:58} median {:8.2} ms, max {:8.2} ms", times[rounds / 2], times[rounds - 1]);
}

/// The time of a command that must exit with `code`.
fn time(sandbox: &Sandbox, args: &[&str], code: i32) -> Duration {
    let (mut command, started) = (sandbox.jobend(args), Instant::now());
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    started.elapsed()
}

fn until_running(sandbox: &Sandbox, count: usize) {
    let registry = Registry::at(sandbox.home());
    wait_until("the jobs are in their statements", || {
        std::thread::sleep(Duration::from_millis(20));
        registry.active_runs().unwrap().iter().filter(|run| run.step.is_some()).count() == count
    });
}

/// The number after `label` in a file of `/proc`.
fn figure(path: &str, label: &str) -> Option<f64> {
    std::fs::read_to_string(path).ok()?.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}

fn start(sandbox: &Sandbox) {
    sandbox.write("one.sql", "SELECT 1;");
    report("jobend --version", 200, || time(sandbox, &["--version"], 0));
    report("run SELECT 1, registered", 200, || time(sandbox, &["run", "one.sql"], 0));
    report("run SELECT 1, creating the registry", 50, || {
        time(&Sandbox::new(), &["run", sandbox.path("one.sql").to_str().unwrap()], 0)
    });
}

/// From just before the asking process starts until the job has printed its statement's error.
fn end(sandbox: &Sandbox) {
    sandbox.write("job.sql", ENDLESS);
    let stop = |ask: &dyn Fn(u32) -> Command| {
        let mut job = sandbox.jobend(&["run", "job.sql"]).stderr(Stdio::piped()).spawn().unwrap();
        until_running(sandbox, 1);
        let (mut lines, mut ask) =
            (BufReader::new(job.stderr.take().unwrap()).lines(), ask(job.id()));
        let started = Instant::now();
        let mut asker = ask.stderr(Stdio::null()).spawn().unwrap();
        assert!(lines.any(|line| line.unwrap().contains("38E00")));
        let took = started.elapsed();
        assert_eq!((asker.wait().unwrap().code(), job.wait().unwrap().code()), (Some(0), Some(75)));
        took
    };
    report("jobend end, to the statement's return", 100, || {
        stop(&|_| sandbox.jobend(&["end", "job"]))
    });
    report("sh -c 'kill PID', to the statement's return", 100, || {
        stop(&|pid| {
            let mut kill = Command::new("sh");
            kill.args(["-c", &format!("kill {pid}")]);
            kill
        })
    });
}

/// Until the last of them has exited.
fn many(sandbox: &Sandbox) {
    let registry = Registry::at(sandbox.home());
    let round = |by_signal: bool| {
        let _ = std::fs::remove_file(sandbox.path("go"));
        time(sandbox, &["start", "--all"], 0);
        let start = |index| sandbox.start(&["run", "job.sql", "--name", &format!("job{index}")]);
        let jobs: Vec<Running> = (0..200).map(start).collect();
        until_running(sandbox, jobs.len());
        sandbox.write("go", "");
        wait_until("the jobs are at work", || {
            std::thread::sleep(Duration::from_millis(100));
            registry.active_runs().unwrap().iter().all(|run| run.step.as_deref() == Some("work"))
        });
        let mut ask = if by_signal {
            sandbox.command("sh")
        } else {
            sandbox.jobend(&["end", "--all", "--wait"])
        };
        if by_signal {
            ask.args(["-c", "kill \"$@\"", "sh"])
                .args(jobs.iter().map(|job| job.pid().to_string()));
        }
        let started = Instant::now();
        assert!(ask.output().unwrap().status.success());
        for job in jobs {
            job.wait().exits(75);
        }
        let took = started.elapsed();
        assert!(
            registry.runs(None, None, 200).unwrap().iter().all(|run| run.state == State::Stopped)
        );
        took
    };
    for (kind, work) in
        [("waiting", "SELECT job_sleep('1h'), check_job_end();"), ("computing", ENDLESS)]
    {
        sandbox
            .write("job.sql", format!("SELECT wait_for_file('go');\n-- jobend: step work\n{work}"));
        report(&format!("end --all --wait, 200 {kind} jobs"), 5, || round(false));
        report(&format!("kill PID..., 200 {kind} jobs"), 5, || round(true));
    }
}

/// All 100,000 runs are of the job asked about, and all of the million lines are in its own log.
fn history(sandbox: &Sandbox) {
    sandbox.write("job.sql", "SELECT 1;");
    time(sandbox, &["run", "job.sql"], 0);
    let filler = Connection::open(sandbox.home().join("registry.db")).unwrap();
    let count = |rows| {
        format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {rows})")
    };
    let columns = "name, subsystem, state, lock, bell, pid, params, counts_at, created_at, started_at, heartbeat_at, finished_at";
    filler
        .execute_batch(&format!(
            "{} INSERT INTO runs ({columns}) SELECT {columns} FROM n, runs",
            count(100_000)
        ))
        .unwrap();
    let job = Job::new();
    let run = Run::named("job").begin(&Registry::at(sandbox.home()), &job).unwrap();
    let lines = "SELECT ?, i + 1, unixepoch() * 1000, 'info', NULL, 'loaded batch ' || i FROM n";
    filler
        .execute(&format!("{} INSERT INTO log {lines}", count(1_000_000)), [run.number()])
        .unwrap();
    drop(filler);
    // A registry in use has part of a write-ahead log to read at each open.
    (0..8).for_each(|_| _ = time(sandbox, &["run", "job.sql", "--name", "other"], 0));

    report("status NAME", 50, || time(sandbox, &["status", "job"], 0));
    report("status NAME --json (1,000 runs)", 50, || {
        time(sandbox, &["status", "job", "--json"], 0)
    });
    let db = Connection::open_in_memory().unwrap();
    jobend::sqlite::attach(&db, &job).unwrap();
    let query = |expected: bool| {
        let sql = "SELECT 1 FROM joblog_info('*') WHERE message_id IN ('CPC1206','CPC1126') AND message_type = 'COMPLETION'";
        let started = Instant::now();
        assert_eq!(db.prepare(sql).unwrap().exists([]).unwrap(), expected);
        started.elapsed()
    };
    report("the job log query, with no end pending", 500, || query(false));
    job.request_end(Mode::Controlled);
    report("the job log query, with an end pending", 500, || query(true));
}

fn idle(sandbox: &Sandbox) {
    sandbox.write("anchor.sql", "SELECT job_sleep('1h');");
    sandbox.write("idle.sql", IDLE);
    time(sandbox, &["subsystem", "held", "--max-runs", "0"], 0);
    let sleeping = sandbox.start(&["run", "anchor.sql"]);
    until_running(sandbox, 1);
    let jobs = [
        ("in job_sleep()", sleeping),
        ("in wait_for_job()", sandbox.start(&["run", "idle.sql"])),
        (
            "waiting for a slot",
            sandbox.start(&["run", "idle.sql", "--name", "queued", "--subsystem", "held"]),
        ),
    ];
    until_running(sandbox, 2);
    let nanoseconds = |job: &Running| -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap().flatten();
        threads.filter_map(|thread| figure(thread.path().join("schedstat").to_str()?, "")).sum()
    };
    let (before, span) =
        (jobs.each_ref().map(|(_, job)| nanoseconds(job)), Duration::from_secs(31));
    std::thread::sleep(span);
    for ((title, job), before) in jobs.iter().zip(before) {
        println!(
            "CPU of a job {title:45} {:.4}%",
            (nanoseconds(job) - before) / span.as_nanos() as f64 * 100.0
        );
    }
}

const ZONES: [&str; 4] = ["Europe/Berlin", "America/New_York", "Asia/Kolkata", "Asia/Tokyo"];

fn missed(sandbox: &Sandbox) {
    let add = |sandbox: &Sandbox, index: usize, hours: &str| {
        let (name, cron) = (format!("job{index}"), format!("{} {hours} * * *", index % 60));
        time(
            sandbox,
            &[
                "schedule",
                "add",
                &name,
                "--cron",
                &cron,
                "--tz",
                ZONES[index % 4],
                "--since",
                "2020-01-01",
                "--",
                "true",
            ],
            0,
        );
    };
    let daily = Sandbox::new();
    (0..100).for_each(|index| add(&daily, index, "3"));
    report("missed --json, a week of 100 daily schedules", 30, || {
        time(&daily, &["missed", "--json", "--from", "2024-03-25", "--to", "2024-04-01"], 1)
    });

    (0..1000).for_each(|index| add(sandbox, index, "*"));
    let mut per_slot = 0.0;
    for (title, to) in [("month", "2023-02-01"), ("year", "2024-01-01")] {
        let (mut command, started) = (
            sandbox.jobend(&[
                "missed",
                "--json",
                "--tz",
                "UTC",
                "--from",
                "2023-01-01",
                "--to",
                to,
            ]),
            Instant::now(),
        );
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let (mut pipe, mut buffer) = (child.stdout.take().unwrap(), vec![0; 1 << 16]);
        let (mut slots, mut peak, mut reads) = (0, 0.0, 0);
        while let length @ 1.. = pipe.read(&mut buffer).unwrap() {
            slots += memchr::memchr_iter(b'}', &buffer[..length]).count();
            reads += 1;
            if reads % 256 == 0 {
                peak = figure(&format!("/proc/{}/status", child.id()), "VmHWM:").unwrap_or(peak);
            }
        }
        assert_eq!(child.wait().unwrap().code(), Some(1));
        let seconds = started.elapsed().as_secs_f64();
        per_slot = seconds / slots as f64;
        println!(
            "missed --json, a {title} of 1,000 hourly schedules: {slots} slots, {seconds:.2} s, peak {:.1} MiB",
            peak / 1024.0
        );
    }
    croniter(per_slot);
}

/// The whole thousand would take minutes, so it lists the first twenty schedules.
fn croniter(our_seconds_per_slot: f64) {
    let program = format!(
        "import time, importlib.metadata as m
from datetime import datetime, timezone
from zoneinfo import ZoneInfo
from croniter import croniter_range
year = [datetime(y, 1, 1, tzinfo=timezone.utc) for y in (2023, 2024)]
start = time.perf_counter()
slots = sum(1 for i in range(20) for _ in croniter_range(*(t.astimezone(ZoneInfo({ZONES:?}[i % 4])) for t in year), f'{{i}} * * * *'))
each = (time.perf_counter() - start) / slots
print(f'croniter {{m.version(\"croniter\")}}: {{slots}} slots at {{each * 1e6:.1f}} us each, {{each / {our_seconds_per_slot:e}:.0f}} times as long')"
    );
    let python = std::env::var("JOBEND_BENCH_PYTHON").unwrap_or("python3".into());
    if !Command::new(python).args(["-c", &program]).status().is_ok_and(|status| status.success()) {
        println!("croniter was not measured");
    }
}
