//! Starting and ending jobs, beside `kill`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jobend::registry::{Registry, State};

use crate::support::process::{Running, Sandbox, wait_until};
use crate::{Times, table, time, until_running};

const ENDLESS: &str = "SELECT count(*) FROM generate_series(1, 1e15) WHERE value % 7 = 9;";
const ASLEEP: &str = "SELECT job_sleep('1h'), check_job_end();";

pub fn run() {
    table(&["", "rounds", "median", "max", "beside it"]);
    let row = |title: &str, ours: Times, peer: &str, theirs: Times| {
        println!(
            "| {title} | {} | {} | {} | `{peer}` {} |",
            ours.0.len(),
            ours.median(),
            ours.max(),
            theirs.median()
        );
    };
    let sandbox = Sandbox::new();
    let script = sandbox.write("one.sql", "SELECT 1;");
    let script = script.to_str().unwrap();
    let bare = || Times::of(50, || time(&sandbox, &["--version"], 0));
    let first = Times::of(50, || time(&Sandbox::new(), &["run", script], 0));
    row("`jobend run` of `SELECT 1`, creating the registry", first, "jobend --version", bare());

    sandbox.write("job.sql", ENDLESS);
    let ours = Times::of(100, || one(&sandbox, |_| sandbox.jobend(&["end", "job"])));
    let theirs = Times::of(100, || one(&sandbox, |pid| kill([pid])));
    row("`jobend end`, until the job has printed its statement's error", ours, "kill", theirs);

    for (count, kind, work, rounds) in [
        (200, "sleeping", ASLEEP, 3),
        (200, "computing", ENDLESS, 5),
        (2000, "sleeping", ASLEEP, 1),
    ] {
        let title = format!("`jobend end --all --wait`, until {count} {kind} jobs have exited");
        let [ours, theirs] =
            [false, true].map(|by_signal| Times::of(rounds, || many(count, work, by_signal)));
        row(&title, ours, "kill", theirs);
    }
}

fn kill(pids: impl IntoIterator<Item = u32>) -> Command {
    let mut kill = Command::new("sh");
    kill.args(["-c", "kill \"$@\"", "sh"]).args(pids.into_iter().map(|pid| pid.to_string()));
    kill
}

/// From just before the asking process starts until the job has printed its statement's error.
fn one(sandbox: &Sandbox, ask: impl Fn(u32) -> Command) -> Duration {
    let mut job = sandbox.jobend(&["run", "job.sql"]).stderr(Stdio::piped()).spawn().unwrap();
    until_running(sandbox, 1);
    let (mut lines, mut ask) = (BufReader::new(job.stderr.take().unwrap()).lines(), ask(job.id()));
    let started = Instant::now();
    let mut asker = ask.stderr(Stdio::null()).spawn().unwrap();
    assert!(lines.any(|line| line.unwrap().contains("38E00")));
    let took = started.elapsed();
    assert_eq!((asker.wait().unwrap().code(), job.wait().unwrap().code()), (Some(0), Some(75)));
    took
}

/// Until the last of them has exited.
fn many(count: usize, work: &str, by_signal: bool) -> Duration {
    let sandbox = Sandbox::new();
    let registry = Registry::at(sandbox.home());
    sandbox.write("job.sql", format!("SELECT wait_for_file('go');\n-- jobend: step work\n{work}"));
    if work == ASLEEP {
        sandbox.write("go", "");
    }
    let start = |index| sandbox.start(&["run", "job.sql", "--name", &format!("job{index}")]);
    let mut jobs: Vec<Running> = Vec::new();
    while jobs.len() < count {
        jobs.extend((jobs.len()..).take(100).map(start));
        until_running(&sandbox, jobs.len());
    }
    sandbox.write("go", "");
    wait_until("the jobs are at work", || {
        std::thread::sleep(Duration::from_millis(100));
        registry.active_runs().unwrap().iter().all(|run| run.step.as_deref() == Some("work"))
    });
    let mut ask = if by_signal {
        kill(jobs.iter().map(Running::pid))
    } else {
        sandbox.jobend(&["end", "--all", "--wait"])
    };
    let started = Instant::now();
    assert!(ask.output().unwrap().status.success());
    for job in &mut jobs {
        wait_until("the job exits", || job.has_exited());
    }
    let took = started.elapsed();
    jobs.into_iter().for_each(|job| drop(job.wait().exits(75)));
    let runs = registry.runs(None, None, count as u32).unwrap();
    assert!(runs.iter().all(|run| run.state == State::Stopped));
    took
}
