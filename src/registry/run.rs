//! A run in the hands of its job, from its admission to its last word.

use std::sync::Arc;

use rusqlite::params;

use super::admission::Standing;
use super::journal::Journal;
use super::launch::note_refusal;
use super::link::{Link, MEMBER_STOPPED, Role, Route};
use super::store::value;
use super::{Error, Launch, Level, Moment, Result, State};
use crate::end::SqlState;
use crate::end::exit::ENDED;

/// How a run ended.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub state: State,
    pub exit_code: u8,
    pub sqlstate: Option<SqlState>,
    pub message: Option<String>,
}

impl Ending {
    pub(crate) fn of_code(exit_code: u8) -> Self {
        let state = match exit_code {
            0 => State::Completed,
            ENDED => State::Stopped,
            _ => State::Failed,
        };
        Self {
            state,
            exit_code,
            sqlstate: (state == State::Stopped).then_some(SqlState::JOB_ENDED),
            message: None,
        }
    }

    pub(super) fn of_state(state: State) -> Result<Self> {
        match state {
            State::Completed => Ok(Self::of_code(0)),
            State::Stopped => Ok(Self::of_code(ENDED)),
            State::Failed => Ok(Self::of_code(1)),
            other => Err(Error::Invalid(format!(
                "a run finishes as completed, stopped or failed, not as {other}"
            ))),
        }
    }
}

/// A job's entry in the registry, which operators can see and end.
///
/// Dropping it unfinished records the run as stopped if an end is pending, and else as failed.
pub struct Run {
    launch: Launch,
    pub(super) link: Arc<Link>,
    /// Where it stood when it registered, until `admit` has seen that.
    standing: Option<Standing>,
}

impl Run {
    /// Describes a run of the job `name`.
    pub fn named(name: impl Into<String>) -> Launch {
        Launch::new(name.into())
    }

    pub(super) fn start(launch: Launch, link: Link, standing: Option<Standing>) -> Result<Self> {
        let link = link.start()?;
        let journal = Journal::of(&link.job);
        let weak = Arc::downgrade(&journal);
        journal.exit_hook.get_or_init(|| {
            link.job.before_exit(move || {
                if let Some(link) = weak.upgrade().and_then(|journal| journal.link()) {
                    let _ = link.finish(&Ending::of_code(ENDED), Route::Note);
                }
            });
        });
        // The journal may hold entries from before the run.
        link.bell.nudge();
        Ok(Self { launch, link, standing })
    }

    /// The run's number.
    pub fn number(&self) -> i64 {
        self.link.run
    }

    /// Appends to the run's log, as `job_log()` does.
    pub fn log(&self, level: Level, text: &str) {
        Journal::of(&self.link.job).log(&self.link.job, level, text);
    }

    /// Publishes a status or a figure, as `job_set_info()` does.
    pub fn set_info(&self, key: &str, value: impl Into<serde_json::Value>) -> Result<(), Error> {
        Journal::of(&self.link.job).set_info(key, value.into())
    }

    /// Records a step that is beginning. The one before, if it is still open, has completed.
    pub fn step(&self, name: &str) {
        let journal = Journal::of(&self.link.job);
        journal.advance_step(0, State::Completed, None);
        journal.begin_step(|| name.into());
    }

    /// Counts rows that the step in hand has committed.
    pub fn add_rows(&self, rows: u64) {
        Journal::of(&self.link.job).advance_step(rows, State::Running, None);
    }

    /// The value of `JOBEND_RUN` that makes a child process's jobs children of this run.
    pub fn child_token(&self) -> String {
        format!("{}:{}", self.link.run, self.link.token)
    }

    /// Records the run as `Completed`, `Stopped` or `Failed`, and lets the job start afresh.
    pub fn finish(self, state: State) -> Result<(), Error> {
        let recorded = self.close(&Ending::of_state(state)?);
        self.link.job.reset();
        recorded
    }

    pub(crate) fn close(&self, ending: &Ending) -> Result<()> {
        self.link.finish(ending, Route::Database)
    }

    pub(crate) fn admit(&mut self, on_wait: &mut dyn FnMut(&str)) -> Result<()> {
        if self.is_member() {
            return self.launch.await_memory(&self.link, on_wait);
        }
        self.launch.await_turn(&self.link, self.standing.take(), on_wait)
    }

    /// Whether this process has joined a run that another one answers for.
    pub(crate) fn is_member(&self) -> bool {
        self.link.role != Role::Owner
    }

    /// Whether a process that joined this run was ended with work left.
    pub(crate) fn member_was_stopped(&self) -> bool {
        self.link.folder().join(MEMBER_STOPPED).exists()
    }

    pub(crate) fn outlast_end(&self) -> bool {
        self.link.outlast_end()
    }

    pub(crate) fn suspend(&self, why: Option<&str>) -> Result<()> {
        self.link.suspend(&self.launch.subsystem, why)
    }

    /// This run finishes the work of an `earlier` one, so it counts for that one's slot.
    pub(crate) fn note_resume(&self, earlier: i64) {
        let (Launch { name, key, .. }, run) = (&self.launch, self.link.run);
        let _ = self.link.save(&self.link.registry, |db| {
            let sql = "SELECT counts_at FROM runs WHERE id = ? AND name = ? AND key IS ?";
            let earlier = value::<Moment>(db, sql, params![earlier, name, key])?;
            if let Some(earlier) = earlier.filter(|&earlier| earlier != self.launch.counts_at()) {
                db.execute("UPDATE runs SET counts_at = ? WHERE id = ?", params![earlier.0, run])?;
                note_refusal(db, name, self.launch.counts_at(), "still_running")?;
            }
            Ok(())
        });
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.close(&Ending::of_code(if self.link.job.is_ending() { ENDED } else { 1 }));
    }
}
