//! A TPC-H job, signalled at seeded moments. `JOBEND_TEST_TRIALS=1000` makes it the long run.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

use crate::files::litter;
use crate::script::Script;
use crate::support::process::{Signal, trials};
use crate::support::tpch;

const JOB: &str = "
SET datafusion.execution.batch_size = 512;
CREATE EXTERNAL TABLE fact (orderkey BIGINT, line INT, revenue DECIMAL(15,2), day VARCHAR, flag VARCHAR)
STORED AS PARQUET PARTITIONED BY (flag) LOCATION 'out/fact/';
CREATE EXTERNAL TABLE audit (day VARCHAR, lines BIGINT) STORED AS JSON LOCATION 'logs/audit/';

-- jobend: step stage
COPY (SELECT l_orderkey, l_linenumber, l_extendedprice, l_returnflag, :day AS day, l_shipmode FROM lineitem)
TO 'out/stage/' STORED AS PARQUET PARTITIONED BY (l_shipmode);
CREATE EXTERNAL TABLE stage STORED AS PARQUET LOCATION 'out/stage/';
CREATE TABLE urgent AS SELECT o_orderkey, o_custkey FROM orders WHERE o_orderpriority < '3';

-- jobend: step fact
INSERT INTO fact SELECT l_orderkey, l_linenumber, l_extendedprice, day, l_returnflag
FROM stage JOIN urgent ON l_orderkey = o_orderkey;
INSERT INTO audit SELECT :day, count(*) FROM fact;

-- jobend: step report
CREATE VIEW spending AS SELECT o_custkey, day, sum(revenue) AS spent
FROM fact JOIN urgent ON orderkey = o_orderkey GROUP BY 1, 2;
COPY spending TO 'out/spending.csv';

-- jobend: step summary
COPY (SELECT day, max(spent) AS most FROM spending GROUP BY day) TO 'out/summary/' STORED AS CSV;
";

/// In the order in which they are published, each with its step.
const OUTPUTS: [(&str, &str, u8); 5] = [
    ("out/stage", "parquet", 1),
    ("out/fact", "parquet", 2),
    ("logs/audit", "json", 2),
    ("out/spending.csv", "csv", 3),
    ("out/summary", "csv", 4),
];
const TODAY: [&str; 4] = ["--key", "tue", "--param", "day=tue"];

fn outputs(script: &Script) -> Vec<Vec<String>> {
    OUTPUTS.iter().map(|(path, format, _)| script.rows(path, format)).collect()
}

fn copy_of(original: &Script) -> Script {
    let copy = Script::new(&original.text);
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(original.path("."))
            .arg(copy.dir())
            .status()
            .unwrap()
            .success()
    );
    copy
}

#[test]
fn signals_at_any_moment_leave_whole_outputs_and_resume_to_the_clean_result() {
    let mut original = Script::new(JOB);
    for table in ["lineitem", "orders"] {
        tpch::write_csv(&original.path("in"), table, 0.001);
        let columns = tpch::columns(table);
        original.text.insert_str(0, &format!("CREATE EXTERNAL TABLE {table} ({columns}) STORED AS CSV LOCATION 'in/{table}.csv';\n"));
    }
    original.run(&["--key", "mon", "--param", "day=mon"]).exits(0);
    let (yesterday, clean) = (outputs(&original), copy_of(&original));
    let start = Instant::now();
    clean.run(&TODAY).exits(0);
    let (mut length, today) = (start.elapsed(), outputs(&clean));
    assert!(yesterday.iter().zip(&today).all(|(old, new)| !old.is_empty() && old != new));

    let first = std::env::var("JOBEND_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut tally = BTreeMap::<_, u32>::new();
    for seed in first..first + trials(6) {
        let (script, mut random) = (copy_of(&original), fastrand::Rng::with_seed(seed));
        for attempt in 1..=random.u32(1..=2) {
            let signal = [Signal::TERM, Signal::INT, Signal::KILL][random.usize(..3)];
            let mut run = script.start(&TODAY);
            std::thread::sleep(length.mul_f64(random.f64()) / attempt);
            run.signal(signal);
            let ended = run.finish();

            let now = outputs(&script);
            let is_new: Vec<bool> =
                now.iter().zip(&today).map(|(now, today)| now == today).collect();
            let published = is_new.iter().filter(|new| **new).count();
            assert!(
                now[..published] == today[..published]
                    && now[published..] == yesterday[published..],
                "seed {seed}: {is_new:?}"
            );
            let splits_step = (1..OUTPUTS.len()).contains(&published)
                && OUTPUTS[published - 1].2 == OUTPUTS[published].2;
            match ended.status.code() {
                Some(0) => assert_eq!(published, OUTPUTS.len(), "seed {seed}: {ended:#?}"),
                // A write that committed is reported as done, so a stop leaves something to do.
                Some(75) => assert!(
                    published < OUTPUTS.len() && !splits_step || attempt > 1,
                    "seed {seed}: {ended:#?}"
                ),
                code => assert_eq!(code, None, "seed {seed}: {ended:#?}"),
            }
            *tally.entry((ended.status.code(), published)).or_default() += 1;
            // The machine's load changes, and the moments should go on covering the whole run.
            if attempt == 1 {
                length = length.mul_f64(if ended.status.success() { 0.8 } else { 1.02 });
            }
            if ended.status.success() {
                break;
            }
        }
        script.run(&TODAY).exits(0);
        assert!(outputs(&script) == today, "seed {seed}");
        let mut left = litter(script.dir());
        left.retain(|path| {
            !path.to_string_lossy().contains(".jobend-state-")
                || path.to_string_lossy().contains("/run")
        });
        assert!(left.is_empty(), "seed {seed}: {left:#?}");
    }
    println!("(exit code, outputs published): runs = {tally:?}");
}
