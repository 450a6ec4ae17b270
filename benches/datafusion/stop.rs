//! Stops each query at evenly spaced moments, with the engines taking turns.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use clap::ValueEnum;
use tokio::runtime::Runtime;

use crate::queries::{self, Query};
use crate::report::{Trial, save};
use crate::{Options, Result, allocator, idle};

/// The seconds sampled of a query that does not end, and of any on a row store.
const ENDLESS_WINDOW: f64 = 1.0;
/// An engine that is still busy this many seconds after the request is killed.
pub const CAP: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Engine {
    /// DataFusion with the guard, on mimalloc
    Jobend,
    /// The same on the system's allocator
    JobendSystem,
    /// The same on mimalloc, with the caller racing the query against `Job::stopped`
    JobendRaced,
    Duckdb,
    /// DataFusion on mimalloc, cancelled by dropping the query's future
    Stock,
    Postgres,
    /// SQLite with the guard
    SqliteJobend,
    /// SQLite, cancelled by `sqlite3_interrupt`
    SqliteStock,
}

impl Engine {
    pub fn name(self) -> String {
        self.to_possible_value().map_or_default(|value| value.get_name().to_owned())
    }

    /// These take minutes over some of the queries, and lack functions that the later ones call.
    fn is_row_store(self) -> bool {
        matches!(self, Self::Postgres | Self::SqliteJobend | Self::SqliteStock)
    }

    fn most_moments(self) -> usize {
        match self {
            // Nearly every stop of a join costs the whole cap and a new process.
            Self::Stock => 3,
            _ if self.is_row_store() => 8,
            _ => usize::MAX,
        }
    }
}

struct Worker {
    child: Child,
    replies: Receiver<String>,
    /// The child, or its server's process.
    busy_pid: u32,
}

impl Worker {
    fn start(engine: Engine, options: &Options) -> Result<Self> {
        let mut command;
        if matches!(engine, Engine::Duckdb | Engine::Postgres) {
            command = Command::new(&options.python);
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/datafusion/peer_worker.py");
            command.arg(script).arg(engine.name()).arg(options.data());
        } else {
            command = Command::new(std::env::current_exe()?);
            options.pass_to(command.args(["--engines", &engine.name()]), "worker", options.scale);
        }
        if engine == Engine::JobendSystem {
            command.env(allocator::VARIABLE, "system");
        }
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (lines, replies) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().ok_or("no pipe")?);
        std::thread::spawn(move || {
            output.lines().map_while(|it| it.ok()).try_for_each(|it| lines.send(it))
        });
        let mut worker = Self { child, replies, busy_pid: 0 };
        let hint = "benches/all sets the peers up, and --engines leaves one out";
        let pid = worker.replies.recv();
        worker.busy_pid =
            pid.map_err(|_| format!("{} did not start; {hint}", engine.name()))?.parse()?;
        Ok(worker)
    }

    fn run(&mut self, sql: &str, moment: f64) -> Result<Outcome> {
        writeln!(self.child.stdin.as_mut().ok_or("no pipe")?, "{moment} {sql}")?;
        let reply = match self.replies.recv_timeout(Duration::from_secs_f64(moment + CAP)) {
            Err(RecvTimeoutError::Timeout) => {
                return Ok(Outcome::Stopped { returned: f64::INFINITY, idle: f64::INFINITY });
            }
            reply => reply.map_err(|_| format!("this failed: {sql}"))?,
        };
        let times =
            reply.split(' ').map(str::parse).collect::<std::result::Result<Vec<f64>, _>>()?;
        let [started, asked, returned] = times[..] else { return Err(reply.into()) };
        let idle = idle::wait(self.busy_pid, asked.min(returned) + CAP);
        Ok(if asked < returned {
            Outcome::Stopped { returned: returned - asked, idle: idle - asked }
        } else {
            Outcome::FinishedFirst { seconds: returned - started }
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

enum Outcome {
    FinishedFirst { seconds: f64 },
    Stopped { returned: f64, idle: f64 },
}

/// One engine's trials of one query, in a process that lives through them unless it gets stuck.
struct Sweep<'a> {
    engine: Engine,
    query: &'a Query,
    options: &'a Options,
    worker: Option<Worker>,
    span: f64,
    trials: Vec<Trial>,
}

impl Sweep<'_> {
    fn run(&mut self, moment: f64) -> Result<Outcome> {
        let start = || Worker::start(self.engine, self.options);
        let mut worker = self.worker.take().map_or_else(start, Ok)?;
        let outcome = worker.run(&self.query.sql, moment)?;
        match outcome {
            Outcome::Stopped { idle, .. } if idle.is_infinite() => return Ok(outcome),
            Outcome::FinishedFirst { seconds } => self.span = self.span.min(seconds),
            Outcome::Stopped { .. } => {}
        }
        self.worker = Some(worker);
        Ok(outcome)
    }

    fn stop_at(&mut self, fraction: f64) -> Result {
        loop {
            let moment = self.span * fraction;
            if let Outcome::Stopped { returned, idle } = self.run(moment)? {
                self.trials.push(Trial { moment, returned, idle });
                return Ok(());
            }
        }
    }
}

pub fn measure(options: &Options, runtime: &Runtime) -> Result {
    options.context(runtime, None)?;
    for (index, query) in queries::all().iter().enumerate() {
        let runs = |engine: &&Engine| {
            options.wants(query.name) && (index < queries::TUNED || !engine.is_row_store())
        };
        let mut sweeps = Vec::new();
        for &engine in options.engines.iter().filter(runs) {
            let is_endless = query.is_endless || engine.is_row_store();
            let span = if is_endless { ENDLESS_WINDOW.min(options.window) } else { options.window };
            let mut sweep =
                Sweep { engine, query, options, worker: None, span, trials: Vec::new() };
            // This warms the engine up and finds the query's length.
            sweep.run(if is_endless { span / 10.0 } else { span })?;
            sweeps.push(sweep);
        }
        for turn in 0..options.moments {
            for sweep in &mut sweeps {
                let moments = options.moments.min(sweep.engine.most_moments());
                if turn < moments {
                    sweep.stop_at((turn as f64 + 0.5) / moments as f64)?;
                    save(options, query.name, sweep.engine, &sweep.trials)?;
                }
            }
        }
        for sweep in sweeps {
            eprintln!("{} on {}: sampled {:.2} s", query.name, sweep.engine.name(), sweep.span);
        }
    }
    Ok(())
}
