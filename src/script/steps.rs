//! Steps for programs that are not scripts: the same checkpoints, lock and rules, on a connection
//! of the program's own.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::{Batch, Connection};
use xxhash_rust::xxh3::xxh3_64;

use super::checkpoint::table::{self, Table};
use super::checkpoint::{self, Header, Record, RunLock, Start, Unfinished, cannot_resume};
use super::{Error, Kind};
use crate::end::SqlState;
use crate::functions::Session;

/// Which work a run of [`Steps`] is.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// The job's name.
    pub name: String,
    /// The unit of work, such as a date. A key that has finished does nothing when it is run again.
    pub key: Option<String>,
    /// Whatever else the steps depend on. A resume is refused if any has changed.
    pub params: BTreeMap<String, String>,
    /// What to do about an earlier run that did not finish.
    pub unfinished: Unfinished,
}

impl From<&str> for Work {
    fn from(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }
}

/// Why steps could not start or commit.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct StepError(pub(super) Error);

impl StepError {
    /// The SQLSTATE, if the error has one.
    pub fn sqlstate(&self) -> Option<SqlState> {
        self.0.state
    }

    /// The code with which `jobend run` would exit: 75 if an end stopped the step, 69 if the job is
    /// running already, 2 if the resume was refused, and otherwise 1.
    pub fn exit_code(&self) -> u8 {
        self.0.kind.exit_code()
    }
}

/// A run made of named steps, each of which commits together with its checkpoint.
///
/// A step that an earlier, unfinished run has committed is skipped. Nothing of it is done again,
/// so TEMP tables, pragmas and ATTACH belong outside the steps.
///
/// ```
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let db = rusqlite::Connection::open(folder.path().join("shop.db"))?;
/// let session = jobend::sqlite::register(&db)?;
///
/// let mut steps = jobend::Steps::start(&db, &session, "nightly")?;
/// steps.execute("schema", "CREATE TABLE IF NOT EXISTS sale (amount)")?;
/// if let Some(step) = steps.begin("load")? {
///     db.execute("INSERT INTO sale VALUES (?1)", [42])?;
///     step.commit()?;
/// }
/// steps.finish()?;
/// # Ok(())
/// # }
/// ```
pub struct Steps<'c> {
    connection: Held<'c>,
    session: Arc<Session>,
    name: String,
    header: Header,
    /// The steps that have committed, in this run or the one that it resumes.
    records: Vec<Record>,
    /// How many steps the program has asked for.
    asked: usize,
    _lock: Option<RunLock>,
}

pub(super) type Held<'c> = Box<dyn Deref<Target = Connection> + 'c>;

impl<'c> Steps<'c> {
    /// Takes the run lock, and starts afresh or resumes. `session` is the connection's own.
    pub fn start(
        connection: &'c Connection,
        session: &Arc<Session>,
        work: impl Into<Work>,
    ) -> Result<Self, StepError> {
        Self::start_on(Box::new(connection), session, work.into())
    }

    pub(super) fn start_on(
        connection: Held<'c>,
        session: &Arc<Session>,
        work: Work,
    ) -> Result<Self, StepError> {
        let Work { name, key, params, unfinished } = work;
        let key = key.filter(|key| !key.is_empty());
        let file = connection.path().filter(|path| !path.is_empty());
        let lock = file
            .map(|file| RunLock::take(Path::new(file), &name))
            .transpose()
            .map_err(StepError)?
            .flatten();
        let header = Header::new(key.as_deref(), None, &params);
        let mut steps = Self {
            connection,
            session: session.clone(),
            name,
            header,
            records: Vec::new(),
            asked: 0,
            _lock: lock,
        };
        steps.take_up(unfinished).map_err(|error| steps.error(error))?;
        Ok(steps)
    }

    fn take_up(&mut self, unfinished: Unfinished) -> Result<(), Error> {
        match checkpoint::decide(
            self.table().load(self.header.key.as_deref())?,
            &self.header,
            unfinished,
        )? {
            Start::Nothing(header) => self.header = header,
            Start::Resume(earlier) => {
                (self.header, self.records) = (earlier.header, earlier.records)
            }
            Start::Afresh { abandoned } => {
                abandoned.iter().try_for_each(|earlier| {
                    self.table().transact(|table| Ok(table.close(&earlier.header)?))
                })?;
            }
        }
        Ok(())
    }

    /// Whether the key had finished already, so that every step is skipped.
    pub fn is_finished(&self) -> bool {
        self.header.finished
    }

    /// Opens the step's transaction, or gives `None` if the step is done already.
    ///
    /// Steps are matched with those of an earlier run by their order and their names.
    pub fn begin(&mut self, name: &str) -> Result<Option<OpenStep<'_, 'c>>, StepError> {
        self.begin_versioned(name, "")
    }

