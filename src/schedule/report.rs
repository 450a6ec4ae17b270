//! Each slot of each schedule, with what became of it.
//!
//! The report is an iterator that goes job by job, so that its memory does not grow with the
//! number of slots, and so that it holds no lock on the registry while its reader is slow.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;

use super::calendar::{Calendars, Verdict};
use super::cron::{Due, Dues};
use super::evidence::{Cause, Evidence};
use super::{Version, no_schedule};
use crate::registry::store::value;
use crate::registry::{Dead, Error, Moment, Registry, Result};

const VERSIONS_AT_ONCE: usize = 64;
const LAUNCHES_AT_ONCE: usize = 10_000;

/// A time at which a job was due.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub version: Arc<Version>,
    pub due: Due,
    pub cause: Cause,
    pub run: Option<i64>,
}

pub(crate) struct Report {
    registry: Registry,
    dead: Dead,
    calendars: Calendars,
    versions: std::vec::IntoIter<Version>,
    span: Range<Moment>,
    now: Moment,
    walks: VecDeque<Walk>,
    /// The jobs whose early slots were left out because their history has been pruned.
    pub forgotten: Vec<(String, Moment)>,
}

/// The walk over one version's slots.
struct Walk {
    version: Arc<Version>,
    dues: Peekable<Dues>,
    end: Moment,
    horizon: Option<Moment>,
    evidence: Evidence,
}

impl Report {
    /// The slots of one job or of all that were due from `from` up to, but not at, `to`.
    pub(crate) fn new(
        registry: &Registry,
        name: Option<&str>,
        from: Option<Moment>,
        to: Option<Moment>,
    ) -> Result<Self> {
        if let Some((from, to)) = from.zip(to).filter(|(from, to)| from > to) {
            return Err(Error::Invalid(format!(
                "the report would start at {from}, after its end at {to}"
            )));
        }
        let now = Moment::now();
        let dead = registry.dead()?;
        let (versions, calendars) =
            registry.read(|db| Ok((Version::load(db, name)?, Calendars::load(db)?)))?;
        if let Some(name) = name.filter(|_| versions.is_empty()) {
            return Err(no_schedule(name));
        }
        let span = from.unwrap_or(Moment::MIN)..to.unwrap_or(now).min(now);
        let versions = versions.into_iter();
        Ok(Self {
            registry: registry.clone(),
            dead,
            calendars,
            versions,
            span,
            now,
            walks: VecDeque::new(),
            forgotten: Vec::new(),
        })
    }

    /// The jobs yet to come.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.versions.as_slice().iter().map(|version| version.name.as_str())
    }

    /// The time in which the slots yet to come lie.
    pub(crate) fn span(&self) -> Range<Moment> {
        let earliest = self.versions.as_slice().iter().map(|version| version.since).min();
        self.span.start.max(earliest.unwrap_or(self.span.end))..self.span.end
    }

    /// Reads the history of the next few versions. Opening the registry costs more than a quiet
    /// job's history does, so they share one connection.
    fn read_ahead(&mut self) -> Result<()> {
        let batch = self.registry.read(|db| {
            let (mut batch, mut launches) = (Vec::new(), 0);
            for version in self.versions.as_slice().iter().take(VERSIONS_AT_ONCE) {
                let walk = self.walk(db, version)?;
                launches += walk.evidence.len();
                batch.push(walk);
                if launches > LAUNCHES_AT_ONCE {
                    break;
                }
            }
            Ok(batch)
        })?;
        self.versions.nth(batch.len() - 1);
        let forgotten =
            batch.iter().filter_map(|walk| Some((walk.version.name.clone(), walk.horizon?)));
        self.forgotten.extend(forgotten);
        self.walks = batch.into();
        Ok(())
    }

    fn walk(&self, db: &Connection, version: &Version) -> Result<Walk> {
        let (start, end) = (self.span.start.max(version.since), self.span.end.min(version.until));
        // Slots just after the end still bound the time in which a launch counts for the last one.
        let reach = end.plus(late(version)).min(self.now.plus(Duration::from_secs(1)));
        let horizon = value(db, "SELECT until FROM horizons WHERE name = ?", [&version.name])?;
        let horizon = horizon.filter(|&horizon: &Moment| start < end && start < horizon);
        let span = horizon.unwrap_or(start)..reach;
        let evidence = Evidence::load(
            db,
            &self.dead,
            &version.name,
            version.schedule.subsystem.as_deref(),
            &span,
        )?;
        let dues = version.cron()?.between(span).peekable();
        Ok(Walk { version: Arc::new(version.clone()), dues, end, horizon, evidence })
    }
}

impl Walk {
    fn next(&mut self, calendars: &Calendars, now: Moment) -> Option<Slot> {
        let due = self.dues.next().filter(|due| due.at < self.end)?;
        let following = self.dues.peek().map_or(Moment::MAX, |next| next.at);
        let on_time = due.at..due.at.plus(late(&self.version)).min(following);
        let outcome = self.evidence.outcome(&on_time);
        let schedule = &self.version.schedule;
        let cause = match (
            outcome.map(|(cause, _)| cause),
            calendars.judge(&schedule.calendars, schedule.rule, &due),
        ) {
            (Some(cause), _) if !cause.is_missed() => cause,
            (_, Verdict::RuledOut) => Cause::RuledOut,
            (Some(Cause::NoCapacity), _) if now < on_time.end => Cause::Pending,
            (Some(cause), _) => cause,
            (None, Verdict::Unknown(_)) => Cause::CalendarRanOut,
            (None, Verdict::Runs) if now < on_time.end => Cause::Pending,
            (None, Verdict::Runs) => self.evidence.excuse(due.at),
        };
        Some(Slot {
            version: Arc::clone(&self.version),
            due,
            cause,
            run: outcome.and_then(|(_, run)| run),
        })
    }
}

/// At least a moment, so that a run whose key is the slot always counts for it.
fn late(version: &Version) -> Duration {
    Duration::from_secs(version.schedule.late_seconds).saturating_add(Duration::from_millis(1))
}

impl Iterator for Report {
    type Item = Result<Slot>;

    fn next(&mut self) -> Option<Result<Slot>> {
        loop {
            match self.walks.front_mut().map(|walk| walk.next(&self.calendars, self.now)) {
                Some(Some(slot)) => return Some(Ok(slot)),
                Some(None) => drop(self.walks.pop_front()),
                None if self.versions.len() == 0 => return None,
                None => {
                    if let Err(error) = self.read_ahead() {
                        self.versions = Vec::new().into_iter();
                        return Some(Err(error));
                    }
                }
            }
        }
    }
}
