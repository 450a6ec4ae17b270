//! Takes a script's steps through an engine: from the start or a checkpoint, to the end or a stop.

mod receipt;
mod resume;
mod step;

use std::collections::BTreeMap;

pub(crate) use receipt::Receipt;

use super::checkpoint::{self, Checkpoint, Header, Input, Record, Start};
use super::console::Console;
use super::engine::Engine;
use super::{Error, Event, Kind, Observer, Options, Script};
use crate::end::Job;
use crate::functions::Params;

/// Runs the script to its end, or under `repeat` until an end is requested.
pub(crate) fn run(
    script: &Script,
    options: &Options,
    job: &Job,
    observer: &mut dyn Observer,
) -> Result<Option<Receipt>, Error> {
    script.missing_params(&options.params).next().map_or(Ok(()), Err)?;
    Params::set(job, options.params.clone());
    // The key is a parameter too, but a checkpoint has a place of its own for it.
    let mut params = options.params.clone();
    params.retain(|name, value| name != "key" || options.key.as_ref() != Some(value));
    loop {
        let engine =
            script.engine().open(script, options, job).map_err(|error| error.or_stop(job))?;
        let mut pass = Pass {
            script,
            options,
            job,
            observer: &mut *observer,
            engine,
            console: Console::new(options),
            header: Header::new(options.key.as_deref(), options.run, &params),
            inputs: BTreeMap::new(),
            done: 0,
            bails: true,
        };
        let outcome = match (pass.run(), options.repeat) {
            (Ok(_), Some(pause)) => match job.wait_timeout(pause) {
                Some(end) => Err(Error::from(end.error()).or_stop(job)),
                None => continue,
            },
            (outcome, _) => outcome,
        };
        if outcome.as_ref().is_err_and(|error| error.kind == Kind::Stopped) {
            pass.on_end();
        }
        return outcome;
    }
}

/// One pass over the script, in one session.
struct Pass<'a> {
    script: &'a Script,
    options: &'a Options,
    job: &'a Job,
    observer: &'a mut dyn Observer,
    engine: Box<dyn Engine>,
    console: Console<'a>,
    header: Header,
    /// The files that finished steps have read.
    inputs: BTreeMap<String, Input>,
    /// How many steps are finished.
    done: usize,
    /// False under `.bail off`.
    bails: bool,
}

impl Pass<'_> {
    fn run(&mut self) -> Result<Option<Receipt>, Error> {
        let saved = self
            .engine
            .saved(self.options.key.as_deref())
            .map_err(|error| error.or_stop(self.job))?;
        if let Some((header, receipt)) = self.take_receipt(saved.is_empty()) {
            let earlier = Checkpoint { header, records: Vec::new() };
            self.observer.notice(&Event::Resuming(&earlier));
            return passed_over(&earlier.header).map(|()| Some(receipt));
        }
        let records = match checkpoint::decide(saved, &self.header, self.options.unfinished)? {
            Start::Nothing(header) => {
                self.observer.notice(&Event::AlreadyFinished(&header));
                return passed_over(&header).map(|()| None);
            }
            Start::Afresh { abandoned } => {
                self.engine.vet(self.script, 0)?;
                for checkpoint in &abandoned {
                    self.engine.forget(checkpoint).map_err(|error| error.or_stop(self.job))?;
                    self.observer.notice(&Event::Abandoned(checkpoint));
                }
                None
            }
            Start::Resume(checkpoint) => Some(checkpoint),
        };
        if let Err(error) = self.steps(records).map_err(|error| error.or_stop(self.job)) {
            let resumable = self.engine.suspend(&self.header);
            self.console.suspend(resumable);
            if error.kind != Kind::Refused {
                let (done, left) = self.script.steps.split_at(self.done);
                self.observer.notice(&Event::Left { done, left, resumable });
            }
            return Err(error);
        }
        self.header.finished = true;
        let receipt = self.leave_receipt();
        // Exit 0 would let the next run, which has only to close this one, pass for new work.
        self.engine.finish(&self.header).map_err(|error| {
            Error::failed(format!("every step has committed, but the run is still open, and the same command closes it: {error}"))
        })?;
        passed_over(&self.header).map(|()| receipt)
    }

    fn steps(&mut self, earlier: Option<Checkpoint>) -> Result<(), Error> {
        let mut items = self.script.items()?;
        let mut partial: Option<Record> = None;
        if let Some(checkpoint) = earlier {
            partial = self.resume(checkpoint, &mut items)?;
        }
        // Whatever goes wrong from here on, it is no longer true that nothing ran.
        let has_run = |error: Error| {
            if error.kind == Kind::Refused { error.into_kind(Kind::Failed) } else { error }
        };
        for step in &self.script.steps[self.done..] {
            self.step(step, partial.take(), &mut items).map_err(has_run)?;
            self.done += 1;
        }
        // A last `.read` that had no steps when the run was planned may have been filled since.
        items.try_for_each(|item| item.map(drop)).map_err(has_run)
    }

    fn on_end(&mut self) {
        let Some((step, items)) = &self.script.on_end else { return };
        if !self.engine.session().cleanup() {
            return;
        }
        let mut clean_up = || {
            self.engine.begin(step)?;
            for item in items {
                self.perform(item, &mut Record::default())
                    .map_err(|error| error.at(&item.place))?;
            }
            self.engine.commit(None).map_err(|error| error.at(&step.place))
        };
        if let Err(error) = clean_up() {
            self.engine.rollback();
            self.observer.notice(&Event::Warning(&Error::failed(format!(
                "`on end` failed and was undone: {error}"
            ))));
        }
    }
}

/// As in the shell, a run that went on after errors has still failed.
fn passed_over(header: &Header) -> Result<(), Error> {
    match header.errors {
        0 => Ok(()),
        errors => Err(Error::failed(format!(
            "the script ran to its end under `.bail off`, with errors: {errors}"
        ))),
    }
}
