//! How much memory a new run could use.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

/// Bytes of memory, within this process's control group if that has a limit.
pub(super) struct Memory {
    pub free: u64,
    pub total: u64,
}

/// Memory that is promised to a run, which may not have taken it yet.
pub(super) struct Reservation {
    pub pid: Option<u32>,
    pub bytes: u64,
}

/// Where one version of Linux's control groups keeps its figures.
struct Groups {
    /// As `/proc/PID/cgroup` names it.
    controller: &'static str,
    limit: &'static str,
    used: &'static str,
    /// The line of `memory.stat` for cache that can be given up at once.
    cache: &'static str,
}

const GROUPS: [Groups; 2] = [
    Groups { controller: "", limit: "memory.max", used: "memory.current", cache: "inactive_file " },
    Groups {
        controller: "memory",
        limit: "memory.limit_in_bytes",
        used: "memory.usage_in_bytes",
        cache: "total_inactive_file ",
    },
];

/// What is left when the reserved memory has been taken. `None` where the system does not say.
pub(super) fn measure(reserved: &[Reservation]) -> Option<Memory> {
    // In this order, memory that a run takes meanwhile is counted twice and never missed.
    let untaken: Vec<u64> =
        reserved.iter().map(|run| run.bytes.saturating_sub(run.pid.map_or(0, taken_by))).collect();
    let mut memory = from_meminfo().or_else(from_sysctl)?;
    memory.free = memory.free.saturating_sub(untaken.iter().sum());
    for groups in &GROUPS {
        let Some(own) = groups.of_process("self") else { continue };
        for group in own.ancestors() {
            let Some(Memory { free, total }) = groups.measure(group) else { continue };
            let is_inside = |run: &Reservation| {
                run.pid
                    .and_then(|pid| groups.of_process(pid))
                    .is_some_and(|its| its.starts_with(group))
            };
            let inside = reserved.iter().zip(&untaken).filter(|(run, _)| is_inside(run));
            memory.free =
                memory.free.min(free.saturating_sub(inside.map(|(_, bytes)| bytes).sum()));
            memory.total = memory.total.min(total);
        }
    }
    Some(memory)
}

impl Groups {
    fn of_process(&self, pid: impl Display) -> Option<PathBuf> {
        let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        let mut lines = listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
        lines.find(|(name, _)| *name == self.controller).map(|(_, group)| group.into())
    }

    /// `None` if the group has no limit.
    fn measure(&self, group: &Path) -> Option<Memory> {
        let folder = Path::new("/sys/fs/cgroup").join(self.controller).join(group);
        let figure = |file, label| field(&fs::read_to_string(folder.join(file)).ok()?, label);
        let (total, used) = (figure(self.limit, "")?, figure(self.used, "")?);
        let cache = figure("memory.stat", self.cache).unwrap_or(0);
        Some(Memory { free: total.saturating_sub(used.saturating_sub(cache)), total })
    }
}

/// The memory of a process and its descendants, or 0 where the system does not say.
fn taken_by(pid: u32) -> u64 {
    let (mut bytes, mut family) = (0, vec![pid]);
    while let Some(pid) = family.pop() {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        bytes += field(&status, "RssAnon:").unwrap_or(0) << 10;
        for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            family
                .extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
    }
    bytes
}

fn from_meminfo() -> Option<Memory> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    Some(Memory {
        free: field(&meminfo, "MemAvailable:")? << 10,
        total: field(&meminfo, "MemTotal:")? << 10,
    })
}

/// macOS gives the free share as a percentage.
fn from_sysctl() -> Option<Memory> {
    let output = std::process::Command::new("/usr/sbin/sysctl")
        .args(["hw.memsize", "kern.memorystatus_level"])
        .output();
    let text = String::from_utf8(output.ok()?.stdout).ok()?;
    let total = field(&text, "hw.memsize:")?;
    Some(Memory { free: total / 100 * field(&text, "kern.memorystatus_level:")?, total })
}

fn field(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn memory_that_a_run_has_touched_counts_as_taken() {
        let touched = std::hint::black_box(vec![1_u8; 64 << 20]);
        assert!(super::taken_by(std::process::id()) >= touched.len() as u64);
    }
}
