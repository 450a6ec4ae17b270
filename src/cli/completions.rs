//! `jobend completions`: a completion script for a shell.

use std::io::Write;

use clap::CommandFactory;

use super::listing::Listing;
use super::report::{COMPLETED, Failure};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    // The generator panics if it cannot write, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "jobend", &mut script);
    let mut out = Listing::new();
    out.write(|out| out.write_all(&script));
    out.finish(COMPLETED)
}
