//! A run with steps in a host of the extension: all the logic of Python's `jobend.job` block.
//!
//! The package and the extension ship together, so the requests are no public format.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rusqlite::{Connection, ffi};
use serde::Deserialize;
use serde_json::{Value, json};

use super::checkpoint::Unfinished;
use super::steps::{Steps, Work, run_to_the_end};
use super::{Error, Kind};
use crate::end::{Job, SqlError, SqlState};
use crate::functions::Params;
use crate::registry::journal::Journal;
use crate::registry::{self, Ending, Registry, Run, State, host};
use crate::sqlite::{Lent, report_once};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Begin(Begin),
    /// Runs `sql`, or else the host's function.
    Step {
        name: String,
        version: String,
        sql: Option<String>,
    },
    IsEnding {},
    Cleanup {},
    /// `failure` is what the block raised, if it did.
    Finish {
        failure: Option<Failure>,
    },
    /// Gives the SQLSTATE behind the host's error, as an error.
    Explain {
        code: Option<i32>,
        text: String,
    },
}

#[derive(Deserialize)]
struct Begin {
    name: String,
    key: Option<String>,
    subsystem: Option<String>,
    params: BTreeMap<String, String>,
    resume: bool,
    restart: bool,
    /// Whether the steps run on the connection that this thread used last.
    has_connection: bool,
    hears_interrupts: bool,
}

#[derive(Deserialize)]
struct Failure {
    exit_code: u8,
    sqlstate: Option<String>,
    text: String,
}

struct Block {
    lent: Option<Rc<Lent>>,
    steps: RefCell<Option<Steps<'static>>>,
    signals_before: String,
    /// Whether Ctrl-C ends the job only for as long as the block lasts.
    borrows_interrupt: bool,
}

thread_local! {
    static BLOCK: RefCell<Option<Rc<Block>>> = const { RefCell::new(None) };
}

/// Whether the program has learnt of the end, and so may have left work out.
static TOLD: AtomicBool = AtomicBool::new(false);

/// Answers one request. `work` is the body of a step, and says whether it succeeded.
#[doc(hidden)]
pub fn serve_host(request: &[u8], work: &dyn Fn() -> bool) -> String {
    let job = match Job::process() {
        Ok(job) => job,
        Err(error) => return json!({ "error": describe(error.into(), None) }).to_string(),
    };
    let request = serde_json::from_slice(request).map_err(Error::refused);
    // Finishing a run lets the job start afresh, which forgets the reason.
    let earlier_end = job.end();
    let answer = request.and_then(|request| answer(job, request, work));
    match answer.map_err(|error| error.or_stop(job)) {
        Ok(answer) => json!({ "ok": answer }),
        Err(error) => {
            let end = job.end().or(earlier_end).filter(|_| error.kind == Kind::Stopped);
            if end.is_some() && job.is_ending() {
                TOLD.store(true, Relaxed);
                report_once(job, &SqlError::new(SqlState::JOB_ENDED, &*error.message));
            }
            json!({ "error": describe(error, end.map(|end| end.reason.as_str())) })
        }
    }
    .to_string()
}

fn describe(error: Error, reason: Option<&str>) -> Value {
    let (sqlstate, code) = (error.state.map(|state| state.to_string()), error.kind.exit_code());
    json!({ "text": error.to_string(), "sqlstate": sqlstate, "exit_code": code, "reason": reason })
}

fn answer(job: &Job, request: Request, work: &dyn Fn() -> bool) -> Result<Value, Error> {
    let block = BLOCK.with_borrow(Clone::clone);
    let block = block.ok_or_else(|| Error::refused("this thread is not inside a job's block"));
    let done = match request {
        Request::Begin(_) if block.is_ok() => {
            Err(Error::refused("a job cannot begin inside another"))
        }
        Request::Begin(begin) => return begin.run(job).map(Value::from),
        Request::Step { name, version, sql } => block?.step(job, &name, &version, sql, work),
        Request::IsEnding {} => {
            let is_ending = job.is_ending();
            TOLD.fetch_or(is_ending, Relaxed);
            Ok(is_ending)
        }
        Request::Cleanup {} => {
            Ok(block?.lent.as_ref().is_some_and(|lent| lent.session().cleanup()))
        }
        Request::Finish { failure } => block?.finish(job, failure).map(|()| true),
        Request::Explain { code, text } => {
            let code = ffi::Error::new(code.unwrap_or(ffi::SQLITE_ERROR));
            let error = SqlError::of(&rusqlite::Error::SqliteFailure(code, Some(text)));
            error.map_or(Ok(false), |error| Err(error.into()))
        }
    };
    done.map(Value::from)
}

