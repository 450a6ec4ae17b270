//! The declared table functions as eponymous virtual tables.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::Arc;
use std::{mem, ptr, slice};

use rusqlite::ffi::{self, SQLITE_ERROR, SQLITE_OK, sqlite3_vtab, sqlite3_vtab_cursor};

use super::functions::{free, read, write};
use super::{Db, contained, created};
use crate::end::SqlError;
use crate::functions::{Filter, Rows, Session, TABLES, Table, Type, Value};

/// A plan's number has a bit for each argument given, and above those the hinted column plus one.
const HINT_SHIFT: c_int = 8;

#[derive(Clone)]
struct Binding {
    session: Arc<Session>,
    table: &'static Table,
}

#[repr(C)]
struct VirtualTable {
    base: sqlite3_vtab,
    binding: Binding,
}

#[repr(C)]
struct Cursor {
    base: sqlite3_vtab_cursor,
    args: Vec<Value<'static>>,
    rows: Rows,
    row: Option<Vec<Value<'static>>>,
    rowid: i64,
}

static MODULE: ffi::sqlite3_module = ffi::sqlite3_module {
    iVersion: 1,
    xConnect: Some(connect),
    xBestIndex: Some(plan),
    xDisconnect: Some(disconnect),
    xOpen: Some(open),
    xClose: Some(close),
    xFilter: Some(filter),
    xNext: Some(next),
    xEof: Some(is_done),
    xColumn: Some(column),
    xRowid: Some(rowid),
    // SAFETY: the rest are optional function pointers, whose number depends on SQLite's version.
    ..unsafe { mem::zeroed() }
};

pub(in crate::sqlite) fn create_tables(db: Db<'_>, session: &Arc<Session>) -> rusqlite::Result<()> {
    for &table in TABLES {
        let name = CString::new(table.name)?;
        let binding = Box::into_raw(Box::new(Binding { session: session.clone(), table }));
        // SAFETY: the module expects a binding, which SQLite frees once, on failure too.
        let code = unsafe {
            ffi::sqlite3_create_module_v2(
                db.0,
                name.as_ptr(),
                &MODULE,
                binding.cast(),
                Some(free::<Binding>),
            )
        };
        created(table.name, code)?;
    }
    Ok(())
}

unsafe extern "C" fn connect(
    db: *mut ffi::sqlite3,
    binding: *mut c_void,
    _: c_int,
    _: *const *const c_char,
    out: *mut *mut sqlite3_vtab,
    _: *mut *mut c_char,
) -> c_int {
    // SAFETY: SQLite passes the connection, the module's binding and a place for the table.
    unsafe {
        let binding = (*binding.cast::<Binding>()).clone();
        let declare = |&(name, kind): &(&str, Type)| {
            format!("\"{name}\" {}", if kind == Type::Text { "TEXT" } else { "INTEGER" })
        };
        let hidden = binding.table.params.iter().map(|name| format!("\"{name}\" HIDDEN"));
        let columns: Vec<String> =
            binding.table.columns.iter().map(declare).chain(hidden).collect();
        let schema = format!("CREATE TABLE x({})\0", columns.join(", "));
        let code = ffi::sqlite3_declare_vtab(db, schema.as_ptr().cast());
        if code == SQLITE_OK {
            ffi::sqlite3_vtab_config(db, ffi::SQLITE_VTAB_DIRECTONLY);
            *out = Box::into_raw(Box::new(VirtualTable { base: mem::zeroed(), binding })).cast();
        }
        code
    }
}

unsafe extern "C" fn disconnect(table: *mut sqlite3_vtab) -> c_int {
    // SAFETY: this is the box that `connect` gave away.
    drop(unsafe { Box::from_raw(table.cast::<VirtualTable>()) });
    SQLITE_OK
}

/// Takes the arguments, and one hint. More would multiply the scans, since SQLite makes one for
/// each value of an IN list.
unsafe extern "C" fn plan(table: *mut sqlite3_vtab, info: *mut ffi::sqlite3_index_info) -> c_int {
    // SAFETY: SQLite passes our table, and arrays of `nConstraint` items.
    unsafe {
        let table = (*table.cast::<VirtualTable>()).binding.table;
        let constraints = match (*info).nConstraint as usize {
            0 => &[][..],
            count => slice::from_raw_parts((*info).aConstraint, count),
        };
        let equalities = |column: usize| {
            let is_equality = move |&at: &usize| {
                constraints[at].iColumn == column as c_int
                    && c_int::from(constraints[at].op) == ffi::SQLITE_INDEX_CONSTRAINT_EQ
            };
            (0..constraints.len()).filter(is_equality)
        };
        let (mut number, mut taken) = (0, 0);
        let mut take = |at: usize, is_argument: bool| {
            taken += 1;
            let usage = &mut *(*info).aConstraintUsage.add(at);
            (usage.argvIndex, usage.omit) = (taken, is_argument.into());
        };
        for param in 0..table.params.len() {
            let column = table.columns.len() + param;
            match equalities(column).find(|&at| constraints[at].usable != 0) {
                Some(at) => take(at, true),
                // The argument comes from a table that this plan has not reached yet.
                None if equalities(column).next().is_some() => return ffi::SQLITE_CONSTRAINT,
                None => continue,
            }
            number |= 1 << param;
        }
        let is_exact = |&at: &usize| {
            constraints[at].usable != 0
                && CStr::from_ptr(ffi::sqlite3_vtab_collation(info, at as c_int)) == c"BINARY"
        };
        let hint = table
            .indexed
            .iter()
            .find_map(|&column| Some((column, equalities(column).find(is_exact)?)));
        if let Some((column, at)) = hint {
            take(at, false);
            number |= (column as c_int + 1) << HINT_SHIFT;
        }
        // Each scan opens the registry, so it is best placed in the outer loop.
        (*info).estimatedCost = if hint.is_some() { 1e4 } else { 1e6 };
        (*info).idxNum = number;
        SQLITE_OK
    }
}

