//! Letting a run in: at its launch, after a wait, and after a suspension.

use std::sync::Mutex;
use std::time::Duration;

use rusqlite::{Connection, params};

use super::alive::{Held, Locks, Token, random};
use super::bell::{self, Bell};
use super::journal::Journal;
use super::link::{Link, Role};
use super::queue::{self, Entry, Turn};
use super::record::select;
use super::store::{rows, value};
use super::waiting::Watch;
use super::{
    Error, Launch, Level, LogEntry, Moment, Registry, Result, RunRecord, State, log, memory,
    requests, subsystems,
};
use crate::end::{Job, Reason, duration, lock};

/// Nothing announces that memory has come free, or that a broken registry is whole again.
pub(super) const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Where a run stands after a look at the registry.
#[derive(Default)]
pub(super) struct Standing {
    /// `None` once it is admitted.
    pub waiting_for: Option<String>,
    watch: Vec<Token>,
    poll: bool,
    /// A run changes its lock with its state, which wakes whoever watches it.
    new_lock: Option<Held>,
}

impl Launch {
    /// Records the run, and admits it if it need not wait.
    pub(super) fn register(&self, registry: &Registry, job: &Job) -> Result<(Link, Standing)> {
        self.check_memory()?;
        registry.create_home()?;
        let (held, token) = (Locks::open(&registry.home)?.hold()?, random());
        // The bell comes first, so that no request can find the run without one.
        let recorded =
            Bell::hang(&registry.home, token, true).map_err(Error::from).and_then(|bell| {
                let (run, standing) =
                    registry.write(|db| self.insert(registry, db, held.token, token))??;
                Ok((bell, run, standing))
            });
        let (bell, run, mut standing) = recorded.inspect_err(|_| {
            let _ = std::fs::remove_dir_all(bell::folder(&registry.home, token));
        })?;
        let link = self.link(registry, job, run, Role::Owner, bell, token);
        *lock(&link.held) = Some(standing.new_lock.take().unwrap_or(held));
        Ok((link, standing))
    }

    pub(super) fn join(&self, registry: &Registry, job: &Job, run: &RunRecord) -> Result<Link> {
        let steps_before = registry
            .read(|db| value(db, "SELECT max(position) FROM steps WHERE run = ?", [run.run]))?;
        let role = Role::Member { steps_before: steps_before.unwrap_or(0) };
        let link = self.link(
            registry,
            job,
            run.run,
            role,
            Bell::hang(&registry.home, run.bell, false)?,
            run.bell,
        );
        lock(&link.hearing).heard = registry.read(|db| requests::lapsed(db, run.run))?;
        Ok(link)
    }

    fn link(
        &self,
        registry: &Registry,
        job: &Job,
        run: i64,
        role: Role,
        bell: Bell,
        token: Token,
    ) -> Link {
        Link {
            registry: registry.clone(),
            job: job.clone(),
            run,
            name: self.name.clone(),
            role,
            bell,
            token,
            held: Mutex::default(),
            alarm: Default::default(),
            saving: Mutex::default(),
            hearing: Mutex::default(),
            finishing: Mutex::default(),
            closed: false.into(),
            pid: std::process::id(),
        }
    }

    /// Why this launch may not become a run.
    pub(super) fn refusal(
        &self,
        db: &Connection,
        alive: impl Fn(&RunRecord) -> bool,
    ) -> Result<Option<Error>> {
        let clause = "WHERE finished_at IS NULL AND +name = ?1 AND (database IS NULL OR ?2 IS NULL OR database = ?2)";
        if let Some(twin) =
            select(db, clause, params![self.name, self.database])?.into_iter().find(alive)
        {
            return Ok(Some(Error::AlreadyRunning {
                name: twin.name,
                run: twin.run,
                pid: twin.pid,
            }));
        }
        Ok(subsystems::outage(db, &self.subsystem)?
            .filter(|_| !self.persistent)
            .map(Error::SubsystemEnded))
    }

