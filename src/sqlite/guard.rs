//! What the guard decides on the connection's own thread.
//!
//! No single mechanism of SQLite's will do. An interrupt is lost between statements, and sticks for
//! as long as any cursor is open. A progress handler never hears of short statements, and can fail
//! one that has committed. So the parts cover for each other, and for one that the host takes back:
//!
//! - the trace hook refuses a write or a COMMIT as it starts;
//! - the progress handler stops what runs long;
//! - the commit hook vetoes whatever got past them;
//! - the [patrol](super::patrol) interrupts a statement that calls no hook;
//! - [`lock_wait`](super::lock_wait) wakes one that waits for a lock.
//!
//! SQLite runs one hook at a time, so the atomics here need no ordering.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Weak};

use super::Host;
use super::lock_wait::Waits;
use super::patrol::Patrol;
use super::raw::{Db, Handle, Sql, Statement};
use super::stops::{Means, Stops};
use super::transaction::Transaction;
use super::verb::Verb;
use crate::end::reclaim;
use crate::functions::{Answer, Session};

/// The opcodes between calls of the progress handler, and the least that a statement gets after an
/// end: enough for a short read to finish, and for a loop to reach its own `raise_error`.
pub(super) const PERIOD: u32 = 1000;

/// The rows that a cursor may still return while other statements run between them.
const CURSOR_ROWS: u32 = 100;

pub(super) struct Guard {
    pub session: Arc<Session>,
    pub handle: Handle,
    pub host: Host,
    pub me: Weak<Self>,
    pub patrol: Patrol,
    pub waits: Waits,
    pub stops: Stops,
    /// The address of the statement that started last. It may be gone.
    pub current: AtomicUsize,
    transaction: Transaction,
    /// Whether a commit has been let through since that statement started.
    committed: Flag,
    /// Whether the fields below, or the transaction, hold anything from an end.
    alert: Flag,
    /// Whether the trace hook has been called since the end. If not, the host may have taken it.
    traced: Flag,
    /// Whether the work in hand began after the end, so that a quiesce does not cover it.
    late: Flag,
    /// Whether the progress handler is to stop the current statement at once.
    refused: Flag,
    /// Whether a statement was stopped from outside the hooks.
    struck: Flag,
    /// Whether the progress handler is called at every opcode.
    tight: Flag,
    opcodes: AtomicU32,
    cursor_rows: AtomicU32,
}

impl Guard {
    pub fn new(db: Db<'_>, session: Arc<Session>, host: Host) -> Arc<Self> {
        let guard = Arc::new_cyclic(|me| Self {
            handle: Handle::new(db),
            host,
            me: me.clone(),
            patrol: Patrol::default(),
            waits: Waits::default(),
            stops: Stops::default(),
            current: 0.into(),
            transaction: Transaction::default(),
            committed: Flag::default(),
            alert: Flag::default(),
            traced: Flag::default(),
            late: Flag::default(),
            refused: Flag::default(),
            struck: Flag::default(),
            tight: Flag::default(),
            opcodes: 0.into(),
            cursor_rows: 0.into(),
            session,
        });
        guard.transaction.trust(db.in_transaction());
        guard
    }

    #[inline]
    fn is_at_rest(&self) -> bool {
        !self.session.job().is_ending() && !self.alert.get()
    }

    /// Whether the end in force stops the work in hand.
    pub fn is_stopping(&self) -> bool {
        self.session.must_stop() || (self.late.get() && self.session.refuses_new_work())
    }

    fn bars_writes(&self) -> bool {
        self.is_stopping() || (self.transaction.is_broken() && self.session.is_guarded())
    }

    /// The job's end has been requested, or has tightened. This runs on any thread.
    pub fn end_changed(&self) {
        self.waits.wake();
        self.start_patrol();
    }

