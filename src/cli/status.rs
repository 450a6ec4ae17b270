//! `jobend status`: what is running, and how earlier runs ended.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;

use super::listing::{Listing, local_time, or_blank};
use super::report::{COMPLETED, Failure, say};
use crate::end::duration;
use crate::registry::{Moment, Registry, RunRecord, StepRecord, Which};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only this job, with the details of its newest run
    name: Option<String>,
    /// Only the run with this number
    #[arg(long, value_name = "NUMBER", conflicts_with = "name")]
    run: Option<i64>,
    /// How many runs to list, beside those that are not over [default: 20, or 1000 with --json]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Print an array of runs, newest first
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Detailed<'a> {
    #[serde(flatten)]
    run: &'a RunRecord,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Vec<StepRecord>>,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let registry = Registry::from_env()?;
    let runs = match args.run {
        Some(number) => vec![registry.run(&Which::Run(number))?],
        None => recent(
            &registry,
            args.name.as_deref(),
            args.limit.unwrap_or(if args.json { 1000 } else { 20 }),
        )?,
    };
    let focus = runs.first().filter(|_| args.name.is_some() || args.run.is_some());
    let mut steps = focus.map(|run| registry.steps(run)).transpose()?;
    let mut out = Listing::new();
    if args.json {
        out.json(&runs.iter().map(|run| Detailed { run, steps: steps.take() }).collect::<Vec<_>>());
        return out.finish(COMPLETED);
    }
    match args.name {
        Some(name) if runs.is_empty() => {
            return Err(Failure::failed(format!("there is no {}", Which::Job(name))));
        }
        Some(_) => {}
        None => {
            // Every subsystem gives the same words for an end of everything.
            let outages =
                registry.subsystems()?.into_iter().filter_map(|subsystem| subsystem.outage);
            BTreeSet::from_iter(outages).into_iter().for_each(|outage| out.line(outage));
        }
    }
    if runs.is_empty() {
        say("no job has run yet");
    }
    out.table(
        ["RUN", "JOB", "KEY", "SUBSYSTEM", "STATE", "LAUNCHED", "TIME", "ROWS", "DETAIL"],
        runs.iter().map(summary),
    );
    if let Some((run, steps)) = focus.zip(steps) {
        details(&mut out, &registry, run, &steps);
    }
    out.finish(COMPLETED)
}

fn recent(registry: &Registry, name: Option<&str>, limit: u32) -> Result<Vec<RunRecord>, Failure> {
    let mut runs = registry.runs(name, None, limit.saturating_add(1))?;
    if runs.len() > limit as usize
        && let Some(cut) = runs.pop()
    {
        say(format!("older runs are left out; --limit lists more than {limit}"));
        let older = registry.active_runs()?.into_iter().filter(|run| run.run <= cut.run);
        runs.extend(older.filter(|run| name.is_none_or(|name| name == run.name)));
    }
    Ok(runs)
}

fn summary(run: &RunRecord) -> [String; 9] {
    [
        run.run.to_string(),
        run.name.clone(),
        or_blank(run.key.as_ref()),
        run.subsystem.clone(),
        run.state.to_string(),
        local_time(run.created_at),
        or_blank(run.started_at.map(|start| elapsed(start, run.finished_at))),
        run.rows.to_string(),
        detail(run),
    ]
}

/// The one thing that an operator wants to know next.
pub(super) fn detail(run: &RunRecord) -> String {
    use crate::registry::State::{Completed, Ending, Running, Stopped, Waiting};
    match (run.state, &run.waiting_for, &run.ended_by) {
        (Waiting, Some(what), _) => format!("for {what}"),
        (_, Some(why), _) => why.clone(),
        (Ending | Stopped, _, Some(by)) => {
            format!("by {by}{}", or_blank(run.end_note.as_ref().map(|note| format!(": {note}"))))
        }
        (Running, ..) => or_blank(run.step.as_ref()),
        (Completed, ..) => String::new(),
        _ => or_blank(run.message.as_ref()),
    }
}

fn details(out: &mut Listing, registry: &Registry, run: &RunRecord, steps: &[StepRecord]) {
    out.line("");
    out.line(format!(
        "run {}: pid {}, last heard from {} ago",
        run.run,
        run.pid,
        elapsed(run.heartbeat_at, None)
    ));
    let output = Some(registry.output_of(run.run)).filter(|path| path.exists());
    let facts = [
        ("database", run.database.clone()),
        ("started by run", run.parent.map(|parent| parent.to_string())),
        (
            "end",
            run.end_mode
                .as_ref()
                .map(|mode| format!("{mode} ({})", or_blank(run.end_reason.as_ref()))),
        ),
        ("SQLSTATE", run.sqlstate.clone()),
        ("warnings", (run.warnings > 0).then(|| run.warnings.to_string())),
        ("exit code", run.exit_code.map(|code| code.to_string())),
        ("output", output.map(|path| path.display().to_string())),
    ];
    facts
        .into_iter()
        .filter_map(|(label, value)| Some(format!("  {label}: {}", value?)))
        .for_each(|line| out.line(line));
    run.params.iter().for_each(|(name, value)| out.line(format!("  param {name}: {value}")));
    run.info.iter().for_each(|(key, value)| out.line(format!("  {key}: {value}")));
    if !steps.is_empty() {
        out.line("");
    }
    let row = |step: &StepRecord| {
        let time = elapsed(step.started_at, step.finished_at.or(run.finished_at));
        [
            step.name.clone(),
            step.state.to_string(),
            time,
            step.rows.to_string(),
            or_blank(step.sqlstate.as_ref()),
        ]
    };
    out.table(["STEP", "STATE", "TIME", "ROWS", "SQLSTATE"], steps.iter().map(row));
}

fn elapsed(start: Moment, end: Option<Moment>) -> String {
    let span = end.unwrap_or_else(Moment::now).since(start);
    duration::format(if span.as_secs() > 0 { Duration::from_secs(span.as_secs()) } else { span })
}
