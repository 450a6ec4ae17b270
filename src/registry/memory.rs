//! How much memory a new run could use.

use std::fs;
use std::path::Path;

/// Bytes of memory, within this process's control group if that has a limit.
pub(super) struct Memory {
    pub free: u64,
    pub total: u64,
}

/// `None` where the system does not say.
pub(super) fn measure() -> Option<Memory> {
    let Ok(meminfo) = fs::read_to_string("/proc/meminfo") else { return from_sysctl() };
    let mut memory = Memory {
        free: field(&meminfo, "MemAvailable:")? << 10,
        total: field(&meminfo, "MemTotal:")? << 10,
    };
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or("");
    for group in Path::new(group).ancestors() {
        let read =
            |file| fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join(file)).ok();
        let number = |file| read(file)?.trim().parse::<u64>().ok();
        if let (Some(limit), Some(used)) = (number("memory.max"), number("memory.current")) {
            let cache =
                read("memory.stat").and_then(|stat| field(&stat, "inactive_file ")).unwrap_or(0);
            memory.free = memory.free.min(limit.saturating_sub(used.saturating_sub(cache)));
            memory.total = memory.total.min(limit);
        }
    }
    Some(memory)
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
