//! The uprobe program behind every site, and the work that all probes share. Each hit is sent, filtered out, or lost.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use observer_ebpf::record::Header;
use observer_ebpf::spec::{Cookie, Spec};
use observer_ebpf::state::{ACCOUNTS, Control, JvmState, MAX_JVMS};
use observer_ebpf::walk::Layout;

use crate::maps::{CONTROL, LAYOUTS, SPECS, config};
use crate::methods::{CachedMethod, MethodKey};
use crate::sys::{self, SharedWord};
use crate::task::Task;
use crate::thread::ThreadState;
use crate::{counters, hit, native, sample, stack, steps, stop};

#[uprobe(sleepable)]
pub fn capture(context: ProbeContext) -> u32 {
    // From Linux 6.13 a program may get one stack for each CPU. A uprobe can be preempted, and another thread's hit then
    // writes over its variables. A program that holds a tail call, even a dead one, stays on its thread's own stack.
    if config!(never) != 0 {
        sys::tail_call_nowhere(context.as_ptr());
    }
    on_hit(Cookie(sys::attach_cookie(context.as_ptr())), 1, |thread| {
        hit::save_registers(context.as_ptr(), thread);
        true
    });
    0
}

/// `traps` is 1 for a uprobe, and 0 for a probe in the kernel. `save_registers` returns false if the hit is no event.
#[inline(always)]
pub fn on_hit(cookie: Cookie, traps: u64, save_registers: impl FnOnce(&mut ThreadState) -> bool) {
    let Some(control) = CONTROL.get(0) else { return };
    let Some(spec) = SPECS.get(cookie.spec()) else { return };
    let jvm = &control.jvms[cookie.jvm_slot() % MAX_JVMS];
    if control.stopped.get() | jvm.ended.get() | (jvm.instance.get() ^ u64::from(cookie.instance())) != 0 {
        return;
    }
    if spec.flags & Spec::FORGET_NAMES != 0 {
        jvm.name_epoch.increment();
    }
    let Some(thread) = ThreadState::current(control) else {
        if spec.flags & Spec::COUNTED != 0 {
            jvm.lost_events.increment();
            control.events_without_storage.increment();
        }
        // This may have been a free.
        if config!(follows_native_memory) != 0 && spec.native.action != 0 {
            jvm.gaps[usize::from(spec.account) % ACCOUNTS].increment();
        }
        return;
    };
    let activity = sys::opaque(&thread.activity);
    if activity != ThreadState::IDLE {
        // A tracepoint has fired inside another probe, which is using the state.
        if spec.flags & Spec::COUNTED != 0 && activity == ThreadState::IN_PROBE {
            jvm.lost_events.increment();
        }
        return;
    }
    thread.set_activity(ThreadState::IN_PROBE);
    thread.meter.start();
    if jvm.muted.get() >> (u32::from(spec.account) % u64::BITS) & 1 == 0 && save_registers(thread) {
        handle_hit(cookie, control, jvm, spec, thread);
    }
    thread.meter.stop(jvm, spec.account.into(), traps + u64::from(spec.native.extra_traps));
    thread.set_activity(ThreadState::IDLE);
}

#[inline(always)]
fn handle_hit(cookie: Cookie, control: &Control, jvm: &JvmState, spec: &Spec, thread: &mut ThreadState) {
    if thread.instance != cookie.instance() {
        // A vforked child shares the JVM's memory, and so its perf events.
        if u64::from(Task::current_pid()) != jvm.pid.get() {
            return;
        }
        thread.bind_to_jvm(cookie);
    }
    thread.reports_switches |= u32::from(spec.flags & Spec::FOLLOW_SWITCHES);
    if spec.step_count != 0 && !steps::run(spec, jvm, thread) {
        return;
    }
    let Some(layout) = LAYOUTS.get(cookie.jvm_slot() as u32) else { return };
    if config!(follows_native_memory) != 0 && spec.native.action != 0 {
        native::on_hit(spec, control, jvm, layout, thread);
        return stop::pause_if_behind(control, jvm);
    }
    if config!(reads_blockers) != 0
        && (spec.flags & Spec::SENDS_BLOCKER != 0
            || spec.flags & Spec::FOLLOW_SWITCHES != 0 && thread.java_thread == 0)
        || config!(copies_stacks) != 0 && spec.flags & Spec::COPIES_STACK != 0
    {
        stack::refresh_java_thread(layout, thread);
    }
    if spec.flags & Spec::EMIT != 0 && !emit(spec, jvm, layout, thread) {
        return;
    }
    if spec.flags & Spec::RENAMES != 0 {
        thread.request_record(0);
        jvm.renamed_at_ns.set(thread.header.time_ns);
    }
    if spec.flags & Spec::HOLD != 0 || spec.flags & Spec::HOLD_FOR_LAYOUT != 0 && layout.state == 0 {
        hit::evaluate(spec, thread, 0);
        stop::hold(
            control,
            jvm.pid.get(),
            spec.probe,
            thread.operand(0),
            hit::register(thread, config!(abi.stack_pointer) as u8),
        );
    } else if spec.flags & Spec::PAUSE != 0 {
        stop::pause(control, jvm);
    } else {
        stop::pause_if_behind(control, jvm);
    }
    if config!(sample_bytes) != 0 {
        stop::wake_reader_if_due(control);
    }
}

