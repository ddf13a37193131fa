//! Per-thread state, and the account of what a thread has lost.
//!
//! No event reaches the ring ahead of the record that introduces its thread or reports the gap before it.

use aya_ebpf::helpers::{bpf_get_current_comm, bpf_get_current_uid_gid};
use bytemuck::Zeroable;
use observer_ebpf::record::{Gap, Header, MAX_RECORD_BYTES, ThreadRecord};
use observer_ebpf::spec::{Cookie, FIRST_OPERAND_REGISTER, MAX_OPERANDS, ZERO_REGISTER};
use observer_ebpf::state::Control;
use observer_ebpf::walk::Walker;

use crate::effort::Effort;
use crate::maps::config;
use crate::meter::Meter;
use crate::sys::{self, SharedWord};
use crate::task::Task;

const ALLOCATION_ATTEMPTS: u32 = 1024;
/// After so many in a second, memory is really short, and asking again would only slow the JVM.
const MOST_REFUSALS: u64 = 32;

/// Uprobes can be preempted, so scratch space is here and not per CPU. Linux 7.3 allocates no value of 8 KB.
#[repr(C)]
pub struct ThreadState {
    pub activity: u64,
    pub instance: u32,
    pub tid: u32,
    /// Flags for the thread record that is owed, with [`ThreadState::OWED`] or [`ThreadState::OWED_FOR_MOUNT`], or 0.
    pub owed: u64,
    pub gap: Gap,
    /// As user space last heard it.
    pub java_id: u64,
    pub virtual_id: u64,
    pub effort: Effort,
    pub meter: Meter,
    /// A switch can interrupt a probe, so it has its own.
    pub switch_meter: Meter,
    pub jvm_slot: u32,
    pub reports_switches: u32,
    pub registers: [u64; ZERO_REGISTER as usize + 1],
    /// A bit for each operand whose memory could not be read.
    pub faults: u64,
    /// The bytes in use of `record`, and of the string being added to it.
    pub record_bytes: u64,
    pub text_bytes: u64,
    /// Its `JavaThread`, or 0, and the state of the search for that.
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
    const OWED: u64 = 1 << 8;
    /// It cannot wait for the thread's next event.
    pub const OWED_FOR_MOUNT: u64 = 1 << 9;
    pub const IDLE: u64 = 0;
    pub const IN_PROBE: u64 = 1;
    /// Its exit has been reported. The kernel's own last steps for it are not traced.
    pub const EXITED: u64 = 2;

    /// The current thread's, which its first probe creates.
    #[inline(always)]
    pub fn current(control: &Control) -> Option<&'static mut Self> {
        sys::thread_state(true).or_else(|| {
            insist_on_state(control);
            sys::thread_state(false)
        })
    }

    /// A tracepoint may fire between any two instructions, so the compiler must keep this in its place.
    pub fn set_activity(&mut self, activity: u64) {
        sys::store_in_order(&mut self.activity, activity);
    }

    pub fn adopt(&mut self, cookie: Cookie) {
        (self.instance, self.jvm_slot) = (cookie.instance(), cookie.jvm_slot() as u32);
        self.tid = Task::current().tid();
        self.gap = Gap::zeroed();
        (self.java_id, self.java_thread, self.searched_list, self.virtual_id) = (u64::MAX, 0, 0, 0);
        self.owed = Self::OWED | u64::from(Header::THREAD_NEW);
    }

    pub fn operand(&self, position: usize) -> u64 {
        self.registers[usize::from(FIRST_OPERAND_REGISTER) + position % MAX_OPERANDS]
    }

    pub fn owe(&mut self, flags: u8) {
        self.owed |= Self::OWED | u64::from(flags);
    }

    /// Sends the thread record if one is owed, and says whether events may follow.
    #[inline(always)]
    pub fn settle(&mut self, time_ns: u64) -> bool {
        if self.owed == 0 {
            return true;
        }
        let in_gap = self.owed & u64::from(Header::THREAD_GAP) != 0;
        !(in_gap && sys::unread_bytes() > config!(retry_below).into()) && self.report(time_ns)
    }

    #[inline(never)]
    pub fn report(&mut self, time_ns: u64) -> bool {
        let record = ThreadRecord {
            header: Header {
                kind: Header::THREAD,
                flags: self.owed as u8,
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
            off_cpu_ns: self.effort.off_cpu_ns,
            gap: self.gap,
            kernel_name: bpf_get_current_comm().unwrap_or_default(),
        };
        let sent = sys::send(bytemuck::bytes_of(&record));
        if sent {
            self.owed = 0;
            self.gap = Gap::zeroed();
        }
        sent
    }
}

/// Recent kernels wait for no lock in a probe's allocation, so it can fail just because another CPU is allocating.
#[inline(never)]
fn insist_on_state(control: &Control) {
    extern "C" fn attempt(_: u64, _: &mut u64) -> u64 {
        if sys::thread_state(true).is_some() { sys::BREAK } else { sys::GO_ON }
    }
    if control.refusals.get() < MOST_REFUSALS {
        sys::repeat(ALLOCATION_ATTEMPTS, attempt, &mut 0);
        if sys::thread_state(false).is_none() {
            control.refusals.increment();
        }
    }
}
