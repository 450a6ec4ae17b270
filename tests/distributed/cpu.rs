//! What processes do with the CPUs. The benchmark uses it too.

use std::fs;
use std::time::Duration;

fn of_each_thread(pid: u32, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect()
}

/// How long the live threads of a process have run.
pub fn used(pid: u32) -> Duration {
    let nanoseconds = |line: String| line.split(' ').next()?.parse::<u64>().ok();
    Duration::from_nanos(of_each_thread(pid, "schedstat").into_iter().filter_map(nanoseconds).sum())
}

/// Whether a thread is running or waiting for a CPU, which also holds on a loaded machine.
pub fn is_busy(pid: u32) -> bool {
    of_each_thread(pid, "stat").iter().any(|line| line.contains(") R "))
}
