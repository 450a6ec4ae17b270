//! What a run has yet to tell the registry, and the note that it leaves if it cannot.
//!
//! A process that is exiting may be unable to use the database: it is locked, the deadline has
//! come, or the host has torn down what its SQLite calls back into. It then writes its last words
//! to a file beside its bell, and whoever finds the run's lock free stores them.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::link::Role;
use super::store::{json, rows, value};
use super::{Level, LogEntry, Moment, Result, State, StepRecord, alive, log, requests};

/// Notes are of the registry's format, and end in its number.
const NOTE_SUFFIX: &str = "note1";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Unsaved {
    pub log: VecDeque<LogEntry>,
    pub info: BTreeMap<String, serde_json::Value>,
    pub steps: BTreeMap<i64, StepRecord>,
    pub rows: i64,
    pub warnings: i64,
    pub sqlstate: Option<String>,
    /// An earlier end is over, so SQL that looks for its notice must no longer find it.
    pub end_lapsed: bool,
    pub end: Option<NotedEnd>,
    pub outcome: Option<Outcome>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NotedEnd {
    pub mode: String,
    pub reason: String,
    pub by: String,
    pub note: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub state: State,
    pub exit_code: Option<u8>,
    pub message: Option<String>,
    pub at: Moment,
}

impl Unsaved {
    pub fn is_empty(&self) -> bool {
        self.log.is_empty() && self.info.is_empty() && self.steps.is_empty() && !self.end_lapsed
    }

    /// Takes back what could not be saved.
    pub fn restore(&mut self, older: Self) {
        let mut newer = std::mem::replace(self, older);
        if newer.end_lapsed {
            self.lapse_end();
        }
        self.log.append(&mut newer.log);
        self.info.append(&mut newer.info);
        self.steps.append(&mut newer.steps);
        self.rows += newer.rows;
        self.warnings += newer.warnings;
        self.sqlstate = newer.sqlstate.or(self.sqlstate.take());
        self.end = newer.end.or(self.end.take());
        self.outcome = newer.outcome.or(self.outcome.take());
    }

    pub fn lapse_end(&mut self) {
        self.log.iter_mut().for_each(|entry| entry.message_id = None);
        (self.end_lapsed, self.end) = (true, None);
    }

    pub fn store(&self, db: &Connection, run: i64, role: Role) -> Result<()> {
        self.store_log(db, run, role)?;
        let steps_before = if let Role::Member { steps_before } = role { steps_before } else { 0 };
        for step in self.steps.values() {
            let (position, finished_at) =
                (steps_before + step.position, step.finished_at.map(Moment::unix_millis));
            db.prepare_cached("REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
                params![
                    run,
                    position,
                    step.name,
                    step.state.as_str(),
                    step.rows,
                    step.sqlstate,
                    step.started_at.0,
                    finished_at
                ],
            )?;
        }
        if !self.info.is_empty() {
            let stored = rows(db, "SELECT info FROM runs WHERE id = ?", [run], |row| json(row, 0))?;
            let mut info: serde_json::Map<_, _> = stored.into_iter().next().unwrap_or_default();
            info.extend(self.info.clone());
            info.retain(|_, value| !value.is_null());
            db.execute(
                "UPDATE runs SET info = ? WHERE id = ?",
                params![serde_json::to_string(&info)?, run],
            )?;
        }
        if let Some(end) = self.end.as_ref().filter(|_| role == Role::Owner) {
            requests::note_end(db, run, &end.mode, &end.reason, &end.by, end.note.as_deref())?;
        }
        let latest =
            self.steps.values().max_by_key(|step| (step.started_at, step.state == State::Running));
        let at = self.outcome.as_ref().map_or_else(Moment::now, |outcome| outcome.at);
        let message = self.outcome.as_ref().and_then(|outcome| outcome.message.as_ref());
        db.prepare_cached(
            "UPDATE runs SET heartbeat_at = ?, row_count = row_count + ?, warnings = warnings + ?,
                 step = coalesce(?, step), sqlstate = coalesce(?, sqlstate), message = coalesce(?, message)
             WHERE id = ?",
        )?
        .execute(params![at.0, self.rows, self.warnings, latest.map(|step| &step.name), self.sqlstate, message, run])?;
        self.outcome
            .as_ref()
            .filter(|_| role == Role::Owner)
            .map_or(Ok(()), |outcome| outcome.store(db, run))
    }

    fn store_log(&self, db: &Connection, run: i64, role: Role) -> Result<()> {
        const NOTICES: &str = "WHERE run = ? AND message_id IS NOT NULL";
        if self.end_lapsed && role == Role::Owner {
            db.execute(
                &format!("UPDATE log INDEXED BY log_of_ends SET message_id = NULL {NOTICES}"),
                [run],
            )?;
        }
        // The processes of one run hear of the same end, and the log needs it once.
        let repeats = |entry: &LogEntry| {
            let sql =
                format!("SELECT 1 FROM log INDEXED BY log_of_ends {NOTICES} AND (? OR text = ?)");
            value::<i64>(db, &sql, params![run, role != Role::Owner, entry.text])
        };
        for entry in &self.log {
            if entry.message_id.is_none() || repeats(entry)?.is_none() {
                log::append(db, run, entry)?;
            }
        }
        Ok(())
    }

    pub fn leave_note(&self, folder: &Path, role: Role, lasting: bool) -> io::Result<()> {
        let path = folder.join(format!("{}.{NOTE_SUFFIX}", alive::random()));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(&serde_json::to_vec(&(role, self))?)?;
        if lasting {
            file.sync_data()?;
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }
}

impl Outcome {
    pub fn store(&self, db: &Connection, run: i64) -> Result<()> {
        let Self { state, exit_code, message, at } = self;
        db.prepare_cached(
            "UPDATE runs SET state = ?, exit_code = ?, message = coalesce(?, message), finished_at = ?,
                 waiting_for = NULL
             WHERE id = ?",
        )?
        .execute(params![state.as_str(), exit_code, message, at.0, run])?;
        let text =
            message.as_ref().map_or_else(|| state.to_string(), |why| format!("{state}: {why}"));
        let level = if *state >= State::Failed { Level::Error } else { Level::Info };
        log::append(db, run, &LogEntry { at: *at, ..LogEntry::new(level, &text) })
    }
}

/// The notes in a run's folder, its members' first. One that was cut short is no note.
pub(super) fn notes(folder: &Path) -> Vec<(Role, Unsaved)> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut notes: Vec<(Role, Unsaved)> = paths
        .filter(|path| path.extension().is_some_and(|suffix| suffix == NOTE_SUFFIX))
        .filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok())
        .collect();
    notes.sort_by_key(|(role, note)| {
        (*role == Role::Owner, note.outcome.as_ref().map(|outcome| outcome.at))
    });
    notes
}
