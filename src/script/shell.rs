//! `.shell`: a program that is told when the job must stop.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::{Error, Options};
use crate::end::{Job, Mode, lock};

pub(super) fn run(line: &str, options: &Options, job: &Job) -> Result<(), Error> {
    let cannot = |cause: io::Error| Error::failed(format!("cannot run `{line}`: {cause}"));
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(line).envs(options.environment.iter().cloned()).process_group(0);
    if io::stdin().is_terminal() {
        // Outside the terminal's own group, a read would suspend the program for ever.
        command.stdin(Stdio::null());
    }
    let status = command
        .spawn()
        .and_then(|child| wait_for_child(child, job, kill_process_group))
        .map_err(cannot)?;
    // A program that was told to stop may exit 0 with its work half done.
    job.check()?;
    if status.success() {
        Ok(())
    } else {
        Err(Error::failed(format!("`{line}` failed with {status}")))
    }
}

/// Waits for the child, and passes on an end with `send`: TERM if controlled, KILL if immediate.
pub(crate) fn wait_for_child(
    mut child: Child,
    job: &Job,
    send: fn(Pid, Signal) -> rustix::io::Result<()>,
) -> io::Result<ExitStatus> {
    let pid = Pid::from_child(&child);
    let living = Arc::new(Mutex::new(Some(pid)));
    let _subscription = job.on_change({
        let living = living.clone();
        move |end| {
            let signal = match end.mode {
                Mode::Quiesce => return,
                Mode::Controlled => Signal::TERM,
                Mode::Immediate => Signal::KILL,
            };
            let _ = lock(&living).map(|pid| send(pid, signal));
        }
    });
    // The child is reaped only after nobody can signal its id, which is then free for reuse.
    let _ =
        retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
    *lock(&living) = None;
    child.wait()
}
