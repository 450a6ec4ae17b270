//! What the registry knows of one job's launches, and what that says about a slot.

use std::collections::BTreeSet;
use std::ops::Range;

use rusqlite::{Connection, params};

use crate::registry::store::{rows, value};
use crate::registry::{DEFAULT_SUBSYSTEM, Dead, Moment, Result, State, words};

words! {
    /// What became of a slot. Those from `SubsystemEnded` on are missed.
    pub(crate) enum Cause {
        Ran = "ran",
        Running = "running",
        Pending = "pending",
        RuledOut = "ruled_out",
        SubsystemEnded = "subsystem_ended",
        StillRunning = "still_running",
        NoCapacity = "no_capacity",
        Stopped = "stopped",
        Failed = "failed",
        Crashed = "crashed",
        NeverLaunched = "never_launched",
        CalendarRanOut = "calendar_ran_out",
    }
}

impl Cause {
    pub(crate) fn is_missed(self) -> bool {
        self >= Self::SubsystemEnded
    }
}

struct Launch {
    counts_at: Moment,
    /// None for a launch that was refused.
    run: Option<i64>,
    cause: Cause,
    /// For a run with a key, which is done once on each database.
    database: Option<String>,
}

pub(super) struct Evidence {
    /// In the order of `counts_at`.
    launches: Vec<Launch>,
    /// When the job had a run going.
    busy: Spans,
    outages: Spans,
}

/// Times that may overlap: in order, each with the latest end so far.
struct Spans(Vec<Range<Moment>>);

impl Spans {
    fn new(mut spans: Vec<Range<Moment>>) -> Self {
        spans.sort_by_key(|span| span.start);
        for index in 1..spans.len() {
            spans[index].end = spans[index].end.max(spans[index - 1].end);
        }
        Self(spans)
    }

    fn cover(&self, moment: Moment) -> bool {
        let begun = &self.0[..self.0.partition_point(|span| span.start <= moment)];
        begun.last().is_some_and(|span| span.end > moment)
    }
}

impl Evidence {
    pub(super) fn load(
        db: &Connection,
        dead: &Dead,
        name: &str,
        subsystem: Option<&str>,
        span: &Range<Moment>,
    ) -> Result<Self> {
        let mut busy = Vec::new();
        // The run before the span may have been going at its start.
        // What the index lacks is looked up only for a run that is not over.
        let sql = "SELECT id, counts_at, state,
                       CASE WHEN finished_at IS NULL THEN (SELECT lock FROM runs r WHERE r.id = runs.id) END,
                       created_at, started_at,
                       coalesce(finished_at, (SELECT heartbeat_at FROM runs r WHERE r.id = runs.id)),
                       end_reason, CASE WHEN key IS NOT NULL THEN database END
                   FROM runs WHERE name = ?1 AND counts_at < ?3 AND counts_at >=
                       coalesce((SELECT max(counts_at) FROM runs WHERE name = ?1 AND counts_at < ?2), ?2)
                   ORDER BY counts_at";
        let mut launches = rows(db, sql, params![name, span.start.0, span.end.0], |row| {
            let (stored, lock): (State, Option<_>) = (row.get(2)?, row.get(3)?);
            let state = lock.map_or(stored, |lock| dead.state(lock, stored));
            busy.push(row.get(4)?..if state.is_final() { row.get(6)? } else { Moment::MAX });
            let started = row.get::<_, Option<Moment>>(5)?.is_some();
            let by_outage =
                matches!(row.get_ref(7)?.as_str_or_null()?, Some("subsystem" | "system"));
            Ok(Launch {
                run: row.get(0)?,
                counts_at: row.get(1)?,
                cause: cause_of(state, started, by_outage),
                database: row.get(8)?,
            })
        })?;
        let sql = "SELECT counts_at, cause FROM refusals WHERE name = ? AND counts_at >= ? AND counts_at < ?";
        launches.extend(rows(db, sql, params![name, span.start.0, span.end.0], |row| {
            Ok(Launch { counts_at: row.get(0)?, run: None, cause: row.get(1)?, database: None })
        })?);
        launches.sort_by_key(|launch| launch.counts_at);
        let sql = "SELECT since, until FROM outages WHERE subsystem IN ('*', ?) AND since < ? AND (until IS NULL OR until > ?)";
        let of_span = params![subsystem_of(db, name, subsystem)?, span.end.0, span.start.0];
        let outages = rows(db, sql, of_span, |row| {
            Ok(row.get(0)?..row.get::<_, Option<Moment>>(1)?.unwrap_or(Moment::MAX))
        })?;
        Ok(Self { launches, busy: Spans::new(busy), outages: Spans::new(outages) })
    }

    pub(super) fn len(&self) -> usize {
        self.launches.len()
    }

    /// What the launches that count for a slot made of it. A completed run settles its database;
    /// otherwise the last run does, and a refusal only if there was no run.
    pub(super) fn outcome(&self, on_time: &Range<Moment>) -> Option<(Cause, Option<i64>)> {
        let first = self.launches.partition_point(|launch| launch.counts_at < on_time.start);
        let launches =
            self.launches[first..].iter().take_while(|launch| launch.counts_at < on_time.end);
        if launches.clone().nth(1).is_none() {
            return launches.map(|launch| (launch.cause, launch.run)).next();
        }
        let ran = launches.clone().filter(|launch| launch.cause == Cause::Ran);
        let done: BTreeSet<Option<&str>> = ran.map(|launch| launch.database.as_deref()).collect();
        let is_settled = |launch: &Launch| match launch.database.as_deref() {
            None => !done.is_empty(),
            database => done.contains(&None) || done.contains(&database),
        };
        launches
            .max_by_key(|launch| (!is_settled(launch), launch.cause == Cause::Ran, launch.run))
            .map(|launch| (launch.cause, launch.run))
    }

    /// Why nothing was launched for a slot.
    pub(super) fn excuse(&self, due: Moment) -> Cause {
        if self.outages.cover(due) {
            Cause::SubsystemEnded
        } else if self.busy.cover(due) {
            Cause::StillRunning
        } else {
            Cause::NeverLaunched
        }
    }
}

fn cause_of(state: State, started: bool, by_outage: bool) -> Cause {
    match state {
        State::Completed => Cause::Ran,
        State::Running | State::Ending if started => Cause::Running,
        State::Suspended if by_outage => Cause::SubsystemEnded,
        State::Suspended => Cause::Stopped,
        State::Failed => Cause::Failed,
        State::Crashed => Cause::Crashed,
        State::Stopped if started => Cause::Stopped,
        _ if by_outage => Cause::SubsystemEnded,
        _ => Cause::NoCapacity,
    }
}

pub(super) fn subsystem_of(db: &Connection, name: &str, stated: Option<&str>) -> Result<String> {
    if let Some(stated) = stated {
        return Ok(stated.into());
    }
    let last =
        value(db, "SELECT subsystem FROM runs WHERE name = ? ORDER BY id DESC LIMIT 1", [name])?;
    Ok(last.unwrap_or_else(|| DEFAULT_SUBSYSTEM.into()))
}
