//! `jobend drill`: on copies, stops and kills a script at many moments, resumes it, and compares
//! what it leaves with a clean run's.

mod snapshot;

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::report::{COMPLETED, ENDED, FAILED, Failure, say};
use super::script_args::ScriptArgs;
use crate::end::{Job, signals};
use crate::script::{self, EngineKind, Script};
use snapshot::Snapshot;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    script: ScriptArgs,
    /// How many moments in time to stop at; as many ends of steps are tried too
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    moments: u32,
}

/// When to interrupt a run, and with which signal.
enum Moment {
    AfterStep { number: usize, label: String, signal: Signal },
    At { time: Duration, signal: Signal },
}

impl Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AfterStep { label, signal, .. } => {
                write!(f, "{} just after step {label} committed", signals::name(signal.as_raw()))
            }
            Self::At { time, signal } => {
                write!(f, "{} after {time:.1?}", signals::name(signal.as_raw()))
            }
        }
    }
}

pub(super) fn execute(args: &Args) -> Result<u8, Failure> {
    let script = load(&args.script)?;
    let job = Job::process().map_err(|error| Failure::refused(error.message))?;
    job.set_config("signals", "TERM,INT").and_then(|()| job.listen()).map_err(Failure::failed)?;
    let drill = Drill {
        args: &args.script,
        job,
        folder: TempDir::with_prefix("jobend-drill-").map_err(cannot)?,
    };
    if let Some(db) =
        args.script.db.as_ref().and_then(|db| script::locate(db.to_str()?)).filter(|db| db.exists())
    {
        script::copy_database(&db, &drill.path("original"))?;
    }

    // What two clean runs disagree on, such as a timestamp, can only be compared by its size.
    let (mut clean, took) = drill.clean_run()?;
    clean.loosen(&drill.clean_run()?.0).iter().for_each(|name| {
        say(format_args!("{name} differs between clean runs, so only its rows are counted"))
    });
    for table in script::written_on_end(&script, &args.script.trial_options()?)?
        .iter()
        .filter(|table| !table.starts_with("sqlite_"))
    {
        say(format_args!("table {table} is written by `on end`, so it is not compared"));
        clean.ignore(table);
    }

    let (moments, mut interrupted) = (moments(&script, took, args.moments), 0);
    if took > Duration::from_secs(1) {
        say(format_args!(
            "a clean run takes {took:.1?}, and {} more are to come; --moments sets how many",
            moments.len()
        ));
    }
    for moment in &moments {
        drill.reset().map_err(cannot)?;
        let first = drill.run(Some(moment))?;
        interrupted += usize::from(!first.success());
        let last = if first.code().is_none_or(|code| code == i32::from(ENDED)) {
            drill.run(None)?
        } else {
            first
        };
        let fault = if last.success() {
            clean.difference(&drill.snapshot()?)
        } else {
            Some(drill.last_words())
        };
        if let Some(fault) = fault {
            return Err(Failure::new(FAILED, format!("not safe to stop: with {moment}, {fault}")));
        }
    }
    say(format_args!(
        "safe to stop under a --key: {interrupted} of {} runs were interrupted, and each resumed to a clean run's result",
        moments.len()
    ));
    Ok(COMPLETED)
}

fn load(args: &ScriptArgs) -> Result<Script, Failure> {
    if args.engine != EngineKind::Sqlite {
        return Err(Failure::refused(
            "a drill needs the SQLite engine: it cannot redirect DataFusion's COPY",
        ));
    }
    if !args.script.is_file() && args.script.exists() || args.script.as_os_str() == "-" {
        return Err(Failure::refused("a drill runs the script many times, so it must be a file"));
    }
    let script = args.load()?;
    script.refuse_outside_code()?;
    script.missing_params(&args.trial_options()?.params).next().map_or(Ok(()), Err)?;
    Ok(script)
}

