//! `jobend calendar`: named sets of days.

use std::path::PathBuf;

use serde_json::json;

use super::dates::{self, DateOrder, WEEKDAYS};
use super::listing::{Listing, or_blank};
use super::report::{COMPLETED, Failure};
use crate::registry::Registry;
use crate::schedule::{self, Calendar};

#[derive(clap::Subcommand)]
pub(super) enum Args {
    /// Add a calendar, or replace it from now on
    Add(Add),
    /// List the calendars
    List {
        /// Print an array of calendars, with all their dates
        #[arg(long)]
        json: bool,
    },
    /// Remove a calendar that no schedule uses
    Remove {
        /// The calendar
        name: String,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("days").required(true).multiple(true))]
pub(super) struct Add {
    /// The calendar
    name: String,
    /// Days of the week, such as mon-fri or sat,sun
    #[arg(long, value_name = "DAYS", value_delimiter = ',', group = "days")]
    weekdays: Vec<String>,
    /// Dates and ranges, such as 2026-05-01,2026-12-24..2026-12-26
    #[arg(long, value_delimiter = ',', group = "days")]
    dates: Vec<String>,
    /// A file with a date or a range on each line, which is read now; may be repeated
    #[arg(long = "file", value_name = "FILE", group = "days")]
    files: Vec<PathBuf>,
    /// The last day that the dates speak for [default: the end of the last date's year]
    #[arg(long, value_name = "DATE")]
    through: Option<String>,
    /// How to read dates such as 01/02/2026
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
}

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let (registry, mut out) = (Registry::from_env()?, Listing::new());
    match args {
        Args::Add(args) => schedule::put_calendar(
            &registry,
            &args.name,
            &args.calendar().map_err(Failure::refused)?,
        )?,
        Args::Remove { name } => schedule::remove_calendar(&registry, &name)?,
        Args::List { json: true } => {
            let object = |(name, calendar): (String, Calendar)| json!({ "name": name, "weekdays": weekday_names(&calendar), "dates": calendar.dates, "through": calendar.through });
            out.json(&schedule::calendars(&registry)?.into_iter().map(object).collect::<Vec<_>>());
        }
        Args::List { json: false } => {
            out.table(
                ["CALENDAR", "WEEKDAYS", "DATES", "THROUGH"],
                schedule::calendars(&registry)?.into_iter().map(row),
            );
        }
    }
    out.finish(COMPLETED)
}

impl Add {
    fn calendar(&self) -> Result<Calendar, String> {
        let mut calendar = Calendar::default();
        for text in &self.weekdays {
            calendar.weekdays.extend(dates::weekdays(text)?);
        }
        calendar.weekdays.sort_unstable();
        calendar.weekdays.dedup();
        let mut ranges = self
            .dates
            .iter()
            .map(|text| dates::range(text, self.date_order))
            .collect::<Result<Vec<_>, _>>()?;
        for path in &self.files {
            ranges.extend(dates::read_file(path, self.date_order)?);
        }
        ranges.sort_unstable();
        for (first, last) in ranges {
            match calendar.dates.last_mut() {
                Some((_, end)) if first <= *end => *end = last.max(*end),
                _ => calendar.dates.push((first, last)),
            }
        }
        let stated =
            self.through.as_ref().map(|text| dates::range(text, self.date_order)).transpose()?;
        calendar.through = stated
            .map(|(_, last)| last)
            .or(calendar.dates.last().map(|(_, last)| last.last_of_year()));
        Ok(calendar)
    }
}

fn weekday_names(calendar: &Calendar) -> Vec<&'static str> {
    (1..)
        .zip(WEEKDAYS)
        .filter(|(day, _)| calendar.weekdays.contains(day))
        .map(|(_, name)| &name[..3])
        .collect()
}

fn row((name, calendar): (String, Calendar)) -> [String; 4] {
    let days: i64 = calendar
        .dates
        .iter()
        .map(|&(first, last)| first.duration_until(last).as_hours() / 24 + 1)
        .sum();
    let span = calendar
        .dates
        .first()
        .zip(calendar.dates.last())
        .map(|((first, _), (_, last))| format!("{days} from {first} to {last}"));
    let today = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system()).date();
    let through = calendar
        .through
        .map(|day| format!("{day}{}", if day < today { " (has run out)" } else { "" }));
    [name, weekday_names(&calendar).join(","), or_blank(span), or_blank(through)]
}
