//! Completes the monitor events that VM functions provide, so that they equal those of the USDT probes.

use observer_events::event::Value;
use observer_events::probe::Read;

use crate::hotspot::Substitute;
use crate::session::jvm::{Jvm, LiveThread};
use crate::session::probes::Probe;

/// Two arguments of HotSpot's monitor probes.
const THREAD_ID_ARG: u8 = 1;
const CLASS_NAME_ARG: u8 = 3;

#[derive(PartialEq, Eq)]
pub enum Verdict {
    Complete,
    /// The USDT probe would not have fired.
    Spurious,
}

/// Fills in the Java thread id, and the lock's class if the kernel could not read it.
pub fn complete(
    substitute: Substitute,
    probe: &Probe,
    address_at: usize,
    values: &mut [Value],
    thread: &mut LiveThread,
    jvm: &Jvm,
) -> Verdict {
    let (&Value::Int(address), Some(reader)) = (&values[address_at], &jvm.reader) else {
        return Verdict::Spurious;
    };
    let mut class_at_enter = None;
    match substitute {
        Substitute::ContendedEnter => thread.monitor_may_be_stale = false,
        Substitute::ContendedEntered => {
            let waited_for = thread.contended_monitor.take();
            class_at_enter = waited_for.filter(|(monitor, _)| *monitor == address).map(|(_, class)| class);
            let began_before_attach = address == 0;
            let leaves_to_wait_unmounted =
                thread.state.thread.virtual_id.is_some() && jvm.unmounts_for_monitors();
            if began_before_attach || leaves_to_wait_unmounted || thread.monitor_may_be_stale {
                return Verdict::Spurious;
            }
        }
        _ => {}
    }
    for (read, value) in probe.reads.iter().zip(values) {
        match read {
            Read::Int { arg: THREAD_ID_ARG } => {
                if thread.state.java_id == 0 {
                    thread.state.java_id = reader.java_id(thread.inner_tid).unwrap_or(0);
                }
                *value = match thread.state.java_id {
                    0 => Value::Unreadable,
                    id => Value::Int(id),
                };
            }
            Read::Text { pointer: CLASS_NAME_ARG, .. }
                if value.text().is_some_and(|class| class.is_empty()) =>
            {
                let read_now = || reader.lock_class(address as u64).map_or(Value::Unreadable, Value::Text);
                *value = class_at_enter.clone().unwrap_or_else(read_now);
                if substitute == Substitute::ContendedEnter {
                    thread.contended_monitor = Some((address, value.clone()));
                }
            }
            _ => {}
        }
    }
    Verdict::Complete
}