/// Sends the event, or counts it as lost. Returns false if the method is filtered out and nothing at all was sent.
#[inline(always)]
fn emit(spec: &Spec, jvm: &JvmState, layout: &Layout, thread: &mut ThreadState) -> bool {
    let caches = spec.flags & Spec::CACHE_NAMES != 0;
    let key = MethodKey::read(spec, jvm, thread);
    let cached = if caches { key.find() } else { CachedMethod::NONE };
    // A virtual thread's CPU time must end with its mount, so filtered hits check for that too.
    if layout.mounted != 0 && (config!(times_calls) != 0 || !cached.is_filtered_out()) {
        stack::follow_mounts(layout, thread);
    }
    if cached.is_filtered_out() {
        thread.counters.filtered_hits += 1;
        if thread.pending & ThreadState::PENDING_FOR_MOUNT == 0 {
            return false;
        }
        let now_ns = thread.counters.now_ns();
        return thread.send_pending_record(now_ns);
    }
    thread.header = Header {
        kind: Header::EVENT,
        flags: 0,
        probe: spec.probe,
        tid: thread.tid,
        time_ns: if config!(times_calls) == 0 { sys::now_ns() } else { thread.counters.now_ns() },
        stack_pointer: hit::register(thread, config!(abi.stack_pointer) as u8) as u32,
        slot: Header::NO_SLOT,
        cpu: sys::cpu() as u16,
    };
    thread.copies_stack = (spec.flags & Spec::COPIES_STACK).into();
    if thread.send_pending_record(thread.header.time_ns)
        && (config!(times_calls) == 0 || counters::send_changes(thread))
        && (config!(reads_blockers) == 0
            || spec.flags & Spec::SENDS_BLOCKER == 0
            || stack::send_blocker(jvm, layout, thread))
        && (config!(copies_stacks) == 0
            || sys::opaque(&thread.copies_stack) == 0
            || sample::send_if_room(jvm, layout, thread))
        && (config!(walks_stacks) == 0 || spec.stack_steps == 0 || stack::send(spec, jvm, layout, thread))
    {
        // The short record leaves out the Java thread id, which seldom changes.
        if thread.java_id == thread.operand(0) && cached.send(thread) {
            return true;
        }
        // One call serves all cases, because the verifier checks each call anew, and that delays the first event.
        let slot_version = if caches && !cached.exists() { key.claim(thread) } else { 0 };
        let sent = hit::send_full_event(spec, thread, slot_version);
        key.define(thread, sent);
        if sent {
            if spec.flags & (Spec::METHOD_ENTRY | Spec::METHOD_RETURN) != 0 {
                thread.java_id = thread.operand(0);
            }
            return true;
        }
    }
    count_lost(spec, jvm, thread, config!(filters_methods) == 0 || cached.is_known_selected());
    true
}

/// Counts a lost event, and follows the depth of selected frames through the gap.
#[inline(never)]
fn count_lost(spec: &Spec, jvm: &JvmState, thread: &mut ThreadState, is_selected: bool) {
    thread.request_record(Header::THREAD_GAP);
    let gap = &mut thread.gap;
    if spec.flags & Spec::COUNTED != 0 {
        gap.events += 1;
        jvm.lost_events.increment();
    }
    if is_selected && spec.flags & Spec::METHOD_ENTRY != 0 {
        gap.frames_opened += 1;
    } else if is_selected && spec.flags & Spec::METHOD_RETURN != 0 {
        match gap.frames_opened {
            0 => gap.frames_closed += 1,
            _ => gap.frames_opened -= 1,
        }
    }
}
