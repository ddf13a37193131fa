//! Finds the classes that have a long-running frame which does real work.
//!
//! A frame that is on a stack when its class is changed goes on in the old code, which HotSpot never compiles again.
//! For a thread's main loop, that means being interpreted for good.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::c;
use super::java::Java;
use super::jni::Jni;
use super::jvmti::{self, Frame};
use super::stacks::Stacks;
use crate::rewrite::JDK_PACKAGES;
use crate::rewrite::flow::{self, Loop};

const WATCH_NS: u64 = 300_000_000;
/// If no frame of the classes has been running by then, none is busy.
const WATCH_WITH_NO_SUSPECT_NS: u64 = 150_000_000;
const LOOK_EVERY_MS: u64 = 2;
/// Where each look stops the JVM, the rest after it is this many times as long.
const REST_FOR_A_STOP: u64 = 10;
/// A frame is busy if it is the one running at so many looks, which takes a few percent of the time.
const BUSY_LOOKS: u32 = 4;
/// A virtual thread's frames are on no stack while it is unmounted.
const CARRIER_CLASS: &[u8] = b"java/util/concurrent/ForkJoinWorkerThread";

#[derive(Default)]
struct Watched {
    /// The frames that have been there at every look, outermost first. The last may have moved on within its method.
    lasting: Vec<Frame>,
    /// By depth: how often that frame was the innermost, and where it last was.
    running: BTreeMap<usize, (u32, Frame)>,
}

impl Watched {
    fn look(&mut self, stack: &[Frame]) {
        if self.running.is_empty() {
            self.lasting = stack.into();
        }
        let same = self.lasting.iter().zip(stack).take_while(|(old, new)| old == new).count();
        let moved_on = self.lasting.get(same).zip(stack.get(same)).is_some_and(|(old, new)| old.0 == new.0);
        self.lasting.truncate(same + usize::from(moved_on));
        if let Some(innermost) = stack.last() {
            let (looks, frame) = self.running.entry(stack.len() - 1).or_insert((0, *innermost));
            (*looks, *frame) = (*looks + 1, *innermost);
        }
    }

    /// Each lasting frame that has been running often, with its callers.
    fn busy(&self) -> impl Iterator<Item = (&[Frame], Frame)> {
        let often = self.running.range(..self.lasting.len()).filter(|(_, (seen, _))| *seen >= BUSY_LOOKS);
        often.filter_map(|(depth, (_, frame))| Some((self.lasting.get(..*depth)?, *frame)))
    }
}

pub fn busy_classes(
    java: &Java,
    jni: Jni,
    stacks: &mut Stacks,
    matters: impl Fn(&[u8], Frame) -> bool,
) -> BTreeSet<Vec<u8>> {
    java.jvmti.acquire(jvmti::BYTECODES);
    let (mut is_on_a_stack, has_virtual_threads) = (false, stacks.has_virtual_threads());
    stacks.sample(|class, frame| {
        is_on_a_stack |= matters(class, frame) || has_virtual_threads && class == CARRIER_CLASS
    });
    if !is_on_a_stack {
        return BTreeSet::new();
    }
    let find = || {
        let (threads, began_ns, mut watched) =
            (stacks.threads(), c::monotonic_ns(), BTreeMap::<_, Watched>::new());
        let mut has_suspect = false;
        loop {
            let look_ns = c::monotonic_ns();
            if look_ns - began_ns >= if has_suspect { WATCH_NS } else { WATCH_WITH_NO_SUSPECT_NS } {
                break;
            }
            for thread in &threads {
                if let Some((identity, mut stack)) = stacks.running_on(*thread) {
                    has_suspect |= stack.first().is_some_and(|frame| {
                        stacks.class_of(*frame).is_some_and(|class| matters(class, *frame))
                    });
                    stack.reverse();
                    watched.entry(identity).or_default().look(&stack);
                }
            }
            let stopped_ms = if stacks.stops_the_jvm() {
                (c::monotonic_ns() - look_ns) * REST_FOR_A_STOP / 1_000_000
            } else {
                0
            };
            c::sleep_ms(stopped_ms.clamp(LOOK_EVERY_MS, WATCH_NS / 4_000_000) as u32);
        }
        let mut busy = BTreeSet::new();
        for (callers, frame) in watched.values().flat_map(Watched::busy) {
            if stacks.class_of(frame).is_some_and(|class| matters(class, frame))
                && is_one_long_call(java, stacks, callers, frame)
            {
                busy.extend(stacks.class_of(frame).map(Vec::from));
            }
        }
        Some(busy)
    };
    jni.framed(find).unwrap_or_default()
}

/// Looks cannot tell one long call from many short ones in a row, but the loops in the bytecode mostly can.
fn is_one_long_call(java: &Java, stacks: &mut Stacks, callers: &[Frame], frame: Frame) -> bool {
    let code_of =
        |Frame(method, _): Frame| method.and_then(|method| java.jvmti.bytecodes(method)).unwrap_or_default();
    let loop_at = |frame: Frame| flow::loop_around(&code_of(frame), usize::try_from(frame.1).ok()?);
    let Some(own_loop) = loop_at(frame) else { return false };
    let Some(repeating) = callers.iter().rfind(|caller| loop_at(**caller).is_some()) else { return true };
    // An executor's loop runs tasks of both kinds.
    let is_executor = stacks
        .class_of(*repeating)
        .is_some_and(|class| JDK_PACKAGES.iter().any(|package| class.starts_with(package)));
    !flow::can_return(&code_of(frame)) || is_executor && own_loop == Loop::Open
}
