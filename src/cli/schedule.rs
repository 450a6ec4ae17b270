//! `jobend schedule`: say when a job is meant to run.

use std::time::Duration;

use serde::Serialize;

use super::job_args::SCHEDULED;
use super::listing::{Listing, or_blank};
use super::report::{COMPLETED, Failure, parse_duration, say};
use crate::end::duration;
use crate::registry::Registry;
use crate::schedule::{self, Rule, Schedule, Version, time};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Add a job's schedule, or change it from now on
    Add(Box<Add>),
    /// List the schedules, with when each is next due
    List {
        /// Print an array of schedules
        #[arg(long)]
        json: bool,
    },
    /// End a job's schedule now
    Remove {
        /// The job
        name: String,
        /// Forget its past slots too
        #[arg(long)]
        forget: bool,
    },
}

#[derive(clap::Args)]
pub(super) struct Add {
    /// The job
    name: String,
    /// Minute, hour, day, month and weekday, as in a crontab; or @daily and the like
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The IANA time zone of the expression, such as Europe/Berlin
    #[arg(long, value_name = "ZONE")]
    tz: String,
    /// How late a launch still counts as on time
    #[arg(long, value_name = "D", default_value = "10m", value_parser = parse_duration)]
    late: Duration,
    /// Count slots from this time in the schedule's zone [default: now]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// A calendar that decides on which days it runs; may be repeated
    #[arg(long = "calendar", value_name = "NAME")]
    calendars: Vec<String>,
    /// Run on days that are in all, any or none of the calendars [default: all]
    #[arg(long, requires = "calendars")]
    rule: Option<Rule>,
    /// The job's subsystem [default: the one in the command, or that of its last run]
    #[arg(long, value_name = "NAME")]
    subsystem: Option<String>,
    /// The command that `jobend catch-up` runs, from the present directory
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    version: Version,
    next: Option<String>,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let (registry, mut out) = (Registry::from_env()?, Listing::new());
    match args {
        Args::Add(args) => add(&registry, *args)?,
        Args::Remove { name, forget } => schedule::remove_schedule(&registry, &name, forget)?,
        Args::List { json } => {
            let schedules = schedule::schedules(&registry)?.into_iter();
            let listed = schedules.map(|(version, next)| Listed {
                version,
                next: next.map(|due| due.local().to_string()),
            });
            if json {
                out.json(&listed.collect::<Vec<_>>());
            } else {
                out.table(
                    ["JOB", "CRON", "ZONE", "LATE", "CALENDARS", "NEXT", "COMMAND"],
                    listed.map(row),
                );
            }
        }
    }
    out.finish(COMPLETED)
}

fn add(registry: &Registry, args: Add) -> Result<(), Failure> {
    let job = super::job_of(&args.command);
    if let Some((other, _)) = job.as_ref().filter(|(name, _)| *name != args.name) {
        return Err(Failure::refused(format!(
            "the command runs the job {other:?}, so its runs would never count for {:?}: give it that --name",
            args.name
        )));
    }
    if let Some(key) =
        job.as_ref().and_then(|(_, job)| job.key.as_ref()).filter(|key| *key != SCHEDULED)
    {
        return Err(Failure::refused(format!(
            "with the key {key:?}, every slot would be the same unit of work: use --key {SCHEDULED}"
        )));
    }
    let registers_itself = job.is_some();
    let zone = time::zone(&args.tz)?;
    let since = args.since.map(|text| time::parse_moment(&text, &zone)).transpose()?;
    let directory = std::env::current_dir()
        .map_err(|error| Failure::failed(format!("cannot find the present directory: {error}")))?;
    let schedule = Schedule {
        cron: args.cron,
        tz: zone.iana_name().map_or(args.tz, Into::into),
        late_seconds: args.late.as_secs(),
        calendars: args.calendars,
        rule: args.rule.unwrap_or(Rule::All),
        subsystem: args.subsystem.or_else(|| job?.1.subsystem),
        command: args.command,
        directory,
    };
    schedule::put_schedule(registry, &args.name, &schedule, since)?;
    if !registers_itself {
        say(format!(
            "only runs named {0:?} count: unless the command makes one, launch it as \
             `jobend exec --name {0:?} --key scheduled -- COMMAND`",
            args.name
        ));
    }
    say(format!(
        "{:?} is scheduled; launching it on time is still up to cron, systemd or Kubernetes",
        args.name
    ));
    Ok(())
}

fn row(Listed { version: Version { name, schedule, .. }, next }: Listed) -> [String; 7] {
    let calendars = (!schedule.calendars.is_empty())
        .then(|| format!("{} of {}", schedule.rule, schedule.calendars.join(", ")));
    let late = duration::format(Duration::from_secs(schedule.late_seconds));
    [
        name,
        schedule.cron,
        schedule.tz,
        late,
        or_blank(calendars),
        or_blank(next),
        schedule.command.join(" "),
    ]
}
