//! Finds the classes that have a long-running frame which does real work.
//!
//! A frame that is on a stack when its class is changed goes on in the old code, which HotSpot never compiles again.
//! For a thread's main loop, that means being interpreted for good. A running thread is judged by samples of its
//! stack, and an idle thread by its bytecode.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::jni::Jni;
use super::jvm::Jvm;
use super::jvmti::{self, Frame};
use super::loaded::ClassName;
use super::stacks::Stacks;
use super::{hotness, sys};
use crate::control::AgentConfig;
use crate::rewrite::flow::{self, Loop, LoopExit};
use crate::selection::is_jdk_class;

const WATCH_NS: u64 = 300_000_000;
/// If no frame of the classes has been running by then, none is busy now.
const WATCH_WITH_NO_SUSPECT_NS: u64 = 150_000_000;
/// On a busy host, this many samples can take longer than [`WATCH_NS`].
const MIN_SAMPLES: u32 = 12;
const MIN_SLEEP_MS: u64 = 2;
const MAX_SLEEP_MS: u64 = 75;
/// Where each sample needs a safepoint, the sleep after it is this many times as long as the sample took.
const SLEEP_PER_SAFEPOINT: u64 = 10;
/// A frame is busy if it is the innermost in this many samples, which means a few percent of the time.
const BUSY_SAMPLES: u32 = 4;
/// A thread that is running in fewer samples than this counts as idle, because they do not show what it runs.
const IDLE_BELOW_SAMPLES: u32 = 20;
const OWN_FRAMES: usize = 256;
/// A virtual thread's frames are on no stack while it is unmounted.
const CARRIER_CLASS: &[u8] = b"java/util/concurrent/ForkJoinWorkerThread";

#[derive(Default)]
struct ThreadSamples {
    /// The frames that were in every sample, outermost first. The last may have moved on within its method.
    stable_frames: Option<Vec<Frame>>,
    /// By depth: how often that frame was the innermost, and where it last was.
    running: BTreeMap<usize, (u32, Frame)>,
    /// How many of the two samples of all threads, at the start and the end, have included this thread.
    full_samples: u32,
}

impl ThreadSamples {
    /// The innermost frame comes first in `stack`.
    fn add(&mut self, stack: &[Frame]) {
        let stable_frames = self.stable_frames.get_or_insert_with(|| stack.iter().rev().copied().collect());
        let pairs = || stable_frames.iter().zip(stack.iter().rev());
        let same = pairs().take_while(|(old, new)| old == new).count();
        let moved_on = pairs().nth(same).is_some_and(|(old, new)| old.0 == new.0);
        stable_frames.truncate(same + usize::from(moved_on));
    }

    fn add_running(&mut self, stack: &[Frame]) {
        self.add(stack);
        if let Some(innermost) = stack.first() {
            let (samples, frame) = self.running.entry(stack.len() - 1).or_insert((0, *innermost));
            (*samples, *frame) = (*samples + 1, *innermost);
        }
    }

    fn is_idle(&self) -> bool {
        self.full_samples == 2
            && self.running.values().map(|(samples, _)| samples).sum::<u32>() < IDLE_BELOW_SAMPLES
    }
}

#[derive(Default)]
pub struct BusyLoops {
    pub busy: BTreeSet<ClassName>,
    /// The class and the name of each relevant method that had a frame in the last sample.
    pub on_stacks: Vec<(ClassName, Vec<u8>)>,
}

struct LoopDetector<'a, F> {
    jvm: &'a Jvm,
    jni: Jni,
    config: AgentConfig,
    is_relevant: F,
    /// The key is the thread's identity hash code.
    threads: BTreeMap<i32, ThreadSamples>,
    findings: BusyLoops,
}

