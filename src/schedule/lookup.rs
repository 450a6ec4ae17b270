//! Questions about the schedules and calendars as they stand.

use std::time::Duration;

use super::calendar::{Calendars, Verdict};
use super::cron::LONGEST_GAP;
use super::{Calendar, Cause, Due, Report, Schedule, Version, evidence, no_schedule};
use crate::registry::store::{is_extended, json, rows, value};
use crate::registry::{Error, Moment, Registry, Result};

const DAY: Duration = Duration::from_secs(86_400);

/// The schedules in force, by name.
pub(crate) fn in_force(registry: &Registry) -> Result<Vec<Version>> {
    registry.read(Version::in_force)
}

/// The schedules in force, each with its next slot that the calendars do not rule out.
pub(crate) fn schedules(registry: &Registry) -> Result<Vec<(Version, Option<Due>)>> {
    let (versions, calendars) =
        registry.read(|db| Ok((Version::in_force(db)?, Calendars::load(db)?)))?;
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

pub(crate) fn calendars(registry: &Registry) -> Result<Vec<(String, Calendar)>> {
    let sql = "SELECT * FROM calendars WHERE until IS NULL ORDER BY name";
    registry.read(|db| rows(db, sql, [], |row| Ok((row.get("name")?, json(row, "definition")?))))
}

/// Whether a run has completed the slot that was due at `due`.
pub(crate) fn has_run(registry: &Registry, name: &str, due: Moment) -> Result<bool> {
    let just_after = due.plus(Duration::from_millis(1));
    let slot =
        Report::new(registry, Some(name), Some(due), Some(just_after))?.next().transpose()?;
    Ok(slot.is_some_and(|slot| slot.cause == Cause::Ran))
}

/// When the job first had a run that `catch-up` did not launch.
pub(crate) fn first_seen(registry: &Registry, name: &str) -> Result<Option<Moment>> {
    registry.read(|db| {
        let own_launch = if is_extended(db)? {
            "AND NOT EXISTS (SELECT 1 FROM launches WHERE run = id AND catching_up)"
        } else {
            ""
        };
        value(
            db,
            &format!("SELECT created_at FROM runs WHERE name = ? {own_launch} ORDER BY id LIMIT 1"),
            [name],
        )
    })
}
