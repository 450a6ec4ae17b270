//! Whose turn it is. Once they are loaded, this is plain logic over the list of unfinished runs.
//!
//! Runs take a subsystem's slots in the order of their numbers. The exception is a run that the
//! holder of a slot is waiting for, such as its child: it works inside that slot, since the two
//! would otherwise wait for each other for ever.

use std::collections::BTreeSet;

use rusqlite::Connection;

use super::alive::Token;
use super::store::{rows, value};
use super::{Result, State};

/// An unfinished run.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub run: i64,
    pub subsystem: String,
    /// The runs that wait for it: its parent unless it is detached, and any that say so.
    pub waiters: BTreeSet<i64>,
    /// The slot that it is in, named by the run that first took it.
    pub slot: Option<i64>,
    pub waiting: bool,
    pub lock: Token,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Go {
        slot: i64,
    },
    /// Nothing changes for it until one of these locks is released.
    Wait {
        watch: Vec<Token>,
    },
}

/// The unfinished runs, in the order of their numbers.
pub(super) fn load(db: &Connection) -> Result<Vec<Entry>> {
    const PARENT: &str = "(SELECT parent WHERE parent < id AND NOT EXISTS (SELECT 1 FROM launches WHERE run = id AND detached))";
    let sql = format!(
        "SELECT id, subsystem, {PARENT}, slot, state, lock FROM runs WHERE finished_at IS NULL ORDER BY id"
    );
    let mut runs = rows(db, &sql, [], |row| {
        Ok(Entry {
            run: row.get(0)?,
            subsystem: row.get(1)?,
            waiters: row.get::<_, Option<i64>>(2)?.into_iter().collect(),
            slot: row.get(3)?,
            waiting: row.get::<_, State>(4)? == State::Waiting,
            lock: row.get(5)?,
        })
    })?;
    // A run between two others may be over, and the first still be waiting for the last.
    for index in 0..runs.len() {
        let mut parent = runs[index].waiters.pop_first();
        while let Some(over) = parent.filter(|&parent| place(&runs, parent).is_none()) {
            parent = value(db, &format!("SELECT {PARENT} FROM runs WHERE id = ?"), [over])?;
        }
        runs[index].waiters.extend(parent);
    }
    for (run, waiter) in rows(db, "SELECT run, waiter FROM waits", [], |row| row.try_into())? {
        if let Some((index, _)) = place(&runs, run).zip(place(&runs, waiter)) {
            runs[index].waiters.insert(waiter);
        }
    }
    Ok(runs)
}

fn place(runs: &[Entry], run: i64) -> Option<usize> {
    runs.binary_search_by_key(&run, |entry| entry.run).ok()
}

/// `runs` is in the order of run numbers, and has `me` in it.
pub(super) fn turn(runs: &[Entry], me: &Entry, max_runs: Option<u32>) -> Turn {
    let Some(max_runs) = max_runs else { return Turn::Go { slot: fresh_slot(runs, me) } };
    let holders = || holders(runs, &me.subsystem);
    let slots: BTreeSet<i64> = holders().filter_map(|run| run.slot).collect();
    let ahead = || {
        runs.iter().filter(|run| run.waiting && run.subsystem == me.subsystem && run.run < me.run)
    };
    if slots.len() + ahead().count() < max_runs as usize {
        return Turn::Go { slot: fresh_slot(runs, me) };
    }
    if let Some(sibling) = ahead().rfind(|run| run.waiters == me.waiters) {
        return Turn::Wait { watch: vec![sibling.lock] };
    }
    let stuck = waiting_for(runs, me);
    let idle =
        |slot: &i64| holders().all(|run| run.slot != Some(*slot) || stuck.contains(&run.run));
    match slots.into_iter().find(idle) {
        Some(slot) => Turn::Go { slot },
        None => {
            Turn::Wait { watch: holders().chain(ahead().next_back()).map(|run| run.lock).collect() }
        }
    }
}

/// A slot is named after its run, unless a borrower still has that name from before a suspension.
fn fresh_slot(runs: &[Entry], me: &Entry) -> i64 {
    if runs.iter().any(|run| run.slot == Some(me.run)) { -me.lock } else { me.run }
}

