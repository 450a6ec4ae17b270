//! Ends and deaths, of coordinators and of workers.

use std::assert_matches;
use std::fs;
use std::time::Instant;

use crate::fleet::{Fleet, ROWS};
use crate::support::process::{Running, Signal, trials, wait_until};

/// Billions of pairs, of which none passes.
const CROSS_JOIN: &str =
    "SELECT count(*) FROM t a, t b, t c WHERE (a.n + b.n + c.n) % 1000003 = 1000002";
const FAN_OUT_JOIN: &str = "SELECT count(*) FROM t a JOIN t b ON a.n % 30 = b.n % 30 AND repeat('x', 2000) || a.n < 'a' || b.n";

/// A step whose six tasks each wait for `seconds`, and which appends every row to `out/copy`.
fn slow_append(seconds: f64) -> String {
    format!(
        "CREATE EXTERNAL TABLE copy (n BIGINT) STORED AS CSV LOCATION 'out/copy/';
         SELECT 'star' || 'ted' AS now;
         INSERT INTO copy SELECT n FROM t
         WHERE CASE WHEN n < 6 THEN job_sleep({seconds} + n * 0) ELSE true END GROUP BY n;"
    )
}

/// How many rows `out/copy` has, which must be whole copies of `t`.
fn copies(fleet: &Fleet) -> u64 {
    let files = fs::read_dir(fleet.sandbox.path("out/copy")).into_iter().flatten();
    let text: String =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let numbers: Vec<u64> = text.lines().filter_map(|line| line.parse().ok()).collect();
    let copies = numbers.len() as u64 / ROWS;
    assert_eq!(
        (numbers.len() as u64, numbers.iter().sum()),
        (copies * ROWS, copies * ROWS * (ROWS - 1) / 2)
    );
    copies
}

#[test]
fn an_end_or_death_of_the_coordinator_stops_joins_on_every_worker() {
    let fleet = Fleet::new(2, &[]);
    for (join, signal) in
        [(CROSS_JOIN, Signal::TERM), (FAN_OUT_JOIN, Signal::TERM), (CROSS_JOIN, Signal::KILL)]
    {
        let mut run = fleet
            .start_and_load(&format!("{join};\n-- jobend: on end\nSELECT max(n) AS last FROM t"));
        run.signal(signal);
        let ended = run.finish();
        if signal == Signal::TERM {
            ended
                .exits(75)
                .says("SQLSTATE 38E00: controlled end requested (SIGTERM)")
                .prints("last\n59999\n");
        }
        fleet.wait_for_idle();
    }
}

#[test]
fn tasks_stop_when_their_coordinator_falls_silent() {
    let fleet = Fleet::new(2, &[]);
    let mut run =
        fleet.start_and_load(&format!("SET datafusion.execution.batch_size = 64; {CROSS_JOIN}"));
    run.signal(Signal::STOP);
    fleet.wait_for_idle();
}

#[test]
fn a_worker_hears_the_mode_reason_and_deadline_of_an_end() {
    let fleet = Fleet::new(2, &[]);
    let report = "job_end_mode() || ' ' || job_end_reason() || ' ' || (job_seconds_left() BETWEEN 400 AND 600)";
    let waiting = format!(
        "SELECT max(CASE WHEN job_sleep(1000 + n) THEN '' ELSE raise_error('75000', {report}) END) FROM t"
    );
    let mut command = fleet.coordinator("job.sql", &waiting);
    let mut run =
        fleet.start_tasks(command.args(["--grace", "600"]).env("JOBEND_SIGNAL_MODE", "quiesce"));
    run.signal(Signal::TERM);
    run.finish().says("SQLSTATE 75000: quiesce signal true");
}

#[test]
fn other_jobs_on_the_same_workers_go_on() {
    let fleet = Fleet::new(2, &[]);
    let mut ended =
        fleet.start_and_load(&format!("SET datafusion.execution.batch_size = 64; {CROSS_JOIN}"));
    let mut other = Running::spawn(&mut fleet.coordinator("other.sql", &slow_append(1.0)));
    other.wait_for("started");
    wait_until("it has a stage", || fs::read_dir(fleet.sandbox.path("out")).unwrap().count() > 1);
    let status = fleet.sandbox.run(&["status", "job"]).exits(0);
    assert!(fleet.addresses().iter().all(|address| status.stdout.contains(address)), "{status:#?}");
    ended.signal(Signal::TERM);
    ended.finish().exits(75);
    other.finish().exits(0);
    assert_eq!(copies(&fleet), 1);
}

