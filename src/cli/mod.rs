//! The command line: one file per verb.

mod calendar;
mod catch_up;
mod check;
mod completions;
mod datafusion;
mod dates;
mod detach;
mod drill;
mod end;
mod exec;
mod group;
mod job_args;
mod launch;
mod listing;
mod log;
mod missed;
mod notify;
mod process;
mod progress;
mod prune;
mod recorder;
mod report;
mod run;
mod schedule;
mod script_args;
mod slurm;
mod start;
mod status;
mod subsystem;
mod systemd;
mod wait;
mod worker;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use job_args::JobArgs;
use report::{COMPLETED, Failure};

/// Graceful shutdown for SQL: run jobs that stop in milliseconds, clean up and resume.
#[derive(Parser)]
#[command(name = "jobend", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Run a SQL script as a job that stops cleanly and resumes
    Run(Box<run::Args>),
    /// Say what is wrong with a script, or unsafe to stop or repeat; runs nothing
    Check(script_args::ScriptArgs),
    /// On a copy, stop a script at many moments, resume it, and compare with a clean run
    Drill(drill::Args),
    /// Run any program as a job
    Exec(exec::Args),
    /// Ask a job, a subsystem or everything to end
    End(end::Args),
    /// Let a subsystem, or all, accept work again
    Start(start::Args),
    /// Show what is running, and how earlier runs ended
    Status(status::Args),
    /// Print a run's log
    Log(log::Args),
    /// Wait for jobs to finish, and exit as they did
    Wait(wait::Args),
    /// List subsystems, or set how many runs one takes at once
    Subsystem(subsystem::Args),
    /// Say when a job is meant to run
    #[command(subcommand)]
    Schedule(schedule::Args),
    /// Name sets of days for schedules
    #[command(subcommand)]
    Calendar(calendar::Args),
    /// List the runs that were due and did not happen; exits 1 if there are any
    Missed(missed::Args),
    /// Run the missed slots, oldest first
    CatchUp(catch_up::Args),
    /// Set how long history is kept, and delete what is older
    Prune(prune::Args),
    /// Run parts of DataFusion queries for `jobend run --workers`
    Worker(worker::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Verb {
    /// Gives the exit code.
    fn execute(self) -> Result<u8, Failure> {
        match self {
            Self::Run(args) => run::execute(*args),
            Self::Check(args) => check::execute(&args),
            Self::Drill(args) => drill::execute(&args),
            Self::Exec(args) => exec::execute(args),
            Self::End(args) => end::execute(args),
            Self::Start(args) => start::execute(args),
            Self::Status(args) => status::execute(args),
            Self::Log(args) => log::execute(args),
            Self::Wait(args) => wait::execute(args),
            Self::Subsystem(args) => subsystem::execute(args),
            Self::Schedule(args) => schedule::execute(args),
            Self::Calendar(args) => calendar::execute(args),
            Self::Missed(args) => missed::execute(args),
            Self::CatchUp(args) => catch_up::execute(args),
            Self::Prune(args) => prune::execute(args),
            Self::Worker(args) => worker::execute(args),
            Self::Completions(args) => completions::execute(args),
        }
    }
}

/// The job and its options, if the command is a `jobend run` or a `jobend exec`.
fn job_of(command: &[String]) -> Option<(String, JobArgs)> {
    command.first().filter(|program| std::path::Path::new(program).ends_with("jobend"))?;
    match Cli::try_parse_from(command).ok()?.verb {
        Verb::Run(args) => args.into_job(),
        Verb::Exec(args) => Some((args.name, args.job)),
        _ => None,
    }
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    crate::script::configure_library();
    let verb = Cli::parse().verb;
    let is_job = matches!(verb, Verb::Run(_) | Verb::Exec(_) | Verb::CatchUp(_));
    let code = verb.execute().unwrap_or_else(Failure::report);
    if is_job && code == COMPLETED {
        systemd::ready_at_exit();
    }
    code.into()
}
