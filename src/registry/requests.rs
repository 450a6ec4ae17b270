//! Asking runs in other processes to end.
//!
//! A request is stored against run numbers and only then rung, so it cannot be lost, and it
//! cannot reach a later run of the same job.

use std::time::Duration;

use rusqlite::{Connection, params};

use super::moment::millis;
use super::record::select;
use super::store::rows;
use super::subsystems::{EVERYTHING, begin_outage};
use super::{Registry, Result, RunRecord, State, bell, check_name};
use crate::end::{Mode, Reason, Request};

const DEFAULT_DELAY: Duration = Duration::from_secs(30);
/// Draining a whole subsystem is meant to let long work finish.
const DEFAULT_DRAIN_DELAY: Duration = Duration::from_secs(3600);

/// What to end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Every unfinished run of a job.
    Job(String),
    /// One run.
    Run(i64),
    /// A subsystem's runs. It admits no more until [`Registry::start`].
    Subsystem(String),
    /// Every run, and every subsystem.
    All,
}

impl Registry {
    /// Asks runs to end, and returns them as they were.
    ///
    /// The default delay is 30 s, or an hour for a quiesce of a subsystem or of everything.
    pub fn end(
        &self,
        target: &Target,
        mode: Mode,
        delay: Option<Duration>,
        note: Option<&str>,
    ) -> Result<Vec<RunRecord>> {
        let (reason, filter, argument, outage): (_, _, &dyn rusqlite::ToSql, _) = match target {
            Target::Job(name) => (Reason::Operator, "+name = ?", name, None),
            Target::Run(run) => (Reason::Operator, "id = ?", run, None),
            Target::Subsystem(name) => {
                check_name("subsystem", name)?;
                (Reason::Subsystem, "subsystem = ?", name, Some(name.as_str()))
            }
            Target::All => (Reason::System, "?", &true, Some(EVERYTHING)),
        };
        let draining = outage.is_some() && mode == Mode::Quiesce;
        let delay = delay.unwrap_or(if draining { DEFAULT_DRAIN_DELAY } else { DEFAULT_DELAY });
        let sender = sender();
        let runs = self.write(|db| {
            self.reap(db)?;
            if let Some(subsystem) = outage {
                begin_outage(db, subsystem, &sender, note)?;
            }
            let mut runs = select(db, &format!("WHERE finished_at IS NULL AND {filter} ORDER BY id"), [argument])?;
            // A suspended run has stopped already, and is there to outlast this very thing.
            runs.retain(|run| outage.is_none() || run.state != State::Suspended);
            for run in &runs {
                let (mode_word, reason) = (mode.as_str(), reason.as_str());
                let sql = "INSERT INTO requests SELECT ?1, count(*) + 1, ?2, ?3, ?4, ?5, ?6 FROM requests WHERE run = ?1";
                db.prepare_cached(sql)?.execute(params![run.run, mode_word, millis(delay), reason, sender, note])?;
                // The run says the same once it has heard, but it may be stopped or slow.
                if run.end_mode.as_ref().and_then(|mode| mode.parse().ok()) < Some(mode) {
                    note_end(db, run.run, mode_word, reason, &sender, note)?;
                }
            }
            Ok(runs)
        })?;
        bell::ring(&self.home, &runs.iter().map(|run| run.bell).collect::<Vec<_>>());
        if outage.is_some() {
            self.sync()?;
        }
        self.tidy();
        Ok(runs)
    }
}

pub(super) fn note_end(
    db: &Connection,
    run: i64,
    mode: &str,
    reason: &str,
    by: &str,
    note: Option<&str>,
) -> Result<()> {
    let sql = "UPDATE runs SET end_mode = ?, end_reason = ?, ended_by = ?, end_note = ?,
               state = CASE state WHEN 'running' THEN 'ending' ELSE state END WHERE id = ?";
    db.prepare_cached(sql)?.execute(params![mode, reason, by, note, run])?;
    Ok(())
}

/// Marks the requests that a persistent run has outlasted, so that its next child is spared them.
pub(super) fn lapse(db: &Connection, run: i64, heard: i64) -> Result<()> {
    let sql = "UPDATE requests SET reason = 'lapsed' WHERE run = ? AND position <= ? AND reason <> 'operator'";
    Ok(db.execute(sql, [run, heard]).map(drop)?)
}

pub(super) fn lapsed(db: &Connection, run: i64) -> Result<i64> {
    let sql = "SELECT max(position) FROM requests WHERE run = ? AND reason = 'lapsed'";
    Ok(super::store::value(db, sql, [run])?.unwrap_or(0))
}

/// A run's requests after the first `heard`, each with its sender.
pub(super) fn unheard(db: &Connection, run: i64, heard: i64) -> Result<Vec<(Request, String)>> {
    let sql = "SELECT mode, delay_ms, reason, note, sender FROM requests WHERE run = ? AND position > ? ORDER BY position";
    rows(db, sql, [run, heard], |row| {
        let word = row.get_ref(2)?.as_str()?;
        let request = Request {
            mode: row.get_ref(0)?.as_str()?.parse().unwrap_or_default(),
            delay: Some(Duration::from_millis(row.get::<_, i64>(1)?.unsigned_abs())),
            reason: [Reason::Subsystem, Reason::System]
                .into_iter()
                .find(|reason| reason.as_str() == word)
                .unwrap_or(Reason::Operator),
            note: row.get(3)?,
        };
        Ok((request, row.get(4)?))
    })
}

/// The person behind this process. Only the owner gets this far, so it is a label and no proof.
fn sender() -> String {
    let user =
        ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user} (pid {})", std::process::id())
}
