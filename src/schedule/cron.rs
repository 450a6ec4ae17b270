//! When a cron expression is due in a time zone.
//!
//! croner reads the expression and says which days and times match. The walk over time is done
//! here, a day at a time in whole seconds, which is what makes a year of slots cheap.
//!
//! Clock changes follow Vixie cron. A job at a fixed time is due once a day: at the change if the
//! clock skips its time, and on the first pass if the clock repeats it. A job whose minute or hour
//! starts with `*`, or that names every hour, follows real time.

use std::ops::Range;
use std::time::Duration;

use croner::parser::{CronParser, Seconds, Year};
use croner::{CronPattern, Weekday};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};

use crate::registry::{Error, Moment, Result};

const DAY: i64 = 86_400;
/// A 29 February that must also be a Monday comes round within this.
pub(super) const LONGEST_GAP: Duration = Duration::from_secs(41 * 366 * DAY as u64);
/// In bytes. Listing every value of every field takes under 400.
const LONGEST_EXPRESSION: usize = 2000;

/// A time at which a job is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Due {
    pub at: Moment,
    /// The zone's offset then.
    pub offset: Offset,
    /// The day that it belongs to, in the zone.
    pub day: Date,
}

impl Due {
    /// The local time with its offset. This is also the slot's key.
    pub(crate) fn local(&self) -> impl std::fmt::Display {
        self.at.timestamp().display_with_offset(self.offset)
    }
}

#[derive(Clone)]
pub(super) struct Cron {
    pattern: CronPattern,
    /// Seconds after midnight, in order.
    times: Vec<i64>,
    fixed_time: bool,
    zone: TimeZone,
}

impl Cron {
    pub(super) fn new(expression: &str, zone: &str) -> Result<Self> {
        if expression.len() > LONGEST_EXPRESSION {
            return Err(Error::Invalid(format!(
                "a cron expression has at most {LONGEST_EXPRESSION} bytes"
            )));
        }
        let fields: Vec<&str> = expression.split_whitespace().collect();
        let starred = |field: usize| fields.get(field).is_some_and(|text| text.starts_with('*'));
        let invalid = |why: &dyn std::fmt::Display| {
            Error::Invalid(format!("{expression:?} is no cron expression: {why}"))
        };
        if fields.len() != 5 && !expression.trim_start().starts_with('@') {
            return Err(invalid(&"it needs five fields: minute, hour, day, month and weekday"));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            // As in Vixie cron, `*/2` in one day field narrows the other instead of adding to it.
            .dom_and_dow(starred(2) || starred(4));
        let pattern =
            parser.build().parse(&fields.join(" ")).map_err(|error| invalid(&error))?.pattern;
        let (hours, minutes) = (pattern.hours.values(), pattern.minutes.values());
        let times = hours
            .iter()
            .flat_map(|&h| minutes.iter().map(move |&m| i64::from(h) * 3600 + i64::from(m) * 60));
        let fixed_time = !starred(0) && !starred(1) && hours.len() < 24;
        Ok(Self { times: times.collect(), pattern, fixed_time, zone: super::time::zone(zone)? })
    }

    /// The due times in `span`, in order.
    pub(super) fn between(&self, span: Range<Moment>) -> Dues {
        let second = |moment: Moment| (moment.timestamp().as_millisecond() + 999).div_euclid(1000);
        // Two days inside the range of dates leave room for any offset.
        let end = second(span.end).min(Timestamp::MAX.as_second() - 2 * DAY);
        Dues { cron: self.clone(), from: second(span.start).max(0), end, ready: Vec::new() }
    }

    fn runs_on(&self, day: Date) -> bool {
        let weekday = Weekday::from_days_from_sunday(day.weekday().to_sunday_zero_offset() as u32);
        let (month, day_of_month) = (day.month() as u32, day.day() as u32);
        matches!(self.pattern.month_match(month), Ok(true))
            && matches!(
                self.pattern.day_match(day.year().into(), month, day_of_month, weekday),
                Ok(true)
            )
    }

    /// The matching wall clock times in `local`, counted in seconds as if the zone were UTC.
    fn matches(&self, local: Range<i64>) -> impl Iterator<Item = (i64, Date)> {
        let days = local.start.div_euclid(DAY)..=(local.end - 1).div_euclid(DAY);
        days.map(|day| (day * DAY, Offset::UTC.to_datetime(timestamp(day * DAY)).date()))
            .filter(|&(_, date)| self.runs_on(date))
            .flat_map(|(midnight, date)| self.times.iter().map(move |time| (midnight + time, date)))
            .filter(move |(time, _)| local.contains(time))
    }

    /// Adds the due times from `from` on that share one offset, and returns where it stopped.
    fn fill(&self, from: i64, limit: i64, ready: &mut Vec<Due>) -> i64 {
        let next_change = self.zone.following(timestamp(from)).next();
        let end = next_change.map_or(limit, |change| change.timestamp().as_second().min(limit));
        let offset = self.zone.to_offset(timestamp(from));
        let shift = i64::from(offset.seconds());
        let due = |at: i64, day| Due { at: Moment(at * 1000), offset, day };
        let mut first_local = from + shift;
        if let Some(change) =
            self.zone.preceding(timestamp(from + 1)).next().filter(|_| self.fixed_time)
        {
            let changed_at = change.timestamp().as_second();
            let clock_before =
                changed_at + i64::from(self.zone.to_offset(timestamp(changed_at - 1)).seconds());
            if changed_at == from && clock_before < first_local {
                // All that the clock skipped is due now, as one slot with the present minute's.
                ready.extend(
                    self.matches(clock_before..first_local + 1)
                        .last()
                        .map(|(_, day)| due(from, day)),
                );
                first_local += 1;
            }
            first_local = first_local.max(clock_before);
        }
        ready.extend(
            self.matches(first_local..end + shift).map(|(local, day)| due(local - shift, day)),
        );
        end
    }
}

fn timestamp(second: i64) -> Timestamp {
    Moment(second * 1000).timestamp()
}

pub(super) struct Dues {
    cron: Cron,
    from: i64,
    end: i64,
    /// The next ones, last first.
    ready: Vec<Due>,
}

impl Iterator for Dues {
    type Item = Due;

    fn next(&mut self) -> Option<Due> {
        while self.ready.is_empty() && self.from < self.end {
            self.from =
                self.cron.fill(self.from, self.end.min(self.from + 8 * DAY), &mut self.ready);
            self.ready.reverse();
        }
        self.ready.pop()
    }
}
