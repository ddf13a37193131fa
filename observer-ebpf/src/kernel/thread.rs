//! Per-thread state in BPF task storage, including the count of what a thread has lost.
//!
//! No event reaches the ring ahead of the record that introduces its thread or reports the gap before it.

use aya_ebpf::helpers::{bpf_get_current_comm, bpf_get_current_uid_gid};
use bytemuck::Zeroable;
use observer_ebpf::allocation::AllocationWeights;
use observer_ebpf::record::{Gap, Header, MAX_RECORD_BYTES, OffCpu, ThreadRecord};
use observer_ebpf::spec::{Cookie, FIRST_OPERAND_REGISTER, MAX_OPERANDS, ZERO_REGISTER};
use observer_ebpf::spot_check::SpotCheck;
use observer_ebpf::state::Control;
use observer_ebpf::thinning::Stratum;
use observer_ebpf::walk::Walker;

use crate::counters::ThreadCounters;
use crate::maps::config;
use crate::meter::Meter;
use crate::native::OpenCall;
use crate::sys::{self, SharedWord};
use crate::task::Task;

const ALLOCATION_ATTEMPTS: u32 = 1024;
/// After this many failures in a second, memory is really short, and retrying would only slow the JVM.
const MAX_ALLOCATION_FAILURES: u64 = 32;

/// Uprobes can be preempted, so scratch space is here and not per CPU. Linux 7.3 allocates no value of 8 KB.
#[repr(C)]
pub struct ThreadState {
    pub activity: u64,
    pub instance: u32,
    pub tid: u32,
    /// The flags of the pending thread record, with [`ThreadState::PENDING`] or [`ThreadState::PENDING_FOR_MOUNT`], or 0.
    pub pending: u64,
    pub gap: Gap,
    /// The Java thread id that was last sent to user space.
    pub java_id: u64,
    pub virtual_id: u64,
    pub counters: ThreadCounters,
    pub meter: Meter,
    /// A context switch can interrupt a probe, so it has a meter of its own.
    pub switch_meter: Meter,
    pub jvm_slot: u32,
    pub reports_switches: u32,
    /// The time before which the thread's blocker is not read again, less what a burst may borrow.
    pub blocker_due_ns: u64,
    /// The CPU time before which no wait is explained in a gap of the overhead budget.
    pub explanation_due_ns: u64,
    /// The time off the CPU that was last sent as the thread resumed.
    pub resumed_off_cpu_ns: u64,
    /// Its `left_ns` is 0 while the thread is on a CPU.
    pub off_cpu: OffCpu,
    /// When the thread last began a system call on a socket or a file, or 0.
    pub io_began_ns: u64,
    pub open_allocation: OpenCall,
    pub open_mapping: OpenCall,
    pub allocations: AllocationWeights,
    pub allocation_weight: u64,
    pub stratum: Stratum,
    pub spot_check: SpotCheck,
    pub registers: [u64; ZERO_REGISTER as usize + 1],
    /// Non-zero if the steps found that the hit is not an event.
    pub is_rejected: u64,
    /// Non-zero if the event is to have a copy of the stack.
    pub copies_stack: u64,
    /// A bit for each operand whose memory could not be read.
    pub faults: u64,
    /// The bytes in use of `record`, and of the string being added to it.
    pub record_bytes: u64,
    pub text_bytes: u64,
    /// The thread's `JavaThread`, or 0, and the state of the search for it.
    pub java_thread: u64,
    pub searched_list: u64,
    pub search_cursor: u64,
    pub inner_tid: u32,
    /// How the stack walk ended.
    pub outcome: u32,
    pub walker: Walker,
    pub header: Header,
    pub record: [u8; MAX_RECORD_BYTES],
}

impl ThreadState {
    const PENDING: u64 = 1 << 8;
    /// The record reports a mount, so it cannot wait for the thread's next event.
    pub const PENDING_FOR_MOUNT: u64 = 1 << 9;
    pub const IDLE: u64 = 0;
    pub const IN_PROBE: u64 = 1;
    /// The thread's exit has been reported. The kernel's own last steps for the thread are not traced.
    pub const EXITED: u64 = 2;

    /// Returns the current thread's state, which the thread's first probe hit creates.
    #[inline(always)]
    pub fn current(control: &Control) -> Option<&'static mut Self> {
        sys::thread_state(true).or_else(|| {
            retry_allocation(control);
            sys::thread_state(false)
        })
    }

    /// A tracepoint may fire between any two instructions, so the compiler must keep this in its place.
    pub fn set_activity(&mut self, activity: u64) {
        sys::store_in_order(&mut self.activity, activity);
    }

    pub fn bind_to_jvm(&mut self, cookie: Cookie) {
        (self.instance, self.jvm_slot) = (cookie.instance(), cookie.jvm_slot() as u32);
        self.tid = Task::current().tid();
        (self.gap, self.allocations) = (Gap::zeroed(), AllocationWeights::zeroed());
        (self.java_id, self.java_thread, self.searched_list, self.virtual_id) = (u64::MAX, 0, 0, 0);
        self.pending = Self::PENDING | u64::from(Header::THREAD_NEW);
    }

    pub fn operand(&self, position: usize) -> u64 {
        self.registers[usize::from(FIRST_OPERAND_REGISTER) + position % MAX_OPERANDS]
    }

    pub fn request_record(&mut self, flags: u8) {
        self.pending |= Self::PENDING | u64::from(flags);
    }

    /// Sends the thread record if one is pending, and returns whether events may follow.
    #[inline(always)]
    pub fn send_pending_record(&mut self, time_ns: u64) -> bool {
        if self.pending == 0 {
            return true;
        }
        let in_gap = self.pending & u64::from(Header::THREAD_GAP) != 0;
        !(in_gap && sys::unread_bytes() > config!(retry_below).into()) && self.send_record(time_ns)
    }

    #[inline(never)]
    pub fn send_record(&mut self, time_ns: u64) -> bool {
        let record = ThreadRecord {
            header: Header {
                kind: Header::THREAD,
                flags: self.pending as u8,
                tid: self.tid,
                time_ns,
                ..Header::zeroed()
            },
            instance: self.instance,
            inner_tid: Task::current().inner_tid(),
            uid: bpf_get_current_uid_gid() as u32,
            gid: (bpf_get_current_uid_gid() >> 32) as u32,
            virtual_id: self.virtual_id,
            runtime_ns: Task::current().runtime_ns(),
            off_cpu_ns: self.counters.off_cpu_ns,
            gap: self.gap,
            kernel_name: bpf_get_current_comm().unwrap_or_default(),
        };
        let sent = sys::send(bytemuck::bytes_of(&record));
        if sent {
            self.pending = 0;
            self.gap = Gap::zeroed();
        }
        sent
    }
}

/// Recent kernels wait for no lock in a probe's allocation, so it can fail just because another CPU is allocating.
#[inline(never)]
fn retry_allocation(control: &Control) {
    extern "C" fn attempt(_: u64, _: &mut u64) -> u64 {
        if sys::thread_state(true).is_some() { sys::BREAK } else { sys::CONTINUE }
    }
    if control.storage_failures.get() < MAX_ALLOCATION_FAILURES {
        sys::bpf_loop(ALLOCATION_ATTEMPTS, attempt, &mut 0);
        if sys::thread_state(false).is_none() {
            control.storage_failures.increment();
        }
    }
}
