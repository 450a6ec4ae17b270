//! Reads a script with its `.read` files in place, and each `.once` as a pair of `.output`s.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use super::{Body, Command, Item, Items, Output, Source, Split};
use crate::script::{Error, Place};

const DEEPEST_READ: usize = 25;

/// A script and the files that it reads, each opened once so that every pass sees the same text.
pub(in crate::script) struct Files {
    split: Split,
    main: Source,
    included: RefCell<HashMap<String, Source>>,
}

impl Files {
    pub fn open(path: &Path, split: Split) -> Result<Self, Error> {
        Ok(Self { split, main: Source::open(path)?, included: RefCell::default() })
    }

    pub fn items(&self) -> Result<Reader<'_>, Error> {
        let open = vec![(self.split)(&self.main)?];
        Ok(Reader { files: self, open, once: Once::No, written: Vec::new(), ran_program: false })
    }
}

enum Once {
    No,
    Open(Place),
    Due(Place),
}

pub(in crate::script) struct Reader<'a> {
    files: &'a Files,
    open: Vec<Items>,
    once: Once,
    written: Vec<String>,
    ran_program: bool,
}

impl Reader<'_> {
    fn read(&mut self) -> Result<Option<Item>, Error> {
        let once = match std::mem::replace(&mut self.once, Once::No) {
            Once::Due(place) => {
                let back = Output { once: true, ..Output::default() };
                return Ok(Some(Item {
                    place,
                    body: Body::Command(Command::Output(back), String::new()),
                }));
            }
            Once::Open(place) => Some(place),
            Once::No => None,
        };
        let item = self.next_in_files()?;
        self.once = match (once, item.as_ref().map(|item| (&item.body, &item.place))) {
            (Some(place), Some((Body::Statement(statement), _))) if statement.shares_line => {
                Once::Open(place)
            }
            (
                Some(place),
                Some((
                    Body::Statement(_)
                    | Body::Command(
                        Command::Print(_) | Command::Attach { .. } | Command::VacuumInto { .. },
                        _,
                    ),
                    _,
                )),
            ) => Once::Due(place),
            // The shell would spend the `.once` on that line, and leave an empty file.
            (Some(place), _) => {
                return Err(Error::refused(".once must come right before its query").at(&place));
            }
            (None, Some((Body::Command(Command::Output(Output { once: true, .. }), _), place))) => {
                Once::Open(place.clone())
            }
            (None, _) => Once::No,
        };
        Ok(item)
    }

    fn next_in_files(&mut self) -> Result<Option<Item>, Error> {
        while let Some(items) = self.open.last_mut() {
            let Some(item) = items.next().transpose()? else {
                self.open.pop();
                continue;
            };
            match &item.body {
                Body::Command(Command::Read(path), _) => {
                    self.include(path).map_err(|error| error.at(&item.place))?;
                    continue;
                }
                Body::Command(Command::Output(Output { file: Some(file), .. }), _) => {
                    self.written.push(file.clone())
                }
                Body::Command(Command::Shell(_), _) => self.ran_program = true,
                _ => {}
            }
            return Ok(Some(item));
        }
        Ok(None)
    }

    fn include(&mut self, path: &str) -> Result<(), Error> {
        if self.open.len() > DEEPEST_READ {
            return Err(Error::refused(format!(
                ".read goes more than {DEEPEST_READ} files deep at {path}"
            )));
        }
        let made_here = || {
            Error::refused(format!(
                "{path} is written by this script, so it cannot be checked before the run: run it as a job of its own"
            ))
        };
        if self
            .written
            .iter()
            .any(|file| std::path::absolute(file).ok() == std::path::absolute(path).ok())
        {
            return Err(made_here());
        }
        let mut included = self.files.included.borrow_mut();
        if !included.contains_key(path) {
            included.insert(path.into(), Source::open(Path::new(path))?);
        }
        let source = &included[path];
        if self.ran_program
            && source.stamp.as_ref().is_some_and(|stamp| !stamp.matches(Path::new(path)))
        {
            return Err(made_here());
        }
        self.open.push((self.files.split)(source)?);
        Ok(())
    }
}

impl Iterator for Reader<'_> {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
