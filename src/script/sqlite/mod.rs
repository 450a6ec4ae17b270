//! The SQLite engine of `jobend run`: each step is a transaction that carries its own checkpoint.

mod advice;
mod chunk;
mod classify;
mod counters;
mod create_as;
mod db;
mod files;
mod import;
mod lexer;
mod literals;
mod math;
mod memory;
mod raw;
mod rehearsal;
mod replay;
mod runaway;
mod series;
mod split;
mod store;
mod stored;
mod transaction;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) use advice::inspect;
pub(crate) use advice::written_on_end;
pub(super) use chunk::Chunker;
pub(crate) use files::{copy_database, locate};
pub(crate) use raw::configure_library;
pub(super) use replay::has_temp_objects;
pub(super) use split::split;
pub(crate) use stored::tally_rows;

use super::checkpoint::{Checkpoint, Header, Record, RunLock};
use super::console::Sink;
use super::engine::Engine;
use super::text::Statement;
use super::{Error, Options, Script, Step};
use crate::end::Job;
use crate::functions::Session;
use counters::Counters;
use db::Db;
use literals::Inserts;
use memory::Memory;
use store::Store;
use transaction::InHand;

pub(super) struct Sqlite {
    inserts: Inserts,
    db: Db,
    options: Options,
    /// The schemas that are files.
    files: BTreeMap<String, PathBuf>,
    /// The files that an ATTACH has made.
    created: Vec<PathBuf>,
    store: Store,
    memory: Memory,
    counters: Counters,
    runaway: runaway::Runaway,
    step: InHand,
    /// Finished steps that wrote no file, whose records go with the next that does.
    waiting: Vec<Record>,
    /// Where a checkpoint may begin before any step has written a file.
    first_home: Option<PathBuf>,
    last_step: usize,
    keeps_records: bool,
    is_vetted: bool,
    /// About the last statement, for the runner to take.
    pub warning: Option<Error>,
    lock: Option<RunLock>,
}

impl Sqlite {
    pub fn open(script: &Script, options: &Options, job: &Job) -> Result<Self, Error> {
        let attached = files::attached(script, options)?;
        let main = files::main(options)?;
        // With no file there is no checkpoint either, and a refusal now leaves no empty one behind.
        let is_vetted = !rehearsal::needs_tables(script)
            || !main.iter().chain(&attached).any(|file| file.exists());
        if is_vetted {
            rehearsal::refuse_faults(script, options, 0)?;
        }
        let candidates: Vec<PathBuf> =
            main.iter().chain(&attached).filter(|_| script.writes()).cloned().collect();
        let lock = candidates
            .first()
            .map(|data| RunLock::take(data, &options.name))
            .transpose()?
            .flatten();
        let mut connection = files::open(options)?;
        let runaway = runaway::Runaway::install(&mut connection, job, options.max_rows)?;
        let db = Db::new(connection, job, &options.params, true)?;
        Ok(Self {
            inserts: Inserts::default(),
            options: options.clone(),
            files: db.files()?,
            memory: Memory::default(),
            counters: Counters::install(&db.connection)?,
            runaway,
            step: InHand::default(),
            created: Vec::new(),
            waiting: Vec::new(),
            first_home: main.clone().filter(|_| script.writes() && attached.is_empty()),
            last_step: script.steps.len(),
            keeps_records: !candidates.is_empty(),
            store: Store::new(&options.name, main, candidates),
            is_vetted,
            warning: None,
            db,
            lock,
        })
    }
}

impl Engine for Sqlite {
    fn session(&self) -> &Arc<Session> {
        &self.db.session
    }

    fn saved(&mut self, key: Option<&str>) -> Result<Vec<Checkpoint>, Error> {
        let counts = self.counters.get(&self.db.connection);
        let saved = self.store.load(&self.db, key);
        self.counters.set(&self.db.connection, counts);
        saved
    }

    fn vet(&mut self, script: &Script, done: usize) -> Result<(), Error> {
        if self.is_vetted { Ok(()) } else { rehearsal::refuse_faults(script, &self.options, done) }
    }

    fn forget(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.store.close(&self.db, &checkpoint.header)?;
        self.counters.set(&self.db.connection, Default::default());
        Ok(())
    }

    fn resume(&mut self, _: &Checkpoint) -> Result<(), Error> {
        Ok(())
    }

    fn replay(
        &mut self,
        record: &Record,
        index: usize,
        statement: &Statement,
    ) -> Result<(), Error> {
        self.replay_statement(record, index, statement)
    }

    fn replayed(&mut self, record: &Record) -> Result<(), Error> {
        self.finish_replay(record)
    }

    fn verify(
        &mut self,
        records: &[Record],
        is_needed: &dyn Fn(&str) -> bool,
    ) -> Result<(), Error> {
        self.verify_session(records, is_needed)
    }

    fn begin(&mut self, step: &Step) -> Result<(), Error> {
        self.begin_step(step)
    }

    fn execute(&mut self, statement: &Statement, results: &mut dyn Sink) -> Result<u64, Error> {
        self.execute_in_step(statement, results)
    }

    fn commit(&mut self, checkpoint: Option<(&Header, Record)>) -> Result<(), Error> {
        self.commit_step(checkpoint)
    }

    fn rollback(&mut self) {
        self.roll_back_step();
    }

    fn suspend(&mut self, header: &Header) -> bool {
        let Some(home) = self.store.home(header).cloned() else { return false };
        // Digests of temporary tables could take longer than a stop should.
        if !self.waiting.is_empty() && self.memory.dirty.is_empty() {
            let _ = self.set_busy_timeout(std::time::Duration::ZERO);
            let _ = self
                .db
                .session
                .unguarded(|| self.store.save(&self.db, &home, header, &self.waiting));
            let _ = self.set_busy_timeout(files::BUSY_TIMEOUT);
        }
        true
    }

    fn finish(&mut self, header: &Header) -> Result<(), Error> {
        self.db.session.unguarded(|| {
            self.db.connection.pragma_update(None, "query_only", false)?;
            self.store.close(&self.db, header)
        })
    }

    fn lock(&self) -> Option<&RunLock> {
        self.lock.as_ref()
    }

    fn has_checkpoint(&self, header: &Header) -> bool {
        self.store.home(header).is_some()
    }
}
