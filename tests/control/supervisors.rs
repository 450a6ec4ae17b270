//! systemd, Slurm, and being PID 1.

use std::os::unix::net::UnixDatagram;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jobend::registry::State;

use crate::Shop;
use crate::support::process::{Running, Signal};

/// Stands in for systemd's end of the notify protocol.
struct Manager {
    socket: UnixDatagram,
    name: String,
    heard: String,
}

impl Manager {
    fn new(shop: &Shop) -> Self {
        let name = shop.path("notify").display().to_string();
        Self { socket: UnixDatagram::bind(&name).unwrap(), name, heard: String::new() }
    }

    fn start(&self, shop: &Shop, command: &str) -> Running {
        Running::spawn(shop.shell(command).env("NOTIFY_SOCKET", &self.name))
    }

    /// Waits for `wanted`, and gives the rest of its line.
    fn hear(&mut self, wanted: &str) -> String {
        self.socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        while !self.heard.contains(wanted) {
            let mut message = [0; 8192];
            let length =
                rustix::io::retry_on_intr(|| rustix::io::read(&self.socket, &mut message)).unwrap();
            assert!(length <= 4096, "systemd would drop it");
            self.heard += std::str::from_utf8(&message[..length]).unwrap();
        }
        self.heard.split(wanted).nth(1).unwrap().lines().next().unwrap().to_owned()
    }
}

#[test]
fn systemd_hears_ready_status_watchdog_and_stopping_with_more_time() {
    let shop = Shop::new();
    let mut systemd = Manager::new(&shop);
    shop.write("job.sql", format!("-- jobend: step crunch\n{}", crate::IDLE));
    let mut job = systemd
        .start(&shop, "WATCHDOG_PID=$$ WATCHDOG_USEC=40000 exec jobend run job.sql --grace 100");
    for wanted in ["READY=1", "STATUS=step crunch", "WATCHDOG=1"] {
        systemd.hear(wanted);
    }
    job.signal(Signal::TERM);
    systemd.hear("STOPPING=1");
    assert!(systemd.hear("EXTEND_TIMEOUT_USEC=").parse::<u64>().unwrap() > 25_000_000);
    job.wait().exits(75);
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_is_reached_on_an_abstract_socket() {
    use std::os::linux::net::SocketAddrExt;
    let shop = Shop::new();
    let name = shop.path("abstract").display().to_string();
    let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
    let socket = UnixDatagram::bind_addr(&address).unwrap();
    let mut systemd = Manager { socket, name: format!("@{name}"), heard: String::new() };
    let job = systemd.start(&shop, "exec jobend run quick.sql");
    systemd.hear("READY=1");
    job.wait().exits(0);
}

#[test]
fn a_service_with_nothing_to_do_is_ready_before_it_exits() {
    for command in ["exec --name job --key done -- true", "catch-up"] {
        let shop = Shop::new();
        shop.ok("exec --name job --key done -- true");
        let mut systemd = Manager::new(&shop);
        systemd.start(&shop, &format!("exec jobend {command}")).wait().exits(0).says("nothing to");
        systemd.hear("READY=1");
    }
}

#[test]
fn only_the_service_s_own_last_stretch_is_announced_as_stopping() {
    let shop = Shop::new();
    let mut systemd = Manager::new(&shop);
    shop.write("child.sql", "SELECT end_job();\nSELECT 1;");
    shop.write(
        "job.sql",
        format!(".shell jobend run child.sql || true\n-- jobend: step crunch\n{}", crate::ENDLESS),
    );
    let mut job = systemd.start(&shop, "WATCHDOG_USEC=0 exec jobend run job.sql");
    systemd.hear("STATUS=step crunch");
    shop.ok(&format!("end job --mode quiesce --delay 1h --reason {}", "x".repeat(5000)));
    systemd.hear("STATUS=quiesce");
    job.signal(Signal::TERM);
    systemd.hear("STOPPING=1");
    assert!(
        systemd.heard.contains("SIGTERM") && !systemd.heard.contains("WATCHDOG"),
        "{}",
        systemd.heard
    );
    job.wait().exits(75);
}

/// The block of docs/supervisors.md in this language, for a sandbox that has no such folders.
fn recipe(shop: &Shop, language: &str) -> String {
    let page = include_str!("../../docs/supervisors.md");
    let block =
        page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0;
    let script = "CREATE TABLE IF NOT EXISTS t (x);\nINSERT INTO t VALUES (1);\n.shell touch busy\nINSERT INTO t SELECT wait_for_file('go');";
    for name in ["orders.sql", "nightly.sql"] {
        shop.write(name, script);
    }
    ["/usr/local/bin/", "/etl/", "/data/"]
        .iter()
        .fold(block.into(), |block: String, folder| block.replace(folder, ""))
}

fn line_after<'a>(text: &'a str, label: &str) -> &'a str {
    text.split_once(label).unwrap().1.lines().next().unwrap()
}

