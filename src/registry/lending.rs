//! Telling the queue that one run waits for another, which may then work inside its slot.
//!
//! A parent is known to wait for a child in the foreground. Any other wait is declared here.

use rusqlite::params;

use super::journal::Journal;
use super::store::{extend, rows, value};
use super::{Registry, Result, bell, inherited};
use crate::end::Job;

/// A wait, for as long as this lives.
pub(crate) struct Lending {
    registry: Registry,
    /// The row of `waits`, with the run that it is about.
    row: (i64, i64),
}

impl Registry {
    /// Declares that the caller waits for `run`. `None` if the caller is no part of another run.
    pub(crate) fn lend(&self, job: &Job, run: i64) -> Option<Lending> {
        let waiter = self.caller(job, run).ok()?.filter(|&waiter| waiter != run)?;
        let declared = self.write(|db| {
            extend(db)?;
            db.execute("INSERT INTO waits VALUES (?, ?)", [run, waiter])?;
            let row = db.last_insert_rowid();
            // What has to wait may be a run that this one has started.
            let sql = "SELECT bell FROM runs WHERE finished_at IS NULL AND state = 'waiting'
                       AND (id = ? OR parent IS NOT NULL OR id IN (SELECT run FROM waits))";
            Ok((row, rows(db, sql, [run], |row| row.get(0))?))
        });
        let (row, bells) = declared.ok()?;
        bell::ring(&self.home, &bells);
        Some(Lending { registry: self.impatient(), row: (row, run) })
    }

    /// The job's run, or else this process's run that started `child`, or the one that started it.
    fn caller(&self, job: &Job, child: i64) -> Result<Option<i64>> {
        if let Some((_, own)) = Journal::of(job).run() {
            return Ok(Some(own));
        }
        let sql = "SELECT id FROM runs WHERE id IN (?1, (SELECT parent FROM runs WHERE id = ?3))
                   AND +finished_at IS NULL AND (bell = ?2 OR pid = ?4) ORDER BY id DESC";
        let (run, bell) = inherited::parent().unzip();
        self.read(|db| value(db, sql, params![run, bell, child, std::process::id()]))
    }
}

impl Drop for Lending {
    /// A row that stays behind lends the slot for too long, and does no other harm.
    fn drop(&mut self) {
        let sql = "DELETE FROM waits WHERE rowid = ? AND run = ?";
        let _ = self.registry.write(|db| Ok(db.execute(sql, [self.row.0, self.row.1])?));
        self.registry.tidy();
    }
}
