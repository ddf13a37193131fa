//! The uprobe behind every site, and what all probes do. Each firing is sent, hidden by a filter, or counted as lost.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use observer_ebpf::record::Header;
use observer_ebpf::spec::{Cookie, Spec};
use observer_ebpf::state::{Control, JvmState, MAX_JVMS};
use observer_ebpf::walk::Layout;

use crate::maps::{CONTROL, LAYOUTS, SPECS, config};
use crate::methods::{Cached, Key};
use crate::sys::{self, SharedWord};
use crate::task::Task;
use crate::thread::ThreadState;
use crate::{effort, hit, stack, stop};

#[uprobe(sleepable)]
pub fn capture(context: ProbeContext) -> u32 {
    // From Linux 6.13 a program may get one stack for each CPU. A uprobe can be preempted, and another thread's hit then
    // writes over its variables. A program that holds a tail call, even a dead one, stays on its thread's own stack.
    if config!(never) != 0 {
        sys::tail_call_nowhere(context.as_ptr());
    }
    on_hit(Cookie(sys::attach_cookie(context.as_ptr())), 1, |thread| {
        hit::save_registers(context.as_ptr(), thread)
    });
    0
}

/// `traps` is 1 for a uprobe, and 0 for a probe in the kernel.
#[inline(always)]
pub fn on_hit(cookie: Cookie, traps: u64, save_registers: impl FnOnce(&mut ThreadState)) -> Option<()> {
    let control = CONTROL.get(0)?;
    let spec = SPECS.get(cookie.spec())?;
    let jvm = &control.jvms[cookie.jvm_slot() % MAX_JVMS];
    if control.stopped.get() | jvm.ended.get() | (jvm.instance.get() ^ u64::from(cookie.instance())) != 0 {
        return None;
    }
    if spec.flags & Spec::FORGET_NAMES != 0 {
        jvm.name_epoch.increment();
    }
    let Some(thread) = ThreadState::current(control) else {
        if spec.flags & Spec::COUNTED != 0 {
            jvm.lost_events.increment();
            control.starved_events.increment();
        }
        return None;
    };
    let activity = sys::opaque(&thread.activity);
    if activity != ThreadState::IDLE {
        // A tracepoint has fired inside another probe, which is using the state.
        if spec.flags & Spec::COUNTED != 0 && activity == ThreadState::IN_PROBE {
            jvm.lost_events.increment();
        }
        return None;
    }
    thread.set_activity(ThreadState::IN_PROBE);
    thread.meter.start();
    if jvm.muted.get() >> (spec.account % u64::BITS) & 1 == 0 {
        save_registers(thread);
        on_own_hit(cookie, control, jvm, spec, thread);
    }
    thread.meter.stop(jvm, spec.account, traps);
    thread.set_activity(ThreadState::IDLE);
    Some(())
}

#[inline(always)]
fn on_own_hit(
    cookie: Cookie,
    control: &Control,
    jvm: &JvmState,
    spec: &Spec,
    thread: &mut ThreadState,
) -> Option<()> {
    if thread.instance != cookie.instance() {
        // A vforked child shares the JVM's memory, and so its perf events.
        if u64::from(Task::current().pid()) != jvm.pid.get() {
            return None;
        }
        thread.adopt(cookie);
    }
    thread.reports_switches |= u32::from(spec.flags & Spec::FOLLOW_SWITCHES);
    if spec.prelude_count != 0 {
        hit::evaluate_prelude(spec, thread);
    }
    let layout = LAYOUTS.get(cookie.jvm_slot() as u32)?;
    if spec.flags & Spec::EMIT != 0 {
        emit(spec, jvm, layout, thread)?;
    }
    if spec.flags & Spec::RENAMES != 0 {
        thread.owe(0);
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
    Some(())
}

/// `None` if it sends nothing, for a method that the filter hides.
#[inline(always)]
fn emit(spec: &Spec, jvm: &JvmState, layout: &Layout, thread: &mut ThreadState) -> Option<()> {
    let caches = spec.flags & Spec::CACHE_NAMES != 0;
    let key = Key::read(spec, jvm, thread);
    let cached = if caches { key.find() } else { Cached::NONE };
    // A virtual thread's CPU time must end with its mount, so hidden hits look for that too.
    if layout.mounted != 0 && (config!(times_calls) != 0 || !cached.is_hidden()) {
        stack::follow_mounts(layout, thread);
    }
    if cached.is_hidden() {
        thread.effort.hidden_hits += 1;
        if thread.owed & ThreadState::OWED_FOR_MOUNT == 0 {
            return None;
        }
        let now_ns = thread.effort.now_ns();
        return thread.settle(now_ns).then_some(());
    }
    thread.header = Header {
        kind: Header::EVENT,
        flags: 0,
        probe: spec.probe,
        tid: thread.tid,
        time_ns: if config!(times_calls) == 0 { sys::now_ns() } else { thread.effort.now_ns() },
        stack_pointer: hit::register(thread, config!(abi.stack_pointer) as u8) as u32,
        slot: Header::NO_SLOT,
        cpu: sys::cpu() as u16,
    };
    if thread.settle(thread.header.time_ns)
        && (config!(times_calls) == 0 || effort::send_changes(thread))
        && (config!(walks_stacks) == 0 || spec.stack_steps == 0 || stack::send(spec, jvm, layout, thread))
    {
        // The short record leaves out the Java thread id, which seldom changes.
        if thread.java_id == thread.operand(0) && cached.send(thread) {
            return Some(());
        }
        // One call for all cases, since the verifier follows each anew, and that delays the first event.
        let slot_version = if caches && !cached.exists() { key.claim(thread) } else { 0 };
        let sent = hit::send_whole(spec, thread, slot_version);
        key.define(thread, sent);
        if sent {
            if spec.flags & (Spec::METHOD_ENTRY | Spec::METHOD_RETURN) != 0 {
                thread.java_id = thread.operand(0);
            }
            return Some(());
        }
    }
    lose(spec, jvm, thread, config!(filters_methods) == 0 || cached.is_known_shown());
    Some(())
}

/// Counts a lost event, and follows the depth of shown frames through the gap.
#[inline(never)]
fn lose(spec: &Spec, jvm: &JvmState, thread: &mut ThreadState, shown: bool) {
    thread.owe(Header::THREAD_GAP);
    let gap = &mut thread.gap;
    if spec.flags & Spec::COUNTED != 0 {
        gap.events += 1;
        jvm.lost_events.increment();
    }
    if shown && spec.flags & Spec::METHOD_ENTRY != 0 {
        gap.frames_opened += 1;
    } else if shown && spec.flags & Spec::METHOD_RETURN != 0 {
        match gap.frames_opened {
            0 => gap.frames_closed += 1,
            _ => gap.frames_opened -= 1,
        }
    }
}
