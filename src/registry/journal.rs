//! What a job has to say about itself, kept in memory until its run saves it.
//!
//! Every job has a journal, with a run or without. So a job with no name, or with a broken
//! registry, still has a log to read and still keeps to its limit on warnings.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::link::Link;
use super::log;
use super::unsaved::{NotedEnd, Unsaved};
use super::{Error, Level, LogEntry, Moment, Page, Result, State, StepRecord};
use crate::end::{Job, Mode, Reason, SqlState, lock};

/// Beyond this many unsaved entries, the oldest are dropped.
const MOST_UNSAVED: usize = 10_000;
/// A dump has a step for each of its million statements. Those from here on are counted as one.
const MOST_STEPS: i64 = 1000;
const MOST_INFO_KEYS: usize = 1000;
const LONGEST_INFO: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Journal {
    book: Mutex<Book>,
    pub(super) exit_hook: OnceLock<()>,
}

#[derive(Default)]
pub(super) struct Book {
    pub link: Option<Arc<Link>>,
    pub unsaved: Unsaved,
    level: Option<Level>,
    max_warnings: Option<u64>,
    warnings: u64,
    /// The last position given out, for entries that never reach a registry.
    position: i64,
    info_keys: BTreeSet<String>,
    step: Option<StepRecord>,
    /// The end that the log has a notice of.
    noted: Option<(u64, Mode, Reason)>,
    /// Who sent the request that last tightened the end.
    pub sender: Option<String>,
}

impl Book {
    fn push(&mut self, mut entry: LogEntry) {
        self.position += 1;
        entry.position = self.position;
        let log = &mut self.unsaved.log;
        if log.len() >= MOST_UNSAVED
            && let Some(oldest) = log.iter().position(|entry| entry.message_id.is_none())
        {
            log.remove(oldest);
        }
        log.push_back(entry);
    }

    /// Brings the log up to date with the job's end.
    pub(super) fn note_end(&mut self, job: &Job) {
        let epoch = job.epoch();
        if self.noted.take_if(|(noted, ..)| *noted != epoch).is_some() {
            self.unsaved.lapse_end();
        }
        let Some(end) = job.end().filter(|end| self.noted != Some((epoch, end.mode, end.reason)))
        else {
            return;
        };
        self.noted = Some((epoch, end.mode, end.reason));
        let by_person = matches!(end.reason, Reason::Operator | Reason::Subsystem | Reason::System);
        let sender = self.sender.clone().filter(|_| by_person);
        let id = match (end.mode, end.reason) {
            (Mode::Immediate, _) => "CPC1231",
            (_, Reason::Subsystem | Reason::System) => "CPC1206",
            _ => "CPC1126",
        };
        let text =
            end.error().message + &sender.as_ref().map_or_default(|sender| format!(" by {sender}"));
        self.push(LogEntry { message_id: Some(id.into()), ..LogEntry::new(Level::Info, &text) });
        let by = sender.unwrap_or_else(|| end.reason.to_string());
        self.unsaved.end = Some(NotedEnd {
            mode: end.mode.to_string(),
            reason: end.reason.as_str().into(),
            by,
            note: end.note,
        });
    }

    /// Starts on a clean page, for the job's next run.
    pub(super) fn turn_page(&mut self) {
        *self = Self { level: self.level, max_warnings: self.max_warnings, ..Self::default() };
    }
}

impl Journal {
    pub(crate) fn of(job: &Job) -> Arc<Self> {
        job.local()
    }

