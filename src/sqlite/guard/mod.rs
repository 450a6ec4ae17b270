//! What the guard decides on the connection's own thread.
//!
//! No single mechanism of SQLite's will do. An interrupt is lost between statements, and sticks for
//! as long as any cursor is open. A progress handler never hears of short statements, and can fail
//! one that has committed. So the parts cover for each other, and for one that the host takes back:
//!
//! - the trace hook refuses a write or a COMMIT as it starts;
//! - the progress handler stops what runs long;
//! - the commit hook vetoes whatever got past them;
//! - the [patrol] interrupts a statement that calls no hook;
//! - [`lock_wait`] wakes one that waits for a lock.
//!
//! SQLite runs one hook at a time, so the atomics here need no ordering.

mod attached;
mod hooks;
mod lock_wait;
mod patrol;
mod progress;
mod shell;
mod stops;
mod trace;
mod transaction;
mod verb;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use super::raw::{Db, Handle, Statement};
use crate::end::{Job, SqlState};
use crate::functions::{Answer, Session};
use lock_wait::Waits;
use patrol::Patrol;
use stops::{Means, Stops};
use transaction::Transaction;

pub(super) use attached::{Host, guards, install};
pub(super) use lock_wait::last_guard;
pub use shell::is_shell;
pub(super) use shell::recognize;
pub(crate) use stops::{explain, report_once};

/// The opcodes between calls of the progress handler, and the least that a statement gets after an
/// end: enough for a short read to finish, and for a loop to reach its own `raise_error`.
const PERIOD: u32 = 1000;

/// A cursor that holds a row may be paused, while the handler is called for a statement that has just
/// halted. No statement runs this many opcodes between its last check and its return.
const CURSOR_PERIOD: u32 = 50 * PERIOD;

pub(super) struct Guard {
    pub session: Arc<Session>,
    pub handle: Handle,
    /// The session's job, one pointer nearer.
    job: Job,
    is_foreign: bool,
    me: Weak<Self>,
    patrol: Patrol,
    waits: Waits,
    stops: Stops,
    /// The address of the statement that started last. It may be gone.
    current: AtomicUsize,
    transaction: Transaction,
    /// Whether a commit has been let through since that statement started.
    committed: Flag,
    /// Whether one has been vetoed.
    vetoed: Flag,
    /// Whether that statement has halted, which only a host without a progress handler says.
    halted: Flag,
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
    /// Whether the patrol has interrupted what seemed to be over, which may yet prove a strike.
    maybe_struck: Flag,
    /// Whether the progress handler is called at every opcode.
    tight: Flag,
    opcodes: AtomicU32,
    /// Whose opcodes those are, in the absence of the trace hook.
    counted: AtomicU64,
    cursor_rows: AtomicU32,
    /// The periods for which a statement has been left to ask about the end by itself.
    periods_to_ask: AtomicU32,
}

impl Guard {
    fn new(db: Db<'_>, handle: Handle, session: Arc<Session>, is_foreign: bool) -> Arc<Self> {
        let guard = Arc::new_cyclic(|me| Self {
            handle,
            job: session.job().clone(),
            is_foreign,
            me: me.clone(),
            patrol: Patrol::default(),
            waits: Waits::default(),
            stops: Stops::default(),
            current: 0.into(),
            transaction: Transaction::default(),
            committed: Flag::default(),
            vetoed: Flag::default(),
            alert: Flag::default(),
            traced: Flag::default(),
            late: Flag::default(),
            refused: Flag::default(),
            struck: Flag::default(),
            tight: Flag::default(),
            opcodes: 0.into(),
            counted: 0.into(),
            cursor_rows: 0.into(),
            periods_to_ask: 0.into(),
            halted: Flag::default(),
            maybe_struck: Flag::default(),
            session,
        });
        guard.transaction.trust(db.in_transaction());
        guard.waits.note_start(db);
        guard
    }

    #[inline]
    fn is_at_rest(&self) -> bool {
        !self.job.is_ending() && !self.alert.get()
    }

