//! The maps, and the constants that the loader fills in.

use core::sync::atomic::AtomicU64;

use aya_ebpf::bindings::bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE;
use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::btf_maps::{Array, HashMap, LruHashMap};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use observer_ebpf::native::{BlockKey, STRATA};
use observer_ebpf::record::EndpointRecord;
use observer_ebpf::spec::{Config, MAX_SPECS, MAX_SYSCALLS, Spec};
use observer_ebpf::state::{
    Control, FINGERPRINT_SLOTS, MAX_JVMS, MAX_TREE_PROCESSES, METHOD_SLOTS, MethodSlot, THROTTLE_SLOTS,
};
use observer_ebpf::walk::Layout;

use crate::thread::ThreadState;

const MAPPED: usize = BPF_F_MMAPABLE as usize;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads one field of [`CONFIG`].
macro_rules! config {
    ($($field:tt)+) => { $crate::sys::opaque(&$crate::maps::CONFIG.$($field)+) };
}
pub(crate) use config;

/// The loader sets the ring buffer's size.
#[map]
pub static RING: RingBuf = RingBuf::with_byte_size(0, 0);

/// The time of each CPU's last context switch.
#[map]
pub static SWITCHED_AT: PerCpuArray<AtomicU64> = PerCpuArray::with_max_entries(1, 0);

/// Tracepoints are not preempted, so each CPU needs only one record to build.
#[map]
pub static ENDPOINTS: PerCpuArray<EndpointRecord> = PerCpuArray::with_max_entries(1, 0);

/// A run queue, a process, and the queue's throttled time when that process last ran. The loader sets its size.
#[map]
pub static THROTTLED_NS: PerCpuArray<[u64; 3]> = PerCpuArray::with_max_entries(THROTTLE_SLOTS, 0);

/// The index is a system call's number, and the value its class.
#[btf_map]
pub static IO_CALLS: Array<u32, { MAX_SYSCALLS as usize }> = Array::new();

#[inline(always)]
pub fn io_call_of(number: u64) -> u32 {
    IO_CALLS.get(number.min(MAX_SYSCALLS.into()) as u32).copied().unwrap_or(0)
}

#[btf_map]
pub static CONTROL: Array<Control, 1, MAPPED> = Array::new();

#[btf_map]
pub static METHODS: Array<MethodSlot, METHOD_SLOTS, MAPPED> = Array::new();

#[btf_map]
pub static SPECS: Array<Spec, MAX_SPECS> = Array::new();

/// The index is a system call's number, with all entries before all returns. The value is the spec's id plus 1, or 0.
#[btf_map]
pub static SYSCALL_SPECS: Array<u32, { 2 * MAX_SYSCALLS as usize }> = Array::new();

/// The index is a slot in [`Control::jvms`].
#[btf_map]
pub static LAYOUTS: Array<Layout, MAX_JVMS> = Array::new();

#[btf_map]
pub static FINGERPRINTS: Array<AtomicU64, FINGERPRINT_SLOTS> = Array::new();

/// From the pid of a traced JVM to its slot in [`Control::jvms`].
#[btf_map]
pub static JVM_SLOTS: HashMap<u32, u32, MAX_JVMS> = HashMap::new();

/// The pids of a launched command and of its descendants.
#[btf_map]
pub static TREE: HashMap<u32, u32, MAX_TREE_PROCESSES> = HashMap::new();

/// From a pid to the size of its code when it last started a thread. The loader sets its size.
#[btf_map]
pub static CODE_PAGES: HashMap<u32, u32, 1> = HashMap::new();

/// From a thread that is mapping libjvm to the descriptor that it maps.
#[btf_map]
pub static LOADING_LIBJVM: HashMap<u64, u32, MAX_JVMS> = HashMap::new();

/// From the id of a sampled thread to its `JavaThread`, which user space finds. The loader sets its size.
#[btf_map]
pub static JAVA_THREADS: HashMap<u32, u64, 1> = HashMap::new();

/// From a sampled block of native memory to the time of its allocation. The loader sets its size.
#[btf_map]
pub static NATIVE_BLOCKS: HashMap<BlockKey, u64, 1> = HashMap::new();

/// Each stratum's count of native allocations in the current second.
#[btf_map]
pub static NATIVE_STRATA: Array<AtomicU64, STRATA> = Array::new();

/// From a probe, a thread and a stack pointer to the return address of an open call. The loader sets its size.
#[btf_map]
pub static BEGUN_CALLS: LruHashMap<[u64; 2], u64, 1> = LruHashMap::new();

#[btf_map]
pub static THREADS: TaskStorage<ThreadState> = TaskStorage::new();

/// aya has no type for a task storage map. The loader reads the map's definition from these fields' types.
#[repr(C)]
pub struct TaskStorage<T> {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
    key: *const i32,
    value: *const T,
}

// SAFETY: the pointers only carry types, and are never followed.
unsafe impl<T> Sync for TaskStorage<T> {}

impl<T> TaskStorage<T> {
    const fn new() -> Self {
        use core::ptr::null;
        Self { r#type: null(), map_flags: null(), key: null(), value: null() }
    }
}
