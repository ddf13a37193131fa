//! The sink that builds a [`Profile`], and renders it at the end.

use std::hash::BuildHasher;
use std::rc::Rc;

use anyhow::Result;
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::calls::Calls;
use super::estimates::Windows;
use super::model::{Node, Profile, Sample, Span, SpanKind, Spot, Thread, Version, Work};
use super::{Request, render};
use crate::analysis::Parts;
use crate::event::coverage::Coverage;
use crate::event::facts::JvmInfo;
use crate::event::sample::{self, Kind, Names, Role, Routine};
use crate::event::stack::{End, FrameKind};
use crate::event::{self, Effort, Event, Flow, Loss, Pid, Rewriting, Sink, Start, Tid, Time, Unhooking};
use crate::notice;
use crate::probe::Alias;

const MAX_SAMPLES: usize = 1 << 23;
const MAX_NODES: usize = 1 << 24;
/// Of each kind. Later ones are only added up.
const MAX_SPANS: u64 = 100_000;
const MAX_JVMS: usize = 1000;

/// The probes that begin and end each kind of span, and the fields of its label.
pub const SPAN_PROBES: [([&str; 2], SpanKind, &[&str]); 4] = [
    (["hotspot.gc_begin", "hotspot.gc_end"], SpanKind::Pause, &["kind", "cause"]),
    (["hotspot.safepoint_begin", "hotspot.safepoint_end"], SpanKind::Safepoint, &[]),
    (
        ["hotspot.method_compile_begin", "hotspot.method_compile_end"],
        SpanKind::Compile,
        &["compiler", "class", "method"],
    ),
    (["hotspot.monitor_contended_enter", "hotspot.monitor_contended_entered"], SpanKind::Lock, &["class"]),
];

