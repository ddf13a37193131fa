//! Adds samples and spans to a profile, and keeps each function, frame and thread in it once.

use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::HashTable;
use observer_events::event::sample::{self, Function, FunctionKind, FunctionName, ThreadRole};
use observer_events::event::stack::{FrameKind, StackEnd};
use observer_events::event::{self, Pid, Tid, Time};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::generated;
use super::model::{Frame, Node, Profile, Sample, Span, SpanKind, Thread, Version, Work};

pub const MAX_SAMPLES: usize = 1 << 23;
pub const MAX_NODES: usize = 1 << 24;
/// Of each kind. Later ones are only added up.
const MAX_SPANS: u64 = 100_000;
/// Of all threads, beyond the first of each. A name may hold a request's number.
const MAX_FURTHER_NAMES: usize = 10_000;
const FURTHER_NAMES: &str = "<further names>";

pub struct Tables {
    pub profile: Profile,
    functions: FxHashMap<FunctionName, u32>,
    versions: FxHashMap<(u32, Rc<str>, u64), u32>,
    spots: FxHashMap<Frame, u32>,
    nodes: HashTable<u32>,
    /// The position of each thread under its latest name, and whether that is only the kernel's.
    threads: FxHashMap<(Pid, Tid), (u32, bool)>,
    /// The position of each thread that has been renamed, under each of its names.
    renamed: FxHashMap<(Pid, Tid, Rc<str>), u32>,
    real_names: FxHashMap<FunctionName, u32>,
    /// The last stack's spots and nodes, outermost first.
    last: Vec<(u32, u32)>,
    kept_spans: [u64; SpanKind::ALL.len()],
}

impl Tables {
    pub fn new() -> Self {
        let (functions, versions, spots, nodes, threads, last, kept_spans) = Default::default();
        let mut tables = Self {
            profile: Profile::default(),
            functions,
            versions,
            spots,
            nodes,
            threads,
            renamed: FxHashMap::default(),
            real_names: FxHashMap::default(),
            last,
            kept_spans,
        };
        let spot = tables.spot(&sample::Frame::named(FunctionKind::Unknown, "<all>"));
        tables.profile.nodes.push(Node { parent: 0, spot });
        tables
    }

    /// Its position, and that of its real names if it is generated. Functions that differ only in those are one.
    fn function(&mut self, routine: &Rc<Function>) -> (u32, Option<u32>) {
        if let Some(memo) = routine.memo.get() {
            return (memo as u32, ((memo >> u32::BITS) as u32).checked_sub(1));
        }
        let Profile { functions, real_names, .. } = &mut self.profile;
        let stable = generated::stable_names(&routine.names);
        let real = stable.is_some().then(|| {
            *self.real_names.entry(routine.names.clone()).or_insert_with(|| {
                real_names.push(routine.names.clone());
                real_names.len() as u32 - 1
            })
        });
        let names = stable.unwrap_or_else(|| routine.names.clone());
        let position = *self.functions.entry(names).or_insert_with_key(|names| {
            functions.push(if real.is_none() {
                routine.clone()
            } else {
                let (file, bytecode) = (routine.file.clone(), routine.bytecode.clone());
                Rc::new(Function { names: names.clone(), file, bytecode, memo: Default::default() })
            });
            functions.len() as u32 - 1
        });
        routine.memo.set(Some(u64::from(position) | real.map_or(0, |real| u64::from(real) + 1) << u32::BITS));
        (position, real)
    }

    #[inline]
    pub fn spot(&mut self, spot: &sample::Frame) -> u32 {
        spot.memo.get().map_or_else(|| self.new_spot(spot), |position| position as u32)
    }

    #[cold]
    fn new_spot(&mut self, source: &sample::Frame) -> u32 {
        let (function, real_names) = self.function(&source.function);
        let version = source.code.as_ref().map(|(code, offset)| {
            let (versions, version) =
                (&mut self.profile.versions, || Version { function, code: code.clone() });
            let position =
                *self.versions.entry((function, code.label.clone(), code.address)).or_insert_with(|| {
                    versions.push(version());
                    versions.len() as u32 - 1
                });
            if versions[position as usize].code.listing.get().is_none() {
                versions[position as usize] = version();
            }
            (position, *offset)
        });
        // Functions of one name are one, with the first one's file.
        let (first, own) = (&self.profile.functions[function as usize], &source.function);
        let is_in_file = first.file == own.file;
        let bytes = |routine: &'_ Function| routine.bytecode.as_ref().map(|listing| listing.bytes.clone());
        let has_same_code = real_names.is_none() || bytes(first) == bytes(own);
        let spot = Frame {
            function,
            kind: source.kind,
            line: source.line.filter(|_| is_in_file),
            bytecode_index: source.bytecode_index.filter(|_| has_same_code),
            real_names,
            version,
        };
        let position = *self.spots.entry(spot).or_insert_with(|| {
            self.profile.spots.push(spot);
            self.profile.spots.len() as u32 - 1
        });
        source.memo.set(Some(position.into()));
        position
    }