    /// A refusal is the inner error, since it is committed too.
    fn insert(
        &self,
        registry: &Registry,
        db: &Connection,
        lock: Token,
        bell: Token,
    ) -> Result<Result<(i64, Standing)>> {
        registry.reap(db)?;
        let counts_at = self.counts_at();
        if let Some(refusal) = self.refusal(db, |_| true)? {
            let ended = subsystems::outage(db, &self.subsystem)?.is_some();
            note_refusal(
                db,
                &self.name,
                counts_at,
                if ended { "subsystem_ended" } else { "still_running" },
            )?;
            return Ok(Err(refusal));
        }
        db.execute(
            "INSERT INTO runs (name, key, database, subsystem, state, parent, lock, bell, pid, params, counts_at,
                               created_at, heartbeat_at)
             VALUES (?1, ?2, ?3, ?4, 'waiting', (SELECT id FROM runs WHERE id = ?5 AND bell = ?6), ?7, ?8, ?9, ?10, ?11, ?12, ?12)",
            params![
                self.name, self.key, self.database, self.subsystem, self.parent.map(|(run, _)| run), self.parent.map(|(_, bell)| bell),
                lock, bell, std::process::id(), self.params_to_record()?, counts_at.0, self.launched_at.0
            ],
        )?;
        let run = db.last_insert_rowid();
        Ok(Ok((run, self.advance(registry, db, run)?)))
    }

    /// Moves the run on as far as it may go.
    fn advance(&self, registry: &Registry, db: &Connection, run: i64) -> Result<Standing> {
        let waiting = |why: String, watch, poll| Standing {
            waiting_for: Some(why),
            watch,
            poll,
            new_lock: None,
        };
        let (state, slot, mut standing) = if let Some(outage) =
            subsystems::outage(db, &self.subsystem)?
        {
            (
                if self.persistent { State::Suspended } else { State::Waiting },
                None,
                waiting(outage, Vec::new(), false),
            )
        } else {
            match (self.turn(db, run)?, self.lacks_memory()) {
                ((Turn::Wait { watch }, most), _) => {
                    let why = format!(
                        "a slot in subsystem {:?}, which takes {most} at once",
                        self.subsystem
                    );
                    (State::Waiting, None, waiting(why, watch, false))
                }
                (_, Some(why)) => (State::Waiting, None, waiting(why, Vec::new(), true)),
                ((Turn::Go { slot }, _), None) => (State::Running, Some(slot), Standing::default()),
            }
        };
        standing.new_lock =
            set_state(registry, db, run, state, slot, standing.waiting_for.as_deref())?;
        Ok(standing)
    }

    fn turn(&self, db: &Connection, run: i64) -> Result<(Turn, u32)> {
        let max_runs = subsystems::max_runs(db, &self.subsystem)?;
        let sql = "SELECT id, subsystem, parent, slot, state, lock FROM runs WHERE finished_at IS NULL ORDER BY id";
        let mut runs = rows(db, sql, [], |row| {
            let waiting = row.get::<_, State>(4)? == State::Waiting;
            Ok(Entry {
                run: row.get(0)?,
                subsystem: row.get(1)?,
                parent: row.get(2)?,
                slot: row.get(3)?,
                waiting,
                lock: row.get(5)?,
            })
        })?;
        // A run between two others may be over, and the first still be waiting for the last.
        let unfinished: Vec<i64> = runs.iter().map(|entry| entry.run).collect();
        for entry in &mut runs {
            while let Some(over) =
                entry.parent.filter(|parent| unfinished.binary_search(parent).is_err())
            {
                entry.parent =
                    value(db, "SELECT parent FROM runs WHERE id = ? AND parent < id", [over])?;
            }
        }
        let me = runs
            .iter()
            .find(|entry| entry.run == run)
            .ok_or_else(|| Error::NotFound(format!("run {run} is over")))?;
        Ok((queue::turn(&runs, me, max_runs), max_runs.unwrap_or(u32::MAX)))
    }

    pub(super) fn lacks_memory(&self) -> Option<String> {
        let needed = self.needs_memory?;
        (memory::measure()?.free < needed).then(|| format!("{} MiB of free memory", needed >> 20))
    }

    pub(super) fn check_memory(&self) -> Result<()> {
        match self.needs_memory.map(|needed| (needed, memory::measure())) {
            Some((_, None)) => {
                Err(Error::Invalid("this system does not say how much memory is free".into()))
            }
            Some((needed, Some(memory))) if needed > memory.total => Err(Error::Invalid(format!(
                "the run needs {} MiB of memory, and there are only {} MiB in all",
                needed >> 20,
                memory.total >> 20
            ))),
            _ => Ok(()),
        }
    }

    /// Blocks until the run is admitted, and tells `on_wait` each new reason why it is not.
    pub(super) fn await_turn(
        &self,
        link: &Link,
        first: Option<Standing>,
        on_wait: &mut dyn FnMut(&str),
    ) -> Result<()> {
        let (watch, _subscription) = (Watch::new(&link.alarm), link.alarm.ring_on_end(&link.job));
        let (mut next, mut told) = (first, None);
        loop {
            let standing = match next.take() {
                Some(standing) => standing,
                None if link.job.is_ending() => return Err(Error::Ended),
                None => self.look_again(link),
            };
            let Some(why) = standing.waiting_for else { return Ok(()) };
            if told.as_ref() != Some(&why) && !link.job.is_ending() {
                on_wait(told.insert(why));
            }
            let watching =
                standing.watch.iter().all(|&token| watch.add(&link.registry, token).is_ok());
            link.alarm.wait(if standing.poll || !watching {
                LOOK_AGAIN
            } else {
                duration::LONGEST
            });
        }
    }

    fn look_again(&self, link: &Link) -> Standing {
        let heard = lock(&link.hearing).heard;
        let looked = link.save(&link.registry, |db| {
            link.registry.reap(db)?;
            let asked_to_end = !requests::unheard(db, link.run, heard)?.is_empty();
            if asked_to_end {
                Ok(None)
            } else {
                self.advance(&link.registry, db, link.run).map(Some)
            }
        });
        let held_up =
            |why: String| Standing { waiting_for: Some(why), poll: true, ..Standing::default() };
        match looked {
            Ok(Some(mut standing)) => {
                link.take_lock(standing.new_lock.take());
                link.registry.tidy();
                standing
            }
            Ok(None) => link
                .hear()
                .map_or_else(|error| held_up(error.to_string()), |()| held_up("its end".into())),
            // A registry that was deleted holds nobody back.
            Err(Error::NotFound(_)) => Standing::default(),
            Err(error) => held_up(error.to_string()),
        }
    }
}

