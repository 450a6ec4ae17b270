//! The Rust API on rusqlite connections. `tests/hosts` has the guard's rules, under real signals.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use jobend::{Job, Mode, Session, SqlError, SqlState};
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

use support::process::{Sandbox, trials, wait_until};

const ENDLESS: &str =
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";

fn attached(job: &Job) -> (Connection, Arc<Session>) {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch("CREATE TABLE t (x)").unwrap();
    let session = jobend::sqlite::attach(&db, job).unwrap();
    (db, session)
}

fn with_and_without_a_mutex() -> [OpenFlags; 2] {
    let without = OpenFlags::default();
    [without, (without - OpenFlags::SQLITE_OPEN_NO_MUTEX) | OpenFlags::SQLITE_OPEN_FULL_MUTEX]
}

fn number(db: &Connection, sql: &str) -> i64 {
    db.query_row(sql, [], |row| row.get(0)).unwrap()
}

fn state<T: std::fmt::Debug>(outcome: rusqlite::Result<T>) -> Option<SqlState> {
    SqlError::of(&outcome.unwrap_err()).map(|error| error.state)
}

/// Writes the first byte of `t`. As in Python and rusqlite, an error of the close goes unseen.
#[allow(unsafe_code)]
fn write_blob(db: &Connection, byte: u8, meanwhile: &dyn Fn()) -> bool {
    let ([schema, table, column], mut blob) =
        ([c"main", c"t", c"x"].map(|name| name.as_ptr()), null_mut());
    // SAFETY: the connection is open, and a blob that failed to open is null, which close allows.
    unsafe {
        let is_written =
            ffi::sqlite3_blob_open(db.handle(), schema, table, column, 1, 1, &mut blob) == 0
                && ffi::sqlite3_blob_write(blob, (&raw const byte).cast(), 1, 0) == 0;
        meanwhile();
        ffi::sqlite3_blob_close(blob);
        is_written
    }
}

const ENDED: Option<SqlState> = Some(SqlState::JOB_ENDED);

#[test]
fn an_end_stops_all_connections_of_its_job_and_no_other() {
    let (ending, other, started) = (Job::new(), Job::new(), Barrier::new(7));
    thread::scope(|scope| {
        let run = |job| {
            let (db, _) = attached(job);
            started.wait();
            SqlError::of(&db.execute_batch(ENDLESS).unwrap_err()).unwrap().message
        };
        let [first, second] =
            [&ending, &other].map(|job| [(); 3].map(|()| scope.spawn(move || run(job))));
        started.wait();
        ending.request_end(Mode::Controlled);
        for thread in first {
            assert_eq!(thread.join().unwrap(), "controlled end requested (program)");
        }
        attached(&other).0.execute_batch("INSERT INTO t VALUES (1)").unwrap();
        other.request_end(Mode::Immediate);
        for thread in second {
            assert_eq!(thread.join().unwrap(), "immediate end requested (program)");
        }
    });
}

#[test]
fn a_dropped_transaction_needs_no_rollback_before_the_clean_up() {
    let job = Job::new();
    let (mut db, session) = attached(&job);
    let transaction = db.transaction().unwrap();
    transaction.execute_batch("INSERT INTO t VALUES ('work')").unwrap();
    job.request_end(Mode::Controlled);
    assert_eq!(state(transaction.execute_batch("INSERT INTO t VALUES ('more')")), ENDED);
    drop(transaction);

    assert!(session.cleanup());
    db.execute_batch("INSERT INTO t VALUES ('saved')").unwrap();
    assert_eq!(number(&db, "SELECT count(*) FROM t"), 1);
}

