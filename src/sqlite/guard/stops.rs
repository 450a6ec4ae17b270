//! Says why a statement failed, since SQLite lets no hook word its error.

use std::io::stderr;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rusqlite::{ErrorCode, ffi};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Guard, lock_wait, shell};
use crate::end::{Job, SqlError, lock};

/// How the guard failed a statement, which decides the error that SQLite gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Means {
    Interrupt,
    Veto,
    CutWait,
}

#[derive(Clone)]
struct Stop {
    error: SqlError,
    job: Job,
    epoch: u64,
    vetoed: bool,
    cut_wait: bool,
}

/// What a guard has stopped under the present end.
#[derive(Default)]
pub(super) struct Stops(Mutex<Option<Stop>>);

/// The last stop of each of the last few jobs, for errors that have been sent to another thread.
static LATEST: Mutex<Vec<Stop>> = Mutex::new(Vec::new());
const JOBS_REMEMBERED: usize = 64;

impl Stops {
    pub fn forget(&self) {
        *lock(&self.0) = None;
    }
}

impl Guard {
    /// Records that the guard is about to fail a statement.
    pub(super) fn note_stop(&self, means: Means) {
        self.patrol.stand_down();
        let (job, error) = (self.job.clone(), self.session.stop_error());
        let epoch = job.epoch();
        if self.is_foreign {
            report_once(&job, &error);
        }
        shell::note_stop();
        let mut stop = lock(&self.stops.0);
        let (vetoed, cut_wait) =
            stop.as_ref().map_or((false, false), |stop| (stop.vetoed, stop.cut_wait));
        let (vetoed, cut_wait) =
            (vetoed || means == Means::Veto, cut_wait || means == Means::CutWait);
        *stop = Some(Stop { error, job, epoch, vetoed, cut_wait });
        let mut latest = lock(&LATEST);
        latest.retain(|earlier| earlier.job != self.job);
        latest.truncate(JOBS_REMEMBERED - 1);
        latest.splice(..0, stop.clone());
    }

    /// Stops work that runs no statement, if the end in force refuses new work.
    pub(in crate::sqlite) fn admit_other_work(&self) -> Result<(), SqlError> {
        if !self.session.refuses_new_work() {
            return Ok(());
        }
        self.note_stop(Means::Interrupt);
        Err(self.session.stop_error())
    }

    /// Tells the author of a clean-up why it is refused although the guard is lifted.
    pub(super) fn explain_broken_transaction(&self) {
        static REPORTED: AtomicU64 = AtomicU64::new(u64::MAX);
        let epoch = self.job.epoch();
        if self.is_foreign && REPORTED.swap(epoch, Relaxed) != epoch {
            report("a transaction was stopped, so writes are refused until ROLLBACK or BEGIN");
        }
    }
}

/// Says on stderr why the process's job stops, once for each end.
pub(crate) fn report_once(job: &Job, error: &SqlError) {
    static REPORTED: AtomicU64 = AtomicU64::new(u64::MAX);
    if REPORTED.swap(job.epoch(), Relaxed) != job.epoch() {
        report(&error.to_string().replace(char::is_control, " "));
    }
}

/// Writes a line, unless that would block the watcher or raise SIGPIPE in the host.
fn report(line: &str) {
    let stderr = stderr();
    let mut ready = [PollFd::new(&stderr, PollFlags::OUT)];
    if poll(&mut ready, Some(&Timespec::default())).is_ok() && ready[0].revents() == PollFlags::OUT
    {
        let _ = rustix::io::write(&stderr, format!("jobend: {line}\n").as_bytes());
    }
}

/// The `38E00` behind an error of SQLite's, if the guard caused it.
///
/// The error does not name its connection. It is taken to be from the one that this thread used
/// last, or on a thread whose own job is not the reason, from the one that was stopped last.
pub(crate) fn explain(error: &rusqlite::Error) -> Option<SqlError> {
    let rusqlite::Error::SqliteFailure(error, message) = error else { return None };
    let guard = lock_wait::last_guard();
    let fits = |stop: &&Stop| {
        stop.job.epoch() == stop.epoch && guard.as_ref().is_none_or(|guard| stop.job == guard.job)
    };
    let own = guard.as_ref().and_then(|guard| lock(&guard.stops.0).clone());
    let stop = own.or_else(|| lock(&LATEST).iter().find(fits).cloned())?;
    let is_ours = match error.code {
        ErrorCode::OperationInterrupted => true,
        ErrorCode::DatabaseBusy => stop.cut_wait,
        _ if *error == ffi::Error::new(ffi::SQLITE_CONSTRAINT_COMMITHOOK) => stop.vetoed,
        // The guard has rolled the transaction back from under this statement.
        _ => message.as_ref().is_some_and(|text| text.ends_with("no transaction is active")),
    };
    is_ours.then_some(stop.error)
}
