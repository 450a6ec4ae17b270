//! DataFusion or SQLite in a process of its own. `peer_worker.py` speaks the same protocol.
//!
//! It prints the id of the process that does the work, then reads lines of `<seconds> <sql>`. It runs
//! the SQL, asks it to stop after those seconds, and prints `<started> <asked> <returned>` on the
//! system's monotonic clock, with `asked` as `nan` if the query was over first.

use std::sync::mpsc;
use std::time::Duration;

use jobend::{Job, Mode, SqlError, SqlState};
use rusqlite::{Connection, ErrorCode};
use tokio::runtime::Runtime;

use crate::idle::now;
use crate::stop::Engine;
use crate::support::tpch;
use crate::{Options, Result};

pub fn serve(options: &Options, runtime: &Runtime) -> Result {
    match options.engines[..] {
        [Engine::SqliteJobend] => sqlite(options, true),
        [Engine::SqliteStock] => sqlite(options, false),
        _ => datafusion(options, runtime),
    }
}

fn datafusion(options: &Options, runtime: &Runtime) -> Result {
    let (job, is_guarded) = (Job::new(), options.engines != [Engine::Stock]);
    let races = !is_guarded || options.engines == [Engine::JobendRaced];
    let context = options.context(runtime, is_guarded.then_some(&job))?;
    let run = |sql: &str| {
        let outcome = runtime.block_on(async {
            tokio::select! {
                rows = async { context.sql(sql).await?.collect().await } => rows.map(drop),
                // Stock DataFusion is cancelled by dropping its future.
                _ = job.stopped(), if races => Ok(()),
            }
        });
        match outcome {
            Err(error)
                if SqlError::of(&error).is_some_and(|it| it.state == SqlState::JOB_ENDED) =>
            {
                Ok(())
            }
            outcome => Ok(outcome?),
        }
    };
    answer(&job, run, || _ = job.request_end(Mode::Controlled))
}

fn sqlite(options: &Options, is_guarded: bool) -> Result {
    let file = options.data().join("tpch.db");
    if !file.exists() {
        let draft = tempfile::NamedTempFile::new_in(options.data())?;
        tpch::write_sqlite(draft.path(), &tpch::TABLES.map(|(name, _)| name), options.scale);
        draft.persist(&file)?;
    }
    let (db, job) = (Connection::open(file)?, Job::new());
    if is_guarded {
        jobend::sqlite::attach(&db, &job)?;
    }
    let run = |sql: &str| {
        // SQLite takes no OFFSET without a LIMIT.
        let mut query = db.prepare(&sql.replace(" OFFSET ", " LIMIT -1 OFFSET "))?;
        match query.query_map([], |_| Ok(()))?.find_map(|it| it.err()) {
            Some(error) if error.sqlite_error_code() != Some(ErrorCode::OperationInterrupted) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    };
    let handle = db.get_interrupt_handle();
    answer(&job, run, || {
        if is_guarded { _ = job.request_end(Mode::Controlled) } else { handle.interrupt() }
    })
}

fn answer(job: &Job, run: impl Fn(&str) -> Result, ask: impl Fn() + Sync) -> Result {
    println!("{}", std::process::id());
    for line in std::io::stdin().lines() {
        let line = line?;
        let (seconds, sql) = line.split_once(' ').ok_or("no query")?;
        let (delay, (over, is_over)) = (Duration::from_secs_f64(seconds.parse()?), mpsc::channel());
        std::thread::scope(|scope| -> Result {
            let ask = &ask;
            let timer = scope.spawn(move || match is_over.recv_timeout(delay) {
                Ok(()) => f64::NAN,
                Err(_) => (now(), ask()).0,
            });
            let (started, outcome, returned) = (now(), run(sql), now());
            let _ = over.send(());
            let asked = timer.join().map_err(|_| "the timer panicked")?;
            outcome.map(|()| println!("{started} {asked} {returned}"))
        })?;
        job.reset();
    }
    Ok(())
}
