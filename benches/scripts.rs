//! `jobend run` beside the sqlite3 shell: an ETL job, `.import`, a dump, start-up and resuming.
//!
//! `cargo bench --bench scripts [-- etl import dump startup resume]`
//!
//! `JOBEND_BENCH_SHELLS` lists the shells, separated by colons, and `JOBEND_BENCH_SCALE` sets the
//! TPC-H scale. The programs take turns, and each figure is a median.

#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Instant;

use support::process::{Running, Sandbox};
use support::{etl, tpch};

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let shells = std::env::var("JOBEND_BENCH_SHELLS").unwrap_or("sqlite3".into());
    let bench = Bench {
        sandbox: Sandbox::new(),
        shells: shells.split(':').map(str::to_owned).collect(),
        scale: std::env::var("JOBEND_BENCH_SCALE").map_or(0.2, |scale| scale.parse().unwrap()),
    };
    type Part = (&'static str, fn(&Bench));
    let parts: [Part; 5] = [
        ("etl", etl_job),
        ("import", import),
        ("dump", dump),
        ("startup", startup),
        ("resume", resume),
    ];
    for (_, part) in
        parts.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|one| one == name))
    {
        part(&bench);
    }
}

struct Bench {
    sandbox: Sandbox,
    shells: Vec<String>,
    scale: f64,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Bench {
    fn fresh(&self) {
        let _ = fs::remove_file(self.sandbox.path("bench.db"));
    }

    fn jobend(&self, script: &str) -> Command {
        self.sandbox.jobend(&["run", script, "--db", "bench.db"])
    }

    fn time(&self, mut command: Command) -> f64 {
        self.fresh();
        let started = Instant::now();
        let output = command.stdout(Stdio::null()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        started.elapsed().as_secs_f64()
    }

    /// Times `ours` under jobend and `theirs` under each shell.
    fn compare(&self, title: &str, ours: &str, theirs: &str, rounds: usize) {
        let mut times = vec![Vec::new(); 1 + self.shells.len()];
        for _ in 0..rounds {
            times[0].push(self.time(self.jobend(ours)));
            for (shell, times) in self.shells.iter().zip(&mut times[1..]) {
                let mut command = self.sandbox.command(shell);
                command
                    .args(["-init", "/dev/null", "bench.db"])
                    .stdin(File::open(self.sandbox.path(theirs)).unwrap());
                times.push(self.time(command));
            }
        }
        let times: Vec<f64> = times.into_iter().map(|times| median(times) * 1e3).collect();
        println!("{title}\n  jobend         {:9.1} ms", times[0]);
        for (shell, time) in self.shells.iter().zip(&times[1..]) {
            let version =
                String::from_utf8(Command::new(shell).arg("-version").output().unwrap().stdout)
                    .unwrap();
            let version = version.split(' ').next().unwrap();
            println!(
                "  shell {version:8} {time:9.1} ms   jobend takes {:.2} of that, {:.2} times as fast",
                times[0] / time,
                time / times[0]
            );
        }
    }

    /// Prints the size of the input and the most memory that the run had.
    fn weigh(&self, script: &str, input: &str) {
        self.fresh();
        let mut running = Running::spawn(&mut self.jobend(script));
        let mut peak = String::new();
        while !running.has_exited() {
            let status =
                fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap_or_default();
            status
                .lines()
                .filter_map(|line| line.strip_prefix("VmHWM:"))
                .for_each(|size| peak = size.trim().into());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        running.wait().exits(0);
        println!(
            "  peak memory on {} MB of input: {peak}",
            self.sandbox.path(input).metadata().unwrap().len() / 1_000_000
        );
    }
}

fn etl_job(bench: &Bench) {
    etl::write_inputs(bench.sandbox.dir(), bench.scale);
    bench.sandbox.write("ours.sql", etl::script(Some("")));
    bench.sandbox.write("theirs.sql", etl::script(None));
    bench.compare(
        &format!("ETL job, TPC-H scale {}, with checkpoints and chunks", bench.scale),
        "ours.sql",
        "theirs.sql",
        3,
    );

    // Without the imports, where jobend gains most, what is left is the cost of steps and chunks.
    let whole = etl::script(None);
    bench.sandbox.write("load.sql", &whole[..whole.find("-- jobend: step stage").unwrap()]);
    bench.time(bench.jobend("load.sql"));
    fs::rename(bench.sandbox.path("bench.db"), bench.sandbox.path("loaded.db")).unwrap();
    for (name, chunk) in [("ours.sql", Some("")), ("theirs.sql", None)] {
        let script = etl::script(chunk);
        bench.sandbox.write(
            name,
            format!(
                "ATTACH 'loaded.db' AS loaded;\n{}",
                &script[script.find("-- jobend: step stage").unwrap()..]
            ),
        );
    }
    bench.compare("the same job after its imports", "ours.sql", "theirs.sql", 5);
}

fn import(bench: &Bench) {
    let typed = format!(
        "CREATE TABLE lineitem ({});\n.import --csv --skip 1 lineitem.csv lineitem\n",
        tpch::columns("lineitem")
    );
    bench.sandbox.write("typed.sql", typed);
    bench.sandbox.write("text.sql", ".import --csv lineitem.csv lineitem\n");
    tpch::write_csv(bench.sandbox.dir(), "lineitem", bench.scale);
    bench.compare(
        &format!(".import of lineitem, scale {}, into typed columns", bench.scale),
        "typed.sql",
        "typed.sql",
        3,
    );
    bench.compare("the same into a table that the file makes", "text.sql", "text.sql", 3);
    bench.weigh("typed.sql", "lineitem.csv");
    tpch::write_csv(bench.sandbox.dir(), "lineitem", bench.scale / 10.0);
    bench.weigh("typed.sql", "lineitem.csv");
}

fn dump(bench: &Bench) {
    for (rows, name) in [(1_000_000, "dump.sql"), (100_000, "small.sql")] {
        let table = format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, price REAL, day TEXT, note);
             INSERT INTO t SELECT value, 'customer ' || (value * 7919 % 100003), value % 9973 / 4.0, date(2460000 + value % 999),
               nullif(value % 5, 0) FROM generate_series(1, {rows})"
        );
        let file = File::create(bench.sandbox.path(name)).unwrap();
        assert!(
            Command::new(&bench.shells[0])
                .args([":memory:", &table, ".dump"])
                .stdout(file)
                .status()
                .unwrap()
                .success()
        );
    }
    bench.compare("a dump of a million statements", "dump.sql", "dump.sql", 5);
    bench.weigh("dump.sql", "dump.sql");
    bench.weigh("small.sql", "small.sql");
}

fn startup(bench: &Bench) {
    bench.sandbox.write("one.sql", "SELECT 1;");
    bench.compare("start-up: SELECT 1, registered as a run", "one.sql", "one.sql", 201);
}

fn resume(bench: &Bench) {
    println!("a resume that fails at its first new row, from start to exit");
    for done in [10, 10_000] {
        bench.fresh();
        bench.sandbox.write(
            "chunks.sql",
            format!(
                "PRAGMA synchronous = OFF;
                 CREATE TABLE source AS SELECT value FROM generate_series(1, 2000000); CREATE TABLE t (a);
                 -- jobend: step copy
                 -- jobend: chunk source.rowid every 100
                 INSERT INTO t SELECT raise_error_if(value > {done}00, '75000', 'stop') FROM source WHERE rowid BETWEEN job_chunk_first() AND job_chunk_last();"
            ),
        );
        Running::spawn(&mut bench.jobend("chunks.sql")).finish().exits(1);
        let times = (0..21).map(|_| {
            let started = Instant::now();
            let output = bench.jobend("chunks.sql").output().unwrap();
            assert!(String::from_utf8_lossy(&output.stderr).contains("75000"));
            started.elapsed().as_secs_f64()
        });
        println!("  {done:6} chunks done {:6.1} ms", median(times.collect()) * 1e3);
    }
}
