//! The C API that the guard needs, and the callbacks through which SQLite reaches it.
//!
//! rusqlite's own hook wrappers will not do: in a loadable extension they fail on older hosts.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, Once, OnceLock};
use std::time::Duration;

use rusqlite::{Connection, ffi};

use super::guard::{Guard, PERIOD};
use super::{lock_wait, verb};
use crate::end::lock;

type Opaque = *mut c_void;

/// An open connection that no other thread is using.
#[derive(Clone, Copy)]
pub(super) struct Db<'a>(*mut ffi::sqlite3, PhantomData<&'a Connection>);

impl<'a> Db<'a> {
    pub fn of(connection: &'a Connection) -> Self {
        // SAFETY: the borrow keeps the connection open and on this thread.
        Self(unsafe { connection.handle() }, PhantomData)
    }

    pub fn as_ptr(self) -> *mut ffi::sqlite3 {
        self.0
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

    /// Whether SQLite has begun to read a schema.
    pub fn has_schema(self) -> bool {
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
        bytes != 0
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

    /// The guard must be owned by this connection's functions, which outlive its hooks.
    pub fn set_hooks(self, guard: &Guard) {
        self.set_progress(guard, PERIOD);
        self.set_trace(guard, false);
        // SAFETY: `on_commit` takes a guard, and this one outlives the hook.
        unsafe { ffi::sqlite3_commit_hook(self.0, Some(on_commit), as_argument(guard)) };
    }

    pub fn set_progress(self, guard: &Guard, period: u32) {
        if guard.host.has_progress_handler {
            let (period, guard) = (period as c_int, as_argument(guard));
            // SAFETY: the host has this function, and the guard outlives the hook.
            unsafe { ffi::sqlite3_progress_handler(self.0, period, Some(on_progress), guard) }
        }
    }

    pub fn set_trace(self, guard: &Guard, rows: bool) {
        let rows = if rows { ffi::SQLITE_TRACE_ROW } else { 0 };
        // This event costs two readings of the clock, so only a host that depends on it gets it.
        let halts = if guard.host.has_progress_handler { 0 } else { ffi::SQLITE_TRACE_PROFILE };
        let events = ffi::SQLITE_TRACE_STMT | rows | halts;
        // SAFETY: `on_trace` takes these events and a guard, and this one outlives the hook.
        unsafe { ffi::sqlite3_trace_v2(self.0, events, Some(on_trace), as_argument(guard)) };
    }
}

#[derive(Clone, Copy)]
pub(super) struct Statement<'a>(*mut ffi::sqlite3_stmt, PhantomData<&'a Connection>);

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
pub(super) struct Sql<'a>(*const c_char, PhantomData<&'a CStr>);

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

/// A connection as other threads may use it, and after its close.
pub(super) struct Handle {
    db: AtomicPtr<ffi::sqlite3>,
    /// Held by other threads while they use `db`, which makes a close wait for them.
    open: Mutex<bool>,
    /// Whether SQLite gave the connection a mutex. rusqlite and better-sqlite3 ask for none.
    pub has_mutex: bool,
}

impl Handle {
    pub fn new(db: Db<'_>) -> Self {
        // SAFETY: the connection is open.
        let has_mutex = !unsafe { ffi::sqlite3_db_mutex(db.0) }.is_null();
        Self { db: db.0.into(), open: true.into(), has_mutex }
    }

    pub fn address(&self) -> usize {
        self.db.load(Ordering::Relaxed).addr()
    }

    pub fn close(&self) {
        *lock(&self.open) = false;
    }

    /// # Safety
    /// SQLite must be running a callback of this connection on this thread.
    #[inline]
    pub unsafe fn db(&self) -> Db<'_> {
        Db(self.db.load(Ordering::Relaxed), PhantomData)
    }

    /// Only for the one thread that has ever run a statement on this connection.
    pub fn if_open<T>(&self, action: impl FnOnce(Db<'_>) -> T) -> Option<T> {
        lock(&self.open).then(|| action(Db(self.db.load(Ordering::Relaxed), PhantomData)))
    }

    /// This is the one call that SQLite allows from any thread.
    pub fn interrupt(&self) {
        self.if_open(|db| db.interrupt());
    }

    /// Looks at the connection under its mutex, unless it has none or is inside SQLite. Not for
    /// the connection's own thread, to which the mutex always yields.
    pub fn if_paused<T>(&self, look: impl FnOnce(Db<'_>) -> T) -> Option<T> {
        // SAFETY: the connection is open and has a mutex, under which alone it is used.
        let locked = |db: Db<'_>| unsafe {
            let mutex = ffi::sqlite3_db_mutex(db.0);
            (self.has_mutex && ffi::sqlite3_mutex_try(mutex) == ffi::SQLITE_OK).then(|| {
                let seen = catch_unwind(AssertUnwindSafe(|| look(db)));
                ffi::sqlite3_mutex_leave(mutex);
                seen.ok()
            })?
        };
        self.if_open(locked)?
    }

    /// The connection for use through rusqlite, which must stop once it [is closed](Self::is_closed).
    pub fn lend(&self) -> Option<Connection> {
        // SAFETY: the connection is open, and this value will not close it.
        self.if_open(|db| unsafe { Connection::from_handle(db.0) }.ok())?
    }

    pub fn is_closed(&self) -> bool {
        !*lock(&self.open)
    }
}

fn as_argument(guard: &Guard) -> Opaque {
    std::ptr::from_ref(guard).cast_mut().cast()
}

