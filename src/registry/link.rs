//! A process's tie to its run: the thread that hears requests and saves the journal.
//!
//! Locks are taken in this order: `finishing`, then `saving` or `hearing`, then the journal's book. Nothing here
//! runs on the thread that keeps deadlines, so a registry that hangs cannot keep a job from ending.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::{Connection, params};

use super::alive::{Held, Token};
use super::bell::{self, Bell};
use super::journal::{Journal, Unsaved};
use super::store::{is_contention, json, rows, value};
use super::{Alarm, Error, Moment, Registry, Result, history, log, requests};
use crate::end::{Job, Reason, lock};

const HEARTBEAT: Duration = Duration::from_secs(15);
/// A short job finishes within this, and is saved just once.
const FIRST_SAVE_AFTER: Duration = Duration::from_millis(20);
const BETWEEN_SAVES: Duration = Duration::from_millis(200);
/// A job that logs more often than this has the rest saved in batches.
const PROMPT_SAVES_A_SECOND: u32 = 20;

/// Where a process stands to its run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It holds the lock and says how the run ended.
    Owner,
    /// A child that has joined. Its steps follow the run's first `steps_before`.
    Member { steps_before: i64 },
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
        let mut due = last_save + HEARTBEAT;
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
                let _ =
                    self.save(&self.registry.impatient(), |db| history::prune_log(db, self.run));
                self.registry.tidy();
                last_save = Instant::now();
                due = last_save + HEARTBEAT;
                // The sender may have died between storing its request and ringing.
                let _ = self.hear();
            }
            let broken = lock(&self.saving).broken;
            let mut book = journal.book();
            book.note_end(&self.job);
            if !book.unsaved.is_empty() && !broken {
                due = due.min((Instant::now() + FIRST_SAVE_AFTER).max(last_save + BETWEEN_SAVES));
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
            self.store(db, &unsaved)?;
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

    fn store(&self, db: &Connection, unsaved: &Unsaved) -> Result<()> {
        let run = self.run;
        if unsaved.end_lapsed && self.role == Role::Owner {
            db.execute("UPDATE log INDEXED BY log_of_ends SET message_id = NULL WHERE run = ? AND message_id IS NOT NULL", [run])?;
        }
        for entry in &unsaved.log {
            // The processes of one run hear of the same end, and the log needs it once.
            let sql = "SELECT 1 FROM log INDEXED BY log_of_ends WHERE run = ? AND message_id IS NOT NULL AND (? OR text = ?)";
            if entry.message_id.is_none()
                || value::<i64>(db, sql, params![run, self.role != Role::Owner, entry.text])?
                    .is_none()
            {
                log::append(db, run, entry)?;
            }
        }
        let steps_before =
            if let Role::Member { steps_before } = self.role { steps_before } else { 0 };
        for step in unsaved.steps.values() {
            db.prepare_cached("REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
                params![
                    run,
                    steps_before + step.position,
                    step.name,
                    step.state.as_str(),
                    step.rows,
                    step.sqlstate,
                    step.started_at.0,
                    step.finished_at.map(Moment::unix_millis)
                ],
            )?;
        }
        if !unsaved.info.is_empty() {
            let stored =
                rows(db, "SELECT info FROM runs WHERE id = ?", [run], |row| json(row, "info"))?;
            let mut info: serde_json::Map<_, _> = stored.into_iter().next().unwrap_or_default();
            info.extend(unsaved.info.clone());
            info.retain(|_, value| !value.is_null());
            db.execute(
                "UPDATE runs SET info = ? WHERE id = ?",
                params![serde_json::to_string(&info)?, run],
            )?;
        }
        if let Some((end, by)) = unsaved.end.as_ref().filter(|_| self.role == Role::Owner) {
            requests::note_end(
                db,
                run,
                end.mode.as_str(),
                end.reason.as_str(),
                by,
                end.note.as_deref(),
            )?;
        }
        let step = unsaved
            .steps
            .values()
            .max_by_key(|step| (step.started_at, step.state == super::State::Running))
            .map(|step| &step.name);
        let sqlstate = unsaved.sqlstate.as_ref().map(|state| state.as_str());
        db.execute(
            "UPDATE runs SET heartbeat_at = ?, row_count = row_count + ?, warnings = warnings + ?,
                             step = coalesce(?, step), sqlstate = coalesce(?, sqlstate) WHERE id = ?",
            params![Moment::now().0, unsaved.rows, unsaved.warnings, step, sqlstate, run],
        )?;
        Ok(())
    }

    /// Stops the thread and lets go of the run. No request reaches the job after this.
    pub(super) fn release(&self) {
        lock(&self.held).take();
        self.bell.take_down();
        if self.role == Role::Owner {
            let _ = std::fs::remove_dir_all(bell::folder(&self.registry.home, self.token));
        }
        self.bell.nudge();
        drop(lock(&self.hearing));
        Journal::of(&self.job).book().turn_page();
    }
}
