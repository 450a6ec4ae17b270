//! The options that `run` and `exec` share, and the launch that they describe.

use std::time::Duration;

use super::report::{Failure, parse_duration, say};
use crate::end::{signals, variable};
use crate::registry::{Error, Launch, Level, Moment, Registry, Run, RunRecord, keys};
use crate::schedule;

/// Set by `catch-up`: the slot that `--key scheduled` stands for.
pub(super) const SLOT_VARIABLE: &str = "JOBEND_SLOT";
/// The key that stands for the latest slot of the job's schedule.
pub(super) const SCHEDULED: &str = "scheduled";

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Job control")]
pub(super) struct JobArgs {
    /// Name the unit of work, such as a day; a finished key does nothing. `scheduled` takes the
    /// latest slot of the job's schedule
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
    /// Run in this subsystem [default: default]
    #[arg(long, value_name = "NAME")]
    pub subsystem: Option<String>,
    /// The time from a signal or a limit to the deadline [default: 25s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub grace: Option<Duration>,
    /// End on this signal too, such as USR1; may be repeated
    #[arg(long, value_name = "SIGNAL", value_delimiter = ',', value_parser = |text: &str| signals::parse(text).map_err(|error| error.message))]
    pub end_on: Vec<i32>,
    /// End after this long
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub time_limit: Option<Duration>,
    /// End before writing more rows than this [env: JOBEND_MAX_ROWS]
    #[arg(long, value_name = "N")]
    pub max_rows: Option<u64>,
    /// End on logging more warnings than this [env: JOBEND_MAX_WARNINGS]
    #[arg(long, value_name = "N")]
    pub max_warnings: Option<u64>,
    /// Wait until this much memory is free, such as 8G, and reserve it
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub needs_memory: Option<u64>,
    /// Sit out an ended subsystem, or a locked or missing database, and then go on
    #[arg(long)]
    pub persistent: bool,
    /// Run in the background, and print the run's number
    #[arg(long)]
    pub detach: bool,
    /// Pipe the run's record, as JSON, to this shell command when it ends or suspends
    #[arg(long, value_name = "COMMAND")]
    pub notify: Option<String>,
    /// Keep log entries from this level up: debug, info, warning or error [default: info] [env: JOBEND_LOG_LEVEL]
    #[arg(long, value_name = "LEVEL", value_parser = Level::parse)]
    pub log_level: Option<Level>,
    #[arg(skip)]
    pub unrecorded: bool,
    #[arg(skip)]
    pub slot: Option<Moment>,
}

impl JobArgs {
    /// Describes the run. `None` if its schedule leaves nothing to do.
    pub fn launch(&self, name: &str) -> Result<Option<Launch>, Failure> {
        let mut launch = Run::named(name);
        launch.key = match self.key.as_deref() {
            Some(SCHEDULED) => match scheduled_key(name)? {
                None => return Ok(None),
                key => key,
            },
            Some(key) => Some(own_key(name, key)?),
            None => joined_run(name).and_then(|joined| joined.key),
        };
        let earlier =
            launch.key.as_ref().and_then(|key| Registry::from_env().ok()?.spelling(name, key));
        launch.key = earlier.or(launch.key);
        launch.subsystem = self.subsystem.clone().unwrap_or(launch.subsystem);
        (launch.needs_memory, launch.persistent) = (self.needs_memory, self.persistent);
        (launch.slot, launch.detached) = (self.slot, self.detach);
        Ok(Some(launch))
    }
}

/// The run that started this process, if it is of the same job.
pub(super) fn joined_run(name: &str) -> Option<RunRecord> {
    Run::named(name).parent_run(&Registry::from_env().ok()?).filter(|parent| parent.name == name)
}

/// Whether this process is the command that `catch-up` runs for this job.
pub(super) fn is_catching_up(name: &str) -> bool {
    variable(SLOT_VARIABLE).is_some() && joined_run(name).is_some()
}

/// Under `catch-up`, a key that is not made from the slot would pass other work off as the slot's.
fn own_key(name: &str, key: &str) -> Result<String, Failure> {
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
    let is_of = |slot: &String| {
        let day = digits(slot.split('T').next().unwrap_or(slot));
        keys::instant(key) == keys::instant(slot) || digits(key).contains(&day)
    };
    match variable(SLOT_VARIABLE).filter(|slot| !is_of(slot) && is_catching_up(name)) {
        None => Ok(key.into()),
        Some(slot) => Err(Failure::refused(format!(
            "the key {key:?} is not that of the slot being caught up, {slot}: use --key {SCHEDULED}"
        ))),
    }
}

fn scheduled_key(name: &str) -> Result<Option<String>, Failure> {
    // Under `catch-up`, the time is that of the slot in hand.
    let slot = variable(SLOT_VARIABLE);
    let then = slot.as_ref().and_then(|slot| keys::instant(slot));
    let latest = schedule::latest_slot(
        &Registry::from_env()?,
        name,
        then.map_or_else(Moment::now, Moment::from),
    );
    if slot.is_some() && matches!(latest, Err(Error::NotFound(_))) {
        return Ok(slot);
    }
    match latest.map_err(Failure::refused)? {
        Some((due, true)) => return Ok(Some(due.local().to_string())),
        Some((due, false)) => {
            say(format!("nothing to do: the calendars of {name:?} rule out {}", due.day))
        }
        None => say(format!("nothing to do: {name:?} has not been due yet")),
    }
    Ok(None)
}

/// Reads DataFusion's `--memory-limit`.
pub(super) fn parse_limit(text: &str) -> Result<usize, String> {
    // Below this not even one batch of wide rows fits.
    const LEAST: usize = 8 << 20;
    let bytes = usize::try_from(parse_size(text)?).unwrap_or(usize::MAX);
    if bytes < LEAST { Err("give 8M or more, such as 512M or 2G".into()) } else { Ok(bytes) }
}

/// Reads `512M`, `8G` or `8GiB`. All units are powers of 1024.
fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) =
        lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|prefix| {
        unit.strip_prefix(prefix).is_some_and(|rest| ["", "b", "i", "ib"].contains(&rest))
    });
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let size =
        number.zip(power).map(|(number, power)| (number * 1024_f64.powi(power as i32)) as u64);
    size.ok_or_else(|| format!("{text:?} is no size, such as 512M or 8G"))
}
