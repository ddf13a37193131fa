//! What kind of collection a pause is, and why it happens. `gc__begin` says neither.
//!
//! The VM reveals both at other probes, many of them after `gc__begin`, so that event waits in the ring until
//! they are known. Whatever was not seen is `unknown`, and never a guess.

use std::rc::Rc;

use observer_events::event::stack::{Stack, StackEnd};
use observer_events::event::{Tid, Value};
use observer_events::probe::PauseFact;
use rustc_hash::FxHashMap;

use crate::hotspot::{Flags, Vm};

const UNKNOWN: &str = "unknown";
/// A JVM has a handful of threads that drive collections, and of operations that they request.
const MAX_REMEMBERED: usize = 256;

/// What a probe tells about collections. Numbers are positions among its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    Begin,
    End,
    /// A thread asks the VM thread for an operation.
    Request(usize),
    /// The VM thread begins one.
    Operation(usize),
    /// A memory manager begins a collection.
    Manager(usize),
    /// A collection or a concurrent cycle starts, and the only value is its cause.
    Start,
    /// G1 ends a pause, and the only value is its type.
    G1Type {
        mixed: u32,
    },
    Kind(&'static str),
    /// A thread calls `System.gc()`. Under a concurrent collector, another then requests the pauses.
    SystemGc,
}

/// The VM's functions that give clues, in one JDK or another, and the argument to read.
pub const FUNCTIONS: [(&str, u8, Clue); 10] = [
    (
        "_ZN8GCTracer15report_gc_startEN7GCCause5CauseERK11TimeInstantI30CompositeCounterRepresentation29CompositeElapsedCounterSourceE",
        2,
        Clue::Start,
    ),
    ("_ZN11G1NewTracer14report_yc_typeE8G1YCType", 2, Clue::G1Type { mixed: 3 }),
    ("_ZN11G1NewTracer21report_young_gc_pauseE13G1GCPauseType", 2, Clue::G1Type { mixed: 6 }),
    ("_ZN14ConcurrentMark20checkpointRootsFinalEb", 1, Clue::Kind("remark")),
    ("_ZN14ConcurrentMark7cleanupEv", 1, Clue::Kind("cleanup")),
    ("_ZN16G1ConcurrentMark6remarkEv", 1, Clue::Kind("remark")),
    ("_ZN16G1ConcurrentMark7cleanupEv", 1, Clue::Kind("cleanup")),
    // JDK 11 calls all three operations ZOperation.
    ("_ZN17ZMarkStartClosure12do_operationEv", 1, Clue::Kind("mark start")),
    ("_ZN15ZMarkEndClosure12do_operationEv", 1, Clue::Kind("mark end")),
    ("_ZN21ZRelocateStartClosure12do_operationEv", 1, Clue::Kind("relocate start")),
];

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

/// One pause. Before JDK 25 it may hold a young collection and then a full one, and then is the full one.
#[derive(Clone, Default)]
pub struct Pause {
    kind: Option<&'static str>,
    cause: Option<Rc<str>>,
    /// For a pause that is a step of a concurrent cycle.
    cycle_cause: Option<Rc<str>>,
    /// Of the Java thread that asked for it.
    stack: Option<Rc<Stack>>,
    collections: u32,
    starts: u32,
    /// Nothing later in the pause can change it.
    pub settled: bool,
}

impl Pause {
    /// Before JDK 25 the mark's own argument misses most full collections of Serial and Parallel.
    pub fn is_full(&self) -> Value {
        let is_full = self.kind == Some("full");
        if is_full || self.settled { Value::Int(is_full.into()) } else { Value::Unreadable }
    }

    pub fn observe(&mut self, clue: Clue, values: &[Value], causes: &Causes) {
        match clue {
            _ if self.settled => return,
            Clue::Kind(kind) => {
                (self.kind, self.cause, self.settled) = (Some(kind), self.cycle_cause.take(), true)
            }
            Clue::G1Type { mixed } => {
                self.kind = Some(if number(values) == Some(mixed) { "mixed" } else { "young" })
            }
            Clue::Manager(position) => {
                let kind = match text(values, position) {
                    "G1 Young Generation" if self.kind.is_none() => G1_UNTYPED,
                    name if YOUNG_MANAGERS.contains(&name) => "young",
                    name if FULL_MANAGERS.contains(&name) => "full",
                    _ => return,
                };
                // It fires once for each pool.
                self.collections += u32::from(self.kind.replace(kind) != Some(kind));
            }
            Clue::Start => {
                // G1 starts its concurrent cycle inside a young pause, with no cause.
                if let Some(cause) = causes.name(values).filter(|cause| &**cause != "No GC") {
                    self.cause = Some(cause);
                    self.starts += 1;
                }
            }
            Clue::End => self.settled = true,
            Clue::Begin | Clue::SystemGc | Clue::Request(_) | Clue::Operation(_) => {}
        }
        self.settled |= self.kind == Some("full") && self.starts >= self.collections;
    }
}