fn holders<'a>(runs: &'a [Entry], subsystem: &'a str) -> impl Iterator<Item = &'a Entry> {
    runs.iter().filter(move |run| run.slot.is_some() && run.subsystem == subsystem)
}

/// Adds the runs that wait for `entry`, directly or through others.
fn add_waiters(runs: &[Entry], entry: &Entry, found: &mut BTreeSet<i64>) {
    let mut next = vec![entry];
    while let Some(entry) = next.pop() {
        let new = entry.waiters.iter().filter(|&&waiter| found.insert(waiter));
        next.extend(new.filter_map(|&waiter| Some(&runs[place(runs, waiter)?])));
    }
}

/// The runs that wait for run `me`, or for any other that has yet to be let in.
pub(super) fn stalled(runs: &[Entry], me: i64) -> BTreeSet<i64> {
    let mut found = BTreeSet::new();
    for queued in runs.iter().filter(|run| run.waiting || run.run == me) {
        add_waiters(runs, queued, &mut found);
    }
    found
}

/// The runs that cannot finish before `me`: those that wait for it, or for any run that is queued
/// behind nothing but such runs.
fn waiting_for(runs: &[Entry], me: &Entry) -> BTreeSet<i64> {
    let mut stuck = BTreeSet::new();
    add_waiters(runs, me, &mut stuck);
    loop {
        let known = stuck.len();
        for queued in runs.iter().filter(|run| run.waiting && !run.waiters.is_empty()) {
            let mut holders = holders(runs, &queued.subsystem).peekable();
            if holders.peek().is_some() && holders.all(|run| stuck.contains(&run.run)) {
                add_waiters(runs, queued, &mut stuck);
            }
        }
        if stuck.len() == known {
            return stuck;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(run: i64, subsystem: &str, parent: Option<i64>, slot: Option<i64>) -> Entry {
        Entry {
            run,
            subsystem: subsystem.into(),
            waiters: parent.into_iter().collect(),
            slot,
            waiting: slot.is_none(),
            lock: run * 100,
        }
    }

    fn last_turn(runs: &[Entry], max_runs: u32) -> Turn {
        turn(runs, runs.last().unwrap(), Some(max_runs))
    }

    #[test]
    fn a_free_slot_goes_to_the_earliest_waiter() {
        let runs = [entry(1, "x", None, None), entry(2, "x", None, None)];
        assert_eq!(turn(&runs, &runs[0], Some(1)), Turn::Go { slot: 1 });
        assert_eq!(last_turn(&runs, 1), Turn::Wait { watch: vec![100] });
        assert_eq!(last_turn(&runs, 2), Turn::Go { slot: 2 });
    }

    #[test]
    fn a_slot_is_lent_to_one_child_at_a_time() {
        let mut runs = vec![
            entry(1, "x", None, Some(1)),
            entry(2, "x", None, None),
            entry(3, "x", Some(1), None),
        ];
        assert_eq!(last_turn(&runs, 1), Turn::Go { slot: 1 });
        runs[2] = entry(3, "x", Some(1), Some(1));
        runs.push(entry(4, "x", Some(1), None));
        assert_eq!(last_turn(&runs, 1), Turn::Wait { watch: vec![100, 300, 200] });
    }

    #[test]
    fn a_grandchild_comes_back_through_another_subsystem() {
        let runs = [
            entry(1, "x", None, Some(1)),
            entry(2, "y", Some(1), Some(2)),
            entry(3, "x", Some(2), None),
        ];
        assert_eq!(last_turn(&runs, 1), Turn::Go { slot: 1 });
    }

    #[test]
    fn runs_that_wait_for_each_other_are_no_endless_loop() {
        let runs = [entry(1, "x", Some(2), Some(1)), entry(2, "x", Some(1), None)];
        assert_eq!(last_turn(&runs, 1), Turn::Go { slot: 1 });
    }

    #[test]
    fn two_parents_that_cross_subsystems_do_not_deadlock() {
        let mut runs = vec![
            entry(1, "x", None, Some(1)),
            entry(2, "y", None, Some(2)),
            entry(3, "y", Some(1), None),
        ];
        assert_eq!(last_turn(&runs, 1), Turn::Wait { watch: vec![200] });
        runs.push(entry(4, "x", Some(2), None));
        assert_eq!(last_turn(&runs, 1), Turn::Go { slot: 1 });
    }
}
