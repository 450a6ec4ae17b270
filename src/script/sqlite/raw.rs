//! The few calls that rusqlite lacks: values as SQLite itself prints them, and binding with no copy.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::DropGuard;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use rusqlite::functions::Context;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ffi};

use crate::script::console::Cell;

/// Spares every allocation a global lock. It must come before any other use of SQLite.
pub(crate) fn configure_library() {
    // SAFETY: the command calls this first, on its only thread. Later it would be refused.
    unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0 as c_int) };
}

pub(super) fn is_complete(sql: &str) -> bool {
    // SAFETY: the string is NUL-terminated and outlives the call.
    CString::new(sql).is_ok_and(|sql| unsafe { ffi::sqlite3_complete(sql.as_ptr()) } != 0)
}

pub(super) fn set_last_insert_rowid(connection: &Connection, rowid: i64) {
    // SAFETY: the handle is open for as long as the borrow.
    unsafe { ffi::sqlite3_set_last_insert_rowid(connection.handle(), rowid) }
}

/// `changes()` and `total_changes()` as SQLite counts them.
pub(super) fn changes(context: &Context<'_>) -> rusqlite::Result<(u64, u64)> {
    // SAFETY: the reference stays on this thread, inside the call.
    let connection = unsafe { context.get_connection() }?;
    Ok((connection.changes(), connection.total_changes()))
}

/// SQL's own `load_extension()` stays off, as it was.
pub(super) fn load_extension(
    connection: &Connection,
    file: &str,
    entry: Option<&str>,
) -> rusqlite::Result<()> {
    // SAFETY: the script asked for this code to run, and no other SQL runs while loading is on.
    unsafe {
        let _enabled = rusqlite::LoadExtensionGuard::new(connection)?;
        connection.load_extension(file, entry)
    }
}

pub(super) struct Prepared {
    statement: NonNull<ffi::sqlite3_stmt>,
    connection: Rc<Connection>,
}

impl Prepared {
    /// `sql` is one statement.
    pub fn new(connection: &Rc<Connection>, sql: &str) -> rusqlite::Result<Self> {
        let length = c_int::try_from(sql.len()).unwrap_or(c_int::MAX);
        let (mut statement, mut tail) = (ptr::null_mut(), ptr::null());
        // SAFETY: SQLite reads at most `length` bytes of `sql`.
        let code = unsafe {
            ffi::sqlite3_prepare_v2(
                connection.handle(),
                sql.as_ptr().cast(),
                length,
                &mut statement,
                &mut tail,
            )
        };
        let prepared = NonNull::new(statement)
            .map(|statement| Self { statement, connection: connection.clone() });
        let prepared = prepared.ok_or_else(|| last_error(connection, code))?;
        if tail.addr() < sql.as_ptr().addr() + sql.trim_end().len() {
            return Err(rusqlite::Error::MultipleStatement);
        }
        Ok(prepared)
    }

    pub fn is_in_transaction(&self) -> bool {
        !self.connection.is_autocommit()
    }

    pub fn column_names(&self) -> Vec<String> {
        let statement = self.statement.as_ptr();
        // SAFETY: the statement is live, the index is in range, and the name is copied at once.
        unsafe {
            (0..ffi::sqlite3_column_count(statement))
                .map(|at| copy(ffi::sqlite3_column_name(statement, at)))
                .collect()
        }
    }

    /// With their `:`, `@` or `$`.
    pub fn parameter_names(&self) -> Vec<String> {
        let statement = self.statement.as_ptr();
        // SAFETY: as for the columns.
        unsafe {
            let count = ffi::sqlite3_bind_parameter_count(statement);
            (1..=count).map(|at| copy(ffi::sqlite3_bind_parameter_name(statement, at))).collect()
        }
    }

