//! Runs whose process is gone, though the database does not say so yet.

use std::time::Duration;

use rusqlite::Connection;

use super::alive::{Locks, Token};
use super::link::Role;
use super::store::rows;
use super::unsaved::{self, Outcome, Unsaved};
use super::{Registry, Result, State, bell};
use crate::end::Mode;
use crate::end::exit::ENDED;

/// A bell's folder is made a moment before its run is recorded.
const UNCLAIMED_FOR: Duration = Duration::from_secs(3600);

struct Gone {
    run: i64,
    lock: Token,
    notes: Vec<(Role, Unsaved)>,
    outcome: Outcome,
}

/// The runs that were found gone, for a reader that may be unable to record it.
pub(crate) struct Dead(Vec<Gone>);

impl Dead {
    /// A run changes its lock or finishes before it lets go, so one that still shows a lock that
    /// was free earlier is gone.
    pub(super) fn outcome(&self, lock: Token, state: State) -> Option<&Outcome> {
        let gone = self.0.iter().find(|gone| !state.is_final() && gone.lock == lock)?;
        Some(&gone.outcome)
    }

    /// The true state of a run that the database shows in `state`.
    pub(crate) fn state(&self, lock: Token, state: State) -> State {
        self.outcome(lock, state).map_or(state, |outcome| outcome.state)
    }
}

impl Registry {
    /// Call it before taking the snapshot that it is applied to.
    pub(crate) fn dead(&self) -> Result<Dead> {
        let gone = self.read(|db| self.gone(db, |_| true))?;
        // A note has more to say than the outcome, so it is worth a wait. A crash is not.
        if gone.iter().any(|gone| !gone.notes.is_empty()) {
            let _ = self.write(|db| self.reap(db));
        } else if !gone.is_empty() {
            let _ = self.impatient().write(|db| self.reap(db));
        }
        Ok(Dead(gone))
    }

    /// Records how they ended. The write lock keeps them from doing so meanwhile.
    pub(super) fn reap(&self, db: &Connection) -> Result<()> {
        self.reap_among(db, |_| true).map(drop)
    }

    /// The same for the runs with these locks, and whether there were any. The kernel takes time
    /// in proportion to all locks to test one, so a launch or a wait must not test them all.
    pub(super) fn reap_among(
        &self,
        db: &Connection,
        suspect: impl Fn(Token) -> bool,
    ) -> Result<bool> {
        let gone = self.gone(db, suspect)?;
        for Gone { run, notes, outcome, .. } in &gone {
            notes.iter().try_for_each(|(role, note)| note.store(db, *run, *role))?;
            if notes.iter().all(|(role, _)| *role != Role::Owner) {
                outcome.store(db, *run)?;
            }
        }
        if !gone.is_empty() {
            self.prune_some(db)?;
        }
        Ok(!gone.is_empty())
    }

    /// Removes the bells and notes of runs that are over.
    pub(super) fn sweep(&self, db: &Connection) -> Result<()> {
        let sql = "SELECT bell FROM runs WHERE finished_at IS NULL";
        let in_use = rows(db, sql, [], |row| Ok(bell::folder(&self.home, row.get(0)?)))?;
        for folder in std::fs::read_dir(self.home.join(bell::FOLDERS))?.flatten() {
            let age = folder.metadata().ok().and_then(|meta| meta.modified().ok()?.elapsed().ok());
            if age > Some(UNCLAIMED_FOR) && !in_use.contains(&folder.path()) {
                let _ = std::fs::remove_dir_all(folder.path());
            }
        }
        Ok(())
    }

    fn gone(&self, db: &Connection, suspect: impl Fn(Token) -> bool) -> Result<Vec<Gone>> {
        let sql = "SELECT id, lock, bell, heartbeat_at, end_mode IS ? FROM runs WHERE finished_at IS NULL";
        let runs: Vec<(i64, Token, Token, _, bool)> =
            rows(db, sql, [Mode::Immediate.as_str()], |row| row.try_into())?;
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        let locks = Locks::open(&self.home)?;
        let describe = |(run, lock, bell, at, told_to_exit)| {
            let notes = unsaved::notes(&bell::folder(&self.home, bell));
            let own = notes.last().filter(|(role, _)| *role == Role::Owner);
            let outcome = own.and_then(|(_, note)| note.outcome.clone()).unwrap_or_else(|| {
                let (state, exit_code) = if told_to_exit {
                    (State::Stopped, Some(ENDED))
                } else {
                    (State::Crashed, None)
                };
                let message = Some("the process went away without finishing the run".into());
                Outcome { state, exit_code, message, at }
            });
            Gone { run, lock, notes, outcome }
        };
        Ok(runs
            .into_iter()
            .filter(|run| suspect(run.1) && !locks.is_held(run.1))
            .map(describe)
            .collect())
    }
}
