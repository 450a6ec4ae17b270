//! `jobend run`, `check`, `drill` and `Steps`, beside the sqlite3 shell and plain rusqlite.
//!
//! `cargo bench --bench scripts [-- etl import dump statements export startup resume tools steps]`
//!
//! `JOBEND_BENCH_SHELLS` lists the shells, separated by colons. By default they are `sqlite3` and,
//! if `.ci/hosts` has installed it, the current one. The programs take turns, each on a new database.

#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use rusqlite::Connection;
use support::process::{Running, Sandbox};
use support::{etl, tpch};

/// A small input, a usual one and ten times that, each with the number of runs for its median.
const SIZES: [(u64, usize); 3] = [(1, 5), (10, 3), (100, 1)];

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let bench = Bench { sandbox: Sandbox::new(), shells: shells() };
    type Part = (&'static str, fn(&Bench));
    let run = |parts: &[Part]| {
        let is_wanted =
            |(name, _): &&Part| wanted.is_empty() || wanted.iter().any(|one| one == name);
        parts.iter().filter(is_wanted).for_each(|(_, part)| part(&bench));
    };

    println!(
        "Milliseconds from the start of the process to its exit: medians of 5 and 3 runs, and one run of the largest input. \
         In brackets, jobend's time as a share of that.\n"
    );
    let versions: String =
        bench.shells.iter().map(|shell| format!(" shell {} |", version(shell))).collect();
    println!(
        "| work | input | `jobend run` |{versions}\n|---|---|---|{}",
        "---|".repeat(bench.shells.len())
    );
    run(&[
        ("etl", etl_job),
        ("import", import),
        ("dump", dump),
        ("statements", statements),
        ("export", export),
        ("startup", startup),
    ]);

    println!("\n| work | small | usual | ten times that |\n|---|---|---|---|");
    run(&[
        ("import", import_memory),
        ("dump", dump_memory),
        ("resume", resume),
        ("tools", tools),
        ("steps", steps),
    ]);
}

fn shells() -> Vec<String> {
    if let Ok(list) = std::env::var("JOBEND_BENCH_SHELLS") {
        return list.split(':').map(str::to_owned).collect();
    }
    let current = tpch::cache(1.0).with_file_name("sqlite-current/bin/sqlite3");
    let current = current.exists().then(|| current.display().to_string());
    std::iter::once("sqlite3".into()).chain(current).collect()
}

fn version(shell: &str) -> String {
    let output = Command::new(shell).arg("-version").output().expect("the sqlite3 shell is needed");
    String::from_utf8_lossy(&output.stdout).split(' ').next().unwrap().into()
}