#[test]
fn a_transaction_that_outlives_its_stop_stays_broken() {
    for lift in [|session: &Session| session.cleanup(), |session: &Session| session.job().reset()] {
        let job = Job::new();
        let (db, session) = attached(&job);
        db.execute_batch("BEGIN; INSERT INTO t VALUES ('work')").unwrap();
        job.request_end(Mode::Controlled);
        assert_eq!(state(db.execute_batch(ENDLESS)), ENDED);
        assert!(lift(&session));
        for _ in 0..2 {
            assert_eq!(state(db.execute_batch("INSERT INTO t VALUES ('more')")), ENDED);
        }
        assert_eq!(state(db.execute_batch("COMMIT")), ENDED);
        db.execute_batch("INSERT INTO t VALUES ('saved')").unwrap();
        assert_eq!(number(&db, "SELECT count(*) FROM t"), 1);
    }
}

#[test]
fn job_finish_on_another_connection_does_not_mend_a_transaction() {
    let job = Job::new();
    let ((db, _), (other, _)) = (attached(&job), attached(&job));
    db.execute_batch("BEGIN").unwrap();
    job.request_end(Mode::Controlled);
    assert_eq!(state(db.execute_batch("INSERT INTO t VALUES (1)")), ENDED);
    other.execute_batch("SELECT job_finish()").unwrap();
    assert!(!job.is_ending());
    assert_eq!(state(db.execute_batch("DROP TABLE t")), ENDED);
}

#[test]
fn a_write_that_commits_is_never_reported_as_failed() {
    for (rows, padding) in (60..120).flat_map(|rows| (0..11).map(move |padding| (rows, padding))) {
        let job = Job::new();
        let (mut db, _) = attached(&job);
        db.commit_hook(Some(|| false)).unwrap();
        let mut outer = db.prepare("SELECT 1 UNION SELECT 2").unwrap();
        let mut cursor = outer.query([]).unwrap();
        cursor.next().unwrap();
        // The end comes first, and the statement halts at one point of the period after another.
        let first = format!("SELECT end_job(){}", " * 1".repeat(padding));
        let source = format!("{first} UNION ALL SELECT i + 1 FROM n LIMIT {rows}");
        let insert = format!("INSERT INTO t WITH RECURSIVE n(i) AS ({source}) SELECT i FROM n");
        let outcome = db.execute(&insert, []);
        drop(cursor);
        assert_eq!(number(&db, "SELECT ifnull(max(rowid), 0) FROM t"), outcome.unwrap_or(0) as i64);
    }
}

#[test]
fn the_wait_of_a_connection_that_the_thread_did_not_use_last_is_cut() {
    let (sandbox, job) = (Sandbox::new(), Job::new());
    let open = || {
        Connection::open_with_flags(sandbox.path("t.db"), with_and_without_a_mutex()[1]).unwrap()
    };
    let (holder, waiter) = (open(), open());
    waiter.busy_timeout(Duration::from_secs(60)).unwrap();
    jobend::sqlite::attach(&waiter, &job).unwrap();
    let _used_last = attached(&job);
    holder.execute_batch("CREATE TABLE t (x); BEGIN EXCLUSIVE").unwrap();
    job.request_end(Mode::Controlled);
    assert_eq!(state(waiter.execute_batch("SELECT * FROM t")), ENDED);
}

#[test]
fn the_wait_of_a_connection_that_has_moved_to_another_thread_is_cut() {
    let [without_mutex, with_mutex] = with_and_without_a_mutex();
    // The first waits for the schema, and the second in the middle of a transaction.
    for (flags, before) in
        [(with_mutex, ""), (without_mutex, "CREATE TEMP TABLE u (x); BEGIN; DELETE FROM u")]
    {
        let (sandbox, job) = (Sandbox::new(), Job::new());
        let open = || Connection::open_with_flags(sandbox.path("t.db"), flags).unwrap();
        let (holder, waiter) = (open(), open());
        holder.execute_batch("CREATE TABLE t (x)").unwrap();
        waiter.busy_timeout(Duration::from_secs(60)).unwrap();
        jobend::sqlite::attach(&waiter, &job).unwrap();
        waiter.execute_batch(before).unwrap();
        holder.execute_batch("BEGIN EXCLUSIVE").unwrap();
        job.set_time_limit(Some(Duration::from_millis(50)));
        let wait = thread::spawn(move || state(waiter.execute_batch("DELETE FROM t")));
        assert_eq!(wait.join().unwrap(), ENDED);
    }
}

