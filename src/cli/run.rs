//! `jobend run`: a SQL script as a job.

use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;

use super::progress::Progress;
use super::report::{COMPLETED, Failure, parse_duration, say};
use super::script_args::{DrillHooks, ScriptArgs};
use crate::end::{Job, signals};
use crate::script::checkpoint::Unfinished;
use crate::script::{self, Format, Options};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    script: ScriptArgs,
    /// The job's name [default: the script's file stem]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The unit of work, such as a date; a key that has finished does nothing
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Finish the unfinished run, however old it is
    #[arg(long, conflicts_with = "restart")]
    resume: bool,
    /// Abandon the unfinished run and start from the first step; what it committed stays
    #[arg(long)]
    restart: bool,
    /// How results are printed
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The time from a signal or a limit to the deadline [default: 25s]
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Ask for a controlled end after this long
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    time_limit: Option<Duration>,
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
}

impl Args {
    fn options(&self) -> Result<Options, Failure> {
        let options = self.script.options()?;
        let unfinished = match (self.resume, self.restart) {
            (true, _) => Unfinished::Resume,
            (_, true) => Unfinished::Restart,
            _ => Unfinished::ResumeIfSame,
        };
        Ok(Options {
            name: self.name.clone().unwrap_or(options.name),
            key: self.key.clone(),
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

pub(super) fn execute(args: Args) -> Result<u8, Failure> {
    let job = Job::process().map_err(|error| Failure::refused(error.message))?;
    let options = args.options()?;
    // Until the script has been read nothing has begun, and a signal may as well kill.
    let script = args.script.load()?;
    args.grace.into_iter().for_each(|grace| job.set_grace(grace));
    args.time_limit.into_iter().for_each(|limit| job.set_time_limit(Some(limit)));
    own_the_process(job)?;
    script::run(&script, &options, job, &mut Progress::new(&script, args.quiet))?;
    Ok(COMPLETED)
}

/// Listens as a command should, and exits at the deadline whatever the engine is doing.
fn own_the_process(job: &'static Job) -> Result<(), Failure> {
    job.exit_at_deadline();
    job.before_exit(|| {
        // The run has usually been stopped too, and then says more and exits by itself.
        std::thread::sleep(Duration::from_millis(100));
        job.end().inspect(|end| say(format_args!("{}; the deadline has passed", end.error())));
    });
    if std::env::var_os("JOBEND_SIGNALS").is_none_or(|signals| signals.is_empty()) {
        let hangup = if signals::is_ignored(libc::SIGHUP) { "" } else { ",HUP" };
        job.set_config("signals", &format!("TERM,INT{hangup}")).map_err(Failure::failed)?;
    }
    signals::escalate_on_repeat(libc::SIGINT);
    job.listen().map_err(Failure::failed)
}
