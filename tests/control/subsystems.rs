//! Admission: ended subsystems, slots and memory.

use jobend::registry::State;

use crate::support::process::{Running, Signal, trials};
use crate::{Shop, column, wait_until};

#[test]
fn an_ended_subsystem_admits_nothing_until_it_is_started() {
    let shop = Shop::new();
    shop.ok("end --subsystem etl --reason upgrade");
    shop.call("run quick.sql --subsystem etl").exits(69).says("upgrade");
    shop.ok("run quick.sql");
    assert_eq!(column(&shop.json("subsystem"), "ended"), ["false", "true"]);
    shop.ok("start --subsystem etl");
    shop.ok("run quick.sql --subsystem etl");

    shop.ok("end --all");
    shop.call("exec --name x --subsystem new -- touch ran").exits(69).says("everything is ended");
    shop.call("start --subsystem new").exits(69).says("start --all");
    assert!(!shop.path("ran").exists());
    shop.ok("start --all");
    shop.ok("run quick.sql --subsystem new");
}

#[test]
fn runs_wait_in_order_and_a_crash_frees_the_slot() {
    let shop = Shop::new();
    shop.ok("subsystem etl --max-runs 1");
    let holder = shop.launch("holder", State::Running, "run idle.sql --subsystem etl");
    let queue = |name| {
        shop.launch(
            name,
            State::Waiting,
            &format!("exec --subsystem etl -- sh -c 'echo {name} >> order'"),
        )
    };
    let [a, killed, b, ended, c] = ["a", "killed", "b", "ended", "c"].map(queue);
    assert!(
        shop.ok("status").stdout.contains("for a slot in subsystem \"etl\", which takes 1 at once")
    );
    drop(killed);
    shop.ok("end ended");
    ended.wait().exits(75);
    assert!(!shop.path("order").exists());
    drop(holder);
    for job in [a, b, c] {
        job.wait().exits(0);
    }
    assert_eq!(shop.read("order"), "a\nb\nc\n");
}

#[test]
fn raising_the_limit_lets_the_waiting_in() {
    let shop = Shop::new();
    shop.ok("subsystem default --max-runs 0");
    let _jobs = ["a", "b", "c"].map(|name| shop.launch(name, State::Waiting, "run idle.sql"));
    shop.ok("subsystem default --max-runs 2");
    shop.until("a", State::Running);
    shop.until("b", State::Running);
    assert!(shop.record("c").waiting_for.unwrap().ends_with("takes 2 at once"));
    shop.ok("subsystem default --unlimited");
    shop.until("c", State::Running);
}

