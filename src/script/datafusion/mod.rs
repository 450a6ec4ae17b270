//! The DataFusion engine.
//!
//! A step is one [`Transaction`](crate::datafusion::output::Transaction), and its record is one more
//! file in it, so outputs and checkpoint are published together or not at all.

mod bind;
mod catalog;
mod compression;
mod files;
mod inspect;
mod outputs;
mod results;
mod session;
mod setup;
mod split;
mod store;
mod tables;

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::checkpoint::{Checkpoint, Header, Record, RunLock, cannot_resume, damaged};
use super::console::Sink;
use super::engine::Engine;
use super::text::Statement;
use super::{Error, Options, Script, Step};
use crate::{Job, Session, SqlState};
use files::{Notes, Watch};
pub(super) use inspect::inspect;
use session::{Open, Shaping, Work};
use setup::Threads;
pub(super) use split::split;
use store::Store;
use tables::Change;

/// Steps that write no file are saved with the next that does, or once they have taken this long.
const WORTH_SAVING: Duration = Duration::from_secs(10);

/// A record's `session`. The last record of each save has the tables and files of all of them.
#[derive(Default, Serialize, Deserialize)]
struct Saved {
    shaping: Shaping,
    tables: Vec<Change>,
    files: Notes,
    /// It was the script's last step, so the session was not saved.
    is_last: bool,
}

pub(super) struct DataFusion {
    step: Option<Open>,
    work: Work,
    last_step: usize,
    /// Every step of the resumed run is done, and nothing needs a session.
    is_over: bool,
    /// Finished steps that the checkpoint lacks, and what they read.
    waiting: Vec<(Record, Saved)>,
    unsaved: Notes,
    last_save: Instant,
    threads: Threads,
    /// Last, since it holds the run lock.
    store: Option<Store>,
}

impl DataFusion {
    pub fn open(script: &Script, options: &Options, job: &Job) -> Result<Self, Error> {
        if options.db.is_some() {
            return Err(Error::refused(
                "--db is for SQLite: DataFusion keeps its checkpoint beside the outputs, or in --state",
            ));
        }
        let places = outputs::places(script, options)?;
        let (threads, ctx, session) = setup::start(options, job)?;
        let store = Store::open(&places, &options.name)?;
        let watch = store.as_ref().map(|store| Watch::new(&store.folder));
        let mut work = Work::new(ctx, session, watch, script.on_end.is_some());
        work.outputs = places.outputs;
        Ok(Self {
            step: None,
            work,
            last_step: script.steps.len(),
            is_over: false,
            waiting: Vec::new(),
            unsaved: Notes::default(),
            last_save: Instant::now(),
            threads,
            store,
        })
    }

    /// The waiting records, with `tables` and `files` added to the last of them.
    fn records(&mut self, tables: &[Change], files: Notes) -> Result<Vec<Record>, Error> {
        if let Some((_, last)) = self.waiting.last_mut() {
            (last.tables, last.files) = (tables.to_vec(), files);
        }
        let whole = |(record, saved): &(Record, Saved)| {
            Ok(Record {
                session: serde_json::to_value(saved).map_err(Error::failed)?,
                ..record.clone()
            })
        };
        self.waiting.iter().map(whole).collect()
    }

    /// Adds the checkpoint's new files to the step, whose record is the last that waits.
    fn save_with(&mut self, step: &mut Open, header: &Header) -> Result<Vec<Change>, Error> {
        let (Some(store), Some(watch)) = (&self.store, &mut self.work.watch) else {
            return Ok(Vec::new());
        };
        let (mut tables, mut files) = (Vec::new(), self.unsaved.clone());
        if step.number < self.last_step {
            watch.publishing(&step.outputs)?;
            files.extend(watch.step.clone());
            let stem = store.stem(header, step.number)?;
            tables = self.threads.run(self.work.tables.save(
                &store.folder,
                &stem,
                self.work.session.job(),
            ))?;
        }
        let records = self.records(&tables, files)?;
        if let Some(store) = &self.store {
            let (path, content) = store.entry(header, records)?;
            self.threads.run(async { Ok(step.outputs.put(path, &content).await?) })?;
        }
        Ok(tables)
    }

    fn publish(
        &mut self,
        step: &mut Open,
        header: Option<&Header>,
    ) -> Result<Option<Vec<Change>>, Error> {
        let is_due = step.outputs.targets().next().is_some()
            || (self.last_save.elapsed() > WORTH_SAVING && step.number < self.last_step);
        let saved =
            header.filter(|_| is_due).map(|header| self.save_with(step, header)).transpose()?;
        let outputs = std::mem::replace(&mut step.outputs, self.work.begin(0).outputs);
        self.threads.run(async { Ok(outputs.commit().await?) })?;
        Ok(saved)
    }

