//! Finds the classes that have a long-running frame which does real work.
//!
//! A frame that is on a stack when its class is changed goes on in the old code, which HotSpot never compiles again.
//! For a thread's main loop, that means being interpreted for good. A thread that runs is judged by where it is seen
//! to run, and one that rests by its bytecode.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::java::Java;
use super::jni::Jni;
use super::jvmti::{self, Frame};
use super::loaded::Name;
use super::stacks::Stacks;
use super::{c, heat};
use crate::control::Orders;
use crate::rewrite::flow::{self, End, Loop};
use crate::rewrite::is_of_jdk;

const WATCH_NS: u64 = 300_000_000;
/// If no frame of the classes has been running by then, none is busy now.
const WATCH_WITH_NO_SUSPECT_NS: u64 = 150_000_000;
/// On a busy host, these can take longer than the watch.
const LEAST_LOOKS: u32 = 12;
const LOOK_EVERY_MS: u64 = 2;
const LONGEST_REST_MS: u64 = 75;
/// Where each look stops the JVM, the rest after it is this many times as long.
const REST_FOR_A_STOP: u64 = 10;
/// A frame is busy if it is the one running at so many looks, which takes a few percent of the time.
const BUSY_LOOKS: u32 = 4;
/// Fewer looks at a thread while it runs do not show what it runs.
const TELLING_LOOKS: u32 = 20;
/// A virtual thread's frames are on no stack while it is unmounted.
const CARRIER_CLASS: &[u8] = b"java/util/concurrent/ForkJoinWorkerThread";

#[derive(Default)]
struct Watched {
    /// The frames that have been there at every look, outermost first. The last may have moved on within its method.
    lasting: Option<Vec<Frame>>,
    /// By depth: how often that frame was the innermost, and where it last was.
    running: BTreeMap<usize, (u32, Frame)>,
    /// How many of the watch's two ends have seen it.
    ends: u32,
}

impl Watched {
    /// The innermost frame comes first in `stack`.
    fn look(&mut self, stack: &[Frame]) {
        let lasting = self.lasting.get_or_insert_with(|| stack.iter().rev().copied().collect());
        let pairs = || lasting.iter().zip(stack.iter().rev());
        let same = pairs().take_while(|(old, new)| old == new).count();
        let moved_on = pairs().nth(same).is_some_and(|(old, new)| old.0 == new.0);
        lasting.truncate(same + usize::from(moved_on));
    }

    fn look_while_running(&mut self, stack: &[Frame]) {
        self.look(stack);
        if let Some(innermost) = stack.first() {
            let (looks, frame) = self.running.entry(stack.len() - 1).or_insert((0, *innermost));
            (*looks, *frame) = (*looks + 1, *innermost);
        }
    }

    fn rests(&self) -> bool {
        self.ends == 2 && self.running.values().map(|(looks, _)| looks).sum::<u32>() < TELLING_LOOKS
    }
}

#[derive(Default)]
pub struct Findings {
    pub busy: BTreeSet<Name>,
    /// The class and the name of each method that matters and had a frame at the last look.
    pub on_stacks: Vec<(Name, Name)>,
}

struct Watch<'a, F> {
    java: &'a Java,
    jni: Jni,
    orders: Orders,
    matters: F,
    /// By identity.
    threads: BTreeMap<i32, Watched>,
    findings: Findings,
}

pub fn find_busy(
    java: &Java,
    jni: Jni,
    orders: Orders,
    stacks: &mut Stacks,
    matters: impl Fn(&[u8], Frame) -> bool,
) -> Findings {
    java.jvmti.acquire(jvmti::BYTECODES);
    let mut watch =
        Watch { java, jni, orders, matters, threads: BTreeMap::new(), findings: Findings::default() };
    if watch.look_at_all(stacks) {
        jni.framed(|| {
            watch.follow_running(stacks);
            Some(())
        });
        watch.look_at_all(stacks);
        watch.judge(stacks);
    }
    watch.findings
}

