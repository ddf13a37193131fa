//! A simulated JVM for tests, which drives any sink through the real pipeline.

use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{EventPipeline, Filter, Gap, ProbeHit, Spans, ThreadState};
use crate::event::jvm::JvmInfo;
use crate::event::stack::{FrameKind, JavaFrame, Stack, StackElement, StackEnd};
use crate::event::{Origin, Pid, ProbeId, Sink, Start, Thread, Tid, Time, Update, Value};
use crate::probe::{Catalog, Plan};

const THREADS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Enter(char),
    Leave,
    Compute(u64),
    /// Off the CPU, for no known reason.
    Idle(u64),
    Sleep(u64),
    Collect(u64),
    Switch(usize),
    Lose {
        closed: u32,
        opened: u32,
    },
    Exit,
    /// Another JVM begins and ends.
    OtherJvm,
}

/// Parses steps such as `a c5 b s20 . .`: a letter enters, a dot returns, and a number is in microseconds.
pub fn steps(text: &str) -> Vec<Step> {
    let step = |word: &str| match (word.chars().next().unwrap(), word[1..].parse::<u64>()) {
        ('.', _) => Step::Leave,
        ('!', _) => Step::Exit,
        ('&', _) => Step::OtherJvm,
        (name, Err(_)) => Step::Enter(name),
        ('c', Ok(us)) => Step::Compute(us * 1000),
        ('i', Ok(us)) => Step::Idle(us * 1000),
        ('s', Ok(us)) => Step::Sleep(us * 1000),
        ('g', Ok(us)) => Step::Collect(us * 1000),
        ('t', Ok(thread)) => Step::Switch(thread as usize),
        (_, Ok(opened)) => Step::Lose { closed: 0, opened: opened as u32 },
    };
    text.split_whitespace().map(step).collect()
}

pub fn any_steps(with_losses: bool) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        40 => prop::char::range('a', 'e').prop_map(Step::Enter),
        35 => Just(Step::Leave),
        20 => (0..100_000u64).prop_map(Step::Compute),
        3 => (0..900_000_000u64).prop_map(Step::Idle),
        3 => (0..50_000_000u64).prop_map(Step::Sleep),
        3 => (0..5_000_000u64).prop_map(Step::Collect),
        4 => (0..THREADS).prop_map(Step::Switch),
        1 => Just(Step::Exit),
        2 => (0..3u32, 0..3u32).prop_map(move |(closed, opened)| if with_losses { Step::Lose { closed, opened } } else { Step::Leave }),
    ];
    prop::collection::vec(step, 0..300)
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

struct Jvm {
    pipeline: EventPipeline,
    plan: Plan,
    spans: Spans,
    time: Time,
    /// Each thread, with its true stack. The last thread runs no Java code.
    threads: Vec<(ThreadState, Vec<char>)>,
}

/// Plays `steps`, and returns the sink's output.
pub fn run(steps: &[Step], catalog: &Catalog, mut plan: Plan, filter: Filter, sink: Box<dyn Sink>) -> String {
    let pipeline = EventPipeline::new(&mut plan, catalog, filter, sink);
    let time = Time { unix_ns: 1_700_000_000_000_000_000, running_ns: 5_000_000_000 };
    let threads = (0..=THREADS).map(|index| (new_thread(&pipeline, index), Vec::new())).collect();
    let mut jvm = Jvm { pipeline, plan, spans: Spans::default(), time, threads };
    jvm.pipeline.update(Update::JvmBegan(&JvmInfo::example(100, "Main")));
    jvm.pipeline.begin(Start {
        time,
        target: Some(Pid(100)),
        has_cpu: true,
        hit_ns: 100,
        ..Start::default()
    });
    let mut current = 0;
    for step in steps {
        if let Step::Switch(thread) = *step {
            current = thread;
        }
        jvm.take(*step, current);
        jvm.pipeline.tick(jvm.time);
    }
    jvm.threads.iter().for_each(|(state, _)| jvm.pipeline.thread_leaving(state, jvm.time, false));
    jvm.pipeline.end(jvm.time).unwrap();
    String::from_utf8(jvm.pipeline.out).unwrap()
}

pub fn thread(index: usize) -> Thread {
    let (java_name, tid) = (Some(format!("t{index}").into()), Tid(101 + index as u32));
    Thread { pid: Pid(100), tid, uid: 0, gid: 0, virtual_id: None, java_name, kernel_name: "java".into() }
}

