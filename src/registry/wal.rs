//! The registry's write-ahead log: when it is synced, and how it is kept short.
//!
//! SQLite holds no lock on this file, so unlike the database it may be opened and closed here.

use std::fs::{self, File};
use std::path::PathBuf;

use super::store::PAGE_SIZE;
use super::{Moment, Registry, Result, fork};

/// Each open may have to read the whole log.
const LONGEST: u64 = 512 << 10;

impl Registry {
    /// Makes all that is committed outlast a power cut.
    pub(super) fn sync(&self) -> Result<()> {
        // Until its first checkpoint the database has never been synced, and its log is no use alone.
        if fs::metadata(self.file()).is_ok_and(|file| file.len() <= PAGE_SIZE) {
            let _no_fork = fork::hold_off();
            let _ = self.checkpoint();
        }
        self.sync_log()
    }

    /// The part of `sync` that needs no SQLite and holds up no other writer.
    pub(super) fn sync_log(&self) -> Result<()> {
        match File::open(self.wal_file()).and_then(|wal| wal.sync_data()) {
            // Another program has folded it into the database, which syncs.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            synced => synced.map_err(|error| self.blame(error.into())),
        }
    }

    /// Folds a long log into the database. This syncs, so writers call it last, and a job that is
    /// ending leaves it to others.
    pub(crate) fn tidy(&self) {
        if !self.is_ending() && self.wal().is_some_and(|wal| wal.len() > LONGEST) {
            let _no_fork = fork::hold_off();
            // If somebody is in the way, the next writer will do it.
            let _ = self.checkpoint();
        }
    }

    /// Before SQLite 3.51.3, which many hosts have not reached, a checkpoint can lose commits if a
    /// writer starts the log afresh beside it. `TRUNCATE` is no cure, since it carries on without
    /// the write lock if that is taken. So a second connection holds the lock.
    fn checkpoint(&self) -> Result<()> {
        let no_writers = self.connect(false)?;
        no_writers.execute_batch("BEGIN IMMEDIATE")?;
        let db = self.connect(false)?;
        let is_folded =
            |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(1)? == row.get::<_, i64>(2)?);
        let folded = db.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], is_folded)?;
        drop(no_writers);
        if folded {
            // The next write starts the log afresh, unless the index that knows this is gone by then.
            db.execute("REPLACE INTO settings VALUES ('tidied_at', ?)", [Moment::now().0])?;
        }
        self.sweep(&db)
    }

    pub(super) fn wal(&self) -> Option<fs::Metadata> {
        fs::metadata(self.wal_file()).ok()
    }

    fn wal_file(&self) -> PathBuf {
        self.home.join("registry.db-wal")
    }
}
