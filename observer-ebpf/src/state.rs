//! The memory that the kernel programs and user space both map and change. All of it is atomic, and valid when zeroed.

use core::sync::atomic::AtomicU64;

/// The most JVMs that can be traced at one time.
pub const MAX_JVMS: usize = 1 << 10;
/// The most live processes in a launched command's tree.
pub const MAX_TREE_PROCESSES: usize = 1 << 14;
/// Each JVM has this many cost accounts, and each account sums the cost of one set of probes.
pub const ACCOUNTS: usize = 16;
pub const IO_ACCOUNT: usize = 10;
/// The account of the context switches whose waits are explained.
pub const SCHEDULING_ACCOUNT: usize = 11;
pub const MALLOC_ACCOUNT: usize = 12;
pub const FREE_ACCOUNT: usize = 13;
pub const MMAP_ACCOUNT: usize = 14;
/// The account of the probes that stay attached whatever they cost.
pub const ALWAYS_ON_ACCOUNT: usize = 0;
/// A sample looks at the locks of this many threads.
pub const WATCHED_WAITERS: usize = 16;
pub const METHOD_SLOTS: usize = 1 << 15;
/// Each CPU remembers the throttled time of about this many processes.
pub const THROTTLE_SLOTS: u32 = 1 << 12;
pub const FINGERPRINT_SLOTS: usize = 1 << 16;

#[repr(C)]
pub struct Control {
    /// Tracing has ended, so the programs record nothing more.
    pub stopped: AtomicU64,
    /// Nobody is left to send SIGCONT, so the programs stop no process.
    pub disarmed: AtomicU64,
    /// Counts the processes that could not be followed, held or reported.
    pub missed_processes: AtomicU64,
    /// Counts the context switches that could not be reported, because a map or the ring was full.
    pub missed_switches: AtomicU64,
    /// Counts the events that were lost because BPF task storage could not be allocated.
    pub events_without_storage: AtomicU64,
    /// Counts the times that retrying that allocation failed too. User space clears this each second.
    pub storage_failures: AtomicU64,
    /// User space raises this to halve the number of native blocks that are sampled.
    pub native_thinning: AtomicU64,
    /// Counts the sampled native blocks for which their table had no room.
    pub unfollowed_blocks: AtomicU64,
    /// The reader is asleep, and is to be woken once the ring has this many unread bytes, unless this is 0.
    pub wake_at_bytes: AtomicU64,
    pub padding: [AtomicU64; 7],
    pub jvms: [JvmState; MAX_JVMS],
}

#[repr(C)]
pub struct JvmState {
    /// The instance is unique in a run and never 0. Probes with another instance in their cookie do nothing.
    pub instance: AtomicU64,
    pub pid: AtomicU64,
    /// Part of each method's key: the instance in the high half, and a count of class unloadings.
    pub name_epoch: AtomicU64,
    /// When a thread was stopped because the ring was too full, or 0. It is set after the signal is sent.
    pub paused_at_ns: AtomicU64,
    /// The process has exited, or has become another program. The high half has its status, as `wait` gives it.
    pub ended: AtomicU64,
    /// Counts all lost events, whether or not their threads have reported them.
    pub lost_events: AtomicU64,
    /// Counts those of them that were allocations of native memory.
    pub lost_native_calls: AtomicU64,
    /// Counts the calls of an allocator that did not end at any of the probed returns.
    pub unended_native_calls: AtomicU64,
    /// When a thread last named itself.
    pub renamed_at_ns: AtomicU64,
    /// A bit for each account whose probes send nothing, since they are being attached or detached.
    pub muted: AtomicU64,
    /// The fields of a [`RecentBytes`](crate::thinning::RecentBytes).
    pub recent_bytes: AtomicU64,
    pub recent_bytes_ns: AtomicU64,
    /// See [`next_check_ns`](crate::spot_check::next_check_ns).
    pub next_check_ns: AtomicU64,
    pub costs: [Cost; ACCOUNTS],
    /// Counts the times that each account has been muted.
    pub gaps: [AtomicU64; ACCOUNTS],
    /// The `JavaThread`s that have lately waited for locks, and then zeros.
    pub lock_waiters: [AtomicU64; WATCHED_WAITERS],
    /// The classes of some park blockers that are not locks, and then zeros. A park on one sends no copy of its stack.
    pub other_blockers: [AtomicU64; 8],
}

/// What some of a JVM's probes have cost it. Both figures are estimated from a random sample of the hits.
#[repr(C)]
pub struct Cost {
    /// Counts the hits. Each costs a trap or an interrupt, which no eBPF program can time.
    pub traps: AtomicU64,
    pub program_ns: AtomicU64,
}

/// An entry of the method cache: one method whose names have been sent to user space.
#[repr(C)]
pub struct MethodSlot {
    /// Odd while a thread is redefining the slot.
    pub version: AtomicU64,
    /// The name epoch, then the addresses of class, method and signature.
    pub key: [AtomicU64; 4],
    /// User space writes the version that it has checked against the filter, plus 1 if the method is selected.
    pub filter_result: AtomicU64,
    pub padding: [AtomicU64; 2],
}
