//! The table functions: runs, steps, logs and missed slots.
//!
//! Each reads a page at a time, so that a long result takes little memory and holds no lock.

use std::iter;

use jiff::tz::TimeZone;

use super::Type::{Integer, Text};
use super::runs::{other_run, registry_of};
use super::{Filter, Rows, Session, Table, Type, Value};
use crate::end::SqlError;
use crate::registry::journal::Journal;
use crate::registry::{
    Error, Level, LogEntry, Moment, Page, Registry, RunRecord, StepRecord, Which,
};
use crate::schedule::{Report, time};

type Row = Vec<Value<'static>>;

const RUN_COLUMNS: &[(&str, Type)] = &[
    ("name", Text),
    ("run", Integer),
    ("key", Text),
    ("state", Text),
    ("waiting_for", Text),
    ("subsystem", Text),
    ("pid", Integer),
    ("parent", Integer),
    ("step", Text),
    ("row_count", Integer),
    ("warnings", Integer),
    ("created_at", Text),
    ("started_at", Text),
    ("heartbeat_at", Text),
    ("finished_at", Text),
    ("end_mode", Text),
    ("end_reason", Text),
    ("ended_by", Text),
    ("end_note", Text),
    ("sqlstate", Text),
    ("message", Text),
    ("exit_code", Integer),
    ("params", Text),
    ("info", Text),
];

fn run_row(run: RunRecord) -> Row {
    vec![
        run.name.into(),
        run.run.into(),
        run.key.into(),
        run.state.as_str().into(),
        run.waiting_for.into(),
        run.subsystem.into(),
        i64::from(run.pid).into(),
        run.parent.into(),
        run.step.into(),
        run.rows.into(),
        run.warnings.into(),
        run.created_at.into(),
        run.started_at.into(),
        run.heartbeat_at.into(),
        run.finished_at.into(),
        run.end_mode.into(),
        run.end_reason.into(),
        run.ended_by.into(),
        run.end_note.into(),
        run.sqlstate.into(),
        run.message.into(),
        run.exit_code.map(i64::from).into(),
        serde_json::to_string(&run.params).ok().into(),
        serde_json::to_string(&run.info).ok().into(),
    ]
}

pub(super) static JOB_INFO: Table = Table {
    name: "job_info",
    params: &["job"],
    columns: RUN_COLUMNS,
    indexed: &[],
    rows: |session, args, _| Ok(all(record(session, args)?.map(|(_, run)| run_row(run)))),
};

pub(super) static JOB_RUNS: Table = Table {
    name: "job_runs",
    params: &[],
    columns: RUN_COLUMNS,
    indexed: &[0],
    rows: |session, _, filters| {
        Journal::of(session.job()).settle(session.job());
        let (registry, name) = (registry_of(session.job())?, only_text(filters, 0));
        let page = move |before| registry.runs(name.as_deref(), before, 1000);
        Ok(paged(page, |run| run.run, run_row))
    },
};

pub(super) static JOB_STEPS: Table = Table {
    name: "job_steps",
    params: &["job"],
    columns: &[
        ("position", Integer),
        ("name", Text),
        ("state", Text),
        ("row_count", Integer),
        ("sqlstate", Text),
        ("started_at", Text),
        ("finished_at", Text),
    ],
    indexed: &[],
    rows: |session, args, _| {
        let steps = match record(session, args)? {
            Some((registry, run)) => registry.steps(&run)?,
            None => Journal::of(session.job()).unsaved_steps(),
        };
        Ok(all(steps.into_iter().map(step_row)))
    },
};

fn step_row(step: StepRecord) -> Row {
    let StepRecord { position, name, state, rows, sqlstate, started_at, finished_at } = step;
    vec![
        position.into(),
        name.into(),
        state.as_str().into(),
        rows.into(),
        sqlstate.into(),
        started_at.into(),
        finished_at.into(),
    ]
}

const MESSAGE_ID: usize = 1;
const MESSAGE_TYPE: usize = 2;
const COMPLETION: &str = "COMPLETION";