impl Begin {
    /// Gives the run's key.
    fn run(self, job: &Job) -> Result<Option<String>, Error> {
        let lent = self.has_connection.then(|| Lent::last_used().map(Rc::new).ok_or_else(closed));
        let lent = lent.transpose()?;
        let key = match self.key.as_deref() {
            Some("scheduled") => Some(scheduled_key(&self.name)?),
            key => key.filter(|key| !key.is_empty()).map(Into::into),
        };
        let mut launch = host::launch(&self.name, self.subsystem.as_deref());
        (launch.key, launch.params) = (key.clone(), self.params.clone());
        let file = lent.as_ref().and_then(|lent| lent.connection().path());
        launch.database = file.filter(|file| !file.is_empty()).map(Into::into);

        TOLD.store(false, Relaxed);
        lent.iter().for_each(|lent| lent.session().forget_ends());
        job.listen()?;
        let was_ending = job.is_ending();
        host::begin_launch(job, launch).map_err(|error| match error {
            registry::Error::Ended => stop(job),
            registry::Error::AlreadyRunning { .. } | registry::Error::SubsystemEnded(_) => {
                // A refusal ends the job for the sake of the shell. This host heeds errors.
                let _ = was_ending || job.reset();
                Error::new(Kind::AlreadyRunning, error)
            }
            _ => Error::refused(error),
        })?;

        let signals_before = job.config("signals")?;
        let borrows_interrupt =
            self.hears_interrupts && signals_before != "off" && !signals_before.contains("INT");
        let block = Block { lent, steps: None.into(), signals_before, borrows_interrupt };
        if borrows_interrupt {
            job.set_config("signals", &format!("{},INT", block.signals_before))?;
        }
        let unfinished = match (self.restart, self.resume) {
            (true, _) => Unfinished::Restart,
            (_, true) => Unfinished::Resume,
            _ => Unfinished::ResumeIfSame,
        };
        let mut visible = self.params.clone();
        visible.extend(key.clone().map(|key| ("key".into(), key)));
        Params::set(job, visible);
        if let Some(lent) = &block.lent {
            let work = Work { name: self.name, key: key.clone(), params: self.params, unfinished };
            match Steps::start_on(Box::new(Shared(lent.clone())), lent.session(), work) {
                Ok(steps) => *block.steps.borrow_mut() = Some(steps),
                Err(error) => return block.close(job, Err(error.0)).map(|()| key),
            }
        }
        BLOCK.set(Some(Rc::new(block)));
        Ok(key)
    }
}

/// A block cannot be skipped on a day that its calendars rule out, so the launcher picks the slot.
fn scheduled_key(name: &str) -> Result<String, Error> {
    let parent = Registry::from_env().ok().and_then(|it| Run::named(name).parent_run(&it));
    parent.filter(|parent| parent.name == name).and_then(|parent| parent.key).ok_or_else(|| {
        Error::refused(format!(
            "the key \"scheduled\" comes from the launcher: start this program with \
             `jobend exec --name {name} --key=scheduled -- COMMAND`"
        ))
    })
}

impl Block {
    /// Says whether the step ran and committed.
    fn step(
        &self,
        job: &Job,
        name: &str,
        version: &str,
        sql: Option<String>,
        work: &dyn Fn() -> bool,
    ) -> Result<bool, Error> {
        let nested = |_| Error::refused("a step cannot begin inside another");
        let mut steps = self.steps.try_borrow_mut().map_err(nested)?;
        let (Some(lent), Some(steps)) = (&self.lent, steps.as_mut()) else {
            return Err(Error::refused("steps need a connection, to hold their checkpoints"));
        };
        if lent.is_closed() {
            return Err(closed());
        }
        let Some(step) = steps.begin_versioned(name, version).map_err(|error| error.0)? else {
            return Ok(false);
        };
        let journal = Journal::of(job);
        journal.begin_step(|| name.into());
        let changes_before = total_changes(lent);
        let (mut worked, tried_to_commit) = lent.session().without_commits(|| match sql {
            Some(sql) => run_to_the_end(lent.connection(), &sql).map_err(Error::from),
            None => call(lent, name, work),
        });
        if tried_to_commit {
            worked = Err(broken(name, "tried to commit, as executescript() and `with db` do"));
        }
        let changes = worked.is_ok().then(|| total_changes(lent)?.checked_sub(changes_before?));
        let done = if lent.is_closed() {
            std::mem::forget(step);
            Err(closed())
        } else if worked.is_ok() && TOLD.load(Relaxed) {
            Err(stop(job))
        } else {
            worked.and_then(|()| step.commit().map_err(|error| error.0))
        };
        match &done {
            Ok(()) => journal.advance_step(changes.flatten().unwrap_or(0), State::Completed, None),
            Err(_) if job.is_ending() => {
                journal.advance_step(0, State::Stopped, Some(SqlState::JOB_ENDED))
            }
            Err(error) => journal.advance_step(0, State::Failed, error.state),
        }
        done.map(|()| true)
    }

