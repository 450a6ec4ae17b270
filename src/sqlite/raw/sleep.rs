//! The naps in which SQLite waits for a lock.

use std::ffi::c_int;
use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use rusqlite::ffi;

type Sleep = unsafe extern "C" fn(*mut ffi::sqlite3_vfs, c_int) -> c_int;
/// Returns what is left to sleep.
type Nap = fn(Duration) -> Duration;

static SYSTEM_SLEEP: OnceLock<Sleep> = OnceLock::new();
static NAP: OnceLock<Nap> = OnceLock::new();

/// Routes the naps through `nap`, for the whole process. Later calls do nothing.
pub(in crate::sqlite) fn wrap_sleep(nap: Nap) {
    NAP.get_or_init(|| {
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
        nap
    });
}

unsafe extern "C" fn on_sleep(vfs: *mut ffi::sqlite3_vfs, microseconds: c_int) -> c_int {
    let length = Duration::from_micros(microseconds.try_into().unwrap_or(0));
    let left = NAP.get().and_then(|nap| catch_unwind(|| nap(length)).ok()).unwrap_or(length);
    if let Some(sleep) = SYSTEM_SLEEP.get().filter(|_| !left.is_zero()) {
        // SAFETY: this is the function that SQLite would have called.
        unsafe { sleep(vfs, left.as_micros() as c_int) };
    }
    microseconds
}