    pub fn node(&mut self, parent: u32, spot: u32) -> u32 {
        let (nodes, node) = (&mut self.profile.nodes, Node { parent, spot });
        let hash = |known: &u32| FxBuildHasher.hash_one(nodes[*known as usize]);
        let entry =
            self.nodes.entry(FxBuildHasher.hash_one(node), |known| nodes[*known as usize] == node, hash);
        let position = *entry.or_insert(nodes.len() as u32).get();
        nodes.extend((position as usize == nodes.len()).then_some(node));
        position
    }

    /// A virtual thread counts as its carrier. A thread has a position for each name that it has had.
    pub fn thread(&mut self, thread: &event::Thread, role: Option<ThreadRole>) -> u32 {
        let (threads, pid, tid, name) = (&mut self.profile.threads, thread.pid, thread.tid, thread.name());
        let (position, has_kernel_name) = self.threads.entry((pid, tid)).or_insert_with(|| {
            threads.push(Thread { pid, tid, name: name.into(), role: ThreadRole::Vm });
            (threads.len() as u32 - 1, thread.java_name.is_none())
        });
        let last = &mut threads[*position as usize];
        if *last.name != *name && name != event::Thread::AFTER_MAIN {
            if *has_kernel_name {
                last.name = name.into();
            } else if let Some(name) = &thread.java_name {
                let role = last.role;
                self.renamed.insert((pid, tid, last.name.clone()), *position);
                let is_full = threads.len() >= MAX_FURTHER_NAMES + self.profile.thread_count;
                let is_new = !self.renamed.contains_key(&(pid, tid, name.clone()));
                let name = if is_full && is_new { FURTHER_NAMES.into() } else { name.clone() };
                *position = *self.renamed.entry((pid, tid, name)).or_insert_with_key(|(.., name)| {
                    threads.push(Thread { pid, tid, name: name.clone(), role });
                    threads.len() as u32 - 1
                });
            }
        }
        *has_kernel_name &= thread.java_name.is_none();
        let position = *position;
        self.profile.thread_count = self.threads.len();
        let known = &mut threads[position as usize];
        // The VM thread collects too, and is still the VM's.
        if let Some(role) = role.filter(|role| {
            *role != ThreadRole::Vm && known.role != ThreadRole::Java && thread.name() != "VM Thread"
        }) {
            known.role = role;
        }
        position
    }

    pub fn is_full(&mut self) -> bool {
        let is_full = self.profile.samples.len() >= MAX_SAMPLES || self.profile.nodes.len() >= MAX_NODES;
        self.profile.dropped_samples += u64::from(is_full);
        is_full
    }

    pub fn since_start(&self, time: Time) -> u64 {
        time.unix_ns.saturating_sub(self.profile.began_unix_ns)
    }

    pub fn count_span(&mut self, kind: SpanKind, duration_ns: u64) {
        let total = self.profile.span_totals[kind as usize].get_or_insert_default();
        total.count += 1;
        (total.duration_ns, total.longest_ns) =
            (total.duration_ns.saturating_add(duration_ns), total.longest_ns.max(duration_ns));
    }

    /// `make` is called unless there are too many.
    pub fn span(&mut self, kind: SpanKind, duration_ns: u64, make: impl FnOnce(&mut Self) -> Span) {
        self.count_span(kind, duration_ns);
        if self.kept_spans[kind as usize] < MAX_SPANS {
            self.kept_spans[kind as usize] += 1;
            let span = make(self);
            self.profile.spans.push(span);
        }
    }

