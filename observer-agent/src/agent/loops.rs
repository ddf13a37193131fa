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
use super::stacks::{MAX_FRAMES, Stacks};
use crate::rewrite::JDK_PACKAGES;
use crate::rewrite::flow::{self, Loop};

const LOOKS: u32 = 24;
/// If no frame of the classes has been running by then, none is busy.
const LOOKS_WITH_NO_SUSPECT: u32 = 10;
const LOOK_EVERY_MS: u32 = 5;
/// A frame is busy if it is the one running at so many looks.
const BUSY_LOOKS: u32 = 4;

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

    /// Each lasting frame that has been running at `looks` looks or more, with its callers.
    fn busy(&self, looks: u32) -> impl Iterator<Item = (&[Frame], Frame)> {
        let often = self.running.range(..self.lasting.len()).filter(move |(_, (seen, _))| *seen >= looks);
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
    let find = || {
        let mut threads =
            Vec::from_iter(stacks.threads().into_iter().map(|thread| (thread, Watched::default())));
        for look in 0..LOOKS {
            let mut has_suspect = false;
            for (thread, watched) in &mut threads {
                if stacks.runs_java_code(*thread)
                    && let Some(mut stack) = java.jvmti.frames(Some(*thread), MAX_FRAMES)
                {
                    stack.reverse();
                    watched.look(&stack);
                }
                has_suspect |= watched
                    .busy(1)
                    .any(|(_, frame)| stacks.class_of(frame).is_some_and(|class| matters(class, frame)));
            }
            if !has_suspect && look + 1 >= LOOKS_WITH_NO_SUSPECT {
                return None;
            }
            c::sleep_ms(LOOK_EVERY_MS);
        }
        let mut busy = BTreeSet::new();
        for (callers, frame) in threads.iter().flat_map(|(_, watched)| watched.busy(BUSY_LOOKS)) {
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
