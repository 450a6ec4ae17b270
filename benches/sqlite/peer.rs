//! The least that jobend's functions could be in C: each reads one global flag.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rusqlite::ffi::{sqlite3_context as Context, sqlite3_value as Value};
use rusqlite::{Connection, ffi};

static ENDING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" fn check(context: *mut Context, _: c_int, _: *mut *mut Value) {
    // SAFETY: SQLite passes a live context.
    unsafe {
        match ENDING.load(Relaxed) {
            true => ffi::sqlite3_result_error(context, c"ended".as_ptr(), -1),
            false => ffi::sqlite3_result_int(context, 1),
        }
    }
}

unsafe extern "C" fn ask(context: *mut Context, _: c_int, _: *mut *mut Value) {
    let answer = if ENDING.load(Relaxed) { c"1" } else { c"0" };
    // SAFETY: SQLite passes a live context, and the text is static.
    unsafe { ffi::sqlite3_result_text(context, answer.as_ptr(), 1, ffi::SQLITE_STATIC()) }
}

pub fn add_function(db: &Connection, name: &str, arity: c_int) {
    std::hint::black_box(&ENDING);
    let function = if name == "isjobend" { ask } else { check };
    let (name, data) = (CString::new(name).unwrap(), std::ptr::null_mut());
    // SAFETY: the connection is open, and the functions use no data.
    unsafe {
        ffi::sqlite3_create_function_v2(
            db.handle(),
            name.as_ptr(),
            arity,
            ffi::SQLITE_UTF8,
            data,
            Some(function),
            None,
            None,
            None,
        )
    };
}
