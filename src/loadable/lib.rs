//! The entry point of `libjobend`, the loadable SQLite extension.

mod requests;

use std::ffi::{c_char, c_int};
use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

use rusqlite::Connection;
use rusqlite::ffi::{self, sqlite3, sqlite3_api_routines};

/// Gives the library of `jobend-datafusion` this one's job and functions.
#[unsafe(no_mangle)]
pub extern "C" fn jobend_bridge() -> &'static engine::bridge::Bridge {
    stay_loaded();
    &engine::bridge::BRIDGE
}

/// rusqlite keeps one table of functions, which must not be used on another copy's connections.
static HOST: AtomicPtr<sqlite3_api_routines> = AtomicPtr::new(null_mut());

/// Whether the extension has been loaded into a connection, and so has a SQLite to work with.
#[unsafe(no_mangle)]
pub extern "C" fn jobend_has_host() -> c_int {
    (!HOST.load(SeqCst).is_null()).into()
}

/// Adds jobend to a connection. `sqlite3_load_extension` and `sqlite3_auto_extension` both take it.
///
/// # Safety
/// Only SQLite may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sqlite3_jobend_init(
    db: *mut sqlite3,
    message: *mut *mut c_char,
    api: *mut sqlite3_api_routines,
) -> c_int {
    // SAFETY: the caller is SQLite.
    unsafe { enter(db, message, api, engine::sqlite::load) }
}

/// The name that SQLite tries first, so that the file may be called anything.
///
/// # Safety
/// Only SQLite may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sqlite3_extension_init(
    db: *mut sqlite3,
    message: *mut *mut c_char,
    api: *mut sqlite3_api_routines,
) -> c_int {
    // SAFETY: the caller is SQLite.
    unsafe { sqlite3_jobend_init(db, message, api) }
}

unsafe extern "C" fn shell_opens(
    db: *mut sqlite3,
    message: *mut *mut c_char,
    api: *mut sqlite3_api_routines,
) -> c_int {
    // SAFETY: the caller is SQLite.
    unsafe { enter(db, message, api, engine::sqlite::shell_opens) }
}

/// Takes a connection, and whether its SQLite has a progress handler.
type Action = fn(&Connection, bool) -> rusqlite::Result<()>;

/// # Safety
/// The first three arguments must be those with which SQLite calls an extension.
unsafe fn enter(
    db: *mut sqlite3,
    message: *mut *mut c_char,
    api: *mut sqlite3_api_routines,
    action: Action,
) -> c_int {
    if api.is_null() {
        return ffi::SQLITE_ERROR;
    }
    // SAFETY: SQLite passes an open connection and its table of functions.
    let loaded = catch_unwind(AssertUnwindSafe(|| unsafe { run(db, api, action) }));
    let Err(cause) = loaded.unwrap_or_else(|_| Err("jobend has panicked".into())) else {
        return ffi::SQLITE_OK;
    };
    let cause = cause + "\0";
    // SAFETY: every version has `malloc`, and SQLite frees the message with its counterpart.
    unsafe {
        let copy = (*api).malloc.map_or(null_mut(), |malloc| malloc(cause.len() as c_int));
        if !copy.is_null() {
            copy.cast::<u8>().copy_from_nonoverlapping(cause.as_ptr(), cause.len());
            *message = copy.cast();
        }
    }
    ffi::SQLITE_ERROR
}

unsafe fn run(
    db: *mut sqlite3,
    api: *mut sqlite3_api_routines,
    action: Action,
) -> Result<(), String> {
    // SAFETY: the version is read first, and says that the table has the later entries.
    unsafe {
        let version = (*api).libversion_number.map_or(0, |version| version());
        if version < ffi::SQLITE_VERSION_NUMBER {
            let (major, minor, patch) =
                (version / 1_000_000, version / 1000 % 1000, version % 1000);
            return Err(format!(
                "jobend needs SQLite 3.34.1 or later, not {major}.{minor}.{patch}"
            ));
        }
        if (*api).trace_v2.is_none() || (*api).create_module_v2.is_none() {
            return Err("jobend needs a SQLite with tracing and virtual tables".into());
        }
        stay_loaded();
        if HOST.compare_exchange(null_mut(), api, SeqCst, SeqCst).is_err_and(|host| host != api) {
            return Err("jobend is loaded into another copy of SQLite in this process".into());
        }
        ffi::rusqlite_extension_init2(api).map_err(|error| error.to_string())?;
        let connection = Connection::from_handle(db).map_err(|error| error.to_string())?;
        action(&connection, (*api).progress_handler.is_some())
            .map_err(|error| error.to_string())?;
        if let Some(auto_extension) = (*api).auto_extension.filter(|_| engine::sqlite::is_shell()) {
            // SQLite declares an entry point without its arguments, and keeps each only once.
            let entry_point = transmute::<*const (), unsafe extern "C" fn()>(shell_opens as _);
            auto_extension(Some(entry_point));
        }
        Ok(())
    }
}

/// The signal handler and the watcher outlive every connection. `SQLITE_OK_LOAD_PERMANENTLY` would
/// not cover a load that fails, and `sqlite3_auto_extension` takes it for an error.
fn stay_loaded() {
    static PINNED: std::sync::Once = std::sync::Once::new();
    // SAFETY: `dladdr` fills `this` with the name of a library that is loaded already.
    PINNED.call_once(|| unsafe {
        let mut this = std::mem::zeroed();
        if libc::dladdr(stay_loaded as *const _, &mut this) != 0 {
            libc::dlopen(this.dli_fname, libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    });
}
