//! A connection as other threads may use it, and after its close.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::{Connection, ffi};

use super::Db;
use crate::end::lock;

pub(in crate::sqlite) struct Handle {
    db: AtomicPtr<ffi::sqlite3>,
    /// Asked for once: SQLite may deny that a connection has one while its close is put off.
    mutex: AtomicPtr<ffi::sqlite3_mutex>,
    /// Held by other threads while they use `db`, which makes a close wait for them.
    open: Mutex<bool>,
    /// better-sqlite3 is built without.
    pub has_progress_handler: bool,
}

impl Handle {
    pub fn new(db: Db<'_>, has_progress_handler: bool) -> Self {
        // SAFETY: the connection is open.
        let mutex = unsafe { ffi::sqlite3_db_mutex(db.0) }.into();
        Self { db: db.0.into(), mutex, open: true.into(), has_progress_handler }
    }

    pub fn address(&self) -> usize {
        self.db.load(Relaxed).addr()
    }

    /// rusqlite and better-sqlite3 ask for none.
    pub fn has_mutex(&self) -> bool {
        !self.mutex.load(Relaxed).is_null()
    }

    pub fn close(&self) {
        *lock(&self.open) = false;
    }

    pub fn is_closed(&self) -> bool {
        !*lock(&self.open)
    }

    /// # Safety
    /// SQLite must be running a callback of this connection on this thread.
    #[inline]
    pub(super) unsafe fn db(&self) -> Db<'_> {
        Db(self.db.load(Relaxed), PhantomData)
    }

    /// Only for the one thread that has ever run a statement on this connection.
    pub fn if_open<T>(&self, action: impl FnOnce(Db<'_>) -> T) -> Option<T> {
        lock(&self.open).then(|| action(Db(self.db.load(Relaxed), PhantomData)))
    }

    /// This is the one call that SQLite allows from any thread.
    pub fn interrupt(&self) {
        self.if_open(|db| db.interrupt());
    }

    /// Looks at the connection under its mutex, unless it has none or another thread holds it.
    pub fn if_paused<T>(&self, look: impl FnOnce(Db<'_>) -> T) -> Option<T> {
        let mutex = Some(self.mutex.load(Relaxed)).filter(|mutex| !mutex.is_null())?;
        // SAFETY: the connection is open and has a mutex, under which alone it is used.
        let locked = |db: Db<'_>| unsafe {
            (ffi::sqlite3_mutex_try(mutex) == ffi::SQLITE_OK).then(|| {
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
}
