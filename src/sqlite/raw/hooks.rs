//! The progress, trace and commit hooks.

use std::ffi::{c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rusqlite::ffi;

use super::{Db, Handle, Sql, Statement};

type Opaque = *mut c_void;

/// What a connection's hooks call. It must be owned by the connection's functions, which outlive
/// its hooks.
pub(in crate::sqlite) trait Hooks {
    fn handle(&self) -> &Handle;

    fn stops_statement(&self, db: Db<'_>) -> bool;
    fn vetoes_commit(&self, db: Db<'_>) -> bool;

    /// Whether to try the next two before [`statement_starts`](Self::statement_starts). None of
    /// the three may panic.
    fn is_streaming(&self) -> bool;
    fn passes_write(&self, statement: Statement<'_>, sql: Sql<'_>) -> bool;
    fn passes_read(&self, statement: Statement<'_>, sql: Sql<'_>) -> bool;

    fn statement_starts(&self, db: Db<'_>, statement: Statement<'_>, sql: Sql<'_>);
    fn row_returned(&self, db: Db<'_>, statement: Statement<'_>);
    /// Called only in a host that has no progress handler.
    fn statement_halted(&self, statement: Statement<'_>);
}

impl Db<'_> {
    pub fn set_progress<H: Hooks>(self, hooks: &H, period: u32) {
        if hooks.handle().has_progress_handler {
            let (period, hooks) = (period as c_int, as_argument(hooks));
            // SAFETY: the host has this function, and the argument outlives the hook.
            unsafe { ffi::sqlite3_progress_handler(self.0, period, Some(on_progress::<H>), hooks) }
        }
    }

    pub fn set_trace<H: Hooks>(self, hooks: &H, rows: bool) {
        let rows = if rows { ffi::SQLITE_TRACE_ROW } else { 0 };
        // This event costs two readings of the clock, so only a host that depends on it gets it.
        let halts = if hooks.handle().has_progress_handler { 0 } else { ffi::SQLITE_TRACE_PROFILE };
        let events = ffi::SQLITE_TRACE_STMT | rows | halts;
        // SAFETY: the callback takes these events and this argument, which outlives the hook.
        unsafe { ffi::sqlite3_trace_v2(self.0, events, Some(on_trace::<H>), as_argument(hooks)) };
    }

    pub fn set_commit_hook<H: Hooks>(self, hooks: &H) {
        // SAFETY: the callback takes this argument, which outlives the hook.
        unsafe { ffi::sqlite3_commit_hook(self.0, Some(on_commit::<H>), as_argument(hooks)) };
    }
}

fn as_argument<H>(hooks: &H) -> Opaque {
    std::ptr::from_ref(hooks).cast_mut().cast()
}

/// Runs a hook so that no panic reaches the host.
///
/// # Safety
/// `hooks` must be the argument with which one of the hooks for `H` was called.
#[inline(always)]
unsafe fn in_hook<H: Hooks, T>(hooks: Opaque, hook: impl FnOnce(&H, Db<'_>) -> T) -> Option<T> {
    // SAFETY: the connection's functions keep the argument alive, and SQLite is calling us.
    let (hooks, db) = unsafe {
        let hooks = &*hooks.cast::<H>();
        (hooks, hooks.handle().db())
    };
    catch_unwind(AssertUnwindSafe(|| hook(hooks, db))).ok()
}

unsafe extern "C" fn on_progress<H: Hooks>(hooks: Opaque) -> c_int {
    // SAFETY: this is one of our hooks.
    unsafe { in_hook(hooks, H::stops_statement) }.unwrap_or(false).into()
}

unsafe extern "C" fn on_commit<H: Hooks>(hooks: Opaque) -> c_int {
    // SAFETY: this is one of our hooks.
    unsafe { in_hook(hooks, H::vetoes_commit) }.unwrap_or(true).into()
}

/// All trace events pass a statement, and STMT passes its text.
#[inline(always)]
fn traced<'a>(statement: Opaque, text: Opaque) -> (Statement<'a>, Sql<'a>) {
    (Statement(statement.cast(), PhantomData), Sql(text.cast(), PhantomData))
}

/// The first of three stages. It calls nothing in a stream of writes, and so needs no stack frame.
unsafe extern "C" fn on_trace<H: Hooks>(
    event: c_uint,
    hooks: Opaque,
    statement: Opaque,
    text: Opaque,
) -> c_int {
    let (write, sql) = traced(statement, text);
    // SAFETY: this is one of our hooks, and the later stages take its arguments.
    unsafe {
        if event != ffi::SQLITE_TRACE_STMT || !(*hooks.cast::<H>()).is_streaming() {
            trace::<H>(event, hooks, statement, text)
        } else if (*hooks.cast::<H>()).passes_write(write, sql) {
            0
        } else {
            trace_read::<H>(event, hooks, statement, text)
        }
    }
}

#[inline(never)]
unsafe extern "C" fn trace_read<H: Hooks>(
    _: c_uint,
    hooks: Opaque,
    statement: Opaque,
    text: Opaque,
) -> c_int {
    let (read, sql) = traced(statement, text);
    // SAFETY: as in `on_trace`.
    unsafe {
        match (*hooks.cast::<H>()).passes_read(read, sql) {
            true => 0,
            false => trace::<H>(ffi::SQLITE_TRACE_STMT, hooks, statement, text),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn trace<H: Hooks>(
    event: c_uint,
    hooks: Opaque,
    statement: Opaque,
    text: Opaque,
) -> c_int {
    let (statement, sql) = traced(statement, text);
    // Triggers and statements within statements arrive under a comment that is not their own text.
    let is_nested =
        || sql.clone().next() == Some(b'-') && statement.sql().is_none_or(|own| own.0 != sql.0);
    let hook = |hooks: &H, db: Db<'_>| match event {
        ffi::SQLITE_TRACE_STMT if is_nested() => {}
        ffi::SQLITE_TRACE_STMT => hooks.statement_starts(db, statement, sql.clone()),
        ffi::SQLITE_TRACE_ROW => hooks.row_returned(db, statement),
        _ => hooks.statement_halted(statement),
    };
    // SAFETY: as in `on_trace`.
    unsafe { in_hook(hooks, hook) };
    0
}