    fn finish(&self, job: &Job, failure: Option<Failure>) -> Result<(), Error> {
        BLOCK.take();
        let steps = self.steps.take();
        if let Some(Failure { exit_code, sqlstate, text }) = failure {
            let sqlstate = sqlstate.and_then(|state| state.parse().ok());
            return self.record(
                job,
                Ending { sqlstate, message: Some(text), ..Ending::of_code(exit_code) },
            );
        }
        // A block that has caught its stop, or has left a loop for the end, did not finish.
        let was_stopped = job.has_told_sql()
            || self
                .lent
                .as_ref()
                .is_some_and(|lent| lent.session().last_sqlstate() == Some(SqlState::JOB_ENDED));
        let finished = match steps {
            _ if job.is_ending() && (was_stopped || TOLD.load(Relaxed)) => {
                report_once(job, &SqlError::new(SqlState::JOB_ENDED, stop(job).message));
                Err(stop(job))
            }
            _ if self.lent.as_ref().is_some_and(|lent| lent.is_closed()) => Err(closed()),
            Some(steps) => steps.finish().map_err(|error| error.0),
            None => Ok(()),
        };
        self.close(job, finished)
    }

    fn close(&self, job: &Job, outcome: Result<(), Error>) -> Result<(), Error> {
        let outcome = outcome.map_err(|error| error.or_stop(job));
        let ending = outcome.as_ref().err().map_or(Ending::of_code(0), |error| Ending {
            sqlstate: error.state,
            message: Some(error.message.clone()),
            ..Ending::of_code(error.kind.exit_code())
        });
        self.record(job, ending).and(outcome)
    }

    fn record(&self, job: &Job, ending: Ending) -> Result<(), Error> {
        job.set_config("signals", &self.signals_before)?;
        if self.borrows_interrupt {
            job.confine_signal(signal_hook::consts::SIGINT);
        }
        host::finish_as(job, &ending).map(drop).map_err(Error::failed)
    }
}

/// Calls the host's function. A driver begins a new transaction by itself once the step's is rolled
/// back, so a savepoint shows whether it is still the same.
fn call(lent: &Lent, name: &str, work: &dyn Fn() -> bool) -> Result<(), Error> {
    lent.connection().execute_batch("SAVEPOINT jobend_step")?;
    if !work() || lent.is_closed() {
        // The host has its own error to raise, and only needs to know that this one failed.
        return Err(Error::failed("the step failed"));
    }
    lent.connection().execute_batch("RELEASE jobend_step").map_err(|error| {
        let is_gone = error.to_string().contains("no such savepoint");
        match lent.session().job() {
            job if is_gone && job.is_ending() => stop(job),
            _ if is_gone => broken(name, "went on after its transaction was rolled back"),
            _ => error.into(),
        }
    })
}

/// Asked in SQL, since the C function for 64 bits is missing in an old host.
fn total_changes(lent: &Lent) -> Option<u64> {
    let count =
        lent.connection().query_row("SELECT total_changes()", [], |row| row.get::<_, i64>(0));
    count.ok()?.try_into().ok()
}

fn broken(step: &str, how: &str) -> Error {
    let text = format!("step '{step}' {how}; nothing of it is kept");
    SqlError::new("2D000".parse().expect("a valid state"), text).into()
}

fn stop(job: &Job) -> Error {
    let lapsed = || SqlError::new(SqlState::JOB_ENDED, "end requested");
    Error::from(job.end().map_or_else(lapsed, |end| end.error())).into_kind(Kind::Stopped)
}

fn closed() -> Error {
    Error::failed("the connection was closed before the job had finished")
}

struct Shared(Rc<Lent>);

impl Deref for Shared {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0.connection()
    }
}
