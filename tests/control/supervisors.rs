//! systemd, Slurm, and being PID 1.

use std::os::unix::net::UnixDatagram;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jobend::registry::State;

use crate::Shop;
use crate::support::process::{Running, Signal};

#[test]
fn systemd_hears_ready_status_watchdog_and_stopping_with_more_time() {
    let shop = Shop::new();
    let systemd = UnixDatagram::bind(shop.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    shop.write("job.sql", format!("-- jobend: step crunch\n{}", crate::IDLE));
    let mut command =
        shop.shell("WATCHDOG_PID=$$ WATCHDOG_USEC=40000 exec jobend run job.sql --grace 100");
    let mut job = Running::spawn(command.env("NOTIFY_SOCKET", shop.path("notify")));
    let mut heard = String::new();
    let mut hear = |wanted: &str| {
        while !heard.contains(wanted) {
            let mut message = [0; 500];
            let length =
                rustix::io::retry_on_intr(|| rustix::io::read(&systemd, &mut message)).unwrap();
            heard += std::str::from_utf8(&message[..length]).unwrap();
        }
        heard.split(wanted).nth(1).unwrap().lines().next().unwrap().to_owned()
    };
    for wanted in ["READY=1", "STATUS=step crunch", "WATCHDOG=1"] {
        hear(wanted);
    }
    job.signal(Signal::TERM);
    hear("STOPPING=1");
    assert!(hear("EXTEND_TIMEOUT_USEC=").parse::<u64>().unwrap() > 25_000_000);
    job.wait().exits(75);
}

#[test]
fn a_warning_signal_and_then_term_are_one_controlled_end() {
    let shop = Shop::new();
    shop.write("job.sql", "SELECT wait_for_file('never');\n-- jobend: on end\nSELECT job_log('info', 'cleaning'), wait_for_file('go'), job_end_mode();");
    let mut job = shop.launch("job", State::Running, "run job.sql --end-on USR1");
    crate::wait_until("the statement runs", || shop.record("job").step.is_some());
    job.signal(Signal::USR1);
    crate::wait_until("it cleans up", || shop.ok("log job").stdout.contains("cleaning"));
    job.signal(Signal::TERM);
    shop.write("go", "");
    assert!(job.wait().exits(75).says("(SIGUSR1)").stdout.contains("controlled"));
    assert_eq!(shop.ok("log job").stdout.matches("CPC1126").count(), 1);
}

#[test]
fn the_end_of_a_slurm_allocation_is_a_deadline() {
    let shop = Shop::new();
    let soon = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 2;
    let under = |end: String| {
        Running::spawn(shop.shell("exec jobend run idle.sql").env("SLURM_JOB_END_TIME", end))
            .finish()
    };
    under(soon.to_string()).exits(75).says("Slurm");
    assert_eq!(shop.record("idle").end_reason.as_deref(), Some("time_limit"));
    under("tomorrow".into()).exits(2).says("SLURM_JOB_END_TIME");
}

#[test]
#[ignore = "needs unshare(1) and PID namespaces; .ci/run runs it"]
fn as_pid_1_it_ends_on_sigterm_and_reaps_orphans() {
    let shop = Shop::new();
    shop.write("orphan.sh", "(sleep 0.01 & echo $! > pid); while [ -e /proc/$(cat pid) ]; do sleep 0.01; done; sleep 1000 & touch reaped; wait");
    for (name, command) in [
        ("script", "run idle.sql --name script"),
        ("program", "exec --name program -- sh orphan.sh"),
    ] {
        let job = Running::spawn(
            &mut shop
                .shell(&format!("exec unshare -Urpf --kill-child --mount-proc jobend {command}")),
        );
        shop.until(name, State::Running);
        assert_eq!(shop.record(name).pid, 1);
        if name == "program" {
            shop.until_file("reaped");
        }
        let child =
            std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).unwrap();
        rustix::process::kill_process(
            rustix::process::Pid::from_raw(child.trim().parse().unwrap()).unwrap(),
            Signal::TERM,
        )
        .unwrap();
        job.wait().exits(75).says("controlled end requested (SIGTERM)");
    }
}
