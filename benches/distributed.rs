//! What leases cost, and how soon workers fall idle, beside stock datafusion-distributed.
//!
//! `cargo bench --all-features --bench distributed [-- overhead|stop]`. Workers are copies of this
//! program, on loopback. `TPCH_SCALE` (1) and `ROUNDS` (3) set the size. Linux only.

#[path = "../tests/distributed/cpu.rs"]
mod cpu;
#[allow(dead_code)]
#[path = "datafusion/queries.rs"]
mod slow;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/datafusion/tpch/queries.rs"]
mod tpch;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{DistributedExt, SessionStateBuilderExt, WorkerResolver};
use jobend::datafusion::distributed::{self, Access, Worker};
use jobend::{Job, Mode};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

use support::process::Running;

const MOMENTS_MS: [u64; 7] = [50, 150, 300, 500, 750, 1000, 1500];
const GIVE_UP: Duration = Duration::from_secs(2);

struct Urls(Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

struct Cluster {
    workers: Vec<Running>,
    ctx: SessionContext,
    job: Job,
}

impl Cluster {
    async fn start(kind: &str, size: usize, data: &Path) -> Result<Self> {
        let start = |_| {
            Running::spawn(Command::new(std::env::current_exe().unwrap()).args(["worker", kind]))
        };
        let mut workers: Vec<_> = (0..size).map(start).collect();
        workers.iter_mut().for_each(|worker| worker.wait_for("\n"));
        let addresses: Vec<_> =
            workers.iter().map(|worker| worker.stdout().trim().to_owned()).collect();
        let (mut ctx, job) = (SessionContext::new(), Job::new());
        if kind == "jobend" {
            distributed::attach(&ctx, &job, &addresses, Access::new("benchmark")?)?;
        } else {
            let urls =
                Urls(addresses.iter().map(|it| format!("http://{it}").parse().unwrap()).collect());
            let state = SessionStateBuilder::new()
                .with_default_features()
                .with_distributed_worker_resolver(urls);
            ctx = state.with_distributed_planner().build().into();
        }
        // Small enough for every table of the two joins to reach eight workers.
        ctx.sql("SET distributed.file_scan_config_bytes_per_partition = 500000").await?;
        ctx.sql(&format!("SET distributed.max_tasks_per_stage = {}", size.max(2))).await?;
        tpch::register(&ctx, data).await?;
        Ok(Self { workers, ctx, job })
    }

    fn cpu(&self) -> Duration {
        self.workers.iter().map(Running::pid).chain([std::process::id()]).map(cpu::used).sum()
    }

    /// Wall and CPU time, and the rows.
    async fn time(&self, sql: &str) -> Result<([Duration; 2], Vec<Vec<String>>)> {
        let (cpu, start) = (self.cpu(), Instant::now());
        let rows = self.ctx.sql(sql).await?.collect().await?;
        let wall = start.elapsed();
        self.idle_after(Instant::now());
        Ok(([wall, self.cpu().saturating_sub(cpu)], tpch::to_text(&rows)))
    }

    /// The start of the first 30 ms in which no worker's thread ran or waited to.
    fn idle_after(&self, request: Instant) -> Duration {
        let mut since = None;
        while request.elapsed() < GIVE_UP {
            let is_busy = self.workers.iter().any(|worker| cpu::is_busy(worker.pid()));
            since = if is_busy { None } else { since.or(Some(Instant::now())) };
            match since {
                Some(since) if since.elapsed() > Duration::from_millis(30) => {
                    return since - request;
                }
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        GIVE_UP
    }

    /// Stock has no end to ask for, so its query is dropped.
    async fn stop(&self, kind: &str, sql: &str, moment: u64) -> Result<Duration> {
        let query = tokio::spawn(self.ctx.sql(sql).await?.collect());
        std::thread::sleep(Duration::from_millis(moment));
        assert!(!query.is_finished(), "{:?}", query.await);
        let request = Instant::now();
        if kind == "jobend" {
            _ = self.job.request_end(Mode::Controlled)
        } else {
            query.abort()
        }
        let idle = self.idle_after(request);
        assert!(!matches!(query.await, Ok(Ok(_))));
        self.job.reset();
        Ok(idle)
    }
}

async fn overhead(data: &Path, rounds: usize) -> Result<()> {
    let clusters =
        [Cluster::start("stock", 3, data).await?, Cluster::start("jobend", 3, data).await?];
    let mut totals = [[0.0; 2]; 2];
    println!(
        "TPC-H on 3 workers, best of {rounds}, in ms\nquery    stock   jobend  stock CPU  jobend CPU"
    );
    for number in 1..=22 {
        let (mut best, mut rows) = ([[f64::MAX; 2]; 2], [Vec::new(), Vec::new()]);
        for side in [0, 1, 1, 0].into_iter().cycle().skip(number % 2 * 2).take(2 * rounds) {
            let times;
            (times, rows[side]) = clusters[side].time(&tpch::query(number)).await?;
            best[side] = [0, 1].map(|at| best[side][at].min(times[at].as_secs_f64() * 1e3));
        }
        assert_eq!(rows[0], rows[1], "query {number}");
        println!(
            "{number:5} {:8.1} {:8.1} {:10.1} {:11.1}",
            best[0][0], best[1][0], best[0][1], best[1][1]
        );
        totals = [0, 1].map(|side| [0, 1].map(|at| totals[side][at] + best[side][at]));
    }
    let [wall, cpu] = [0, 1].map(|at| (totals[1][at] / totals[0][at] - 1.0) * 100.0);
    println!("total {:8.1} {:8.1}: {wall:+.1}% wall, {cpu:+.1}% CPU\n", totals[0][0], totals[1][0]);
    Ok(())
}

async fn stop(data: &Path) -> Result<()> {
    println!("Request to all workers idle, in ms\nquery         workers  median     max   stock");
    for slow::Query { name, sql, .. } in &slow::all()[..2] {
        for size in [1, 2, 4, 8] {
            let (cluster, mut times) = (Cluster::start("jobend", size, data).await?, Vec::new());
            for moment in MOMENTS_MS {
                times.push(cluster.stop("jobend", sql, moment).await?.as_secs_f64() * 1e3);
            }
            times.sort_by(f64::total_cmp);
            let stock = Cluster::start("stock", size, data).await?.stop("stock", sql, 1500).await?;
            let stock = format!("{}{}", if stock == GIVE_UP { ">" } else { "" }, stock.as_millis());
            println!(
                "{name:13} {size:7} {:7.1} {:7.1} {stock:>7}",
                times[times.len() / 2],
                times[times.len() - 1]
            );
        }
    }
    Ok(())
}

async fn serve(kind: &str) -> Result<()> {
    let any_port = ([127, 0, 0, 1], 0).into();
    if kind == "jobend" {
        let worker = Worker::bind(any_port, Access::new("benchmark")?)?;
        println!("{}", worker.address());
        worker.serve(Job::new()).await?;
    } else {
        let incoming = TcpIncoming::bind(any_port)?.with_nodelay(Some(true));
        println!("{}", incoming.local_addr()?);
        let service = datafusion_distributed::Worker::default().into_worker_server();
        Server::builder().add_service(service).serve_with_incoming(incoming).await.unwrap();
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    if let [worker, kind] = &args[..]
        && worker == "worker"
    {
        return serve(kind).await;
    }
    let number =
        |name, default| std::env::var(name).map_or(default, |text| text.parse::<f64>().unwrap());
    let scale = number("TPCH_SCALE", 1.0);
    let data = support::tpch::cache(scale);
    tpch::generate(&data, scale).await?;
    let wants = |part: &str| args.is_empty() || args.iter().any(|arg| arg == part);
    if wants("overhead") {
        overhead(&data, number("ROUNDS", 3.0) as usize).await?;
    }
    if wants("stop") {
        stop(&data).await?;
    }
    Ok(())
}
