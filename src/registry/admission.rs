//! Letting a run in: at its launch, after a wait, and after a suspension.

use std::time::Duration;

use rusqlite::{Connection, params};

use super::alive::{Held, Locks, Token};
use super::journal::Journal;
use super::link::{Link, Role};
use super::memory::Reservation;
use super::queue::{self, Entry, Turn};
use super::store::{extend, rows, value};
use super::waiting::Watch;
use super::{
    Error, Launch, Level, LogEntry, Moment, Registry, Result, State, log, memory, requests,
    subsystems,
};
use crate::end::{Reason, duration, lock};

/// Nothing announces that memory has come free, or that a broken registry is whole again.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Where a run stands after a look at the registry.
#[derive(Default)]
pub(super) struct Standing {
    /// `None` once it is admitted.
    pub waiting_for: Option<String>,
    watch: Vec<Token>,
    poll: bool,
    /// A run changes its lock with its state, which wakes whoever watches it.
    pub new_lock: Option<Held>,
}

impl Launch {
    /// Moves the run on as far as it may go.
    pub(super) fn advance(
        &self,
        registry: &Registry,
        db: &Connection,
        run: i64,
    ) -> Result<Standing> {
        let waiting = |why: String, watch, poll| Standing {
            waiting_for: Some(why),
            watch,
            poll,
            new_lock: None,
        };
        let (state, slot, mut standing) =
            if let Some(outage) = subsystems::outage(db, &self.subsystem)? {
                (
                    if self.persistent { State::Suspended } else { State::Waiting },
                    None,
                    waiting(outage, Vec::new(), false),
                )
            } else {
                let (turn, runs) = loop {
                    match self.turn(db, run)? {
                        (Turn::Wait { watch }, _)
                            if registry.reap_among(db, |lock| watch.contains(&lock))? => {}
                        settled => break settled,
                    }
                };
                match turn {
                    Turn::Wait { watch } => {
                        (State::Waiting, None, waiting(self.no_slot(db)?, watch, false))
                    }
                    Turn::Go { slot } => match self.reserve_memory(registry, db, &runs, run)? {
                        Some(why) => (State::Waiting, None, waiting(why, Vec::new(), true)),
                        None => (State::Running, Some(slot), Standing::default()),
                    },
                }
            };
        standing.new_lock =
            set_state(registry, db, run, state, slot, standing.waiting_for.as_deref())?;
        Ok(standing)
    }

    fn turn(&self, db: &Connection, run: i64) -> Result<(Turn, Vec<Entry>)> {
        let (runs, max_runs) = (queue::load(db)?, subsystems::max_runs(db, &self.subsystem)?);
        let me = runs.iter().find(|entry| entry.run == run);
        let me = me.ok_or_else(|| Error::NotFound(format!("run {run} is over")))?;
        Ok((queue::turn(&runs, me, max_runs), runs))
    }

    fn no_slot(&self, db: &Connection) -> Result<String> {
        Ok(subsystems::no_slot(&self.subsystem, subsystems::max_runs(db, &self.subsystem)?))
    }

    /// The run's standing, if it is queued as the registry says and has nothing to write. Most of a
    /// long queue is, and must leave the write lock to the few that can move.
    fn still_queued(&self, link: &Link, db: &Connection) -> Result<Option<Standing>> {
        let sql = "SELECT waiting_for FROM runs WHERE id = ? AND bell = ? AND state = 'waiting'";
        let waiting_for = value(db, sql, [link.run, link.token])?;
        if waiting_for != Some(self.no_slot(db)?)
            || subsystems::outage(db, &self.subsystem)?.is_some()
        {
            return Ok(None);
        }
        let locks = Locks::open(&link.registry.home)?;
        Ok(match self.turn(db, link.run)?.0 {
            Turn::Wait { watch } if watch.iter().all(|&lock| locks.is_held(lock)) => {
                Some(Standing { waiting_for, watch, ..Standing::default() })
            }
            _ => None,
        })
    }

    /// Takes the memory that the run needs, or says what it lacks.
    fn reserve_memory(
        &self,
        registry: &Registry,
        db: &Connection,
        runs: &[Entry],
        run: i64,
    ) -> Result<Option<String>> {
        let Some(needed) = self.needs_memory else { return Ok(None) };
        let (locks, stalled) = (Locks::open(&registry.home)?, queue::stalled(runs, run));
        let sql = "SELECT id, lock, memory FROM runs CROSS JOIN launches ON run = id
                   WHERE finished_at IS NULL AND slot IS NOT NULL AND memory IS NOT NULL";
        let reserved: Vec<Reservation> =
            rows(db, sql, [], |row| <(i64, Token, i64)>::try_from(row))?
                .into_iter()
                // A run that cannot go on until another is let in must not keep that one out.
                .filter(|&(other, lock, _)| {
                    other != run && !stalled.contains(&other) && locks.is_held(lock)
                })
                .map(|(_, lock, bytes)| Reservation {
                    pid: locks.holder(lock),
                    bytes: bytes.unsigned_abs(),
                })
                .collect();
        let lack = self.lacks_memory(&reserved);
        if lack.is_none() {
            let sql = "INSERT INTO launches (run, memory) VALUES (?1, ?2)
                       ON CONFLICT (run) DO UPDATE SET memory = max(coalesce(memory, 0), ?2)";
            db.execute(sql, [run, needed.try_into().unwrap_or(i64::MAX)])?;
        }
        Ok(lack)
    }

    fn lacks_memory(&self, reserved: &[Reservation]) -> Option<String> {
        let needed = self.needs_memory?;
        let others = if reserved.is_empty() { "" } else { " that no other run has reserved" };
        (memory::measure(reserved)?.free < needed)
            .then(|| format!("{} MiB of free memory{others}", needed >> 20))
    }

    /// The admission of a process that has joined a run, whose slot it shares.
    pub(super) fn await_memory(&self, link: &Link, on_wait: &mut dyn FnMut(&str)) -> Result<()> {
        let lack = || {
            self.needs_memory?;
            let reserved = link.save(&link.registry, |db| {
                extend(db)?;
                self.reserve_memory(&link.registry, db, &queue::load(db)?, link.run)
            });
            link.registry.tidy();
            reserved.unwrap_or_else(|_| self.lacks_memory(&[]))
        };
        let mut why = lack().inspect(|why| on_wait(why));
        while why.is_some() {
            if link.job.wait_timeout(LOOK_AGAIN).is_some() {
                return Err(Error::Ended);
            }
            why = lack();
        }
        Ok(())
    }

    pub(super) fn check_memory(&self) -> Result<()> {
        match self.needs_memory.map(|needed| (needed, memory::measure(&[]))) {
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
        if let Ok(Some(standing)) = link.registry.read(|db| self.still_queued(link, db)) {
            return standing;
        }
        let heard = lock(&link.hearing).heard;
        let looked = link.save(&link.registry, |db| {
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