#[test]
fn a_job_that_starts_others_never_waits_for_its_own_slot() {
    let shop = Shop::new();
    shop.ok("subsystem one --max-runs 1");
    shop.ok("subsystem two --max-runs 1");
    shop.write("top.sh", "set -e; jobend exec --name middle --subsystem two -- jobend run quick.sql --subsystem one
        for name in a b; do jobend run quick.sql --name $name --subsystem one --detach; done; jobend wait a b");
    shop.ok("exec --name top --subsystem one -- sh top.sh");
    assert_eq!(column(&shop.json("status"), "parent"), ["1", "1", "2", "1", "null"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_waits_for_memory_and_one_that_can_never_fit_is_refused() {
    let shop = Shop::new();
    shop.ok("run quick.sql --needs-memory 1M");
    let refusal = shop.call("run quick.sql --needs-memory 9000T").exits(2).stderr;
    let all_there_is = refusal.split("only ").nth(1).unwrap().split(' ').next().unwrap();
    let mut job = shop.launch(
        "big",
        State::Waiting,
        &format!("run quick.sql --needs-memory {all_there_is}MiB"),
    );
    assert!(shop.record("big").waiting_for.unwrap().contains("free memory"));
    job.signal(Signal::TERM);
    job.wait().exits(75);
}

#[test]
fn two_hundred_jobs_with_random_kills_lose_no_request_and_keep_the_limit() {
    const JOBS: usize = 200;
    const SLOTS: usize = 20;
    for seed in 0..trials(1) {
        let (shop, mut random) = (Shop::new(), fastrand::Rng::with_seed(seed));
        shop.ok(&format!("subsystem default --max-runs {SLOTS}"));
        shop.write("hold.sql", "SELECT job_sleep('1h');");
        let start = |index| {
            (format!("j{index}"), shop.start(&["run", "hold.sql", "--name", &format!("j{index}")]))
        };
        let mut jobs: Vec<(String, Running)> = (0..JOBS).map(start).collect();
        let at_work = || {
            let runs = shop.registry().active_runs().unwrap();
            let count = runs.iter().filter(|run| run.started_at.is_some()).count();
            assert!(count <= SLOTS, "{count} runs are at work");
            (count, runs.len())
        };
        wait_until("all have registered", || at_work() == (SLOTS, JOBS));
        random.shuffle(&mut jobs);
        while !jobs.is_empty() {
            let mut asked = Vec::new();
            for (name, job) in jobs.drain(jobs.len() - 20..) {
                if random.u8(..3) > 0 {
                    asked.push((shop.start(&["end", &name]), job, name));
                } else {
                    drop(job);
                }
                at_work();
            }
            for (request, job, name) in asked {
                request.wait().exits(0);
                let stderr = job.wait().exits(75).stderr;
                assert!(!stderr.contains("lock") && !stderr.contains("registry"), "{stderr}");
                assert_eq!(shop.record(&name).state, State::Stopped);
            }
            wait_until("the freed slots are taken", || {
                at_work() == (SLOTS.min(jobs.len()), jobs.len())
            });
        }
    }
}

#[test]
fn a_slot_is_lent_through_a_run_that_is_over() {
    let shop = Shop::new();
    shop.ok("subsystem one --max-runs 1");
    shop.write(
        "middle.sh",
        "for name in a b; do jobend run idle.sql --name $name --subsystem one --detach; done",
    );
    shop.ok("exec --name top --subsystem one -- sh -c 'jobend exec --name middle -- sh middle.sh; touch go; jobend wait a b'");
}

#[test]
fn joining_a_run_is_no_way_into_an_ended_subsystem() {
    let shop = Shop::new();
    shop.ok("end --subsystem etl");
    shop.call("exec --name job -- jobend exec --name job --subsystem etl -- touch ran")
        .exits(2)
        .says("same --subsystem");
    assert!(!shop.path("ran").exists());
}

#[test]
fn a_detached_child_gets_its_parent_s_slot_only_when_the_parent_waits() {
    let waits = [
        "jobend wait child",
        "jobend log child --follow",
        "jobend run --name top wait.sql",
        "jobend run wait.sql",
    ];
    for wait in waits {
        let shop = Shop::new();
        shop.ok("subsystem one --max-runs 1");
        shop.write("wait.sql", "SELECT wait_for_job('child');");
        shop.write(
            "top.sh",
            format!(
                "jobend exec --name child --subsystem one --detach -- test -e go
            touch launched; until [ -e go ]; do sleep 0.01; done; {wait}"
            ),
        );
        let top = shop.spawn("exec --name top --subsystem one -- sh top.sh");
        shop.until_file("launched");
        assert_eq!(shop.record("child").state, State::Waiting);
        let stranger = shop.launch("stranger", State::Waiting, "run quick.sql --subsystem one");
        shop.write("go", "");
        top.wait().exits(0);
        assert_eq!(shop.record("child").state, State::Completed);
        stranger.wait().exits(0);
    }
}

#[test]
fn a_run_that_waits_for_one_queued_behind_it_lends_its_slot() {
    let shop = Shop::new();
    shop.ok("subsystem default --max-runs 1");
    shop.write("first.sql", "SELECT wait_for_file('go'); SELECT wait_for_job('second');");
    let first = shop.launch("first", State::Running, "run first.sql");
    let second = shop.launch("second", State::Waiting, "run quick.sql");
    shop.write("go", "");
    first.wait().exits(0);
    second.wait().exits(0);
}

/// An option for memory that is free once, and not twice.
#[cfg(target_os = "linux")]
fn most_of_the_memory(shop: &Shop) -> String {
    let (mut fits, mut too_much) = (1, 1_u64 << 30);
    while too_much - fits > fits / 16 + 1 {
        let size = (fits * too_much).isqrt().max(fits + 1);
        let mut probe = shop.spawn(&format!("run quick.sql --needs-memory {size}M"));
        wait_until("it is let in or not", || {
            probe.has_exited() || probe.stderr().contains("waiting")
        });
        *(if probe.stderr().contains("memory") { &mut too_much } else { &mut fits }) = size;
    }
    format!("--needs-memory {}M", fits * 3 / 4)
}

#[test]
#[cfg(target_os = "linux")]
fn memory_is_reserved_until_its_run_is_over_but_never_against_its_own_child() {
    let shop = Shop::new();
    let needs = most_of_the_memory(&shop);
    let first = shop.launch("first", State::Running, &format!("run idle.sql {needs}"));
    let second = shop.launch("second", State::Waiting, &format!("run quick.sql {needs}"));
    let mut joined =
        shop.spawn(&format!("exec --name third -- jobend run quick.sql --name third {needs}"));
    joined.wait_for("that no other run has reserved");
    drop(first);
    second.wait().exits(0);
    joined.wait().exits(0);
    shop.ok(&format!("exec --name parent {needs} -- jobend run quick.sql {needs}"));
}

#[test]
fn a_launch_gets_past_crashed_runs_that_nobody_has_looked_at() {
    let shop = Shop::new();
    shop.ok("subsystem default --max-runs 1");
    let holder = shop.launch("holder", State::Running, "run idle.sql");
    let queued = ["a", "b", "c"].map(|name| shop.launch(name, State::Waiting, "run idle.sql"));
    drop((queued, holder));
    assert!(!shop.ok("run quick.sql --name b").stderr.contains("waiting"));
}