#[test]
fn the_unit_s_command_sits_out_a_missing_database_and_stops_with_its_success_status() {
    let shop = Shop::new();
    let (unit, mut systemd) = (recipe(&shop, "ini"), Manager::new(&shop));
    let mut job = systemd.start(&shop, &format!("exec {}", line_after(&unit, "ExecStart=")));
    systemd.hear("READY=1");
    systemd.hear("STATUS=suspended");
    shop.database("shop.db")
        .execute_batch("PRAGMA busy_timeout = 60000; CREATE TABLE inbox (x)")
        .unwrap();
    shop.until_file("busy");
    job.signal(Signal::TERM);
    systemd.hear("STOPPING=1");
    job.wait().exits(line_after(&unit, "SuccessExitStatus=").parse().unwrap());
}

#[test]
fn the_pods_of_one_cron_job_do_its_work_once_even_with_no_registry_in_common() {
    let shop = Shop::new();
    let command = line_after(&recipe(&shop, "yaml"), "command:").replace(['[', ']', ',', '"'], "");
    let pod = |home: &str| {
        let command = command.replace("$(JOB_NAME)", "nightly-29000000");
        Running::spawn(shop.shell(&format!("exec {command}")).env("JOBEND_HOME", shop.path(home)))
    };
    let mut evicted = pod("first");
    shop.until_file("busy");
    evicted.signal(Signal::TERM);
    evicted.wait().exits(75);
    shop.write("go", "");
    for home in ["second", "third"] {
        pod(home).wait().exits(0);
    }
    assert_eq!(shop.number("shop.db", "SELECT count(*) FROM t"), 2);
}

#[test]
fn the_batch_script_is_requeued_for_time_but_not_when_it_is_cancelled() {
    let shop = Shop::new();
    let stand_ins =
        "srun() { \"$@\" & echo $! > pid; wait $!; }; scontrol() { echo \"$@\" >> calls; }";
    let script = format!("{stand_ins}\n{}", recipe(&shop, "sh"));
    let submit =
        || Running::spawn(shop.shell(&script).env("SLURM_JOB_ID", "7").env("TMPDIR", shop.dir()));
    for signal in ["USR1", "TERM"] {
        let job = submit();
        let registry = jobend::registry::Registry::at(shop.path("jobend-ops"));
        crate::wait_until("it runs", || registry.active_runs().is_ok_and(|runs| !runs.is_empty()));
        shop.until_file("pid");
        assert!(
            shop.shell(&format!("kill -s {signal} $(cat pid); rm pid")).status().unwrap().success()
        );
        job.wait().exits(75);
        assert_eq!(shop.read("calls"), "requeue 7\n");
    }
    shop.write("go", "");
    submit().wait().exits(0);
    assert_eq!(shop.number("shop.db", "SELECT count(*) FROM t"), 2);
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
