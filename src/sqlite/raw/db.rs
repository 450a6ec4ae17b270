//! A connection and its statements, as its own thread sees them.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::null_mut;

use rusqlite::{Connection, ffi};

/// An open connection that no other thread is using.
#[derive(Clone, Copy)]
pub(in crate::sqlite) struct Db<'a>(
    pub(super) *mut ffi::sqlite3,
    pub(super) PhantomData<&'a Connection>,
);

impl<'a> Db<'a> {
    pub fn of(connection: &'a Connection) -> Self {
        // SAFETY: the borrow keeps the connection open and on this thread.
        Self(unsafe { connection.handle() }, PhantomData)
    }

    pub fn address(self) -> usize {
        self.0.addr()
    }

    #[inline]
    pub fn in_transaction(self) -> bool {
        // SAFETY: the connection is open and ours.
        unsafe { ffi::sqlite3_get_autocommit(self.0) == 0 }
    }

    pub fn has_written(self) -> bool {
        // SAFETY: as above; a null schema means all of them.
        unsafe { ffi::sqlite3_txn_state(self.0, std::ptr::null()) == ffi::SQLITE_TXN_WRITE }
    }

    /// Fails every statement until none is open any more.
    pub fn interrupt(self) {
        // SAFETY: the connection is open.
        unsafe { ffi::sqlite3_interrupt(self.0) }
    }

    pub fn roll_back(self) {
        // SAFETY: the connection is open and ours, and a ROLLBACK may run beside open statements.
        unsafe { ffi::sqlite3_exec(self.0, c"ROLLBACK".as_ptr(), None, null_mut(), null_mut()) };
    }

    pub fn total_changes(self) -> c_int {
        // SAFETY: the connection is open and ours.
        unsafe { ffi::sqlite3_total_changes(self.0) }
    }

    /// The memory of what SQLite has read of the schemas.
    pub fn schema_bytes(self) -> c_int {
        let (mut bytes, mut peak) = (0, 0);
        // SAFETY: the connection is open and ours, and this only measures.
        unsafe {
            ffi::sqlite3_db_status(
                self.0,
                ffi::SQLITE_DBSTATUS_SCHEMA_USED,
                &mut bytes,
                &mut peak,
                0,
            )
        };
        bytes
    }

    pub fn statements(self) -> impl Iterator<Item = Statement<'a>> {
        // SAFETY: nothing finalizes a statement while the guard looks at them.
        let after = move |last| unsafe {
            Some(ffi::sqlite3_next_stmt(self.0, last)).filter(|next| !next.is_null())
        };
        std::iter::successors(after(null_mut()), move |&last| after(last))
            .map(|statement| Statement(statement, PhantomData))
    }

    /// The statements that have started and not yet halted.
    pub fn open_statements(self) -> impl Iterator<Item = Statement<'a>> {
        self.statements().filter(|statement| statement.is_open())
    }
}

#[derive(Clone, Copy)]
pub(in crate::sqlite) struct Statement<'a>(
    pub(super) *mut ffi::sqlite3_stmt,
    pub(super) PhantomData<&'a Connection>,
);

impl<'a> Statement<'a> {
    #[inline]
    pub fn address(self) -> usize {
        self.0.addr()
    }

    pub fn writes(self) -> bool {
        // SAFETY: the statement is alive for as long as this value.
        unsafe { ffi::sqlite3_stmt_readonly(self.0) == 0 }
    }

    pub fn is_open(self) -> bool {
        // SAFETY: as above.
        unsafe { ffi::sqlite3_stmt_busy(self.0) != 0 }
    }

    /// Whether its first step is under way, halted or not: opcodes are counted as a step returns.
    pub fn is_in_first_step(self) -> bool {
        // SAFETY: as above.
        let opcodes =
            unsafe { ffi::sqlite3_stmt_status(self.0, ffi::SQLITE_STMTSTATUS_VM_STEP, 0) };
        self.runs() != 0 && opcodes == 0
    }

    /// Whether this is a handle through which a blob can be written.
    pub fn is_blob_writer(self) -> bool {
        self.sql().is_none() && self.writes()
    }

    pub fn has_row(self) -> bool {
        // SAFETY: as above.
        unsafe { ffi::sqlite3_data_count(self.0) != 0 }
    }

    #[inline]
    pub fn runs(self) -> c_int {
        // SAFETY: as above.
        unsafe { ffi::sqlite3_stmt_status(self.0, ffi::SQLITE_STMTSTATUS_RUN, 0) }
    }

    /// `None` for a blob handle, and while SQLite reads the schema.
    pub fn sql(self) -> Option<Sql<'a>> {
        // SAFETY: as above; the statement owns the text.
        let text = unsafe { ffi::sqlite3_sql(self.0) };
        (!text.is_null()).then_some(Sql(text, PhantomData))
    }
}

/// A statement's bytes, read only as far as needed: a dump's statement can be megabytes long.
#[derive(Clone)]
pub(in crate::sqlite) struct Sql<'a>(pub(super) *const c_char, pub(super) PhantomData<&'a CStr>);

impl Iterator for Sql<'_> {
    type Item = u8;

    #[inline]
    fn next(&mut self) -> Option<u8> {
        // SAFETY: the text ends in a NUL, which is never stepped over.
        unsafe {
            let byte = Some(*self.0 as u8).filter(|&byte| byte != 0)?;
            self.0 = self.0.add(1);
            Some(byte)
        }
    }
}
