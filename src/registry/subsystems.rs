//! Subsystems: groups of runs that share a limit, and that are ended and started together.

use rusqlite::{Connection, params};
use serde::Serialize;

use super::store::{rows, value};
use super::{DEFAULT_SUBSYSTEM, Error, Moment, Registry, Result, State, bell, check_name};

pub(super) const EVERYTHING: &str = "*";

/// A subsystem, as it stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Subsystem {
    /// Its name.
    pub name: String,
    /// Whether it admits no run.
    pub ended: bool,
    /// Who ended it, when and why.
    pub outage: Option<String>,
    /// How many runs it takes at once.
    pub max_runs: Option<u32>,
    /// Its runs that are at work.
    pub running: usize,
    /// Its runs that are waiting or suspended.
    pub waiting: usize,
}

impl Registry {
    /// The subsystems that have a run, a limit or an outage, by name.
    pub fn subsystems(&self) -> Result<Vec<Subsystem>> {
        let runs = self.active_runs()?;
        self.read(|db| {
            let sql = "SELECT name FROM subsystems UNION SELECT subsystem FROM outages WHERE subsystem <> '*'
                       UNION SELECT subsystem FROM runs WHERE finished_at IS NULL UNION SELECT ? ORDER BY 1";
            let describe = |name: String| {
                let states = || runs.iter().filter(|run| run.subsystem == name).map(|run| run.state);
                let running = states().filter(|state| matches!(state, State::Running | State::Ending)).count();
                let (waiting, outage) = (states().count() - running, outage(db, &name)?);
                Ok(Subsystem { max_runs: max_runs(db, &name)?, ended: outage.is_some(), outage, running, waiting, name })
            };
            rows(db, sql, [DEFAULT_SUBSYSTEM], |row| row.get(0))?.into_iter().map(describe).collect()
        })
    }

    /// Sets how many runs a subsystem takes at once. Those at work are not disturbed.
    pub fn set_max_runs(&self, subsystem: &str, max_runs: Option<u32>) -> Result<()> {
        check_name("subsystem", subsystem)?;
        self.reconsider(|db| {
            // The queue need not write to show the new number.
            let (before, now) =
                (no_slot(subsystem, self::max_runs(db, subsystem)?), no_slot(subsystem, max_runs));
            let sql =
                "UPDATE runs SET waiting_for = ?2 WHERE finished_at IS NULL AND waiting_for = ?1";
            if max_runs.is_some() {
                db.execute(sql, [before, now])?;
            }
            Ok(db.execute("REPLACE INTO subsystems VALUES (?, ?)", params![subsystem, max_runs])?)
        })
        .map(drop)
    }

    /// Lets one subsystem, or all, admit runs again. Returns whether anything was ended.
    pub fn start(&self, subsystem: Option<&str>) -> Result<bool> {
        self.reconsider(|db| {
            if subsystem.is_some() && outage(db, EVERYTHING)?.is_some() {
                return Err(Error::SubsystemEnded("everything is ended: use `jobend start --all`".into()));
            }
            let sql = "UPDATE outages SET until = ?1 WHERE until IS NULL AND (?2 IS NULL OR subsystem = ?2)";
            Ok(db.execute(sql, params![Moment::now().0, subsystem])? > 0)
        })
    }

    /// Makes a change, and has every run that is held back look again.
    fn reconsider<T>(&self, change: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let sql = "SELECT bell FROM runs WHERE finished_at IS NULL AND slot IS NULL ORDER BY id";
        let (result, bells) =
            self.write(|db| Ok((change(db)?, rows(db, sql, [], |row| row.get(0))?)))?;
        bell::ring(&self.home, &bells);
        self.sync()?;
        self.tidy();
        Ok(result)
    }
}

pub(super) fn max_runs(db: &Connection, subsystem: &str) -> Result<Option<u32>> {
    value(db, "SELECT max_runs FROM subsystems WHERE name = ?", [subsystem])
}

/// What a run in the queue is waiting for.
pub(super) fn no_slot(subsystem: &str, max_runs: Option<u32>) -> String {
    format!(
        "a slot in subsystem {subsystem:?}, which takes {} at once",
        max_runs.unwrap_or(u32::MAX)
    )
}

/// Why the subsystem admits no run, if it does not.
pub(super) fn outage(db: &Connection, subsystem: &str) -> Result<Option<String>> {
    let sql = "SELECT subsystem = '*', since, sender, note FROM outages WHERE until IS NULL AND subsystem IN ('*', ?)";
    let mut found = rows(db, sql, [subsystem], |row| {
        let what =
            if row.get(0)? { "everything".into() } else { format!("subsystem {subsystem:?}") };
        let (since, sender) = (row.get::<_, Moment>(1)?.timestamp(), row.get::<_, String>(2)?);
        let note = row.get::<_, Option<String>>(3)?.map_or_default(|note| format!(": {note}"));
        Ok(format!("{what} is ended (since {since:.0}, by {sender}{note})"))
    })?;
    Ok(found.pop())
}

pub(super) fn begin_outage(
    db: &Connection,
    subsystem: &str,
    sender: &str,
    note: Option<&str>,
) -> Result<()> {
    let sql = "INSERT INTO outages SELECT ?1, ?2, NULL, ?3, ?4
               WHERE NOT EXISTS (SELECT 1 FROM outages WHERE subsystem = ?1 AND until IS NULL)";
    db.execute(sql, params![subsystem, Moment::now().0, sender, note])?;
    Ok(())
}
