//! Works out the kind and the cause of each garbage collection pause, since `gc__begin` gives neither.
//!
//! The VM reveals both at other probes, many of them after `gc__begin`, so that event waits in the ring until
//! they are known. Whatever was not seen is `unknown`, and never a guess.

use std::rc::Rc;

use observer_events::event::stack::{Stack, StackEnd};
use observer_events::event::{Tid, Value};
use observer_events::probe::GcField;
use rustc_hash::FxHashMap;

use crate::hotspot::{Flags, Vm};
use crate::session::probes::GcClue;

const UNKNOWN: &str = "unknown";
/// A JVM has a handful of threads that drive collections, and of operations that they request.
const MAX_REMEMBERED: usize = 256;

/// The pauses of concurrent collectors, by a part of their VM operation's name without its spaces.
const OPERATIONS: [(&str, &str); 13] = [
    ("CMS_Initial_Mark", "initial mark"),
    ("CMS_Final_Remark", "final remark"),
    ("ShenandoahInitMark", "init mark"),
    ("ShenandoahFinalMark", "final mark"),
    ("ShenandoahFinalEvac", "final evac"),
    ("ShenandoahInitUpdateRef", "init update refs"),
    ("ShenandoahFinalUpdateRef", "final update refs"),
    ("ShenandoahFinalRoots", "final roots"),
    ("ShenandoahDegenerated", "degenerated"),
    ("ShenandoahFull", "full"),
    ("MarkStart", "mark start"),
    ("MarkEnd", "mark end"),
    ("RelocateStart", "relocate start"),
];

const YOUNG_MANAGERS: [&str; 3] = ["Copy", "PS Scavenge", "ParNew"];
const FULL_MANAGERS: [&str; 4] =
    ["MarkSweepCompact", "PS MarkSweep", "ConcurrentMarkSweep", "G1 Old Generation"];
const G1_UNTYPED: &str = "young or mixed";

/// One pause. Before JDK 25 it may hold a young collection and then a full one, and then counts as the full one.
#[derive(Clone, Default)]
pub struct GcPause {
    kind: Option<&'static str>,
    cause: Option<Rc<str>>,
    /// This is set for a pause that is a step of a concurrent cycle.
    cycle_cause: Option<Rc<str>>,
    /// The stack of the Java thread that requested the pause.
    stack: Option<Rc<Stack>>,
    collections: u32,
    starts: u32,
    /// No later clue can change the kind or the cause.
    pub is_settled: bool,
}

impl GcPause {
    /// Before JDK 25 the mark's own argument misses most full collections of Serial and Parallel.
    pub fn is_full(&self) -> Value {
        let is_full = self.kind == Some("full");
        if is_full || self.is_settled { Value::Int(is_full.into()) } else { Value::Unreadable }
    }

    pub fn observe(&mut self, clue: GcClue, values: &[Value], causes: &Causes) {
        match clue {
            _ if self.is_settled => return,
            GcClue::Kind(kind) => {
                (self.kind, self.cause, self.is_settled) = (Some(kind), self.cycle_cause.take(), true)
            }
            GcClue::G1Type { mixed } => {
                self.kind = Some(if number(values) == Some(mixed) { "mixed" } else { "young" })
            }
            GcClue::Manager(position) => {
                let kind = match text(values, position) {
                    "G1 Young Generation" if self.kind.is_none() => G1_UNTYPED,
                    name if YOUNG_MANAGERS.contains(&name) => "young",
                    name if FULL_MANAGERS.contains(&name) => "full",
                    _ => return,
                };
                // The probe fires once for each memory pool.
                self.collections += u32::from(self.kind.replace(kind) != Some(kind));
            }
            GcClue::Start => {
                // G1 starts its concurrent cycle inside a young pause, with no cause.
                if let Some(cause) = causes.name(values).filter(|cause| &**cause != "No GC") {
                    self.cause = Some(cause);
                    self.starts += 1;
                }
            }
            GcClue::End => self.is_settled = true,
            GcClue::Begin | GcClue::SystemGc | GcClue::Request(_) | GcClue::Operation(_) => {}
        }
        self.is_settled |= self.kind == Some("full") && self.starts >= self.collections;
    }
}

/// The JVM's names for causes, which are read while the JVM is still running.
#[derive(Default)]
pub struct Causes(Vec<Rc<str>>);

impl Causes {
    fn name(&self, values: &[Value]) -> Option<Rc<str>> {
        number(values).map(|number| {
            self.0.get(number as usize).cloned().unwrap_or_else(|| format!("cause {number}").into())
        })
    }
}

