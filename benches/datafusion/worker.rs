//! DataFusion in a process of its own. `duckdb_worker.py` speaks the same protocol.
//!
//! It prints `ready`, then reads lines of `<seconds> <sql>`. It runs the SQL, asks it to stop after
//! those seconds, and prints `<started> <asked> <returned>` on the system's monotonic clock, with
//! `asked` as `nan` if the query was over first.

use std::sync::mpsc;
use std::time::Duration;

use jobend::{Job, Mode, SqlError, SqlState};
use tokio::runtime::Runtime;

use crate::idle::now;
use crate::stop::Engine;
use crate::{Options, Result};

pub fn serve(options: &Options, runtime: &Runtime) -> Result {
    let (job, is_stock) = (Job::new(), options.engines == [Engine::Stock]);
    let context = options.context(runtime, (!is_stock).then_some(&job))?;
    println!("ready");
    for line in std::io::stdin().lines() {
        let line = line?;
        let (seconds, sql) = line.split_once(' ').ok_or("no query")?;
        let (delay, (over, is_over)) = (Duration::from_secs_f64(seconds.parse()?), mpsc::channel());
        let asking = job.clone();
        let timer = std::thread::spawn(move || match is_over.recv_timeout(delay) {
            Ok(()) => f64::NAN,
            Err(_) => (now(), asking.request_end(Mode::Controlled)).0,
        });
        let started = now();
        let outcome = runtime.block_on(async {
            tokio::select! {
                rows = async { context.sql(sql).await?.collect().await } => rows.map(drop),
                // Stock DataFusion is cancelled by dropping its future.
                _ = job.stopped(), if is_stock => Ok(()),
            }
        });
        let returned = now();
        let _ = over.send(());
        let asked = timer.join().map_err(|_| "the timer panicked")?;
        match outcome {
            Err(error) if SqlError::of(&error).is_none_or(|it| it.state != SqlState::JOB_ENDED) => {
                return Err(error.into());
            }
            _ => println!("{started} {asked} {returned}"),
        }
        job.reset();
    }
    Ok(())
}
