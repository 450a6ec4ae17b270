//! Shows a run on stderr: a bar on a terminal, and a plain line per step anywhere.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::report::{printable, say};
use crate::end::duration;
use crate::script::checkpoint::{Checkpoint, Record};
use crate::script::{Event, Observer, Script, Step};

/// In a script with more steps than this, only the named ones get a line.
const MOST_LINES: usize = 1000;
const MOST_LISTED: usize = 8;
const MOST_AMONG_NAMES: usize = 2;
const BAR_LENGTH: u64 = 10_000;

pub(super) struct Progress {
    is_quiet: bool,
    is_terminal: bool,
    names_only: bool,
    names: HashSet<Box<str>>,
    label: String,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(script: &Script, is_quiet: bool) -> Self {
        let is_terminal = std::io::stderr().is_terminal();
        Self {
            is_quiet,
            is_terminal,
            names_only: script.steps.len() > MOST_LINES,
            names: script.steps.iter().filter_map(|step| step.name.clone()).collect(),
            label: String::new(),
            bar: None,
        }
    }

    /// A query shows itself by its result.
    fn shows(&self, step: &Step) -> bool {
        step.name.is_some() || (step.writes && !self.names_only)
    }

    fn describe(&self, record: &Record) -> (String, bool) {
        match record.chunk {
            Some(_) => (format!("{} of {}", count_rows(record.rows), record.label), true),
            None => (record.label.clone(), self.names.contains(record.label.as_str())),
        }
    }

    fn advance(&mut self, rows: u64, fraction: Option<f64>) {
        let bar = self.bar.get_or_insert_with(|| {
            let template = if fraction.is_some() {
                "{prefix} {bar:30} {percent}%  {msg}, {eta} left"
            } else {
                "{prefix}  {msg}"
            };
            let start = (fraction.unwrap_or(0.0) * BAR_LENGTH as f64) as u64;
            let bar = ProgressBar::with_draw_target(Some(BAR_LENGTH), ProgressDrawTarget::stderr())
                .with_style(
                    ProgressStyle::with_template(template)
                        .unwrap_or_else(|_| ProgressStyle::default_bar()),
                )
                .with_prefix(printable(&self.label))
                .with_position(start);
            bar.reset_eta();
            bar
        });
        bar.set_message(count_rows(rows));
        bar.set_position((fraction.unwrap_or(0.0) * BAR_LENGTH as f64) as u64);
    }
}

impl Observer for Progress {
    fn notice(&mut self, event: &Event<'_>) {
        if !matches!(
            event,
            Event::Progress { .. } | Event::Committing { .. } | Event::Committed { .. }
        ) {
            self.bar.take().inspect(|bar| bar.finish_and_clear());
        }
        match event {
            Event::Warning(warning) => say(warning),
            Event::AlreadyFinished(header) => say(format!(
                "{} has finished already, so there is nothing to do",
                header.describe()
            )),
            Event::Abandoned(Checkpoint { header, records }) => {
                say(format!(
                    "abandoned {}; these steps had committed, and stay: {}",
                    header.describe(),
                    list(
                        records.iter().filter(|record| record.is_work).map(|it| self.describe(it))
                    )
                ));
            }
            Event::Resuming(Checkpoint { header, .. }) if header.finished => say(format!(
                "{} was cut off after its last step had committed, so there is nothing to do; \
                 the next run starts afresh",
                header.describe()
            )),
            Event::Resuming(Checkpoint { header, records }) => {
                let done = list(
                    records.iter().filter(|record| record.is_work).map(|it| self.describe(it)),
                );
                say(format!(
                    "resuming {}, and making no new one; done already: {done}",
                    header.describe()
                ));
                let mut printed = records.iter().filter(|record| record.files.printed).peekable();
                if printed.peek().is_some() {
                    say(format!(
                        "the results that the earlier run printed are not printed again: {}",
                        list(printed.map(|it| self.describe(it)))
                    ));
                }
            }
            _ if self.is_quiet => {}
            Event::Rebuilding => say("rebuilding the TEMP tables of the unfinished run"),
            Event::StepStarted(step) if self.is_terminal => {
                self.label = format!("step {}", step.label())
            }
            Event::Progress { rows, fraction } if self.is_terminal => {
                self.advance(*rows, *fraction)
            }
            Event::StepDone { step, rows, took } if self.shows(step) => {
                let took = duration::format(Duration::from_millis(took.as_millis() as u64));
                let rows =
                    if *rows > 0 { format!("{} ", count_rows(*rows)) } else { "done ".into() };
                say(format!("step {}: {rows}in {took}", step.label()));
            }
            Event::Left { done, left, resumable: true } => {
                let labels = |steps: &[Step]| {
                    list(
                        steps
                            .iter()
                            .filter(|step| step.is_work())
                            .map(|it| (it.label(), it.name.is_some())),
                    )
                };
                say(format!(
                    "done: {}; left: {}; the same command resumes",
                    labels(done),
                    labels(left)
                ));
            }
            _ => {}
        }
    }
}

fn count_rows(rows: u64) -> String {
    format!("{} row{}", HumanCount(rows), if rows == 1 { "" } else { "s" })
}

/// Takes each step's label, and whether it is a name. In a long list only the names are worth reading.
fn list(steps: impl Iterator<Item = (String, bool)>) -> String {
    let steps: Vec<_> = steps.collect();
    let unnamed = steps.iter().filter(|(_, is_named)| !is_named).count();
    let (count, names_only) = (steps.len(), unnamed > MOST_AMONG_NAMES && unnamed < steps.len());
    let shown = steps.into_iter().filter(|(_, is_named)| *is_named || !names_only);
    let listed: Vec<String> = shown.map(|(label, _)| label).take(MOST_LISTED).collect();
    match count - listed.len() {
        _ if listed.is_empty() => "no whole step".into(),
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}
