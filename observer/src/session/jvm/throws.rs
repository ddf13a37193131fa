//! Tells a new throw from an exception that is still on its way, since the VM reports each frame that one reaches.
//!
//! An object's address alone cannot: a collection moves it, and compiled code throws one object again and again.

use std::collections::VecDeque;
use std::rc::Rc;

use observer_ebpf::walk::RawFrame;
use observer_events::event::stack::{JavaFrame, Stack, StackElement, StackEnd};
use rustc_hash::FxHashMap;

use crate::hotspot::Instruction;

/// A thread has more than one exception under way only if it throws and catches in a `finally` block, or while it makes
/// an exception.
const MAX_REMEMBERED: usize = 16;
const MAX_RETHROWS: usize = 32;
const MAX_VIRTUAL_THREADS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Identity {
    pub address: i64,
    /// The address holds only as long as this count of safepoints does.
    pub safepoints: i64,
}

impl Identity {
    /// `None` if the addresses cannot tell.
    fn is(self, other: Self) -> Option<bool> {
        (self.safepoints == other.safepoints).then_some(self.address == other.address)
    }
}

/// An exception has reached a frame.
pub struct Arrival<'a> {
    pub identity: Identity,
    pub class: &'a Rc<str>,
    /// The physical frame that it has reached, and the next two, since it passes a native method's wrapper unseen.
    pub frames: &'a [RawFrame],
    pub stack_pointer: i64,
    /// There is only one frame, since a virtual thread's older ones are frozen in the heap.
    pub has_frozen_callers: bool,
    pub instruction: &'a Instruction,
    /// The frame has just been deoptimized, with the exception under way.
    pub is_deoptimized: bool,
}

struct InFlight {
    identity: Identity,
    class: Rc<str>,
    frames: Vec<RawFrame>,
    stack_pointer: i64,
    has_frozen_callers: bool,
    /// The object was made for this throw.
    is_fresh: bool,
    /// The places in the top frame at which the exception has been.
    visited: Vec<RawFrame>,
}

enum Step {
    ToCaller,
    /// A `finally` block, a `synchronized` block or a handler has thrown it again.
    Rethrow,
}

impl InFlight {
    fn step_to(&self, arrival: &Arrival<'_>) -> Option<Step> {
        if self.identity.is(arrival.identity) == Some(false) || self.class != *arrival.class {
            return None;
        }
        let ([top, callers @ ..], [last_top, last_callers @ ..]) = (arrival.frames, &self.frames[..]) else {
            // With no stack, only the address is left to go by.
            return self.identity.is(arrival.identity).map(|_| Step::ToCaller);
        };
        let has_moved = arrival.stack_pointer != self.stack_pointer;
        if arrival.is_deoptimized || has_moved && last_callers.contains(top) {
            return Some(Step::ToCaller);
        }
        // Frames are thawed one by one, each where the last was. So a recursion looks like one place that throws again.
        let may_be_thawed_caller = self.has_frozen_callers
            && matches!(arrival.instruction, Instruction::Call(_))
            && (self.is_fresh || has_moved || top != last_top);
        if may_be_thawed_caller {
            return Some(Step::ToCaller);
        }
        let has_same_callers = callers.iter().zip(last_callers).all(|(caller, last)| caller == last);
        let is_new_place = !self.visited.contains(top);
        // A frame that was deoptimized in its handler has another address, and keeps its callers.
        let is_same_frame = has_same_callers && (top.address == last_top.address || has_moved);
        (is_same_frame
            && *arrival.instruction == Instruction::Throw
            && is_new_place
            && self.visited.len() < MAX_RETHROWS)
            .then_some(Step::Rethrow)
    }
}

/// One thread's latest exceptions, the newest first.
#[derive(Default)]
pub struct Throws {
    in_flight: VecDeque<InFlight>,
    created: VecDeque<(Identity, Rc<Stack>)>,
}

impl Throws {
    /// `stack` is the one at `Throwable.fillInStackTrace`.
    pub fn on_created(&mut self, identity: Identity, stack: Rc<Stack>) {
        // A new object is never one that is under way, though it may have that one's address after a collection.
        self.in_flight.retain(|known| match known.identity.is(identity) {
            Some(is_same) => !is_same,
            None => first_own_frame(&stack, &known.class).is_none(),
        });
        self.created.truncate(MAX_REMEMBERED - 1);
        self.created.push_front((identity, stack));
    }

