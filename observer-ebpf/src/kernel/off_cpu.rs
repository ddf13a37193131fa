//! Follows a thread while it is off the CPU: why it left, what woke it, and when it was back.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use observer_ebpf::record::{Header, OffCpu, ResumedRecord, ThrottledRecord, WakeupRecord};
use observer_ebpf::spec::{X86_64_ARGUMENTS, X86_64_ORIGINAL_RAX, io_call};
use observer_ebpf::state::{MAX_JVMS, THROTTLE_SLOTS};
use observer_ebpf::walk::mix;

use crate::endpoint;
use crate::maps::{CONTROL, JVM_SLOTS, LAYOUTS, OFF_CPU_THREADS, THROTTLED_NS, config, io_call_of};
use crate::stack::ResidentMemory;
use crate::sys::{self, SharedWord, read_kernel};
use crate::task::{Task, field};
use crate::thread::ThreadState;

const TASK_UNINTERRUPTIBLE: u64 = 2;
/// A shorter wait gets no record of what woke it.
const NOTABLE_WAIT_NS: u64 = 100_000;
/// A thread's `Thread` object is read once in this time on average, and up to this many times in a row.
const BLOCKER_READ_NS: u64 = 200_000;
const BLOCKER_BURST: u64 = 16;

/// The thread is leaving the CPU. `state` is 0 if it could go on running.
#[inline(never)]
pub fn leave(thread: &mut ThreadState, now_ns: u64, state: u64) {
    let mut off_cpu =
        OffCpu { tid: thread.tid, cpu_ns: thread.counters.cpu_ns, left_ns: now_ns, ..OffCpu::zeroed() };
    if config!(explains_waits) != 0 && state != 0 {
        explain(thread, &mut off_cpu, state);
    }
    if OFF_CPU_THREADS.insert(sys::current_task(), &off_cpu, 0).is_err() {
        miss_switch();
    }
}

#[inline(always)]
fn explain(thread: &mut ThreadState, off_cpu: &mut OffCpu, state: u64) {
    let registers = sys::user_registers();
    let number: u64 = read_kernel(registers + 8 * X86_64_ORIGINAL_RAX);
    let call = io_call_of(number);
    if call == io_call::FUTEX {
        off_cpu.futex = read_kernel(registers + 8 * u64::from(X86_64_ARGUMENTS[0]));
        let due_ns =
            thread.blocker_due_ns.max(off_cpu.left_ns.saturating_sub(BLOCKER_BURST * BLOCKER_READ_NS));
        if due_ns <= off_cpu.left_ns
            && thread.java_thread != 0
            && let Some(layout) = LAYOUTS.get(thread.jvm_slot).filter(|layout| layout.objects.status != 0)
        {
            thread.blocker_due_ns = due_ns + BLOCKER_READ_NS;
            layout.read_blocker(&ResidentMemory, thread.java_thread, &mut off_cpu.blocker);
        }
    // An exception enters the kernel with no call's number, and only a page fault then waits uninterruptibly.
    } else if (call != io_call::NONE || number == u64::MAX && state & TASK_UNINTERRUPTIBLE != 0) && has_room()
    {
        let header =
            Header { kind: Header::ENDPOINT, tid: thread.tid, time_ns: off_cpu.left_ns, ..Header::zeroed() };
        endpoint::send(&header, call, registers);
    }
}

/// The agent's events pass through no probe, so the new off-CPU time is sent as soon as the thread resumes.
#[inline(never)]
pub fn resume(task: u64, now_ns: u64) {
    let Some(off_cpu) = sys::lookup(&OFF_CPU_THREADS, task) else { return };
    let _ = OFF_CPU_THREADS.remove(task);
    let header = Header {
        kind: Header::RESUMED,
        tid: off_cpu.tid,
        time_ns: now_ns,
        cpu: sys::cpu() as u16,
        ..Header::zeroed()
    };
    if CONTROL.get(0).is_some_and(|control| control.stopped.get() == 0)
        && (sys::unread_bytes() > config!(retry_below).into()
            || !sys::send(bytemuck::bytes_of(&ResumedRecord { header, off_cpu })))
    {
        miss_switch();
    }
}

#[inline(always)]
fn has_room() -> bool {
    CONTROL.get(0).is_some_and(|control| control.stopped.get() == 0)
        && sys::unread_bytes() <= config!(retry_below).into()
}

#[inline(always)]
fn miss_switch() {
    if let Some(control) = CONTROL.get(0) {
        control.missed_switches.increment();
    }
}

/// From here on, the thread waits only for a CPU.
#[raw_tracepoint]
pub fn sched_waking(context: RawTracePointContext) -> u32 {
    let task = Task(sys::context_word::<0>(context.as_ptr()));
    let Some(off_cpu) = sys::lookup_mut(&OFF_CPU_THREADS, task.0) else { return 0 };
    off_cpu.woken_ns = sys::now_ns();
    if off_cpu.futex == 0 || off_cpu.woken_ns.wrapping_sub(off_cpu.left_ns) < NOTABLE_WAIT_NS {
        return 0;
    }
    // A timeout wakes the thread from an interrupt, in whatever task is current. The waker is in a call on the same futex.
    let (waker, registers) = (Task::current(), sys::user_registers());
    if waker.leader().0 == task.leader().0
        && io_call_of(read_kernel(registers + 8 * X86_64_ORIGINAL_RAX)) == io_call::FUTEX
        && read_kernel::<u64>(registers + 8 * u64::from(X86_64_ARGUMENTS[0])) == off_cpu.futex
        && waker.0 != task.0
        && has_room()
    {
        let header =
            Header { kind: Header::WAKEUP, tid: off_cpu.tid, time_ns: off_cpu.woken_ns, ..Header::zeroed() };
        let (waker_tid, waker_inner_tid) = (waker.tid(), waker.inner_tid());
        let record = WakeupRecord {
            header,
            left_ns: off_cpu.left_ns,
            class: off_cpu.blocker.class,
            waker_tid,
            waker_inner_tid,
        };
        sys::send(bytemuck::bytes_of(&record));
    }
    0
}

/// A cgroup's run queue on each CPU adds up the time for which its quota has throttled it, as each such time ends.
/// The first thread to run afterwards finds the total changed.
#[raw_tracepoint]
pub fn throttling_ended(context: RawTracePointContext) -> u32 {
    let next = Task(sys::context_word::<2>(context.as_ptr()));
    let queue: u64 = field(next.0, config!(kernel.task_run_queue));
    let (key, total_ns) =
        (mix(queue, next.leader().0), field::<u64>(queue, config!(kernel.run_queue_throttled)));
    let Some(last) = THROTTLED_NS.get_ptr_mut((key >> 32) as u32 % THROTTLE_SLOTS).map(sys::per_cpu) else {
        return 0;
    };
    let [last_key, last_ns] = core::mem::replace(last, [key, total_ns]);
    if last_key == key
        && total_ns > last_ns
        && let Some(slot) = sys::lookup(&JVM_SLOTS, next.pid())
        && let Some(control) = CONTROL.get(0)
        && has_room()
    {
        let header = Header { kind: Header::THROTTLED, time_ns: sys::now_ns(), ..Header::zeroed() };
        let instance = control.jvms[slot as usize % MAX_JVMS].instance.get();
        sys::send(bytemuck::bytes_of(&ThrottledRecord { header, instance, length_ns: total_ns - last_ns }));
    }
    0
}
