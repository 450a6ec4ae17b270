//! How long the registry remembers.
//!
//! Runs that finished longer ago than the setting are deleted, a few each time that a run
//! finishes. The log of a run that is still going loses its lines at the same age.

use std::time::Duration;

use rusqlite::{Connection, params};

use super::moment::millis;
use super::store::{rows, value};
use super::{Moment, Registry, Result};

/// Enough to compare a month's end with last year's.
const DEFAULT_KEEP: Duration = Duration::from_secs(400 * 86_400);
const RUNS_AT_A_TIME: usize = 50;

impl Registry {
    /// How long finished runs are kept.
    pub fn keep(&self) -> Result<Duration> {
        self.read(keep)
    }

    /// Sets how long finished runs are kept.
    pub fn set_keep(&self, keep: Duration) -> Result<()> {
        self.write(|db| {
            Ok(db
                .execute("REPLACE INTO settings VALUES ('keep_ms', ?)", [millis(keep)])
                .map(drop)?)
        })
    }

    /// Deletes every run that is too old, and returns how many there were.
    pub fn prune(&self) -> Result<usize> {
        let mut total = 0;
        loop {
            let count = self.write(|db| self.reap(db).and_then(|()| self.prune_some(db)))?;
            self.tidy();
            total += count;
            if count < RUNS_AT_A_TIME {
                return Ok(total);
            }
        }
    }

    pub(super) fn prune_some(&self, db: &Connection) -> Result<usize> {
        let cutoff = Moment::now().minus(keep(db)?);
        let sql = format!(
            "SELECT id FROM runs WHERE finished_at < ? ORDER BY finished_at LIMIT {RUNS_AT_A_TIME}"
        );
        let old: Vec<i64> = rows(db, &sql, [cutoff.0], |row| row.get(0))?;
        for &run in &old {
            // Without the horizon, a forgotten run's slot would be reported as missed and run again.
            db.execute(
                "INSERT INTO horizons SELECT name, min(counts_at, created_at) + 1 FROM runs WHERE id = ?
                 ON CONFLICT (name) DO UPDATE SET until = max(until, excluded.until)",
                [run],
            )?;
            for table in ["log", "steps", "requests"] {
                db.execute(&format!("DELETE FROM {table} WHERE run = ?"), [run])?;
            }
            db.execute("DELETE FROM runs WHERE id = ?", [run])?;
            let _ = std::fs::remove_file(self.output_of(run));
        }
        if !old.is_empty() {
            db.execute("DELETE FROM refusals WHERE counts_at < (SELECT until FROM horizons h WHERE h.name = refusals.name)", [])?;
        }
        Ok(old.len())
    }

    /// Where a detached run's standard output and error go.
    pub(crate) fn output_of(&self, run: i64) -> std::path::PathBuf {
        self.home.join("output").join(format!("{run}.txt"))
    }
}

pub(super) fn prune_log(db: &Connection, run: i64) -> Result<()> {
    let sql = "DELETE FROM log WHERE run = ?1 AND position <
               (SELECT position FROM log WHERE run = ?1 AND at >= ?2 ORDER BY position LIMIT 1)";
    db.execute(sql, params![run, Moment::now().minus(keep(db)?).0])?;
    Ok(())
}

fn keep(db: &Connection) -> Result<Duration> {
    let stored = value::<i64>(db, "SELECT value FROM settings WHERE key = 'keep_ms'", [])?;
    Ok(stored.map_or(DEFAULT_KEEP, |ms| Duration::from_millis(ms.unsigned_abs())))
}
