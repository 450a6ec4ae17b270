//! Keeps `changes()`, `total_changes()` and `last_insert_rowid()` the script's own, although
//! checkpoints are written on its connection and a resume starts on a new one.

use std::sync::{Arc, Mutex};

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use serde::{Deserialize, Serialize};

use super::raw;
use crate::end::lock;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counts {
    changes: i64,
    total_changes: i64,
    last_insert_rowid: i64,
}

#[derive(Default)]
struct Correction {
    /// What `changes()` gives while SQLite's total is still this.
    changes: Option<(i64, u64)>,
    total_offset: i64,
}

impl Correction {
    fn apply(&self, (changes, total): (u64, u64)) -> [i64; 2] {
        let kept = self.changes.filter(|&(_, at)| at == total);
        [kept.map_or(changes as i64, |(changes, _)| changes), total as i64 + self.total_offset]
    }
}

pub(super) struct Counters(Arc<Mutex<Correction>>);

impl Counters {
    pub fn install(connection: &Connection) -> rusqlite::Result<Self> {
        let correction = Arc::new(Mutex::new(Correction::default()));
        for (index, name) in ["changes", "total_changes"].into_iter().enumerate() {
            let correction = correction.clone();
            let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
            connection.create_scalar_function(name, 0, flags, move |context| {
                Ok(lock(&correction).apply(raw::changes(context)?)[index])
            })?;
        }
        Ok(Self(correction))
    }

    pub fn get(&self, connection: &Connection) -> Counts {
        let [changes, total_changes] =
            lock(&self.0).apply((connection.changes(), connection.total_changes()));
        Counts { changes, total_changes, last_insert_rowid: connection.last_insert_rowid() }
    }

    pub fn set(&self, connection: &Connection, counts: Counts) {
        let total = connection.total_changes();
        *lock(&self.0) = Correction {
            changes: Some((counts.changes, total)),
            total_offset: counts.total_changes - total as i64,
        };
        raw::set_last_insert_rowid(connection, counts.last_insert_rowid);
    }

    /// The script has run an INSERT, UPDATE or DELETE, so SQLite's own count is right again.
    pub fn release(&self) {
        lock(&self.0).changes = None;
    }
}
