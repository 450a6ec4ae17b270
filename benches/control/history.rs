//! Every verb and table function, as the registry grows.
//!
//! All the runs are of the job asked about, and all the lines are in the log of its newest run.

use std::time::{Duration, Instant};

use jobend::registry::{Registry, Run};
use jobend::{Job, Mode};
use rusqlite::Connection;

use crate::support::process::Sandbox;
use crate::{Times, counting, fill, shown, table, time};

const SIZES: [(usize, &str); 3] = [
    (100, "100 runs, 1,000 lines"),
    (100_000, "100,000 runs, a million lines"),
    (1_000_000, "a million runs, 10 million lines"),
];

/// Each with its exit code. Those that add a run come last, so that the long log is the newest.
const VERBS: [(&str, i32); 20] = [
    ("--version", 0),
    ("status", 0),
    ("status job", 0),
    ("status job --json", 0),
    ("log --run 1", 0),
    ("log job", 0),
    ("wait job", 75),
    ("end job", 0),
    ("subsystem", 0),
    ("start --all", 0),
    ("calendar add days --weekdays mon-fri", 0),
    ("schedule add job --cron @hourly --tz UTC --since 2020-01-01 -- jobend run job.sql", 0),
    ("schedule list", 0),
    ("missed --since 7d", 1),
    ("catch-up --since 7d --dry-run", 0),
    ("prune", 0),
    ("run job.sql --name unscheduled", 0),
    ("run job.sql", 0),
    ("exec --name job -- true", 0),
    ("exec --name job --key NEW -- true", 0),
];

const END_NOTICE: &str =
    "joblog_info('*') WHERE message_id IN ('CPC1206','CPC1126') AND message_type = 'COMPLETION'";

pub fn run() {
    let columns = SIZES.map(|(runs, _)| measure(runs));
    table(&["median", SIZES[0].1, SIZES[1].1, SIZES[2].1]);
    for (row, (title, _)) in columns[0].iter().enumerate() {
        println!(
            "| {title} | {} |",
            columns.each_ref().map(|column| column[row].1.as_str()).join(" | ")
        );
    }
}

/// The median of as many rounds as fit in a fifth of a second.
fn median(mut round: impl FnMut() -> Duration) -> String {
    let first = round();
    match Duration::from_millis(200).div_duration_f64(first) as usize {
        0 => shown(first),
        rounds => Times::of(rounds.min(200), round).median(),
    }
}

fn measure(runs: usize) -> Vec<(String, String)> {
    let sandbox = Sandbox::new();
    sandbox.write("job.sql", "SELECT 1;");
    time(&sandbox, &["run", "job.sql"], 0);
    let same = "name, subsystem, state, lock, bell, pid, params, created_at, started_at, heartbeat_at, finished_at";
    fill(&sandbox, &format!(
        "{} INSERT INTO runs (key, counts_at, {same}) SELECT 'key ' || i, i, {same} FROM n, (SELECT * FROM runs);
         {} INSERT INTO log SELECT {}, i, unixepoch() * 1000, 'info', NULL, 'loaded batch ' || i FROM n",
        counting(runs - 1),
        counting(runs * 10),
        runs + 1
    ));
    let job = Job::new();
    let run = Run::named("job").begin(&Registry::at(sandbox.home()), &job).unwrap();
    assert_eq!(run.number(), runs as i64 + 1);
    // A registry in use has part of a write-ahead log to read at each open.
    (0..8).for_each(|_| _ = time(&sandbox, &["run", "job.sql", "--name", "other"], 0));

    let db = Connection::open_in_memory().unwrap();
    jobend::sqlite::attach(&db, &job).unwrap();
    let mut cells = Vec::new();
    let mut query = |title: &str, source: &str, expected: usize| {
        let cell = median(|| {
            let started = Instant::now();
            let count: i64 = db
                .query_row(&format!("SELECT count(*) FROM {source}"), [], |row| row.get(0))
                .unwrap();
            assert!(
                count as usize >= expected && (count > 0) == (expected > 0),
                "{source}: {count}"
            );
            started.elapsed()
        });
        cells.push((title.replace("{}", &format!("`{source}`")), cell));
    };
    query("{}", "job_info('job')", 1);
    query("{}", "job_steps('other')", 1);
    query("{}", "job_runs() WHERE name = 'other'", 8);
    query("{}, every row", "job_runs()", runs);
    query("{}, every row", "joblog_info('*')", runs * 10);
    query("the `joblog_info('*')` query for an end, with none pending", END_NOTICE, 0);
    job.request_end(Mode::Controlled);
    query("the same, with one pending", END_NOTICE, 1);
    drop(run);

    let mut keys = 0..;
    for (verb, code) in VERBS {
        let cell = median(|| {
            let verb = verb.replace("NEW", &keys.next().unwrap().to_string());
            time(&sandbox, &verb.split(' ').collect::<Vec<_>>(), code)
        });
        let title = verb.split_once(" add ").map_or(verb.into(), |(noun, _)| format!("{noun} add"));
        cells.push((format!("`jobend {title}`"), cell));
    }
    cells
}
