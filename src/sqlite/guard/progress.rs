//! The progress handler, which stops statements that run long.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;

use super::stops::Means;
use super::verb::Verb;
use super::{CURSOR_PERIOD, Guard, PERIOD};
use crate::sqlite::raw::{Db, Statement};

/// How long a statement that asks about ends gets to come round to asking again: some milliseconds.
const PERIODS_TO_ASK: u32 = 500;

impl Guard {
    /// SQLite also calls the handler after a statement has halted, and perhaps committed. To fail
    /// it then would report work that is done as undone, so only an open statement is ever stopped.
    #[cold]
    pub(super) fn judge_progress(&self, db: Db<'_>) -> bool {
        self.claim_thread();
        let open = || db.open_statements().filter(|statement| statement.sql().is_some());
        let is_current = |statement: Statement<'_>| self.is_current(statement);
        if !self.traced.get() && self.tight.get() {
            self.follow_untraced(db);
        }
        if !self.bars_writes() {
            if self.tight.take() {
                db.set_progress(self, PERIOD);
            }
            self.opcodes.store(0, Relaxed);
            return false;
        }
        self.alert.set(true);
        let may_ask = self.patrol.is_asking() && !self.tight.get();
        if may_ask && self.periods_to_ask.fetch_add(1, Relaxed) < PERIODS_TO_ASK {
            return false;
        }
        let was_tight = self.tighten(db);
        if !self.traced.get() {
            // Nothing says that a statement has started, so the count must notice by itself. The
            // statements that a virtual table runs for the host's own have run more often than it.
            let running = open().min_by_key(|statement| statement.runs()).map_or(0, fingerprint);
            if self.counted.swap(running, Relaxed) != running {
                self.opcodes.store(0, Relaxed);
            }
        }
        let opcodes = self.opcodes.fetch_add(if was_tight { 1 } else { PERIOD }, Relaxed);
        let is_long = |statement: Statement<'_>| {
            let may_be_paused =
                statement.has_row() && (self.committed.get() || !is_current(statement));
            opcodes >= if may_be_paused { CURSOR_PERIOD } else { PERIOD }
        };
        let opens_blob = |blob: Statement<'_>| blob.is_blob_writer() && blob.is_in_first_step();
        let is_refused = self.refused.get() && open().any(is_current);
        let stops = if is_refused || db.open_statements().any(opens_blob) {
            true
        } else if !self.traced.get() && open().any(Statement::writes) {
            was_tight
        } else if opcodes >= PERIOD && self.is_stopping() {
            open().any(|open| is_long(open) && (self.session.must_stop() || is_current(open)))
        } else {
            false
        };
        if stops {
            // VACUUM runs a transaction of its own, of which the host knows nothing.
            let is_vacuum =
                open().filter_map(Statement::sql).any(|sql| Verb::of(sql) == Verb::Vacuum);
            if db.in_transaction() && !is_vacuum {
                let writes = open().any(Statement::writes);
                if writes { self.transaction.lose() } else { self.transaction.doom() }
            }
            self.struck.set(false);
            self.note_stop(Means::Interrupt);
            self.opcodes.store(0, Relaxed);
            self.cursor_rows.store(0, Relaxed);
        }
        stops
    }

    /// Stands in for a trace hook that the host has taken.
    fn follow_untraced(&self, db: Db<'_>) {
        if db.in_transaction() || !self.transaction.is_broken() {
            return;
        }
        self.transaction.left();
        // Older versions of SQLite first call the handler for these once they have halted.
        let runs = |statement: &Statement<'_>| statement.is_open() || statement.is_in_first_step();
        for sql in db.statements().filter(runs).filter_map(Statement::sql) {
            if let Verb::Begin | Verb::Commit | Verb::Rollback = Verb::of(sql) {
                self.transaction.clear();
            }
        }
    }
}

/// Tells one run of a statement from the next statement's, which may well have the same address.
fn fingerprint(statement: Statement<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (statement.address(), statement.runs()).hash(&mut hasher);
    statement.sql().into_iter().flatten().take(64).for_each(|byte| hasher.write_u8(byte));
    hasher.finish()
}
