//! `jobend prune`: set how long history is kept, and delete what is older.

use std::time::Duration;

use super::report::{COMPLETED, Failure, parse_duration, say};
use crate::end::duration;
use crate::registry::Registry;

#[derive(clap::Args)]
pub(super) struct Args {
    /// From now on, keep finished runs for this long [at first: 400d]
    #[arg(long, value_name = "D", value_parser = parse_keep)]
    keep: Option<Duration>,
}

/// Whoever types a bare 30 means days, and would lose all history to 30 seconds.
fn parse_keep(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<u32>() {
        Ok(count @ 1..3600) => {
            Err(format!("give a unit: {count}d for days, or {count}s for seconds"))
        }
        _ => parse_duration(text),
    }
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let registry = Registry::from_env()?;
    if let Some(keep) = args.keep {
        registry.set_keep(keep)?;
    }
    let deleted = registry.prune()?;
    say(format!(
        "finished runs are kept for {}; deleted now: {deleted}",
        duration::format(registry.keep()?)
    ));
    Ok(COMPLETED)
}
