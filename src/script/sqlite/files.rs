//! The files of a run: its database, those that it attaches, and copies that it makes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::db::Db;
use super::store::open_existing;
use super::{Sqlite, raw};
use crate::end::Job;
use crate::functions::Params;
use crate::script::checkpoint::{Header, table};
use crate::script::{Error, Kind, Options, Script};

/// Long enough to outwait a passing reader. `.timeout` and `PRAGMA busy_timeout` change it.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// The file that SQLite would open for `name`, as it would report it; `None` in memory.
pub(crate) fn locate(name: &str) -> Option<PathBuf> {
    let path = match name.strip_prefix("file:") {
        Some(uri) if uri.contains("mode=memory") => return None,
        Some(uri) => match Connection::open_with_flags(
            name,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
        ) {
            Ok(existing) => existing.path()?.to_owned(),
            Err(_) => uri.split(['?', '#']).next()?.to_owned(),
        },
        None => name.to_owned(),
    };
    let path = std::path::absolute(Some(path).filter(|path| path != ":memory:")?).ok()?;
    path.canonicalize()
        .ok()
        .or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
}

pub(super) fn main(options: &Options) -> Result<Option<PathBuf>, Error> {
    let Some(db) = &options.db else { return Ok(None) };
    let name = db
        .to_str()
        .ok_or_else(|| Error::refused(format!("the path {} is not UTF-8", db.display())))?;
    let path = locate(name);
    if options.db_must_exist && name != ":memory:" && !path.as_deref().is_some_and(Path::exists) {
        return Err(Error::new(Kind::Unavailable, format!("the database {name} is not there")));
    }
    Ok(path)
}

pub(super) fn open(options: &Options) -> Result<Connection, Error> {
    let path = options.db.as_deref().unwrap_or(Path::new(":memory:"));
    let opened = || {
        let connection =
            if options.db_must_exist { open_existing(path) } else { Connection::open(path) }?;
        // Reads the header, without waiting: a lock is for the guarded connection to wait for.
        connection.busy_timeout(Duration::ZERO)?;
        match connection.pragma_query(None, "schema_version", |_| Ok(())) {
            Err(error) if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => {
                return Err(error);
            }
            _ => connection.busy_timeout(BUSY_TIMEOUT)?,
        }
        Ok(connection)
    };
    opened().map_err(|error| {
        let Error { message, .. } = error.into();
        let cause = message.trim_end_matches(&format!(": {}", path.display()));
        Error::refused(format!("cannot open {}: {cause}", path.display()))
    })
}

/// A connection of no job and no file, on which to try things out.
pub(super) fn scratch(options: &Options) -> Result<Db, Error> {
    let job = Job::new();
    Params::set(&job, options.params.clone());
    Db::new(Connection::open_in_memory()?, &job, &options.params, false)
}

/// The files that the script attaches, where parts of its checkpoint may be.
pub(super) fn attached(script: &Script, options: &Options) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for (expression, place) in &script.attached {
        let name = scratch(options)?.evaluate(expression).map_err(|error| {
            Error::refused(format!(
                "the file to attach must be known before the run, from text and parameters: {error}"
            ))
            .at(place)
        })?;
        files.extend(locate(&attach_name(&name, options)?).filter(|file| !files.contains(file)));
    }
    Ok(files)
}

/// The name to attach: in a drill, that of a copy.
pub(super) fn attach_name(name: &str, options: &Options) -> Result<String, Error> {
    let Some(real) = options.sandbox.as_ref().and_then(|_| locate(name)) else {
        return Ok(name.into());
    };
    let copy = options.redirect(&real.to_string_lossy());
    if real.exists() && !copy.exists() {
        copy_database(&real, &copy)?;
    }
    Ok(copy.to_string_lossy().into())
}

/// A consistent copy, page for page, which appears whole or not at all.
pub(crate) fn copy_database(from: &Path, to: &Path) -> Result<(), Error> {
    let part = to.with_file_name(".copying");
    let copy = || -> Result<(), Box<dyn std::error::Error>> {
        std::fs::File::create(&part)?;
        let source = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let mut target = Connection::open(&part)?;
        // In one go, because a source that is being written would start it over and over.
        if Backup::new(&source, &mut target)?.step(-1)? != StepResult::Done {
            return Err("it is locked".into());
        }
        drop(target);
        Ok(std::fs::rename(&part, to)?)
    };
    copy().map_err(|cause| Error::refused(format!("cannot copy {}: {cause}", from.display())))
}

impl Sqlite {
    pub fn set_busy_timeout(&mut self, timeout: Duration) -> Result<(), Error> {
        Ok(self.db.connection.busy_timeout(timeout)?)
    }

    /// A program may move or remove a file that is detached, or that it names.
    pub fn before_program(&mut self, header: &Header, command: &str) -> Result<(), Error> {
        let counts = self.counters.get(&self.db.connection);
        let is_named = |file: &Path| {
            file.file_stem().is_some_and(|stem| command.contains(&*stem.to_string_lossy()))
        };
        self.store.hand_over(&self.db, header, |file| {
            is_named(file) || !self.files.values().any(|open| open == file)
        })?;
        self.counters.set(&self.db.connection, counts);
        Ok(())
    }

    pub fn load(&mut self, file: &str, entry: Option<&str>) -> Result<(), Error> {
        Ok(raw::load_extension(&self.db.connection, file, entry)?)
    }

    pub fn attach(&mut self, file: &str, rest: &str) -> Result<(), Error> {
        let name = attach_name(&self.db.evaluate(file)?, &self.options)?;
        self.created.extend(locate(&name).filter(|file| !file.exists()));
        self.db.connection.execute(&format!("ATTACH ? {rest}"), [name])?;
        self.files = self.db.files()?;
        Ok(())
    }

    /// `stage` gives the file to fill in place of the one that the script names.
    pub fn vacuum_into(
        &mut self,
        vacuum: &str,
        file: &str,
        stage: impl FnOnce(&str) -> Result<PathBuf, Error>,
    ) -> Result<(), Error> {
        let name = self.db.evaluate(file)?;
        let target = locate(&name).map_or(name, |path| path.to_string_lossy().into());
        if self.options.redirect(&target).metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Err(Error::failed(format!("output file already exists: {target}")));
        }
        let staged = stage(&target)?;
        // A killed run's journal must not be played into this run's copy.
        let _ = std::fs::remove_file(format!("{}-journal", staged.display()));
        self.db.connection.execute(&format!("{vacuum} INTO ?"), [staged.to_string_lossy()])?;
        // The copy is of the data, and a run in progress is no part of that.
        let copy = open_existing(&staged)?;
        Ok(table::remove_unfinished(&copy)?)
    }
}
