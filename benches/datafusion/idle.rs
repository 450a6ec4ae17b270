//! Finds, from outside, when a process stops using the CPUs.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A process is idle from a moment at which no thread is runnable, if it then uses no more than
/// `NOISE` seconds of CPU in `QUIET` seconds.
const QUIET: f64 = 0.05;
const NOISE: f64 = 0.0005;

/// Seconds on the clock that all processes share.
pub fn now() -> f64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The moment from which `pid` is idle, or infinity if none comes before `deadline`.
pub fn wait(pid: u32, deadline: f64) -> f64 {
    let (start, mut cpu_by_thread) = (now(), HashMap::new());
    let mut calm_since: Option<(f64, f64)> = None;
    loop {
        let at = now();
        let is_runnable = sample(pid, &mut cpu_by_thread);
        let cpu: f64 = cpu_by_thread.values().sum();
        calm_since = calm_since.filter(|(_, cpu_then)| cpu - cpu_then <= NOISE);
        match calm_since {
            Some((since, _)) if at - since >= QUIET && !is_runnable => return since,
            None if at > deadline => return f64::INFINITY,
            None if !is_runnable => calm_since = Some((at, cpu)),
            _ => {}
        }
        // Finely at first; later, so seldom as to take little from the process that is watched.
        std::thread::sleep(Duration::from_secs_f64(((at - start) / 20.0).clamp(0.0002, 0.005)));
    }
}

/// Notes each thread's CPU seconds, and tells whether any is running or waiting for a CPU.
fn sample(pid: u32, cpu_by_thread: &mut HashMap<OsString, f64>) -> bool {
    let mut is_runnable = false;
    for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        let read = |file| fs::read_to_string(thread.path().join(file)).unwrap_or_default();
        is_runnable |= read("stat").rsplit(") ").next().is_some_and(|rest| rest.starts_with('R'));
        if let Some(Ok(nanos)) = read("schedstat").split(' ').next().map(str::parse::<f64>) {
            cpu_by_thread.insert(thread.file_name(), nanos / 1e9);
        }
    }
    is_runnable
}
