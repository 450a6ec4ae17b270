//! `jobend worker`: runs parts of DataFusion queries for `jobend run --workers`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use super::job_args::parse_limit;
#[cfg(not(feature = "distributed"))]
use super::report::Failure;
use super::report::parse_duration;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to listen; port 0 picks a free one. Off loopback it needs TLS
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7638", value_parser = parse_address)]
    listen: SocketAddr,
    /// How long a SIGTERM leaves for draining [default: 25s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Spill to TMPDIR past this size, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = parse_limit)]
    memory_limit: Option<usize>,
    /// This worker's certificate chain
    #[arg(long, value_name = "PEM", requires_all = ["tls_key", "tls_ca"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that signed the other workers' certificates
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let mut found = text.to_socket_addrs().map_err(|cause| format!("{cause}: give HOST:PORT"))?;
    found.next().ok_or_else(|| "the host has no address".into())
}

#[cfg(not(feature = "distributed"))]
pub(super) fn execute(_: Args) -> Result<u8, Failure> {
    Err(not_compiled_in())
}

#[cfg(not(feature = "distributed"))]
pub(super) fn not_compiled_in() -> Failure {
    Failure::refused(
        "this jobend was built without workers: install it with `--features distributed`",
    )
}

#[cfg(feature = "distributed")]
pub(super) use serving::{access, execute};

#[cfg(feature = "distributed")]
mod serving {
    use std::path::Path;

    use futures::FutureExt;

    use super::Args;
    use crate::cli::job_args::JobArgs;
    use crate::cli::process::Process;
    use crate::cli::report::{COMPLETED, ENDED, Failure, say};
    use crate::datafusion::distributed::{Access, Drained, Worker};
    use crate::datafusion::output::Spill;
    use crate::end::{Job, variable};

    pub fn execute(args: Args) -> Result<u8, Failure> {
        let mut access = access(args.tls_ca.as_deref())?;
        if let (Some(certificate), Some(key)) = (&args.tls_cert, &args.tls_key) {
            access = access.with_identity(
                read_pem(certificate, "CERTIFICATE")?,
                read_pem(key, "PRIVATE KEY")?,
            );
        }
        let process = take_over_process(&args)?;
        let job = process.job;
        let mut worker =
            Worker::bind(args.listen, access).map_err(|error| Failure::refused(error.message))?;
        let spill = args.memory_limit.map(|_| Spill::new(std::env::temp_dir())).transpose();
        let spill = spill.map_err(|cause| Failure::refused(format!("cannot spill: {cause}")))?;
        if let Some(spill) = &spill {
            worker = worker.with_runtime_env(
                spill.runtime(args.memory_limit).build_arc().map_err(Failure::failed)?,
            );
        }
        let runtime = tokio::runtime::Runtime::new().map_err(Failure::failed)?;
        say(format!("listening on {}", worker.address()));
        let ending = job.ending();
        let drained = runtime.block_on(async {
            let announce = async { say(format!("draining ({})", ending.await.reason)) };
            let serve = worker.serve(job.clone());
            tokio::try_join!(announce.map(Ok), serve)
        });
        runtime.shutdown_background();
        match drained.map_err(Failure::failed)?.1 {
            Drained::Finished => Ok(COMPLETED),
            Drained::CutShort => Err(Failure::new(ENDED, job.wait().error())),
        }
    }

    fn take_over_process(args: &Args) -> Result<Process, Failure> {
        if variable("JOBEND_SIGNAL_MODE").is_none() {
            let draining = Job::process().and_then(|job| job.set_config("signal_mode", "quiesce"));
            draining.map_err(|error| Failure::refused(error.message))?;
        }
        JobArgs { grace: args.grace, ..JobArgs::default() }.take_over_process()
    }

    /// The token is never an argument, where `ps` and the registry would show it.
    pub fn access(authority: Option<&Path>) -> Result<Access, Failure> {
        let token = std::env::var_os("JOBEND_TOKEN").unwrap_or_default();
        let access = Access::new(&token.to_string_lossy()).map_err(|error| {
            Failure::refused(format!(
                "set JOBEND_TOKEN to a secret that the workers share: {}",
                error.message
            ))
        })?;
        Ok(match authority {
            Some(path) => access.with_authority(read_pem(path, "CERTIFICATE")?),
            None => access,
        })
    }

    fn read_pem(path: &Path, label: &str) -> Result<String, Failure> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Failure::refused(format!("cannot read {}: {cause}", path.display()))
        };
        let text = std::fs::read_to_string(path).map_err(|cause| refuse(&cause))?;
        let start = text.find("-----BEGIN ").ok_or_else(|| refuse(&"it is not in PEM form"))?;
        if !text.contains(&format!("{label}-----")) {
            return Err(refuse(&format!("it holds no {}", label.to_lowercase())));
        }
        Ok(text[start..].to_owned())
    }
}
