//! How to run a script.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::checkpoint::Unfinished;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum EngineKind {
    #[default]
    Sqlite,
    Datafusion,
}

/// How results go to standard output, unless the script says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

#[derive(Clone, Default)]
pub(crate) struct Options {
    /// With the database and the key, this names the checkpoint.
    pub name: String,
    /// Never empty.
    pub key: Option<String>,
    /// This run's number in the registry.
    pub run: Option<u64>,
    /// `None` runs in memory.
    pub db: Option<PathBuf>,
    /// Take a missing database for an outage, not for a new one.
    pub db_must_exist: bool,
    pub params: BTreeMap<String, String>,
    pub unfinished: Unfinished,
    pub step_timeout: Option<Duration>,
    /// A statement that changes more rows than this ends the job.
    pub max_rows: Option<u64>,
    pub repeat: Option<Duration>,
    pub format: Format,
    /// Extra variables for `.shell`.
    pub environment: Vec<(OsString, OsString)>,
    /// Where DataFusion keeps the checkpoint; `None` is beside the outputs.
    pub state: Option<PathBuf>,
    /// In bytes, for DataFusion.
    pub memory_limit: Option<usize>,
    #[cfg(feature = "distributed")]
    pub cluster: Option<std::sync::Arc<crate::datafusion::distributed::Cluster>>,
    /// For a drill: the folder that takes every file that the script would write.
    pub sandbox: Option<PathBuf>,
    /// For a drill: a step, and the signal to raise as soon as it has committed anything.
    pub raise_after: Option<(usize, i32)>,
}

impl Options {
    /// Where a file that the script names as an output or attaches really is.
    pub fn redirect(&self, path: &str) -> PathBuf {
        let Some(sandbox) = &self.sandbox else { return path.into() };
        let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let whole = whole.canonicalize().unwrap_or(whole);
        let hash = xxhash_rust::xxh3::xxh3_64(whole.as_os_str().as_encoded_bytes());
        sandbox.join(format!("{hash:016x}-{}", whole.file_name().unwrap_or_default().display()))
    }
}
