//! The arguments that say which script to take and on what, shared by `run`, `check` and `drill`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::report::Failure;
use crate::script::{self, EngineKind, Options, Script};

#[derive(clap::Args)]
pub(super) struct ScriptArgs {
    /// The SQL script, or - for standard input
    #[arg(default_value = "-")]
    pub script: PathBuf,
    /// The SQLite database, which is created if missing [default: in memory]
    #[arg(long, value_name = "FILE")]
    pub db: Option<PathBuf>,
    /// The SQL engine
    #[arg(long, value_enum, default_value_t)]
    pub engine: EngineKind,
    /// A value for :K and job_param('K'); repeat it for more
    #[arg(long = "param", value_name = "K=V", value_parser = parse_param)]
    pub params: Vec<(String, String)>,
    /// Commit the whole script at once, or not at all
    #[arg(long)]
    pub single_transaction: bool,
    #[command(flatten)]
    datafusion: super::datafusion::Flags,
}

/// How `jobend drill` steers the runs that it starts.
#[derive(clap::Args)]
pub(super) struct DrillHooks {
    #[arg(long, hide = true)]
    pub sandbox: Option<PathBuf>,
    #[arg(long, hide = true, value_parser = parse_step_and_signal)]
    pub raise_after: Option<(usize, i32)>,
}

fn parse_step_and_signal(text: &str) -> Result<(usize, i32), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(step, signal)| Some((step.parse().ok()?, signal.parse().ok()?)));
    parsed.ok_or("expected STEP:SIGNAL")
}

fn parse_param(text: &str) -> Result<(String, String), String> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

impl ScriptArgs {
    pub fn load(&self) -> Result<Script, Failure> {
        if self.script.as_os_str() == "-" && std::io::IsTerminal::is_terminal(&std::io::stdin()) {
            return Err(Failure::refused("name a script, or pipe one in"));
        }
        Ok(self.engine.load(&self.script, self.single_transaction)?)
    }

    /// For a script that is not run for real, and so has no key for `job_param('key')`.
    pub fn trial_options(&self) -> Result<Options, Failure> {
        let mut options = self.options()?;
        options.params.entry("key".into()).or_insert("drill".into());
        Ok(options)
    }

    /// The job's name is the script's stem, until the caller says otherwise.
    pub fn options(&self) -> Result<Options, Failure> {
        let mut params = BTreeMap::new();
        for (name, value) in &self.params {
            if params.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
                return Err(Failure::refused(format!("parameter '{name}' is given twice")));
            }
        }
        let stem = self.script.file_stem().filter(|stem| *stem != "-");
        let name = stem.map_or("stdin".into(), |stem| stem.to_string_lossy().into());
        let mut options = Options { name, db: self.db.clone(), params, ..Options::default() };
        self.datafusion.apply(self.engine, &mut options)?;
        Ok(options)
    }
}

impl From<script::Error> for Failure {
    fn from(error: script::Error) -> Self {
        Self::new(error.kind.exit_code(), error)
    }
}
