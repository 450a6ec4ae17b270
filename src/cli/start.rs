//! `jobend start`: accept work again.

use super::report::{COMPLETED, Failure, say};
use crate::registry::Registry;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct Args {
    /// This subsystem
    #[arg(long, value_name = "NAME")]
    subsystem: Option<String>,
    /// Every subsystem
    #[arg(long)]
    all: bool,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let was_ended = Registry::from_env()?.start(args.subsystem.as_deref())?;
    say(match (args.subsystem, was_ended) {
        (Some(name), true) => format!("subsystem {name:?} is started"),
        (Some(name), false) => format!("subsystem {name:?} was not ended"),
        (None, true) => "everything is started".into(),
        (None, false) => "nothing was ended".into(),
    });
    Ok(COMPLETED)
}