    pub(super) fn book(&self) -> MutexGuard<'_, Book> {
        lock(&self.book)
    }

    pub(super) fn link(&self) -> Option<Arc<Link>> {
        self.book().link.clone()
    }

    /// The job's run and its registry.
    pub(crate) fn run(&self) -> Option<(super::Registry, i64)> {
        self.link().map(|link| (link.registry.clone(), link.run))
    }

    pub(crate) fn configure(&self, level: Level, max_warnings: Option<u64>) {
        let mut book = self.book();
        (book.level, book.max_warnings) = (Some(level), max_warnings);
    }

    /// Logs for the job's own SQL or code. Warnings count towards the limit, kept or not.
    pub(crate) fn log(&self, job: &Job, level: Level, text: &str) {
        let mut book = self.book();
        if level == Level::Warning {
            book.warnings += 1;
            book.unsaved.warnings += 1;
        }
        let over =
            book.max_warnings.filter(|&most| level == Level::Warning && book.warnings > most);
        let crowded = book.unsaved.log.len() >= MOST_UNSAVED / 2;
        drop(book);
        self.remark(level, text);
        if let Some(link) = self.link() {
            link.save_soon(crowded);
        }
        if let Some(most) = over {
            let note = Some(format!("more than {most} warnings"));
            job.request_end(crate::end::Request { note, ..Reason::WarningLimit.into() });
        }
    }

    /// Logs for jobend itself.
    pub(crate) fn remark(&self, level: Level, text: &str) {
        self.change(|book| {
            if level >= book.level.unwrap_or(Level::Info) {
                book.push(LogEntry::new(level, text));
            }
        });
    }

    /// NULL removes the key.
    pub(crate) fn set_info(&self, key: &str, value: serde_json::Value) -> Result<()> {
        if key.len() + value.as_str().map_or(0, str::len) > LONGEST_INFO {
            return Err(Error::Invalid(format!(
                "a key and its value have at most {LONGEST_INFO} bytes"
            )));
        }
        self.change(|book| {
            if book.info_keys.len() >= MOST_INFO_KEYS && !book.info_keys.contains(key) {
                return Err(Error::Invalid(format!("a run has at most {MOST_INFO_KEYS} keys")));
            }
            book.info_keys.insert(key.into());
            book.unsaved.info.insert(key.into(), value);
            Ok(())
        })?;
        self.link().inspect(|link| link.save_soon(false));
        Ok(())
    }

    pub(crate) fn begin_step(&self, name: impl FnOnce() -> String) {
        self.change(|book| {
            let position = book.step.as_ref().map_or(0, |step| step.position) + 1;
            if let Some(rest) = book.step.as_mut().filter(|_| position > MOST_STEPS) {
                (rest.state, rest.finished_at) = (State::Running, None);
                return;
            }
            let name = if position == MOST_STEPS { "all further steps".into() } else { name() };
            let step = StepRecord {
                position,
                name,
                state: State::Running,
                rows: 0,
                sqlstate: None,
                started_at: Moment::now(),
                finished_at: None,
            };
            book.unsaved.steps.insert(position, step.clone());
            book.step = Some(step);
        });
    }

    /// Counts committed rows for the step in hand, and closes it unless `state` is `Running`.
    pub(crate) fn advance_step(&self, rows: u64, state: State, sqlstate: Option<SqlState>) {
        let rows = rows.try_into().unwrap_or(i64::MAX);
        self.change(|book| {
            let Some(step) = book.step.as_mut().filter(|step| step.state == State::Running) else {
                return;
            };
            step.rows = step.rows.saturating_add(rows);
            (step.state, step.sqlstate) = (state, sqlstate.map(|state| state.to_string()));
            step.finished_at = state.is_final().then(Moment::now);
            book.unsaved.steps.insert(step.position, step.clone());
            book.unsaved.rows = book.unsaved.rows.saturating_add(rows);
            book.unsaved.sqlstate = step.sqlstate.clone().or(book.unsaved.sqlstate.take());
        });
    }

    /// The next pass of a repeating job takes the place of the last one's steps.
    pub(crate) fn rewind_steps(&self) {
        self.book().step = None;
    }

    pub(crate) fn note_end(&self, job: &Job) {
        self.change(|book| book.note_end(job));
    }

    /// Saves what can be saved now, for SQL that is about to read it back.
    pub(crate) fn settle(&self, job: &Job) {
        self.note_end(job);
        self.link().inspect(|link| link.save_for_reading());
    }

    /// The steps of a job that has no run.
    pub(crate) fn unsaved_steps(&self) -> Vec<StepRecord> {
        self.book().unsaved.steps.values().cloned().collect()
    }

    /// A page of the job's own log: what is saved, and then what is not.
    pub(crate) fn read_log(&self, page: Page) -> Vec<LogEntry> {
        let link = self.link();
        let _no_save_meanwhile = link.as_ref().map(|link| lock(&link.saving));
        let saved = link.as_ref().and_then(|link| {
            link.registry
                .read(|db| Ok((log::read(db, link.run, page)?, log::last_position(db, link.run)?)))
                .ok()
        });
        let (mut entries, last_saved) =
            saved.map_or((Vec::new(), None), |(entries, last)| (entries, Some(last)));
        if entries.len() < Page::SIZE {
            let book = self.book();
            let unsaved = book
                .unsaved
                .log
                .iter()
                .zip(1..)
                .filter(|(entry, _)| !page.ends_only || entry.message_id.is_some());
            let placed = unsaved.map(|(entry, nth)| LogEntry {
                position: last_saved.map_or(entry.position, |last| last + nth),
                ..entry.clone()
            });
            entries.extend(placed.filter(|entry| entry.position > page.after));
        }
        entries
    }

    fn change<T>(&self, change: impl FnOnce(&mut Book) -> T) -> T {
        let mut book = self.book();
        let was_empty = book.unsaved.is_empty();
        let result = change(&mut book);
        if let Some(link) = book.link.as_ref().filter(|_| was_empty && !book.unsaved.is_empty()) {
            link.bell.nudge();
        }
        result
    }
}