#[test]
fn a_repeated_read_is_stopped_and_known_after_the_thread_has_used_another_connection() {
    // The first waits for a lock, and the second runs on.
    for (begin, holder_does, rows) in [("", "BEGIN EXCLUSIVE", 1), ("BEGIN", "", -1)] {
        let (sandbox, job) = (Sandbox::new(), Job::new());
        let [holder, db] = [(); 2].map(|()| Connection::open(sandbox.path("t.db")).unwrap());
        holder.execute_batch("CREATE TABLE t (x); INSERT INTO t VALUES (1)").unwrap();
        db.busy_timeout(Duration::from_secs(60)).unwrap();
        jobend::sqlite::attach(&db, &job).unwrap();
        db.execute_batch(begin).unwrap();
        let source = "WITH RECURSIVE n AS (SELECT x FROM t UNION ALL SELECT x FROM n LIMIT ?1)";
        let mut read = db.prepare(&format!("SELECT ({source} SELECT max(x) FROM n)")).unwrap();
        let mut run = |rows: i64| read.query_row([rows], |_| Ok(()));
        run(1).unwrap();
        let _used_last = attached(&Job::new());
        holder.execute_batch(holder_does).unwrap();
        job.set_time_limit(Some(Duration::from_millis(50)));
        assert_eq!(state(run(rows)), ENDED);
    }
}

#[test]
fn a_blob_that_was_written_without_an_error_is_stored_and_the_next_is_refused() {
    let job = Job::new();
    let (db, session) = attached(&job);
    db.execute_batch("INSERT INTO t VALUES (zeroblob(1))").unwrap();
    let is_written = |byte, meanwhile: &dyn Fn()| write_blob(&db, byte, meanwhile);
    assert!(is_written(b'a', &|| _ = job.request_end(Mode::Controlled)));
    assert!(!is_written(b'b', &|| ()));
    assert_eq!(session.last_sqlstate(), ENDED);
    assert_eq!(number(&db, "SELECT x = CAST('a' AS BLOB) FROM t"), 1);
    session.cleanup();
    assert!(is_written(b'c', &|| ()));
    assert_eq!(number(&db, "SELECT x = CAST('c' AS BLOB) FROM t"), 1);
}

#[test]
fn a_job_that_starts_afresh_is_guarded_afresh() {
    let job = Job::new();
    let (db, session) = attached(&job);
    for round in 1..=3 {
        db.execute_batch("BEGIN; INSERT INTO t VALUES (1)").unwrap();
        job.request_end(Mode::Quiesce);
        db.execute_batch("INSERT INTO t VALUES (2); COMMIT").unwrap();
        assert_eq!(state(db.execute_batch("DELETE FROM t")), ENDED);
        assert!(session.cleanup() && job.reset());
        assert_eq!(number(&db, "SELECT count(*) FROM t"), 2 * round);
    }
}

#[test]
fn a_connection_moves_from_job_to_job() {
    let (first, second) = (Job::new(), Job::new());
    let (db, session) = attached(&first);
    assert!(Arc::ptr_eq(&session, &jobend::sqlite::attach(&db, &first).unwrap()));
    first.request_end(Mode::Immediate);

    let mut statement = db.prepare("SELECT 1 UNION SELECT 2").unwrap();
    let mut cursor = statement.query([]).unwrap();
    cursor.next().unwrap();
    let refusal = jobend::sqlite::attach(&db, &second).unwrap_err();
    assert!(refusal.to_string().ends_with("a statement is open"), "{refusal}");
    drop(cursor);
    assert_eq!(state(db.execute_batch("INSERT INTO t VALUES (1)")), ENDED);

    jobend::sqlite::attach(&db, &second).unwrap();
    db.execute_batch("INSERT INTO t SELECT is_job_ending()").unwrap();
    assert_eq!(number(&db, "SELECT x FROM t"), 0);
    second.request_end(Mode::Controlled);
    assert_eq!(state(db.execute_batch(ENDLESS)), ENDED);
}

