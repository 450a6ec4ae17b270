//! Seeded random queries, against stock DataFusion.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use fastrand::Rng;
use jobend::Mode;

use crate::engine::{Engine, Threads, assert_ended, show};
use crate::support::process::trials;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// A query with BIGINT columns `k` and `v`, whose rows do not depend on the order of execution.
fn query(rng: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        return format!("SELECT k, tick(v) AS v FROM {}", pick(rng, &["t0", "t1", "t2"]));
    }
    let input = query(rng, depth - 1);
    let other = query(rng, rng.clone().u32(..depth.min(2)));
    let value = pick(rng, &["v", "v % 7", "abs(v - 40)", "length(v || 'x') + v", "coalesce(k, v)"]);
    let on =
        pick(rng, &["l.k = r.k", "l.k = r.k AND l.v < r.v", "abs(l.k) = r.v", "l.v + r.v = 50"]);
    match rng.u8(..11) {
        0 => format!("SELECT k, {value} AS v FROM ({input}) WHERE {value} % 3 <> 1"),
        1 => {
            let call = pick(
                rng,
                &[
                    "sum(#)",
                    "count(DISTINCT #)",
                    "max(#) FILTER (WHERE v > 9)",
                    "last_value(# ORDER BY v, k)",
                ],
            );
            let key = pick(rng, &["k", "abs(k - 5)", "v % 3"]);
            format!(
                "SELECT {key} AS k, {} AS v FROM ({input}) GROUP BY {key}",
                call.replace('#', value)
            )
        }
        2 => format!(
            "SELECT * FROM ({input}) ORDER BY {value} DESC, k, v {}",
            pick(rng, &["LIMIT 40", "OFFSET 5"])
        ),
        3 | 4 => {
            let call = pick(
                rng,
                &[
                    "sum(v)",
                    "count(*)",
                    "median(v)",
                    "min(v) FILTER (WHERE v > 30)",
                    "first_value(v)",
                    "rank()",
                ],
            );
            let partition = pick(rng, &["", "PARTITION BY k"]);
            let frame = pick(
                rng,
                &[
                    "",
                    "RANGE 9 PRECEDING",
                    "GROUPS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING",
                    "RANGE BETWEEN 2 FOLLOWING AND 3 FOLLOWING",
                ],
            );
            format!(
                "SELECT k, CAST({call} OVER ({partition} ORDER BY v {frame}) AS BIGINT) AS v FROM ({input})"
            )
        }
        5 | 6 => {
            let kind = pick(rng, &["INNER", "LEFT", "RIGHT", "FULL"]);
            format!(
                "SELECT DISTINCT l.k, (l.v + r.v) % 20 AS v FROM ({input}) l {kind} JOIN ({other}) r ON {on}"
            )
        }
        7 => {
            let test = pick(rng, &["EXISTS", "NOT EXISTS", "l.v = 3 OR EXISTS"]);
            format!("SELECT * FROM ({input}) l WHERE {test} (SELECT 1 FROM ({other}) r WHERE {on})")
        }
        8 => format!(
            "SELECT * FROM ({input}) WHERE v {} (SELECT max(k) FROM ({other}))",
            pick(rng, &["NOT IN", ">"])
        ),
        9 => format!(
            "({input}) {} ({other})",
            pick(rng, &["UNION ALL", "UNION", "EXCEPT", "INTERSECT"])
        ),
        _ if depth == 1 => format!(
            "WITH RECURSIVE r AS ({input} UNION SELECT r.k, r.v + 30 FROM r JOIN t2 ON r.k = t2.k WHERE abs(r.v) < 60) SELECT * FROM r"
        ),
        _ => format!("SELECT k, unnest([v, k]) AS v FROM ({input})"),
    }
}

/// `tick` ends the job once it has seen as many values as the counter held.
fn set_up(engine: &Engine, mut rng: Rng) -> Arc<AtomicI64> {
    let (job, ticks) = (engine.job.clone(), Arc::new(AtomicI64::new(0)));
    let left = ticks.clone();
    engine.add_function("tick", move |_| {
        if left.fetch_sub(1, Ordering::Relaxed) == 1 {
            job.request_end(Mode::Controlled);
        }
    });
    engine.rows(&format!(
        "SET datafusion.execution.batch_size = {}",
        pick(&mut rng, &["16", "100", "8192"])
    ));
    engine.rows(&format!("SET datafusion.optimizer.prefer_hash_join = {}", rng.u8(..4) > 0));
    for (table, rows) in [150, 90, 40].into_iter().enumerate() {
        let (keys, step) = (rng.u8(2..40), rng.u8(1..50));
        let columns =
            format!("nullif(value % {keys}, 1) AS k, nullif(value * {step} % 97, 5) AS v");
        engine.rows(&format!("CREATE VIEW t{table} AS SELECT {columns} FROM range({rows})"));
    }
    ticks
}

#[test]
fn random_queries_give_the_stock_rows_or_38e00() {
    let (mut compared, mut stopped) = (0, 0);
    for seed in 0..trials(30) {
        let mut rng = Rng::with_seed(seed);
        let threads = if rng.bool() { Threads::One } else { Threads::Two };
        let (stock, guarded) = (Engine::stock(threads), Engine::with_threads(threads));
        set_up(&stock, rng.clone());
        let ticks = set_up(&guarded, rng.clone());
        let sql = query(&mut rng, 1 + seed as u32 % 3);
        // DataFusion cannot plan every nesting.
        let Ok(mut expected) = stock.try_rows(&sql) else { continue };
        expected.sort();
        assert_eq!(guarded.sorted_rows(&sql), expected, "seed {seed}: {sql}");
        assert_eq!(show(&guarded.plan(&sql)), show(&stock.plan(&sql)), "seed {seed}: {sql}");
        compared += 1;

        // One moment in the reading of the input, and one anywhere, up to just after the last row.
        for by_clock in [false, true] {
            let plan = guarded.plan(&sql);
            if by_clock {
                guarded
                    .job
                    .set_time_limit(Some(std::time::Duration::from_micros(rng.u64(..20_000))));
            } else {
                ticks
                    .store(rng.i64(1..=(-ticks.load(Ordering::Relaxed)).max(1)), Ordering::Relaxed);
            }
            match guarded.execute(&plan) {
                Ok(mut rows) => {
                    rows.sort();
                    assert_eq!(rows, expected, "seed {seed}: {sql}");
                }
                Err(error) => {
                    assert_ended(&error);
                    stopped += 1;
                }
            }
            drop(plan);
            guarded.wait_for_idle(&sql);
            guarded.job.reset();
        }
    }
    assert!(compared * 10 >= trials(30) * 8 && stopped * 2 >= compared, "{compared}, {stopped}");
}
