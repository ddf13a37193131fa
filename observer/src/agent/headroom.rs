//! Measures how much class metadata a running JVM can add without nearing a memory limit that would end it.
//!
//! Each retransformation of a class, including the one that restores it, makes a new version. Only class unloading
//! frees the old versions.

use indicatif::HumanBytes;
use regex::Regex;

use super::attach::diagnostic_command;
use crate::hotspot::{Flags, Vm};
use crate::target::Process;

/// The default of `MaxMetaspaceSize` is a little under 2^64.
const NO_LIMIT: u64 = 1 << 60;
/// This much is left to the program itself, besides a share of each limit.
const RESERVED_METASPACE: u64 = 2 << 20;
const RESERVED_MEMORY: u64 = 12 << 20;
/// Parsing the classes, and compiling them again, takes memory outside metaspace too.
const MEMORY_PER_METADATA_BYTE: u64 = 3;
const METASPACE_COMMAND_SINCE: u32 = 17;

pub struct Headroom {
    pub bytes: u64,
    /// Restoring may also use most of what is left to the program. `None` if it could not be measured.
    pub restoring_bytes: Option<u64>,
    /// Describes the limit, and how to raise it.
    pub limit: String,
}

/// Returns the lesser of the headroom in metaspace and in the cgroup, or `None` if nothing limits the JVM.
pub fn measure(process: &Process, vm: &Vm, flags: &Flags) -> Option<Headroom> {
    let headrooms =
        Vec::from_iter([in_metaspace(process, vm, flags), in_cgroup(process)].into_iter().flatten());
    let restoring_bytes = headrooms.iter().map(|headroom| headroom.restoring_bytes).min()?;
    Some(Headroom { restoring_bytes, ..headrooms.into_iter().min_by_key(|headroom| headroom.bytes)? })
}

fn in_cgroup(process: &Process) -> Option<Headroom> {
    let memory = process.memory_limit()?;
    Some(Headroom {
        bytes: memory.free.saturating_sub(RESERVED_MEMORY + memory.limit / 100) / MEMORY_PER_METADATA_BYTE,
        restoring_bytes: Some(memory.free.saturating_sub(RESERVED_MEMORY / 4) / MEMORY_PER_METADATA_BYTE),
        limit: format!(
            "its cgroup has only {} free of {}; raise that limit",
            HumanBytes(memory.free),
            HumanBytes(memory.limit)
        ),
    })
}

fn in_metaspace(process: &Process, vm: &Vm, flags: &Flags) -> Option<Headroom> {
    let limit = flags.size(vm, "MaxMetaspaceSize").filter(|limit| *limit < NO_LIMIT)?;
    // The JVM's metaspace counters are only as recent as its last garbage collection.
    let is_recent = vm.release().is_ok_and(|release| release >= METASPACE_COMMAND_SINCE);
    let command = if is_recent { "VM.metaspace basic scale=K" } else { "GC.heap_info" };
    let reply = diagnostic_command(process, vm, flags, command);
    let Some(committed) = reply.ok().and_then(|reply| committed_bytes(&reply)) else {
        return Some(Headroom {
            bytes: 0,
            restoring_bytes: None,
            limit: format!("it has a MaxMetaspaceSize, and did not answer {command}; try again"),
        });
    };
    let free = limit.saturating_sub(committed);
    Some(Headroom {
        bytes: free.saturating_sub(RESERVED_METASPACE + limit / 20),
        restoring_bytes: Some(free.saturating_sub(RESERVED_METASPACE / 2)),
        limit: format!(
            "its metaspace has only {} free of {}; raise -XX:MaxMetaspaceSize",
            HumanBytes(free),
            HumanBytes(limit)
        ),
    })
}

/// Replies give parts and their total, so the largest figure is the total.
fn committed_bytes(reply: &str) -> Option<u64> {
    let figure =
        Regex::new(r"Metaspace .*committed ([0-9]+)K|([0-9]+)[.,][0-9]+ KB \([^)]*\) committed").ok()?;
    let kilobytes = figure
        .captures_iter(reply)
        .filter_map(|found| found.get(1).or(found.get(2))?.as_str().parse::<u64>().ok());
    kilobytes.max()?.checked_mul(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_is_found_in_either_reply() {
        let old = " Metaspace       used 2425K, capacity 4498K, committed 4864K, reserved 1056768K\n  class space    used 262K, capacity 386K, committed 512K";
        let new = "  Non-class space:  65536.00 KB reserved,  192.00 KB ( <1%) committed,  1 nodes.\n  Both:  81920.00 KB reserved,  320.00 KB ( <1%) committed. ";
        assert_eq!([old, new, "-1\n"].map(committed_bytes), [Some(4864 << 10), Some(320 << 10), None]);
    }
}