/// Adds to a profile, and keeps each thing in it once.
pub struct Tables {
    pub profile: Profile,
    functions: FxHashMap<Names, u32>,
    versions: FxHashMap<(u32, Rc<str>, u64), u32>,
    spots: FxHashMap<Spot, u32>,
    nodes: HashTable<u32>,
    threads: FxHashMap<(Pid, Tid), u32>,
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
            last,
            kept_spans,
        };
        let spot = tables.spot(&sample::Spot::named(Kind::Unknown, "<all>"));
        tables.profile.nodes.push(Node { parent: 0, spot });
        tables
    }

    fn function(&mut self, routine: &Rc<Routine>) -> u32 {
        let functions = &mut self.profile.functions;
        let position = routine.memo.get().map(|position| position as u32).unwrap_or_else(|| {
            *self.functions.entry(routine.names.clone()).or_insert_with(|| {
                functions.push(routine.clone());
                functions.len() as u32 - 1
            })
        });
        routine.memo.set(Some(position.into()));
        position
    }

    #[inline]
    pub fn spot(&mut self, spot: &sample::Spot) -> u32 {
        spot.memo.get().map_or_else(|| self.new_spot(spot), |position| position as u32)
    }

    #[cold]
    fn new_spot(&mut self, source: &sample::Spot) -> u32 {
        let function = self.function(&source.routine);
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
        let is_in_file = self.profile.functions[function as usize].file == source.routine.file;
        let spot = Spot {
            function,
            kind: source.kind,
            line: source.line.filter(|_| is_in_file),
            bytecode_index: source.bytecode_index,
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

    /// A virtual thread counts as its carrier.
    pub fn thread(&mut self, thread: &event::Thread, role: Option<Role>) -> u32 {
        let (threads, pid, tid) = (&mut self.profile.threads, thread.pid, thread.tid);
        let position = *self.threads.entry((pid, tid)).or_insert_with(|| {
            threads.push(Thread { pid, tid, name: thread.name().into(), role: Role::Vm });
            threads.len() as u32 - 1
        });
        let known = &mut threads[position as usize];
        if *known.name != *thread.name() && thread.name() != event::Thread::AFTER_MAIN {
            known.name = thread.name().into();
        }
        // The VM thread collects too, and is still the VM's.
        if let Some(role) =
            role.filter(|role| *role != Role::Vm && known.role != Role::Java && thread.name() != "VM Thread")
        {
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

    /// `make` is called unless there are too many.
    pub fn span(&mut self, kind: SpanKind, duration_ns: u64, make: impl FnOnce(&mut Self) -> Span) {
        let total = self.profile.span_totals[kind as usize].get_or_insert_default();
        total.count += 1;
        (total.duration_ns, total.longest_ns) =
            (total.duration_ns.saturating_add(duration_ns), total.longest_ns.max(duration_ns));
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
            End::Complete => None,
            End::Cut => Some("<truncated stack>".into()),
            End::Continuation => Some("<virtual thread>".into()),
            End::Frozen => Some("<virtual thread, older frames frozen>".into()),
            End::Broken(reason) => Some(format!("<broken stack: {reason}>")),
        };
        let root = root.map(|name: String| sample::Spot::named(Kind::Unknown, &name));
        let (mut node, mut depth) = (0, 0);
        for spot in root.iter().chain(sample.spots.iter().rev()) {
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
        if sample.role == Role::Java && !sample.is_blocked {
            profile.java_samples += 1;
            profile.cut_samples += u64::from(matches!(sample.end, End::Cut | End::Frozen));
            profile.broken_samples += u64::from(matches!(sample.end, End::Broken(_)));
        }
    }
}

fn work_of(sample: &sample::Sample) -> Work {
    // What libc does, it does for its caller.
    let mut spots = sample.spots.iter().map(|spot| (spot.routine.names.kind, spot.kind));
    let is_in_libc = matches!(spots.clone().next(), Some((Kind::System, _)));
    match (sample.role, spots.find(|(kind, _)| *kind != Kind::System)) {
        _ if sample.is_blocked => Work::Blocked,
        (Role::Collector, _) => Work::Collector,
        (Role::Compiler, _) => Work::Compiler,
        (_, Some((Kind::Kernel, _))) => Work::Kernel,
        (Role::Vm, _) | (_, Some((Kind::Vm, _))) => Work::Vm,
        _ if is_in_libc => Work::Native,
        (_, Some((Kind::Interpreter, _) | (_, FrameKind::Interpreted))) => Work::Interpreted,
        (_, Some((Kind::Java | Kind::Hidden | Kind::Stub, _))) => Work::Compiled,
        _ => Work::Native,
    }
}

pub struct Gatherer {
    tables: Tables,
    request: Request,
    /// By probe: the span that it ends, and the positions of its label's values.
    ends: Vec<Option<(SpanKind, Vec<usize>)>>,
    calls: Option<Calls>,
    windows: Windows,
}

impl Gatherer {
    /// `aliases` are by probe, and each has its fields as its values. `calls` are for a recording of calls.
    pub fn new(request: Request, aliases: &[&Alias], calls: Option<Parts>) -> Self {
        let end = |alias: &&Alias| {
            let (_, kind, fields) = SPAN_PROBES.into_iter().find(|([_, end], ..)| *end == alias.name)?;
            Some((
                kind,
                fields
                    .iter()
                    .filter_map(|name| alias.fields.iter().position(|field| field.name == *name))
                    .collect(),
            ))
        };
        Self {
            tables: Tables::new(),
            request,
            ends: aliases.iter().map(end).collect(),
            calls: calls.map(Calls::new),
            windows: Windows::default(),
        }
    }
}

impl Sink for Gatherer {
    fn begin(&mut self, start: Start, _: &mut Vec<u8>) -> Flow {
        self.tables.profile.began_unix_ns = start.time.unix_ns;
        Flow::Continue
    }

    fn reads_method_values(&self) -> bool {
        false
    }

    fn jvm_began(&mut self, info: &JvmInfo) {
        let profile = &mut self.tables.profile;
        profile.jvms.extend((profile.jvms.len() < MAX_JVMS).then(|| info.clone()));
        for ([_, end], kind, _) in SPAN_PROBES {
            if self.ends.iter().flatten().any(|(planned, _)| *planned == kind)
                && !info.silent_probes.iter().any(|silent| silent == end)
            {
                profile.span_totals[kind as usize].get_or_insert_default();
            }
        }
    }

    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        if let Some(sample) = event.sample {
            self.tables.sample(event.time, event.thread, sample);
        } else if let (Some(Some((kind, fields))), Some(duration_ns)) =
            (self.ends.get(event.probe.index()), event.duration_ns)
        {
            let words = Vec::from_iter(
                fields.iter().filter_map(|at| Some(event.values.get(*at)?.text()?.replace('/', "."))),
            );
            self.windows.add(event.thread.pid, *kind, event.time, duration_ns);
            self.tables.span(*kind, duration_ns, |tables| Span {
                kind: *kind,
                thread: tables.thread(event.thread, (*kind == SpanKind::Compile).then_some(Role::Compiler)),
                time_ns: tables.since_start(event.time.earlier_by(duration_ns)),
                duration_ns,
                label: match &words[..] {
                    [compiler, class, method] => format!("{compiler} {class}.{method}"),
                    words => words.join(", "),
                },
                stack: event.stack.filter(|stack| !stack.frames.is_empty()).map(|stack| stack.clone().into()),
            });
        }
        if let Some(Calls { builder, trees }) = &mut self.calls {
            builder.event(event, |call| trees.add(call, &mut self.tables));
        }
        Flow::Continue
    }

    fn loss(&mut self, loss: &Loss<'_>, _: &mut Vec<u8>) {
        self.tables.profile.lost = self.tables.profile.lost.saturating_add(loss.count);
        self.calls.iter_mut().for_each(|calls| calls.builder.loss(loss));
    }

    fn coverage(&mut self, coverage: &Coverage, _: &mut Vec<u8>) {
        self.windows.follow(coverage, &mut self.tables.profile);
        if let Some(calls) = &mut self.calls {
            calls.builder.coverage(coverage);
        }
    }

    fn unhooking(&mut self, unhooking: Unhooking<'_>, _: &mut Vec<u8>) {
        if let Some(calls) = &mut self.calls {
            calls.trees.unhooked.add(unhooking.method);
        }
    }

    fn rewriting(&mut self, rewriting: Rewriting) {
        if let Some(calls) = &mut self.calls {
            calls.builder.rewriting(rewriting);
        }
    }

    fn thread_leaving(
        &mut self,
        now: Time,
        thread: &event::Thread,
        effort: Effort,
        _: bool,
        _: &mut Vec<u8>,
    ) {
        if let Some(Calls { builder, trees }) = &mut self.calls {
            builder.leave(now, thread, effort, |call| trees.add(call, &mut self.tables));
        }
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> Result<()> {
        if let Some(Calls { mut builder, mut trees }) = self.calls.take() {
            builder.leave_all(now, None, |call| trees.add(call, &mut self.tables));
            self.tables.profile.call_trees = Some(trees.finish());
        }
        let length_ns = self.tables.since_start(now);
        let mut profile = std::mem::replace(&mut self.tables, Tables::new()).profile;
        profile.length_ns = length_ns;
        profile.samples.sort_by_key(|sample| sample.time_ns);
        profile.spans.sort_by_key(|span| span.time_ns);
        if profile.dropped_samples > 0 {
            notice::warn(format_args!(
                "a report holds {MAX_SAMPLES} samples with {MAX_NODES} frames among them, so the last {} are left out; choose fewer with --thread",
                profile.dropped_samples
            ));
        }
        profile.warnings = notice::first_warnings().clone();
        // The run has failed, and says why.
        if profile.jvms.is_empty() {
            return Ok(());
        }
        render(&profile, &self.request, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_not_charged_to_the_file_of_a_namesake() {
        let mut tables = Tables::new();
        let lines = [("a.c", 10), ("b.c", 20), ("a.c", 30)].map(|(file, line)| {
            let routine = Routine::new(Kind::Native, &"libapp.so".into(), "helper", Some(file.into()));
            let position = tables.spot(&sample::Spot { line: Some(line), ..sample::Spot::of(routine) });
            tables.profile.spots[position as usize].line
        });
        assert_eq!(lines, [Some(10), None, Some(30)]);
    }

    #[test]
    fn samples_and_spans_past_their_limits_are_counted_and_not_kept() {
        let (mut tables, thread) = (Tables::new(), crate::stream::simulation::thread(0));
        let sample = sample::Sample {
            role: Role::Java,
            weight_ns: 1,
            is_blocked: false,
            spots: vec![],
            end: End::Complete,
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
        };
        (0..100_002).for_each(|_| tables.span(kind, 3, span));
        let total = tables.profile.span_totals[kind as usize].unwrap();
        assert_eq!((tables.profile.spans.len(), total.count, total.duration_ns), (100_000, 100_002, 300_006));
    }
}
