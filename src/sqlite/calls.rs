//! The declared scalar functions as SQLite functions.
//!
//! They use the C API because rusqlite's wrapper doubles the cost of a call in an inner loop.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;

use rusqlite::ffi::{self, sqlite3_context, sqlite3_value};

use super::Attachment;
use super::guard::Guard;
use super::raw::Db;
use crate::end::{Job, SqlError, SqlState};
use crate::functions::{SCALARS, Scalar, Value};

type Function = unsafe extern "C" fn(*mut sqlite3_context, c_int, *mut *mut sqlite3_value);

/// Past this many arguments, one variadic function stands for all arities.
const FIXED_ARITIES: usize = 8;

struct Binding {
    guard: Arc<Guard>,
    /// The guard's job, two pointers nearer.
    job: Job,
    scalar: &'static Scalar,
    _attachment: Arc<Attachment>,
}

pub(super) fn create_functions(db: Db<'_>, attachment: &Arc<Attachment>) -> rusqlite::Result<()> {
    for &scalar in SCALARS {
        let name = CString::new(scalar.name)?;
        let trust = if scalar.innocuous { ffi::SQLITE_INNOCUOUS } else { ffi::SQLITE_DIRECTONLY };
        let function: Function = match &scalar.when_quiet {
            Some(Value::Boolean(false)) => call_or_give::<0, false>,
            Some(Value::Boolean(true)) => call_or_give::<1, false>,
            Some(Value::Text(text)) if text == "0" => call_or_give::<0, true>,
            _ => call,
        };
        let (least, most) = (*scalar.arity.start(), *scalar.arity.end());
        let arities = if most > FIXED_ARITIES { -1..=-1 } else { least as c_int..=most as c_int };
        for arity in arities {
            let (guard, job) = (attachment.guard.clone(), attachment.guard.session.job().clone());
            let binding = Box::new(Binding { guard, job, scalar, _attachment: attachment.clone() });
            // SAFETY: the functions expect a binding, which SQLite frees once, on failure too.
            let code = unsafe {
                ffi::sqlite3_create_function_v2(
                    db.as_ptr(),
                    name.as_ptr(),
                    arity,
                    ffi::SQLITE_UTF8 | trust,
                    Box::into_raw(binding).cast(),
                    Some(function),
                    None,
                    None,
                    Some(free),
                )
            };
            if code != ffi::SQLITE_OK {
                let cause = match code {
                    ffi::SQLITE_BUSY => "it exists already, and a statement is open",
                    _ => ffi::code_to_str(code),
                };
                let message = format!("cannot create {}(): {cause}", scalar.name);
                return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message)));
            }
        }
    }
    Ok(())
}

unsafe extern "C" fn free(binding: *mut c_void) {
    // SAFETY: this is the box that `create_functions` gave away.
    let binding = unsafe { Box::from_raw(binding.cast::<Binding>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(binding)));
}

/// The inner-loop form of a function whose answer is `DIGIT` while the session is quiet.
unsafe extern "C" fn call_or_give<const DIGIT: u8, const AS_TEXT: bool>(
    context: *mut sqlite3_context,
    _: c_int,
    _: *mut *mut sqlite3_value,
) {
    // SAFETY: SQLite passes a live context, whose user data is a binding. The digit is static.
    unsafe {
        let Binding { guard, job, .. } = &*ffi::sqlite3_user_data(context).cast();
        if !job.is_quiet() {
            return call(context, 0, std::ptr::null_mut());
        }
        guard.patrol.note_asking();
        if AS_TEXT {
            let digit = const { &[b'0' + DIGIT, 0] };
            ffi::sqlite3_result_text(context, digit.as_ptr().cast(), 1, ffi::SQLITE_STATIC());
        } else {
            ffi::sqlite3_result_int(context, DIGIT.into());
        }
    }
}

#[inline(never)]
unsafe extern "C" fn call(
    context: *mut sqlite3_context,
    count: c_int,
    values: *mut *mut sqlite3_value,
) {
    // SAFETY: SQLite passes a live context, whose user data is a binding, and `count` values.
    unsafe {
        let Binding { guard, scalar, .. } = &*ffi::sqlite3_user_data(context).cast();
        let answer = catch_unwind(AssertUnwindSafe(|| {
            let args: Vec<_> = (0..count as usize).map(|at| read(*values.add(at))).collect();
            guard.around_call(guard.handle.db(), || scalar.invoke(&guard.session, &args))
        }));
        let bug = |_| Err(SqlError::new(SqlState::SYSTEM_ERROR, "jobend has panicked"));
        match answer.unwrap_or_else(bug) {
            Ok(value) => write(context, &value),
            Err(error) => {
                let text = error.to_string();
                let length = text.len().try_into().unwrap_or(c_int::MAX);
                ffi::sqlite3_result_error(context, text.as_ptr().cast(), length);
            }
        }
    }
}

/// # Safety
/// `value` must be an argument of the call in progress, and the result must not outlive that call.
pub(super) unsafe fn read<'a>(value: *mut sqlite3_value) -> Value<'a> {
    // SAFETY: the length is asked for after the conversion, as SQLite requires.
    unsafe {
        let bytes = |start: *const u8| match ffi::sqlite3_value_bytes(value) as usize {
            length if !start.is_null() => slice::from_raw_parts(start, length),
            _ => &[][..],
        };
        match ffi::sqlite3_value_type(value) {
            ffi::SQLITE_INTEGER => Value::Integer(ffi::sqlite3_value_int64(value)),
            ffi::SQLITE_FLOAT => Value::Real(ffi::sqlite3_value_double(value)),
            ffi::SQLITE_TEXT => {
                Value::Text(String::from_utf8_lossy(bytes(ffi::sqlite3_value_text(value))))
            }
            ffi::SQLITE_BLOB => Value::Blob(bytes(ffi::sqlite3_value_blob(value).cast()).into()),
            _ => Value::Null,
        }
    }
}

/// # Safety
/// `context` must be that of the call in progress.
pub(super) unsafe fn write(context: *mut sqlite3_context, value: &Value<'_>) {
    // SAFETY: SQLite copies transient text and blobs before it returns.
    unsafe {
        let copy = ffi::SQLITE_TRANSIENT();
        match value {
            Value::Null => ffi::sqlite3_result_null(context),
            Value::Boolean(value) => ffi::sqlite3_result_int(context, (*value).into()),
            Value::Integer(value) => ffi::sqlite3_result_int64(context, *value),
            Value::Real(value) => ffi::sqlite3_result_double(context, *value),
            Value::Text(text) => {
                let (start, utf8) = (text.as_ptr().cast(), ffi::SQLITE_UTF8 as u8);
                ffi::sqlite3_result_text64(context, start, text.len() as u64, copy, utf8);
            }
            Value::Blob(bytes) => {
                ffi::sqlite3_result_blob64(
                    context,
                    bytes.as_ptr().cast(),
                    bytes.len() as u64,
                    copy,
                );
            }
        }
    }
}
