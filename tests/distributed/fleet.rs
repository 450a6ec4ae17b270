//! Worker processes, and data in enough files to keep them all at work.

use std::process::Command;
use std::time::Duration;

use crate::cpu;
use crate::support::process::{Running, Sandbox, wait_until};

pub const TOKEN: &str = "correct-horse-battery";
pub const SPREAD_SMALL_FILES: &str = "SET distributed.file_scan_config_bytes_per_partition = 1";
/// The table `t` has the numbers below this.
pub const ROWS: u64 = 60_000;

pub struct Worker {
    pub process: Running,
    pub address: String,
}

pub struct Fleet {
    pub sandbox: Sandbox,
    pub workers: Vec<Worker>,
}

impl Fleet {
    pub fn new(workers: usize, args: &[&str]) -> Self {
        let mut fleet = Self { sandbox: Sandbox::new(), workers: Vec::new() };
        for file in 0..6 {
            let numbers: String =
                (0..ROWS).filter(|n| n % 6 == file).map(|n| format!("{n}\n")).collect();
            fleet.sandbox.write(&format!("in/{file}.csv"), format!("n\n{numbers}"));
        }
        (0..workers).for_each(|_| fleet.add_worker(args));
        fleet
    }

    pub fn add_worker(&mut self, args: &[&str]) {
        let mut process =
            Running::spawn(self.jobend(&["worker", "--listen", "127.0.0.1:0"]).args(args));
        process.wait_for("\n");
        let said = process.stderr();
        let address = said.split_once("listening on ").expect(&said).1.trim().to_owned();
        self.workers.push(Worker { process, address });
    }

    pub fn jobend(&self, args: &[&str]) -> Command {
        let mut command = self.sandbox.jobend(args);
        command.env("JOBEND_TOKEN", TOKEN);
        command
    }

    pub fn addresses(&self) -> Vec<&str> {
        self.workers.iter().map(|worker| &*worker.address).collect()
    }

    /// `jobend run` of a script that has the table `t`. The text starts on line 1.
    pub fn coordinator(&self, name: &str, text: &str) -> Command {
        let table = "CREATE EXTERNAL TABLE t (n BIGINT) STORED AS CSV LOCATION 'in/'";
        let partitions = "SET datafusion.execution.target_partitions = 2";
        self.sandbox.write(name, format!("{SPREAD_SMALL_FILES}; {partitions}; {table}; {text}"));
        self.jobend(&[
            "run",
            name,
            "--engine",
            "datafusion",
            "--format",
            "csv",
            "--workers",
            &self.addresses().join(","),
        ])
    }

    pub fn start(&self, text: &str) -> Running {
        Running::spawn(&mut self.coordinator("job.sql", text))
    }

    /// Starts a script, and waits until each worker has spent some time on it.
    pub fn start_and_load(&self, text: &str) -> Running {
        let before: Vec<_> =
            self.workers.iter().map(|worker| cpu::used(worker.process.pid())).collect();
        let mut run = self.start(text);
        for (worker, before) in self.workers.iter().zip(before) {
            wait_until("each worker is at work", || {
                assert!(!run.has_exited(), "{}", run.stderr());
                cpu::used(worker.process.pid()) > before + Duration::from_millis(250)
            });
        }
        run
    }

    /// Starts a coordinator, and waits until each worker has read a file of `t`.
    pub fn start_tasks(&self, coordinator: &mut Command) -> Running {
        let bytes_read = |worker: &Worker| {
            let counts =
                std::fs::read_to_string(format!("/proc/{}/io", worker.process.pid())).unwrap();
            counts.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
        };
        let before: Vec<_> = self.workers.iter().map(bytes_read).collect();
        let run = Running::spawn(coordinator);
        for (worker, before) in self.workers.iter().zip(before) {
            wait_until("each worker has a task", || bytes_read(worker) > before + 8000);
        }
        run
    }

    pub fn wait_for_idle(&self) {
        let mut quiet_looks = 0;
        wait_until("no worker is busy", || {
            let is_busy = self.workers.iter().any(|worker| cpu::is_busy(worker.process.pid()));
            quiet_looks = if is_busy { 0 } else { quiet_looks + 1 };
            quiet_looks > 20
        });
    }
}
