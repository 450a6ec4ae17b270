//! A script as a list of steps, known before anything runs.

mod planner;

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::text::{Body, Chunk, Class, Command, Directive, Files, Item, Reader};
use super::{EngineKind, Error, Place};

use planner::Planner;

/// A script that has been read through once and found fit to run.
pub(crate) struct Script {
    files: Files,
    engine: EngineKind,
    pub steps: Vec<Step>,
    pub(super) on_end: Option<(Step, Vec<Item>)>,
    /// Where each required parameter is first used.
    params: BTreeMap<String, Place>,
    /// The expressions that name attached files.
    pub(super) attached: Vec<(String, Place)>,
    pub(super) has_rollback: bool,
    pub(super) single_transaction: bool,
}

/// The unit that commits.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// From 1; 0 for `on end`.
    pub number: usize,
    pub name: Option<Box<str>>,
    pub place: Place,
    /// Whether any of its statements may write.
    pub writes: bool,
    /// It is one statement that runs outside any transaction.
    pub(super) alone: bool,
    /// The script said BEGIN IMMEDIATE or EXCLUSIVE.
    pub(super) takes_lock: bool,
    pub(super) chunk: Option<Box<Chunk>>,
    /// How many of its items are work, as opposed to directives and settings of the console.
    pub(super) statements: usize,
    /// How many items to pass over before its own, and how many those are.
    pub(super) gap: usize,
    pub(super) length: usize,
    pub(super) hash: u64,
}

impl Step {
    fn new(number: usize, place: &Place, gap: usize) -> Self {
        Self {
            number,
            name: None,
            place: place.clone(),
            writes: false,
            alone: false,
            takes_lock: false,
            chunk: None,
            statements: 0,
            gap,
            length: 0,
            hash: 0,
        }
    }

    /// Its name, or else where it starts.
    pub fn label(&self) -> String {
        self.name.as_deref().map_or_else(|| self.place.to_string(), str::to_owned)
    }

    /// False for a line such as `.mode csv`, which nobody would count as a step.
    pub fn is_work(&self) -> bool {
        self.statements > 0
    }

    /// Whether its chunks are sized by time, and so start small again on a resume.
    pub fn sizes_its_chunks(&self) -> bool {
        self.chunk.as_ref().is_some_and(|chunk| chunk.every.is_none())
    }

    /// Takes this step's items from a reader that has given out those of every earlier step.
    pub(super) fn take_items<'a>(
        &self,
        reader: &'a mut Reader<'_>,
    ) -> impl Iterator<Item = Result<Item, Error>> + 'a {
        let gap = self.gap;
        let wanted =
            move |(at, item): (usize, Result<_, _>)| (at >= gap || item.is_err()).then_some(item);
        reader.take(gap + self.length).enumerate().filter_map(wanted)
    }

    fn add(&mut self, item: &Item) {
        self.length += 1;
        let described;
        let text = match &item.body {
            Body::Statement(statement) => {
                self.statements += 1;
                self.writes |= statement.class == Class::Write;
                self.takes_lock |= statement.class == Class::Begin { takes_lock: true };
                &statement.sql
            }
            Body::Command(command, text) => {
                let imports = matches!(command, Command::Import(_));
                self.writes |= imports;
                self.statements += usize::from(imports || command.alone().is_some());
                text
            }
            // The size of chunks may change between runs, and their key may not.
            Body::Directive(Directive::Chunk(Chunk { schema, table, column, .. })) => {
                described = format!("{}.{table}.{column}", schema.as_deref().unwrap_or_default());
                &described
            }
            Body::Directive(_) => return,
        };
        self.hash = xxh3_64_with_seed(text.as_bytes(), self.hash);
    }
}

impl Script {
    pub(super) fn plan(
        files: Files,
        engine: EngineKind,
        single_transaction: bool,
    ) -> Result<Self, Error> {
        let mut planner = Planner::new(single_transaction);
        for item in files.items()? {
            let item = item?;
            planner.take(&item).map_err(|error| error.at(&item.place))?;
        }
        planner.end_section()?;
        let Planner { steps, on_end, params, attached, has_rollback, .. } = planner;
        let chunked = steps.iter().find(|step| step.chunk.is_some());
        if let (Some(step), EngineKind::Datafusion) = (chunked, engine) {
            return Err(Error::refused("chunks need the SQLite engine").at(&step.place));
        }
        Ok(Self {
            files,
            engine,
            steps,
            on_end,
            params,
            attached,
            has_rollback,
            single_transaction,
        })
    }

    pub fn engine(&self) -> EngineKind {
        self.engine
    }

    pub(super) fn writes(&self) -> bool {
        self.steps.iter().any(|step| step.writes)
    }

    pub(super) fn items(&self) -> Result<Reader<'_>, Error> {
        self.files.items()
    }

    /// Refuses a script that runs code which a sandbox could not contain.
    pub fn refuse_outside_code(&self) -> Result<(), Error> {
        for item in self.items()? {
            if let Item {
                body: Body::Command(Command::Shell(_) | Command::Load(Some(_)), text),
                place,
            } = item?
            {
                return Err(Error::refused(format!(
                    "a drill cannot keep `{text}` away from the real files"
                ))
                .at(&place));
            }
        }
        Ok(())
    }

    /// An error for each parameter that the script needs and `given` lacks.
    pub fn missing_params<'a>(
        &'a self,
        given: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = Error> + 'a {
        self.params.iter().filter(|(name, _)| !given.contains_key(*name)).map(|(name, place)| {
            Error::refused(format!("parameter '{name}' is missing: pass --param {name}=VALUE"))
                .at(place)
        })
    }
}