impl<F: Fn(&[u8], Frame) -> bool> Watch<'_, F> {
    /// Says whether a frame that matters is in a loop, or might be on an unseen virtual thread.
    fn look_at_all(&mut self, stacks: &mut Stacks) -> bool {
        let (mut has_loops, mut seen, mut looked_at) = (false, BTreeSet::new(), BTreeSet::new());
        let has_virtual_threads = stacks.has_virtual_threads();
        self.findings.on_stacks.clear();
        stacks.visit_stacks(|stacks, thread, stack| {
            let mut matters = false;
            for frame in stack {
                let Some(class) = stacks.class_of(*frame) else { continue };
                has_loops |= has_virtual_threads && class == CARRIER_CLASS;
                if !(self.matters)(class, *frame) {
                    continue;
                }
                matters = true;
                // An old version of a method may be freed once it has returned, so it is asked about at once.
                if seen.insert((frame.0, frame.1)) {
                    has_loops = has_loops || loop_at(self.java, *frame).is_some();
                    let name = frame.0.and_then(|method| self.java.jvmti.method_name(method));
                    self.findings.on_stacks.extend(name.map(|name| (class.into(), name)));
                }
            }
            if matters
                && let Some(identity) = self.java.jvmti.identity(thread)
                && looked_at.insert(identity)
            {
                let watched = self.threads.entry(identity).or_default();
                watched.look(stack);
                watched.ends += 1;
            }
        });
        has_loops
    }

    fn follow_running(&mut self, stacks: &mut Stacks) {
        let (threads, began_ns, mut has_suspect) = (stacks.threads(), c::monotonic_ns(), false);
        for looks in 0.. {
            let look_ns = c::monotonic_ns();
            let is_over = match has_suspect {
                true => look_ns - began_ns >= WATCH_NS && looks >= LEAST_LOOKS,
                false => look_ns - began_ns >= WATCH_WITH_NO_SUSPECT_NS && looks >= BUSY_LOOKS,
            };
            if is_over {
                return;
            }
            for thread in &threads {
                if let Some((identity, stack)) = stacks.running_on(*thread) {
                    has_suspect |= stack.first().is_some_and(|frame| {
                        stacks.class_of(*frame).is_some_and(|class| (self.matters)(class, *frame))
                    });
                    self.threads.entry(identity).or_default().look_while_running(&stack);
                }
            }
            let stopped_ns = if stacks.stops_the_jvm() { c::monotonic_ns() - look_ns } else { 0 };
            c::sleep_ms(
                (stopped_ns * REST_FOR_A_STOP / 1_000_000).clamp(LOOK_EVERY_MS, LONGEST_REST_MS) as u32
            );
        }
    }

    fn judge(&mut self, stacks: &mut Stacks) {
        for watched in self.threads.values() {
            // Where the user has lifted the budget, only what is seen counts. A launched JVM has none to lift.
            let rests = watched.rests() && (self.orders.may_sample || self.orders.pauses);
            let lasting = watched.lasting.as_deref().unwrap_or_default();
            for (depth, first_seen) in lasting.iter().enumerate() {
                let running = watched.running.get(&depth).filter(|(looks, _)| *looks >= BUSY_LOOKS);
                let frame = running.map_or(*first_seen, |(_, frame)| *frame);
                let is_open =
                    |class: &&[u8]| (self.matters)(class, frame) && !self.findings.busy.contains(*class);
                if (running.is_some() || rests)
                    && let Some(class) = stacks.class_of(frame).filter(is_open).map(Name::from)
                    && let Some((code, own_loop)) = loop_at(self.java, frame)
                    && (running.is_some() || !is_of_jdk(&class) && self.would_work(frame, &code, &own_loop))
                    && is_one_long_call(self.java, stacks, lasting.iter().take(depth), &code, own_loop.end)
                {
                    self.findings.busy.insert(class);
                }
            }
        }
    }

    /// Whether a resting frame can go round on work of its own. The JDK's small methods are part of that, once inlined.
    fn would_work(&self, Frame(method, index): Frame, code: &[u8], own_loop: &Loop) -> bool {
        let rounds = own_loop.rounds_apart_from(code, index as usize);
        if rounds.iter().any(Vec::is_empty) {
            return true;
        }
        let jvmti = self.java.jvmti;
        let is_hot_with_jdk = || {
            let (method, class) = (method?, jvmti.declaring_class(method?)?);
            let is_hot = !rounds.is_empty() && heat::is_hot(method, class, self.orders.profile_offset);
            Some(is_hot && flow::one_calls_only_jdk(&rounds, &jvmti.constant_pool(class)?))
        };
        self.jni.framed(is_hot_with_jdk).unwrap_or(false)
    }
}

/// The frame's bytecode, and the outermost loop that it is in.
fn loop_at(java: &Java, Frame(method, index): Frame) -> Option<(Vec<u8>, Loop)> {
    let code = java.jvmti.bytecodes(method?)?;
    let found = flow::loop_around(&code, usize::try_from(index).ok()?)?;
    Some((code, found))
}

/// Looks cannot tell one long call from many short ones in a row, but the loops in the bytecode mostly can.
fn is_one_long_call<'a>(
    java: &Java,
    stacks: &mut Stacks,
    mut callers: impl DoubleEndedIterator<Item = &'a Frame>,
    code: &[u8],
    end: End,
) -> bool {
    let Some(repeating) = callers.rfind(|caller| loop_at(java, **caller).is_some()) else { return true };
    // An executor's loop runs tasks of both kinds.
    let is_executor = stacks.class_of(*repeating).is_some_and(is_of_jdk);
    end == End::Outside || !flow::can_return(code) || is_executor && end == End::Local
}
