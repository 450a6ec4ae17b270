//! What should have run: schedules, calendars, and the report of missed runs.
//!
//! Nothing here launches a job on time. A schedule only describes what cron, systemd or
//! Kubernetes is meant to do, so that the registry's runs can be held against it.

mod calendar;
mod cron;
#[cfg(feature = "cli")]
mod edit;
mod evidence;
#[cfg(feature = "cli")]
mod lookup;
mod report;
#[cfg(test)]
mod tests;
pub(crate) mod time;

use std::path::PathBuf;

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

pub(crate) use self::calendar::Rule;
pub(crate) use self::report::{Report, Slot};
#[cfg(feature = "cli")]
pub(crate) use self::{calendar::Calendar, cron::Due, edit::*, evidence::Cause, lookup::*};
use crate::registry::store::{json, rows};
use crate::registry::{Error, Moment, Result};

/// When a job is due, and how to run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub cron: String,
    pub tz: String,
    /// How late a launch still counts as on time.
    pub late_seconds: u64,
    pub calendars: Vec<String>,
    pub rule: Rule,
    /// If absent, that of the job's last run.
    pub subsystem: Option<String>,
    pub command: Vec<String>,
    pub directory: PathBuf,
}

/// A schedule as it stood for a time.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Version {
    pub name: String,
    pub since: Moment,
    #[serde(skip)]
    until: Moment,
    /// When it was stored. That is after `since` if it was backdated.
    #[serde(skip)]
    pub added_at: Moment,
    #[serde(flatten)]
    pub schedule: Schedule,
}

/// The column `definition`.
#[derive(Serialize, Deserialize)]
struct Definition {
    #[serde(flatten)]
    schedule: Schedule,
    added_at: Option<Moment>,
}

impl Version {
    /// Those of one job or of all, by name and then oldest first.
    fn load(db: &Connection, name: Option<&str>) -> Result<Vec<Self>> {
        let filter = if name.is_some() { "name = ?" } else { "? IS NULL" };
        let sql = format!(
            "SELECT name, since, until, definition FROM schedules WHERE {filter} ORDER BY name, since, rowid"
        );
        rows(db, &sql, [name], |row| {
            let (since, Definition { schedule, added_at }) = (row.get(1)?, json(row, 3)?);
            let until = row.get::<_, Option<_>>(2)?.unwrap_or(Moment::MAX);
            Ok(Self {
                name: row.get(0)?,
                since,
                until,
                added_at: added_at.unwrap_or(since),
                schedule,
            })
        })
    }

    /// Those that have not been replaced or removed, by name.
    fn in_force(db: &Connection) -> Result<Vec<Self>> {
        let mut versions = Self::load(db, None)?;
        versions.retain(|version| version.until == Moment::MAX);
        Ok(versions)
    }

    fn cron(&self) -> Result<cron::Cron> {
        cron::Cron::new(&self.schedule.cron, &self.schedule.tz)
    }
}

fn no_schedule(name: &str) -> Error {
    Error::NotFound(format!("there is no schedule named {name:?}"))
}
