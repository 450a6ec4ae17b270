//! Leads from the name of an engine to its code.

use std::any::Any;
use std::path::Path;

use super::engine::Engine;
use super::sqlite::{self, Sqlite};
use super::text::{Files, Split};
use super::{EngineKind, Error, Finding, Options, Script};
use crate::end::Job;

impl EngineKind {
    /// Reads the script at `path`, or on standard input for `-`.
    pub fn load(self, path: &Path, single_transaction: bool) -> Result<Script, Error> {
        let split: Split = match self {
            Self::Sqlite => |source| Ok(sqlite::split(source)),
            #[cfg(feature = "datafusion")]
            Self::Datafusion => super::datafusion::split,
            #[cfg(not(feature = "datafusion"))]
            Self::Datafusion => |_| Err(not_compiled_in()),
        };
        Script::plan(Files::open(path, split)?, self, single_transaction)
    }

    /// What would fail, or be unsafe to stop or repeat. Runs nothing.
    pub(super) fn inspect(self, script: &Script, options: &Options) -> Result<Vec<Finding>, Error> {
        match self {
            Self::Sqlite => sqlite::inspect(script, options),
            #[cfg(feature = "datafusion")]
            Self::Datafusion => super::datafusion::inspect(script, options),
            #[cfg(not(feature = "datafusion"))]
            Self::Datafusion => Err(not_compiled_in()),
        }
    }

    /// Makes a session, takes the run lock, and refuses what it can before anything runs.
    pub(super) fn open(
        self,
        script: &Script,
        options: &Options,
        job: &Job,
    ) -> Result<Box<dyn Engine>, Error> {
        match self {
            Self::Sqlite => Ok(Box::new(Sqlite::open(script, options, job)?)),
            #[cfg(feature = "datafusion")]
            Self::Datafusion => {
                Ok(Box::new(super::datafusion::DataFusion::open(script, options, job)?))
            }
            #[cfg(not(feature = "datafusion"))]
            Self::Datafusion => Err(not_compiled_in()),
        }
    }
}

impl dyn Engine {
    /// Chunks and dot commands are SQLite's alone.
    pub(super) fn sqlite(&mut self) -> Result<&mut Sqlite, Error> {
        let engine: &mut dyn Any = self;
        engine.downcast_mut().ok_or_else(|| Error::failed("this needs the SQLite engine"))
    }
}

#[cfg(not(feature = "datafusion"))]
fn not_compiled_in() -> Error {
    Error::refused(
        "this jobend was built without DataFusion: install it with `--features datafusion`",
    )
}