#[test]
fn a_step_whose_sql_heard_of_an_end_on_a_worker_is_not_published() {
    let fleet = Fleet::new(2, &[]);
    for (condition, is_published) in [("n < 5 OR NOT is_job_ending()", false), ("true", true)] {
        let text = format!(
            "BEGIN; SELECT end_job('quiesce', 600); COPY (SELECT count(*) FROM t WHERE {condition} GROUP BY n % 2) TO 'out.csv'; COMMIT;"
        );
        fleet.start(&text).finish().exits(if is_published { 0 } else { 75 });
        assert_eq!(fleet.sandbox.path("out.csv").exists(), is_published);
    }
}

#[test]
fn a_draining_worker_finishes_what_it_has_takes_nothing_new_and_exits() {
    let mut fleet = Fleet::new(2, &["--grace", "600"]);
    let mut holder = fleet.start_and_load(CROSS_JOIN);
    fleet.workers.iter_mut().for_each(|worker| worker.process.signal(Signal::TERM));
    fleet.workers.iter_mut().for_each(|worker| worker.process.wait_for("draining"));
    let refused = Running::spawn(&mut fleet.coordinator("new.sql", "SELECT 1")).finish();
    refused.exits(1).says("no worker is left").says("it is draining");
    assert!(!holder.has_exited() && !fleet.workers[0].process.has_exited());
    holder.signal(Signal::TERM);
    holder.finish().exits(75);
    fleet.workers.drain(..).for_each(|worker| drop(worker.process.wait().exits(0)));

    // With no other worker to turn to, the step can only succeed if these finish it.
    (0..2).for_each(|_| fleet.add_worker(&["--grace", "600"]));
    let run = fleet.start_tasks(&mut fleet.coordinator("job.sql", &slow_append(1.0)));
    fleet.workers.iter_mut().for_each(|worker| worker.process.signal(Signal::TERM));
    run.finish().exits(0);
    assert_eq!(copies(&fleet), 1);
}

#[test]
fn a_worker_whose_time_is_up_stops_its_tasks_and_the_last_one_lost_is_named() {
    let mut fleet = Fleet::new(2, &["--grace", "4"]);
    let run = fleet.start_and_load(&format!("{}\n{CROSS_JOIN}", slow_append(0.0)));
    wait_until("the first step is published", || fleet.sandbox.path("out/copy").exists());
    let before = crate::cpu::used(fleet.workers[0].process.pid());
    wait_until("the join runs", || crate::cpu::used(fleet.workers[0].process.pid()) > before * 2);
    fleet.workers.iter_mut().for_each(|worker| worker.process.signal(Signal::TERM));
    let address = fleet.workers[0].address.clone();
    run.finish().exits(1).says("SQLSTATE 08006: no worker is left").says(&address);
    let codes: Vec<_> =
        fleet.workers.drain(..).map(|worker| worker.process.wait().status.code()).collect();
    assert!(codes.contains(&Some(75)), "{codes:?}");

    fleet.add_worker(&[]);
    fleet.start(&format!("{}\nSELECT 1", slow_append(0.0))).finish().exits(0);
    assert_eq!(copies(&fleet), 1);
}

#[test]
fn signals_to_anyone_at_any_moment_give_each_row_once_and_leave_nobody_spinning() {
    let mut fleet = Fleet::new(3, &["--grace", "0.2"]);
    let text = format!(
        "{} SELECT count(*) AS rows, sum(n) AS total FROM (SELECT DISTINCT n FROM t);",
        slow_append(0.1)
    );
    let result = format!("rows,total\n{ROWS},{}\n", ROWS * (ROWS - 1) / 2);
    let start = Instant::now();
    fleet.start(&text).finish().exits(0);
    let length = start.elapsed();
    for seed in 0..trials(8) {
        fs::remove_dir_all(fleet.sandbox.path("out")).unwrap();
        let signal = [Signal::TERM, Signal::KILL][seed as usize % 2];
        let key = ["--key", "today"];
        let mut run = Running::spawn(fleet.coordinator("job.sql", &text).args(key));
        std::thread::sleep(length.mul_f64(fastrand::Rng::with_seed(seed).f64()));
        if seed % 4 < 2 {
            let mut victim = fleet.workers.remove(0);
            victim.process.signal(signal);
            let ended = run.finish().exits(0);
            assert!(ended.stdout.ends_with(&result), "seed {seed}: {ended:#?}");
            victim.process.wait();
            fleet.add_worker(&["--grace", "0.2"]);
        } else {
            run.signal(signal);
            let ended = run.finish();
            assert_matches!(ended.status.code(), None | Some(0 | 75), "seed {seed}: {ended:#?}");
            assert!(
                ended.stdout.ends_with(&result) || !ended.status.success(),
                "seed {seed}: {ended:#?}"
            );
            fleet.wait_for_idle();
            assert!(copies(&fleet) <= 1);
            Running::spawn(fleet.coordinator("job.sql", &text).args(key)).finish().exits(0);
        }
        assert_eq!(copies(&fleet), 1, "seed {seed}");
        fleet.wait_for_idle();
    }
}
