//! The life of a run, from its launch to its last word.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::params;

use super::admission::{Standing, note_refusal};
use super::alive::Token;
use super::journal::Journal;
use super::link::{Link, MEMBER_STOPPED, Role, Route};
use super::store::value;
use super::{
    DEFAULT_SUBSYSTEM, Error, Level, Moment, Registry, Result, RunRecord, State, Which, check_name,
};
use crate::end::exit::ENDED;
use crate::end::{Job, SqlState};

/// Tells a child which run started it.
pub(crate) const RUN_VARIABLE: &str = "JOBEND_RUN";
const SECRET_WORDS: [&str; 7] =
    ["passw", "secret", "token", "credential", "apikey", "accesskey", "privatekey"];

/// A run that is yet to begin. See [`Run::named`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    pub(crate) name: String,
    pub(crate) subsystem: String,
    pub(crate) key: Option<String>,
    /// Runs of one name exclude each other, unless they state different databases.
    pub(crate) database: Option<String>,
    pub(crate) params: BTreeMap<String, String>,
    pub(crate) needs_memory: Option<u64>,
    /// Whether it waits out an ended subsystem instead of being refused.
    pub(crate) persistent: bool,
    pub(super) parent: Option<(i64, Token)>,
    pub(super) launched_at: Moment,
    /// The slot that it is for, where no key says so.
    pub(crate) slot: Option<Moment>,
}

impl Launch {
    /// The subsystem to run in, in place of `default`.
    pub fn subsystem(self, name: impl Into<String>) -> Self {
        Self { subsystem: name.into(), ..self }
    }

    /// Names the unit of work. A time with an offset makes the run count for that scheduled slot.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Records a parameter with the run.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.params.insert(name.into(), value.into());
        self
    }

    /// Holds the run back until this many bytes of memory are free.
    pub fn needs_memory(self, bytes: u64) -> Self {
        Self { needs_memory: Some(bytes), ..self }
    }

    /// Registers the run, and blocks until its subsystem has a slot for it.
    ///
    /// From then on operators' requests end `job`. One that comes during the wait gives
    /// [`Error::Ended`].
    pub fn begin(self, registry: &Registry, job: &Job) -> Result<Run, Error> {
        let mut run = self.enrol(registry, job)?;
        run.admit(&mut |_| {})?;
        Ok(run)
    }

    /// The first half of `begin`. A child of a run of the same name joins that run.
    pub(crate) fn enrol(self, registry: &Registry, job: &Job) -> Result<Run> {
        check_name("job", &self.name)?;
        check_name("subsystem", &self.subsystem)?;
        if let Some(link) = Journal::of(job).link() {
            return Err(Error::Invalid(format!(
                "the job is still in run {} of {:?}",
                link.run, link.name
            )));
        }
        let registry = registry.for_job(job);
        if let Some(parent) = self.parent_run(&registry).filter(|parent| parent.name == self.name) {
            if ![DEFAULT_SUBSYSTEM, &parent.subsystem].contains(&self.subsystem.as_str()) {
                return Err(Error::Invalid(format!(
                    "this would join run {} in subsystem {:?}, not {:?}: give the same --subsystem to \
                     the `jobend exec` or the schedule that starts it",
                    parent.run, parent.subsystem, self.subsystem
                )));
            }
            self.check_memory()?;
            return self.join_run(&registry, job, &parent);
        }
        match self.register(&registry, job) {
            Ok((link, standing)) => Run::start(self, link, Some(standing)),
            // A registry that takes no writes may still know that this run must not start.
            Err(error @ Error::Storage { .. }) => {
                let reader = registry.impatient();
                let refusal = reader.dead().and_then(|dead| {
                    reader.read(|db| {
                        self.refusal(db, |run| !dead.state(run.lock, run.state).is_final())
                    })
                });
                Err(refusal.ok().flatten().unwrap_or_else(|| registry.blame(error)))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn join_run(self, registry: &Registry, job: &Job, run: &RunRecord) -> Result<Run> {
        let link =
            self.join(&registry.for_job(job), job, run).map_err(|error| registry.blame(error))?;
        let run = Run::start(self, link, Some(Standing::default()))?;
        // A request that is older than this process binds it from its first statement.
        run.link.hear()?;
        Ok(run)
    }

    /// The unfinished run that started this process.
    pub(crate) fn parent_run(&self, registry: &Registry) -> Option<RunRecord> {
        let (run, bell) = self.parent?;
        registry.run(&Which::Run(run)).ok().filter(|run| run.bell == bell && !run.state.is_final())
    }

    /// Records are kept for long, shown and mailed, so what looks like a secret is left out.
    pub(super) fn params_to_record(&self) -> Result<String> {
        let is_secret = |name: &str| {
            let name = name.to_ascii_lowercase().replace(['_', '-'], "");
            SECRET_WORDS.iter().any(|word| name.contains(word))
        };
        let shown = self
            .params
            .iter()
            .map(|(name, value)| (name, if is_secret(name) { "***" } else { value }));
        Ok(serde_json::to_string(&shown.collect::<BTreeMap<_, _>>())?)
    }

    pub(super) fn counts_at(&self) -> Moment {
        let slot = self.key.as_ref().and_then(|key| key.parse::<Timestamp>().ok());
        self.slot.or(slot.map(Moment::from)).unwrap_or(self.launched_at)
    }
}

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
        let parent = std::env::var(RUN_VARIABLE).ok().and_then(|text| {
            let (run, bell) = text.split_once(':')?;
            run.parse().ok().zip(bell.parse().ok())
        });
        Launch {
            name: name.into(),
            subsystem: DEFAULT_SUBSYSTEM.into(),
            key: None,
            database: None,
            params: BTreeMap::new(),
            needs_memory: None,
            persistent: false,
            parent,
            launched_at: Moment::now(),
            slot: None,
        }
    }

    fn start(launch: Launch, link: Link, standing: Option<Standing>) -> Result<Self> {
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
            self.launch.lacks_memory().inspect(|why| on_wait(why));
            while self.launch.lacks_memory().is_some() {
                if self.link.job.wait_timeout(super::admission::LOOK_AGAIN).is_some() {
                    return Err(Error::Ended);
                }
            }
            return Ok(());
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