pub fn find_busy(
    jvm: &Jvm,
    jni: Jni,
    config: AgentConfig,
    stacks: &mut Stacks,
    is_relevant: impl Fn(&[u8], Frame) -> bool,
) -> BusyLoops {
    jvm.jvmti.add_capabilities(jvmti::BYTECODE_CAPABILITIES);
    let mut detector = LoopDetector {
        jvm,
        jni,
        config,
        is_relevant,
        threads: BTreeMap::new(),
        findings: BusyLoops::default(),
    };
    if detector.sample_all(stacks) {
        jni.with_local_frame(|| detector.sample_running(stacks));
        detector.sample_all(stacks);
        detector.classify(stacks);
    }
    detector.findings
}

impl<F: Fn(&[u8], Frame) -> bool> LoopDetector<'_, F> {
    /// Samples every thread. Returns whether a relevant frame is in a loop, or might be on an unmounted virtual thread.
    fn sample_all(&mut self, stacks: &mut Stacks) -> bool {
        let (mut has_loops, mut seen, mut sampled) = (false, BTreeSet::new(), BTreeSet::new());
        let has_virtual_threads = stacks.has_virtual_threads();
        self.findings.on_stacks.clear();
        stacks.visit_stacks(|stacks, thread, stack| {
            let mut is_relevant = false;
            for frame in stack {
                let Some(class) = stacks.class_of(*frame) else { continue };
                has_loops |= has_virtual_threads && class == CARRIER_CLASS;
                if !(self.is_relevant)(class, *frame) {
                    continue;
                }
                is_relevant = true;
                // An old version of a method may be freed once it has returned, so JVMTI is asked about it at once.
                if seen.insert((frame.0, frame.1)) {
                    has_loops = has_loops || loop_at(self.jvm, *frame).is_some();
                    let name = frame.0.and_then(|method| self.jvm.jvmti.method_name(method));
                    self.findings.on_stacks.extend(name.map(|name| (class.into(), name)));
                }
            }
            if is_relevant
                && let Some(identity_hash) = self.jvm.jvmti.identity_hash(thread)
                && sampled.insert(identity_hash)
            {
                let thread_samples = self.threads.entry(identity_hash).or_default();
                thread_samples.add(stack);
                thread_samples.full_samples += 1;
            }
        });
        has_loops
    }

    fn sample_running(&mut self, stacks: &mut Stacks) {
        let (threads, began_ns, mut has_suspect) = (stacks.threads(), sys::monotonic_ns(), false);
        for samples in 0.. {
            let sample_ns = sys::monotonic_ns();
            let is_over = match has_suspect {
                true => sample_ns - began_ns >= WATCH_NS && samples >= MIN_SAMPLES,
                false => sample_ns - began_ns >= WATCH_WITH_NO_SUSPECT_NS && samples >= BUSY_SAMPLES,
            };
            if is_over {
                return;
            }
            for thread in &threads {
                if let Some((identity_hash, stack)) = stacks.running_on(*thread) {
                    has_suspect |= stack.first().is_some_and(|frame| {
                        stacks.class_of(*frame).is_some_and(|class| (self.is_relevant)(class, *frame))
                    });
                    self.threads.entry(identity_hash).or_default().add_running(&stack);
                }
            }
            let stopped_ns = if stacks.needs_safepoint() { sys::monotonic_ns() - sample_ns } else { 0 };
            sys::sleep_ms(
                (stopped_ns * SLEEP_PER_SAFEPOINT / 1_000_000).clamp(MIN_SLEEP_MS, MAX_SLEEP_MS) as u32
            );
        }
    }

    fn classify(&mut self, stacks: &mut Stacks) {
        for thread_samples in self.threads.values() {
            // If the user has lifted the budget, an idle thread's loops are not judged by their bytecode.
            let is_idle = thread_samples.is_idle() && !self.config.budget_lifted;
            let stable_frames = thread_samples.stable_frames.as_deref().unwrap_or_default();
            for (depth, first_seen) in stable_frames.iter().enumerate() {
                let running =
                    thread_samples.running.get(&depth).filter(|(samples, _)| *samples >= BUSY_SAMPLES);
                let frame = running.map_or(*first_seen, |(_, frame)| *frame);
                let is_open =
                    |class: &&[u8]| (self.is_relevant)(class, frame) && !self.findings.busy.contains(*class);
                if (running.is_some() || is_idle)
                    && let Some(class) = stacks.class_of(frame).filter(is_open).map(ClassName::from)
                    && let Some((code, own_loop)) = loop_at(self.jvm, frame)
                    && (running.is_some()
                        || !is_jdk_class(&class) && self.would_work(frame, &code, &own_loop))
                    && is_one_long_call(
                        self.jvm,
                        stacks,
                        stable_frames.iter().take(depth),
                        &code,
                        own_loop.end,
                    )
                {
                    self.findings.busy.insert(class);
                }
            }
        }
    }

    /// Whether an idle frame can loop on work of its own. The JDK's small methods count as such work, once inlined.
    fn would_work(&self, Frame(method, index): Frame, code: &[u8], own_loop: &Loop) -> bool {
        let iterations = own_loop.iterations_avoiding(code, index as usize);
        if iterations.iter().any(Vec::is_empty) {
            return true;
        }
        let jvmti = self.jvm.jvmti;
        let is_hot_with_jdk = || {
            let (method, class) = (method?, jvmti.declaring_class(method?)?);
            let is_hot =
                !iterations.is_empty() && hotness::is_hot(method, class, self.config.method_data_offset);
            Some(is_hot && flow::any_calls_only_jdk(&iterations, &jvmti.constant_pool(class)?))
        };
        self.jni.with_local_frame(is_hot_with_jdk).flatten().unwrap_or(false)
    }
}

