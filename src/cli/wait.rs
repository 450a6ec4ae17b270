//! `jobend wait`: block until runs are over, and exit as they did.

use std::time::{Duration, Instant};

use super::listing::Listing;
use super::report::{COMPLETED, ENDED, FAILED, Failure, parse_duration, say};
use super::status::detail;
use crate::end::Job;
use crate::registry::{Registry, RunRecord, Which};

/// As timeout(1) has it.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The jobs, each of which stands for its newest run
    #[arg(required_unless_present = "run", value_name = "NAME")]
    names: Vec<String>,
    /// The run with this number; may be repeated
    #[arg(long, value_name = "NUMBER")]
    run: Vec<i64>,
    /// Give up after this long, with exit code 124
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print the runs as an array
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let (registry, start) = (Registry::from_env()?, Instant::now());
    let (named, active) = (args.names.len(), registry.active_runs()?);
    let wanted = args.names.into_iter().map(Which::Job).chain(args.run.into_iter().map(Which::Run));
    // All are pinned down first, so that a job's next run is not taken for the one meant.
    let mut runs = wanted.map(|which| registry.run(&which)).collect::<Result<Vec<_>, _>>()?;
    // One name may be at work on several databases.
    let is_twin = |other: &RunRecord| {
        runs[..named].iter().any(|run| run.name == other.name)
            && runs.iter().all(|run| run.run != other.run)
    };
    let twins: Vec<RunRecord> = active.into_iter().filter(is_twin).collect();
    runs.extend(twins);
    // Whichever is waited for first, a later one may be what it needs.
    let unfinished = runs.iter().filter(|run| !run.state.is_final()).skip(1);
    let _lendings: Vec<_> = unfinished.map(|run| registry.lend(&Job::new(), run.run)).collect();
    for run in runs.iter_mut().filter(|run| !run.state.is_final()) {
        *run = registry
            .wait(run.run, args.timeout.map(|timeout| timeout.saturating_sub(start.elapsed())))?;
    }
    let mut out = Listing::new();
    if args.json {
        out.json(&runs);
    } else {
        runs.iter().for_each(|run| {
            say(format!("run {} of {:?} is {}: {}", run.run, run.name, run.state, detail(run))
                .trim_end_matches([':', ' ']))
        });
    }
    // The first failure outranks a stop, and a stop outranks success.
    let codes = || runs.iter().map(exit_code).filter(|&code| code != COMPLETED);
    out.finish(codes().find(|&code| code != ENDED).or(codes().next()).unwrap_or(COMPLETED))
}

fn exit_code(run: &RunRecord) -> u8 {
    if run.state.is_final() { run.exit_code.unwrap_or(FAILED) } else { TIMED_OUT }
}
