//! The trace hook, which sees each statement start and refuses writes and commits.

use std::sync::atomic::Ordering::Relaxed;

use super::stops::Means;
use super::verb::Verb;
use super::{CURSOR_PERIOD, Guard, ResetBySql, shell};
use crate::end::reclaim;
use crate::sqlite::raw::{Db, Sql, Statement};

/// The rows that a cursor may still return while other statements run between them.
const CURSOR_ROWS: u32 = 100;

impl Guard {
    /// Lets a statement pass that follows another with no commit between, where nothing that the
    /// guard follows can have changed. One-row statements have room for a few dozen instructions.
    #[inline(always)]
    pub(super) fn joins_stream(&self, statement: Statement<'_>) -> bool {
        self.current.store(statement.address(), Relaxed);
        self.patrol.expect(false);
        self.is_at_rest()
    }

    #[inline]
    pub(super) fn note_start(&self, db: Db<'_>, statement: Statement<'_>, sql: Sql<'_>) {
        self.claim_thread();
        if self.vetoed.get() {
            self.close_vetoed_release(db, sql.clone());
        }
        self.waits.note_start(db);
        reclaim::if_due();
        self.committed.set(false);
        self.halted.set(false);
        self.maybe_struck.set(false);
        self.current.store(statement.address(), Relaxed);
        let (verb, in_transaction) = (Verb::of(sql), db.in_transaction());
        // A read that starts under an end gets its opcodes, and so is not for the patrol to hurry.
        let is_owed_time = self.handle.has_progress_handler && self.session.must_stop();
        // The patrol hears of the statement before the flag is read, so that no end falls between.
        self.patrol.expect(self.is_opaque(db, statement, &verb) && !is_owed_time);
        let is_at_rest = self.is_at_rest();
        let may_stream = (matches!(verb, Verb::Query)
            || (matches!(verb, Verb::Other) && in_transaction))
            && self.handle.has_progress_handler;
        self.waits.set_streaming(may_stream && is_at_rest);
        if is_at_rest {
            self.transaction.trust(in_transaction);
            self.transaction.follow(verb, in_transaction);
        } else {
            self.admit(db, statement, verb);
        }
    }

    /// When a RELEASE is vetoed, SQLite rolls back and then stays in an empty transaction. The host's
    /// next writes would go into that, and be lost without an error.
    #[cold]
    fn close_vetoed_release(&self, db: Db<'_>, next: Sql<'_>) {
        self.vetoed.set(false);
        if db.in_transaction() && Verb::of(next) != Verb::Rollback {
            db.roll_back();
        }
    }

    /// Whether the statement may call no hook for a long time, and an interrupt would do no harm.
    #[inline]
    fn is_opaque(&self, db: Db<'_>, statement: Statement<'_>, verb: &Verb) -> bool {
        if !self.handle.has_progress_handler {
            return matches!(verb, Verb::Query | Verb::Vacuum | Verb::Other);
        }
        // To look for cursors is cheap only beside the cost of preparing a statement.
        let is_opaque = matches!(verb, Verb::Query)
            && statement.runs() == 0
            && !has_other_cursor(db, statement);
        if is_opaque {
            // With its first row it becomes a cursor itself.
            db.set_trace(self, true);
        }
        is_opaque
    }

    /// Decides on a statement that starts under an end, or in a transaction that an end broke.
    #[cold]
    fn admit(&self, db: Db<'_>, statement: Statement<'_>, verb: Verb) {
        let in_transaction = db.in_transaction();
        let job = &self.job;
        if !in_transaction {
            self.transaction.take_up_again(job.is_ending());
        }
        let is_reset_by_sql =
            || job.epoch() != 0 && job.local::<ResetBySql>().0.load(Relaxed) == job.epoch();
        if !self.session.refuses_new_work() && (job.is_ending() || !is_reset_by_sql()) {
            self.transaction.forgive(in_transaction);
        }
        self.transaction.compare(in_transaction);
        if self.struck.take() && in_transaction {
            self.transaction.doom();
        }
        if !self.job.is_ending() && !self.transaction.is_broken() {
            self.transaction.follow(verb, in_transaction);
            return self.rest(db);
        }
        self.alert.set(true);
        if !self.traced.replace(true) {
            db.set_trace(self, true);
        }
        // A read between the rows of a cursor is part of the work in hand.
        let serves_a_cursor =
            || verb == Verb::Query && !statement.writes() && has_other_cursor(db, statement);
        self.late.set(self.late.get() || !(in_transaction || serves_a_cursor()));
        self.refused.set(false);
        self.opcodes.store(0, Relaxed);

        if self.transaction.is_ended_by(&verb) && self.bars_writes() && db.has_written() {
            return self.refuse_commit(db, statement);
        }
        self.transaction.follow(verb, in_transaction);
        if statement.writes() && self.bars_writes() {
            self.refuse_write(db, statement);
        } else if self.transaction.is_broken()
            && statement.sql().is_some_and(shell::finishes_a_dump)
        {
            self.note_stop(Means::Interrupt);
            db.interrupt();
        } else if self.is_stopping() {
            self.watch_read(db, statement);
        }
    }

