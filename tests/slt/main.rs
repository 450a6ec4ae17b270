//! Runs the `.slt` files beside this one, and the examples of `docs/sql.md`, on each engine.
//!
//! A file has a job of its own. Both engines print true and false as 1 and 0.

#[cfg(feature = "datafusion")]
mod datafusion;
mod reference;
#[cfg(feature = "cli")]
mod sqlite;

use std::error::Error;
use std::path::Path;
use std::sync::Once;

use jobend::{Job, SqlError};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

type Rows = Vec<Vec<String>>;

trait Engine: Send + 'static {
    /// What `onlyif` and `skipif` call it.
    const NAME: &str;

    fn attach(job: &Job) -> Self;

    /// Runs one statement. NULL comes back as `NULL`.
    fn run(&mut self, sql: &str) -> Result<Rows, Box<dyn Error>>;
}

/// A session on a fresh job, whose errors read as jobend's users see them.
struct Tested<E>(E);

impl<E: Engine> Tested<E> {
    fn new() -> Self {
        static OWN_HOME: Once = Once::new();
        #[allow(unsafe_code)]
        OWN_HOME.call_once(|| {
            let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("slt-home");
            let _ = std::fs::remove_dir_all(&home);
            // SAFETY: every test passes through here before it starts an engine.
            unsafe { std::env::set_var("JOBEND_HOME", home) };
        });
        Self(E::attach(&Job::new()))
    }

    fn rows(&mut self, sql: &str) -> Result<Rows, Failure> {
        self.0.run(sql).map_err(|error| {
            Failure(SqlError::of(&*error).map_or_else(|| error.to_string(), |own| own.to_string()))
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Failure(String);

impl<E: Engine> DB for Tested<E> {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let rows = self.rows(sql)?;
        let types = vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)];
        Ok(DBOutput::Rows { types, rows })
    }

    fn engine_name(&self) -> &str {
        E::NAME
    }
}

fn run_files<E: Engine>() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt");
    let files: Vec<_> = (folder.read_dir().unwrap().map(|entry| entry.unwrap().path()))
        .filter(|path| path.extension().is_some_and(|extension| extension == "slt"))
        .collect();
    assert!(!files.is_empty());
    let failures: Vec<_> = (files.iter())
        .filter_map(|file| Runner::new(|| async { Ok(Tested::<E>::new()) }).run_file(file).err())
        .map(|error| error.to_string())
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
