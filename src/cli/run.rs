//! `jobend run`: a SQL script as a job.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::job_args::{JobArgs, is_catching_up};
use super::launch::{Attempt, Context, Work, maybe_detached};
use super::progress::Progress;
use super::recorder::{Recorder, Tally};
use super::report::{COMPLETED, FAILED, Failure, parse_duration, say};
use super::script_args::{DrillHooks, ScriptArgs};
use crate::registry::Ending;
use crate::script::checkpoint::Unfinished;
use crate::script::{self, Format, Kind, Options, Receipt, Script};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    script: ScriptArgs,
    /// The job's name [default: the script's file stem]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Finish the unfinished run, however old it is
    #[arg(long, conflicts_with = "restart")]
    resume: bool,
    /// Abandon the unfinished run and start from the first step; what it committed stays
    #[arg(long)]
    restart: bool,
    /// How results are printed
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Fail a step that takes longer than this
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    step_timeout: Option<Duration>,
    /// Run the script again and again, this far apart, until an end arrives
    #[arg(long, value_name = "D", value_parser = parse_duration, conflicts_with = "key")]
    repeat: Option<Duration>,
    /// Print no progress
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    drill: DrillHooks,
    #[command(flatten)]
    job: JobArgs,
}

impl Args {
    pub(super) fn into_job(self) -> Option<(String, JobArgs)> {
        Some((self.options().ok()?.name, self.job))
    }

    fn options(&self) -> Result<Options, Failure> {
        let options = self.script.options()?;
        let unfinished = match (self.resume, self.restart) {
            (true, _) => Unfinished::Resume,
            (_, true) => Unfinished::Restart,
            _ => Unfinished::ResumeIfSame,
        };
        Ok(Options {
            name: self.name.clone().unwrap_or(options.name),
            db_must_exist: self.job.persistent,
            unfinished,
            step_timeout: self.step_timeout,
            repeat: self.repeat,
            format: self.format,
            sandbox: self.drill.sandbox.clone(),
            raise_after: self.drill.raise_after,
            ..options
        })
    }
}

pub(super) fn execute(mut args: Args) -> Result<u8, Failure> {
    // A drill's runs are no work that anybody is waiting for.
    args.job.unrecorded = args.drill.sandbox.is_some();
    let options = args.options()?;
    maybe_detached(&args.job, &options.name.clone(), || launch(&args, options))
}

fn launch(args: &Args, mut options: Options) -> Result<u8, Failure> {
    let Some(mut launch) = args.job.launch(&options.name)? else { return Ok(COMPLETED) };
    options.key.clone_from(&launch.key);
    if launch.key.is_none() && !args.restart && is_catching_up(&options.name) {
        // `catch-up` leaves the key out only to finish a run that had none.
        options.unfinished = Unfinished::Resume;
    }
    launch.params.clone_from(&options.params);
    if let Some(key) = &launch.key {
        options.params.entry("key".into()).or_insert_with(|| key.clone());
    }
    let database = options.db.as_ref().and_then(|db| script::locate(db.to_str()?));
    // Scripts that are piped in have nothing in common but the name that we gave them.
    let piped = args.name.is_none() && args.script.script.as_os_str() == "-";
    if piped && launch.key.is_some() {
        return Err(Failure::refused(
            "a script on standard input needs a --name to go with its --key",
        ));
    }
    let state = options.state.as_ref().and_then(|state| std::path::absolute(state).ok());
    launch.database = database
        .as_ref()
        .or(state.as_ref())
        .map(|path| path.display().to_string())
        .or_else(|| piped.then(|| format!("memory of pid {}", std::process::id())));

    // Until the script has been read nothing has begun, and a signal may as well kill.
    let script = args.script.load();
    let process = args.job.take_over_process()?;
    // It outlives the run's record and its notification.
    let mut receipt = None;
    let work = script.map(|script| ScriptWork {
        script,
        options,
        database,
        quiet: args.quiet,
        tally: Tally::default(),
        receipt: &mut receipt,
    });
    process.supervise(&args.job, launch, work)
}

struct ScriptWork<'a> {
    script: Script,
    options: Options,
    database: Option<PathBuf>,
    quiet: bool,
    tally: Tally,
    receipt: &'a mut Option<Receipt>,
}

impl Work for ScriptWork<'_> {
    fn attempt(&mut self, context: &Context<'_>) -> Attempt {
        let Self { script, options, tally, .. } = self;
        options.run = context.run.as_ref().map(|run| run.number().unsigned_abs());
        options.environment = context
            .child_environment()
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        options.max_rows = context.process.limits.rows;
        if tally.has_begun {
            // After a suspension, however long, the unfinished run is this one.
            options.unfinished = Unfinished::Resume;
        }
        let mut recorder = Recorder::new(context, script, tally, Progress::new(script, self.quiet));
        let error = match script::run(script, options, context.process.job, &mut recorder) {
            Ok(receipt) => {
                *self.receipt = receipt;
                return Attempt::Over(Ending::of_code(COMPLETED));
            }
            Err(error) if error.kind == Kind::Unavailable && context.launch.persistent => {
                return Attempt::Outage(error.to_string());
            }
            Err(error) => error,
        };
        say(&error);
        let hopeless = recorder
            .hopeless_limit(options.repeat.is_some())
            .filter(|_| error.kind == Kind::Stopped)
            .inspect(|why| say(why));
        let code = if hopeless.is_some() { FAILED } else { error.kind.exit_code() };
        Attempt::Over(Ending {
            sqlstate: error.state,
            message: hopeless.or(Some(error.to_string())),
            ..Ending::of_code(code)
        })
    }

    fn is_reachable(&mut self) -> bool {
        let Some(path) = &self.database else { return true };
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).is_ok_and(|db| {
            let locking =
                db.busy_timeout(Duration::ZERO).and_then(|()| db.execute_batch("BEGIN EXCLUSIVE"));
            !locking.is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
        })
    }
}
