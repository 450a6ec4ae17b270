//! rusqlite as a host. `../host.rs` describes the commands.
#![allow(unsafe_code, clippy::unit_arg)]

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rusqlite::types::Value;
use rusqlite::{Connection, Result, Row, Rows, ffi};

static CALLED: AtomicBool = AtomicBool::new(false);

pub fn serve(database: &str, extension: Option<&str>) {
    let connect = || {
        let db = Connection::open(database)?;
        db.busy_timeout(Duration::from_secs(60))?;
        load(&db, extension).map(|()| db)
    };
    let mut lines = std::io::stdin().lines().map(|line| line.unwrap());
    let db = connect().unwrap_or_else(|error| panic!("{error}"));
    let mut outer = None;
    for line in lines.by_ref().take_while(|line| line != ".close") {
        let (command, rest) = line.split_once(' ').unwrap_or((&line, ""));
        report(match command {
            "" => Ok(()),
            ".print" => Ok(println!("{rest}")),
            ".load" => load(&db, extension),
            ".atomically" => db.unchecked_transaction().and_then(|transaction| {
                transaction.execute_batch(rest)?;
                transaction.commit()
            }),
            ".cached" => repeat(|| db.prepare_cached(rest)?.execute([])),
            ".fresh" => repeat(|| db.execute(rest, [])),
            // The statement is leaked so that its cursor can stay open from line to line.
            ".cursor" => (db.prepare(rest))
                .and_then(|statement| Box::leak(Box::new(statement)).query([]))
                .and_then(|rows| next(outer.insert(rows))),
            ".next" => next(outer.as_mut().unwrap()),
            ".each" => each(&db, outer.as_mut().unwrap(), rest),
            ".hook" => Ok(hook(&db, rest)),
            ".calls" => Ok(println!("{}", u8::from(CALLED.swap(false, SeqCst)))),
            ".threads" => Ok(std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| report(connect().and_then(|db| db.execute_batch(rest))));
                }
            })),
            ".fork" => Ok(println!("{}", signal_that_ends_a_child())),
            _ => query(&db, &line),
        });
    }
    drop(outer);
    drop(db);
    lines.for_each(|line| println!("{}", line.trim_start_matches(".print ")));
}

fn load(db: &Connection, extension: Option<&str>) -> Result<()> {
    let Some(path) = extension else { return jobend::sqlite::register(db).map(drop) };
    // SAFETY: the extension is the one under test.
    unsafe { db.load_extension_enable().and_then(|()| db.load_extension(path, None::<&str>)) }
}

fn report(outcome: Result<()>) {
    if let Err(error) = outcome {
        println!("Error: {error}");
    }
}

fn query(db: &Connection, sql: &str) -> Result<()> {
    let mut statement = db.prepare_cached(sql)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        show(row)?;
    }
    Ok(())
}

fn show(row: &Row<'_>) -> Result<()> {
    match row.get(0)? {
        Value::Integer(number) => println!("{number}"),
        Value::Text(text) => println!("{text}"),
        _ => println!(),
    }
    Ok(())
}

fn next(rows: &mut Rows<'_>) -> Result<()> {
    rows.next()?.map_or(Ok(()), show)
}

fn each(db: &Connection, outer: &mut Rows<'_>, sql: &str) -> Result<()> {
    while outer.next()?.is_some() {
        let mut inner = db.prepare_cached(sql)?;
        let mut rows = inner.query([])?;
        while rows.next()?.is_some() {}
    }
    Ok(())
}

fn repeat(mut statement: impl FnMut() -> Result<usize>) -> Result<()> {
    let mut done = 0;
    loop {
        statement().inspect_err(|_| println!("{done}"))?;
        done += 1;
    }
}

fn hook(db: &Connection, name: &str) {
    extern "C" fn note(_: *mut c_void) -> c_int {
        CALLED.store(true, SeqCst);
        0
    }
    extern "C" fn on_trace(_: c_uint, _: *mut c_void, _: *mut c_void, _: *mut c_void) -> c_int {
        note(null_mut())
    }
    extern "C" fn on_signal(_: c_int) {
        note(null_mut());
    }
    // SAFETY: the connection is open, and the callbacks only store to an atomic.
    unsafe {
        let (db, statements) = (db.handle(), ffi::SQLITE_TRACE_STMT);
        match name {
            "progress" => ffi::sqlite3_progress_handler(db, 100, Some(note), null_mut()),
            "commit" => _ = ffi::sqlite3_commit_hook(db, Some(note), null_mut()),
            "trace" => _ = ffi::sqlite3_trace_v2(db, statements, Some(on_trace), null_mut()),
            _ => _ = libc::signal(libc::SIGTERM, on_signal as *const () as libc::sighandler_t),
        }
    }
}

fn signal_that_ends_a_child() -> c_int {
    let mut status = 0;
    // SAFETY: the child calls only async-signal-safe functions.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::raise(libc::SIGTERM);
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    libc::WTERMSIG(status)
}