    /// The trace hook.
    #[inline]
    pub fn statement_starts(&self, db: Db<'_>, statement: Statement<'_>, sql: Sql<'_>) {
        self.claim_thread();
        reclaim::if_due();
        self.committed.set(false);
        let previous = self.current.load(Relaxed);
        self.current.store(statement.address(), Relaxed);
        // The patrol hears of the statement before the flag is read, so that no end falls between.
        if Verb::is_plain_write(sql.clone()) {
            self.patrol.expect(!self.host.has_progress_handler);
            if self.is_at_rest() {
                return self.transaction.trust(db.in_transaction());
            }
        }
        self.consider(db, statement, sql, previous);
    }

    #[inline(never)]
    fn consider(&self, db: Db<'_>, statement: Statement<'_>, sql: Sql<'_>, previous: usize) {
        let verb = Verb::of(sql);
        let in_transaction = db.in_transaction();
        let is_repeat = statement.address() == previous && statement.has_run_before();
        self.patrol.expect(match verb {
            // What the last run showed of the statement holds for this one.
            Verb::Query => !(is_repeat && self.patrol.is_patient()),
            Verb::Vacuum | Verb::Other => !self.host.has_progress_handler,
            _ => false,
        });
        if self.is_at_rest() {
            self.transaction.trust(in_transaction);
            self.transaction.follow(verb, in_transaction);
        } else {
            self.admit(db, statement, verb);
        }
    }

