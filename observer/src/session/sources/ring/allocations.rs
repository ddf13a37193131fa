//! Completes a sampled allocation: counts it for the budget, corrects it, and names the bytes for which there is no sample.

use std::rc::Rc;

use observer_events::event::sample::UNSAMPLED;
use observer_events::event::stack::{Stack, StackEnd};
use observer_events::event::{Thread, Value};
use observer_events::probe::Read;

use crate::hotspot::substitutes::allocations::argument;
use crate::session::jvm::{CheckedSample, Correction, HeapObject, Jvm};
use crate::session::probes::Probe;

pub fn complete(probe: &Probe, values: &mut [Value], jvm: &mut Jvm) {
    jvm.window_tally.add_allocation(weight(probe, values));
    if probe.number(values, argument::IS_UNSAMPLED) != Some(0) {
        replace(probe, values, None);
    }
}

/// `None` for any other event, and for bytes that have no sample.
pub fn checked(probe: &Probe, values: &[Value]) -> Option<CheckedSample> {
    let object = |class, size, context_shift: u32| {
        Some(HeapObject {
            class: probe.text(values, class)?.clone(),
            size: probe.number(values, size)? as u64,
            context: (probe.number(values, argument::CONTEXTS)? >> context_shift) as u32,
        })
    };
    if !probe.samples_allocations() || probe.number(values, argument::IS_UNSAMPLED) != Some(0) {
        return None;
    }
    Some(CheckedSample {
        sampled: object(argument::CLASS, argument::SIZE, 0)?,
        found: object(argument::FOUND_CLASS, argument::FOUND_SIZE, u32::BITS)?,
    })
}

/// Corrects an event by its spot check. A profile corrects its samples itself, once it has unwound their stacks.
pub fn correct(
    probe: &Probe,
    values: &mut [Value],
    stack: &mut Option<Rc<Stack>>,
    thread: &Thread,
    jvm: &mut Jvm,
) {
    if probe.sampled.is_some() {
        return;
    }
    let Some(checked) = checked(probe, values) else { return };
    match jvm.event_bias.correct(thread, checked, weight(probe, values), Some(stack.clone())) {
        None => {}
        Some(Correction::Like(object, its_stack)) => {
            replace(probe, values, Some(object));
            *stack = its_stack;
        }
        Some(Correction::Unsampled(object)) => {
            replace(probe, values, Some(object));
            if let Some(stack) = stack {
                *stack = Rc::new(Stack {
                    frames: Vec::new(),
                    end: StackEnd::Broken("no such object was sampled".into()),
                });
            }
        }
    }
}

fn weight(probe: &Probe, values: &[Value]) -> u64 {
    probe.number(values, argument::WEIGHT).unwrap_or(0) as u64
}

/// With no object, nothing says what the bytes were for.
fn replace(probe: &Probe, values: &mut [Value], object: Option<HeapObject>) {
    let (class, size) = object
        .map_or_else(|| (UNSAMPLED.into(), weight(probe, values)), |object| (object.class, object.size));
    for (read, value) in probe.reads.iter().zip(values) {
        match read {
            Read::Int { arg: argument::SIZE } => *value = Value::Int(size as i64),
            Read::Text { .. } => *value = Value::Text(class.clone()),
            _ => {}
        }
    }
}
