//! `jobend catch-up`: run the missed slots, oldest first.
//!
//! Each slot is run as `jobend exec --name JOB --key SLOT` would run it, so the registry has the
//! outcome whatever the command is. A `jobend run` of the same name inside joins that run.

use std::collections::BTreeSet;
use std::process::Command;

use super::exec;
use super::job_args::{JobArgs, SLOT_VARIABLE, job_of};
use super::listing::Listing;
use super::missed::Window;
use super::report::{COMPLETED, ENDED, Failure, say};
use crate::end::duration;
use crate::registry::{Registry, RunRecord, Which};
use crate::schedule::{self, Cause, Slot};

/// More than this is more likely a backdated schedule than a plan.
const MOST_UNASKED: usize = 1000;
const MOST_SLOTS: usize = 1_000_000;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    window: Window,
    /// Only each job's last missed slot, and only if no later one has run
    #[arg(long)]
    latest: bool,
    /// List what would run, and run nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let registry = Registry::from_env()?;
    let slots = plan(&registry, &args)?;
    if slots.is_empty() {
        say("there is nothing to catch up");
    }
    if args.dry_run {
        let mut out = Listing::new();
        let row = |slot: &Slot| {
            [
                slot.version.name.clone(),
                slot.due.local().to_string(),
                slot.cause.to_string(),
                slot.version.schedule.command.join(" "),
            ]
        };
        out.table(["JOB", "KEY", "CAUSE", "COMMAND"], slots.iter().map(row));
        return out.finish(COMPLETED);
    }
    let process = JobArgs::default().take_over_process()?;
    let usual_grace = process
        .job
        .config("grace")
        .and_then(|text| duration::parse(&text))
        .map_err(Failure::failed)?;
    let (mut code, mut held_up) = (COMPLETED, BTreeSet::new());
    for slot in &slots {
        let (name, key, schedule) =
            (&slot.version.name, slot.due.local().to_string(), &slot.version.schedule);
        let Some((program, arguments)) =
            schedule.command.split_first().filter(|_| !held_up.contains(name))
        else {
            continue;
        };
        if process.job.is_ending() {
            say("ended with slots left; the same command goes on from here");
            return Ok(ENDED);
        }
        say(format!("catching up {name:?} for {key}"));
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&schedule.directory).env(SLOT_VARIABLE, &key);
        let job = JobArgs {
            // A checkpoint that has no key can only be finished with none.
            key: Some(key)
                .filter(|_| unfinished(&registry, slot).is_none_or(|run| run.key.is_some())),
            slot: Some(slot.due.at),
            subsystem: Some(schedule::subsystem_of(&registry, &slot.version)?),
            ..JobArgs::default()
        };
        let grace = job_of(&schedule.command).and_then(|(_, job)| job.grace);
        process.job.set_grace(grace.unwrap_or(usual_grace));
        let outcome = exec::run(&process, &job, name, command).unwrap_or_else(Failure::report);
        if outcome != COMPLETED {
            // A later slot may build on this one.
            say(format!("the later slots of {name:?} are left until this one has run"));
            held_up.insert(name);
            code = if code == COMPLETED { outcome } else { code };
        }
    }
    Ok(code)
}

/// The slot's last run, if it got as far as a step and so may have left a checkpoint.
fn unfinished(registry: &Registry, slot: &Slot) -> Option<RunRecord> {
    registry.run(&Which::Run(slot.run?)).ok().filter(|run| run.step.is_some())
}

fn plan(registry: &Registry, args: &Args) -> Result<Vec<Slot>, Failure> {
    let in_force = schedule::schedules(registry)?;
    let most = if args.window.from.is_some() || args.dry_run { MOST_SLOTS } else { MOST_UNASKED };
    let (mut slots, mut undecided) = (Vec::<Slot>::new(), BTreeSet::new());
    for slot in args.window.report(registry)? {
        let mut slot = slot?;
        // A removed job stays removed, and a corrected command is the one to run.
        let Ok(current) =
            in_force.binary_search_by(|(version, _)| version.name.cmp(&slot.version.name))
        else {
            continue;
        };
        if slot.cause == Cause::CalendarRanOut {
            if undecided.insert(current) {
                say(format!(
                    "a calendar of {:?} has run out of dates, so its slots from {} on are left",
                    slot.version.name, slot.due.day
                ));
            }
            continue;
        }
        if args.latest && !matches!(slot.cause, Cause::RuledOut | Cause::Pending) {
            slots.pop_if(|earlier| earlier.version.name == slot.version.name);
        }
        if slot.cause.is_missed() {
            if slot.version.schedule != in_force[current].0.schedule {
                slot.version = in_force[current].0.clone().into();
            }
            slots.push(slot);
        }
        if slots.len() > most {
            return Err(Failure::refused(format!(
                "more than {most} slots are missed: choose some with --since, --from and --to, or --latest"
            )));
        }
    }
    // An unfinished checkpoint bars every other key, so it goes first.
    slots.sort_by_cached_key(|slot| (unfinished(registry, slot).is_none(), slot.due.at));
    Ok(slots)
}
