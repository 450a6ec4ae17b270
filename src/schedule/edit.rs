//! Storing schedules and calendars.

use rusqlite::{Connection, params};

use super::cron::{Cron, LONGEST_GAP};
use super::{Calendar, Definition, Schedule, Version, no_schedule};
use crate::registry::store::value;
use crate::registry::{Error, Moment, Registry, Result, check_name};

/// Adds a schedule, or replaces it from now on.
pub(crate) fn put_schedule(
    registry: &Registry,
    name: &str,
    schedule: &Schedule,
    since: Option<Moment>,
) -> Result<()> {
    check_name("job", name)?;
    let now = Moment::now();
    let next = Cron::new(&schedule.cron, &schedule.tz)?.between(now..now.plus(LONGEST_GAP)).next();
    next.ok_or_else(|| Error::Invalid(format!("{:?} is never due", schedule.cron)))?;
    registry.write_for_good(|db| {
        for calendar in &schedule.calendars {
            require_calendar(db, calendar)?;
        }
        let mut versions = Version::load(db, Some(name))?;
        let unchanged = |last: &Version| last.until == Moment::MAX && last.schedule == *schedule;
        if versions.last().is_some_and(unchanged) && since.is_none_or(|since| versions.iter().any(|v| v.since == since)) {
            return Ok(());
        }
        close_schedule(db, name, now)?;
        versions = Version::load(db, Some(name))?;
        let since = since.unwrap_or(now);
        if let Some(last) = versions.last().filter(|last| since < last.until) {
            return Err(Error::Invalid(format!(
                "{name:?} had another schedule until {}, and the past is not rewritten: leave out --since, or first run \
                 `jobend schedule remove --forget`",
                last.until
            )));
        }
        let definition = serde_json::to_string(&Definition { schedule: schedule.clone(), added_at: Some(now) })?;
        db.execute("INSERT INTO schedules VALUES (?, ?, NULL, ?)", params![name, since.0, definition])?;
        Ok(())
    })
}

/// Ends a schedule now. With `forget`, its past slots go too.
pub(crate) fn remove_schedule(registry: &Registry, name: &str, forget: bool) -> Result<()> {
    registry.write_for_good(|db| {
        let changed = if forget {
            db.execute("DELETE FROM schedules WHERE name = ?", [name])?
        } else {
            close_schedule(db, name, Moment::now())?
        };
        if changed == 0 { Err(no_schedule(name)) } else { Ok(()) }
    })
}

fn close_schedule(db: &Connection, name: &str, now: Moment) -> Result<usize> {
    let unused =
        db.execute("DELETE FROM schedules WHERE name = ? AND since >= ?", params![name, now.0])?;
    Ok(unused
        + db.execute(
            "UPDATE schedules SET until = ?2 WHERE name = ?1 AND until IS NULL",
            params![name, now.0],
        )?)
}

/// Adds a calendar, or replaces it from now on.
pub(crate) fn put_calendar(registry: &Registry, name: &str, calendar: &Calendar) -> Result<()> {
    check_name("calendar", name)?;
    let definition = serde_json::to_string(calendar)?;
    registry.write_for_good(|db| {
        if calendar_text(db, name)?.as_ref() != Some(&definition) {
            close_calendar(db, name)?;
            db.execute("INSERT INTO calendars VALUES (?, NULL, ?)", [name, &definition])?;
        }
        Ok(())
    })
}

pub(crate) fn remove_calendar(registry: &Registry, name: &str) -> Result<()> {
    registry.write_for_good(|db| {
        require_calendar(db, name)?;
        match Version::in_force(db)?
            .iter()
            .find(|version| version.schedule.calendars.iter().any(|used| used == name))
        {
            Some(user) => Err(Error::Invalid(format!(
                "the schedule of {:?} uses the calendar {name:?}",
                user.name
            ))),
            None => close_calendar(db, name),
        }
    })
}

fn close_calendar(db: &Connection, name: &str) -> Result<()> {
    db.execute(
        "UPDATE calendars SET until = ? WHERE name = ? AND until IS NULL",
        params![Moment::now().0, name],
    )?;
    Ok(())
}

fn calendar_text(db: &Connection, name: &str) -> Result<Option<String>> {
    value(db, "SELECT definition FROM calendars WHERE name = ? AND until IS NULL", [name])
}

fn require_calendar(db: &Connection, name: &str) -> Result<()> {
    calendar_text(db, name)?
        .map(drop)
        .ok_or_else(|| Error::NotFound(format!("there is no calendar named {name:?}")))
}