/// Runs a hook so that no panic reaches the host.
///
/// # Safety
/// `guard` must be the argument with which one of our hooks was called.
#[inline(always)]
unsafe fn in_hook(guard: Opaque, hook: impl FnOnce(&Guard, Db<'_>) -> bool) -> Option<bool> {
    // SAFETY: the connection's functions keep the guard alive, and SQLite is calling us.
    let (guard, db) = unsafe {
        let guard = &*guard.cast::<Guard>();
        (guard, guard.handle.db())
    };
    catch_unwind(AssertUnwindSafe(|| hook(guard, db))).ok()
}

unsafe extern "C" fn on_progress(guard: Opaque) -> c_int {
    // SAFETY: this is one of our hooks.
    unsafe { in_hook(guard, Guard::stops_statement) }.unwrap_or(false).into()
}

unsafe extern "C" fn on_commit(guard: Opaque) -> c_int {
    // SAFETY: this is one of our hooks.
    unsafe { in_hook(guard, |guard, _| guard.vetoes_commit()) }.unwrap_or(true).into()
}

/// The first of three stages. It calls nothing in a stream of writes, and so needs no stack frame.
unsafe extern "C" fn on_trace(
    event: c_uint,
    guard: Opaque,
    statement: Opaque,
    text: Opaque,
) -> c_int {
    let is_plain =
        || event == ffi::SQLITE_TRACE_STMT && verb::is_write(Sql(text.cast(), PhantomData));
    // SAFETY: as in `in_hook`; all events pass a statement, and STMT passes its text.
    unsafe {
        match (*guard.cast::<Guard>()).streams(Statement(statement.cast(), PhantomData), is_plain) {
            true => 0,
            false => trace_reads(event, guard, statement, text),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn trace_reads(
    event: c_uint,
    guard: Opaque,
    statement: Opaque,
    text: Opaque,
) -> c_int {
    let (read, sql) = (Statement(statement.cast(), PhantomData), Sql(text.cast(), PhantomData));
    let is_plain = || event == ffi::SQLITE_TRACE_STMT && verb::is_select(sql) && read.runs() != 0;
    // SAFETY: as in `on_trace`.
    unsafe {
        match (*guard.cast::<Guard>()).streams(read, is_plain) {
            true => 0,
            false => trace(event, guard, statement, text),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn trace(event: c_uint, guard: Opaque, statement: Opaque, text: Opaque) -> c_int {
    let (statement, sql) =
        (Statement(statement.cast(), PhantomData), Sql(text.cast(), PhantomData));
    // Triggers and statements within statements arrive under a comment that is not their own text.
    let is_nested =
        || sql.clone().next() == Some(b'-') && statement.sql().is_none_or(|own| own.0 != sql.0);
    let hook = |guard: &Guard, db: Db<'_>| {
        match event {
            ffi::SQLITE_TRACE_STMT if is_nested() => {}
            ffi::SQLITE_TRACE_STMT => guard.statement_starts(db, statement, sql.clone()),
            ffi::SQLITE_TRACE_ROW => guard.row_returned(db, statement),
            _ => guard.statement_halted(statement),
        }
        true
    };
    // SAFETY: this is one of our hooks; all events pass a statement, and STMT passes its text.
    unsafe { in_hook(guard, hook) };
    0
}

type Sleep = unsafe extern "C" fn(*mut ffi::sqlite3_vfs, c_int) -> c_int;

static SYSTEM_SLEEP: OnceLock<Sleep> = OnceLock::new();

/// Routes the naps of SQLite's lock waits through [`lock_wait`], for the whole process.
pub(super) fn wrap_sleep() {
    static WRAPPED: Once = Once::new();
    WRAPPED.call_once(|| {
        for name in [c"unix", c"unix-excl", c"unix-dotfile"] {
            // SAFETY: SQLite's own VFS objects are static and writable. Other threads may be
            // reading the pointer, so it is replaced in one store.
            unsafe {
                let vfs = ffi::sqlite3_vfs_find(name.as_ptr());
                let Some(sleep) = vfs.as_ref().and_then(|vfs| vfs.xSleep) else { continue };
                if std::ptr::fn_addr_eq(*SYSTEM_SLEEP.get_or_init(|| sleep), sleep) {
                    AtomicPtr::from_ptr((&raw mut (*vfs).xSleep).cast())
                        .store(on_sleep as *mut (), Ordering::Release);
                }
            }
        }
    });
}

unsafe extern "C" fn on_sleep(vfs: *mut ffi::sqlite3_vfs, microseconds: c_int) -> c_int {
    let nap = Duration::from_micros(microseconds.try_into().unwrap_or(0));
    let left = catch_unwind(|| lock_wait::nap(nap)).unwrap_or(nap);
    if let Some(sleep) = SYSTEM_SLEEP.get().filter(|_| !left.is_zero()) {
        // SAFETY: this is the function that SQLite would have called.
        unsafe { sleep(vfs, left.as_micros() as c_int) };
    }
    microseconds
}

/// Names the processor time of one thread, for others to read. Zero names none.
pub(super) fn own_processor_clock() -> i32 {
    #[cfg(target_os = "linux")]
    {
        let mut clock = 0;
        // SAFETY: this thread is alive. A failure leaves the zero.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        clock
    }
    #[cfg(not(target_os = "linux"))]
    0
}

pub(super) fn processor_time(clock: i32) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills `time`, and fails for a thread that has gone.
    let is_read = clock != 0 && unsafe { libc::clock_gettime(clock as _, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
