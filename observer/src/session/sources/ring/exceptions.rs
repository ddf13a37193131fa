//! Turns the hits of the exception probe into one event for each throw, with its site and its stack.

use std::rc::Rc;

use observer_events::event::Value;
use observer_events::event::stack::{JavaFrame, StackElement};
use observer_events::probe::Read;

use super::substitutes::Verdict;
use crate::hotspot::Instruction;
use crate::hotspot::substitutes::exceptions::{CONSTRUCTOR_FRAMES, argument};
use crate::session::jvm::{Arrival, Identity, Jvm, LiveThread, is_named, own_stack};
use crate::session::probes::Probe;
use crate::unwind::TopFrame;

/// Completes `values`. Gives `None` if the hit is neither a new throw nor a new exception.
///
/// A profile counts an exception as it is made, since compiled code may throw and catch it unseen.
pub fn complete(
    probe: &Probe,
    values: &mut [Value],
    thread: &mut LiveThread,
    jvm: &mut Jvm,
) -> Option<Verdict> {
    let number = |arg| probe.number(values, arg).unwrap_or(0);
    let identity = Identity { address: number(argument::OBJECT), safepoints: number(argument::SAFEPOINTS) };
    let (kind, depth, reader) = (number(argument::KIND), probe.captured_frames, jvm.reader.as_mut()?);
    let throws = match thread.state.thread.virtual_id {
        Some(id) => jvm.virtual_throws.of(id),
        None => &mut thread.throws,
    };
    let class = probe.text(values, argument::CLASS).cloned().unwrap_or_default();
    if kind == argument::CREATED {
        let stack =
            jvm.stacks.symbolize(Some(&reader.vm), &thread.raw_stack, depth + CONSTRUCTOR_FRAMES, None);
        // Without the names of its constructors, an exception still counts.
        let unnamed = || (!is_named(&stack)).then(|| stack.clone());
        let own = probe.sampled.and_then(|_| own_stack(&stack, &class, depth).map(Rc::new).or_else(unnamed));
        throws.on_created(identity, stack);
        jvm.window_tally.add_exception(own.as_ref().and(thread.state.thread.java_name.as_ref()));
        return Some(Verdict::OnlySampled(own?));
    }

    let (frames, top) = jvm.stacks.top_frames(&reader.vm, &thread.raw_stack);
    let instruction = top.as_ref().map_or(&Instruction::Other, |top| &top.instruction);
    let arrival = Arrival {
        identity,
        class: &class,
        frames: &frames,
        stack_pointer: number(argument::FRAME),
        has_frozen_callers: thread.state.thread.virtual_id.is_some() && frames.len() == 1,
        instruction,
        is_deoptimized: kind == argument::REACHED_A_DEOPTIMIZED_FRAME,
    };
    if !throws.is_new(&arrival) {
        return None;
    }

    let own_stack = throws.take_own_stack(identity, &class, depth);
    let is_sampled = own_stack.is_none();
    // A profile has tallied the others as they were made.
    let is_tallied = is_sampled || probe.sampled.is_none();
    jvm.window_tally.add_exception(thread.state.thread.java_name.as_ref().filter(|_| is_tallied));
    // The stack of an exception in a static field says only where it was made.
    let own_stack = own_stack.filter(|_| *instruction != Instruction::ThrowOfStatic);
    let site = || match own_stack.as_ref().and_then(|stack| stack.frames.first()) {
        Some(StackElement::Java { frame, .. }) => Some(place(frame)),
        _ => top.as_deref().map(first_seen_at),
    };
    for (read, value) in probe.reads.iter().zip(values) {
        let text = match (read, &*value) {
            (Read::Text { pointer: argument::SITE, .. }, _) => site(),
            (Read::Text { pointer: argument::MESSAGE, .. }, Value::Int(_)) => {
                reader.exception_message(identity.address as u64, identity.safepoints as u32)
            }
            _ => continue,
        };
        *value = text.map_or(Value::Unreadable, |text| Value::Text(text.into()));
    }
    let stack = own_stack
        .map_or_else(|| jvm.stacks.symbolize(Some(&reader.vm), &thread.raw_stack, depth, None), Rc::new);
    Some(Verdict::WithStack { stack, is_sampled })
}

fn place(JavaFrame { class, method, line, .. }: &JavaFrame) -> String {
    line.map_or_else(|| format!("{class}.{method}"), |line| format!("{class}.{method}:{line}"))
}

/// At a call, the exception may come from compiled code under it, whose frame is gone.
fn first_seen_at(TopFrame { frame, instruction }: &TopFrame) -> String {
    match instruction {
        Instruction::Call(callee) => {
            format!("{}, calling {}", place(frame), callee.as_deref().unwrap_or("a dynamic call site"))
        }
        _ => place(frame),
    }
}