/// Follows one JVM's garbage collections through the event stream.
#[derive(Default)]
pub struct GcTracker {
    collector: &'static str,
    pub causes: Causes,
    /// The cause of the cycle that each thread last started.
    cycles: FxHashMap<Tid, Rc<str>>,
    /// The cause behind each operation that was last requested by such a thread.
    requested: FxHashMap<Rc<str>, Rc<str>>,
    /// The stack behind each operation that was last requested by a Java thread.
    requesters: FxHashMap<Rc<str>, Rc<Stack>>,
    last_system_gc: Option<Rc<Stack>>,
    /// The pause under way or next to come, with the VM thread's id.
    pause: Option<(Tid, GcPause)>,
}

impl GcTracker {
    pub fn of(vm: &Vm, flags: &Flags) -> Self {
        let causes = Causes(vm.gc_causes().into_iter().map(Rc::from).collect());
        Self { collector: flags.collector(vm), causes, ..Self::default() }
    }

    /// What is known so far of a pause that begins now.
    pub fn beginning(&self) -> GcPause {
        self.pause.as_ref().map(|(_, pause)| pause.clone()).unwrap_or_default()
    }

    /// Returns the pause that has ended, if one has.
    pub fn observe(
        &mut self,
        tid: Tid,
        clue: GcClue,
        values: &[Value],
        stack: Option<&Rc<Stack>>,
    ) -> Option<GcPause> {
        if self.cycles.len() + self.requested.len() + self.requesters.len() > MAX_REMEMBERED {
            (self.cycles, self.requested, self.requesters) = Default::default();
        }
        match (clue, &mut self.pause) {
            (GcClue::Operation(position), _) => {
                self.pause = Some((tid, self.pause_for(text(values, position))))
            }
            (GcClue::SystemGc, _) => self.last_system_gc = stack.cloned(),
            (GcClue::Request(position), _) => {
                self.requesters.extend(stack.map(|stack| (text(values, position).into(), stack.clone())));
                if let Some(cause) = self.cycles.get(&tid) {
                    self.requested.insert(text(values, position).into(), cause.clone());
                }
            }
            (_, Some((vm_thread, pause))) if *vm_thread == tid => {
                pause.observe(clue, values, &self.causes);
                // One operation may pause for several collections in turn.
                let next = GcPause { stack: pause.stack.clone(), ..GcPause::default() };
                return (clue == GcClue::End).then(|| std::mem::replace(pause, next));
            }
            (GcClue::End, _) => return Some(GcPause::default()),
            (GcClue::Start, _) => self.cycles.extend(self.causes.name(values).map(|cause| (tid, cause))),
            _ => {}
        }
        None
    }

    fn pause_for(&self, operation: &str) -> GcPause {
        // The steps of G1's and CMS's cycles have no cause of their own.
        let cycle_cause = match self.collector {
            "ZGC" | "Shenandoah" => self.requested.get(operation).cloned(),
            _ => Some("".into()),
        };
        let mut pause =
            GcPause { cycle_cause, stack: self.requesters.get(operation).cloned(), ..GcPause::default() };
        let operation = operation.replace(' ', "");
        if let Some((_, kind)) = OPERATIONS.iter().find(|(part, _)| operation.contains(part)) {
            pause.observe(GcClue::Kind(kind), &[], &self.causes);
        }
        pause
    }

    /// Starts afresh, because clues may have been lost.
    pub fn reset(&mut self) {
        (self.cycles, self.requested, self.requesters, self.last_system_gc, self.pause) = Default::default();
    }

    pub fn stack(&self, pause: &GcPause) -> Rc<Stack> {
        let by_driver = pause.stack.as_ref().is_some_and(|stack| stack.frames.is_empty())
            && pause.cause.as_deref() == Some("System.gc()");
        let known = if by_driver { &self.last_system_gc } else { &pause.stack };
        known.clone().unwrap_or_else(|| {
            Rc::new(Stack {
                frames: Vec::new(),
                end: StackEnd::Broken("the request for this pause was not seen".into()),
            })
        })
    }

    pub fn fact(&self, pause: &GcPause, fact: GcField) -> Value {
        Value::Text(match fact {
            GcField::Collector => self.collector.into(),
            GcField::Kind => pause.kind.filter(|_| pause.is_settled).unwrap_or(UNKNOWN).into(),
            GcField::Cause => {
                pause.cause.clone().filter(|_| pause.is_settled).unwrap_or_else(|| UNKNOWN.into())
            }
        })
    }
}

fn text(values: &[Value], position: usize) -> &str {
    values.get(position).and_then(Value::text).map_or("", |text| text)
}

/// An enumeration fills only the low half of its register.
fn number(values: &[Value]) -> Option<u32> {
    if let [Value::Int(number)] = values { Some(*number as u32) } else { None }
}
