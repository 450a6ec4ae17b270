//! The command line: one file per verb.

mod report;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use report::Failure;

/// Graceful shutdown for SQL: run jobs that stop in milliseconds, clean up and resume.
#[derive(Parser)]
#[command(name = "jobend", version)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {}

impl Verb {
    /// Gives the exit code.
    fn execute(self) -> Result<u8, Failure> {
        match self {}
    }
}

/// Runs the command with this process's arguments.
pub fn main() -> ExitCode {
    Cli::try_parse()
        .map_or_else(|usage| usage.exit(), |cli| cli.verb.execute())
        .unwrap_or_else(Failure::report)
        .into()
}