    pub fn sample(&mut self, time: Time, thread: &event::Thread, sample: &sample::Sample) {
        if self.is_full() {
            return;
        }
        let root = match &sample.end {
            StackEnd::Complete => None,
            StackEnd::Cut => Some("<truncated stack>".into()),
            StackEnd::Continuation => Some("<virtual thread>".into()),
            StackEnd::Frozen => Some("<virtual thread, older frames frozen>".into()),
            StackEnd::Broken(reason) => Some(format!("<broken stack: {reason}>")),
        };
        let root = root.map(|name: String| sample::Frame::named(FunctionKind::Unknown, &name));
        let (mut node, mut depth) = (0, 0);
        for spot in root.iter().chain(sample.frames.iter().rev()) {
            let spot = self.spot(spot);
            if self.last.get(depth).is_none_or(|(last, _)| *last != spot) {
                let new = self.node(node, spot);
                self.last.truncate(depth);
                self.last.push((spot, new));
            }
            (node, depth) = (self.last[depth].1, depth + 1);
        }
        // A blocked sample stands for the time since the look before it.
        let time = if sample.is_blocked { time.earlier_by(sample.weight_ns) } else { time };
        let (time_ns, thread, profile) =
            (self.since_start(time), self.thread(thread, Some(sample.role)), &mut self.profile);
        let cpu_ns = if sample.is_blocked { 0 } else { sample.weight_ns };
        profile.samples.push(Sample {
            time_ns,
            elapsed_ns: sample.weight_ns,
            cpu_ns,
            node,
            thread,
            work: work_of(sample),
        });
        profile.has_blocked |= sample.is_blocked;
        if sample.role == ThreadRole::Java && !sample.is_blocked {
            profile.java_samples += 1;
            profile.cut_samples += u64::from(matches!(sample.end, StackEnd::Cut | StackEnd::Frozen));
            profile.broken_samples += u64::from(matches!(sample.end, StackEnd::Broken(_)));
        }
    }
}

fn work_of(sample: &sample::Sample) -> Work {
    // What libc does, it does for its caller.
    let mut spots = sample.frames.iter().map(|spot| (spot.function.names.kind, spot.kind));
    let is_in_libc = matches!(spots.clone().next(), Some((FunctionKind::System, _)));
    match (sample.role, spots.find(|(kind, _)| *kind != FunctionKind::System)) {
        _ if sample.is_blocked => Work::Blocked,
        (ThreadRole::Collector, _) => Work::Collector,
        (ThreadRole::Compiler, _) => Work::Compiler,
        (_, Some((FunctionKind::Kernel, _))) => Work::Kernel,
        (ThreadRole::Vm, _) | (_, Some((FunctionKind::Vm, _))) => Work::Vm,
        _ if is_in_libc => Work::Native,
        (_, Some((FunctionKind::Interpreter, _) | (_, FrameKind::Interpreted))) => Work::Interpreted,
        (_, Some((FunctionKind::Java | FunctionKind::Hidden | FunctionKind::Stub, _))) => Work::Compiled,
        _ => Work::Native,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_not_charged_to_the_file_of_a_namesake() {
        let mut tables = Tables::new();
        let lines = [("a.c", 10), ("b.c", 20), ("a.c", 30)].map(|(file, line)| {
            let routine =
                Function::new(FunctionKind::Native, &"libapp.so".into(), "helper", Some(file.into()));
            let position = tables.spot(&sample::Frame { line: Some(line), ..sample::Frame::of(routine) });
            tables.profile.spots[position as usize].line
        });
        assert_eq!(lines, [Some(10), None, Some(30)]);
    }

    #[test]
    fn samples_and_spans_past_their_limits_are_counted_and_not_kept() {
        let (mut tables, thread) = (Tables::new(), observer_events::stream::simulation::thread(0));
        let sample = sample::Sample {
            role: ThreadRole::Java,
            weight_ns: 1,
            is_blocked: false,
            frames: vec![],
            end: StackEnd::Complete,
        };
        (0..8_388_610).for_each(|_| tables.sample(Time::default(), &thread, &sample));
        assert_eq!((tables.profile.samples.len(), tables.profile.dropped_samples), (8_388_608, 2));

        let kind = SpanKind::Lock;
        let span = |_: &mut Tables| Span {
            kind,
            thread: 0,
            time_ns: 0,
            duration_ns: 3,
            label: "".into(),
            stack: None,
            is_open: false,
        };
        (0..100_002).for_each(|_| tables.span(kind, 3, span));
        let total = tables.profile.span_totals[kind as usize].unwrap();
        assert_eq!((tables.profile.spans.len(), total.count, total.duration_ns), (100_000, 100_002, 300_006));
    }
}
