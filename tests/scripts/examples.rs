//! The scripts in sql/ and in the manual, run as they say.

use crate::Fixture;
use crate::support::process::{Signal, wait_until};

fn example(name: &str) -> Fixture {
    Fixture::new(
        &std::fs::read_to_string(format!("{}/sql/{name}.sql", env!("CARGO_MANIFEST_DIR"))).unwrap(),
    )
}

#[test]
fn the_nightly_job_stops_and_resumes() {
    let job = example("nightly");
    let args = ["--param", "sales_a_day=100"];
    job.go(&[&args[..], &["--raise-after=2:15"]].concat())
        .exits(75)
        .says("left: load, summarize, report");
    assert_eq!(
        job.query("SELECT reason, (SELECT count(*) FROM incoming) FROM audit"),
        "signal|1000"
    );
    assert!(job.go(&args).exits(0).stdout.starts_with("quarter,sales,revenue\n1,9000,"));
    assert_eq!(job.query("SELECT sum(sales) FROM quarter"), "36500");
    assert!(!job.run(&["check", "job.sql", "--db", "job.db"]).exits(0).stdout.contains("warning"));
}

#[test]
fn the_manuals_script_runs_night_after_night() {
    let manual = include_str!("../../docs/scripts.md");
    let job = Fixture::new(manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap());
    job.write("in/lineitem.csv", "l_orderkey,l_quantity\n1,17\n");
    job.go(&["--key", "mon", "--param", "day=mon", "--raise-after=1:15"]).exits(75);
    for day in ["mon", "tue"] {
        job.go(&["--key", day, "--param", &format!("day={day}")]).exits(0);
    }
    assert_eq!(job.query("SELECT * FROM fact"), "mon|1|17.0 tue|1|17.0");
    assert_eq!(job.query("SELECT * FROM audit"), "mon|signal");
}

#[test]
fn the_scan_and_the_join_stop_on_each_engine() {
    for engine in
        ["sqlite", "datafusion"].into_iter().take(1 + usize::from(cfg!(feature = "datafusion")))
    {
        let run = |name| {
            example(name)
                .run(&[
                    "run",
                    "job.sql",
                    "--engine",
                    engine,
                    "--format",
                    "csv",
                    "--time-limit",
                    "0.5s",
                ])
                .exits(1)
                .says("no resume can get past the time limit")
        };
        run("guarded_scan").says("SQLSTATE 38E00");
        run("guarded_join")
            .says("SQLSTATE 38E00: controlled end requested (time limit)")
            .prints("reason,mode\ntime_limit,controlled\n");
    }
}

#[test]
fn the_round_the_clock_job_repeats_until_it_is_ended() {
    let job = example("round_the_clock");
    let mut running = job.launch(&["--repeat", "0.02"]);
    running.wait_for("step move");
    job.sql("INSERT INTO inbox (body) SELECT value FROM generate_series(1, 2500)");
    wait_until("the inbox is empty", || job.query("SELECT count(*) FROM inbox") == "0");
    running.signal(Signal::TERM);
    running.wait().exits(75);
    assert_eq!(
        job.query("SELECT reason, (SELECT count(DISTINCT body) FROM archive) FROM shutdown"),
        "signal|2500"
    );
}