    /// Decides on a statement that starts under an end, or in a transaction that an end broke.
    #[cold]
    fn admit(&self, db: Db<'_>, statement: Statement<'_>, verb: Verb) {
        let in_transaction = db.in_transaction();
        if !self.session.refuses_new_work() {
            self.transaction.forgive(in_transaction);
        }
        self.transaction.compare(in_transaction);
        if self.struck.take() && in_transaction {
            self.transaction.doom();
        }
        if !self.session.job().is_ending() && !self.transaction.is_broken() {
            self.transaction.follow(verb, in_transaction);
            return self.rest(db);
        }
        self.alert.set(true);
        if !self.traced.replace(true) {
            db.set_trace(self, true);
        }
        self.late.set(self.late.get() || !in_transaction);
        self.refused.set(false);
        self.opcodes.store(0, Relaxed);

        if self.transaction.is_ended_by(&verb) && self.bars_writes() && db.has_written() {
            return self.refuse_commit(db, statement);
        }
        self.transaction.follow(verb, in_transaction);
        if statement.writes() && self.bars_writes() {
            self.refuse_write(db, statement);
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
        if self.host.has_progress_handler && has_other_cursor(db, statement) {
            // An interrupt would stick, and fail the clean-up too. A new period counts from the
            // next statement on, so this one may run, but it cannot commit.
            self.refused.set(true);
            self.patrol.stand_down();
            self.tighten(db);
        } else {
            self.note_stop(Means::Interrupt);
            db.interrupt();
        }
    }

    fn watch_read(&self, db: Db<'_>, statement: Statement<'_>) {
        let has_other_cursor = has_other_cursor(db, statement);
        if !has_other_cursor {
            self.cursor_rows.store(0, Relaxed);
        }
        if has_other_cursor && self.host.has_progress_handler && !self.handle.has_mutex {
            self.patrol.stand_down();
        } else {
            self.patrol.be_patient();
            self.start_patrol();
        }
    }

    /// The trace hook, under an end. Statements between a cursor's rows restart the count of
    /// opcodes, so the progress handler alone would never stop that cursor.
    pub fn row_returned(&self, db: Db<'_>, statement: Statement<'_>) {
        if statement.address() == self.current.load(Relaxed)
            || !self.session.must_stop()
            || self.cursor_rows.fetch_add(1, Relaxed) < CURSOR_ROWS
        {
            return;
        }
        if self.host.has_progress_handler {
            self.opcodes.store(PERIOD, Relaxed);
            self.tighten(db);
        } else {
            self.note_stop(Means::Interrupt);
            db.interrupt();
        }
    }

    /// The progress handler.
    #[inline]
    pub fn stops_statement(&self, db: Db<'_>) -> bool {
        if self.is_at_rest() && !self.tight.get() {
            self.patrol.be_patient();
            return false;
        }
        self.judge_progress(db)
    }

    /// SQLite also calls the handler after a statement has halted, and perhaps committed. To fail
    /// it then would report work that is done as undone, so only an open statement is ever stopped.
    #[cold]
    fn judge_progress(&self, db: Db<'_>) -> bool {
        let open = || db.open_statements().filter(|statement| statement.sql().is_some());
        let is_current =
            |statement: Statement<'_>| statement.address() == self.current.load(Relaxed);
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
        let was_tight = self.tighten(db);
        let opcodes = self.opcodes.fetch_add(if was_tight { 1 } else { PERIOD }, Relaxed);
        // After a commit, an open statement is some other cursor, and the caller may be the write.
        let is_long = opcodes >= if self.committed.get() { 100 * PERIOD } else { PERIOD };
        let stops = if self.refused.get() && open().any(is_current) {
            true
        } else if !self.traced.get() && open().any(Statement::writes) {
            was_tight
        } else if is_long && self.is_stopping() {
            open().any(|statement| self.session.must_stop() || is_current(statement))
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
            self.note_stop(Means::Interrupt);
        }
        if stops || (!self.traced.get() && open().next().is_none()) {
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
        for sql in db.open_statements().filter_map(Statement::sql) {
            if let Verb::Begin | Verb::Commit | Verb::Rollback = Verb::of(sql) {
                self.transaction.clear();
            }
        }
    }

    /// The commit hook.
    pub fn vetoes_commit(&self) -> bool {
        let vetoes = !self.is_at_rest() && self.bars_writes();
        if vetoes {
            self.note_stop(Means::Veto);
        } else {
            self.committed.set(true);
        }
        self.transaction.left();
        if self.session.job().is_ending() {
            self.alert.set(true);
            self.late.set(true);
        }
        vetoes
    }

    /// Calls one of jobend's SQL functions, which may fail the statement or lift the guard.
    pub fn around_call(&self, db: Db<'_>, function: impl FnOnce() -> Answer) -> Answer {
        self.patrol.be_patient();
        let was_bound = self.session.refuses_new_work();
        let answer = function();
        let is_bound = self.session.refuses_new_work();
        if answer.is_err() {
            self.patrol.stand_down();
            if is_bound && db.in_transaction() {
                self.alert.set(true);
                self.transaction.doom();
            }
        } else if was_bound && !is_bound {
            if !self.traced.get() {
                self.catch_up_untraced(db);
            }
            self.transaction.insist();
        }
        answer
    }

    /// Without the trace hook there is no telling whether a strike hit a transaction.
    fn catch_up_untraced(&self, db: Db<'_>) {
        match (self.struck.take(), db.in_transaction()) {
            (true, true) => self.transaction.doom(),
            (true, false) => self.transaction.lose(),
            (false, true) => {}
            (false, false) => self.transaction.left(),
        }
        if self.transaction.is_broken() {
            self.tighten(db);
        }
    }

    /// Notes that the patrol or a cut lock wait has failed a statement.
    pub fn note_strike(&self) {
        self.alert.set(true);
        self.struck.set(true);
    }

    /// Whether the statement that started last has committed, and so cannot be stopped any more.
    pub fn has_committed(&self) -> bool {
        self.committed.get()
    }

    /// Returns whether the progress handler was called at every opcode already.
    fn tighten(&self, db: Db<'_>) -> bool {
        db.set_progress(self, 1);
        self.tight.replace(true)
    }

    /// The job has started afresh.
    fn rest(&self, db: Db<'_>) {
        db.set_trace(self, false);
        for flag in [&self.alert, &self.traced, &self.late, &self.refused] {
            flag.set(false);
        }
        self.opcodes.store(0, Relaxed);
        self.stops.forget();
    }
}

fn has_other_cursor(db: Db<'_>, statement: Statement<'_>) -> bool {
    db.open_statements().any(|open| open.address() != statement.address())
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Flag {
    #[inline]
    fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[inline]
    fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }

    fn replace(&self, value: bool) -> bool {
        self.0.swap(value, Relaxed)
    }

    fn take(&self) -> bool {
        self.replace(false)
    }
}
