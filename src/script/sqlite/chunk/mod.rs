//! Cuts a table into ranges of its key, so that one long statement can commit range by range.
//!
//! Bounds are always keys that are stored in the table, found by the key's own order. Rows with
//! equal keys therefore fall in one chunk, whatever the key's type and collation.

mod key;
mod outline;
pub(super) mod rules;

use std::time::{Duration, Instant};

use rusqlite::OptionalExtension;
use rusqlite::types::Value;
use serde::{Deserialize, Serialize};

pub(super) use key::Key;

use super::Sqlite;
use super::db::Db;
use super::stored::{Stored, digest};
use crate::script::Error;
use crate::script::checkpoint::table::quote;
use crate::script::checkpoint::{cannot_resume, damaged};
use crate::script::text::{Chunk, Item};

const TARGET: Duration = Duration::from_secs(1);

/// Where the last committed chunk ended.
#[derive(Serialize, Deserialize)]
struct Mark {
    last: Stored,
    /// Rows passed so far, for the estimate of progress.
    passed: u64,
    /// For a rowid, which VACUUM may renumber: the schema's version and a digest of the last row done.
    anchor: Option<(i64, u64)>,
}

pub(in crate::script) struct Chunker {
    key: Key,
    pace: Pace,
    last: Option<Stored>,
    passed: u64,
    extent: Extent,
}

/// What progress is measured against.
enum Extent {
    Keys(i64, i64),
    Rows(i64),
    Unknown,
}

impl Chunker {
    pub fn new(
        sqlite: &Sqlite,
        chunk: &Chunk,
        items: &[Item],
        mark: Option<serde_json::Value>,
    ) -> Result<Self, Error> {
        let db = &sqlite.db;
        let key = Key::find(db, chunk)?;
        for item in items {
            rules::check(db, &key, item)?;
        }
        key.refuse_nulls(db)?;
        let extent = match key.extremes(db)? {
            [Stored::Integer(least), Stored::Integer(most)] => Extent::Keys(least, most),
            _ => key.scalar(db, "max(_rowid_)").map_or(Extent::Unknown, Extent::Rows),
        };
        let mark = mark.map(serde_json::from_value::<Mark>).transpose().map_err(damaged)?;
        let (last, passed) = mark.map_or((None, 0), |mark| (Some(mark.last), mark.passed));
        Ok(Self { key, pace: Pace::new(chunk.every), last, passed, extent })
    }

    /// Refuses a resume if `mark` no longer divides the rows that are done from the rest.
    pub fn verify(sqlite: &Sqlite, chunk: &Chunk, mark: &serde_json::Value) -> Result<(), Error> {
        let Mark { last, anchor: then, .. } = Mark::deserialize(mark).map_err(damaged)?;
        let now = anchor(&sqlite.db, &Key::find(&sqlite.db, chunk)?, &last)?;
        if then.zip(now).is_some_and(|(then, now)| then.0 != now.0 && then.1 != now.1) {
            return Err(cannot_resume(format!(
                "the rowids of {} have changed, as they may in a VACUUM",
                chunk.table
            )));
        }
        Ok(())
    }

    /// Makes the whole table the chunk in hand.
    pub fn cover_all(sqlite: &Sqlite, chunk: &Chunk) -> Result<(), Error> {
        let key = Key::find(&sqlite.db, chunk)?;
        key.refuse_nulls(&sqlite.db)?;
        sqlite.db.session.set_chunk(Some(key.extremes(&sqlite.db)?.map(Into::into)));
        Ok(())
    }

    /// Takes the next chunk in hand, or gives false if no row is left.
    pub fn advance(&mut self, sqlite: &Sqlite) -> Result<bool, Error> {
        let db = &sqlite.db;
        let rows = self.pace.next_size();
        let Some(first) = self.following(db, 0)? else { return Ok(false) };
        let last = match self.following(db, rows - 1)? {
            Some(last) => last,
            None => self.key.scalar(db, &format!("max({})", self.key.column))?,
        };
        db.session.set_chunk(Some([first.into(), last.clone().into()]));
        self.passed = self.passed.saturating_add(rows);
        self.last = Some(last);
        Ok(true)
    }