fn moments(script: &Script, took: Duration, count: u32) -> Vec<Moment> {
    let signals = [Signal::TERM, Signal::KILL];
    let steps: Vec<_> = script.steps.iter().filter(|step| step.is_work()).collect();
    let boundaries =
        steps.iter().step_by(steps.len().div_ceil(count as usize).max(1)).flat_map(|step| {
            signals.map(|signal| Moment::AfterStep {
                number: step.number,
                label: step.label(),
                signal,
            })
        });
    let times = (0..count).zip(signals.into_iter().cycle());
    boundaries
        .chain(times.map(|(index, signal)| Moment::At {
            time: took * (2 * index + 1) / (2 * count),
            signal,
        }))
        .collect()
}

fn cannot(cause: io::Error) -> Failure {
    Failure::failed(format!("cannot run the drill: {cause}"))
}

struct Drill<'a> {
    args: &'a ScriptArgs,
    job: &'a Job,
    folder: TempDir,
}

impl Drill<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The name that the copy of the database has among the redirected files.
    fn copy(&self) -> Option<PathBuf> {
        Some(
            self.path("sandbox")
                .join(format!("main-{}", self.args.db.as_ref()?.file_name()?.display())),
        )
    }

    fn reset(&self) -> io::Result<()> {
        let _ = fs::remove_dir_all(self.path("sandbox"));
        fs::create_dir(self.path("sandbox"))?;
        self.copy()
            .filter(|_| self.path("original").exists())
            .map_or(Ok(()), |copy| fs::copy(self.path("original"), copy).map(drop))
    }

    fn clean_run(&self) -> Result<(Snapshot, Duration), Failure> {
        self.reset().map_err(cannot)?;
        let started = Instant::now();
        if !self.run(None)?.success() {
            return Err(Failure::failed(format!("even with no stop, {}", self.last_words())));
        }
        let took = started.elapsed();
        Ok((self.snapshot()?, took))
    }

    fn snapshot(&self) -> Result<Snapshot, Failure> {
        Snapshot::take(&self.path("sandbox"))
            .map_err(|cause| Failure::failed(format!("cannot read what the run left: {cause}")))
    }

    fn last_words(&self) -> String {
        let messages = fs::read_to_string(self.path("stderr")).unwrap_or_default();
        format!(
            "the run says: {}",
            messages.lines().last().unwrap_or("nothing").trim_start_matches("jobend: ")
        )
    }

    fn command(&self) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        // A name and key of its own keep it clear of any real run's checkpoint in the copy.
        command
            .args(["run", "--name", "jobend-drill", "--key", "drill", "--quiet", "--sandbox"])
            .arg(self.path("sandbox"));
        command
            .args(self.copy().into_iter().flat_map(|copy| [OsString::from("--db"), copy.into()]));
        command
            .args(self.args.params.iter().map(|(name, value)| format!("--param={name}={value}")));
        command.args(self.args.single_transaction.then_some("--single-transaction"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| {
            name.as_encoded_bytes().starts_with(b"JOBEND_") || name == "NOTIFY_SOCKET"
        }) {
            command.env_remove(name);
        }
        command.env("JOBEND_HOME", self.path("home"));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(self.path("stderr"))?);
        Ok(command)
    }

    fn run(&self, moment: Option<&Moment>) -> Result<ExitStatus, Failure> {
        let mut command = self.command().map_err(cannot)?;
        if let Some(Moment::AfterStep { number, signal, .. }) = moment {
            command.arg(format!("--raise-after={number}:{}", signal.as_raw()));
        }
        let child = command.arg("--").arg(&self.args.script).spawn().map_err(cannot)?;
        if let Some(Moment::At { time, signal }) = moment {
            self.job.wait_timeout(*time);
            // The child has not been reaped, so the id is still its own.
            let _ = kill_process(Pid::from_child(&child), *signal);
        }
        let status = script::wait_for_child(child, self.job, kill_process).map_err(cannot)?;
        self.job.check().map_err(|stop| Failure::new(ENDED, stop))?;
        Ok(status)
    }
}