unsafe extern "C" fn open(_: *mut sqlite3_vtab, out: *mut *mut sqlite3_vtab_cursor) -> c_int {
    let base = sqlite3_vtab_cursor { pVtab: ptr::null_mut() };
    let cursor =
        Cursor { base, args: Vec::new(), rows: Box::new(std::iter::empty()), row: None, rowid: 0 };
    // SAFETY: SQLite passes a place for the cursor.
    unsafe { *out = Box::into_raw(Box::new(cursor)).cast() };
    SQLITE_OK
}

unsafe extern "C" fn close(cursor: *mut sqlite3_vtab_cursor) -> c_int {
    // SAFETY: this is the box that `open` gave away.
    drop(unsafe { Box::from_raw(cursor.cast::<Cursor>()) });
    SQLITE_OK
}

unsafe extern "C" fn filter(
    cursor: *mut sqlite3_vtab_cursor,
    number: c_int,
    _: *const c_char,
    count: c_int,
    values: *mut *mut ffi::sqlite3_value,
) -> c_int {
    // SAFETY: SQLite passes our cursor, and the `count` values that `plan` asked for.
    unsafe {
        advance(cursor, |cursor, Binding { session, table }| {
            let mut values = (0..count as usize).map(|at| owned(read(*values.add(at))));
            let argument = |param| if number & (1 << param) == 0 { None } else { values.next() };
            cursor.args = (0..table.params.len())
                .map(argument)
                .map(|value| value.unwrap_or(Value::Null))
                .collect();
            let hint = values.next().map(|value| Filter {
                column: (number >> HINT_SHIFT) as usize - 1,
                values: vec![value],
            });
            (cursor.rows, cursor.rowid) =
                ((table.rows)(session, &cursor.args, hint.as_slice())?, 0);
            Ok(())
        })
    }
}

unsafe extern "C" fn next(cursor: *mut sqlite3_vtab_cursor) -> c_int {
    // SAFETY: SQLite passes our cursor.
    unsafe { advance(cursor, |_, _| Ok(())) }
}

/// Does `first`, and moves to the next row.
///
/// # Safety
/// `cursor` must be one that `open` made and SQLite has tied to its table.
unsafe fn advance(
    cursor: *mut sqlite3_vtab_cursor,
    first: impl FnOnce(&mut Cursor, &Binding) -> Result<(), SqlError>,
) -> c_int {
    // SAFETY: SQLite uses a cursor and its table on one thread at a time.
    let (table, cursor) =
        unsafe { (&mut *(*cursor).pVtab.cast::<VirtualTable>(), &mut *cursor.cast::<Cursor>()) };
    let moved = contained(|| {
        first(cursor, &table.binding)?;
        cursor.rowid += 1;
        cursor.rows.next().transpose().map(|row| cursor.row = row)
    });
    let Err(error) = moved else { return SQLITE_OK };
    table.binding.session.note_failure(error.state);
    let text = format!("{error}\0");
    // SAFETY: SQLite frees the message, so it comes from SQLite's allocator.
    unsafe {
        ffi::sqlite3_free(table.base.zErrMsg.cast());
        table.base.zErrMsg = ffi::sqlite3_malloc64(text.len() as u64).cast();
        if !table.base.zErrMsg.is_null() {
            table.base.zErrMsg.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
        }
    }
    SQLITE_ERROR
}

unsafe extern "C" fn is_done(cursor: *mut sqlite3_vtab_cursor) -> c_int {
    // SAFETY: SQLite passes our cursor.
    unsafe { &*cursor.cast::<Cursor>() }.row.is_none().into()
}

unsafe extern "C" fn column(
    cursor: *mut sqlite3_vtab_cursor,
    context: *mut ffi::sqlite3_context,
    index: c_int,
) -> c_int {
    // SAFETY: SQLite passes our cursor, and the context of this call.
    unsafe {
        let Cursor { row, args, .. } = &*cursor.cast();
        write(
            context,
            row.iter().flatten().chain(args).nth(index as usize).unwrap_or(&Value::Null),
        );
    }
    SQLITE_OK
}

unsafe extern "C" fn rowid(cursor: *mut sqlite3_vtab_cursor, out: *mut i64) -> c_int {
    // SAFETY: SQLite passes our cursor, and a place for the number.
    unsafe { *out = (*cursor.cast::<Cursor>()).rowid };
    SQLITE_OK
}

fn owned(value: Value<'_>) -> Value<'static> {
    match value {
        Value::Integer(value) => value.into(),
        Value::Real(value) => value.into(),
        other => other.text().map(|text| text.into_owned()).into(),
    }
}