    /// Puts the chunk down, and gives what a resume needs if rows are left.
    pub fn mark(&self, sqlite: &Sqlite) -> Result<Option<serde_json::Value>, Error> {
        let db = &sqlite.db;
        db.session.set_chunk(None);
        let (Some(last), Some(_)) = (&self.last, self.following(db, 0)?) else { return Ok(None) };
        let mark =
            Mark { last: last.clone(), passed: self.passed, anchor: anchor(db, &self.key, last)? };
        serde_json::to_value(mark).map(Some).map_err(Error::failed)
    }

    pub fn fraction(&self) -> Option<f64> {
        let fraction = match (&self.extent, &self.last) {
            (Extent::Keys(least, most), Some(Stored::Integer(last))) => {
                (*last as f64 - *least as f64 + 1.0) / (*most as f64 - *least as f64 + 1.0)
            }
            (Extent::Rows(rows), _) => self.passed as f64 / *rows as f64,
            _ => return None,
        };
        Some(fraction.clamp(0.0, 1.0))
    }

    /// The key that comes after the last chunk and `skip` more rows.
    fn following(&self, db: &Db, skip: u64) -> rusqlite::Result<Option<Stored>> {
        let Key { table, column, .. } = &self.key;
        let after =
            if self.last.is_some() { format!("{column} > ?1") } else { "?1 IS NULL".into() };
        let sql = format!(
            "SELECT {column} FROM {table} WHERE {after} ORDER BY {column} LIMIT 1 OFFSET ?2"
        );
        db.connection
            .prepare_cached(&sql)?
            .query_row((self.last.as_ref().map(Value::from), skip as i64), |row| row.get(0))
            .optional()
    }
}

fn anchor(db: &Db, key: &Key, last: &Stored) -> rusqlite::Result<Option<(i64, u64)>> {
    let Key { table, column, object, is_bare_rowid: true, .. } = key else {
        return Ok(None);
    };
    let version = db.connection.query_row(
        &format!("PRAGMA {}.schema_version", quote(&object.0)),
        [],
        |row| row.get(0),
    )?;
    let sql = format!(
        "SELECT {column}, * FROM {table} WHERE {column} <= ?1 ORDER BY {column} DESC LIMIT 1"
    );
    Ok(Some((version, digest(&db.connection, &sql, [Value::from(last)])?)))
}

/// Sizes chunks to about a second each, unless the script has given a size.
struct Pace {
    fixed: Option<u64>,
    size: f64,
    started: Option<Instant>,
    quickest: Duration,
}

impl Pace {
    fn new(fixed: Option<u64>) -> Self {
        Self { fixed, size: 1.0, started: None, quickest: Duration::MAX }
    }

    fn next_size(&mut self) -> u64 {
        if let Some(started) = self.started.replace(Instant::now()) {
            self.learn(started.elapsed());
        }
        self.fixed.unwrap_or(self.size as u64)
    }

    fn learn(&mut self, took: Duration) {
        // The first chunk, of one row, shows what a chunk costs however small it is. A statement
        // that builds an index each time must not be cut ever finer in pursuit of the second.
        self.quickest = self.quickest.min(took);
        let target = TARGET.max(self.quickest * 4);
        self.size = (self.size * target.div_duration_f64(took).min(32.0)).clamp(1.0, 1e12);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled_seconds(overhead: f64, per_row: f64) -> f64 {
        let mut pace = Pace::new(None);
        let cost = |pace: &Pace| overhead + per_row * pace.size.floor();
        (0..12).for_each(|_| pace.learn(Duration::from_secs_f64(cost(&pace))));
        cost(&pace)
    }

    #[test]
    fn chunks_settle_near_a_second_unless_overhead_would_swamp_them() {
        assert!((0.9..1.1).contains(&settled_seconds(0.005, 1e-6)));
        assert!((0.9..1.1).contains(&settled_seconds(0.005, 0.01)));
        assert!((7.0..9.0).contains(&settled_seconds(2.0, 1e-4)));
    }
}
