//! `jobend log`: one run's log.

use std::io::Write;
use std::time::Duration;

use super::listing::{Listing, local_time, or_blank};
use super::report::{COMPLETED, Failure};
use crate::end::Job;
use crate::registry::{Registry, Which};

/// The end of the run is noticed at once, and new lines within this.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The job, whose newest run is shown
    #[arg(required_unless_present = "run")]
    name: Option<String>,
    /// The run with this number
    #[arg(long, value_name = "NUMBER", conflicts_with = "name")]
    run: Option<i64>,
    /// Keep printing until the run is over
    #[arg(short, long)]
    follow: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let registry = Registry::from_env()?;
    let mut run = registry
        .run(&args.run.map_or_else(|| Which::Job(args.name.unwrap_or_default()), Which::Run))?;
    let (mut out, mut after) = (Listing::new(), 0);
    let is_wait = args.follow && !run.state.is_final();
    let _lending = is_wait.then(|| registry.lend(&Job::new(), run.run));
    while !out.is_closed() {
        let entries = registry.log(run.run, after)?;
        for entry in &entries {
            if args.json {
                out.json(entry);
            } else {
                let id = or_blank(entry.message_id.as_ref().map(|id| format!("{id} ")));
                out.line(format!(
                    "{}  {:7}  {id}{}",
                    local_time(entry.at),
                    entry.level,
                    entry.text
                ));
            }
        }
        match entries.last() {
            Some(last) => after = last.position,
            None if !args.follow || run.state.is_final() => break,
            None => {
                out.write(Write::flush);
                registry.await_change(&run, FOLLOW_INTERVAL)?;
                run = registry.run(&Which::Run(run.run))?;
            }
        }
    }
    out.finish(COMPLETED)
}
