//! Asking runs in other processes to end.
//!
//! A request is stored against run numbers and only then rung, so it cannot be lost, and it
//! cannot reach a later run of the same job.

use std::time::Duration;

use rusqlite::{Connection, ToSql, params};

use super::moment::millis;
use super::record::select;
use super::store::rows;
use super::subsystems::{EVERYTHING, begin_outage};
use super::{Registry, Result, RunRecord, bell, check_name};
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
        let (reason, filter, argument, outage): (_, _, &dyn ToSql, _) = match target {
            Target::Job(name) => (Reason::Operator, "+name = ?1", name, None),
            Target::Run(run) => (Reason::Operator, "id = ?1", run, None),
            Target::Subsystem(name) => {
                check_name("subsystem", name)?;
                (Reason::Subsystem, "subsystem = ?1", name, Some(name.as_str()))
            }
            Target::All => (Reason::System, "?1", &true, Some(EVERYTHING)),
        };
        let draining = outage.is_some() && mode == Mode::Quiesce;
        let delay = delay.unwrap_or(if draining { DEFAULT_DRAIN_DELAY } else { DEFAULT_DELAY });
        // A suspended run has stopped already, and is there to outlast this very thing.
        let spared = if outage.is_some() { "AND state <> 'suspended'" } else { "" };
        let chosen = format!("WHERE finished_at IS NULL AND {filter} {spared}");
        let (mode, reason, sender) = (mode.as_str(), reason.as_str(), sender());
        // Busy jobs leave this process a sliver of a core until they are rung, so each statement
        // serves all of them.
        let runs = self.write(|db| {
            self.reap(db)?;
            if let Some(subsystem) = outage {
                begin_outage(db, subsystem, &sender, note)?;
            }
            let runs = select(db, &format!("{chosen} ORDER BY id"), [argument])?;
            let store = format!(
                "INSERT INTO requests SELECT id, 1 + (SELECT count(*) FROM requests WHERE run = id), ?2, ?6, ?3, ?4, ?5
                 FROM runs {chosen}"
            );
            db.execute(&store, params![argument, mode, reason, sender, note, millis(delay)])?;
            // The run says the same once it has heard, but it may be stopped or slow.
            let is_stricter = "instr(?6, ?2) > coalesce(instr(?6, end_mode), 0)";
            let modes = [Mode::Quiesce, Mode::Controlled, Mode::Immediate].map(Mode::as_str).join(" ");
            let show = format!("{NOTE_END} {chosen} AND {is_stricter}");
            db.execute(&show, params![argument, mode, reason, sender, note, modes])?;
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

const NOTE_END: &str =
    "UPDATE runs SET end_mode = ?2, end_reason = ?3, ended_by = ?4, end_note = ?5,
                        state = CASE state WHEN 'running' THEN 'ending' ELSE state END";

pub(super) fn note_end(
    db: &Connection,
    run: i64,
    mode: &str,
    reason: &str,
    by: &str,
    note: Option<&str>,
) -> Result<()> {
    db.execute(&format!("{NOTE_END} WHERE id = ?1"), params![run, mode, reason, by, note])?;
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
