//! Storing schedules and calendars, and asking about the present.

use std::time::Duration;

use rusqlite::{Connection, params};

use super::calendar::{Calendars, Verdict};
use super::cron::Cron;
use super::{Calendar, Due, Schedule, Version, evidence};
use crate::registry::store::{json, rows, value};
use crate::registry::{Error, Moment, Registry, Result, check_name};

const DAY: Duration = Duration::from_secs(86_400);
/// A 29 February that must also be a Monday comes round within this.
const LONGEST_GAP: Duration = Duration::from_secs(41 * 366 * 86_400);

/// Adds a schedule, or replaces it from now on. Returns when it is next due.
pub(crate) fn put_schedule(
    registry: &Registry,
    name: &str,
    schedule: &Schedule,
    since: Option<Moment>,
) -> Result<Due> {
    check_name("job", name)?;
    let now = Moment::now();
    let next = Cron::new(&schedule.cron, &schedule.tz)?.between(now..now.plus(LONGEST_GAP)).next();
    let next = next.ok_or_else(|| Error::Invalid(format!("{:?} is never due", schedule.cron)))?;
    registry.write(|db| {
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
        let definition = serde_json::to_string(schedule)?;
        db.execute("INSERT INTO schedules VALUES (?, ?, NULL, ?)", params![name, since.0, definition])?;
        Ok(())
    })?;
    Ok(next)
}

/// Ends a schedule now. With `forget`, its past slots go too.
pub(crate) fn remove_schedule(registry: &Registry, name: &str, forget: bool) -> Result<()> {
    registry.write(|db| {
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

fn no_schedule(name: &str) -> Error {
    Error::NotFound(format!("there is no schedule named {name:?}"))
}

fn in_force(db: &Connection) -> Result<Vec<Version>> {
    Ok(Version::load(db, None)?
        .into_iter()
        .filter(|version| version.until == Moment::MAX)
        .collect())
}

/// The schedules in force, each with its next slot that the calendars do not rule out.
pub(crate) fn schedules(registry: &Registry) -> Result<Vec<(Version, Option<Due>)>> {
    let (versions, calendars) = registry.read(|db| Ok((in_force(db)?, Calendars::load(db)?)))?;
    let with_next = |version: Version| {
        let from = Moment::now().max(version.since);
        let Schedule { calendars: names, rule, .. } = &version.schedule;
        let mut dues = version.cron()?.between(from..from.plus(LONGEST_GAP));
        let next =
            dues.find(|due| !matches!(calendars.judge(names, *rule, due), Verdict::RuledOut));
        Ok((version, next))
    };
    versions.into_iter().map(with_next).collect()
}

/// The subsystem that a scheduled job runs in.
pub(crate) fn subsystem_of(registry: &Registry, version: &Version) -> Result<String> {
    registry
        .read(|db| evidence::subsystem_of(db, &version.name, version.schedule.subsystem.as_deref()))
}

/// A job's latest slot, if it has had one, and whether the calendars let it run.
pub(crate) fn latest_slot(
    registry: &Registry,
    name: &str,
    at: Moment,
) -> Result<Option<(Due, bool)>> {
    let (versions, calendars) =
        registry.read(|db| Ok((Version::load(db, Some(name))?, Calendars::load(db)?)))?;
    if versions.last().is_none_or(|last| last.until != Moment::MAX) {
        return Err(no_schedule(name));
    }
    let now = at.plus(Duration::from_millis(1));
    for version in versions.iter().rev() {
        let (cron, end) = (version.cron()?, version.until.min(now));
        let within = |reach| cron.between(end.minus(reach).max(version.since)..end).last();
        let Some(due) = [DAY, 32 * DAY, LONGEST_GAP].into_iter().find_map(within) else { continue };
        return match calendars.judge(&version.schedule.calendars, version.schedule.rule, &due) {
            Verdict::Unknown(calendar) => Err(Error::Invalid(format!(
                "the calendar {calendar:?} has run out of dates, so it cannot say whether {name:?} runs on {}",
                due.day
            ))),
            verdict => Ok(Some((due, matches!(verdict, Verdict::Runs)))),
        };
    }
    Ok(None)
}

/// Adds a calendar, or replaces it from now on.
pub(crate) fn put_calendar(registry: &Registry, name: &str, calendar: &Calendar) -> Result<()> {
    check_name("calendar", name)?;
    let definition = serde_json::to_string(calendar)?;
    registry.write(|db| {
        if calendar_text(db, name)?.as_ref() != Some(&definition) {
            close_calendar(db, name)?;
            db.execute("INSERT INTO calendars VALUES (?, NULL, ?)", [name, &definition])?;
        }
        Ok(())
    })
}

pub(crate) fn remove_calendar(registry: &Registry, name: &str) -> Result<()> {
    registry.write(|db| {
        require_calendar(db, name)?;
        match in_force(db)?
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

pub(crate) fn calendars(registry: &Registry) -> Result<Vec<(String, Calendar)>> {
    let sql = "SELECT * FROM calendars WHERE until IS NULL ORDER BY name";
    registry.read(|db| rows(db, sql, [], |row| Ok((row.get("name")?, json(row, "definition")?))))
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

/// Whether a run has completed the slot that was due at `due`.
pub(crate) fn has_run(name: &str, due: Moment) -> bool {
    let just_after = due.plus(Duration::from_millis(1));
    let report = Registry::from_env().and_then(|registry| {
        super::Report::new(&registry, Some(name), Some(due), Some(just_after))
    });
    report.into_iter().flatten().flatten().any(|slot| slot.cause == super::Cause::Ran)
}
