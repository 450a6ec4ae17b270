//! `jobend subsystem`: list subsystems, and set how many runs one takes at once.

use super::listing::{Listing, or_blank};
use super::report::{COMPLETED, Failure};
use crate::registry::{Registry, Subsystem};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this subsystem
    name: Option<String>,
    /// How many runs it takes at once; the rest wait in order. 0 holds them all
    #[arg(long, value_name = "N", requires = "name")]
    max_runs: Option<u32>,
    /// Take any number of runs at once, as a new subsystem does
    #[arg(long, requires = "name", conflicts_with = "max_runs")]
    unlimited: bool,
    /// Print an array of subsystems
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let registry = Registry::from_env()?;
    if let Some(name) = args.name.as_ref().filter(|_| args.unlimited || args.max_runs.is_some()) {
        registry.set_max_runs(name, args.max_runs)?;
    }
    let mut subsystems = registry.subsystems()?;
    if let Some(name) = &args.name {
        subsystems.retain(|subsystem| subsystem.name == *name);
        if subsystems.is_empty() {
            return Err(Failure::failed(format!(
                "the subsystem {name:?} has no run, limit or outage"
            )));
        }
    }
    let mut out = Listing::new();
    if args.json {
        out.json(&subsystems);
    } else {
        out.table(
            ["SUBSYSTEM", "STATE", "MAX RUNS", "RUNNING", "WAITING", "DETAIL"],
            subsystems.into_iter().map(row),
        );
    }
    out.finish(COMPLETED)
}

fn row(subsystem: Subsystem) -> [String; 6] {
    [
        subsystem.name,
        if subsystem.ended { "ended" } else { "started" }.into(),
        subsystem.max_runs.map_or("any".into(), |most| most.to_string()),
        subsystem.running.to_string(),
        subsystem.waiting.to_string(),
        or_blank(subsystem.outage),
    ]
}