    /// Runs the statement to its end with these values, handing each row to `each`.
    pub fn run<'v, E: From<rusqlite::Error>>(
        &mut self,
        values: impl IntoIterator<Item = ValueRef<'v>>,
        mut each: impl FnMut(&[Cell<'_>]) -> Result<(), E>,
    ) -> Result<(), E> {
        // However the run ends, SQLite must be left with no pointer into the values.
        let bound = DropGuard::new(self.statement.as_ptr(), |statement| {
            // SAFETY: the statement outlives this call.
            unsafe {
                ffi::sqlite3_reset(statement);
                ffi::sqlite3_clear_bindings(statement);
            }
        });
        for (at, value) in (1..).zip(values) {
            // SAFETY: the values outlive this call, and `bound` lets go of them before it returns.
            match unsafe { bind(*bound, at, value) } {
                ffi::SQLITE_OK => {}
                code => return Err(last_error(&self.connection, code).into()),
            }
        }
        let mut cells = Vec::new();
        loop {
            cells.clear();
            // SAFETY: the cells are read only while the statement stands on their row.
            match unsafe { ffi::sqlite3_step(*bound) } {
                ffi::SQLITE_ROW => {
                    // SAFETY: as above, and each index is in range.
                    unsafe {
                        cells
                            .extend((0..ffi::sqlite3_data_count(*bound)).map(|at| cell(*bound, at)))
                    };
                    each(&cells)?;
                }
                ffi::SQLITE_DONE => return Ok(()),
                code => return Err(last_error(&self.connection, code).into()),
            }
        }
    }

    /// As [`run`](Self::run), for a statement whose rows are of no interest.
    pub fn execute<'v>(
        &mut self,
        values: impl IntoIterator<Item = ValueRef<'v>>,
    ) -> rusqlite::Result<()> {
        self.run(values, |_| Ok(()))
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // SAFETY: this is the statement's only owner, and it keeps the connection open.
        unsafe { ffi::sqlite3_finalize(self.statement.as_ptr()) };
    }
}

/// # Safety
/// The statement is live, and `value` outlives the binding.
#[inline]
unsafe fn bind(statement: *mut ffi::sqlite3_stmt, at: c_int, value: ValueRef<'_>) -> c_int {
    let (kept, utf8) = (ffi::SQLITE_STATIC(), ffi::SQLITE_UTF8 as u8);
    // SAFETY: by the caller's promise; the lengths are those of the slices.
    unsafe {
        match value {
            ValueRef::Null => ffi::sqlite3_bind_null(statement, at),
            ValueRef::Integer(number) => ffi::sqlite3_bind_int64(statement, at, number),
            ValueRef::Real(number) => ffi::sqlite3_bind_double(statement, at, number),
            ValueRef::Text([]) => {
                ffi::sqlite3_bind_text64(statement, at, c"".as_ptr(), 0, kept, utf8)
            }
            ValueRef::Text(text) => ffi::sqlite3_bind_text64(
                statement,
                at,
                text.as_ptr().cast(),
                text.len() as u64,
                kept,
                utf8,
            ),
            ValueRef::Blob(blob) => ffi::sqlite3_bind_blob64(
                statement,
                at,
                blob.as_ptr().cast(),
                blob.len() as u64,
                kept,
            ),
        }
    }
}

/// # Safety
/// The statement stands on a row that has column `at`, and stays there while the cell is in use.
unsafe fn cell<'a>(statement: *mut ffi::sqlite3_stmt, at: c_int) -> Cell<'a> {
    // SAFETY: by the caller's promise; the length is asked for after the conversion.
    unsafe {
        let bytes = |start: *const u8| match start.is_null() {
            true => &[][..],
            false => {
                std::slice::from_raw_parts(start, ffi::sqlite3_column_bytes(statement, at) as usize)
            }
        };
        match ffi::sqlite3_column_type(statement, at) {
            ffi::SQLITE_NULL => Cell::Null,
            ffi::SQLITE_BLOB => Cell::Blob(bytes(ffi::sqlite3_column_blob(statement, at).cast())),
            ffi::SQLITE_TEXT => Cell::Text(bytes(ffi::sqlite3_column_text(statement, at))),
            _ => Cell::Number(bytes(ffi::sqlite3_column_text(statement, at))),
        }
    }
}

/// # Safety
/// `text` is null or NUL-terminated.
unsafe fn copy(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: by the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

fn last_error(connection: &Connection, code: c_int) -> rusqlite::Error {
    // SAFETY: the handle is open, and the message is copied at once.
    let message = unsafe { copy(ffi::sqlite3_errmsg(connection.handle())) };
    // Text with no statement in it gives no statement, and no error code either.
    rusqlite::Error::SqliteFailure(ffi::Error::new(code.max(ffi::SQLITE_ERROR)), Some(message))
}

/// Whether SQLite's last error was a fault of the statement, as opposed to a full disk, say.
pub(super) fn blames_statement(connection: &Connection) -> bool {
    // SAFETY: the handle is open for as long as the borrow.
    let code = unsafe { ffi::sqlite3_errcode(connection.handle()) };
    matches!(code & 0xff, ffi::SQLITE_ERROR | ffi::SQLITE_CONSTRAINT | ffi::SQLITE_MISMATCH)
}
