//! Each run's log.

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::store::{rows, value};
use super::{Moment, Registry, Result, words};

/// Longer text is cut, so that one call cannot fill the disk.
const LONGEST_TEXT: usize = 64 << 10;

words! {
    /// How much a log entry matters.
    pub enum Level {
        /// Detail that is kept only on request.
        Debug = "debug",
        /// Ordinary progress.
        Info = "info",
        /// Something to look at. These count towards a limit on warnings.
        Warning = "warning",
        /// A failure.
        Error = "error",
    }
}

impl Level {
    /// Reads a level as logging libraries spell it.
    pub(crate) fn parse(word: &str) -> Result<Self, String> {
        if word.eq_ignore_ascii_case("warn") { Ok(Self::Warning) } else { word.parse() }
    }
}

/// One line of a run's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// Its place in the log, from 1.
    pub position: i64,
    /// When it was written.
    pub at: Moment,
    /// How much it matters.
    pub level: Level,
    /// For the notice of an end, the id that Db2 for i gives it.
    pub message_id: Option<String>,
    /// What it says.
    pub text: String,
}

impl LogEntry {
    pub(super) fn new(level: Level, text: &str) -> Self {
        let end = (0..=text.len().min(LONGEST_TEXT))
            .rfind(|&end| text.is_char_boundary(end))
            .unwrap_or(0);
        let mark = if end < text.len() { "… (cut)" } else { "" };
        Self {
            position: 0,
            at: Moment::now(),
            level,
            message_id: None,
            text: [&text[..end], mark].concat(),
        }
    }
}

/// A part of a log.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Page {
    /// The position of the last entry already seen.
    pub after: i64,
    /// Only the notices of ends, which an index finds however long the log is.
    pub ends_only: bool,
}

impl Page {
    pub(crate) const SIZE: usize = 4096;
}

impl Registry {
    /// The next entries of a run's log after position `after`. It is empty at the log's end.
    pub fn log(&self, run: i64, after: i64) -> Result<Vec<LogEntry>> {
        self.log_page(run, Page { after, ends_only: false })
    }

    pub(crate) fn log_page(&self, run: i64, page: Page) -> Result<Vec<LogEntry>> {
        self.read(|db| read(db, run, page))
    }

    /// Appends to a run's log.
    pub fn append_log(&self, run: i64, level: Level, text: &str) -> Result<()> {
        self.write(|db| append(db, run, &LogEntry::new(level, text)))?;
        self.tidy();
        Ok(())
    }
}

pub(super) fn read(db: &Connection, run: i64, page: Page) -> Result<Vec<LogEntry>> {
    let filter = if page.ends_only {
        "INDEXED BY log_of_ends WHERE message_id IS NOT NULL AND"
    } else {
        "WHERE"
    };
    let sql = format!(
        "SELECT position, at, level, message_id, text FROM log {filter} run = ? AND position > ?
         ORDER BY position LIMIT {}",
        Page::SIZE
    );
    rows(db, &sql, [run, page.after], |row| {
        Ok(LogEntry {
            position: row.get(0)?,
            at: row.get(1)?,
            level: row.get(2)?,
            message_id: row.get(3)?,
            text: row.get(4)?,
        })
    })
}

pub(super) fn last_position(db: &Connection, run: i64) -> Result<i64> {
    Ok(value(db, "SELECT max(position) FROM log WHERE run = ?", [run])?.unwrap_or(0))
}

pub(super) fn append(db: &Connection, run: i64, entry: &LogEntry) -> Result<()> {
    let position = last_position(db, run)? + 1;
    db.prepare_cached("INSERT INTO log VALUES (?, ?, ?, ?, ?, ?)")?.execute(params![
        run,
        position,
        entry.at.0,
        entry.level.as_str(),
        entry.message_id,
        entry.text
    ])?;
    Ok(())
}
