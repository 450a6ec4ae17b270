//! What the sqlite3 shell needs beyond the guard.
//!
//! It carries on after an error, and its dot commands do not even report one: `.dump`, `.clone` and
//! `.sha3sum` give a short result and succeed, `.import` reads on and fails row by row, and
//! `.backup`, `.restore` and `.shell` run no statement that a hook could refuse.

use std::sync::{Mutex, OnceLock};

use rusqlite::Connection;

use crate::end::sys::{Input, ProgramGate};
use crate::end::{exit, lock};
use crate::sqlite::raw::{Sql, Statement};

/// `None` in any other host.
static PROGRAMS: OnceLock<Option<ProgramGate>> = OnceLock::new();

/// Knows the shell by a function that it adds to its connections.
pub(in crate::sqlite) fn recognize(connection: &Connection) {
    let has_its_function = || -> rusqlite::Result<bool> {
        let mut functions = connection.prepare("PRAGMA function_list")?;
        let mut names = functions.query_map([], |row| row.get::<_, String>(0))?;
        Ok(names.any(|name| name.is_ok_and(|name| name == "shell_add_schema")))
    };
    if PROGRAMS.get().is_none() {
        let _ = PROGRAMS.set(has_its_function().unwrap_or(false).then(ProgramGate::install));
    }
}

/// Whether this process is the sqlite3 shell.
pub fn is_shell() -> bool {
    matches!(PROGRAMS.get(), Some(Some(_)))
}

/// The script goes on as if its work were done, perhaps to `.shell rm in.csv`, and then to succeed.
pub(super) fn note_stop() {
    if let Some(Some(programs)) = PROGRAMS.get() {
        programs.close();
        exit::forbid_success();
    }
}

pub(super) fn note_lifted() {
    if let Some(Some(programs)) = PROGRAMS.get() {
        programs.open();
    }
}

/// The only query of `.dump` whose failure every version marks, by ending the file with ROLLBACK.
pub(super) fn finishes_a_dump(sql: Sql<'_>) -> bool {
    const START: &str = "SELECT sql FROM sqlite_schema";
    is_shell() && sql.take(START.len()).eq(START.bytes())
}

/// The last refusal of a statement, and how far the shell had read each of its inputs by then.
struct Refusal {
    statement: usize,
    runs: i32,
    inputs: Vec<(Input, i64)>,
}

/// Ends the input of an `.import` whose rows are refused, which would otherwise use up the time for
/// the clean-up. The shell reads nothing else between two runs of one prepared statement.
pub(super) fn note_refusal(statement: Statement<'_>) {
    static LAST: Mutex<Option<Refusal>> = Mutex::new(None);
    let (mut last, runs, statement) = (lock(&LAST), statement.runs(), statement.address());
    let earlier = last.take().filter(|last| (last.statement, last.runs + 1) == (statement, runs));
    let mut inputs = match earlier {
        Some(earlier) => earlier.inputs,
        None if runs == 0 => return,
        None => Input::all().map(|input| (input, i64::MAX)).collect(),
    };
    for (input, progress) in &mut inputs {
        if std::mem::replace(progress, input.progress()) < *progress {
            input.cut_short();
        }
    }
    *last = Some(Refusal { statement, runs, inputs });
}
