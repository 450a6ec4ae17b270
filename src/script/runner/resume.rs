//! Brings a new session to where a checkpoint left off, writing to no database on the way.

use std::io::ErrorKind;
use std::path::Path;

use super::Pass;
use crate::script::checkpoint::{Checkpoint, Header, Record, cannot_resume};
use crate::script::sqlite::{Chunker, has_temp_objects};
use crate::script::text::{Body, Command, Item, Reader, mentions};
use crate::script::{Error, Event, Step};

impl Pass<'_> {
    /// Passes over the finished steps, and gives the record of one that has chunks left.
    pub(super) fn resume(
        &mut self,
        checkpoint: Checkpoint,
        items: &mut Reader<'_>,
    ) -> Result<Option<Record>, Error> {
        let (steps, records) = (&self.script.steps, &checkpoint.records);
        self.engine.resume(&checkpoint)?;
        let errors = records.iter().map(|record| record.errors).sum();
        self.header = Header { errors, ..checkpoint.header.clone() };
        self.refuse_changes(records)?;
        let partial = records.last().filter(|last| last.chunk.is_some());
        self.done = records.len() - usize::from(partial.is_some());
        if self.engine.sqlite().is_ok() && has_temp_objects(records) {
            self.observer.notice(&Event::Rebuilding);
        }
        for (step, record) in steps.iter().zip(&records[..self.done]) {
            self.replay(step, record, items)?;
        }
        if let Some(partial) = partial {
            self.engine.replayed(partial)?;
        }
        let (script, done) = (self.script, self.done);
        self.engine.verify(records, &|name| is_needed(script, done, name).unwrap_or(true))?;
        if let Some((Some(chunk), Some(mark))) =
            partial.map(|partial| (&steps[done].chunk, &partial.chunk))
        {
            Chunker::verify(self.engine.sqlite()?, chunk, mark)?;
        }
        self.engine.vet(script, done)?;
        self.console.resume(records)?;
        self.observer.notice(&Event::Resuming(&checkpoint));
        Ok(partial.cloned())
    }

    fn refuse_changes(&mut self, records: &[Record]) -> Result<(), Error> {
        for record in records {
            let state = if record.chunk.is_some() { "is partly done" } else { "is done" };
            match self.script.steps.get(record.step - 1) {
                Some(step) if step.hash == record.hash => self.note_inputs(record),
                Some(step) => {
                    return Err(cannot_resume(format!(
                        "step '{}' {state}, and has changed",
                        record.label
                    ))
                    .at(&step.place));
                }
                None => {
                    return Err(cannot_resume(format!(
                        "step '{}' {state}, and has been removed",
                        record.label
                    )));
                }
            }
        }
        for (path, input) in &self.inputs {
            match input.is_unchanged(Path::new(path)) {
                Ok(true) => {}
                // Its rows are loaded, and moving an input away afterwards is common.
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Ok(false) => {
                    return Err(cannot_resume(format!(
                        "{path} has changed since a finished step read it"
                    )));
                }
                Err(cause) => {
                    return Err(cannot_resume(format!("cannot read {path} again: {cause}")));
                }
            }
        }
        Ok(())
    }

    pub(super) fn note_inputs(&mut self, record: &Record) {
        for (path, input) in &record.files.read {
            match input {
                Some(input) => self.inputs.insert(path.clone(), input.clone()),
                None => self.inputs.remove(path),
            };
        }
    }

    fn replay(
        &mut self,
        step: &Step,
        record: &Record,
        items: &mut Reader<'_>,
    ) -> Result<(), Error> {
        if let Some(chunk) = &step.chunk {
            self.engine.sqlite()?.replay_as_one_chunk(record, chunk);
        }
        let mut index = 0;
        for item in step.take_items(items) {
            let item = item?;
            self.job.check()?;
            self.replay_item(&item, record, &mut index).map_err(|error| error.at(&item.place))?;
        }
        self.engine.replayed(record)
    }

    fn replay_item(
        &mut self,
        item: &Item,
        record: &Record,
        index: &mut usize,
    ) -> Result<(), Error> {
        match &item.body {
            Body::Statement(statement) if self.is_ours_to_run(statement) => return Ok(()),
            Body::Statement(statement) => self.engine.replay(record, *index, statement)?,
            Body::Command(Command::Import(import), _) => {
                let path = self.console.locate(&import.file)?;
                self.engine.sqlite()?.replay_import(
                    record,
                    *index,
                    import,
                    &path,
                    &self.console.style,
                )?;
            }
            Body::Command(Command::Output(output), _) => {
                self.console.recall(output);
                return Ok(());
            }
            Body::Command(
                Command::Print(_) | Command::Shell(_) | Command::VacuumInto { .. },
                _,
            ) => return Ok(()),
            Body::Command(..) | Body::Directive(_) => {
                return self.perform(item, &mut Record::default());
            }
        }
        *index += 1;
        Ok(())
    }
}

/// Whether any statement that has yet to run does more with `name` than drop it.
fn is_needed(script: &crate::script::Script, done: usize, name: &str) -> Result<bool, Error> {
    let needs = |item: &Item| match &item.body {
        Body::Statement(statement) => {
            !statement.sql.get(..4).is_some_and(|verb| verb.eq_ignore_ascii_case("drop"))
                && mentions(&statement.sql, name)
        }
        Body::Command(_, text) => mentions(text, name),
        Body::Directive(_) => false,
    };
    let passed = script.steps[..done].iter().map(|step| step.gap + step.length).sum();
    for item in script.items()?.skip(passed) {
        if needs(&item?) {
            return Ok(true);
        }
    }
    Ok(script.on_end.iter().flat_map(|(_, items)| items).any(needs))
}
