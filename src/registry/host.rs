//! Runs of programs that have only SQL to say so: `job_begin()`, `job_finish()` and `JOBEND_JOB`.
//!
//! Such a program may never call `job_finish()`, so its exit finishes the run.

use std::io::Write;
use std::sync::{Arc, Mutex, Weak};

use super::journal::Journal;
use super::link::{Link, Route};
use super::{
    DEFAULT_SUBSYSTEM, Ending, Error, Launch, Level, Registry, Result, Run, State, Which, inherited,
};
use crate::end::exit::{self, ENDED};
use crate::end::{Job, Reason, Request, SqlError, lock, variable};

static OPEN: Mutex<Vec<Weak<Link>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Hosted(Mutex<Hosting>);

#[derive(Default)]
struct Hosting {
    run: Option<Run>,
    /// Whether the pending end only stands for a refused launch.
    refused: bool,
    environment_read: bool,
}

/// Begins or joins the run that the environment names, once per process.
///
/// An extension calls this as it loads. A refused launch is no error here, since the sqlite3
/// shell would go on without the extension: the job is ended instead, so nothing is written.
pub(crate) fn begin_from_environment(job: &Job) -> Result<(), SqlError> {
    let hosted = job.local::<Hosted>();
    let mut hosting = lock(&hosted.0);
    if std::mem::replace(&mut hosting.environment_read, true) {
        return Ok(());
    }
    Journal::of(job)
        .configure(inherited::log_level()?.unwrap_or(Level::Info), inherited::max_warnings()?);
    if let Some(name) = variable("JOBEND_JOB") {
        match hosting.begin(job, launch(&name, variable("JOBEND_SUBSYSTEM").as_deref())) {
            Err(error @ Error::Invalid(_)) => return Err(error.into()),
            Err(error) => warn(&error),
            Ok(_) => {}
        }
    } else if let Ok(registry) = Registry::from_env()
        && let Some(parent) = Run::named("").parent_run(&registry)
    {
        match Run::named(&parent.name).join_run(&registry, job, &parent) {
            Ok(run) => hosting.keep(run),
            Err(error) => warn(&error),
        }
    }
    Ok(())
}

/// The run's number, or `None` if the registry is unusable and the job goes on without it.
pub(crate) fn begin(job: &Job, name: &str, subsystem: Option<&str>) -> Result<Option<i64>> {
    begin_launch(job, launch(name, subsystem))
}

pub(crate) fn begin_launch(job: &Job, launch: Launch) -> Result<Option<i64>> {
    lock(&job.local::<Hosted>().0).begin(job, launch)
}

pub(crate) fn launch(name: &str, subsystem: Option<&str>) -> Launch {
    Run::named(name).subsystem(subsystem.unwrap_or(DEFAULT_SUBSYSTEM))
}

/// Returns whether there was a run. Without a `state` or an exit code, the end decides.
pub(crate) fn finish(job: &Job, how: Option<Result<State, u8>>) -> Result<bool> {
    let ending = match how {
        Some(Ok(state)) => Ending::of_state(state)?,
        Some(Err(code)) => Ending::of_code(code),
        None => Ending::of_code(if job.is_ending() { ENDED } else { 0 }),
    };
    finish_as(job, &ending)
}

pub(crate) fn finish_as(job: &Job, ending: &Ending) -> Result<bool> {
    let hosted = job.local::<Hosted>();
    let mut hosting = lock(&hosted.0);
    let run = hosting.run.take();
    if run.is_none()
        && let Some(link) = Journal::of(job).link()
    {
        return Err(Error::Invalid(format!(
            "run {} is finished by the program that began it, not by SQL",
            link.run
        )));
    }
    if let Some(Err(error)) = run.as_ref().map(|run| run.close(ending)) {
        warn(&error);
    }
    // A member's end belongs to the run that it joined, and a refusal stands until a launch succeeds.
    if !hosting.refused && !run.as_ref().is_some_and(Run::is_member) {
        job.reset();
    }
    Ok(run.is_some())
}

impl Hosting {
    fn begin(&mut self, job: &Job, launch: Launch) -> Result<Option<i64>> {
        if let Some(link) = Journal::of(job).link().filter(|link| link.name == launch.name) {
            return Ok(Some(link.run));
        }
        // A child that names itself leaves its parent's run for one of its own.
        if let Some(joined) = self.run.take_if(|run| run.is_member()) {
            joined.close(&Ending::of_code(0))?;
        }
        if std::mem::take(&mut self.refused) {
            job.reset();
        }
        match Registry::from_env().and_then(|registry| begin_or_join(launch, &registry, job)) {
            Ok(run) => {
                self.keep(run);
                Ok(self.run.as_ref().map(Run::number))
            }
            Err(error @ Error::Storage { .. }) => {
                warn(&error);
                Ok(None)
            }
            Err(error @ (Error::Invalid(_) | Error::Ended)) => Err(error),
            Err(refusal) => {
                // The sqlite3 shell carries on after an error, and the guard must stop it.
                self.refused = job.request_end(Request {
                    note: Some(refusal.to_string()),
                    ..Reason::Program.into()
                });
                Err(refusal)
            }
        }
    }

    fn keep(&mut self, run: Run) {
        exit::witness(finish_all);
        let mut open = lock(&OPEN);
        open.retain(|link| link.strong_count() > 0);
        open.push(Arc::downgrade(&run.link));
        self.run = Some(run);
    }
}

/// A host's own children inherit `JOBEND_JOB`. They are part of its run, not rivals to it.
fn begin_or_join(launch: Launch, registry: &Registry, job: &Job) -> Result<Run> {
    let parent = std::os::unix::process::parent_id();
    match registry.run(&Which::Job(launch.name.clone())) {
        Ok(run) if run.pid == parent && !run.state.is_final() => {
            launch.join_run(registry, job, &run)
        }
        _ => launch.begin(registry, job),
    }
}

/// SQLite is off limits here: the sqlite3 shell's log callback points into the stack of `main`.
fn finish_all(status: u8) {
    // In a forked child the lock may be held by a thread that does not exist there.
    let open = OPEN.try_lock().map_or_default(|open| open.clone());
    for link in open.iter().filter_map(Weak::upgrade) {
        let code = if link.job.is_ending() { ENDED } else { status };
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            link.finish(&Ending::of_code(code), Route::Note)
        }));
    }
}

fn warn(error: &Error) {
    let text = error.to_string().replace(char::is_control, " ");
    let _ = writeln!(std::io::stderr(), "jobend: {text}");
}
