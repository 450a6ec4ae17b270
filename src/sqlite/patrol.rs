//! Interrupts, from the watcher thread, a statement that calls none of the guard's hooks.
//!
//! `count(*)` is a single opcode, better-sqlite3 has no progress handler, and any host may take it.
//! An interrupt is the last resort: it outranks the statement's own `raise_error`, and it sticks
//! while a cursor is open. So the patrol waits longer for a statement that may stop by other means,
//! and leaves a connection alone whose mutex shows it to be idle.

use std::sync::Mutex;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::guard::Guard;
use super::raw::Activity;
use super::stops::Means;
use crate::end::lock;
use crate::end::watcher::{self, Timer};

const PROMPTLY: Duration = Duration::from_micros(200);
const PATIENTLY: Duration = Duration::from_millis(200);
const BETWEEN_ROWS: Duration = Duration::from_millis(5);

const OFF: u8 = 0;
const PROMPT: u8 = 1;
const PATIENT: u8 = 2;

#[derive(Default)]
pub(super) struct Patrol {
    manner: AtomicU8,
    round: Mutex<Option<Round>>,
}

struct Round {
    began: Instant,
    /// One sighting inside SQLite may be the clean-up being prepared; two in a row are a statement.
    was_inside: bool,
    next_look: Option<Timer>,
}

impl Patrol {
    /// A statement starts, which only the patrol may be able to stop if it is `opaque`.
    #[inline]
    pub fn expect(&self, opaque: bool) {
        self.manner.store(if opaque { PROMPT } else { PATIENT }, Relaxed);
    }

    /// The statement has shown that it calls the progress handler or one of jobend's functions.
    #[inline]
    pub fn be_patient(&self) {
        self.expect(false);
    }

    pub fn is_patient(&self) -> bool {
        self.manner.load(Relaxed) == PATIENT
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
        let mut round = lock(&self.patrol.round);
        let round =
            round.insert(Round { began: Instant::now(), was_inside: false, next_look: None });
        if let Some(due) = self.patrol_due(round) {
            self.look_at(round, due);
        }
    }

    fn patrol_due(&self, round: &Round) -> Option<Instant> {
        let patience = if self.patrol.is_patient() { PATIENTLY } else { PROMPTLY };
        (self.patrol.is_on() && self.is_stopping()).then(|| round.began + patience)
    }

    fn look_at(&self, round: &mut Round, due: Instant) {
        let guard = self.me.clone();
        round.next_look = Some(watcher::at(due, move || {
            if let Some(guard) = guard.upgrade() {
                guard.look();
            }
        }));
    }

    fn look(&self) {
        let Some(round) = &mut *lock(&self.patrol.round) else { return };
        let (Some(due), now) = (self.patrol_due(round), Instant::now()) else { return };
        if now < due {
            return self.look_at(round, due);
        }
        let activity = self.handle.activity();
        let was_inside =
            std::mem::replace(&mut round.was_inside, activity == Activity::InsideSqlite);
        match activity {
            Activity::Idle => {}
            Activity::BetweenRows => self.look_at(round, now + BETWEEN_ROWS),
            Activity::InsideSqlite if !was_inside => self.look_at(round, now + PROMPTLY),
            Activity::InsideSqlite | Activity::Unknown => {
                if !self.has_committed() {
                    if activity == Activity::InsideSqlite {
                        self.note_strike();
                    }
                    self.note_stop(Means::Interrupt);
                }
                self.handle.interrupt();
            }
        }
    }
}
