//! The column by which a table is cut.

use rusqlite::types::FromSql;

use crate::script::Error;
use crate::script::checkpoint::table::quote;
use crate::script::sqlite::db::{Db, Effects, Object};
use crate::script::sqlite::import::find_table;
use crate::script::sqlite::stored::Stored;
use crate::script::text::Chunk;

const ROWID_NAMES: [&str; 3] = ["rowid", "_rowid_", "oid"];

pub(in crate::script::sqlite) struct Key {
    pub object: Object,
    /// As the directive has it.
    pub named: String,
    /// Both quoted, for SQL.
    pub table: String,
    pub column: String,
    /// Every name by which a statement may call it.
    pub names: Vec<String>,
    /// A rowid that no INTEGER PRIMARY KEY pins down.
    pub is_bare_rowid: bool,
    is_generated: bool,
}

impl Key {
    pub fn find(db: &Db, chunk: &Chunk) -> Result<Self, Error> {
        let Some((object, kind)) = find_table(db, chunk.schema.as_deref(), &chunk.table)? else {
            return Err(Error::failed(format!("no such table: {}", chunk.table)));
        };
        let named = format!("{}.{}", chunk.table, chunk.column);
        if kind == "view" {
            return Err(Error::refused(format!(
                "{} is a view: chunk the table behind it",
                chunk.table
            )));
        }
        let table = format!("{}.{}", quote(&object.0), quote(&object.1));
        // Qualified, because SQLite takes an unknown name in quotes for a string.
        let column = format!("{}.{}", quote(&object.1), quote(&chunk.column));
        let mut plan = db
            .connection
            .prepare(&format!("EXPLAIN QUERY PLAN SELECT {column} FROM {table} ORDER BY {column}"))
            .map_err(|_| Error::failed(format!("no such column: {named}")))?;
        if plan
            .query_map([], |row| row.get::<_, String>(3))?
            .flatten()
            .any(|line| line.contains("TEMP B-TREE"))
        {
            return Err(Error::refused(format!(
                "the chunk key {named} has no index: create one, or use the rowid"
            )));
        }

        let strings = |sql: &str| -> rusqlite::Result<Vec<String>> {
            db.connection
                .prepare(sql)?
                .query_map([&object.1, &object.0], |row| row.get(0))?
                .collect()
        };
        let declared = strings("SELECT lower(name) FROM pragma_table_xinfo(?1, ?2)")?;
        // A primary key that has no index of its own is the rowid.
        let alias = strings(
            "SELECT lower(name) FROM pragma_table_xinfo(?1, ?2) WHERE pk \
             AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?1, ?2) WHERE origin = 'pk')",
        )?;
        let mut names: Vec<String> = ROWID_NAMES
            .map(String::from)
            .into_iter()
            .filter(|name| !declared.contains(name))
            .collect();
        names.extend(alias.iter().cloned());
        let is_rowid = names.contains(&chunk.column.to_ascii_lowercase());
        if !is_rowid {
            names = vec![chunk.column.clone()];
        }
        let is_generated =
            strings("SELECT lower(name) FROM pragma_table_xinfo(?1, ?2) WHERE hidden")?
                .contains(&chunk.column.to_ascii_lowercase());
        Ok(Self {
            object,
            named,
            is_generated,
            table,
            column,
            names,
            is_bare_rowid: is_rowid && alias.is_empty(),
        })
    }

    pub(super) fn is_written_by(&self, effects: &Effects) -> bool {
        let is_key = |column: &str| {
            self.is_generated || self.names.iter().any(|name| name.eq_ignore_ascii_case(column))
        };
        effects.inserts.contains(&self.object)
            || effects.updates.iter().any(|(table, column)| *table == self.object && is_key(column))
    }

    pub(super) fn refuse_nulls(&self, db: &Db) -> Result<(), Error> {
        let Self { table, column, named, .. } = self;
        if db
            .connection
            .prepare(&format!("SELECT 1 FROM {table} WHERE {column} IS NULL"))?
            .exists([])?
        {
            return Err(Error::refused(format!(
                "the chunk key {named} has NULLs, which no chunk would hold"
            )));
        }
        Ok(())
    }

    pub(super) fn scalar<T: FromSql>(&self, db: &Db, aggregate: &str) -> rusqlite::Result<T> {
        db.connection
            .query_row(&format!("SELECT {aggregate} FROM {}", self.table), [], |row| row.get(0))
    }

    pub(super) fn extremes(&self, db: &Db) -> rusqlite::Result<[Stored; 2]> {
        let extreme = |function| self.scalar(db, &format!("{function}({})", self.column));
        Ok([extreme("min")?, extreme("max")?])
    }
}
