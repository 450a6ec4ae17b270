//! Follows a script's run: into the job's journal, and against its limits.

use std::sync::Arc;

use super::launch::Context;
use super::progress::Progress;
use crate::end::{Reason, Request};
use crate::registry::journal::Journal;
use crate::registry::{Level, State};
use crate::script::{Event, Kind, Observer, Script};

/// What a run has done, over all its attempts.
#[derive(Default)]
pub(super) struct Tally {
    /// Whether it has got as far as its checkpoint.
    pub has_begun: bool,
    rows: u64,
    has_committed: bool,
    has_finished_a_pass: bool,
}

pub(super) struct Recorder<'a> {
    context: &'a Context<'a>,
    journal: Arc<Journal>,
    progress: Progress,
    tally: &'a mut Tally,
    last_step: usize,
    /// Whether the step in hand counts as one, which a line such as `.mode csv` does not.
    is_work: bool,
    /// Whether a resume would commit in smaller pieces.
    sizes_its_chunks: bool,
    /// Whether the rows that were to be committed are over the limit by themselves.
    is_too_big: Option<bool>,
    is_resumable: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(
        context: &'a Context<'a>,
        script: &Script,
        tally: &'a mut Tally,
        progress: Progress,
    ) -> Self {
        Self {
            context,
            journal: Journal::of(context.process.job),
            progress,
            tally,
            last_step: script.steps.len(),
            is_work: false,
            sizes_its_chunks: false,
            is_too_big: None,
            is_resumable: true,
        }
    }

    /// Why the limit that stopped the run would stop each resume in the same place, if it would.
    pub fn hopeless_limit(&self, repeats: bool) -> Option<String> {
        let end = self.context.process.job.end()?;
        let is_own_limit = match end.reason {
            Reason::RowLimit | Reason::WarningLimit => true,
            // One with a note is Slurm's, and the next allocation may be longer.
            Reason::TimeLimit => end.note.is_none(),
            _ => false,
        };
        // If the row limit did not strike at a commit, it struck inside one statement.
        let is_too_big = end.reason == Reason::RowLimit
            && self.is_too_big != Some(false)
            && !self.sizes_its_chunks;
        let has_advanced = self.tally.has_committed && self.is_resumable
            || repeats && self.tally.has_finished_a_pass;
        let cause = if self.is_resumable || is_too_big {
            "one step is over it"
        } else {
            "the script has no checkpoint, and starts afresh"
        };
        (is_own_limit && (is_too_big || !has_advanced))
            .then(|| format!("no resume can get past the {}: {cause}", end.reason))
    }

    fn check_rows(&mut self, uncommitted: u64) {
        let over = |&most: &u64| self.tally.rows.saturating_add(uncommitted) > most;
        if let Some(most) = self.context.process.limits.rows.filter(over) {
            self.is_too_big = Some(uncommitted > most);
            let note = Some(format!("more than {most} rows"));
            self.context.process.job.request_end(Request { note, ..Reason::RowLimit.into() });
        }
    }
}

impl Observer for Recorder<'_> {
    fn notice(&mut self, event: &Event<'_>) {
        self.progress.notice(event);
        if matches!(event, Event::Rebuilding) {
            // The resume may yet be refused.
            return;
        }
        let (journal, context) = (&self.journal, self.context);
        let had_begun = std::mem::replace(&mut self.tally.has_begun, true);
        match *event {
            Event::AlreadyFinished(header) => {
                journal.remark(Level::Info, &format!("{} has finished already", header.describe()))
            }
            Event::Abandoned(earlier) => {
                journal.remark(Level::Info, &format!("abandoned {}", earlier.header.describe()))
            }
            Event::Resuming(earlier)
                if !had_begun && !super::job_args::is_catching_up(&context.launch.name) =>
            {
                journal.remark(Level::Info, &format!("resuming {}", earlier.header.describe()));
                context
                    .run
                    .iter()
                    .zip(earlier.header.run)
                    .for_each(|(run, first)| run.note_resume(first as i64));
            }
            Event::StepStarted(step) => {
                self.is_work = step.is_work() || step.name.is_some();
                self.sizes_its_chunks = step.sizes_its_chunks();
                if self.is_work {
                    journal.begin_step(|| step.label());
                    step.name.iter().for_each(|name| context.show(&format!("step {name}")));
                }
            }
            Event::Committing { rows } => self.check_rows(rows),
            Event::Committed { rows } => {
                self.tally.rows += rows;
                self.tally.has_committed |= self.is_work;
                if rows > 0 {
                    journal.advance_step(rows, State::Running, None);
                }
            }
            Event::StepDone { step, .. } => {
                journal.advance_step(0, State::Completed, None);
                if step.number == self.last_step {
                    self.tally.has_finished_a_pass = true;
                    journal.rewind_steps();
                }
            }
            Event::StepUndone { error } => {
                let state =
                    if error.kind == Kind::Stopped { State::Stopped } else { State::Failed };
                journal.advance_step(0, state, error.state);
            }
            Event::Warning(warning) => {
                journal.log(context.process.job, Level::Warning, &warning.to_string())
            }
            Event::Left { resumable, .. } => self.is_resumable = resumable,
            _ => {}
        }
    }
}
