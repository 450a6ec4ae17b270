//! A step as a transaction: what it touches, and where its record must therefore go.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::db::{Effects, Object};
use super::memory::{SavedTable, has_unrepeatable_default};
use super::replay::SessionNote;
use super::{Sqlite, raw};
use crate::script::checkpoint::table::commit_together;
use crate::script::checkpoint::{Header, Record};
use crate::script::console::Sink;
use crate::script::text::{Class, Statement};
use crate::script::{Error, Step};

/// Records of steps that only read may pile up to this many before they are saved.
const MOST_WAITING: usize = 1000;

/// What is known of the step in hand.
#[derive(Default)]
pub(super) struct InHand {
    in_transaction: bool,
    in_block: bool,
    is_spoilt: bool,
    statements: usize,
    files: BTreeSet<String>,
    in_memory: BTreeSet<Object>,
    is_unrepeatable: bool,
    replay: Vec<(usize, usize)>,
}

impl InHand {
    /// Takes account of the statement that is running.
    pub fn note(&mut self, effects: &Effects, files: &BTreeMap<String, PathBuf>) {
        let (mut to_file, mut to_memory) = (false, false);
        for object in &effects.writes {
            if !files.contains_key(&object.0) {
                to_memory = true;
                if !self.in_memory.contains(object) {
                    self.in_memory.insert(object.clone());
                }
            } else {
                to_file = true;
                if !self.files.contains(&object.0) {
                    self.files.insert(object.0.clone());
                }
            }
        }
        self.is_unrepeatable |= to_memory && (effects.is_unrepeatable || to_file);
        if (to_memory || effects.changes_session) && !to_file {
            let index = self.statements - 1;
            match self.replay.last_mut() {
                Some((_, last)) if *last + 1 >= index => *last = index,
                _ => self.replay.push((index, index)),
            }
        }
    }

    pub fn count_statement(&mut self) {
        self.statements += 1;
    }
}

enum Executed {
    /// An INSERT, UPDATE or DELETE.
    RowChange,
    NewTable {
        rows: u64,
    },
    Other,
}

/// The refusal of a step whose files SQLite would commit one after another.
pub(super) fn split_commit(schemas: &BTreeSet<String>) -> Error {
    Error::refused(format!(
        "this step writes to {}, which cannot commit together in WAL mode, with synchronous off or without --db: \
         give each its own step",
        Vec::from_iter(schemas.iter().map(String::as_str)).join(" and ")
    ))
}

impl Sqlite {
    pub(super) fn begin_step(&mut self, step: &Step) -> Result<(), Error> {
        let is_single = step.statements <= 1 && step.chunk.is_none();
        let in_transaction = step.writes || !is_single;
        self.step =
            InHand { in_transaction, is_unrepeatable: step.chunk.is_some(), ..InHand::default() };
        // A transaction that has read cannot wait for the write lock, so it takes that first,
        // unless that would lock attached files which it may only read.
        let locks =
            step.takes_lock || (step.writes && !is_single && self.files.keys().eq(["main"]));
        if in_transaction {
            self.db
                .connection
                .prepare_cached(if locks { "BEGIN IMMEDIATE" } else { "BEGIN" })?
                .execute([])?;
        }
        Ok(())
    }

    /// The script's own transaction is a savepoint within the step's.
    pub(super) fn follow_block(&mut self, class: &Class) -> Option<rusqlite::Result<()>> {
        let sql = match class {
            Class::Begin { .. } => "SAVEPOINT jobend_block",
            Class::Commit if self.step.in_block => "RELEASE jobend_block",
            Class::Commit => "",
            Class::Rollback => "ROLLBACK TO jobend_block; RELEASE jobend_block",
            _ => return None,
        };
        self.step.in_block = matches!(class, Class::Begin { .. });
        Some(self.db.connection.execute_batch(sql))
    }

    pub(super) fn execute_in_step(
        &mut self,
        statement: &Statement,
        results: &mut dyn Sink,
    ) -> Result<u64, Error> {
        self.step.count_statement();
        let before = self.db.connection.total_changes();
        self.runaway.watch(true);
        let executed = self.execute_noting(statement, results);
        self.runaway.watch(false);
        self.step.is_spoilt = executed.is_err() && !raw::blames_statement(&self.db.connection);
        let changed = self.db.connection.total_changes() - before;
        match executed? {
            Executed::RowChange => self.counters.release(),
            Executed::NewTable { rows } => return Ok(rows),
            Executed::Other => {}
        }
        Ok(changed)
    }

