//! Counts a thread's CPU time, and the probe hits that were filtered out, for timing calls.
//!
//! The kernel's own counter moves a tick at a time, so each context switch is timed here. A thread's off-CPU time
//! changes only at a switch, so it is sent only then. User space subtracts it from an event's time to get CPU time.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use observer_ebpf::record::Header;
use observer_ebpf::state::{ALWAYS_ON_ACCOUNT, MAX_JVMS, SCHEDULING_ACCOUNT};

use crate::maps::{CONTROL, SWITCHED_AT, config};
use crate::sys::{self, SharedWord};
use crate::thread::ThreadState;
use crate::{off_cpu, throttling};

/// At this tracepoint, the thread that is leaving the CPU is still the current task. It is loaded as a typed tracepoint.
#[raw_tracepoint]
pub fn sched_switch(context: RawTracePointContext) -> u32 {
    let next = sys::context_word::<2>(context.as_ptr());
    // Throttling is reported before the thread that suffered it.
    if config!(follows_throttling) != 0 {
        throttling::follow(next);
    }
    if config!(times_switches) == 0 {
        return 0;
    }
    let (Some(switched_at), Some(control)) = (SWITCHED_AT.get(0), CONTROL.get(0)) else { return 0 };
    let now_ns = sys::now_ns();
    let mut leaving = sys::thread_state(false);
    if let Some(thread) = &mut leaving {
        thread.switch_meter.start_at(now_ns);
        thread.counters.cpu_ns += now_ns - switched_at.get();
        if config!(reports_switches) != 0
            && thread.reports_switches != 0
            && thread.activity != ThreadState::EXITED
        {
            // Some kernels fire no tracepoint in certain tasks, so the thread came back from one of those unseen.
            if thread.off_cpu.left_ns != 0 {
                off_cpu::resume(control, thread, switched_at.get().max(thread.off_cpu.left_ns));
            }
            let (is_preempted, state) =
                (sys::context_word::<0>(context.as_ptr()), sys::context_word::<3>(context.as_ptr()));
            off_cpu::leave(control, thread, now_ns, if is_preempted == 0 { state } else { 0 });
        }
    }
    switched_at.set(now_ns);
    if config!(reports_switches) != 0
        && let Some(thread) = sys::state_of(next)
    {
        off_cpu::resume(control, thread, now_ns);
    }
    if let Some(thread) = leaving.filter(|thread| thread.instance != 0) {
        let account = if thread.off_cpu.is_explained != 0 { SCHEDULING_ACCOUNT } else { ALWAYS_ON_ACCOUNT };
        thread.switch_meter.stop_switch(&control.jvms[thread.jvm_slot as usize % MAX_JVMS], account as u32);
    }
    0
}

#[repr(C)]
pub struct ThreadCounters {
    /// The CPU time up to the thread's last context switch, from an arbitrary start.
    pub cpu_ns: u64,
    pub off_cpu_ns: u64,
    sent_off_cpu_ns: u64,
    pub filtered_hits: u64,
}

impl ThreadCounters {
    /// Reads the clock, and updates the off-CPU time to match that reading.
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

/// Sends the counters if they have changed. Returns false if the ring is full, so that the event must not follow.
#[inline(always)]
pub fn send_changes(thread: &mut ThreadState) -> bool {
    let counters = &thread.counters;
    (counters.off_cpu_ns ^ counters.sent_off_cpu_ns) | counters.filtered_hits == 0 || send(thread)
}

#[inline(never)]
fn send(thread: &mut ThreadState) -> bool {
    let record = Header {
        kind: Header::THREAD_COUNTERS,
        tid: thread.tid,
        time_ns: thread.counters.off_cpu_ns,
        stack_pointer: thread.counters.filtered_hits as u32,
        ..Header::zeroed()
    };
    let sent = sys::send(bytemuck::bytes_of(&record));
    if sent {
        (thread.counters.sent_off_cpu_ns, thread.counters.filtered_hits) = (record.time_ns, 0);
    }
    sent
}
