//! Runs and their steps, as anyone may read them.

use std::collections::BTreeMap;
use std::fmt;

use rusqlite::{Connection, Params, Row, params};
use serde::{Deserialize, Serialize};

use super::alive::Token;
use super::store::{json, rows};
use super::unsaved::Outcome;
use super::{Dead, Error, Moment, Registry, Result, words};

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
    /// The record as it is once its process is known to be gone.
    fn settled(self, dead: &Dead) -> Self {
        match dead.outcome(self.lock, self.state).cloned() {
            None => self,
            Some(Outcome { state, exit_code, message, at }) => {
                Self { state, exit_code, message, finished_at: Some(at), waiting_for: None, ..self }
            }
        }
    }

    /// In the order of `from_row`, since finding columns by name is slow.
    const COLUMNS: &str = "name, id, key, state, waiting_for, subsystem, database, pid, parent,
        step, row_count, warnings, created_at, started_at, heartbeat_at,
        finished_at, end_mode, end_reason, ended_by, end_note, sqlstate,
        message, exit_code, params, info, lock, bell";

    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            name: row.get(0)?,
            run: row.get(1)?,
            key: row.get(2)?,
            state: row.get(3)?,
            waiting_for: row.get(4)?,
            subsystem: row.get(5)?,
            database: row.get(6)?,
            pid: row.get(7)?,
            parent: row.get(8)?,
            step: row.get(9)?,
            rows: row.get(10)?,
            warnings: row.get(11)?,
            created_at: row.get(12)?,
            started_at: row.get(13)?,
            heartbeat_at: row.get(14)?,
            finished_at: row.get(15)?,
            end_mode: row.get(16)?,
            end_reason: row.get(17)?,
            ended_by: row.get(18)?,
            end_note: row.get(19)?,
            sqlstate: row.get(20)?,
            message: row.get(21)?,
            exit_code: row.get(22)?,
            params: json(row, 23)?,
            info: json(row, 24)?,
            lock: row.get(25)?,
            bell: row.get(26)?,
        })
    }
}

/// One step of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

impl Registry {
    /// One run.
    pub fn run(&self, which: &Which) -> Result<RunRecord> {
        let dead = self.dead()?;
        let found = self.read(|db| match which {
            Which::Run(number) => select(db, "WHERE id = ?", [number]),
            Which::Job(name) => {
                let mut runs =
                    select(db, "WHERE finished_at IS NULL AND +name = ? ORDER BY id", [name])?;
                runs.retain(|run| !dead.state(run.lock, run.state).is_final());
                if runs.is_empty() {
                    select(db, "WHERE name = ? ORDER BY id DESC LIMIT 1", [name])
                } else {
                    Ok(runs)
                }
            }
        });
        found?
            .pop()
            .map(|run| run.settled(&dead))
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

    pub(super) fn select(
        &self,
        clause: &str,
        params: impl Params + Copy,
    ) -> Result<Vec<RunRecord>> {
        let dead = self.dead()?;
        Ok(self
            .read(|db| select(db, clause, params))?
            .into_iter()
            .map(|run| run.settled(&dead))
            .collect())
    }
}

pub(super) fn select(db: &Connection, clause: &str, params: impl Params) -> Result<Vec<RunRecord>> {
    rows(
        db,
        &format!("SELECT {} FROM runs {clause}", RunRecord::COLUMNS),
        params,
        RunRecord::from_row,
    )
}
