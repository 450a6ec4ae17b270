//! What the DataFusion guard costs, and how soon jobend stops a query beside its peers.
//!
//! `cargo bench --all-features --bench datafusion -- --help` lists the parts. It needs Linux.

mod allocator;
mod cost;
mod idle;
mod plot;
mod queries;
mod report;
mod stop;
#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../../tests/datafusion/tpch/queries.rs"]
mod tpch;
mod worker;

use std::path::PathBuf;
use std::process::Command;

use clap::{Parser, ValueEnum};
use datafusion::prelude::SessionContext;
use jobend::Job;
use tokio::runtime::Runtime;

use stop::Engine;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Only generate the data
    Data,
    /// Compare the 22 TPC-H results at scale 1 with the published answers
    Answers,
    /// Run time with the guard and without
    Time,
    /// Planning time with the guard and without
    Planning,
    /// Peak heap with the guard and without
    Memory,
    /// Instructions with the guard and without, at a tenth of the scale (needs valgrind)
    Instructions,
    /// Stop each query at many moments, and keep the results beside the data
    Stop,
    /// Print the results of `stop`
    Report,
    /// Draw the results of `stop` in docs/
    Plot,
    #[value(hide = true)]
    CountedMemory,
    #[value(hide = true)]
    CountedInstructions,
    #[value(hide = true)]
    Worker,
}

#[derive(Parser)]
struct Options {
    #[arg(default_values = ["answers", "time", "planning", "memory", "stop", "report"])]
    parts: Vec<Part>,
    /// TPC-H scale factor
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Only these queries, by name
    #[arg(long, value_delimiter = ',')]
    queries: Vec<String>,
    /// The engines for `stop`
    #[arg(long, value_delimiter = ',', default_value = "jobend,duckdb,stock")]
    engines: Vec<Engine>,
    /// Moments for each query; stock DataFusion gets at most 3, and a row store 8
    #[arg(long, default_value_t = 20)]
    moments: usize,
    /// Spread the moments over no more than this many seconds of a query
    #[arg(long, default_value_t = 60.0)]
    window: f64,
    /// Runs of each query for `time` and `memory`
    #[arg(long, default_value_t = 6)]
    rounds: usize,
    /// A Python that has the packages duckdb and, for PostgreSQL, psycopg
    #[arg(long, env = "JOBEND_BENCH_PYTHON", default_value = "python3")]
    python: PathBuf,
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn data(&self) -> PathBuf {
        self.data_at(self.scale)
    }

    fn data_at(&self, scale: f64) -> PathBuf {
        support::tpch::cache(scale)
    }

    fn wants(&self, query: &str) -> bool {
        self.queries.is_empty() || self.queries.iter().any(|name| name == query)
    }

    /// A context over the data, guarded if it is given a job.
    fn context(&self, runtime: &Runtime, job: Option<&Job>) -> Result<SessionContext> {
        let context = SessionContext::new();
        if let Some(job) = job {
            jobend::datafusion::attach(&context, job)?;
        }
        runtime.block_on(tpch::generate(&self.data(), self.scale))?;
        runtime.block_on(tpch::register(&context, &self.data()))?;
        Ok(context)
    }

    /// The arguments that make another process of this program run `part` on the same queries.
    fn pass_to(&self, command: &mut Command, part: &str, scale: f64) {
        command.args([part, &format!("--scale={scale}"), &format!("--rounds={}", self.rounds)]);
        command.args(self.queries.iter().map(|name| format!("--queries={name}")));
    }
}

fn main() -> Result {
    let (options, runtime) = (Options::parse(), Runtime::new()?);
    for part in &options.parts {
        match part {
            Part::Data => drop(options.context(&runtime, None)?),
            Part::Answers => cost::answers(&options, &runtime)?,
            Part::Time => cost::time(&options, &runtime)?,
            Part::Planning => cost::planning(&options, &runtime)?,
            Part::Memory => cost::memory(&options)?,
            Part::CountedMemory => cost::counted_memory(&options, &runtime)?,
            Part::Instructions => cost::instructions(&options, &runtime)?,
            Part::CountedInstructions => cost::counted_instructions(&options, &runtime)?,
            Part::Stop => stop::measure(&options, &runtime)?,
            Part::Report => report::print(&options)?,
            Part::Plot => plot::draw(&options)?,
            Part::Worker => worker::serve(&options, &runtime)?,
        }
    }
    Ok(())
}
