//! What should have run: schedules, calendars, and the report of missed runs.
//!
//! Nothing here launches a job on time. A schedule only describes what cron, systemd or
//! Kubernetes is meant to do, so that the registry's runs can be held against it.

mod calendar;
mod cron;
#[cfg(feature = "cli")]
mod edit;
mod evidence;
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
pub(crate) use self::{calendar::Calendar, cron::Due, edit::*, evidence::Cause};
use crate::registry::store::{json, rows};
use crate::registry::{Moment, Result};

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
    #[serde(flatten)]
    pub schedule: Schedule,
}

impl Version {
    /// Those of one job or of all, by name and then oldest first.
    fn load(db: &Connection, name: Option<&str>) -> Result<Vec<Self>> {
        rows(
            db,
            "SELECT * FROM schedules WHERE ?1 IS NULL OR name = ?1 ORDER BY name, since, rowid",
            [name],
            |row| {
                Ok(Self {
                    name: row.get("name")?,
                    since: row.get("since")?,
                    until: row.get::<_, Option<_>>("until")?.unwrap_or(Moment::MAX),
                    schedule: json(row, "definition")?,
                })
            },
        )
    }

    fn cron(&self) -> Result<cron::Cron> {
        cron::Cron::new(&self.schedule.cron, &self.schedule.tz)
    }
}
