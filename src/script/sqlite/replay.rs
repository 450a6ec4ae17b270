//! Rebuilds the session from the records of finished steps.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::counters::Counts;
use super::memory::{SavedTable, Summary};
use super::{Chunker, Sqlite};
use crate::script::checkpoint::{Record, damaged, is_default};
use crate::script::console::{Discard, Style};
use crate::script::text::{Chunk, Import, Statement};
use crate::script::{Error, Kind};

/// SQLite's part of a step's record.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SessionNote {
    /// The statements that changed the session and no file, as inclusive ranges.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replay: Vec<(usize, usize)>,
    #[serde(skip_serializing_if = "is_default")]
    pub counts: Counts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<SavedTable>,
    /// Every object outside a file, if any has changed since the last record that lists them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<Vec<Summary>>,
}

impl SessionNote {
    fn of(record: &Record) -> Result<Self, Error> {
        Self::deserialize(&record.session).map_err(damaged)
    }
}

fn is_replayed(record: &Record, index: usize) -> Result<bool, Error> {
    let Some(ranges) = record.session.get("replay") else { return Ok(false) };
    let ranges = Vec::<(usize, usize)>::deserialize(ranges).map_err(damaged)?;
    Ok(ranges.iter().any(|&(first, last)| (first..=last).contains(&index)))
}

pub(in crate::script) fn has_temp_objects(records: &[Record]) -> bool {
    records.iter().any(|record| record.session.get("objects").is_some())
}

/// A replay may fail because its input is gone by now. The digests decide whether that matters.
fn unless_stopped(replayed: Result<(), Error>) -> Result<(), Error> {
    match replayed {
        Err(error)
            if error.kind == Kind::Unavailable
                || error.state == Some(crate::SqlState::JOB_ENDED) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}

impl Sqlite {
    pub(super) fn replay_statement(
        &mut self,
        record: &Record,
        index: usize,
        statement: &Statement,
    ) -> Result<(), Error> {
        if !is_replayed(record, index)? {
            return Ok(());
        }
        if let Some(followed) = self.follow_block(&statement.class) {
            return Ok(followed?);
        }
        let Ok((mut prepared, effects)) = self.db.prepare(&statement.sql) else { return Ok(()) };
        // With a TEMP table missing, its name may lead to a real one.
        if effects.writes.iter().any(|(schema, _)| self.files.contains_key(schema)) {
            return Ok(());
        }
        let replayed = self.db.run(&mut prepared, &mut Discard);
        if !effects.writes.is_empty() {
            return unless_stopped(replayed);
        }
        self.files = self.db.files()?;
        replayed
    }

    pub fn replay_import(
        &mut self,
        record: &Record,
        index: usize,
        import: &Import,
        path: &Path,
        style: &Style,
    ) -> Result<(), Error> {
        if !is_replayed(record, index)? {
            return Ok(());
        }
        self.db.connection.execute_batch("SAVEPOINT jobend_replay")?;
        let imported = self.import_into(import, path, style, &mut |_, _| {}, true);
        unless_stopped(imported.map(drop))?;
        Ok(self.db.connection.execute_batch("RELEASE jobend_replay")?)
    }

    pub fn replay_as_one_chunk(&mut self, record: &Record, chunk: &Chunk) {
        if record.session.get("replay").is_some() {
            // Without bounds the statements fail, and the digests decide.
            let _ = Chunker::cover_all(self, chunk);
        }
    }

    pub(super) fn finish_replay(&mut self, record: &Record) -> Result<(), Error> {
        self.db.session.set_chunk(None);
        if !self.db.connection.is_autocommit() {
            self.db.connection.execute_batch("COMMIT")?;
        }
        let tables = SessionNote::of(record)?.tables;
        tables
            .iter()
            .try_for_each(|table| unless_stopped(table.restore(&self.db).map_err(Error::from)))
    }

    pub(super) fn verify_session(
        &mut self,
        records: &[Record],
        is_needed: &dyn Fn(&str) -> bool,
    ) -> Result<(), Error> {
        if let Some(record) = records.iter().rfind(|record| record.session.get("objects").is_some())
        {
            let expected = SessionNote::of(record)?.objects.unwrap_or_default();
            self.memory.verify(&self.db, &self.files, expected, is_needed)?;
        }
        // The script had done with these and removed them, and only the replay has made them again.
        for file in
            self.created.iter().filter(|file| !self.files.values().any(|open| open == *file))
        {
            if file.metadata().is_ok_and(|metadata| metadata.len() == 0) {
                let _ = std::fs::remove_file(file);
            }
        }
        let last = records.last().map(SessionNote::of).transpose()?.unwrap_or_default();
        self.counters.set(&self.db.connection, last.counts);
        Ok(())
    }
}