fn new_thread(pipeline: &EventPipeline, index: usize) -> ThreadState {
    let mut state = pipeline.new_thread(thread(index));
    state.java_id = index as i64 + 1;
    state
}

fn java_stack(calls: &[char], depth: usize) -> Stack {
    let frames = calls.iter().rev().take(depth).map(|name| {
        let [class, method, signature] = ["p/C", &name.to_string(), "()V"].map(Rc::from);
        let frame = JavaFrame { class, method, signature, file: None, line: None, kind: FrameKind::Compiled };
        StackElement::Java { frame: Rc::new(frame), pc: 0, interpreted: false }
    });
    Stack {
        frames: frames.collect(),
        end: if calls.len() > depth { StackEnd::Cut } else { StackEnd::Complete },
    }
}

impl Jvm {
    fn take(&mut self, step: Step, thread: usize) {
        match step {
            Step::Enter(name) => self.call(thread, "method__entry", name),
            Step::Leave => {
                if let Some(name) = self.threads[thread].1.pop() {
                    self.call(thread, "method__return", name);
                }
            }
            Step::Compute(ns) => {
                self.threads[thread].0.java_thread.counters.cpu_ns += ns;
                self.time = self.time.later_by(ns);
            }
            Step::Idle(ns) => self.time = self.time.later_by(ns),
            Step::Sleep(ns) => self.span(thread, "thread__sleep__", ns),
            Step::Collect(ns) => self.span(THREADS, "gc__", ns),
            Step::Switch(_) => {}
            Step::Lose { closed, opened } => {
                let (state, stack) = &mut self.threads[thread];
                stack.truncate(stack.len().saturating_sub(closed as usize));
                stack.extend((0..opened).map(|_| 'z'));
                let gap = Gap { events: 7, frames_closed: closed, frames_opened: opened };
                self.pipeline.gap(state, &mut self.spans, self.time, gap);
            }
            Step::OtherJvm => {
                self.pipeline.update(Update::JvmBegan(&JvmInfo::example(200, "Other")));
                self.pipeline.jvm_ended(self.time, Pid(200));
            }
            Step::Exit => {
                let ended = std::mem::replace(
                    &mut self.threads[thread],
                    (new_thread(&self.pipeline, thread), Vec::new()),
                );
                self.pipeline.thread_ended(ended.0, self.time);
            }
        }
    }

    fn hit(&mut self, thread: usize, mark: &str) -> Option<ProbeHit> {
        self.threads[thread].0.java_thread.counters.hits += 1;
        let probe: ProbeId = self.plan.iter().find(|(_, probe)| probe.mark.name == mark)?.0;
        let (state, calls) = &mut self.threads[thread];
        let depth = usize::from(self.plan[probe].stack_depth);
        state.stack = (depth > 0).then(|| Rc::new(java_stack(calls, depth)));
        Some(ProbeHit { probe, time: self.time, cpu: thread as u16, stack_pointer: 0 })
    }

    fn call(&mut self, thread: usize, mark: &str, name: char) {
        let (method, enters) =
            (self.pipeline.method(["p/C", &name.to_string(), "()V"].map(Rc::from)), mark == "method__entry");
        self.threads[thread].1.extend(enters.then_some(name));
        match self.hit(thread, mark).filter(|_| method.shown) {
            Some(hit) if enters => self.pipeline.enter(&mut self.threads[thread].0, hit, &method, None, &[]),
            Some(hit) => self.pipeline.leave(&mut self.threads[thread].0, hit, &method, Origin::Fired, &[]),
            None => {}
        }
    }

    fn span(&mut self, thread: usize, marks: &str, ns: u64) {
        for (end, ns) in [("begin", ns), ("end", 0)] {
            if let Some(hit) = self.hit(thread, &format!("{marks}{end}")) {
                let reads = &self.plan[hit.probe].reads;
                let values = Vec::from_iter(reads.iter().map(|read| match read.is_text() {
                    true => Value::Text(format!("{read:?}").into()),
                    false => Value::Int(-(ns as i64)),
                }));
                self.pipeline.event(&mut self.threads[thread].0, &mut self.spans, hit, &values);
            }
            self.time = self.time.later_by(ns);
        }
    }
}