    fn execute_noting(
        &mut self,
        statement: &Statement,
        results: &mut dyn Sink,
    ) -> Result<Executed, Error> {
        if let Some(followed) = self.follow_block(&statement.class) {
            self.inserts.forget();
            self.step.note(&Effects::of_session(), &self.files);
            return Ok(followed.map(|()| Executed::Other)?);
        }
        if let Some((effects, inserted)) = self.inserts.run(&self.db, &statement.sql) {
            self.step.note(effects, &self.files);
            return Ok(inserted.map(|()| Executed::RowChange)?);
        }
        let (mut prepared, mut effects) = self.db.prepare(&statement.sql)?;
        if effects.drops_journal() && !self.files.is_empty() {
            self.warning = Some(Error::failed(
                "journal_mode stays as it is: without a journal a stop would corrupt the database",
            ));
            (prepared, effects) = self.db.prepare("PRAGMA journal_mode")?;
        }
        if !effects.changes_rows() {
            self.inserts.forget();
        }
        self.step.note(&effects, &self.files);
        if let Some(rows) = self.create_as(&statement.sql, &effects)? {
            return Ok(Executed::NewTable { rows });
        }
        self.db.run(&mut prepared, results)?;
        if matches!(statement.class, Class::Alone(_)) {
            self.files = self.db.files()?;
        }
        Ok(if effects.changes_rows() { Executed::RowChange } else { Executed::Other })
    }

    /// Whether the last error undid its own statement and no more.
    pub fn step_is_intact(&self) -> bool {
        !self.step.is_spoilt && self.step.in_transaction != self.db.connection.is_autocommit()
    }

    pub(super) fn commit_step(
        &mut self,
        checkpoint: Option<(&Header, Record)>,
    ) -> Result<(), Error> {
        if self.step.files.len() > 1 && !commit_together(&self.db.connection, &self.step.files)? {
            return Err(split_commit(&self.step.files));
        }
        let Some((header, mut record)) = checkpoint.filter(|_| self.keeps_records) else {
            return self.end_transaction();
        };
        self.memory.dirty.extend(self.step.in_memory.iter().cloned());
        let home = self.home_for(header, &record);
        let counts = self.counters.get(&self.db.connection);
        let to_save =
            self.step.in_memory.iter().filter(|table| {
                self.step.is_unrepeatable || has_unrepeatable_default(&self.db, table)
            });
        let objects = home
            .as_ref()
            .filter(|_| !self.memory.dirty.is_empty())
            .map(|_| self.memory.summarize(&self.db, &self.files));
        let note = SessionNote {
            replay: self.step.replay.clone(),
            counts,
            tables: to_save.filter_map(|table| SavedTable::save(&self.db, table)).collect(),
            objects: objects.transpose()?,
        };
        record.session = serde_json::to_value(&note).map_err(Error::failed)?;
        // A chunk's record replaces that of the chunk before it.
        let earlier = self.waiting.pop_if(|last| last.step == record.step);
        self.waiting.push(record);
        let committed = self.save_and_commit(home.as_ref(), header);
        match (&committed, home) {
            (Err(_), _) => drop(self.waiting.splice(self.waiting.len() - 1.., earlier)),
            (Ok(()), Some(home)) => {
                self.waiting.clear();
                self.store.joined(home, header);
                note.objects.into_iter().for_each(|all| self.memory.checkpointed(all));
            }
            (Ok(()), None) => {}
        }
        self.counters.set(&self.db.connection, counts);
        committed
    }

    fn save_and_commit(&mut self, home: Option<&PathBuf>, header: &Header) -> Result<(), Error> {
        let save =
            || home.map_or(Ok(()), |home| self.store.save(&self.db, home, header, &self.waiting));
        if !self.step.in_transaction {
            // What such a step did stands already, so an end must not keep it from being recorded.
            return self.db.session.unguarded(save);
        }
        save()?;
        self.end_transaction()
    }

    /// The file for the step's record, or `None` if the record can wait.
    fn home_for(&self, header: &Header, record: &Record) -> Option<PathBuf> {
        let home = self.store.home(header);
        let is_last = record.step == self.last_step && record.chunk.is_none();
        if is_last
            && home.is_none()
            && self.options.repeat.is_some()
            && record.files.publish.is_empty()
        {
            // The pass commits all at once, and is meant to run again whatever becomes of it.
            return None;
        }
        let written = self.step.files.first().and_then(|schema| self.files.get(schema));
        let is_due = record.files.reach_outside() || self.waiting.len() >= MOST_WAITING;
        written
            .or(home.filter(|_| is_due))
            .or(self.first_home.as_ref().filter(|_| record.files.ran_program))
            .cloned()
    }

    fn end_transaction(&mut self) -> Result<(), Error> {
        if self.step.in_transaction {
            self.db.connection.prepare_cached("COMMIT")?.execute([])?;
            self.step.in_transaction = false;
        }
        Ok(())
    }

    pub(super) fn roll_back_step(&mut self) {
        self.db.session.set_chunk(None);
        self.inserts.forget();
        self.step = InHand::default();
        if !self.db.connection.is_autocommit() {
            let _ = self.db.connection.execute_batch("ROLLBACK");
        }
    }
}