impl Link {
    fn take_lock(&self, new_lock: Option<Held>) {
        if new_lock.is_some() {
            *lock(&self.held) = new_lock;
        }
    }

    /// Forgets an end that was meant for the subsystem. False if the end is this run's own.
    pub(super) fn outlast_end(&self) -> bool {
        let hearing = lock(&self.hearing);
        let Some(end) = self.job.end() else { return true };
        Journal::of(&self.job).note_end(&self.job);
        let of_subsystem = matches!(end.reason, Reason::Subsystem | Reason::System);
        self.role == Role::Owner && of_subsystem && !hearing.for_good && self.job.reset()
    }

    /// Gives up the slot. Without a `why`, the cause is the subsystem's outage.
    pub(super) fn suspend(&self, subsystem: &str, why: Option<&str>) -> Result<()> {
        if self.role != Role::Owner {
            return Ok(());
        }
        let _ = std::fs::remove_file(self.folder().join(super::link::MEMBER_STOPPED));
        let heard = lock(&self.hearing).heard;
        self.take_lock(self.save(&self.registry, |db| {
            requests::lapse(db, self.run, heard)?;
            let outage = subsystems::outage(db, subsystem)?
                .unwrap_or_else(|| "its subsystem was ended".into());
            set_state(
                &self.registry,
                db,
                self.run,
                State::Suspended,
                None,
                Some(why.unwrap_or(&outage)),
            )
        })?);
        Ok(())
    }
}

/// Records and logs a change, and returns the run's new lock if its state is another.
fn set_state(
    registry: &Registry,
    db: &Connection,
    run: i64,
    state: State,
    slot: Option<i64>,
    why: Option<&str>,
) -> Result<Option<Held>> {
    let sql = "SELECT state, waiting_for, started_at IS NOT NULL FROM runs WHERE id = ?";
    let before: Vec<(State, Option<String>, bool)> = rows(db, sql, [run], |row| row.try_into())?;
    let Some((was, was_for, started)) =
        before.first().filter(|(was, was_for, _)| (*was, was_for.as_deref()) != (state, why))
    else {
        return Ok(None);
    };
    let new_lock = (*was != state && (was_for.is_some() || *started))
        .then(|| Locks::open(&registry.home)?.hold())
        .transpose()?;
    db.execute(
        "UPDATE runs SET state = ?, slot = ?, waiting_for = ?, lock = coalesce(?, lock) WHERE id = ?",
        params![state.as_str(), slot, why, new_lock.as_ref().map(|held| held.token), run],
    )?;
    let text = match why {
        Some(why) if state == State::Suspended => format!("suspended: {why}"),
        Some(why) => format!("waiting for {why}"),
        None => {
            let sql = "UPDATE runs SET started_at = coalesce(started_at, ?), end_mode = NULL, end_reason = NULL,
                       ended_by = NULL, end_note = NULL, sqlstate = NULL WHERE id = ?";
            db.execute(sql, params![Moment::now().0, run])?;
            if *started { "resumed" } else { "started" }.into()
        }
    };
    log::append(db, run, &LogEntry::new(Level::Info, &text))?;
    Ok(new_lock)
}

pub(super) fn note_refusal(
    db: &Connection,
    name: &str,
    counts_at: Moment,
    cause: &str,
) -> Result<()> {
    db.execute("REPLACE INTO refusals VALUES (?, ?, ?)", params![name, counts_at.0, cause])?;
    Ok(())
}
