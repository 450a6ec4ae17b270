//! Keys, which name units of work. A time with an offset is one key however it is written.

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::store::{is_extended, rows, value};
use super::{Moment, Registry, Result, State};

/// The time that a key names, if it names one.
pub(crate) fn instant(key: &str) -> Option<Timestamp> {
    key.parse().ok()
}

/// The same, unless its hyphen may be no minus sign, as in `…T10-05` or `…T10:00-11:00`. To take
/// two units of work for one would skip the second.
fn sure_instant(key: &str) -> Option<Timestamp> {
    let time = key.split('[').next()?;
    let is_whole = |(clock, offset): (&str, &str)| {
        clock.matches(':').count() == 2 && matches!(offset.len(), 4 | 5)
    };
    let is_sure = time.contains(['Z', 'z', '+']) || time.rsplit_once('-').is_some_and(is_whole);
    instant(key).filter(|_| is_sure)
}

fn meaning(key: &str) -> String {
    sure_instant(key).map_or_else(|| key.into(), |time| time.to_string())
}

impl Registry {
    /// The key as the job's latest run with it wrote it, which is how its checkpoint knows it.
    pub(crate) fn spelling(&self, name: &str, key: &str) -> Option<String> {
        sure_instant(key)?;
        self.read(|db| runs_with(db, name, key)).ok()?.pop().map(|(_, spelling, _)| spelling)
    }

    /// The run that completed this key, if any did.
    pub(crate) fn completed(&self, name: &str, key: &str) -> Result<Option<i64>> {
        self.dead()?;
        self.read(|db| {
            match runs_with(db, name, key)?.iter().rfind(|(.., state)| *state == State::Completed) {
                Some(&(run, ..)) => Ok(Some(run)),
                None if is_extended(db)? => value(
                    db,
                    "SELECT run FROM pruned_keys WHERE name = ? AND key = ?",
                    [name, &meaning(key)],
                ),
                None => Ok(None),
            }
        })
    }
}

/// A job's runs with this key, oldest first, each with the key as it wrote it.
fn runs_with(db: &Connection, name: &str, key: &str) -> Result<Vec<(i64, String, State)>> {
    let find = |filter: &str, argument: &dyn rusqlite::ToSql| {
        let sql =
            format!("SELECT id, key, state FROM runs WHERE name = ? AND {filter} ORDER BY id");
        rows(db, &sql, params![name, argument], |row| row.try_into())
    };
    let Some(time) = sure_instant(key) else { return find("key = ?", &key) };
    let mut runs: Vec<(_, String, _)> =
        find("counts_at = ? AND +key IS NOT NULL", &Moment::from(time).0)?;
    runs.retain(|(_, other, _)| sure_instant(other) == Some(time));
    Ok(runs)
}

/// Keeps the key of a run that is about to be pruned, unless it has a database to keep it.
pub(super) fn outlive(db: &Connection, run: i64) -> Result<()> {
    let sql = "SELECT name, key FROM runs WHERE id = ? AND key IS NOT NULL AND database IS NULL AND state = 'completed'";
    for (name, key) in rows(db, sql, [run], |row| <(String, String)>::try_from(row))? {
        db.prepare_cached("REPLACE INTO pruned_keys VALUES (?, ?, ?)")?.execute(params![
            name,
            meaning(&key),
            run
        ])?;
    }
    Ok(())
}
