//! The options that only DataFusion has, for `run` and `worker`.

use std::path::PathBuf;

use super::job_args::parse_limit;
use super::report::Failure;
use crate::script::{EngineKind, Options};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Flags {
    /// Keep the checkpoint here, not beside the outputs
    #[arg(long, help_heading = "DataFusion", value_name = "DIR")]
    state: Option<PathBuf>,
    /// Spill sorts, joins and aggregates to TMPDIR past this size, such as 2G
    #[arg(long, help_heading = "DataFusion", value_name = "SIZE", value_parser = parse_limit)]
    memory_limit: Option<usize>,
    /// Run queries on these workers; the token comes from JOBEND_TOKEN
    #[arg(long, help_heading = "DataFusion", value_name = "HOST:PORT,...", value_delimiter = ',')]
    workers: Vec<String>,
    /// Reach the workers over TLS, trusting this certificate authority
    #[arg(long, help_heading = "DataFusion", value_name = "PEM", requires = "workers")]
    tls_ca: Option<PathBuf>,
}

impl Flags {
    pub fn apply(&self, engine: EngineKind, options: &mut Options) -> Result<(), Failure> {
        let given = [
            ("--state", self.state.is_some()),
            ("--memory-limit", self.memory_limit.is_some()),
            ("--workers", !self.workers.is_empty()),
        ];
        if let Some((flag, _)) =
            given.iter().find(|(_, given)| *given && engine != EngineKind::Datafusion)
        {
            return Err(Failure::refused(format!("{flag} needs --engine datafusion")));
        }
        (options.state, options.memory_limit) = (self.state.clone(), self.memory_limit);
        if self.workers.is_empty() { Ok(()) } else { self.add_workers(options) }
    }

    #[cfg(feature = "distributed")]
    fn add_workers(&self, options: &mut Options) -> Result<(), Failure> {
        let access = super::worker::access(self.tls_ca.as_deref())?;
        let cluster = crate::datafusion::distributed::Cluster::new(&self.workers, &access);
        options.cluster = Some(cluster.map_err(|error| Failure::refused(error.message))?.into());
        Ok(())
    }

    #[cfg(not(feature = "distributed"))]
    fn add_workers(&self, _: &mut Options) -> Result<(), Failure> {
        Err(super::worker::not_compiled_in())
    }
}
