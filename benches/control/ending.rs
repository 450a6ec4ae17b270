//! Starting and ending jobs, beside `kill`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jobend::registry::{Registry, RunRecord, State};

use crate::support::process::{Running, Sandbox, wait_until};
use crate::{Times, table, time, until_running, until_runs};

const ENDLESS: &str = "SELECT count(*) FROM generate_series(1, 1e15) WHERE value % 7 = 9;";
const ASLEEP: &str = "SELECT job_sleep('1h'), check_job_end();";

const HEADER: [&str; 5] = ["", "rounds", "median", "max", "beside it"];

pub fn run() {
    table(&HEADER);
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

    end_all(20, "sleeping", ASLEEP, 5);
    end_all(200, "sleeping", ASLEEP, 5);
    end_all(200, "computing", ENDLESS, 5);
    drain(20);
    drain(200);
}

pub fn crowd() {
    table(&HEADER);
    drain(1000);
}

fn row(title: &str, ours: Times, peer: &str, theirs: Times) {
    let (rounds, median, max) = (ours.0.len(), ours.median(), ours.max());
    println!("| {title} | {rounds} | {median} | {max} | `{peer}` {} |", theirs.median());
}

fn end_all(count: usize, kind: &str, work: &str, rounds: usize) {
    let title = format!("`jobend end --all --wait`, until {count} {kind} jobs have exited");
    let ours = Times::of(rounds, || many(count, work, false));
    row(&title, ours, "kill", Times::of(rounds.min(3), || many(count, work, true)));
}

fn drain(count: usize) {
    let title = format!("a queue of {count} runs of `SELECT 1`, through 4 slots");
    row(&title, Times::of(1, || queue(count)), "xargs -P 4", Times::of(1, || no_queue(count)));
}

/// From the moment that the subsystem takes runs until the last has exited.
fn queue(count: usize) -> Duration {
    let sandbox = Sandbox::new();
    sandbox.write("job.sql", "SELECT 1;");
    time(&sandbox, &["subsystem", "default", "--max-runs", "0"], 0);
    let jobs = start_all(&sandbox, count, |run| run.state == State::Waiting);
    let started = Instant::now();
    time(&sandbox, &["subsystem", "default", "--max-runs", "4"], 0);
    jobs.into_iter().for_each(|job| drop(job.wait().exits(0)));
    started.elapsed()
}

fn no_queue(count: usize) -> Duration {
    let sandbox = Sandbox::new();
    sandbox.write("job.sql", "SELECT 1;");
    let launch = format!("seq {count} | xargs -P 4 -n 1 \"$0\" run job.sql --name");
    let started = Instant::now();
    assert!(
        sandbox
            .command("sh")
            .args(["-c", &launch, env!("CARGO_BIN_EXE_jobend")])
            .output()
            .unwrap()
            .status
            .success()
    );
    started.elapsed()
}

fn start_all(sandbox: &Sandbox, count: usize, is_ready: fn(&RunRecord) -> bool) -> Vec<Running> {
    let start = |index| sandbox.start(&["run", "job.sql", "--name", &format!("job{index}")]);
    let jobs = (0..count).map(start).collect();
    until_runs(sandbox, count, is_ready);
    jobs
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
    let mut jobs = start_all(&sandbox, count, |run| run.step.is_some());
    sandbox.write("go", "");
    until_runs(&sandbox, count, |run| run.step.as_deref() == Some("work"));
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
