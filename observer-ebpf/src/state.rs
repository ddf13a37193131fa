//! Memory that both sides map and change. All of it is atomic, and valid when zeroed.

use core::sync::atomic::AtomicU64;

/// JVMs traced at one time.
pub const MAX_JVMS: usize = 1 << 10;
/// Live processes in a launched command's tree.
pub const MAX_TREE_PROCESSES: usize = 1 << 14;
/// Sets of probes in one JVM whose costs are kept apart.
pub const ACCOUNTS: usize = 8;
/// That of the probes that stay attached whatever they cost.
pub const KEPT_ACCOUNT: usize = 0;
pub const METHOD_SLOTS: usize = 1 << 15;
pub const FINGERPRINT_SLOTS: usize = 1 << 16;

#[repr(C)]
pub struct Control {
    /// Tracing has ended: record nothing more.
    pub stopped: AtomicU64,
    /// Nobody is left to continue a process, so stop none.
    pub disarmed: AtomicU64,
    /// Processes that could not be followed, held or reported.
    pub missed_processes: AtomicU64,
    /// Switches of threads that found no room to be reported.
    pub missed_switches: AtomicU64,
    /// Events that were lost since the kernel had no memory for their thread's state.
    pub starved_events: AtomicU64,
    /// Times that asking again for such memory was in vain. User space clears it each second.
    pub refusals: AtomicU64,
    pub padding: [AtomicU64; 2],
    pub jvms: [JvmState; MAX_JVMS],
}

#[repr(C)]
pub struct JvmState {
    /// Unique in a run and never 0. Probes with another instance in their cookie do nothing.
    pub instance: AtomicU64,
    pub pid: AtomicU64,
    /// Part of each method's key: the instance in the high half, and a count of class unloadings.
    pub name_epoch: AtomicU64,
    /// When a thread was told to stop for lack of room, or 0. Set after the signal is sent.
    pub paused_at_ns: AtomicU64,
    /// The process has exited, or has become another program. The high half has its status, as `wait` gives it.
    pub ended: AtomicU64,
    /// All counted events that were lost, reported by their threads or not.
    pub lost_events: AtomicU64,
    /// When a thread last named itself.
    pub renamed_at_ns: AtomicU64,
    /// A bit for each account whose probes send nothing, since they are being attached or detached.
    pub muted: AtomicU64,
    pub costs: [Cost; ACCOUNTS],
}

/// What some of a JVM's probes have cost it. Both figures are estimated from a random sample of the hits.
#[repr(C)]
pub struct Cost {
    /// Each costs a trap or an interrupt, which no program can time.
    pub traps: AtomicU64,
    pub program_ns: AtomicU64,
}

/// One method whose names user space has been sent.
#[repr(C)]
pub struct MethodSlot {
    /// Odd while a thread is redefining the slot.
    pub version: AtomicU64,
    /// The name epoch, then the addresses of class, method and signature.
    pub key: [AtomicU64; 4],
    /// Written by user space: the version that it judged, plus 1 if the method is shown.
    pub verdict: AtomicU64,
    pub padding: [AtomicU64; 2],
}
