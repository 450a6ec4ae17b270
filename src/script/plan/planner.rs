//! Groups a script's items into steps, and refuses what could not be stopped safely.

use std::collections::BTreeMap;

use super::Step;
use crate::script::text::{Body, Class, Command, Directive, Item};
use crate::script::{Error, Place};

const MOST_STEPS: usize = 10_000_000;

#[derive(Default)]
enum Section {
    /// Each statement or block is a step.
    #[default]
    Loose,
    Named {
        name: String,
        place: Place,
        /// What has ended the step's transaction, after which no more work may come.
        ended_by: Option<(String, Place)>,
        is_empty: bool,
    },
    OnEnd,
}

#[derive(Default)]
pub(super) struct Planner {
    single_transaction: bool,
    pub steps: Vec<Step>,
    pub on_end: Option<(Step, Vec<Item>)>,
    pub params: BTreeMap<String, Place>,
    pub attached: Vec<(String, Place)>,
    pub has_rollback: bool,
    section: Section,
    current: Option<Step>,
    gap: usize,
    /// Where the script's own open transaction began, and whether with BEGIN.
    block: Option<(Place, bool)>,
    savepoints: Vec<String>,
    in_once: bool,
    names: BTreeMap<String, Place>,
}

impl Planner {
    pub fn new(single_transaction: bool) -> Self {
        Self { single_transaction, ..Self::default() }
    }