#[test]
fn errors_that_are_not_the_guards_have_no_sqlstate() {
    let (ending, calm) = (Job::new(), Job::new());
    let (stopped, _) = attached(&ending);
    ending.request_end(Mode::Controlled);
    assert_eq!(state(stopped.execute_batch(ENDLESS)), ENDED);
    assert_eq!(state(stopped.execute_batch("SELECT * FROM missing")), None);

    let (db, _) = attached(&calm);
    let handle = db.get_interrupt_handle();
    db.create_scalar_function("interrupt", 0, FunctionFlags::empty(), move |_| {
        handle.interrupt();
        Ok(true)
    })
    .unwrap();
    assert_eq!(state(db.execute_batch(&format!("{ENDLESS} WHERE interrupt()"))), None);
}

#[test]
fn a_stop_is_known_when_wrapped_and_on_another_thread() {
    #[derive(Debug, thiserror::Error)]
    #[error("the load failed")]
    struct LoadError(#[source] rusqlite::Error);

    let job = Job::new();
    job.request_end(Mode::Controlled);
    let error = LoadError(attached(&job).0.execute_batch(ENDLESS).unwrap_err());
    let found = thread::spawn(move || SqlError::of(&error)).join().unwrap();
    assert_eq!(found.map(|error| error.state), ENDED);
}

#[test]
fn count_stops_although_it_is_one_opcode() {
    let sandbox = Sandbox::new();
    let fill = "PRAGMA page_size = 512; PRAGMA synchronous = OFF; CREATE TABLE t AS
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100000) SELECT zeroblob(400) FROM n";
    Connection::open(sandbox.path("t.db")).unwrap().execute_batch(fill).unwrap();
    for flags in with_and_without_a_mutex() {
        // The count takes tens of milliseconds, which a loaded machine may let slip.
        wait_until("a count is stopped", || {
            let (job, db) =
                (Job::new(), Connection::open_with_flags(sandbox.path("t.db"), flags).unwrap());
            jobend::sqlite::attach(&db, &job).unwrap();
            let mut count = db.prepare("SELECT count(*) FROM t").unwrap();
            job.set_time_limit(Some(Duration::from_millis(2)));
            let outcome = count.query_row([], |row| row.get::<_, i64>(0));
            outcome != Ok(100_000) && state(outcome) == ENDED
        });
    }
}

#[test]
fn only_the_lock_waits_of_an_ending_job_are_cut() {
    const TIMEOUT: Duration = Duration::from_millis(200);
    let sandbox = Sandbox::new();
    let open = |flags| Connection::open_with_flags(sandbox.path("t.db"), flags).unwrap();
    let holder = open(OpenFlags::default());
    holder.execute_batch("CREATE TABLE t (x); BEGIN IMMEDIATE").unwrap();
    for flags in with_and_without_a_mutex() {
        let (ending, guarded, unguarded, calm) =
            (Job::new(), open(flags), open(flags), open(flags));
        jobend::sqlite::attach(&calm, &Job::new()).unwrap();
        let session = jobend::sqlite::attach(&guarded, &ending).unwrap();
        let waits_it_out = |db: &Connection| {
            db.busy_timeout(TIMEOUT).unwrap();
            let (start, error) = (Instant::now(), db.execute_batch("DELETE FROM t").unwrap_err());
            assert_eq!(error.sqlite_error_code(), Some(ErrorCode::DatabaseBusy));
            assert!(start.elapsed() >= TIMEOUT);
        };
        guarded.busy_timeout(Duration::from_secs(600)).unwrap();
        ending.set_time_limit(Some(Duration::from_millis(20)));
        assert_eq!(state(guarded.execute_batch("DELETE FROM t")), ENDED);
        waits_it_out(&unguarded);
        waits_it_out(&calm);
        session.cleanup();
        waits_it_out(&guarded);
    }
}

