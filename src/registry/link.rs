//! A process's tie to its run: the thread that hears requests and saves the journal.
//!
//! Locks are taken in this order: `finishing`, then `saving` or `hearing`, then the journal's book. Nothing here
//! runs on the thread that keeps deadlines, so a registry that hangs cannot keep a job from ending.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::alive::{Held, Token, random};
use super::bell::{self, Bell};
use super::journal::Journal;
use super::store::{is_contention, value};
use super::unsaved::{Outcome, notes};
use super::{Alarm, Ending, Error, Moment, Registry, Result, State, history, requests};
use crate::end::{Job, Reason, lock};

/// Left in the bell's folder by a member that was stopped.
pub(super) const MEMBER_STOPPED: &str = "stopped";
const HEARTBEAT: Duration = Duration::from_secs(15);
/// A short job finishes within this, and is saved just once.
const FIRST_SAVE_AFTER: Duration = Duration::from_millis(20);
const BETWEEN_SAVES: Duration = Duration::from_millis(200);
/// A job that logs more often than this has the rest saved in batches.
const PROMPT_SAVES_A_SECOND: u32 = 20;

/// Where a process stands to its run.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    /// It holds the lock and says how the run ended.
    Owner,
    /// A child that has joined. Its steps follow the run's first `steps_before`.
    Member { steps_before: i64 },
}

/// How a run's last words reach the registry.
#[derive(PartialEq)]
pub(super) enum Route {
    /// With a note instead, if the database is busy or broken.
    Database,
    Note,
}

pub(super) struct Link {
    pub registry: Registry,
    pub job: Job,
    pub run: i64,
    pub name: String,
    pub role: Role,
    pub bell: Bell,
    /// Names the bell's folder, and tells this run from one of the same number in a new registry.
    pub token: Token,
    pub held: Mutex<Option<Held>>,
    /// Rung whenever the bell is.
    pub alarm: Alarm,
    pub saving: Mutex<Saving>,
    pub hearing: Mutex<Hearing>,
    pub finishing: Mutex<()>,
    pub closed: AtomicBool,
    pub pid: u32,
    /// Whether its completion must outlast a power cut.
    pub must_last: bool,
}

#[derive(Default)]
pub(super) struct Saving {
    /// The second in which prompt saves are being counted, and their number.
    prompt: Option<(Instant, u32)>,
    broken: bool,
}

#[derive(Default)]
pub(super) struct Hearing {
    pub heard: i64,
    /// Whether this run itself was asked to end, as opposed to its subsystem.
    pub for_good: bool,
}

impl Link {
    pub(super) fn new(
        registry: &Registry,
        job: &Job,
        run: i64,
        name: &str,
        role: Role,
        bell: Bell,
        token: Token,
    ) -> Self {
        Self {
            registry: registry.clone(),
            job: job.clone(),
            run,
            name: name.into(),
            role,
            bell,
            token,
            held: Mutex::default(),
            alarm: Alarm::default(),
            saving: Mutex::default(),
            hearing: Mutex::default(),
            finishing: Mutex::default(),
            closed: false.into(),
            pid: std::process::id(),
            must_last: false,
        }
    }

    /// Ties the job's journal to this run, and starts the thread.
    pub(super) fn start(self) -> Result<Arc<Self>> {
        let link = Arc::new(self);
        let listener = Arc::clone(&link);
        super::spawn("jobend-run", move || listener.listen())?;
        Journal::of(&link.job).book().link = Some(Arc::clone(&link));
        Ok(link)
    }

    fn listen(self: Arc<Self>) {
        let (journal, waker) = (Journal::of(&self.job), Arc::clone(&self));
        let _subscription = self.job.on_change(move |_| waker.bell.nudge());
        let mut last_save = Instant::now() - BETWEEN_SAVES;
        let (mut due, mut pause) = (last_save + HEARTBEAT, BETWEEN_SAVES);
        // A member may join a run that has been asked to end already.
        let mut look = self.role != Role::Owner;
        while !self.closed.load(Ordering::SeqCst) {
            if look {
                if self.hear().is_err() {
                    due = due.min(Instant::now() + BETWEEN_SAVES);
                }
                self.alarm.ring();
            }
            if Instant::now() >= due {
                let saved =
                    self.save(&self.registry.impatient(), |db| history::prune_log(db, self.run));
                // Many runs that all tried again at once would keep each other out.
                let longer =
                    (pause * 2).min(HEARTBEAT / 4).mul_f64(0.75 + (random() % 256) as f64 / 1024.0);
                pause = if saved.is_ok() { BETWEEN_SAVES } else { longer };
                if saved.is_ok() {
                    self.registry.tidy();
                }
                last_save = Instant::now();
                due = last_save + HEARTBEAT;
                // The sender may have died between storing its request and ringing.
                let _ = self.hear();
                self.alarm.ring();
            }
            let broken = lock(&self.saving).broken;
            let mut book = journal.book();
            book.note_end(&self.job);
            if !book.unsaved.is_empty() && !broken {
                due = due.min((Instant::now() + FIRST_SAVE_AFTER).max(last_save + pause));
            }
            drop(book);
            look = self.bell.wait(due.saturating_duration_since(Instant::now()));
        }
    }

    /// Passes stored requests on to the job.
    pub(super) fn hear(&self) -> Result<()> {
        // A host that knows nothing of ends is left to die of the signal that its parent forwards.
        if self.role != Role::Owner && self.job.listens_when_asked() {
            return Ok(());
        }
        let mut hearing = lock(&self.hearing);
        let unheard = self.registry.read(|db| {
            self.check_still_ours(db).and_then(|()| requests::unheard(db, self.run, hearing.heard))
        })?;
        for (request, sender) in unheard.into_iter().filter(|_| !self.closed.load(Ordering::SeqCst))
        {
            hearing.heard += 1;
            hearing.for_good |= request.reason == Reason::Operator;
            let journal = Journal::of(&self.job);
            let earlier = journal.book().sender.replace(sender);
            if !self.job.request_end(request) {
                journal.book().sender = earlier;
            }
        }
        Ok(())
    }

