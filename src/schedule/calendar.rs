//! Named sets of days, and the rule by which a schedule combines them.

use std::collections::HashMap;

use jiff::civil::Date;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::cron::Due;
use crate::registry::store::{json, rows};
use crate::registry::{Moment, Result, words};

words! {
    /// On which days a schedule with calendars runs.
    pub(crate) enum Rule {
        All = "all",
        Any = "any",
        None = "none",
    }
}

/// A set of days.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Calendar {
    /// 1 is Monday.
    pub weekdays: Vec<i8>,
    /// Inclusive ranges, in order and apart.
    pub dates: Vec<(Date, Date)>,
    /// The last day that the dates speak for. Later days are unknown.
    pub through: Option<Date>,
}

impl Calendar {
    /// `None` outside the years that its dates speak for.
    fn holds(&self, day: Date) -> Option<bool> {
        let range = self.dates.get(self.dates.partition_point(|&(_, last)| last < day));
        let held = range.is_some_and(|&(first, _)| first <= day)
            || self.weekdays.contains(&day.weekday().to_monday_one_offset());
        let has_begun = self.dates.first().is_none_or(|(first, _)| first.year() <= day.year());
        (held || has_begun && self.through.is_none_or(|through| day <= through)).then_some(held)
    }
}

/// What the calendars say of a day.
pub(crate) enum Verdict<'a> {
    Runs,
    RuledOut,
    /// The answer hangs on this calendar, which has run out of dates.
    Unknown(&'a str),
}

/// Every calendar's versions, oldest first, each with the time that it was replaced.
pub(super) struct Calendars(HashMap<String, Vec<(Moment, Calendar)>>);

impl Calendars {
    pub(super) fn load(db: &Connection) -> Result<Self> {
        let mut calendars = HashMap::<String, Vec<_>>::new();
        let read = |row: &rusqlite::Row<'_>| {
            Ok((row.get("name")?, row.get::<_, Option<Moment>>("until")?, json(row, "definition")?))
        };
        for (name, until, calendar) in rows(db, "SELECT * FROM calendars ORDER BY rowid", [], read)?
        {
            calendars.entry(name).or_default().push((until.unwrap_or(Moment::MAX), calendar));
        }
        Ok(Self(calendars))
    }

    /// The version in force at the time decides. If that has no dates for the day, another may.
    fn holds(&self, name: &str, due: &Due) -> Option<bool> {
        let versions = self.0.get(name)?;
        let (earlier, later) =
            versions.split_at(versions.partition_point(|(until, _)| *until <= due.at));
        later.iter().chain(earlier.iter().rev()).find_map(|(_, calendar)| calendar.holds(due.day))
    }

    pub(super) fn judge<'a>(&self, names: &'a [String], rule: Rule, due: &Due) -> Verdict<'a> {
        let mut unknown = None;
        for name in names {
            match (self.holds(name, due), rule) {
                (Some(true), Rule::Any) => return Verdict::Runs,
                (Some(true), Rule::None) | (Some(false), Rule::All) => return Verdict::RuledOut,
                (None, _) => unknown = Some(name),
                _ => {}
            }
        }
        match unknown {
            Some(name) => Verdict::Unknown(name),
            None if rule == Rule::Any && !names.is_empty() => Verdict::RuledOut,
            None => Verdict::Runs,
        }
    }
}