pub(super) static JOBLOG_INFO: Table = Table {
    name: "joblog_info",
    params: &["job"],
    columns: &[
        ("ordinal_position", Integer),
        ("message_id", Text),
        ("message_type", Text),
        ("severity", Integer),
        ("message_timestamp", Text),
        ("message_text", Text),
    ],
    indexed: &[MESSAGE_TYPE, MESSAGE_ID],
    rows: |session, args, filters| {
        // Only the notices of ends have an id or are of that type.
        let ends_only = filters.iter().any(|filter| filter.column == MESSAGE_ID)
            || only_text(filters, MESSAGE_TYPE).is_some_and(|kind| kind == COMPLETION);
        let (other, journal) =
            (other_run(session.job(), args.first())?, Journal::of(session.job()));
        if other.is_none() {
            // SQL that finds the notice may skip rows, as with `is_job_ending()`.
            session.disclose_ending();
            journal.note_end(session.job());
        }
        let mut more = true;
        let page = move |after: Option<i64>| {
            let page = Page { after: after.unwrap_or(0), ends_only };
            let entries = match &other {
                _ if !more => Vec::new(),
                Some((registry, run)) => registry.log_page(*run, page)?,
                None => journal.read_log(page),
            };
            // A query that logs as it reads would otherwise chase its own tail.
            more = entries.len() >= Page::SIZE;
            Ok(entries)
        };
        Ok(paged(page, |entry| entry.position, log_row))
    },
};

fn log_row(entry: LogEntry) -> Row {
    let (kind, severity) = match entry.level {
        _ if entry.message_id.is_some() => (COMPLETION, 50),
        Level::Debug => ("INFORMATIONAL", 0),
        Level::Info => ("INFORMATIONAL", 10),
        Level::Warning => ("DIAGNOSTIC", 20),
        Level::Error => ("ESCAPE", 40),
    };
    vec![
        entry.position.into(),
        entry.message_id.into(),
        kind.into(),
        Value::Integer(severity),
        entry.at.into(),
        entry.text.into(),
    ]
}

pub(super) static MISSED_RUNS: Table = Table {
    name: "missed_runs",
    params: &["from_time", "to_time"],
    columns: &[
        ("name", Text),
        ("due", Text),
        ("due_local", Text),
        ("tz", Text),
        ("cause", Text),
        ("run", Integer),
    ],
    indexed: &[],
    rows: |session, args, _| {
        // Both engines' own date functions speak UTC.
        let bound = |index: usize| {
            args[index].text().map(|text| time::parse_moment(&text, &TimeZone::UTC)).transpose()
        };
        let report = Report::new(&registry_of(session.job())?, None, bound(0)?, bound(1)?)?;
        let missed =
            report.filter(|slot| slot.as_ref().map_or(true, |slot| slot.cause.is_missed()));
        Ok(Box::new(missed.map(|slot| {
            let slot = slot?;
            Ok(vec![
                slot.version.name.clone().into(),
                slot.due.at.timestamp().to_string().into(),
                slot.due.local().to_string().into(),
                slot.version.schedule.tz.clone().into(),
                slot.cause.as_str().into(),
                slot.run.into(),
            ])
        })))
    },
};

/// The run that the first argument names. `None` for this job if it has no run.
fn record(session: &Session, args: &[Value<'_>]) -> Result<Option<(Registry, RunRecord)>, Error> {
    let own = || {
        let journal = Journal::of(session.job());
        journal.settle(session.job());
        journal.run()
    };
    let Some((registry, run)) = other_run(session.job(), args.first())?.or_else(own) else {
        return Ok(None);
    };
    let record = registry.run(&Which::Run(run))?;
    Ok(Some((registry, record)))
}

fn only_text(filters: &[Filter], column: usize) -> Option<String> {
    filters.iter().find_map(|filter| match &filter.values[..] {
        [Value::Text(text)] if filter.column == column => Some(text.to_string()),
        _ => None,
    })
}

fn all(rows: impl IntoIterator<Item = Row, IntoIter: Send + 'static>) -> Rows {
    Box::new(rows.into_iter().map(Ok))
}

/// Asks `page` for what follows the last item's `key`, until nothing does.
fn paged<T: Send + 'static>(
    mut page: impl FnMut(Option<i64>) -> Result<Vec<T>, Error> + Send + 'static,
    key: fn(&T) -> i64,
    row: fn(T) -> Row,
) -> Rows {
    let (mut items, mut last) = (Vec::new().into_iter(), None);
    let rows = iter::from_fn(move || {
        if items.len() == 0 {
            match page(last) {
                Ok(next) => items = next.into_iter(),
                Err(error) => return Some(Err(SqlError::from(error))),
            }
        }
        items.next().inspect(|item| last = Some(key(item))).map(row).map(Ok)
    });
    Box::new(rows.fuse())
}

impl From<Moment> for Value<'_> {
    fn from(moment: Moment) -> Self {
        moment.to_string().into()
    }
}