/// The JVM's names for causes, read while it is still there.
#[derive(Default)]
pub struct Causes(Vec<Rc<str>>);

impl Causes {
    fn name(&self, values: &[Value]) -> Option<Rc<str>> {
        number(values).map(|number| {
            self.0.get(number as usize).cloned().unwrap_or_else(|| format!("cause {number}").into())
        })
    }
}

/// One JVM's collections, as far as the stream has come.
#[derive(Default)]
pub struct Collections {
    collector: &'static str,
    pub causes: Causes,
    /// The cause of the cycle that each thread last started.
    cycles: FxHashMap<Tid, Rc<str>>,
    /// The cause behind each operation that was last requested by such a thread.
    requested: FxHashMap<Rc<str>, Rc<str>>,
    /// Likewise the stack, for a Java thread's request.
    requesters: FxHashMap<Rc<str>, Rc<Stack>>,
    last_system_gc: Option<Rc<Stack>>,
    /// The pause under way or next to come, with the VM thread's id.
    pause: Option<(Tid, Pause)>,
}

impl Collections {
    pub fn of(vm: &Vm, flags: &Flags) -> Self {
        let causes = Causes(vm.gc_causes().into_iter().map(Rc::from).collect());
        Self { collector: flags.collector(vm), causes, ..Self::default() }
    }

    /// What is known so far of a pause that begins now.
    pub fn beginning(&self) -> Pause {
        self.pause.as_ref().map(|(_, pause)| pause.clone()).unwrap_or_default()
    }

    /// Returns the pause that has ended, if one has.
    pub fn observe(
        &mut self,
        tid: Tid,
        clue: Clue,
        values: &[Value],
        stack: Option<&Rc<Stack>>,
    ) -> Option<Pause> {
        if self.cycles.len() + self.requested.len() + self.requesters.len() > MAX_REMEMBERED {
            (self.cycles, self.requested, self.requesters) = Default::default();
        }
        match (clue, &mut self.pause) {
            (Clue::Operation(position), _) => {
                self.pause = Some((tid, self.pause_for(text(values, position))))
            }
            (Clue::SystemGc, _) => self.last_system_gc = stack.cloned(),
            (Clue::Request(position), _) => {
                self.requesters.extend(stack.map(|stack| (text(values, position).into(), stack.clone())));
                if let Some(cause) = self.cycles.get(&tid) {
                    self.requested.insert(text(values, position).into(), cause.clone());
                }
            }
            (_, Some((runner, pause))) if *runner == tid => {
                pause.observe(clue, values, &self.causes);
                // One operation may pause for several collections in turn.
                let next = Pause { stack: pause.stack.clone(), ..Pause::default() };
                return (clue == Clue::End).then(|| std::mem::replace(pause, next));
            }
            (Clue::End, _) => return Some(Pause::default()),
            (Clue::Start, _) => self.cycles.extend(self.causes.name(values).map(|cause| (tid, cause))),
            _ => {}
        }
        None
    }

    fn pause_for(&self, operation: &str) -> Pause {
        // The steps of G1's and CMS's cycles have no cause of their own.
        let cycle_cause = match self.collector {
            "ZGC" | "Shenandoah" => self.requested.get(operation).cloned(),
            _ => Some("".into()),
        };
        let mut pause =
            Pause { cycle_cause, stack: self.requesters.get(operation).cloned(), ..Pause::default() };
        let operation = operation.replace(' ', "");
        if let Some((_, kind)) = OPERATIONS.iter().find(|(part, _)| operation.contains(part)) {
            pause.observe(Clue::Kind(kind), &[], &self.causes);
        }
        pause
    }

    /// Clues may have been lost.
    pub fn forget(&mut self) {
        (self.cycles, self.requested, self.requesters, self.last_system_gc, self.pause) = Default::default();
    }

    pub fn stack(&self, pause: &Pause) -> Rc<Stack> {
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

    pub fn fact(&self, pause: &Pause, fact: PauseFact) -> Value {
        Value::Text(match fact {
            PauseFact::Collector => self.collector.into(),
            PauseFact::Kind => pause.kind.filter(|_| pause.settled).unwrap_or(UNKNOWN).into(),
            PauseFact::Cause => {
                pause.cause.clone().filter(|_| pause.settled).unwrap_or_else(|| UNKNOWN.into())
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
