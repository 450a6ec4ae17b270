//! Runs and their steps, as anyone may read them.

use std::collections::BTreeMap;
use std::fmt;

use rusqlite::{Connection, Params, Row, params};
use serde::Serialize;

use super::alive::{Locks, Token};
use super::log::{self, Level, LogEntry};
use super::store::{json, rows};
use super::{Error, Moment, Registry, Result, bell, words};
use crate::end::Mode;
use crate::end::exit::ENDED;

const CRASHED: &str = "the process went away without finishing the run";

words! {
    /// Where a run stands.
    pub enum State {
        /// Waiting for a slot or for memory.
        Waiting = "waiting",
        /// At work.
        Running = "running",
        /// An end is pending.
        Ending = "ending",
        /// A persistent run that is sitting out an outage.
        Suspended = "suspended",
        /// All of its work is done.
        Completed = "completed",
        /// Ended on request, with work left.
        Stopped = "stopped",
        /// Ended by an error.
        Failed = "failed",
        /// Its process died without a word.
        Crashed = "crashed",
    }
}

impl State {
    /// Whether the run is over.
    pub fn is_final(self) -> bool {
        self >= Self::Completed
    }
}

/// One run of a job.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunRecord {
    /// The job's name.
    pub name: String,
    /// The run's number. Numbers only rise, across all jobs.
    pub run: i64,
    /// The unit of work.
    pub key: Option<String>,
    /// Where it stands.
    pub state: State,
    /// Why it is waiting or suspended.
    pub waiting_for: Option<String>,
    /// The subsystem that it runs in.
    pub subsystem: String,
    /// The database that it works on.
    pub database: Option<String>,
    /// Its process.
    pub pid: u32,
    /// The run that started it.
    pub parent: Option<i64>,
    /// The step in hand, or the last one.
    pub step: Option<String>,
    /// Rows written.
    pub rows: i64,
    /// Warnings logged.
    pub warnings: i64,
    /// When it was launched.
    pub created_at: Moment,
    /// When it was admitted.
    pub started_at: Option<Moment>,
    /// When it last wrote to the registry.
    pub heartbeat_at: Moment,
    /// When it finished. For a crash, its last heartbeat.
    pub finished_at: Option<Moment>,
    /// The mode of the end, as `job_end_mode()` gives it.
    pub end_mode: Option<String>,
    /// The source of the end, as `job_end_reason()` gives it.
    pub end_reason: Option<String>,
    /// Who asked for the end.
    pub ended_by: Option<String>,
    /// The reason that they gave.
    pub end_note: Option<String>,
    /// The last SQLSTATE.
    pub sqlstate: Option<String>,
    /// The last error.
    pub message: Option<String>,
    /// Its exit code.
    pub exit_code: Option<u8>,
    /// Its parameters.
    pub params: BTreeMap<String, String>,
    /// What it published with `job_set_info`.
    pub info: BTreeMap<String, serde_json::Value>,
    #[serde(skip)]
    pub(super) lock: Token,
    #[serde(skip)]
    pub(super) bell: Token,
}

impl RunRecord {
    /// The record of a run whose process is gone. One that was told to exit at once has obeyed.
    fn lost(self) -> Self {
        let over = Self { finished_at: Some(self.heartbeat_at), waiting_for: None, ..self };
        if over.end_mode.as_deref() == Some(Mode::Immediate.as_str()) {
            Self { state: State::Stopped, exit_code: Some(ENDED), ..over }
        } else {
            Self { state: State::Crashed, message: Some(CRASHED.into()), ..over }
        }
    }

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            name: row.get("name")?,
            run: row.get("id")?,
            key: row.get("key")?,
            state: row.get("state")?,
            waiting_for: row.get("waiting_for")?,
            subsystem: row.get("subsystem")?,
            database: row.get("database")?,
            pid: row.get("pid")?,
            parent: row.get("parent")?,
            step: row.get("step")?,
            rows: row.get("row_count")?,
            warnings: row.get("warnings")?,
            created_at: row.get("created_at")?,
            started_at: row.get("started_at")?,
            heartbeat_at: row.get("heartbeat_at")?,
            finished_at: row.get("finished_at")?,
            end_mode: row.get("end_mode")?,
            end_reason: row.get("end_reason")?,
            ended_by: row.get("ended_by")?,
            end_note: row.get("end_note")?,
            sqlstate: row.get("sqlstate")?,
            message: row.get("message")?,
            exit_code: row.get("exit_code")?,
            params: json(row, "params")?,
            info: json(row, "info")?,
            lock: row.get("lock")?,
            bell: row.get("bell")?,
        })
    }
}

/// One step of a run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StepRecord {
    /// Its place in the run, from 1.
    pub position: i64,
    /// Its name.
    pub name: String,
    /// `Running`, or how it ended.
    pub state: State,
    /// Rows that it committed.
    pub rows: i64,
    /// The state with which it failed or was stopped.
    pub sqlstate: Option<String>,
    /// When it began.
    pub started_at: Moment,
    /// When it ended.
    pub finished_at: Option<Moment>,
}

/// A way to name one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Which {
    /// A job's newest unfinished run, or else its newest.
    Job(String),
    /// A run by its number.
    Run(i64),
}

impl fmt::Display for Which {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(name) => write!(f, "job named {name:?}"),
            Self::Run(number) => write!(f, "run {number}"),
        }
    }
}

/// The runs that were found dead, for a reader that may be unable to record it.
pub(crate) struct Dead(Vec<Token>);