#[test]
fn arguments_of_every_kind_reach_a_function() {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch("PRAGMA encoding = 'UTF-16le'").unwrap();
    jobend::sqlite::attach(&db, &Job::new()).unwrap();
    for (argument, message) in
        [("''", ""), ("x''", ""), ("x'41ff'", "A\u{fffd}"), ("1.5", "1.5"), ("'größe'", "größe")]
    {
        let error = db.execute_batch(&format!("SELECT raise_error({argument})")).unwrap_err();
        assert_eq!(SqlError::of(&error), Some(SqlError::new(SqlState::RAISED, message)));
    }
    assert_eq!(number(&db, "SELECT IsJobEnd() = '0'"), 1);
}

/// `.ci/hosts` runs this under valgrind.
#[test]
fn connections_come_and_go_while_ends_arrive() {
    let (jobs, to_end) = channel::<Job>();
    let ender = thread::spawn(move || {
        for job in to_end {
            job.request_end(Mode::Controlled);
            job.request_end(Mode::Immediate);
        }
    });
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..trials(300) {
        let (job, flags) = (Job::new(), with_and_without_a_mutex()[rng.usize(..2)]);
        let db = Connection::open_in_memory_with_flags(flags).unwrap();
        jobend::sqlite::attach(&db, &Job::new()).unwrap();
        jobend::sqlite::attach(&db, &job).unwrap();
        // A query with no row leaves the patrol to look at this connection promptly.
        db.execute_batch("SELECT 1 WHERE 0").unwrap();
        jobs.send(job).unwrap();
        match rng.usize(..3) {
            0 => assert_eq!(state(db.execute_batch(ENDLESS)), ENDED),
            1 => thread::sleep(Duration::from_micros(rng.u64(..500))),
            _ => {}
        }
    }
    drop(jobs);
    ender.join().unwrap();
}

/// SQLite rolls such a transaction back, but then opens an empty one in its place.
#[test]
fn an_end_in_the_middle_of_a_release_leaves_no_transaction_open() {
    thread_local!(static READER: RefCell<Option<(Connection, Job)>> = const { RefCell::new(None) });
    for rolls_back in [false, true] {
        let (sandbox, job) = (Sandbox::new(), Job::new());
        let open = || Connection::open(sandbox.path("test.db")).unwrap();
        let (mut db, reader) = (open(), open());
        db.execute_batch("CREATE TABLE t (x); INSERT INTO t VALUES ('old')").unwrap();
        let session = jobend::sqlite::attach(&db, &job).unwrap();
        reader.execute_batch("BEGIN; SELECT * FROM t").unwrap();
        READER.set(Some((reader, job)));
        // The commit waits for the reader, which places the end between the trace and commit hooks.
        let end_meanwhile = |_| READER.take().is_some_and(|it| it.1.request_end(Mode::Controlled));
        db.busy_handler(Some(end_meanwhile)).unwrap();

        db.execute_batch("SAVEPOINT a; INSERT INTO t VALUES ('stopped')").unwrap();
        assert_eq!(state(db.execute_batch("RELEASE a")), ENDED);
        if rolls_back {
            db.execute_batch("ROLLBACK").unwrap();
        }
        session.cleanup();
        db.execute_batch("INSERT INTO t VALUES ('saved')").unwrap();
        let stored = open().query_row("SELECT group_concat(x) FROM t", [], |row| row.get(0));
        assert_eq!(stored, Ok("old,saved".to_owned()));
    }
}
