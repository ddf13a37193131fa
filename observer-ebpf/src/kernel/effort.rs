//! A thread's CPU time, and the probe hits that a filter hid, for timing calls.
//!
//! The kernel's own counter moves a tick at a time, so each switch of threads is timed here. A thread's time off
//! the CPU changes only at a switch, so it is sent only then, and CPU time is an event's time less that.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use observer_ebpf::record::Header;

use crate::maps::SWITCHED_AT;
use crate::sys::{self, SharedWord};
use crate::thread::ThreadState;

/// The thread that is leaving is still the current one.
#[raw_tracepoint]
pub fn sched_switch(_: RawTracePointContext) -> u32 {
    let Some(switched_at) = SWITCHED_AT.get(0) else { return 0 };
    let now_ns = sys::now_ns();
    if let Some(thread) = sys::thread_state(false) {
        thread.effort.cpu_ns += now_ns - switched_at.get();
    }
    switched_at.set(now_ns);
    0
}

#[repr(C)]
pub struct Effort {
    /// Up to its last switch, from an arbitrary start.
    cpu_ns: u64,
    off_cpu_ns: u64,
    sent_off_cpu_ns: u64,
    pub hidden_hits: u64,
}

impl Effort {
    /// Reads the clock, and the time off the CPU that goes with that reading.
    #[inline(never)]
    pub fn now_ns(&mut self) -> u64 {
        let Some(switched_at) = SWITCHED_AT.get(0) else { return 0 };
        let mut now_ns = 0;
        // A probe can be preempted, but stays on its CPU.
        for _ in 0..3 {
            let since_ns = switched_at.get();
            self.off_cpu_ns = since_ns.wrapping_sub(sys::opaque(&self.cpu_ns));
            now_ns = sys::now_ns();
            if switched_at.get() == since_ns {
                break;
            }
        }
        now_ns
    }
}

/// Says whether the event may follow.
#[inline(always)]
pub fn send_changes(thread: &mut ThreadState) -> bool {
    let effort = &thread.effort;
    (effort.off_cpu_ns ^ effort.sent_off_cpu_ns) | effort.hidden_hits == 0 || send(thread)
}

#[inline(never)]
fn send(thread: &mut ThreadState) -> bool {
    let record = Header {
        kind: Header::EFFORT,
        tid: thread.tid,
        time_ns: thread.effort.off_cpu_ns,
        stack_pointer: thread.effort.hidden_hits as u32,
        ..Header::zeroed()
    };
    let sent = sys::send(bytemuck::bytes_of(&record));
    if sent {
        (thread.effort.sent_off_cpu_ns, thread.effort.hidden_hits) = (record.time_ns, 0);
    }
    sent
}
