//! Completes the events that VM functions provide, so that they equal those of the USDT probes.

use std::rc::Rc;

use observer_events::event::Value;
use observer_events::event::stack::Stack;
use observer_events::probe::Read;

use super::{allocations, exceptions};
use crate::hotspot::substitutes::{Edge, Substitute, deoptimizations, monitors};
use crate::session::jvm::{Jvm, LiveThread};
use crate::session::probes::Probe;

/// Arguments of HotSpot's thread probes.
const THREAD_NAME: u8 = 1;
const THREAD_ID: u8 = 3;
const THREAD_IS_DAEMON: u8 = 5;

pub enum Verdict {
    Complete,
    /// The event has this stack, in place of the one that came with it.
    WithStack {
        stack: Rc<Stack>,
        is_sampled: bool,
    },
    /// The hit is not an event, and a profile takes a sample with this stack.
    OnlySampled(Rc<Stack>),
    /// The hit is not an event.
    Spurious,
}

/// Looks up the event's keys, and fills in what the kernel could not know.
pub fn complete(
    probe: &Probe,
    values: &mut [Value],
    thread: &mut LiveThread,
    jvm: &mut Jvm,
    event_ns: u64,
) -> Verdict {
    let Some(substitution) = jvm.probes.substitution_for(probe.id) else { return Verdict::Complete };
    substitution.look_up_keys(&probe.reads, values);
    let is_virtual = thread.state.thread.virtual_id.is_some();
    match substitution.substitute {
        // Under ZGC, two references to the carrier itself can differ.
        Substitute::Pinned if !is_virtual => return Verdict::Spurious,
        Substitute::Exception => {
            return exceptions::complete(probe, values, thread, jvm).unwrap_or(Verdict::Spurious);
        }
        Substitute::AllocationSample => allocations::complete(probe, values, jvm),
        Substitute::Deoptimization => name_trapping_method(probe, values, thread, jvm),
        substitute => read_from_heap(substitute, probe, values, thread, jvm, event_ns),
    }
    Verdict::Complete
}

fn name_trapping_method(probe: &Probe, values: &mut [Value], thread: &LiveThread, jvm: &mut Jvm) {
    use deoptimizations::argument::{CLASS, LINE, METHOD, SIGNATURE};
    let Some(reader) = &jvm.reader else { return };
    let Some(top) = jvm.stacks.top_frames(&reader.vm, &thread.raw_stack).1 else { return };
    for (read, value) in probe.reads.iter().zip(values) {
        *value = match read {
            Read::Text { pointer: CLASS, .. } => Value::Text(top.frame.class.clone()),
            Read::Text { pointer: METHOD, .. } => Value::Text(top.frame.method.clone()),
            Read::Text { pointer: SIGNATURE, .. } => Value::Text(top.frame.signature.clone()),
            Read::Int { arg: LINE } => Value::Int(top.frame.line.unwrap_or(0).into()),
            _ => continue,
        };
    }
}

/// Under ZGC the kernel cannot follow references, so it leaves these values out.
fn read_from_heap(
    substitute: Substitute,
    probe: &Probe,
    values: &mut [Value],
    thread: &mut LiveThread,
    jvm: &mut Jvm,
    event_ns: u64,
) {
    let (is_monitor, is_stop) = (substitute.is_monitor(), substitute == Substitute::ThreadStop);
    let monitor = probe.number(values, monitors::argument::MONITOR);
    for (read, value) in probe.reads.iter().zip(values) {
        let found = match (*read, &*value) {
            (Read::Text { pointer: monitors::argument::CLASS, .. }, &Value::Int(reference)) if is_monitor => {
                monitor.and_then(|monitor| lock_class(substitute, monitor, reference, thread, jvm))
            }
            (Read::Int { arg: monitors::argument::THREAD_ID }, Value::Unreadable) if is_monitor => {
                thread.java_id(jvm, event_ns).map(Value::Int)
            }
            (Read::Int { arg: THREAD_ID }, Value::Unreadable) if is_stop => {
                thread.java_id(jvm, event_ns).map(Value::Int)
            }
            (Read::Text { pointer: THREAD_NAME, .. }, Value::Unreadable) if is_stop => {
                thread.state.thread.java_name.clone().map(Value::Text)
            }
            (Read::Int { arg: THREAD_IS_DAEMON }, Value::Unreadable) if is_stop => {
                let at_attach = || jvm.reader.as_ref()?.was_daemon_at_attach(thread.inner_tid);
                thread.is_daemon.or_else(at_attach).map(|is_daemon| Value::Int(is_daemon.into()))
            }
            (read, Value::Int(_)) if read.is_text() => None,
            _ => continue,
        };
        *value = found.unwrap_or(Value::Unreadable);
    }
}

/// A monitor may be freed soon after a wait for it, so the wait's end has the class that was read at its beginning.
fn lock_class(
    substitute: Substitute,
    monitor: i64,
    reference: i64,
    thread: &mut LiveThread,
    jvm: &Jvm,
) -> Option<Value> {
    let is_end = matches!(substitute, Substitute::Contention(Edge::End) | Substitute::ObjectWait(Edge::End));
    let begun = thread.last_monitor.take().filter(|(last, _)| is_end && *last == monitor);
    thread.last_monitor = begun.or_else(|| {
        Some((monitor, jvm.reader.as_ref()?.lock_class(monitor as u64, Some(reference as u64))?))
    });
    thread.last_monitor.clone().map(|(_, class)| Value::Text(class))
}