    pub fn take(&mut self, item: &Item) -> Result<(), Error> {
        let (params, alone) = match &item.body {
            Body::Directive(directive) => return self.direct(directive, item),
            Body::Statement(statement) => {
                self.follow_transaction(&statement.class, &item.place)?;
                (
                    &statement.params[..],
                    if let Class::Alone(what) = &statement.class { Some(&**what) } else { None },
                )
            }
            Body::Command(command, _) => {
                (self.follow_command(command, &item.place), command.alone())
            }
        };
        for name in params {
            self.params.entry(name.clone()).or_insert_with(|| item.place.clone());
        }
        if let Section::Named { is_empty, .. } = &mut self.section {
            *is_empty = false;
        }
        if matches!(self.section, Section::OnEnd) {
            return self.add_on_end(item, alone);
        }
        if let Some(what) = alone {
            return self.add_alone(item, what);
        }
        let step = self.step(&item.place)?;
        step.add(item);
        let is_work = step.is_work();
        match &self.section {
            Section::Named { ended_by: Some((what, place)), .. } if is_work => {
                let fix = if self.single_transaction {
                    "do without --single-transaction"
                } else {
                    "start a new step after it"
                };
                return Err(Error::refused(format!(
                    "{what} cannot run in the middle of a transaction: move it to the start or the end, or {fix}"
                ))
                .at(place));
            }
            Section::Loose if self.block.is_none() && !self.in_once => self.close(),
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self, place: &Place) -> Result<&mut Step, Error> {
        if self.steps.len() >= MOST_STEPS {
            return Err(Error::refused(
                "the script has over 10 million steps: put its statements in a transaction",
            ));
        }
        if self.single_transaction && matches!(self.section, Section::Loose) {
            self.section = Section::Named {
                name: "all".into(),
                place: place.clone(),
                ended_by: None,
                is_empty: false,
            };
        }
        Ok(self.current.get_or_insert_with(|| {
            Step::new(self.steps.len() + 1, place, std::mem::take(&mut self.gap))
        }))
    }

    fn close(&mut self) {
        let Some(mut step) = self.current.take() else { return };
        if let (Section::Named { name, .. }, true) = (&self.section, step.is_work() && !step.alone)
        {
            step.name = Some(name.as_str().into());
        }
        self.steps.push(step);
    }

    /// At the edge of a named step such a statement becomes a step beside it.
    fn add_alone(&mut self, item: &Item, what: &str) -> Result<(), Error> {
        if let Some((place, _)) = &self.block {
            return Err(Error::refused(format!(
                "{what} cannot run, or does nothing, inside the transaction that begins at {place}: move it out"
            )));
        }
        if self.current.as_ref().is_some_and(|step| step.chunk.is_some() && !step.is_work()) {
            return Err(Error::refused(format!(
                "{what} cannot run in chunks: move it before the chunk line"
            )));
        }
        let follows_work = self.current.as_ref().is_some_and(Step::is_work);
        self.close();
        let step = self.step(&item.place)?;
        step.add(item);
        step.alone = true;
        self.close();
        if let (Section::Named { ended_by, .. }, true) = (&mut self.section, follows_work) {
            *ended_by = Some((what.into(), item.place.clone()));
        }
        Ok(())
    }

    fn add_on_end(&mut self, item: &Item, alone: Option<&str>) -> Result<(), Error> {
        if alone.is_some()
            || matches!(&item.body, Body::Command(command, _) if !matches!(command, Command::Print(_)))
        {
            let what = alone.unwrap_or("a dot command but .print");
            return Err(Error::refused(format!(
                "`on end` is one transaction, and {what} cannot be part of it"
            )));
        }
        self.gap += 1;
        let (step, items) =
            self.on_end.get_or_insert_with(|| (Step::new(0, &item.place, 0), Vec::new()));
        step.name = Some("on end".into());
        step.add(item);
        items.push(item.clone());
        Ok(())
    }

    fn direct(&mut self, directive: &Directive, item: &Item) -> Result<(), Error> {
        let place = &item.place;
        if let Directive::Chunk(chunk) = directive {
            let whole = self.single_transaction;
            let misplaced = self.block.is_some() || matches!(self.section, Section::OnEnd);
            let step = self.step(place)?;
            if !whole && (misplaced || step.is_work() || step.chunk.is_some()) {
                return Err(Error::refused(
                    "a chunk line must come first in its step: put a step line before it",
                ));
            }
            step.add(item);
            step.chunk = (!whole).then(|| chunk.clone().into());
            return Ok(());
        }
        if let Directive::Step(name) = directive
            && let Some(first) = self.names.insert(name.clone(), place.clone())
        {
            return Err(Error::refused(format!("there is a step '{name}' at {first} already")));
        }
        if self.single_transaction {
            // Step lines cut nothing, so they only count towards the items that the one step spans.
            if *directive == Directive::OnEnd {
                self.end_section()?;
                self.section = Section::OnEnd;
            } else if matches!(self.section, Section::OnEnd) {
                return Err(Error::refused("with --single-transaction, `on end` must come last"));
            }
            *self.current.as_mut().map_or(&mut self.gap, |step| &mut step.length) += 1;
            return Ok(());
        }
        self.end_section()?;
        self.gap += 1;
        self.section = match directive {
            Directive::Step(name) => Section::Named {
                name: name.clone(),
                place: place.clone(),
                ended_by: None,
                is_empty: true,
            },
            _ => Section::OnEnd,
        };
        Ok(())
    }

    pub fn end_section(&mut self) -> Result<(), Error> {
        if let Some((place, _)) = &self.block {
            return Err(Error::refused(
                "this transaction has no COMMIT before the next directive or the end",
            )
            .at(place));
        }
        if let Section::Named { name, place, is_empty: true, .. } = &self.section {
            return Err(Error::refused(format!("step '{name}' has no statement")).at(place));
        }
        if let Some(step) =
            self.current.as_ref().filter(|step| step.chunk.is_some() && !step.is_work())
        {
            return Err(Error::refused("no statement follows this chunk line").at(&step.place));
        }
        self.close();
        Ok(())
    }

    fn follow_command<'a>(&mut self, command: &'a Command, place: &Place) -> &'a [String] {
        match command {
            Command::Output(output) => self.in_once = output.once && output.file.is_some(),
            Command::Attach { file, params, .. } => {
                self.attached.push((file.clone(), place.clone()));
                return params;
            }
            Command::VacuumInto { params, .. } => return params,
            _ => {}
        }
        &[]
    }

    fn follow_transaction(&mut self, class: &Class, place: &Place) -> Result<(), Error> {
        match (class, &self.block) {
            (Class::Begin { .. }, Some((open, _))) => {
                return Err(Error::refused(format!(
                    "the transaction that begins at {open} is still open"
                )));
            }
            (Class::Commit | Class::Rollback, None) => {
                return Err(Error::refused("no transaction is open here"));
            }
            (Class::Rollback, Some((open, false))) => {
                return Err(Error::refused(format!(
                    "use ROLLBACK TO and RELEASE to undo the savepoint at {open}"
                )));
            }
            (Class::Begin { .. }, None) => self.block = Some((place.clone(), true)),
            (Class::Commit | Class::Rollback, Some(_)) => {
                self.has_rollback |= *class == Class::Rollback;
                self.block = None;
                self.savepoints.clear();
            }
            (Class::Savepoint(name), _) => {
                self.block.get_or_insert_with(|| (place.clone(), false));
                self.savepoints.push(name.clone());
            }
            (Class::Release(name), _) => {
                let Some(depth) =
                    self.savepoints.iter().rposition(|open| open.eq_ignore_ascii_case(name))
                else {
                    return Err(Error::refused(format!("no savepoint '{name}' is open here")));
                };
                self.savepoints.truncate(depth);
                self.block.take_if(|(_, began)| depth == 0 && !*began);
            }
            _ => {}
        }
        Ok(())
    }
}