    pub fn is_new(&mut self, arrival: &Arrival<'_>) -> bool {
        let continued =
            self.in_flight.iter().enumerate().find_map(|(at, known)| Some((at, known.step_to(arrival)?)));
        let is_new = continued.is_none();
        let (is_fresh, mut visited) =
            match continued.and_then(|(at, step)| Some((self.in_flight.remove(at)?, step))) {
                Some((known, Step::Rethrow)) => (known.is_fresh, known.visited),
                Some((known, Step::ToCaller)) => (known.is_fresh, Vec::new()),
                None => (self.find_created(arrival.identity, arrival.class).is_some(), Vec::new()),
            };
        visited.extend(arrival.frames.first());
        // Only the latest throw of an object can still be under way, and only the latest that reached a place.
        self.in_flight.retain(|known| {
            known.identity.is(arrival.identity) != Some(true)
                && (known.stack_pointer != arrival.stack_pointer || known.frames != arrival.frames)
        });
        self.in_flight.truncate(MAX_REMEMBERED - 1);
        self.in_flight.push_front(InFlight {
            identity: arrival.identity,
            class: arrival.class.clone(),
            frames: arrival.frames.into(),
            stack_pointer: arrival.stack_pointer,
            has_frozen_callers: arrival.has_frozen_callers,
            is_fresh,
            visited,
        });
        is_new
    }

    /// The stack that the exception has filled in, if it was seen to. It is given only for the first throw.
    pub fn take_own_stack(&mut self, identity: Identity, class: &str, depth: u16) -> Option<Stack> {
        let (_, stack) = self.created.remove(self.find_created(identity, class)?)?;
        own_stack(&stack, class, depth)
    }

    /// Gives the exception's position among those created.
    fn find_created(&self, identity: Identity, class: &str) -> Option<usize> {
        self.created.iter().position(|(known, stack)| {
            known.is(identity) != Some(false) && first_own_frame(stack, class).is_some()
        })
    }
}

/// A virtual thread may change carriers in a `finally` block. Its end is not seen, so the earliest to throw are forgotten.
#[derive(Default)]
pub struct VirtualThrows {
    by_id: FxHashMap<u64, Throws>,
    order: VecDeque<u64>,
}

impl VirtualThrows {
    pub fn of(&mut self, id: u64) -> &mut Throws {
        if !self.by_id.contains_key(&id) {
            self.order.push_back(id);
            if self.order.len() > MAX_VIRTUAL_THREADS
                && let Some(earliest) = self.order.pop_front()
            {
                self.by_id.remove(&earliest);
            }
        }
        self.by_id.entry(id).or_default()
    }
}

/// The stack of an exception of this class, from the one at `Throwable.fillInStackTrace`.
pub fn own_stack(stack: &Stack, class: &str, depth: u16) -> Option<Stack> {
    let first = first_own_frame(stack, class)?;
    let frames = Vec::from_iter(stack.frames.iter().skip(first).take(depth.into()).cloned());
    let end = if first + frames.len() < stack.frames.len() { StackEnd::Cut } else { stack.end.clone() };
    Some(Stack { frames, end })
}

/// Whether the frames are known as far as the first that is no constructor.
pub fn is_named(stack: &Stack) -> bool {
    match stack.frames.get(constructors(stack).count()) {
        Some(element) => matches!(element, StackElement::Java { .. }),
        None => stack.end == StackEnd::Complete,
    }
}

fn constructors(stack: &Stack) -> impl Iterator<Item = &JavaFrame> {
    stack.frames.iter().map_while(|element| match element {
        StackElement::Java { frame, .. } if matches!(&*frame.method, "fillInStackTrace" | "<init>") => {
            Some(&**frame)
        }
        _ => None,
    })
}

/// As in the exception's own trace, that is the frame after its constructors. `None` if those are of another class.
fn first_own_frame(stack: &Stack, class: &str) -> Option<usize> {
    let is_own =
        Vec::from_iter(constructors(stack).map(|frame| &*frame.class == class && &*frame.method == "<init>"));
    let first = is_own.iter().position(|is_own| *is_own)?;
    Some(first + is_own[first..].iter().take_while(|is_own| **is_own).count())
}
