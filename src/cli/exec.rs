//! `jobend exec`: any program as a job.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use super::group;
use super::job_args::JobArgs;
use super::launch::{Attempt, Context, Work, maybe_detached};
use super::process::Process;
use super::report::{COMPLETED, ENDED, Failure, say};
use crate::registry::{Ending, Error, Launch, Registry, Run};
use crate::schedule;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The job's name
    #[arg(long)]
    pub name: String,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    pub job: JobArgs,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    maybe_detached(&args.job, &args.name, || {
        let mut command = Command::new(&args.command[0]);
        command.args(&args.command[1..]);
        run(&args.job.take_over_process()?, &args.job, &args.name, command)
    })
}

pub(super) fn run(
    process: &Process,
    args: &JobArgs,
    name: &str,
    mut command: Command,
) -> Result<u8, Failure> {
    let Some(launch) = args.launch(name)? else { return Ok(COMPLETED) };
    group::prepare(process.job, &mut command);
    // The name is this run's, and the supervisor is ours.
    command.env_remove("JOBEND_JOB").env_remove("NOTIFY_SOCKET");
    // A registry that cannot answer is reported when the run registers, or else by the second look.
    if is_done(&launch).unwrap_or(false) {
        return Ok(COMPLETED);
    }
    let is_unit_of_work = launch.key.is_some() || launch.slot.is_some();
    process.supervise(args, launch, Ok(Program { command, is_unit_of_work }))
}

/// A program has no checkpoint, so the registry is what knows that a key is finished.
fn is_done(launch: &Launch) -> Result<bool, Error> {
    let name = &launch.name;
    // A slot may have been settled since `catch-up` made its plan, and under another key.
    if let Some(slot) = launch.slot
        && schedule::has_run(&Registry::from_env()?, name, slot)?
    {
        say(format!("nothing to do: this slot of {name:?} has run meanwhile"));
        return Ok(true);
    }
    let Some(key) = &launch.key else { return Ok(false) };
    let done = Registry::from_env()?.completed(name, key)?;
    Ok(done
        .inspect(|run| say(format!("nothing to do: run {run} of {name:?} completed the key {key}")))
        .is_some())
}

struct Program {
    command: Command,
    is_unit_of_work: bool,
}

impl Work for Program {
    fn may_go_unrecorded(&self) -> bool {
        !self.is_unit_of_work
    }

    fn attempt(&mut self, context: &Context<'_>) -> Attempt {
        // A twin may have finished the key between the first look and this run's admission.
        match is_done(&context.launch) {
            Ok(false) => {}
            Ok(true) => return Attempt::Over(Ending::of_code(COMPLETED)),
            Err(error) => return Attempt::Over(Failure::failed(error).into_ending()),
        }
        let job = context.process.job;
        let outcome = if job.is_ending() {
            Ok(None)
        } else {
            group::run(job, self.command.envs(context.child_environment()))
        };
        let ending = match outcome {
            // Whatever a program says on being told to end, it may have left work undone.
            Ok(None) => Ending::of_code(ENDED),
            Ok(Some(_))
                if job.is_ending() && context.run.as_ref().is_some_and(Run::member_was_stopped) =>
            {
                Ending::of_code(ENDED)
            }
            Ok(Some(status)) => ending_of(status),
            Err(error) => {
                let message = format!("cannot run {:?}: {error}", self.command.get_program());
                // As shells have it.
                let code = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                Failure::new(code, message).into_ending()
            }
        };
        job.end().filter(|_| ending.exit_code == ENDED).inspect(|end| say(end.error()));
        Attempt::Over(ending)
    }
}

fn ending_of(status: ExitStatus) -> Ending {
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    Ending {
        message: (![COMPLETED, ENDED].contains(&code)).then(|| status.to_string()),
        ..Ending::of_code(code)
    }
}
