//! libjobend's side of `abi.rs`, through which the library for datafusion-python has no job, no
//! functions and no SQLite of its own.

#![allow(unsafe_code, missing_docs)]

#[allow(dead_code, reason = "each library uses its own half")]
mod abi;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

pub use abi::Bridge;
use abi::{Bell, Cell, Column, Function, Handle, Kind, Sink, Slice};

use crate::end::{Job, SqlError, SqlState, Subscription, watcher};
use crate::functions::{SCALARS, Session, Statement, TABLES, Table, Type, Value};

/// A table function that has given this many rows is a long read, which an end stops.
const LONG_READ_ROWS: usize = 8192;

pub static BRIDGE: LazyLock<Bridge> = LazyLock::new(|| Bridge {
    version: abi::VERSION,
    functions: forever(functions()),
    open,
    close: release::<Arc<Session>>,
    call,
    refuses_new_work,
    prepare,
    finalize: release::<Statement>,
    begin,
    check,
    set_alarm,
    cancel_alarm: release::<Subscription>,
});

fn functions() -> impl Iterator<Item = Function> {
    let scalars = SCALARS.iter().map(|scalar| Function {
        name: scalar.name.into(),
        min_arguments: *scalar.arity.start(),
        max_arguments: *scalar.arity.end(),
        ignores_arguments: scalar.when_quiet.is_some(),
        returns: kind(scalar.returns),
        columns: forever([]),
    });
    let column = |&(name, of): &(&'static str, Type)| Column { name: name.into(), kind: kind(of) };
    scalars.chain(TABLES.iter().map(move |table| Function {
        name: table.name.into(),
        min_arguments: 0,
        max_arguments: table.params.len(),
        ignores_arguments: false,
        returns: Kind::Any,
        columns: forever(table.columns.iter().map(column)),
    }))
}

extern "C" fn open(mut sink: Sink<'_>) -> Handle {
    let mut session = null();
    attempt(&mut sink, |_| {
        session = handle(Arc::new(Session::new(Job::process()?)));
        Ok(())
    });
    session
}

unsafe extern "C" fn call(
    session: Handle,
    function: usize,
    arguments: Slice<'_, Cell<'_>>,
    mut sink: Sink<'_>,
) -> bool {
    // SAFETY: the handle is one that `open` gave.
    let session = unsafe { &*session.cast::<Arc<Session>>() };
    attempt(&mut sink, |sink| {
        let arguments = arguments.get().iter().map(value).collect::<Vec<_>>();
        match SCALARS.get(function) {
            Some(scalar) => scalar.invoke(session, &arguments).map(|it| sink.put(cell(&it))),
            None => read(TABLES[function - SCALARS.len()], session, arguments, sink)
                .inspect_err(|error| session.note_failure(error.state)),
        }
    })
}

fn read(
    table: &Table,
    session: &Session,
    mut arguments: Vec<Value<'_>>,
    sink: &mut Sink<'_>,
) -> Result<(), SqlError> {
    arguments.resize(table.params.len(), Value::Null);
    for (count, row) in (table.rows)(session, &arguments, &[])?.enumerate() {
        if count >= LONG_READ_ROWS && session.must_stop() {
            return Err(session.stop_error());
        }
        row?.iter().for_each(|value| sink.put(cell(value)));
    }
    Ok(())
}

unsafe extern "C" fn refuses_new_work(session: Handle) -> bool {
    // SAFETY: the handle is one that `open` gave.
    unsafe { &*session.cast::<Arc<Session>>() }.refuses_new_work()
}

unsafe extern "C" fn prepare(session: Handle, is_short: bool) -> Handle {
    // SAFETY: the handle is one that `open` gave.
    handle(Statement::new(unsafe { &*session.cast() }, is_short))
}

unsafe extern "C" fn begin(statement: Handle, partition: usize, mut sink: Sink<'_>) -> bool {
    // SAFETY: the handle is one that `prepare` gave.
    attempt(&mut sink, |_| unsafe { &*statement.cast::<Statement>() }.begin(partition))
}

unsafe extern "C" fn check(statement: Handle, mut sink: Sink<'_>) -> bool {
    // SAFETY: the handle is one that `prepare` gave.
    attempt(&mut sink, |_| unsafe { &*statement.cast::<Statement>() }.check())
}

unsafe extern "C" fn set_alarm(statement: Handle, bell: Bell) -> Handle {
    // SAFETY: the handle is one that `prepare` gave.
    let statement = unsafe { &*statement.cast::<Statement>() };
    let (bell, is_short) = (Arc::new(bell), statement.is_short());
    handle(statement.job().on_change(move |_| {
        bell.ring();
        // A few rows may be in a store that does not answer.
        if is_short {
            let (bell, due) = (Arc::downgrade(&bell), Instant::now() + 2 * Statement::SHORT_TIME);
            watcher::at(due, move || bell.upgrade().iter().for_each(|bell| bell.ring())).detach();
        }
    }))
}

fn handle<T: Send + Sync>(object: T) -> Handle {
    Box::into_raw(Box::new(object)).cast()
}

unsafe extern "C" fn release<T>(handle: Handle) {
    // SAFETY: the handle is a `T` that `handle` gave, and is not used again.
    drop(unsafe { Box::from_raw(handle.cast::<T>().cast_mut()) });
}

fn attempt(sink: &mut Sink<'_>, work: impl FnOnce(&mut Sink<'_>) -> Result<(), SqlError>) -> bool {
    let panicked = |_| Err(SqlError::new(SqlState::SYSTEM_ERROR, "jobend has panicked"));
    let outcome = catch_unwind(AssertUnwindSafe(|| work(sink))).unwrap_or_else(panicked);
    outcome.map_err(|error| sink.put(Cell::Error(error.to_string().as_str().into()))).is_ok()
}

fn forever<T>(items: impl IntoIterator<Item = T>) -> Slice<'static, T> {
    Slice::from(&*Vec::from_iter(items).leak())
}

fn kind(of: Type) -> Kind {
    match of {
        Type::Boolean => Kind::Boolean,
        Type::Integer => Kind::Integer,
        Type::Real => Kind::Real,
        Type::Text => Kind::Text,
        Type::Any => Kind::Any,
    }
}

fn value<'a>(cell: &Cell<'a>) -> Value<'a> {
    match *cell {
        Cell::Null | Cell::Error(_) => Value::Null,
        Cell::Boolean(value) => value.into(),
        Cell::Integer(value) => value.into(),
        Cell::Real(value) => value.into(),
        Cell::Text(text) => Value::Text(String::from_utf8_lossy(text.get())),
        Cell::Blob(bytes) => Value::Blob(bytes.get().into()),
    }
}

fn cell<'a>(value: &'a Value<'_>) -> Cell<'a> {
    match value {
        Value::Null => Cell::Null,
        Value::Boolean(value) => Cell::Boolean(*value),
        Value::Integer(value) => Cell::Integer(*value),
        Value::Real(value) => Cell::Real(*value),
        Value::Text(text) => Cell::Text(text.as_ref().into()),
        Value::Blob(bytes) => Cell::Blob(bytes.as_ref().into()),
    }
}
