//! `--detach`: the same command again, in a session of its own.
//!
//! The first process waits until the second has registered its run, so that a refusal is an exit
//! code and a `jobend wait` straight afterwards finds the run.

use std::env;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::process::{self, Command, Stdio};

use super::report::{COMPLETED, FAILED, Failure};

/// Holds the first process's pid, so that the second's own children do not mistake themselves.
const STARTED_BY: &str = "JOBEND_DETACHED_BY";

pub(super) fn is_background() -> bool {
    env::var(STARTED_BY).is_ok_and(|pid| pid == std::os::unix::process::parent_id().to_string())
}

/// The first process's part.
pub(super) fn start() -> Result<u8, Failure> {
    let start = || {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(env::args_os().skip(1))
            .env(STARTED_BY, process::id().to_string())
            .env_remove("NOTIFY_SOCKET");
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let mut number = String::new();
        child.stdout.take().map(|mut pipe| pipe.read_to_string(&mut number)).transpose()?;
        if number.is_empty() {
            return Ok(child.wait()?.code().map_or(FAILED, |code| code as u8));
        }
        io::stdout().write_all(number.as_bytes()).map(|()| COMPLETED)
    };
    start().map_err(cannot_detach)
}

/// The second process's part: it sends the run's number, and turns its output to a file.
pub(super) fn leave(output: &Path, run: i64) -> Result<(), Failure> {
    let leave = || {
        DirBuilder::new().recursive(true).mode(0o700).create(output.parent().unwrap_or(output))?;
        let file =
            File::options().create(true).write(true).truncate(true).mode(0o600).open(output)?;
        rustix::process::setsid()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stderr(&file)?;
        // If the first process is gone, the run is none the worse.
        let _ = rustix::io::write(rustix::stdio::stdout(), format!("{run}\n").as_bytes());
        Ok(rustix::stdio::dup2_stdout(&file)?)
    };
    leave().map_err(cannot_detach)
}

fn cannot_detach(error: io::Error) -> Failure {
    Failure::failed(format!("cannot run in the background: {error}"))
}
