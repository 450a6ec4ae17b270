//! How long the registry remembers.
//!
//! Runs that finished longer ago than the setting are deleted, a few each time that a run
//! finishes. The log of a run that is still going loses its lines at the same age.

use std::time::{Duration, Instant};

use rusqlite::{Connection, params};

use super::moment::millis;
use super::store::{extend, rows, value};
use super::{Moment, Registry, Result, keys};

/// Enough to compare a month's end with last year's.
const DEFAULT_KEEP: Duration = Duration::from_secs(400 * 86_400);
const RUNS_AT_A_TIME: usize = 50;
/// How long `prune` keeps the write lock at a time.
const LONGEST_TURN: Duration = Duration::from_millis(50);

const FORGET_RUN: [&str; 8] = [
    // Without the horizon, a forgotten run's slot would be reported as missed and run again.
    "INSERT INTO horizons SELECT name, min(counts_at, created_at) + 1 FROM runs WHERE id = ?
     ON CONFLICT (name) DO UPDATE SET until = max(until, excluded.until)",
    "DELETE FROM refusals WHERE name = (SELECT name FROM runs WHERE id = ?1)
     AND counts_at < (SELECT until FROM runs JOIN horizons USING (name) WHERE id = ?1)",
    "DELETE FROM log WHERE run = ?",
    "DELETE FROM steps WHERE run = ?",
    "DELETE FROM requests WHERE run = ?",
    "DELETE FROM launches WHERE run = ?",
    "DELETE FROM waits WHERE run = ?",
    "DELETE FROM runs WHERE id = ?",
];

impl Registry {
    /// How long finished runs are kept.
    pub fn keep(&self) -> Result<Duration> {
        self.read(keep)
    }

    /// Sets how long finished runs are kept.
    pub fn set_keep(&self, keep: Duration) -> Result<()> {
        self.write_for_good(|db| {
            Ok(db
                .execute("REPLACE INTO settings VALUES ('keep_ms', ?)", [millis(keep)])
                .map(drop)?)
        })
    }

    /// Deletes every run that is too old, and returns how many there were.
    pub fn prune(&self) -> Result<usize> {
        let mut total = 0;
        loop {
            let count = self.write(|db| {
                self.reap(db)?;
                let (start, mut count) = (Instant::now(), 0);
                while let more @ 1.. = self.prune_some(db)? {
                    count += more;
                    if start.elapsed() > LONGEST_TURN {
                        break;
                    }
                }
                Ok(count)
            })?;
            self.tidy();
            total += count;
            if count == 0 {
                return Ok(total);
            }
            // Jobs poll for the write lock, and must find it free now and then.
            std::thread::sleep(LONGEST_TURN / 5);
        }
    }

    pub(super) fn prune_some(&self, db: &Connection) -> Result<usize> {
        let cutoff = Moment::now().minus(keep(db)?);
        let sql = format!(
            "SELECT id FROM runs WHERE finished_at < ? ORDER BY finished_at LIMIT {RUNS_AT_A_TIME}"
        );
        let old: Vec<i64> = rows(db, &sql, [cutoff.0], |row| row.get(0))?;
        if !old.is_empty() {
            extend(db)?;
        }
        for &run in &old {
            keys::outlive(db, run)?;
            for sql in FORGET_RUN {
                db.prepare_cached(sql)?.execute([run])?;
            }
            let _ = std::fs::remove_file(self.output_of(run));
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
