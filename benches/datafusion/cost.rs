//! What the guard costs while no end is pending, beside stock DataFusion in the same process.

use std::hint::black_box;
use std::process::Command;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::prelude::SessionContext;
use jobend::Job;
use tokio::runtime::Runtime;

use crate::report::quantile;
use crate::{Options, Result, allocator, tpch};

const BASICS: [(&str, &str); 5] = [
    ("scan", "SELECT sum(l_extendedprice) FROM lineitem WHERE l_quantity < 24"),
    ("join", "SELECT sum(o_totalprice) FROM lineitem JOIN orders ON l_orderkey = o_orderkey"),
    ("group", "SELECT max(n) FROM (SELECT count(*) AS n FROM lineitem GROUP BY l_partkey)"),
    (
        "moving_sum",
        "SELECT max(s) FROM (SELECT sum(o_custkey) OVER (ORDER BY o_orderkey ROWS 9 PRECEDING) AS s FROM orders)",
    ),
    (
        "recursion",
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n + 1 FROM r WHERE n < 3000) SELECT max(n) FROM r",
    ),
];

fn queries(options: &Options) -> Vec<(String, String)> {
    let tpch = (1..=22).map(|number| (format!("q{number}"), tpch::query(number)));
    let all = tpch.chain(BASICS.map(|(name, sql)| (name.to_owned(), sql.to_owned())));
    all.filter(|(name, _)| options.wants(name)).collect()
}

/// Stock, then guarded.
fn contexts(options: &Options, runtime: &Runtime) -> Result<[SessionContext; 2]> {
    Ok([options.context(runtime, None)?, options.context(runtime, Some(&Job::new()))?])
}

fn run(runtime: &Runtime, context: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    Ok(runtime.block_on(async { context.sql(sql).await?.collect().await })?)
}

fn plan(runtime: &Runtime, context: &SessionContext, sql: &str) -> Result {
    runtime.block_on(async { context.sql(sql).await?.create_physical_plan().await })?;
    Ok(())
}

fn millis(work: impl FnOnce() -> Result) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e3)
}

/// Prints each query's figures, stock and guarded, and their sum over TPC-H.
fn print(title: &str, rows: &[(String, [f64; 2])]) {
    let tpch = || rows.iter().filter(|(name, _)| name.starts_with('q'));
    let total = [0, 1].map(|side| tpch().map(|(_, figures)| figures[side]).sum());
    println!("\n| {title} | stock | guarded | change |\n|---|---|---|---|");
    for (name, [stock, guarded]) in rows.iter().chain([&("TPC-H".to_owned(), total)]) {
        println!(
            "| {name} | {stock:.2} | {guarded:.2} | {:+.2}% |",
            (guarded / stock - 1.0) * 100.0
        );
    }
}

/// The median of `rounds` measurements of each query, with the sides taking turns to go first.
fn compare(
    title: &str,
    rounds: usize,
    options: &Options,
    runtime: &Runtime,
    measure: impl Fn(&SessionContext, &str) -> Result<f64>,
) -> Result {
    let (contexts, mut rows) = (contexts(options, runtime)?, Vec::new());
    for (name, sql) in queries(options) {
        let mut figures = [Vec::new(), Vec::new()];
        contexts.iter().try_for_each(|context| plan(runtime, context, &sql))?;
        for side in (0..rounds).flat_map(|round| [round % 2, 1 - round % 2]) {
            figures[side].push(measure(&contexts[side], &sql)?);
        }
        rows.push((name, figures.map(|figures| quantile(figures, 0.5))));
    }
    print(title, &rows);
    Ok(())
}

pub fn time(options: &Options, runtime: &Runtime) -> Result {
    compare("ms to run", options.rounds, options, runtime, |context, sql| {
        millis(|| run(runtime, context, sql).map(drop))
    })
}

pub fn planning(options: &Options, runtime: &Runtime) -> Result {
    compare("ms to plan", 60, options, runtime, |context, sql| {
        millis(|| plan(runtime, context, sql))
    })
}

pub fn memory(options: &Options) -> Result {
    let mut command = Command::new(std::env::current_exe()?);
    options.pass_to(command.env(allocator::VARIABLE, "counted"), "counted-memory", options.scale);
    succeed(&mut command)
}