fn median(times: impl IntoIterator<Item = f64>) -> f64 {
    let mut times = Vec::from_iter(times);
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn millis(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1e3
}

fn shown(millis: f64) -> String {
    if millis < 100.0 {
        format!("{millis:.1}")
    } else {
        HumanCount(millis.round() as u64).to_string()
    }
}

/// A row of the second table.
fn by_size(work: &str, cell: impl Fn(u64, usize) -> String) {
    println!("| {work} | {} |", SIZES.map(|(size, runs)| cell(size, runs)).join(" | "));
}

struct Bench {
    sandbox: Sandbox,
    shells: Vec<String>,
}

impl Bench {
    fn fresh(&self) {
        let _ = fs::remove_file(self.sandbox.path("bench.db"));
    }

    fn jobend(&self, verb: &str) -> Command {
        self.sandbox.jobend(&[verb, "ours.sql", "--db", "bench.db"])
    }

    fn time(&self, mut command: Command) -> f64 {
        self.fresh();
        millis(|| {
            let output = command.stdout(Stdio::null()).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        })
    }

    /// Prints a row of the first table: `ours` under jobend, and `theirs` under each shell.
    fn compare(&self, work: &str, input: &str, [ours, theirs]: [&str; 2], runs: usize) {
        self.sandbox.write("ours.sql", ours);
        let theirs = self.sandbox.write("theirs.sql", theirs);
        let mut times = vec![Vec::new(); 1 + self.shells.len()];
        for _ in 0..runs {
            times[0].push(self.time(self.jobend("run")));
            for (shell, times) in self.shells.iter().zip(&mut times[1..]) {
                let mut command = self.sandbox.command(shell);
                command
                    .args(["-init", "/dev/null", "bench.db"])
                    .stdin(File::open(&theirs).unwrap());
                times.push(self.time(command));
            }
        }
        let times: Vec<f64> = times.into_iter().map(median).collect();
        let peer = |time: &f64| format!(" {} ({:.2}) |", shown(*time), times[0] / time);
        let peers: String = times[1..].iter().map(peer).collect();
        println!("| {work} | {input} | {} |{peers}", shown(times[0]));
    }

    /// Compares one script at each size, where the smallest has `least` of `things`.
    fn compare_sizes(
        &self,
        work: &str,
        (least, things): (u64, &str),
        script: impl Fn(u64) -> String,
    ) {
        for (size, runs) in SIZES {
            let (script, input) =
                (script(least * size), format!("{} {things}", HumanCount(least * size)));
            self.compare(work, &input, [&script; 2], runs);
        }
    }

    /// The most memory that a run of `script` had, and the size of its `input`.
    fn weigh(&self, script: &str, input: &str) -> String {
        self.fresh();
        // The process must live long enough for a last look.
        self.sandbox.write("ours.sql", format!("{script}\n.print finished\nSELECT job_sleep(60);"));
        let mut running = Running::spawn(&mut self.jobend("run"));
        running.wait_for("finished");
        let status =
            fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap_or_default();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        let input = self.sandbox.path(input).metadata().unwrap().len() as f64 / 1e6;
        format!("{:.1} MB on {input:.1} MB", peak.unwrap_or(f64::NAN) * 1024.0 / 1e6)
    }

    /// Makes the TPC-H files of a size once, and gives their folder and scale.
    fn tpch(&self, size: u64) -> (String, String) {
        let (folder, scale) = (format!("tpch-{size}"), (3 * size) as f64 / 1000.0);
        if !self.sandbox.path(&folder).exists() {
            etl::write_inputs(&self.sandbox.path(&folder), scale);
        }
        (format!("{folder}/in/"), format!("scale {scale}"))
    }
}

/// The job for jobend, with chunks, and for the shell.
fn etl_scripts(folder: &str) -> [String; 2] {
    [Some(""), None].map(|chunk| etl::script(chunk).replace(" in/", &format!(" {folder}")))
}

fn etl_job(bench: &Bench) {
    for (size, runs) in SIZES {
        let (folder, scale) = bench.tpch(size);
        let [ours, theirs] = etl_scripts(&folder);
        bench.compare(
            "ETL job; jobend with checkpoints and chunks",
            &scale,
            [&ours, &theirs],
            runs,
        );
    }
    // Without the imports, where jobend gains most, what is left is the cost of steps and chunks.
    for (size, runs) in SIZES {
        let (folder, scale) = bench.tpch(size);
        let scripts = etl_scripts(&folder);
        let halves = scripts
            .each_ref()
            .map(|script| script.split_at(script.find("-- jobend: step stage").unwrap()));
        bench.sandbox.write("ours.sql", halves[0].0);
        bench.time(bench.jobend("run"));
        fs::rename(bench.sandbox.path("bench.db"), bench.sandbox.path("loaded.db")).unwrap();
        let [ours, theirs] =
            halves.map(|(_, rest)| format!("ATTACH 'loaded.db' AS loaded;\n{rest}"));
        bench.compare("the same job after its imports", &scale, [&ours, &theirs], runs);
    }
}

fn typed_import(folder: &str) -> String {
    let columns = tpch::columns("lineitem");
    format!("CREATE TABLE t ({columns});\n.import --csv --skip 1 {folder}lineitem.csv t\n")
}

fn import(bench: &Bench) {
    type Script = fn(&str) -> String;
    let kinds: [(&str, Script); 2] = [
        ("`.import` of lineitem into typed columns", typed_import),
        ("the same into a table that the file makes", |folder| {
            format!(".import --csv {folder}lineitem.csv t\n")
        }),
    ];
    for (work, script) in kinds {
        for (size, runs) in SIZES {
            let (folder, scale) = bench.tpch(size);
            bench.compare(work, &scale, [&script(&folder); 2], runs);
        }
    }
    let wide = (0..1000).map(|column| column.to_string()).collect::<Vec<_>>().join(",");
    let quoted = format!("1,\"{}\"", "She said \"\"voilà\"\", and went on.\n".repeat(300));
    for (work, header, row) in [
        ("`.import` of 1,000 columns", &*wide.replace(',', "c,"), &wide),
        ("`.import` of 10 kB quoted fields", "a,b", &quoted),
    ] {
        bench.compare_sizes(work, (50, "rows"), |rows| {
            bench
                .sandbox
                .write("in.csv", format!("{header}\n{}", format!("{row}\n").repeat(rows as usize)));
            ".import --csv in.csv t\n".into()
        });
    }
}

fn import_memory(bench: &Bench) {
    by_size("peak memory of `.import`", |size, _| {
        let (folder, _) = bench.tpch(size);
        bench.weigh(&typed_import(&folder), &format!("{folder}lineitem.csv"))
    });
}

/// Gives the name of a file that the shell has dumped.
fn dumped(bench: &Bench, rows: u64) -> String {
    let name = format!("dump-{rows}.sql");
    if let Ok(file) = File::create_new(bench.sandbox.path(&name)) {
        let table = format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, price REAL, day TEXT, note);
             INSERT INTO t SELECT value, 'customer ' || (value * 7919 % 100003), value % 9973 / 4.0, date(2460000 + value % 999),
               nullif(value % 5, 0) FROM generate_series(1, {rows})"
        );
        let mut shell = Command::new(&bench.shells[0]);
        assert!(shell.args([":memory:", &table, ".dump"]).stdout(file).status().unwrap().success());
    }
    name
}