/// Whether the current thread has a frame of the class that may go on to loop on work of its own.
pub fn may_become_busy(jvm: &Jvm, jni: Jni, config: AgentConfig, class: &[u8]) -> bool {
    let jvmti = jvm.jvmti;
    let may_work = |&Frame(method, index): &Frame| {
        let declaring =
            jvmti.declaring_class(method?).filter(|it| jvmti.type_name(*it).as_deref() == Some(class))?;
        let code = jvmti.bytecodes(method?)?;
        let iterations = flow::iterations_after(&code, usize::try_from(index).ok()?);
        Some(
            !iterations.is_empty() && flow::any_calls_only_jdk(&iterations, &jvmti.constant_pool(declaring)?),
        )
    };
    !config.budget_lifted
        && !is_jdk_class(class)
        && jvmti.add_capabilities(jvmti::BYTECODE_CAPABILITIES)
        && jvmti.frames(None, OWN_FRAMES).is_some_and(|frames| {
            frames.iter().any(|frame| jni.with_local_frame(|| may_work(frame)).flatten() == Some(true))
        })
}

/// The frame's bytecode, and the outermost loop that it is in.
fn loop_at(jvm: &Jvm, Frame(method, index): Frame) -> Option<(Vec<u8>, Loop)> {
    let code = jvm.jvmti.bytecodes(method?)?;
    let found = flow::loop_around(&code, usize::try_from(index).ok()?)?;
    Some((code, found))
}

/// Samples cannot tell one long call from many short calls in a row, but the loops in the bytecode mostly can.
fn is_one_long_call<'a>(
    jvm: &Jvm,
    stacks: &mut Stacks,
    mut callers: impl DoubleEndedIterator<Item = &'a Frame>,
    code: &[u8],
    end: LoopExit,
) -> bool {
    let Some(repeating) = callers.rfind(|caller| loop_at(jvm, **caller).is_some()) else { return true };
    // An executor's loop runs tasks of both kinds.
    let is_executor = stacks.class_of(*repeating).is_some_and(is_jdk_class);
    end == LoopExit::External || !flow::can_return(code) || is_executor && end == LoopExit::Local
}