pub fn counted_memory(options: &Options, runtime: &Runtime) -> Result {
    compare("peak MB", options.rounds, options, runtime, |context, sql| {
        let (rows, bytes) = allocator::peak_of(|| run(runtime, context, sql));
        rows.map(|_| bytes / 1e6)
    })
}

fn succeed(command: &mut Command) -> Result {
    let status = command.status().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?}: {status}").into()) }
}

/// Counts planning and execution together, on all threads.
pub fn instructions(options: &Options, runtime: &Runtime) -> Result {
    let (dir, scale) = (tempfile::tempdir()?, options.scale / 10.0);
    runtime.block_on(tpch::generate(&options.data_at(scale), scale))?;
    let mut command = Command::new("valgrind");
    command.args(["--quiet", "--tool=callgrind", "--dump-before=*::next_count"]);
    command.arg(format!("--callgrind-out-file={}/count", dir.path().display()));
    options.pass_to(command.arg(std::env::current_exe()?), "counted-instructions", scale);
    succeed(&mut command)?;
    let count = |dump: usize| -> Result<f64> {
        let text = std::fs::read_to_string(dir.path().join(format!("count.{dump}")))?;
        let total = text.lines().find_map(|line| line.strip_prefix("totals: "));
        Ok(total.ok_or("callgrind gave no total")?.trim().parse::<f64>()? / 1e6)
    };
    let rows = queries(options)
        .into_iter()
        .enumerate()
        .map(|(index, (name, _))| Ok((name, [count(3 * index + 2)?, count(3 * index + 3)?])));
    print("million instructions", &rows.collect::<Result<Vec<_>>>()?);
    Ok(())
}

pub fn counted_instructions(options: &Options, runtime: &Runtime) -> Result {
    /// callgrind ends one count and begins the next here.
    #[inline(never)]
    fn next_count() {
        black_box("next count");
    }
    let contexts = contexts(options, runtime)?;
    for (_, sql) in queries(options) {
        contexts.iter().try_for_each(|context| plan(runtime, context, &sql))?;
        next_count();
        for context in &contexts {
            run(runtime, context, &sql)?;
            next_count();
        }
    }
    Ok(())
}

pub fn answers(options: &Options, runtime: &Runtime) -> Result {
    if options.scale != 1.0 {
        return Err("the published answers are for scale 1".into());
    }
    let [stock, guarded] = contexts(options, runtime)?;
    for number in 1..=22 {
        let sql = tpch::query(number);
        let rows = tpch::to_text(&run(runtime, &guarded, &sql)?);
        if rows != tpch::to_text(&run(runtime, &stock, &sql)?) {
            return Err(format!("query {number} gives other rows with the guard").into());
        }
        let published = tpchgen::q_and_a::answers_sf1::answer(number as i32).ok_or("no answer")?;
        let published: Vec<Vec<&str>> =
            published.trim().lines().skip(1).map(|line| line.split('|').collect()).collect();
        // The answers are rounded to cents. That of query 17 is 3 cents off the exact value.
        let slack = if number == 17 { 0.05 } else { 0.01 };
        if rows.len() != published.len() {
            return Err(format!(
                "query {number} gives {} rows, not {}",
                rows.len(),
                published.len()
            )
            .into());
        }
        for (mut row, published) in rows.into_iter().zip(&published) {
            if number == 11 {
                // tpchgen's copy of this answer lacks the last two digits of each key.
                row[0] = row[0][..row[0].len().saturating_sub(2)].to_owned();
            }
            if row.len() != published.len()
                || !row.iter().zip(published).all(|(a, b)| agree(a, b, slack))
            {
                return Err(format!("query {number} gives {row:?}, not {published:?}").into());
            }
        }
    }
    println!("All 22 results equal stock DataFusion's and match the published answers.");
    Ok(())
}

fn agree(ours: &str, published: &str, slack: f64) -> bool {
    match (ours.parse::<f64>(), published.trim().parse::<f64>()) {
        (Ok(ours), Ok(published)) => (ours - published).abs() < slack,
        _ => ours.trim() == published.trim(),
    }
}
