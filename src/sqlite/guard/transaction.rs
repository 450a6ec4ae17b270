//! The transaction as the host believes it to be.
//!
//! SQLite rolls a whole transaction back when it interrupts a write. A host that carries on, as the
//! shell does, would then run the rest of that transaction in autocommit mode. So the guard follows
//! the host's own BEGIN, COMMIT and ROLLBACK, and refuses writes until those say that it is over.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::verb::{Name, Verb};
use crate::end::lock;

#[derive(Default)]
pub(super) struct Transaction {
    /// Outside the lock, because every statement sets it.
    is_open: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    damage: Option<Damage>,
    /// Whether only the host's word ends a lost transaction, and not the lifting of the guard.
    is_insisted_on: bool,
    /// Whether a BEGIN has come while a lost transaction was insisted on. It may be a driver's or
    /// `.import`'s own, after which the script carries on with the lost one.
    has_one_set_aside: bool,
    /// The savepoints of a transaction that the first of them opened.
    savepoints: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Damage {
    /// A statement was stopped, and SQLite has the transaction open still.
    Doomed,
    /// SQLite has rolled it back.
    Lost,
}

impl Transaction {
    /// Takes SQLite's word for it, which is right for as long as the guard has stopped nothing.
    #[inline]
    pub fn trust(&self, in_transaction: bool) {
        self.is_open.store(in_transaction, Relaxed);
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Compares the host's belief with SQLite's, after a statement that may have been stopped.
    pub fn compare(&self, in_transaction: bool) {
        if in_transaction {
            self.trust(true);
        } else if self.is_open() {
            self.lose();
        }
    }

    /// Whether the statement would commit the transaction.
    pub fn is_ended_by(&self, verb: &Verb) -> bool {
        match verb {
            Verb::Commit => true,
            Verb::Release(name) => lock(&self.state).depth_of(name) == Some(0),
            _ => false,
        }
    }

    /// Follows a statement that is about to run.
    #[inline]
    pub fn follow(&self, verb: Verb, in_transaction: bool) {
        if !matches!(verb, Verb::Query | Verb::Vacuum | Verb::Other) {
            self.follow_control(verb, in_transaction);
        }
    }

    #[inline(never)]
    fn follow_control(&self, verb: Verb, in_transaction: bool) {
        let state = &mut *lock(&self.state);
        let start_over = |is_open, savepoints| {
            self.trust(is_open);
            State { savepoints, ..State::default() }
        };
        match verb {
            // Most drivers send no ROLLBACK once SQLite has rolled back, so a BEGIN must do too.
            Verb::Begin if !in_transaction => {
                let has_one_set_aside = state.is_insisted_on;
                *state = State { has_one_set_aside, ..start_over(true, vec![]) };
            }
            Verb::Commit | Verb::Rollback => {
                let has_one_set_aside = state.has_one_set_aside && in_transaction;
                *state = State { has_one_set_aside, ..start_over(false, vec![]) };
            }
            Verb::Savepoint(name) if !self.is_open() => {
                *state = start_over(true, vec![name]);
            }
            Verb::Savepoint(name) if !state.savepoints.is_empty() => state.savepoints.push(name),
            Verb::Release(name) => match state.depth_of(&name) {
                Some(0) => *state = start_over(false, vec![]),
                Some(depth) => state.savepoints.truncate(depth),
                None => {}
            },
            Verb::RollbackTo(name) => match state.depth_of(&name) {
                Some(0) if in_transaction => *state = start_over(true, vec![name]),
                Some(0) => *state = start_over(false, vec![]),
                Some(depth) => state.savepoints.truncate(depth + 1),
                None => {}
            },
            _ => {}
        }
    }

    /// Whether nothing may be written or committed until the host ends the transaction.
    pub fn is_broken(&self) -> bool {
        lock(&self.state).damage.is_some()
    }

    pub fn doom(&self) {
        self.trust(true);
        lock(&self.state).damage.get_or_insert(Damage::Doomed);
    }

    pub fn lose(&self) {
        self.trust(true);
        lock(&self.state).damage = Some(Damage::Lost);
    }

    pub fn insist(&self) {
        let mut state = lock(&self.state);
        state.is_insisted_on = state.damage.is_some();
    }

    /// The guard was lifted from Rust, by a program that knows of the stop. SQL that lifts it may
    /// be the next line of a script that does not, and so it insists.
    pub fn forgive(&self, in_transaction: bool) {
        if !in_transaction && !lock(&self.state).is_insisted_on {
            self.clear();
        }
    }

    /// SQLite has left the transaction. Unless the guard made it, the host did.
    pub fn left(&self) {
        if lock(&self.state).damage != Some(Damage::Lost) {
            self.clear();
        }
    }

    pub fn clear(&self) {
        self.trust(false);
        let state = &mut *lock(&self.state);
        *state = State { has_one_set_aside: state.has_one_set_aside, ..State::default() };
    }

    /// Between transactions, goes back to a lost one that was set aside, unless the end is over.
    pub fn take_up_again(&self, is_ending: bool) {
        if std::mem::take(&mut lock(&self.state).has_one_set_aside) && is_ending {
            self.lose();
            self.insist();
        }
    }
}

impl State {
    fn depth_of(&self, name: &Name) -> Option<usize> {
        self.savepoints.iter().rposition(|savepoint| savepoint == name)
    }
}
