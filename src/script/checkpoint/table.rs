//! Checkpoints as rows of `_jobend_checkpoint`, in the SQLite file that a step writes.
//!
//! Step 0 holds the header. The table is WITHOUT ROWID so that `last_insert_rowid()` stays the
//! script's own, and it is dropped when its last row goes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rusqlite::{Connection, ErrorCode, params};

use super::{Checkpoint, Header, Record, from_json};
use crate::end::SqlError;
use crate::script::{Error, Kind};

pub(crate) const NAME: &str = "_jobend_checkpoint";

const OURS: &str = "job = ?1 AND origin = ?2";

/// One job's rows in one file.
pub(crate) struct Table<'a> {
    pub connection: &'a Connection,
    pub schema: &'a str,
    pub job: &'a str,
    /// Empty in the job's own database. In an attached one, the way from there to the job's own,
    /// so that runs of one script on several databases can share an output.
    pub origin: &'a str,
}

pub(crate) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        if let Some(error) = SqlError::of(&error) {
            return error.into();
        }
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Kind::Unavailable,
            _ if error.sqlite_extended_error_code()
                == Some(rusqlite::ffi::SQLITE_READONLY_DBMOVED) =>
            {
                Kind::Unavailable
            }
            _ => Kind::Failed,
        };
        match error {
            rusqlite::Error::SqliteFailure(_, Some(message)) => Self::new(kind, message),
            other => Self::new(kind, other),
        }
    }
}

/// The schemas that are files, with their paths.
pub(crate) fn files(connection: &Connection) -> rusqlite::Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    connection.pragma_query(None, "database_list", |row| {
        let (schema, file): (String, String) = (row.get(1)?, row.get(2)?);
        if !file.is_empty() {
            files.insert(schema, file.into());
        }
        Ok(())
    })?;
    Ok(files)
}

/// Whether SQLite commits to these files atomically, which takes a rollback journal for each.
pub(crate) fn commit_together(
    connection: &Connection,
    schemas: impl IntoIterator<Item = impl AsRef<str>>,
) -> rusqlite::Result<bool> {
    for schema in schemas {
        let schema = Some(schema.as_ref());
        let journal: String =
            connection.pragma_query_value(schema, "journal_mode", |row| row.get(0))?;
        let synchronous: i64 =
            connection.pragma_query_value(schema, "synchronous", |row| row.get(0))?;
        if journal == "wal" || synchronous == 0 {
            return Ok(false);
        }
    }
    Ok(connection.path().is_some_and(|main| !main.is_empty()))
}

/// Clears a copy of a database of every run that was under way when it was made.
pub(crate) fn remove_unfinished(connection: &Connection) -> rusqlite::Result<()> {
    let table = Table { connection, schema: "main", job: "", origin: "" };
    if table.exists()? {
        connection.execute_batch(&format!(
            "DELETE FROM {NAME} WHERE (job, origin, key) IN (SELECT job, origin, key FROM {NAME} WHERE step > 0)"
        ))?;
        table.drop_if_empty()?;
    }
    Ok(())
}

impl Table<'_> {
    fn name(&self) -> String {
        format!("{}.{NAME}", quote(self.schema))
    }

    fn exists(&self) -> rusqlite::Result<bool> {
        let sql =
            format!("SELECT 1 FROM {}.sqlite_master WHERE name = '{NAME}'", quote(self.schema));
        self.connection.prepare(&sql)?.exists([])
    }

    /// The checkpoints that still have steps, and the one with `key` even if it has none.
    pub fn load(&self, key: Option<&str>) -> Result<Vec<Checkpoint>, Error> {
        if !self.exists()? {
            return Ok(Vec::new());
        }
        let table = self.name();
        let mut query = self.connection.prepare(&format!(
            "SELECT step, record FROM {table} WHERE {OURS} \
             AND key IN (SELECT ?3 UNION SELECT key FROM {table} WHERE {OURS} AND step > 0) ORDER BY key, step"
        ))?;
        let mut rows = query.query([self.job, self.origin, key.unwrap_or_default()])?;
        let mut found: Vec<Checkpoint> = Vec::new();
        while let Some(row) = rows.next()? {
            let json: String = row.get(1)?;
            match found.last_mut() {
                Some(checkpoint) if row.get::<_, i64>(0)? > 0 => {
                    checkpoint.records.push(from_json(&json)?)
                }
                _ => found
                    .push(Checkpoint { header: Header::from_json(&json)?, records: Vec::new() }),
            }
        }
        Ok(found)
    }

    /// Runs `write` in a transaction: the open one, or else one of its own.
    pub fn transact(&self, write: impl FnOnce(&Self) -> Result<(), Error>) -> Result<(), Error> {
        if !self.connection.is_autocommit() {
            return write(self);
        }
        let transaction = self.connection.unchecked_transaction()?;
        // Takes this file's write lock and no other's, since a transaction that has read cannot
        // wait for it. If the table is missing, creating it will.
        if let Ok(mut nothing) =
            self.connection.prepare(&format!("DELETE FROM {} WHERE 0", self.name()))
        {
            nothing.execute([])?;
        }
        write(self)?;
        Ok(transaction.commit()?)
    }

    /// Starts the run's rows in this file, in place of any under the same key.
    pub fn open(&self, header: &Header) -> rusqlite::Result<()> {
        self.connection.execute_batch(&format!(
            "CREATE TABLE IF NOT EXISTS {} (job TEXT, origin TEXT, key TEXT, step INTEGER, record TEXT NOT NULL, \
             PRIMARY KEY (job, origin, key, step)) WITHOUT ROWID",
            self.name()
        ))?;
        self.delete(header)?;
        self.put(header, 0, header)
    }

    pub fn save(&self, header: &Header, record: &Record) -> rusqlite::Result<()> {
        self.put(header, record.step, record)
    }

    /// Marks the run as finished, and keeps its steps.
    pub fn save_header(&self, header: &Header) -> rusqlite::Result<()> {
        self.put(header, 0, header)
    }

    /// Leaves only the header of a finished key, and nothing of any other run.
    pub fn close(&self, header: &Header) -> rusqlite::Result<()> {
        if header.finished && header.key.is_some() {
            return self.open(header);
        }
        if self.exists()? {
            self.delete(header)?;
            self.drop_if_empty()?;
        }
        Ok(())
    }

    fn drop_if_empty(&self) -> rusqlite::Result<()> {
        if self.connection.prepare(&format!("SELECT 1 FROM {}", self.name()))?.exists([])? {
            return Ok(());
        }
        self.connection.execute_batch(&format!("DROP TABLE {}", self.name()))
    }

    fn delete(&self, header: &Header) -> rusqlite::Result<usize> {
        let sql = format!("DELETE FROM {} WHERE {OURS} AND key = ?3", self.name());
        self.connection
            .execute(&sql, [self.job, self.origin, header.key.as_deref().unwrap_or_default()])
    }

    fn put(
        &self,
        header: &Header,
        step: usize,
        value: &impl serde::Serialize,
    ) -> rusqlite::Result<()> {
        let json = serde_json::to_string(value)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        let key = header.key.as_deref().unwrap_or_default();
        let sql = format!("REPLACE INTO {} VALUES (?1, ?2, ?3, ?4, ?5)", self.name());
        self.connection.prepare_cached(&sql)?.execute(params![
            self.job,
            self.origin,
            key,
            step as i64,
            json
        ])?;
        Ok(())
    }
}
