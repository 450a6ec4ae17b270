//! Times and zones as people type them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::end::duration;
use crate::registry::{Error, Moment, Result};

pub(crate) fn zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| {
        Error::Invalid(format!("{name:?} is no IANA time zone, such as Europe/Berlin or UTC"))
    })
}

/// Reads `now`, a time with an offset, a date or time in `zone`, or a duration back from now.
pub(crate) fn parse_moment(text: &str, zone: &TimeZone) -> Result<Moment> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        return Ok(Moment::now());
    }
    if let Ok(timestamp) = text.parse::<Timestamp>() {
        return Ok(timestamp.into());
    }
    if let Ok(local) = text.parse::<DateTime>() {
        let time = zone.to_ambiguous_timestamp(local);
        // A day starts when it starts, even where the clock changes at midnight.
        let time = if local.time() == jiff::civil::Time::midnight() {
            time.compatible()
        } else {
            time.unambiguous()
        };
        return time.map(Moment::from).map_err(|_| {
            Error::Invalid(format!("{text:?} is out of range, or the clock skips or repeats it in this time zone: add an offset, such as +01:00"))
        });
    }
    // As a duration, these would be so many seconds ago.
    if let Ok(1970..=2200 | 1_000_000_000..) = text.parse::<u64>() {
        return Err(Error::Invalid(format!(
            "{text:?} is ambiguous: write a date, such as 2026-01-01, or {text}s for that long ago"
        )));
    }
    duration::parse(text).map(|ago| Moment::now().minus(ago)).map_err(|_| {
        Error::Invalid(format!("{text:?} is no time: write 2026-11-02, 2026-11-02T14:00, 2026-11-02T14:00+01:00, or 36h for that long ago"))
    })
}
