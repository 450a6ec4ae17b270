//! `generate_series(start [, stop [, step]])`, as the current sqlite3 shell has it.
//!
//! rusqlite's own gives no rows for a falling series, and never ends at the largest integer.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::{mem, ptr, slice};

use rusqlite::Connection;
use rusqlite::ffi::{self, SQLITE_OK, sqlite3_vtab, sqlite3_vtab_cursor};

/// Of start, stop and step.
const DEFAULTS: [i64; 3] = [0, u32::MAX as i64, 1];

#[repr(C)]
struct Series {
    base: sqlite3_vtab_cursor,
    arguments: [i64; 3],
    /// `None` past the end.
    value: Option<i64>,
}

impl Series {
    fn move_to(&mut self, value: Option<i64>) {
        let [_, stop, step] = self.arguments;
        self.value = value.filter(|&value| if step < 0 { value >= stop } else { value <= stop });
    }
}

static MODULE: ffi::sqlite3_module = ffi::sqlite3_module {
    xConnect: Some(connect),
    xDisconnect: Some(release::<sqlite3_vtab, sqlite3_vtab>),
    xBestIndex: Some(plan),
    xOpen: Some(open),
    xClose: Some(release::<sqlite3_vtab_cursor, Series>),
    xFilter: Some(start),
    xNext: Some(advance),
    xEof: Some(is_past_end),
    xColumn: Some(column),
    xRowid: Some(rowid),
    // SAFETY: what is left is a version of 0 and optional function pointers.
    ..unsafe { mem::zeroed() }
};

pub(super) fn register(connection: &Connection) -> rusqlite::Result<()> {
    // SAFETY: the handle is open, and the name and the module are static.
    match unsafe {
        ffi::sqlite3_create_module_v2(
            connection.handle(),
            c"generate_series".as_ptr(),
            &MODULE,
            ptr::null_mut(),
            None,
        )
    } {
        SQLITE_OK => Ok(()),
        code => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)),
    }
}

unsafe extern "C" fn connect(
    db: *mut ffi::sqlite3,
    _: *mut c_void,
    _: c_int,
    _: *const *const c_char,
    table: *mut *mut sqlite3_vtab,
    _: *mut *mut c_char,
) -> c_int {
    // SAFETY: SQLite passes its connection and a place for the table, which it fills in itself.
    unsafe {
        let code = ffi::sqlite3_declare_vtab(
            db,
            c"CREATE TABLE x(value, start HIDDEN, stop HIDDEN, step HIDDEN)".as_ptr(),
        );
        if code == SQLITE_OK {
            ffi::sqlite3_vtab_config(db, ffi::SQLITE_VTAB_INNOCUOUS);
            *table = Box::into_raw(Box::new(mem::zeroed()));
        }
        code
    }
}

unsafe extern "C" fn open(_: *mut sqlite3_vtab, cursor: *mut *mut sqlite3_vtab_cursor) -> c_int {
    let series = Series {
        base: sqlite3_vtab_cursor { pVtab: ptr::null_mut() },
        arguments: DEFAULTS,
        value: None,
    };
    // SAFETY: SQLite passes a place for the cursor, which starts with the part that it knows.
    unsafe { *cursor = Box::into_raw(Box::new(series)).cast() };
    SQLITE_OK
}

unsafe extern "C" fn release<Base, Whole>(boxed: *mut Base) -> c_int {
    // SAFETY: SQLite hands back, once, what `connect` or `open` gave it.
    drop(unsafe { Box::from_raw(boxed.cast::<Whole>()) });
    SQLITE_OK
}

/// The plan's number has a bit for each argument that is given.
unsafe extern "C" fn plan(_: *mut sqlite3_vtab, info: *mut ffi::sqlite3_index_info) -> c_int {
    // SAFETY: SQLite passes arrays of `nConstraint` items.
    let (info, constraint) =
        unsafe { (&mut *info, |info: &ffi::sqlite3_index_info, at| *info.aConstraint.add(at)) };
    for argument in 0..3 {
        let all = (0..info.nConstraint as usize).map(|at| (at, constraint(info, at)));
        let given = all.filter(|(_, it)| {
            it.iColumn == argument + 1 && c_int::from(it.op) == ffi::SQLITE_INDEX_CONSTRAINT_EQ
        });
        match given.max_by_key(|(_, it)| it.usable) {
            Some((_, it)) if it.usable == 0 => return ffi::SQLITE_CONSTRAINT,
            Some((at, _)) => {
                info.idxNum |= 1 << argument;
                // SAFETY: as above.
                let usage = unsafe { &mut *info.aConstraintUsage.add(at) };
                (usage.argvIndex, usage.omit) = (info.idxNum.count_ones() as c_int, 1);
            }
            None => {}
        }
    }
    let is_bounded = info.idxNum & 0b11 == 0b11;
    (info.estimatedCost, info.estimatedRows) =
        if is_bounded { (2.0, 1000) } else { (1e10, i32::MAX.into()) };
    SQLITE_OK
}

unsafe extern "C" fn start(
    cursor: *mut sqlite3_vtab_cursor,
    given: c_int,
    _: *const c_char,
    count: c_int,
    values: *mut *mut ffi::sqlite3_value,
) -> c_int {
    // SAFETY: SQLite passes our cursor, and a value for each argument that the plan asked for.
    unsafe {
        let series = &mut *cursor.cast::<Series>();
        let values =
            if count == 0 { &[][..] } else { slice::from_raw_parts(values, count as usize) };
        series.arguments = DEFAULTS;
        for (argument, &value) in (0..3).filter(|argument| given & (1 << argument) != 0).zip(values)
        {
            series.arguments[argument] = ffi::sqlite3_value_int64(value);
        }
        series.arguments[2] += i64::from(series.arguments[2] == 0);
        let has_null =
            values.iter().any(|&value| ffi::sqlite3_value_type(value) == ffi::SQLITE_NULL);
        series.move_to((!has_null).then_some(series.arguments[0]));
    }
    SQLITE_OK
}

unsafe extern "C" fn advance(cursor: *mut sqlite3_vtab_cursor) -> c_int {
    // SAFETY: SQLite passes our cursor.
    let series = unsafe { &mut *cursor.cast::<Series>() };
    series.move_to(series.value.and_then(|value| value.checked_add(series.arguments[2])));
    SQLITE_OK
}

unsafe extern "C" fn is_past_end(cursor: *mut sqlite3_vtab_cursor) -> c_int {
    // SAFETY: SQLite passes our cursor.
    unsafe { (*cursor.cast::<Series>()).value.is_none().into() }
}

unsafe extern "C" fn column(
    cursor: *mut sqlite3_vtab_cursor,
    context: *mut ffi::sqlite3_context,
    index: c_int,
) -> c_int {
    // SAFETY: SQLite passes our cursor and a live context.
    unsafe {
        let series = &*cursor.cast::<Series>();
        let argument = series.arguments.get((index as usize).wrapping_sub(1)).copied();
        ffi::sqlite3_result_int64(context, argument.or(series.value).unwrap_or_default());
    }
    SQLITE_OK
}

unsafe extern "C" fn rowid(cursor: *mut sqlite3_vtab_cursor, rowid: *mut i64) -> c_int {
    // SAFETY: SQLite passes our cursor and a place for the rowid.
    unsafe { *rowid = (*cursor.cast::<Series>()).value.unwrap_or_default() };
    SQLITE_OK
}
