//! Weighs a sampled allocation, decides whether it is sent, and makes a spot check for each that is.

use observer_ebpf::allocation::{Filled, SlowAllocation, Weight, place, register};
use observer_ebpf::native::mix;
use observer_ebpf::spec::WINDOW_REGISTER;
use observer_ebpf::spot_check::{EXACT, MAX_STEPS, NOT_CHECKED, SpotCheck, next_check_ns};
use observer_ebpf::state::JvmState;
use observer_ebpf::thinning::RecentBytes;

use crate::hit;
use crate::maps::config;
use crate::stack::ResidentMemory;
use crate::sys::{self, SharedWord, opaque};
use crate::thread::ThreadState;

/// Gives the bytes that the hit stands for, or 0 if it is no event.
#[inline(always)]
pub fn weigh(place: u64, jvm: &JvmState, thread: &mut ThreadState) -> u64 {
    note_weight(place, thread);
    thread.allocation_weight = thin(jvm, thread);
    check_spot(jvm, thread);
    opaque(&thread.allocation_weight)
}

#[inline(never)]
fn check_spot(jvm: &JvmState, thread: &mut ThreadState) {
    let read = |number| hit::register(thread, number);
    if opaque(&thread.allocation_weight) == 0 || read(register::IS_UNSAMPLED) != 0 {
        return;
    }
    let (Filled { start, bytes }, size) = (thread.allocations.filled, read(register::SIZE));
    let (format, class_base, class) =
        (read(register::FORMAT), read(register::CLASS_BASE), read(register::FOUND_CLASS));
    let check = &mut thread.spot_check;
    (check.format, check.class_base, check.class, check.tags) =
        (bytemuck::cast(format), class_base, class, 0);
    if start != 0 && bytes != 0 {
        search(check, start, bytes - 1, true);
    }
    let own_context = opaque(&check.tags) >> 8;
    // Thinning draws from the clock too.
    let now_ns = sys::now_ns();
    let offset = (mix(!now_ns) >> 16).checked_rem(bytes.wrapping_add(size)).unwrap_or(0);
    if bytes == 0 {
        check.size = EXACT;
    } else if now_ns < jvm.next_check_ns.get() {
        check.size = NOT_CHECKED;
    } else if offset >= bytes {
        check.size = size;
    } else if start == 0 {
        check.size = NOT_CHECKED;
    } else {
        search(check, start, offset, false);
        jvm.next_check_ns.set(next_check_ns(jvm.next_check_ns.get(), now_ns, opaque(&check.first_steps)));
    }
    thread.registers[usize::from(register::FOUND_CLASS)] = opaque(&check.class);
    thread.registers[usize::from(register::FOUND_SIZE)] = opaque(&check.size);
    thread.registers[usize::from(register::CONTEXTS)] = opaque(&check.tags) >> 8 << 32 | own_context;
}

#[inline(always)]
fn search(check: &mut SpotCheck, start: u64, offset: u64, is_for_context: bool) {
    extern "C" fn step(_: u64, check: &mut &mut SpotCheck) -> u64 {
        if check.step(&ResidentMemory) { sys::CONTINUE } else { sys::BREAK }
    }
    check.begin(&ResidentMemory, start, start.wrapping_add(offset), is_for_context);
    sys::bpf_loop(MAX_STEPS, step, &mut &mut *check);
}

/// The weight goes through the thread's state, so that the verifier checks what follows once, and not for each path.
#[inline(never)]
fn note_weight(place: u64, thread: &mut ThreadState) {
    let read = |number| hit::register(thread, number);
    let (size, stretch, is_outside_tlab) =
        (read(register::SIZE), read(WINDOW_REGISTER), place == place::OUTSIDE_TLAB);
    let tlab_used = read(register::TLAB_TOP).saturating_sub(read(register::TLAB_START));
    // JDK 8 reports a new TLAB before it has put the object there.
    let in_tlab = if is_outside_tlab { tlab_used } else { tlab_used.max(size) };
    let (total, tlab_top) = (
        read(register::RETIRED_BYTES).wrapping_add(in_tlab),
        read(register::TLAB_START).wrapping_add(in_tlab),
    );
    let weight = if place == place::AT_EXIT {
        thread.allocations.remainder(total, tlab_used, stretch)
    } else {
        let follows_collection = read(register::REFILLS) <= u64::from(!is_outside_tlab && tlab_used > 0);
        let tlab_size = read(register::TLAB_WORDS).wrapping_mul(size_of::<u64>() as u64);
        thread.allocations.weigh(
            SlowAllocation { size, total, tlab_size, tlab_top, is_outside_tlab, follows_collection },
            stretch,
        )
    };
    let (Weight::Sampled(bytes) | Weight::Unsampled(bytes)) = weight;
    thread.registers[usize::from(register::IS_UNSAMPLED)] = matches!(weight, Weight::Unsampled(_)).into();
    thread.allocation_weight = bytes;
}

#[inline(never)]
fn thin(jvm: &JvmState, thread: &mut ThreadState) -> u64 {
    let weight = opaque(&thread.allocation_weight);
    if config!(allocation_samples) == 0 {
        return weight;
    }
    let now_ns = sys::now_ns();
    let recent = RecentBytes { bytes: jvm.recent_bytes.get(), time_ns: jvm.recent_bytes_ns.get() };
    let interval = recent.at(now_ns).checked_div(config!(allocation_samples).into()).unwrap_or(0);
    let interval = interval.max(config!(least_allocation_interval).into());
    let weight = thread.stratum.draw(weight, interval, mix(now_ns));
    if weight != 0 {
        // A race loses a little of the sum, which only makes for more samples.
        jvm.recent_bytes.set(recent.plus(weight, now_ns).bytes);
        jvm.recent_bytes_ns.set(now_ns);
    }
    weight
}