    /// Whether the end in force stops the work in hand.
    fn is_stopping(&self) -> bool {
        self.session.must_stop() || (self.late.get() && self.session.refuses_new_work())
    }

    fn is_traced(&self) -> bool {
        self.traced.get()
    }

    fn is_current(&self, statement: Statement<'_>) -> bool {
        statement.address() == self.current.load(Relaxed)
    }

    fn bars_writes(&self) -> bool {
        self.is_stopping() || (self.transaction.is_broken() && self.session.is_guarded())
    }

    /// The job's end has been requested, or has tightened. This runs on any thread.
    fn end_changed(&self) {
        self.waits.wake();
        self.start_patrol();
    }

    /// Returns whether to veto it.
    fn judge_commit(&self, db: Db<'_>) -> bool {
        let vetoes = !self.is_at_rest() && self.bars_writes() && !self.spares_blob(db);
        let is_held = !vetoes && self.session.holds_commit();
        if vetoes {
            self.vetoed.set(true);
            self.note_stop(Means::Veto);
        } else if !is_held {
            self.committed.set(true);
        }
        self.waits.set_streaming(false);
        self.transaction.left();
        if self.job.is_ending() {
            self.alert.set(true);
            self.late.set(true);
        }
        vetoes || is_held
    }

    /// Python and rusqlite drop the error of a blob's close, so a veto there would lose a write
    /// that the program takes for done. The progress handler refuses the next blob as it opens.
    fn spares_blob(&self, db: Db<'_>) -> bool {
        let spares = db.open_statements().any(Statement::is_blob_writer)
            && !self.transaction.is_broken()
            && !self.struck.get();
        if spares {
            self.tighten(db);
        }
        spares
    }

    /// Calls one of jobend's SQL functions, which may fail the statement or lift the guard.
    fn around_call(&self, db: Db<'_>, function: impl FnOnce() -> Answer) -> Answer {
        self.claim_thread();
        self.patrol.expect(false);
        // The trace hook would have settled this, so the host has it, and the commit is long past.
        if self.maybe_struck.take() && !self.traced.get() {
            self.note_strike(Means::Interrupt);
        }
        let job = &self.job;
        let (was_bound, epoch) = (self.session.refuses_new_work(), job.epoch());
        let answer = function();
        let is_bound = self.session.refuses_new_work();
        if job.epoch() != epoch {
            job.local::<ResetBySql>().0.store(job.epoch(), Relaxed);
        }
        if let Err(error) = &answer {
            self.patrol.stand_down();
            // Under a quiesce, an error that has nothing to do with it undoes only its statement.
            let is_stop = self.is_stopping()
                || error.state == SqlState::JOB_ENDED
                || self.session.was_told_of_end();
            if is_bound && is_stop {
                shell::note_stop();
                if db.in_transaction() {
                    self.alert.set(true);
                    self.transaction.doom();
                }
            }
        } else if was_bound && !is_bound {
            if !self.traced.get() {
                self.catch_up_untraced(db);
            }
            self.transaction.insist();
        }
        if shell::is_shell() && !is_bound && (was_bound || !self.transaction.is_broken()) {
            shell::note_lifted();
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

    /// Notes that the patrol or a cut lock wait fails a statement, and with it the transaction.
    fn note_strike(&self, means: Means) {
        self.alert.set(true);
        self.struck.set(true);
        self.note_stop(means);
    }

    /// The patrol is about to interrupt.
    fn note_interrupt(&self) {
        if self.committed.get() || self.halted.get() {
            self.maybe_struck.set(true);
        } else {
            self.note_strike(Means::Interrupt);
        }
    }

    /// Returns whether the progress handler was called at every opcode already.
    fn tighten(&self, db: Db<'_>) -> bool {
        db.set_progress(self, 1);
        self.tight.replace(true)
    }
}

/// The job's epoch after the last `job_finish()`, on whichever connection.
#[derive(Default)]
struct ResetBySql(AtomicU64);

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
