//! The declared scalar functions as SQLite functions.

use std::ffi::{CString, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;

use rusqlite::ffi::{self, sqlite3_context, sqlite3_value};

use super::{Db, Hooks, contained, created};
use crate::end::Job;
use crate::functions::{Answer, SCALARS, Scalar, Value};

type Function = unsafe extern "C" fn(*mut sqlite3_context, c_int, *mut *mut sqlite3_value);

/// Past this many arguments, one variadic function stands for all arities.
const FIXED_ARITIES: usize = 8;

/// What a connection's functions call.
pub(in crate::sqlite) trait Caller: Hooks {
    fn job(&self) -> &Job;
    /// SQL has been told that no end is pending. This must not panic.
    fn note_asking(&self);
    fn call(&self, db: Db<'_>, scalar: &Scalar, args: &[Value<'_>]) -> Answer;
}

struct Binding<C> {
    caller: Arc<C>,
    scalar: &'static Scalar,
    _owned: Arc<Box<dyn Send + Sync>>,
}

/// `owned` is dropped with the last of the functions.
pub(in crate::sqlite) fn create_functions<C: Caller>(
    db: Db<'_>,
    caller: &Arc<C>,
    owned: Box<dyn Send + Sync>,
) -> rusqlite::Result<()> {
    let owned = Arc::new(owned);
    for &scalar in SCALARS {
        let name = CString::new(scalar.name)?;
        let trust = if scalar.innocuous { ffi::SQLITE_INNOCUOUS } else { ffi::SQLITE_DIRECTONLY };
        let function: Function = match &scalar.when_quiet {
            Some(Value::Boolean(true)) if caller.job().is_process() => check_process::<C>,
            Some(Value::Boolean(true)) => check::<C>,
            Some(Value::Boolean(false)) => ask::<C, false>,
            Some(Value::Text(text)) if text == "0" => ask::<C, true>,
            _ => call::<C>,
        };
        let (least, most) = (*scalar.arity.start(), *scalar.arity.end());
        let arities = if most > FIXED_ARITIES { -1..=-1 } else { least as c_int..=most as c_int };
        for arity in arities {
            let binding = Binding { caller: caller.clone(), scalar, _owned: owned.clone() };
            // SAFETY: the functions expect a binding, which SQLite frees once, on failure too.
            let code = unsafe {
                ffi::sqlite3_create_function_v2(
                    db.0,
                    name.as_ptr(),
                    arity,
                    ffi::SQLITE_UTF8 | trust,
                    Box::into_raw(Box::new(binding)).cast(),
                    Some(function),
                    None,
                    None,
                    Some(free::<Binding<C>>),
                )
            };
            created(scalar.name, code)?;
        }
    }
    Ok(())
}

/// # Safety
/// `boxed` must be a `Box<T>` that was given away.
pub(super) unsafe extern "C" fn free<T>(boxed: *mut c_void) {
    // SAFETY: by the caller's promise.
    let boxed = unsafe { Box::from_raw(boxed.cast::<T>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(boxed)));
}

/// # Safety
/// `context` must be that of a call in progress to one of the functions for `C`.
#[inline(always)]
unsafe fn binding<'a, C>(context: *mut sqlite3_context) -> &'a Binding<C> {
    // SAFETY: such a function's user data is a binding.
    unsafe { &*ffi::sqlite3_user_data(context).cast() }
}

/// The inner-loop form of a function that is true while the job is quiet, and otherwise fails as
/// the guard would.
unsafe extern "C" fn check<C: Caller>(
    context: *mut sqlite3_context,
    _: c_int,
    _: *mut *mut sqlite3_value,
) {
    // SAFETY: SQLite is calling one of our functions.
    unsafe {
        match binding::<C>(context).caller.job().is_quiet() {
            true => ffi::sqlite3_result_int64(context, 1),
            false => call::<C>(context, 0, null_mut()),
        }
    }
}

/// As [`check`], for the one job that can be found without a call to SQLite.
unsafe extern "C" fn check_process<C: Caller>(
    context: *mut sqlite3_context,
    _: c_int,
    _: *mut *mut sqlite3_value,
) {
    // SAFETY: SQLite is calling one of our functions.
    unsafe {
        match Job::process_if_made().is_some_and(Job::is_quiet) {
            true => ffi::sqlite3_result_int64(context, 1),
            false => call::<C>(context, 0, null_mut()),
        }
    }
}

/// The inner-loop form of a function that is 0 while the job is quiet.
unsafe extern "C" fn ask<C: Caller, const AS_TEXT: bool>(
    context: *mut sqlite3_context,
    _: c_int,
    _: *mut *mut sqlite3_value,
) {
    // SAFETY: SQLite is calling one of our functions. The text is static.
    unsafe {
        let caller = &binding::<C>(context).caller;
        if !caller.job().is_quiet() {
            return call::<C>(context, 0, null_mut());
        }
        caller.note_asking();
        match AS_TEXT {
            true => ffi::sqlite3_result_text(context, c"0".as_ptr(), 1, ffi::SQLITE_STATIC()),
            false => ffi::sqlite3_result_int64(context, 0),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn call<C: Caller>(
    context: *mut sqlite3_context,
    count: c_int,
    values: *mut *mut sqlite3_value,
) {
    // SAFETY: SQLite is calling one of our functions, with `count` values.
    unsafe {
        let Binding { caller, scalar, .. } = binding::<C>(context);
        let answer = contained(|| {
            let args: Vec<_> = (0..count as usize).map(|at| read(*values.add(at))).collect();
            caller.call(caller.handle().db(), scalar, &args)
        });
        match answer {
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