impl Dead {
    /// A run changes its lock or finishes before it lets go, so one that still shows a lock that
    /// was free earlier has crashed.
    pub(crate) fn has(&self, lock: Token, state: State) -> bool {
        !state.is_final() && self.0.contains(&lock)
    }

    fn mark(&self, run: RunRecord) -> RunRecord {
        if self.has(run.lock, run.state) { run.lost() } else { run }
    }
}

impl Registry {
    /// One run.
    pub fn run(&self, which: &Which) -> Result<RunRecord> {
        let dead = self.dead()?;
        let found = self.read(|db| match which {
            Which::Run(number) => select(db, "WHERE id = ?", [number]),
            Which::Job(name) => {
                let mut runs =
                    select(db, "WHERE finished_at IS NULL AND +name = ? ORDER BY id", [name])?;
                runs.retain(|run| !dead.has(run.lock, run.state));
                if runs.is_empty() {
                    select(db, "WHERE name = ? ORDER BY id DESC LIMIT 1", [name])
                } else {
                    Ok(runs)
                }
            }
        });
        found?
            .pop()
            .map(|run| dead.mark(run))
            .ok_or_else(|| Error::NotFound(format!("there is no {which}")))
    }

    /// Up to `limit` runs of one job or of all, newest first, from the one before `before`.
    pub fn runs(
        &self,
        name: Option<&str>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<RunRecord>> {
        let filter = if name.is_some() { "name = ?1" } else { "?1 IS NULL" };
        let clause = format!("WHERE {filter} AND id < ?2 ORDER BY id DESC LIMIT ?3");
        self.select(&clause, params![name, before.unwrap_or(i64::MAX), limit])
    }

    /// Every run that is not over, newest first.
    pub fn active_runs(&self) -> Result<Vec<RunRecord>> {
        let mut runs = self.select("WHERE finished_at IS NULL ORDER BY id DESC", [])?;
        runs.retain(|run| !run.state.is_final());
        Ok(runs)
    }

    /// The steps of a run, in order.
    pub fn steps(&self, run: &RunRecord) -> Result<Vec<StepRecord>> {
        self.read(|db| {
            rows(db, "SELECT * FROM steps WHERE run = ? ORDER BY position", [run.run], |row| {
                let state = row.get("state")?;
                Ok(StepRecord {
                    position: row.get("position")?,
                    name: row.get("name")?,
                    state: if state == State::Running && run.state.is_final() {
                        run.state
                    } else {
                        state
                    },
                    rows: row.get("row_count")?,
                    sqlstate: row.get("sqlstate")?,
                    started_at: row.get("started_at")?,
                    finished_at: row.get("finished_at")?,
                })
            })
        })
    }

    /// The run that completed this key, if any did.
    #[cfg(feature = "cli")]
    pub(crate) fn completed(&self, name: &str, key: &str) -> Result<Option<i64>> {
        let sql = "SELECT id FROM runs WHERE name = ? AND key = ? AND state = 'completed' ORDER BY id DESC";
        self.read(|db| super::store::value(db, sql, [name, key]))
    }

    pub(super) fn select(
        &self,
        clause: &str,
        params: impl Params + Copy,
    ) -> Result<Vec<RunRecord>> {
        let dead = self.dead()?;
        Ok(self
            .read(|db| select(db, clause, params))?
            .into_iter()
            .map(|run| dead.mark(run))
            .collect())
    }

    /// Call it before taking the snapshot that it is applied to.
    pub(crate) fn dead(&self) -> Result<Dead> {
        self.read(|db| Ok(Dead(self.unheld(db)?.into_iter().map(|(_, lock)| lock).collect())))
    }

    /// Puts a crash that a reader has noticed into the run's log, if that is easily done.
    #[cfg(feature = "cli")]
    pub(crate) fn record_crash(&self, run: &RunRecord) {
        if run.state == State::Crashed {
            let _ = self.impatient().write(|db| self.reap(db));
        }
    }

    /// Records the crashes. The write lock keeps the runs from finishing meanwhile.
    pub(super) fn reap(&self, db: &Connection) -> Result<()> {
        for (run, _) in self.unheld(db)? {
            let Some(lost) = select(db, "WHERE id = ?", [run])?.pop().map(RunRecord::lost) else {
                continue;
            };
            let sql = "UPDATE runs SET state = ?, finished_at = ?, waiting_for = NULL, message = ?, exit_code = ?
                       WHERE id = ?";
            db.execute(
                sql,
                params![
                    lost.state.as_str(),
                    lost.finished_at.map(Moment::unix_millis),
                    lost.message,
                    lost.exit_code,
                    run
                ],
            )?;
            log::append(
                db,
                run,
                &LogEntry::new(Level::Error, &format!("{}: {CRASHED}", lost.state)),
            )?;
            let _ = std::fs::remove_dir_all(bell::folder(&self.home, lost.bell));
        }
        Ok(())
    }

    fn unheld(&self, db: &Connection) -> Result<Vec<(i64, Token)>> {
        let sql = "SELECT id, lock FROM runs WHERE finished_at IS NULL";
        let mut runs = rows(db, sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        if !runs.is_empty() {
            let locks = Locks::open(&self.home)?;
            runs.retain(|&(_, lock)| !locks.is_held(lock));
        }
        Ok(runs)
    }
}

pub(super) fn select(db: &Connection, clause: &str, params: impl Params) -> Result<Vec<RunRecord>> {
    rows(db, &format!("SELECT * FROM runs {clause}"), params, RunRecord::from_row)
}
