//! `jobend catch-up`: run the missed slots, oldest first.
//!
//! Each slot is run as `jobend exec --name JOB --key SLOT` would run it, so the registry has the
//! outcome whatever the command is. A `jobend run` of the same name inside joins that run.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;

use super::job_args::{JobArgs, SLOT_VARIABLE};
use super::listing::Listing;
use super::missed::Window;
use super::report::{COMPLETED, ENDED, Failure, REFUSED, say};
use super::{exec, job_of};
use crate::end::duration;
use crate::registry::{Moment, Registry, RunRecord, Which};
use crate::schedule::{self, Cause, Slot, Version};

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
    /// Also run the slots from before any launch of a bare command had registered
    #[arg(long)]
    unseen: bool,
    /// List what would run, and run nothing
    #[arg(long)]
    dry_run: bool,
}

struct Missed {
    slot: Slot,
    /// The job's schedule as it is now, since a corrected command is the one to run.
    present: Arc<Version>,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let registry = Registry::from_env()?;
    let mut slots = plan(&registry, &args)?;
    let mut code = COMPLETED;
    if !args.unseen && leave_unseen(&registry, &mut slots)? {
        code = REFUSED;
    } else if slots.is_empty() {
        say("there is nothing to catch up");
    }
    if args.dry_run {
        let mut out = Listing::new();
        let row = |Missed { slot, present }: &Missed| {
            [
                slot.version.name.clone(),
                slot.due.local().to_string(),
                slot.cause.to_string(),
                present.schedule.command.join(" "),
            ]
        };
        out.table(["JOB", "KEY", "CAUSE", "COMMAND"], slots.iter().map(row));
        return out.finish(code);
    }
    let process = JobArgs::default().take_over_process()?;
    let usual_grace = process
        .job
        .config("grace")
        .and_then(|text| duration::parse(&text))
        .map_err(Failure::failed)?;
    let mut held_up = BTreeSet::new();
    for Missed { slot, present } in &slots {
        let (name, key, schedule) =
            (&slot.version.name, slot.due.local().to_string(), &present.schedule);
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
            key: unfinished(&registry, slot).is_none_or(|run| run.key.is_some()).then_some(key),
            slot: Some(slot.due.at),
            subsystem: Some(schedule::subsystem_of(&registry, present)?),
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

/// Takes out the slots that may have run without a trace, and says whether there were any.
///
/// Until some launch of the job has registered, cron may be running a bare command just as the
/// schedule gives it. Slots from before the schedule was added are missed on the user's own word.
fn leave_unseen(registry: &Registry, slots: &mut Vec<Missed>) -> Result<bool, Failure> {
    let (mut blind_times, mut left) = (BTreeMap::new(), BTreeMap::<String, usize>::new());
    for Missed { slot: Slot { version, .. }, .. } in slots.iter() {
        if let Entry::Vacant(entry) = blind_times.entry(Arc::as_ptr(version)) {
            let until = match job_of(&version.schedule.command) {
                Some(_) => Moment::MIN,
                None => schedule::first_seen(registry, &version.name)?.unwrap_or(Moment::MAX),
            };
            entry.insert(version.added_at..until);
        }
    }
    slots.retain(|Missed { slot, .. }| {
        let unseen = slot.cause == Cause::NeverLaunched
            && blind_times[&Arc::as_ptr(&slot.version)].contains(&slot.due.at);
        if unseen {
            *left.entry(slot.version.name.clone()).or_default() += 1;
        }
        !unseen
    });
    for (name, count) in &left {
        say(format!(
            "slots of {name:?} that are left, since they may have run before any launch registered: {count}. \
             Launch it as `jobend exec --name {name:?} --key scheduled -- COMMAND`, and pass --unseen if they did not run"
        ));
    }
    Ok(!left.is_empty())
}

fn plan(registry: &Registry, args: &Args) -> Result<Vec<Missed>, Failure> {
    let in_force: Vec<Arc<Version>> =
        schedule::in_force(registry)?.into_iter().map(Arc::new).collect();
    let most = if args.window.from.is_some() || args.dry_run { MOST_SLOTS } else { MOST_UNASKED };
    let (mut slots, mut undecided) = (Vec::<Missed>::new(), BTreeSet::new());
    for slot in args.window.report(registry)? {
        let slot = slot?;
        // A removed job stays removed.
        let Ok(current) = in_force.binary_search_by(|version| version.name.cmp(&slot.version.name))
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
            slots.pop_if(|earlier| earlier.present.name == slot.version.name);
        }
        if slot.cause.is_missed() {
            slots.push(Missed { slot, present: Arc::clone(&in_force[current]) });
        }
        if slots.len() > most {
            return Err(Failure::refused(format!(
                "more than {most} slots are missed: choose some with --since, --from and --to, or --latest"
            )));
        }
    }
    // An unfinished checkpoint bars every other key, so it goes first.
    slots.sort_by_cached_key(|Missed { slot, .. }| {
        (unfinished(registry, slot).is_none(), slot.due.at)
    });
    Ok(slots)
}