    /// Saves at once what the job has just said, unless that would slow it down. A job that is
    /// `crowded` with unsaved entries waits, so that none is lost.
    pub(super) fn save_soon(&self, crowded: bool) {
        let Some(mut saving) =
            (if crowded { Some(lock(&self.saving)) } else { self.saving.try_lock().ok() })
        else {
            return;
        };
        let (since, count) = saving
            .prompt
            .filter(|(since, _)| since.elapsed().as_secs() == 0)
            .unwrap_or((Instant::now(), 0));
        saving.prompt = Some((since, count.saturating_add(1)));
        if !saving.broken && (crowded || count < PROMPT_SAVES_A_SECOND) {
            drop(saving);
            let _ = self.save(
                &if crowded { self.registry.clone() } else { self.registry.impatient() },
                |_| Ok(()),
            );
        }
    }

    pub(super) fn save_for_reading(&self) {
        let broken = lock(&self.saving).broken;
        if !broken && !Journal::of(&self.job).book().unsaved.is_empty() {
            let _ = self.save(&self.registry, |_| Ok(()));
        }
    }

    /// Saves the journal and does `also`, in one transaction.
    pub(super) fn save<T>(
        &self,
        registry: &Registry,
        mut also: impl FnMut(&Connection) -> Result<T>,
    ) -> Result<T> {
        let mut saving = lock(&self.saving);
        let journal = Journal::of(&self.job);
        let unsaved = {
            let mut book = journal.book();
            if !book.link.as_ref().is_some_and(|link| std::ptr::eq(&**link, self))
                || !registry.file().exists()
            {
                saving.broken = book.link.is_some();
                return Err(self.gone());
            }
            book.note_end(&self.job);
            std::mem::take(&mut book.unsaved)
        };
        let result = registry.write(|db| {
            self.check_still_ours(db)?;
            if unsaved.outcome.is_some() && self.role == Role::Owner {
                notes(&self.folder())
                    .iter()
                    .try_for_each(|(role, note)| note.store(db, self.run, *role))?;
            }
            unsaved.store(db, self.run, self.role)?;
            also(db)
        });
        // A broken registry is tried again at each heartbeat, and no sooner.
        saving.broken = result
            .as_ref()
            .is_err_and(|error| matches!(error, Error::Storage { .. }) && !is_contention(error));
        if result.is_err() {
            journal.book().unsaved.restore(unsaved);
        }
        result
    }

    fn check_still_ours(&self, db: &Connection) -> Result<()> {
        value::<i64>(db, "SELECT 1 FROM runs WHERE id = ? AND bell = ?", [self.run, self.token])?
            .map(drop)
            .ok_or_else(|| self.gone())
    }

    fn gone(&self) -> Error {
        Error::NotFound(format!("run {} is no longer in the registry", self.run))
    }

    pub(super) fn folder(&self) -> PathBuf {
        bell::folder(&self.registry.home, self.token)
    }

    /// Ends the process's part in the run. Only the first call counts, and none in a forked child.
    pub(super) fn finish(&self, ending: &Ending, route: Route) -> Result<()> {
        if self.pid != std::process::id() {
            return Ok(());
        }
        // A second caller is about to exit the process, so it must wait for the first.
        let _one_at_a_time = lock(&self.finishing);
        if self.closed.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        let Ending { state, exit_code, sqlstate, message } = ending.clone();
        let journal = Journal::of(&self.job);
        journal.advance_step(0, state, sqlstate);
        if self.role != Role::Owner && state == State::Stopped {
            let _ = std::fs::write(self.folder().join(MEMBER_STOPPED), "");
        }
        let mut book = journal.book();
        book.note_end(&self.job);
        book.unsaved.sqlstate =
            sqlstate.map(|state| state.to_string()).or(book.unsaved.sqlstate.take());
        book.unsaved.outcome =
            Some(Outcome { state, exit_code: Some(exit_code), message, at: Moment::now() });
        drop(book);

        // A member's note would lie unread until the whole run is over, so it waits its turn.
        let registry = if self.role == Role::Owner {
            self.registry.impatient()
        } else {
            self.registry.clone()
        };
        let saved =
            route == Route::Database && self.save(&registry, |db| registry.prune_some(db)).is_ok();
        let lasting = self.must_last && state == State::Completed;
        let recorded = if saved { Ok(()) } else { self.leave_note(&journal, lasting) };
        let recorded = recorded.and_then(|()| match route {
            _ if !lasting => Ok(()),
            Route::Database => self.registry.sync(),
            Route::Note => self.registry.sync_log(),
        });
        lock(&self.held).take();
        self.bell.take_down();
        if saved && self.role == Role::Owner {
            let _ = std::fs::remove_dir_all(self.folder());
        }
        self.bell.nudge();
        // Once this lock is had, no request reaches the job any more.
        drop(lock(&self.hearing));
        journal.book().turn_page();
        if saved {
            self.registry.tidy();
        }
        recorded
    }

    fn leave_note(&self, journal: &Journal, lasting: bool) -> Result<()> {
        let _no_save_meanwhile = lock(&self.saving);
        let unsaved = std::mem::take(&mut journal.book().unsaved);
        if self.role != Role::Owner && unsaved.is_empty() {
            return Ok(());
        }
        unsaved
            .leave_note(&self.folder(), self.role, lasting)
            .map_err(|error| self.registry.blame(error.into()))
    }
}