    fn save_waiting(&mut self, header: &Header) -> Result<(), Error> {
        let Some(store) = &self.store else { return Ok(()) };
        let stem = store.stem(header, self.waiting.last().map_or(0, |(record, _)| record.step))?;
        let tables = self.threads.run(self.work.tables.save(&store.folder, &stem, &Job::new()))?;
        let records = self.records(&tables, self.unsaved.clone())?;
        self.store.iter().try_for_each(|store| {
            store
                .entry(header, records.clone())
                .and_then(|(path, content)| store.write(&path, &content))
        })
    }
}

fn saved(record: &Record) -> Result<Saved, Error> {
    Saved::deserialize(&record.session).map_err(damaged)
}

impl Engine for DataFusion {
    fn session(&self) -> &Arc<Session> {
        &self.work.session
    }

    fn saved(&mut self, key: Option<&str>) -> Result<Vec<Checkpoint>, Error> {
        self.store.as_ref().map_or(Ok(Vec::new()), |store| store.load(key))
    }

    fn forget(&mut self, _: &Checkpoint) -> Result<(), Error> {
        self.store.iter().try_for_each(Store::forget)
    }

    fn resume(&mut self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let (Some(store), Some(watch)) = (&self.store, &mut self.work.watch) else { return Ok(()) };
        self.is_over = checkpoint.records.len() == self.last_step;
        for record in &checkpoint.records {
            let Saved { tables, files, is_last, .. } = saved(record)?;
            if is_last && !self.is_over {
                return Err(cannot_resume("every step is done, and the script has more steps now"));
            }
            self.work.tables.apply(&store.folder, tables);
            watch.done.extend(files);
        }
        Ok(())
    }

    fn replay(
        &mut self,
        record: &Record,
        index: usize,
        statement: &Statement,
    ) -> Result<(), Error> {
        let Some(store) = self.store.as_ref().filter(|_| !self.is_over) else { return Ok(()) };
        let shaping = Shaping::deserialize(&record.session["shaping"]).map_err(damaged)?;
        let replayed = self.threads.run(self.work.replay(
            &shaping,
            (record.step, index),
            statement,
            &store.folder,
        ));
        replayed.map_err(
            |error| if error.state.is_some() { error } else { cannot_resume(error.message) },
        )
    }

    fn replayed(&mut self, _: &Record) -> Result<(), Error> {
        Ok(())
    }

    fn verify(&mut self, _: &[Record], is_needed: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        if self.is_over { Ok(()) } else { self.threads.run(self.work.verify(is_needed)) }
    }

    fn begin(&mut self, step: &Step) -> Result<(), Error> {
        self.step = Some(self.work.begin(step.number));
        Ok(())
    }

    fn execute(&mut self, statement: &Statement, results: &mut dyn Sink) -> Result<u64, Error> {
        let step = self.step.as_mut().ok_or_else(|| Error::failed("no step is open"))?;
        self.threads.run(self.work.execute(step, statement, results))
    }

    fn commit(&mut self, checkpoint: Option<(&Header, Record)>) -> Result<(), Error> {
        let Some(mut step) = self.step.take() else { return Ok(()) };
        let (header, record) = checkpoint.filter(|_| self.store.is_some()).unzip();
        let (waited, is_last) = (self.waiting.len(), step.number == self.last_step);
        self.waiting.extend(record.map(|record| {
            (record, Saved { shaping: take(&mut step.shaping), is_last, ..Saved::default() })
        }));
        let saved = match self.publish(&mut step, header) {
            Ok(saved) => saved,
            Err(error) => {
                // Other failures may have come after the commit point, and the records with them.
                let is_undone = error.state == Some(SqlState::JOB_ENDED);
                self.waiting.truncate(if is_undone { waited } else { 0 });
                self.step = Some(step);
                return Err(error);
            }
        };
        drop(step);
        self.threads.block_on(self.work.tables.commit());
        if let (Some(store), Some(watch)) = (&self.store, &mut self.work.watch) {
            self.unsaved.extend(watch.step.clone());
            watch.done.extend(take(&mut watch.step));
            if let Some(tables) = saved {
                self.work.tables.apply(&store.folder, tables);
                (self.waiting, self.unsaved, self.last_save) =
                    (Vec::new(), Notes::default(), Instant::now());
            }
        }
        Ok(())
    }

    fn rollback(&mut self) {
        if let Some(step) = self.step.take() {
            self.threads.block_on(self.work.rollback(step));
        }
    }

    fn suspend(&mut self, header: &Header) -> bool {
        let has_run = self.has_checkpoint(header);
        if has_run && !self.waiting.is_empty() && self.work.tables.are_saved() {
            // Should this fail, those steps run again, and they wrote no file.
            let _ = self.save_waiting(header);
        }
        has_run
    }

    fn finish(&mut self, header: &Header) -> Result<(), Error> {
        self.store.iter().try_for_each(|store| store.finish(header))
    }

    fn lock(&self) -> Option<&RunLock> {
        self.store.as_ref()?.lock.as_ref()
    }

    fn has_checkpoint(&self, _: &Header) -> bool {
        self.store.as_ref().is_some_and(Store::has_run)
    }
}