    /// As [`begin`](Self::begin), but refuses to resume if the step was done with another `version`,
    /// such as its SQL or a digest of its input.
    pub fn begin_versioned(
        &mut self,
        name: &str,
        version: &str,
    ) -> Result<Option<OpenStep<'_, 'c>>, StepError> {
        let record = Record {
            step: self.asked + 1,
            label: name.into(),
            is_work: true,
            hash: xxh3_64(version.as_bytes()),
            ..Record::default()
        };
        match self.records.get(self.asked) {
            _ if self.header.finished => Ok(None),
            Some(done)
                if (&done.label, done.hash) == (&record.label, record.hash)
                    && done.chunk.is_none() =>
            {
                self.asked += 1;
                Ok(None)
            }
            Some(done) => Err(StepError(cannot_resume(format!(
                "step '{}' is done, and has changed",
                done.label
            )))),
            None => {
                self.open_transaction().map_err(|error| self.error(error))?;
                Ok(Some(OpenStep { steps: self, record }))
            }
        }
    }

    /// Runs `sql`, which may be several statements, as one step. Says whether it ran.
    pub fn execute(&mut self, name: &str, sql: &str) -> Result<bool, StepError> {
        let Some(step) = self.begin_versioned(name, sql)? else { return Ok(false) };
        run_to_the_end(&step.steps.connection, sql)
            .map_err(|error| step.steps.error(error.into()))?;
        step.commit().map(|()| true)
    }

    /// Closes the run. Without this call the next run resumes it.
    pub fn finish(mut self) -> Result<(), StepError> {
        if std::mem::replace(&mut self.header.finished, true) {
            return Ok(());
        }
        // The work is done, and an end must not make it look otherwise.
        self.session
            .unguarded(|| self.table().transact(|table| Ok(table.close(&self.header)?)))
            .map_err(StepError)
    }

    fn open_transaction(&self) -> Result<(), Error> {
        self.session.job().end().map_or(Ok(()), |end| Err(end.error()))?;
        let files = table::files(&self.connection)?;
        let writable = files
            .keys()
            .filter(|schema| !self.connection.is_readonly(schema.as_str()).unwrap_or(false));
        let writable: Vec<&String> = writable.collect();
        if writable.iter().any(|schema| *schema != "main")
            && !table::commit_together(&self.connection, &writable)?
        {
            return Err(Error::refused(
                "an attached file would not commit together with the checkpoint: attach it with mode=ro, or do without WAL",
            ));
        }
        self.session.take_told_of_end();
        Ok(self.connection.execute_batch("BEGIN IMMEDIATE")?)
    }

    fn table(&self) -> Table<'_> {
        Table { connection: &self.connection, schema: "main", job: &self.name, origin: "" }
    }

    fn error(&self, error: Error) -> StepError {
        StepError(error.or_stop(self.session.job()))
    }
}

/// `execute_batch` takes only a query's first row, and would pass a check that a later row fails.
pub(super) fn run_to_the_end(connection: &Connection, sql: &str) -> rusqlite::Result<()> {
    Batch::new(connection, sql).for_each(|mut statement| {
        let mut rows = statement.query([])?;
        while rows.next()?.is_some() {}
        Ok(())
    })
}

/// A step whose transaction is open. Dropping it rolls the step back.
#[must_use = "the step is rolled back unless it is committed"]
pub struct OpenStep<'s, 'c> {
    steps: &'s mut Steps<'c>,
    record: Record,
}

impl OpenStep<'_, '_> {
    /// Commits the step with its checkpoint.
    ///
    /// Fails with `38E00` if SQL in the step was told of an end, since it may have skipped rows.
    pub fn commit(mut self) -> Result<(), StepError> {
        self.record.saved_at = checkpoint::now();
        self.save().map_err(|error| self.steps.error(error))?;
        self.steps.records.push(std::mem::take(&mut self.record));
        self.steps.asked += 1;
        Ok(())
    }

    fn save(&self) -> Result<(), Error> {
        let Steps { connection, session, header, records, .. } = &*self.steps;
        if session.take_told_of_end() || (connection.is_autocommit() && session.job().is_ending()) {
            return Err(session.stop_error().into());
        }
        if connection.is_autocommit() {
            return Err(Error::new(
                Kind::Failed,
                format!("step '{}' has ended its own transaction", self.record.label),
            ));
        }
        let table = self.steps.table();
        if records.is_empty() {
            table.open(header)?;
        }
        table.save(header, &self.record)?;
        Ok(connection.execute_batch("COMMIT")?)
    }
}

impl Drop for OpenStep<'_, '_> {
    fn drop(&mut self) {
        if !self.steps.connection.is_autocommit() {
            let _ = self.steps.connection.execute_batch("ROLLBACK");
        }
    }
}
