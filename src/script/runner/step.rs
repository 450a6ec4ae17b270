//! Runs one step, whole or chunk by chunk.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::Pass;
use crate::end::{Reason, Request, SqlError, SqlState, duration, watcher};
use crate::script::checkpoint::{self, Record};
use crate::script::sqlite::Chunker;
use crate::script::text::{
    Body, Chunk, Class, Command, Directive, Import, Item, Reader, Statement,
};
use crate::script::{Error, Event, Kind, Step, shell};

impl Pass<'_> {
    /// `partial` is the record of the step's last committed chunk.
    pub(super) fn step(
        &mut self,
        step: &Step,
        partial: Option<Record>,
        items: &mut Reader<'_>,
    ) -> Result<(), Error> {
        if step.is_work() {
            self.refuse_new_work()?;
        }
        let started = Instant::now();
        let timed_out = Arc::new(AtomicBool::new(false));
        let _timer =
            self.options.step_timeout.map(|timeout| self.limit(step, timeout, timed_out.clone()));
        self.observer.notice(&Event::StepStarted(step));
        let blank = || Record {
            step: step.number,
            label: step.label(),
            is_work: step.is_work(),
            hash: step.hash,
            ..Record::default()
        };
        let rows = match &step.chunk {
            Some(chunk) => self.in_chunks(step, chunk, partial.unwrap_or_else(blank), items),
            None => self.whole(step, blank(), items),
        };
        match rows {
            Ok(rows) => {
                self.observer.notice(&Event::StepDone { step, rows, took: started.elapsed() });
                Ok(())
            }
            Err(error) => {
                self.engine.rollback();
                let mut error = error.at(&step.place).or_stop(self.job);
                if let (Kind::Stopped, true) = (error.kind, timed_out.load(Ordering::Relaxed)) {
                    // A resume would only time out again, so this is a failure.
                    let limit = duration::format(self.options.step_timeout.unwrap_or_default());
                    let timeout = SqlError::new(
                        SqlState::TIMEOUT,
                        format!("step '{}' took over {limit}", step.label()),
                    );
                    error = Error { place: error.place, ..timeout.into() };
                }
                self.observer.notice(&Event::StepUndone { error: &error });
                Err(error)
            }
        }
    }

    fn limit(&self, step: &Step, timeout: Duration, timed_out: Arc<AtomicBool>) -> watcher::Timer {
        let (job, note) = (self.job.clone(), format!("--step-timeout in step '{}'", step.label()));
        watcher::at(Instant::now() + timeout, move || {
            timed_out.store(!job.is_ending(), Ordering::Relaxed);
            job.request_end(Request { note: Some(note), ..Reason::TimeLimit.into() });
        })
    }

    fn refuse_new_work(&self) -> Result<(), Error> {
        self.job.end().map_or(Ok(()), |end| Err(end.error().into()))
    }

    fn whole(
        &mut self,
        step: &Step,
        mut record: Record,
        items: &mut Reader<'_>,
    ) -> Result<u64, Error> {
        self.engine.begin(step)?;
        for item in step.take_items(items) {
            self.perform_in_step(&item?, &mut record)?;
        }
        self.commit(step, &mut record, 0)?;
        Ok(record.rows)
    }

    fn in_chunks(
        &mut self,
        step: &Step,
        chunk: &Chunk,
        mut record: Record,
        items: &mut Reader<'_>,
    ) -> Result<u64, Error> {
        let items: Vec<Item> = step.take_items(items).collect::<Result<_, _>>()?;
        let mut chunker = Chunker::new(self.engine.sqlite()?, chunk, &items, record.chunk.take())?;
        loop {
            let rows_before = record.rows;
            self.engine.begin(step)?;
            if chunker.advance(self.engine.sqlite()?)? {
                for item in items.iter().filter(|item| matches!(item.body, Body::Statement(_))) {
                    self.perform_in_step(item, &mut record)?;
                }
            }
            record.chunk = chunker.mark(self.engine.sqlite()?)?;
            self.commit(step, &mut record, rows_before)?;
            if record.chunk.is_none() {
                return Ok(record.rows);
            }
            self.observer
                .notice(&Event::Progress { rows: record.rows, fraction: chunker.fraction() });
            self.refuse_new_work()?;
        }
    }

    fn commit(&mut self, step: &Step, record: &mut Record, rows_before: u64) -> Result<(), Error> {
        self.observer.notice(&Event::Committing { rows: record.rows - rows_before });
        if self.job.end().is_some_and(|end| end.reason == Reason::RowLimit) {
            self.refuse_new_work()?;
        }
        if step.number == self.script.steps.len() && record.chunk.is_none() {
            self.console.close();
        }
        self.console.prepare(&mut record.files, step.writes || step.alone)?;
        if record.files.reach_outside() {
            self.release_inputs(record);
        }
        record.saved_at = checkpoint::now();
        self.engine.commit(Some((&self.header, record.clone())))?;
        self.note_inputs(record);
        self.observer.notice(&Event::Committed { rows: record.rows - rows_before });
        if let Some((_, signal)) =
            self.options.raise_after.filter(|&(after, _)| after == step.number)
        {
            let _ = signal_hook::low_level::raise(signal);
        }
        self.console.publish()
    }

    /// An input that the script itself replaces is no reason to refuse a resume.
    fn release_inputs(&self, record: &mut Record) {
        let files = &mut record.files;
        let touched = self
            .inputs
            .iter()
            .filter(|(path, input)| files.ran_program && !input.stamp.matches(Path::new(path)));
        let replaced: Vec<String> =
            touched.map(|(path, _)| path).chain(files.publish.keys()).cloned().collect();
        files.read.extend(replaced.into_iter().map(|path| (path, None)));
    }

    fn perform_in_step(&mut self, item: &Item, record: &mut Record) -> Result<(), Error> {
        if matches!(item.body, Body::Statement(_)) {
            self.job.check().map_err(|error| Error::from(error).at(&item.place))?;
        }
        let performed = self.perform(item, record);
        // SQL that has heard of the end may have skipped rows, so its step must not commit.
        let performed = if self.engine.session().take_told_of_end() {
            performed.and(self.refuse_new_work())
        } else {
            performed
        };
        match performed.map_err(|error| error.at(&item.place).or_stop(self.job)) {
            Err(error) if error.kind == Kind::Failed && self.passes_over(item) => {
                self.observer.notice(&Event::Warning(&error));
                record.errors += 1;
                self.header.errors += 1;
                Ok(())
            }
            performed => performed,
        }
    }

    /// Under `.bail off` the script goes on, if the error has undone its own statement and no more.
    fn passes_over(&mut self, item: &Item) -> bool {
        !self.bails
            && matches!(item.body, Body::Statement(_) | Body::Command(Command::Shell(_), _))
            && self.engine.sqlite().is_ok_and(|sqlite| sqlite.step_is_intact())
    }

    /// BEGIN and COMMIT are the step's business, unless a ROLLBACK needs a point to go back to.
    pub(super) fn is_ours_to_run(&self, statement: &Statement) -> bool {
        !self.script.has_rollback && matches!(statement.class, Class::Begin { .. } | Class::Commit)
    }

    pub(super) fn perform(&mut self, item: &Item, record: &mut Record) -> Result<(), Error> {
        match &item.body {
            Body::Statement(statement) if self.is_ours_to_run(statement) => {}
            Body::Statement(statement) => {
                record.rows +=
                    self.console.show(|results| self.engine.execute(statement, results))?;
                if let Some(warning) =
                    self.engine.sqlite().ok().and_then(|sqlite| sqlite.warning.take())
                {
                    self.observer.notice(&Event::Warning(&warning.at(&item.place)));
                }
            }
            Body::Directive(Directive::Chunk(chunk)) if self.script.single_transaction => {
                Chunker::cover_all(self.engine.sqlite()?, chunk)?;
            }
            Body::Directive(_) => {}
            Body::Command(command, _) => self.obey(command, record)?,
        }
        Ok(())
    }

    fn obey(&mut self, command: &Command, record: &mut Record) -> Result<(), Error> {
        match command {
            Command::Import(import) => self.import(import, record)?,
            Command::Output(output) => self.console.redirect(output)?,
            Command::Print(text) => self.console.print(text)?,
            Command::Bail(on) => self.bails = *on,
            Command::Timeout(timeout) => self.engine.sqlite()?.set_busy_timeout(*timeout)?,
            Command::Load(Some((file, entry))) => {
                self.engine.sqlite()?.load(file, entry.as_deref())?
            }
            Command::Attach { file, rest, .. } => self.engine.sqlite()?.attach(file, rest)?,
            Command::VacuumInto { vacuum, file, .. } => {
                self.engine
                    .sqlite()?
                    .vacuum_into(vacuum, file, |target| self.console.stage(target))?;
            }
            Command::Shell(line) => {
                record.files.ran_program = true;
                self.engine.sqlite()?.before_program(&self.header, line)?;
                shell::run(line, self.options, self.job)?;
            }
            Command::Mode(_) | Command::Headers(_) | Command::Separator { .. } => {
                self.console.set(command)
            }
            Command::Read(_) | Command::Load(None) => {}
        }
        Ok(())
    }

    fn import(&mut self, import: &Import, record: &mut Record) -> Result<(), Error> {
        let path = self.console.locate(&import.file)?;
        let mut report = |rows, fraction| {
            self.observer.notice(&Event::Progress { rows: record.rows + rows, fraction })
        };
        let (rows, input) =
            self.engine.sqlite()?.import(import, &path, &self.console.style, &mut report)?;
        record.rows += rows;
        if let Ok(path) = path.canonicalize() {
            record.files.read.insert(path.to_string_lossy().into(), input);
        }
        Ok(())
    }
}
