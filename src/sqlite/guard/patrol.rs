//! Interrupts, from the watcher thread, a statement that calls none of the guard's hooks.
//!
//! `count(*)` is a single opcode, better-sqlite3 has no progress handler, and any host may take it.
//! An interrupt is the last resort: it outranks the statement's own `raise_error`, and it sticks
//! while a cursor is open. So the patrol waits longer for a statement that may stop by other means,
//! and leaves a connection alone whose mutex, or whose sleeping thread, shows it to be idle.

use std::sync::Mutex;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Guard;
use crate::end::lock;
use crate::end::watcher::{self, Timer};
use crate::sqlite::raw::Db;

const PROMPTLY: Duration = Duration::from_micros(250);
/// Where the patrol is all there is, it must give a short read the time to finish.
const SOON: Duration = Duration::from_micros(1500);
const PATIENTLY: Duration = Duration::from_millis(200);
const WHILE_PAUSED: Duration = Duration::from_millis(5);
const WHILE_ASLEEP: Duration = Duration::from_millis(50);
/// Longer than a busy disk takes to sync.
const WHILE_BLOCKED: Duration = Duration::from_secs(3);

const OFF: u8 = 0;
const PROMPT: u8 = 1;
const PATIENT: u8 = 2;
/// As patient, for a statement that has asked about ends and has yet to hear of one.
const ASKING: u8 = 3;

#[derive(Default)]
pub(super) struct Patrol {
    manner: AtomicU8,
    round: Mutex<Option<Round>>,
}

struct Round {
    began: Instant,
    /// The processor time that the connection's thread had used by then.
    worked: Option<Duration>,
    changes: Option<i32>,
    /// When the thread was first seen inside SQLite, with the processor time that it had used.
    seen_inside: Option<(Instant, Option<Duration>)>,
    next_look: Option<Timer>,
}

impl Patrol {
    /// A statement starts, which only the patrol may be able to stop if it is `opaque`.
    #[inline]
    pub fn expect(&self, opaque: bool) {
        self.manner.store(if opaque { PROMPT } else { PATIENT }, Relaxed);
    }

    /// The statement has shown that it calls a hook.
    #[inline]
    pub fn be_patient(&self) {
        if !self.is_asking() {
            self.expect(false);
        }
    }

    #[inline]
    pub fn note_asking(&self) {
        self.manner.store(ASKING, Relaxed);
    }

    #[inline]
    pub fn is_asking(&self) -> bool {
        self.manner.load(Relaxed) == ASKING
    }

    /// The statement has been stopped, or is sure to be.
    pub fn stand_down(&self) {
        self.manner.store(OFF, Relaxed);
    }

    pub fn is_on(&self) -> bool {
        self.manner.load(Relaxed) != OFF
    }
}

impl Guard {
    /// Starts the clock for the statement in hand.
    pub(super) fn start_patrol(&self) {
        let (began, worked) = (Instant::now(), self.waits.processor_time());
        let mut round = lock(&self.patrol.round);
        let round = round.insert(Round {
            began,
            worked,
            changes: None,
            seen_inside: None,
            next_look: None,
        });
        self.look_at(round, began + self.patience());
    }

    fn patience(&self) -> Duration {
        self.patience_in(self.patrol.manner.load(Relaxed))
    }

    fn patience_in(&self, manner: u8) -> Duration {
        match (manner >= PATIENT, self.handle.has_progress_handler) {
            (true, _) => PATIENTLY,
            (false, true) => PROMPTLY,
            (false, false) => SOON,
        }
    }

    fn look_at(&self, round: &mut Round, due: Instant) {
        let guard = self.me.clone();
        let look = move || guard.upgrade().map_or((), |guard| guard.look());
        round.next_look = self.is_stopping().then(|| watcher::at(due, look));
    }

    fn look(&self) {
        let Some(round) = &mut *lock(&self.patrol.round) else { return };
        if !self.is_stopping() || self.handle.is_closed() {
            return;
        }
        let now = Instant::now();
        let again = match (round.began + self.patience()).checked_duration_since(now) {
            Some(left) => Some(left),
            None if self.handle.has_mutex() => self.look_through_mutex(round),
            None => self.look_from_outside(round),
        };
        if let Some(wait) = again {
            self.look_at(round, now + wait);
        }
    }

    /// Returns when to look again.
    fn look_through_mutex(&self, round: &mut Round) -> Option<Duration> {
        let seen_inside = round.seen_inside.take();
        match self.handle.if_paused(|db| self.may_go_on_unheard(db, round)) {
            Some(may_go_on) => return may_go_on.then_some(WHILE_PAUSED),
            None if self.patrol.is_on()
                && !seen_inside.is_some_and(|seen| self.is_overdue(round, seen)) =>
            {
                round.seen_inside =
                    seen_inside.or_else(|| Some((Instant::now(), self.waits.processor_time())));
                return Some(PROMPTLY);
            }
            None if self.patrol.is_on() => self.strike(),
            None => {}
        }
        (!self.is_traced()).then_some(WHILE_PAUSED)
    }

    /// A thread that is seen inside twice may only be waiting for the disk or for a processor, on
    /// its way to a hook or the clean-up. So patience is counted in its own processor time, and
    /// by the clock only for a statement that sleeps on and on.
    fn is_overdue(&self, round: &Round, (seen, worked): (Instant, Option<Duration>)) -> bool {
        let is_running =
            self.has_worked(worked, PROMPTLY / 2) && self.has_outworked_patience(round);
        is_running || seen.elapsed() >= WHILE_BLOCKED
    }

    /// The manner is read once: a statement that stands the patrol down meanwhile must not be
    /// taken for one that it has no patience with.
    fn has_outworked_patience(&self, round: &Round) -> bool {
        let manner = self.patrol.manner.load(Relaxed);
        manner != OFF && self.has_worked(round.worked, self.patience_in(manner))
    }

    /// Whether the thread has used `time` of the processor since it had used `since`.
    fn has_worked(&self, since: Option<Duration>, time: Duration) -> bool {
        self.waits.processor_time().zip(since).is_none_or(|(now, then)| now >= then + time)
    }

    fn may_go_on_unheard(&self, db: Db<'_>, round: &mut Round) -> bool {
        let changes = db.total_changes();
        if round.changes.replace(changes).is_some_and(|then| then != changes) && !self.is_traced() {
            // The host has the trace hook, and its statements are too short for the other.
            self.tighten(db);
            return false;
        }
        (self.patrol.is_on() && db.open_statements().next().is_some())
            || (!self.is_traced() && db.in_transaction())
    }

    /// Without a mutex to go by, patience is counted in the thread's own processor time.
    fn look_from_outside(&self, round: &Round) -> Option<Duration> {
        if !self.patrol.is_on() {
            return None;
        }
        let elapsed = round.began.elapsed();
        let has_worked = self.has_outworked_patience(round);
        if !has_worked && (self.handle.has_progress_handler || elapsed < PATIENTLY) {
            return Some((elapsed / 4).min(WHILE_ASLEEP));
        }
        self.strike();
        None
    }

    fn strike(&self) {
        self.note_interrupt();
        self.patrol.stand_down();
        self.handle.interrupt();
    }
}
