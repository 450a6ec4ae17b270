//! What a session holds outside any file: TEMP and in-memory tables, views and triggers.
//!
//! A resume rebuilds them by running again the statements that wrote them and no file. That may
//! give something else, since later steps have changed their inputs, so each checkpoint carries a
//! digest of every object, and a resume goes on only if those that it still needs agree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::db::{Db, Object, UNREPEATABLE};
use super::stored::{Stored, digest};
use crate::script::Error;
use crate::script::checkpoint::cannot_resume;
use crate::script::checkpoint::table::quote;
use crate::script::text::mentions;

/// A table that is made from the time or `random()`, by a trigger or in chunks cannot be made again,
/// so up to this size it is saved.
const MOST_SAVED_ROWS: usize = 10_000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Summary {
    object: Object,
    kind: String,
    sql: String,
    digest: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SavedTable {
    object: Object,
    rows: Vec<Vec<Stored>>,
}

type Files = BTreeMap<String, PathBuf>;

fn qualified((schema, name): &Object) -> String {
    format!("{}.{}", quote(schema), quote(name))
}

#[derive(Default)]
pub(super) struct Memory {
    /// As of the last checkpoint.
    known: Vec<Summary>,
    /// Written since then.
    pub dirty: BTreeSet<Object>,
}

impl Memory {
    /// Every object as it is now, reading only the tables that have been written.
    pub fn summarize(&self, db: &Db, files: &Files) -> rusqlite::Result<Vec<Summary>> {
        let mut schemas = Vec::new();
        db.connection.pragma_query(None, "database_list", |row| {
            row.get(1).map(|name: String| schemas.push(name))
        })?;
        let mut all = Vec::new();
        for schema in schemas.into_iter().filter(|schema| !files.contains_key(schema)) {
            let mut query = db.connection.prepare(&format!(
                "SELECT name, type, sql FROM {}.sqlite_master WHERE type <> 'index' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' \
                 AND name NOT IN (SELECT name FROM pragma_table_list WHERE schema = ?1 AND type = 'shadow')",
                quote(&schema)
            ))?;
            for row in
                query.query_map([&schema], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?
            {
                let (name, kind, sql): (String, String, String) = row?;
                let object = (schema.clone(), name);
                let same =
                    self.known.iter().find(|known| known.object == object && known.sql == sql);
                let digest = match same.filter(|_| !self.dirty.contains(&object)) {
                    Some(same) => same.digest,
                    None if kind == "table" => {
                        xxh3_64_with_seed(sql.as_bytes(), digest_table(db, &object)?)
                    }
                    None => xxh3_64_with_seed(sql.as_bytes(), 0),
                };
                all.push(Summary { object, kind, sql, digest });
            }
        }
        Ok(all)
    }

    pub fn checkpointed(&mut self, all: Vec<Summary>) {
        self.known = all;
        self.dirty.clear();
    }

    /// Holds the rebuilt objects against those `expected`.
    pub fn verify(
        &mut self,
        db: &Db,
        files: &Files,
        expected: Vec<Summary>,
        is_needed: &dyn Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let rebuilt = self.summarize(db, files)?;
        let find = |among: &[Summary], one: &Summary| {
            among.iter().position(|other| other.object == one.object)
        };
        for extra in rebuilt.iter().filter(|one| find(&expected, one).is_none()) {
            db.connection.execute_batch(&format!(
                "DROP {} IF EXISTS {}",
                extra.kind.split(' ').next().unwrap_or_default(),
                qualified(&extra.object)
            ))?;
        }
        for lost in expected.iter().filter(|one| !rebuilt.contains(one)) {
            let name = &lost.object.1;
            let is_used = |other: &Summary| other.kind != "table" && mentions(&other.sql, name);
            if is_needed(name) || expected.iter().any(is_used) {
                return Err(cannot_resume(format!(
                    "the temporary {} '{name}' is needed and does not come out as it was: its input has changed",
                    lost.kind
                )));
            }
            if find(&rebuilt, lost).is_none() {
                // All that the script can still do with it is drop it.
                db.connection
                    .execute_batch(&format!("CREATE TABLE {} (unused)", qualified(&lost.object)))?;
            }
        }
        self.checkpointed(expected);
        Ok(())
    }
}

/// The rowid if there is one, and each column that is not generated, as SQL.
fn stored_columns(db: &Db, table: &Object) -> rusqlite::Result<Vec<String>> {
    let has_rowid =
        db.connection.prepare(&format!("SELECT _rowid_ FROM {}", qualified(table))).is_ok();
    let mut query = db.connection.prepare_cached("SELECT name FROM pragma_table_info(?1, ?2)")?;
    let named =
        query.query_map([&table.1, &table.0], |row| Ok(quote(&row.get::<_, String>(0)?)))?;
    has_rowid.then(|| Ok("_rowid_".into())).into_iter().chain(named).collect()
}

fn digest_table(db: &Db, table: &Object) -> rusqlite::Result<u64> {
    let sql = format!("SELECT {} FROM {}", stored_columns(db, table)?.join(", "), qualified(table));
    digest(&db.connection, &sql, [])
}

impl SavedTable {
    /// `None` for a table that is too big or is not an ordinary one. Its digest then decides.
    pub fn save(db: &Db, object: &Object) -> Option<Self> {
        let columns =
            stored_columns(db, object).ok().filter(|_| !object.1.starts_with("sqlite_"))?;
        let sql = format!(
            "SELECT {} FROM {} LIMIT {}",
            columns.join(", "),
            qualified(object),
            MOST_SAVED_ROWS + 1
        );
        let mut query = db.connection.prepare(&sql).ok()?;
        let rows = query
            .query_map([], |row| (0..columns.len()).map(|index| row.get(index)).collect())
            .ok()?;
        let rows: Vec<_> = rows.collect::<Result<_, _>>().ok()?;
        (rows.len() <= MOST_SAVED_ROWS).then(|| Self { object: object.clone(), rows })
    }

    pub fn restore(&self, db: &Db) -> rusqlite::Result<()> {
        let (table, columns) = (qualified(&self.object), stored_columns(db, &self.object)?);
        let (mut delete, deleting) = db.prepare(&format!("DELETE FROM {table}"))?;
        let marks = vec!["?"; columns.len()].join(", ");
        let (mut insert, inserting) =
            db.prepare(&format!("INSERT INTO {table} ({}) VALUES ({marks})", columns.join(", ")))?;
        // A trigger must not do its work a second time.
        if deleting.writes.len() > 1 || inserting.writes.len() > 1 {
            return Ok(());
        }
        delete.execute([])?;
        self.rows.iter().try_for_each(|row| insert.execute(row.iter().map(Stored::as_ref)))
    }
}

/// Whether a column's default is the time or `random()`.
pub(super) fn has_unrepeatable_default(db: &Db, (schema, name): &Object) -> bool {
    let sql = "SELECT group_concat(dflt_value, ' ') FROM pragma_table_info(?1, ?2)";
    let defaults = db
        .connection
        .prepare_cached(sql)
        .and_then(|mut query| query.query_row([name, schema], |row| row.get::<_, String>(0)));
    defaults.is_ok_and(|defaults| UNREPEATABLE.iter().any(|function| mentions(&defaults, function)))
}