    /// An interrupted COMMIT would leave the transaction open, and the commit hook may be the
    /// host's by now. So the guard rolls back first.
    fn refuse_commit(&self, db: Db<'_>, statement: Statement<'_>) {
        self.note_stop(Means::Veto);
        db.roll_back();
        if db.in_transaction() {
            self.transaction.doom();
            return db.interrupt();
        }
        self.transaction.clear();
        if !has_other_cursor(db, statement) {
            db.interrupt();
        }
    }

    fn refuse_write(&self, db: Db<'_>, statement: Statement<'_>) {
        if !self.is_stopping() {
            self.transaction.insist();
            self.explain_broken_transaction();
        }
        self.refused.set(true);
        if shell::is_shell() {
            shell::note_refusal(statement);
        }
        if self.handle.has_progress_handler && has_other_cursor(db, statement) {
            // An interrupt would stick, and fail the clean-up too. A new period counts from the
            // next statement on, so this one may run, but it cannot commit.
            self.patrol.stand_down();
            self.tighten(db);
            return;
        }
        self.note_stop(Means::Interrupt);
        db.interrupt();
        // If the schema has changed, SQLite forgets the interrupt and starts again, untraced.
        if self.transaction.is_broken() {
            self.tighten(db);
        }
        self.patrol.expect(false);
        self.start_patrol();
    }

    fn watch_read(&self, db: Db<'_>, statement: Statement<'_>) {
        let has_other_cursor = has_other_cursor(db, statement);
        if !has_other_cursor {
            self.cursor_rows.store(0, Relaxed);
        }
        if has_other_cursor && self.handle.has_progress_handler && !self.handle.has_mutex() {
            self.patrol.stand_down();
        } else {
            if self.handle.has_progress_handler {
                self.patrol.be_patient();
            }
            self.start_patrol();
        }
    }

    /// Called for a query's first row and for all rows under an end.
    pub(super) fn note_row(&self, db: Db<'_>, statement: Statement<'_>) {
        if !self.traced.get() {
            self.patrol.be_patient();
            return db.set_trace(self, false);
        }
        // Statements between a cursor's rows restart the count of opcodes, so the progress handler
        // alone would never stop that cursor.
        if self.is_current(statement)
            || !self.session.must_stop()
            || self.cursor_rows.fetch_add(1, Relaxed) < CURSOR_ROWS
        {
            return;
        }
        if self.handle.has_progress_handler {
            self.opcodes.store(CURSOR_PERIOD, Relaxed);
            self.tighten(db);
        } else {
            self.note_strike(Means::Interrupt);
            db.interrupt();
        }
    }

    pub(super) fn note_halt(&self, statement: Statement<'_>) {
        if self.maybe_struck.take() && !self.committed.get() {
            // Something ran after all: an older cursor, or a statement that was prepared again.
            self.note_strike(Means::Interrupt);
        }
        if self.is_current(statement) && self.patrol.is_on() {
            self.halted.set(true);
            self.patrol.expect(false);
        }
    }

    /// The job has started afresh.
    fn rest(&self, db: Db<'_>) {
        db.set_trace(self, false);
        for flag in [&self.alert, &self.traced, &self.late, &self.refused] {
            flag.set(false);
        }
        self.opcodes.store(0, Relaxed);
        self.periods_to_ask.store(0, Relaxed);
        self.stops.forget();
    }
}

fn has_other_cursor(db: Db<'_>, statement: Statement<'_>) -> bool {
    db.open_statements().any(|open| open.address() != statement.address())
}
