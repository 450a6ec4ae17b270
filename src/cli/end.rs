//! `jobend end`: ask a job, a subsystem or everything to end.

use std::time::Duration;

use super::report::{COMPLETED, Failure, parse_duration, say};
use crate::end::{Job, Mode, duration};
use crate::registry::{Registry, RunRecord, State, Target, Which};

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub(super) struct Args {
    /// The job
    #[arg(group = "target")]
    name: Option<String>,
    /// The run with this number
    #[arg(long, value_name = "NUMBER", group = "target")]
    run: Option<i64>,
    /// Every run in this subsystem, which then admits none until `jobend start`
    #[arg(long, value_name = "NAME", group = "target")]
    subsystem: Option<String>,
    /// Every run and every subsystem
    #[arg(long, group = "target")]
    all: bool,
    /// quiesce lets the work in hand finish, controlled stops it, and immediate skips clean-up too
    #[arg(long, default_value_t, value_parser = |text: &str| text.parse::<Mode>().map_err(|error| error.message))]
    mode: Mode,
    /// The time until the end becomes immediate [default: 30s, or 1h to quiesce a subsystem or all]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Return only when the runs are over or suspended
    #[arg(long)]
    wait: bool,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let registry = Registry::from_env()?;
    let target = args
        .name
        .map(Target::Job)
        .or(args.run.map(Target::Run))
        .or(args.subsystem.map(Target::Subsystem))
        .unwrap_or(Target::All);
    let runs = registry.end(&target, args.mode, args.delay, args.reason.as_deref())?;
    let asked = match &runs[..] {
        [] => "no run to end".into(),
        [run] => format!("{} end requested of run {} of {:?}", args.mode, run.run, run.name),
        runs => format!("{} end requested of {} runs", args.mode, runs.len()),
    };
    let outage = matches!(target, Target::Subsystem(_) | Target::All);
    let is_over = |which| {
        registry
            .run(&which)
            .map(|run| format!("{asked}: run {} of {:?} is {}", run.run, run.name, run.state))
    };
    say(match target {
        Target::Job(name) if runs.is_empty() => is_over(Which::Job(name))?,
        Target::Run(run) if runs.is_empty() => is_over(Which::Run(run))?,
        Target::Subsystem(name) => format!("subsystem {name:?} is ended; {asked}"),
        Target::All => format!("everything is ended; {asked}"),
        _ => asked.clone(),
    });
    if outage && runs.is_empty() {
        let others = registry.active_runs()?;
        if !others.is_empty() {
            say(format!(
                "runs that stay, suspended or in other subsystems: {}; `jobend status` lists them",
                others.len()
            ));
        }
    }
    if args.wait {
        await_all(&registry, &runs, outage)?;
    }
    Ok(COMPLETED)
}

/// `runs` is in the order of their numbers.
fn await_all(registry: &Registry, runs: &[RunRecord], outage: bool) -> Result<(), Failure> {
    // While they are all writing their last words, a look at the database only gets in their way.
    for run in runs {
        registry.await_change(run, duration::LONGEST)?;
    }
    // A persistent run may be suspended and at work again before we look.
    let has_let_go = |run: &RunRecord| {
        run.state.is_final() || outage && (run.state == State::Suspended || run.end_mode.is_none())
    };
    for run in registry.active_runs()? {
        if runs.binary_search_by_key(&run.run, |asked| asked.run).is_ok() {
            registry.wait_until(run.run, None, &Job::new(), || false, has_let_go)?;
        }
    }
    registry.tidy();
    Ok(())
}
