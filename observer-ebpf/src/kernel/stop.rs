//! Stops a launched process: a hold lets user space set it up, and a pause lets user space drain the ring.
//!
//! User space hears of a stop only after its signal is sent, so a SIGCONT always comes after it.
//! The signal goes to the thread, because a signal to the process lets thousands more events through.

use bytemuck::Zeroable;
use observer_ebpf::record::{Header, HoldRecord};
use observer_ebpf::state::{Control, JvmState};

use crate::maps::{RING, config};
use crate::sys::{self, SharedWord};

const SIGCONT: u32 = 18;
const SIGSTOP: u32 = 19;

fn stop(control: &Control) -> bool {
    if control.disarmed.get() != 0 || !sys::signal_this_thread(SIGSTOP) {
        return false;
    }
    // The last SIGCONT of a dying jvmscope may have come between the check and the signal.
    if control.disarmed.get() != 0 {
        sys::signal_this_thread(SIGCONT);
    }
    true
}

/// Returns false if the JVM was paused already, or cannot be paused.
#[inline(always)]
fn begin_pause(control: &Control, jvm: &JvmState) -> bool {
    stop(control) && jvm.paused_at_ns.compare_and_swap(0, sys::now_ns())
}

#[inline(always)]
pub fn pause_if_behind(control: &Control, jvm: &JvmState) {
    let limit = config!(pause_above);
    if limit != 0 && sys::unread_bytes() > limit.into() {
        begin_pause(control, jvm);
    }
}

/// Wakes a reader that takes records in batches, if it has asked for that.
#[inline(never)]
pub fn wake_reader_if_due(control: &Control) {
    let limit = control.wake_at_bytes.get();
    if limit != 0 && sys::unread_bytes() >= limit {
        control.wake_at_bytes.set(0);
        wake_reader();
    }
}

#[inline(always)]
fn wake_reader() {
    if let Some(entry) = RING.reserve::<Header>(0) {
        entry.discard(sys::WAKEUP);
    }
}

/// Threads that stop together make one pause. With a record and a SIGCONT each, every SIGCONT would let several more
/// of them stop, until those records filled the ring.
#[inline(never)]
pub fn pause(control: &Control, jvm: &JvmState) {
    if begin_pause(control, jvm) {
        // With the ring nearly empty, the reader may be asleep.
        wake_reader();
    }
}

#[inline(never)]
pub fn hold(control: &Control, pid: u64, probe: u16, argument: u64, stack_pointer: u64) {
    let Some(mut entry) = RING.reserve::<HoldRecord>(0) else {
        control.missed_processes.increment();
        return;
    };
    let header = Header { kind: Header::HOLD, probe, time_ns: sys::now_ns(), ..Header::zeroed() };
    entry.write(HoldRecord { header, argument, pid, stack_pointer });
    if stop(control) {
        entry.submit(sys::WAKEUP);
    } else {
        entry.discard(sys::NO_WAKEUP);
        control.missed_processes.increment();
    }
}