fn dump(bench: &Bench) {
    bench.compare_sizes("a dump", (10_000, "statements"), |rows| {
        bench.sandbox.read(&dumped(bench, rows))
    });
}

fn dump_memory(bench: &Bench) {
    by_size("peak memory of a dump", |size, _| {
        let name = dumped(bench, 10_000 * size);
        bench.weigh(&format!(".read {name}"), &name)
    });
}

fn statements(bench: &Bench) {
    let table = "CREATE TABLE t (a INTEGER PRIMARY KEY, b);\n";
    bench.compare_sizes("one-row steps, with no fsync", (100, "steps"), |steps| {
        let inserts: String =
            (0..steps).map(|at| format!("INSERT INTO t VALUES ({at}, 'x');\n")).collect();
        format!("PRAGMA synchronous = OFF;\n{table}{inserts}")
    });
    bench.compare_sizes("one huge INSERT", (3000, "rows"), |rows| {
        let rows: Vec<String> = (0..rows).map(|at| format!("({at}, 'name {at}')")).collect();
        format!("{table}INSERT INTO t VALUES\n{};", rows.join(",\n"))
    });
}

fn export(bench: &Bench) {
    for mode in ["csv", "json", "insert", "table"] {
        bench.compare_sizes(&format!("export in `.mode {mode}`"), (5000, "rows"), |rows| {
            format!(
                ".mode {mode}\n.once out.txt\n\
                 SELECT value, 'customer ' || value AS name, value / 4.0 AS price, NULL AS note FROM generate_series(1, {rows});"
            )
        });
    }
}

fn startup(bench: &Bench) {
    bench.compare("start-up, registered as a run; 201 runs", "`SELECT 1`", ["SELECT 1;"; 2], 201);
}

fn resume(bench: &Bench) {
    by_size("a resume that fails at its first new row", |size, _| {
        let done = 100 * size;
        bench.fresh();
        bench.sandbox.write(
            "ours.sql",
            format!(
                "PRAGMA synchronous = OFF;
                 CREATE TABLE source AS SELECT value FROM generate_series(1, 2000000); CREATE TABLE t (a);
                 -- jobend: step copy
                 -- jobend: chunk source.rowid every 100
                 INSERT INTO t SELECT raise_error_if(value > {done}00, '75000', 'stop') FROM source WHERE rowid BETWEEN job_chunk_first() AND job_chunk_last();"
            ),
        );
        let fail = || {
            let output = bench.jobend("run").output().unwrap();
            assert!(String::from_utf8_lossy(&output.stderr).contains("75000"));
        };
        fail();
        let took = median((0..21).map(|_| millis(fail)));
        format!("{} ms after {} chunks", shown(took), HumanCount(done))
    });
}

fn tools(bench: &Bench) {
    by_size("`jobend check`", |size, runs| {
        let step = |at| {
            format!(
                "CREATE TABLE t{at} AS SELECT {at} AS a;\nUPDATE t{at} SET a = 0 WHERE a > 1;\n"
            )
        };
        bench.sandbox.write("ours.sql", (0..10 * size).map(step).collect::<String>());
        let took = median((0..runs).map(|_| bench.time(bench.jobend("check"))));
        format!("{} ms on {} statements", shown(took), HumanCount(20 * size))
    });
    by_size("`jobend drill`, with its 26 runs", |size, _| {
        let rows = 2000 * size;
        bench.sandbox.write(
            "ours.sql",
            format!(
                "CREATE TABLE t AS SELECT value, 'name ' || (value * 7919 % 1009) AS name FROM generate_series(1, {rows});
                 CREATE TABLE total AS SELECT name, sum(value) FROM t GROUP BY 1;"
            ),
        );
        let [drill, run] = ["drill", "run"].map(|verb| shown(bench.time(bench.jobend(verb))));
        format!("{drill} ms on {} rows; one run {run} ms", HumanCount(rows))
    });
}

fn steps(bench: &Bench) {
    const INSERT: &str = "INSERT INTO t VALUES (1)";
    by_size("`Steps` from Rust: one-row steps, with no fsync", |size, runs| {
        let count = 100 * size;
        let each = |work: &dyn Fn(&Connection)| {
            let times = (0..runs).map(|_| {
                bench.fresh();
                let db = Connection::open(bench.sandbox.path("bench.db")).unwrap();
                db.execute_batch("PRAGMA synchronous = OFF; CREATE TABLE t (a)").unwrap();
                millis(|| work(&db))
            });
            Duration::from_secs_f64(median(times) / 1e3 / count as f64).as_micros()
        };
        let ours = each(&|db| {
            let session = jobend::sqlite::register(db).unwrap();
            let mut steps = jobend::Steps::start(db, &session, "bench").unwrap();
            (0..count).for_each(|at| assert!(steps.execute(&at.to_string(), INSERT).unwrap()));
            steps.finish().unwrap();
        });
        let plain = each(&|db| (0..count).for_each(|_| db.execute_batch(INSERT).unwrap()));
        format!("{ours} µs each of {}; plain rusqlite {plain} µs", HumanCount(count))
    });
}
