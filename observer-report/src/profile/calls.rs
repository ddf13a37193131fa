//! A recording of calls as a profile: each call's own time stands in for samples. The slowest trees are kept whole.

use std::rc::Rc;

use observer_events::event::Method;
use observer_events::event::sample::{Frame, Function, FunctionKind, FunctionName, Memo, ThreadRole};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::model::{Sample, Span, SpanKind, Work, title};
use super::tables::Tables;
use crate::calltree::{
    Aggregate, Builder, Call, Measure, NodeId, Options, Parts, Row, Tree, Unhooked, fold, heaviest_path,
    millis, rows,
};

/// A thread's calls that begin within one slice of time share their samples.
const SLICE_NS: u64 = 20_000_000;
const NOTABLE_NS: u64 = 1_000_000;
const KEPT_TREES: usize = 100;

pub struct Calls {
    pub builder: Builder,
    pub trees: Trees,
}

pub struct Trees {
    spots: FxHashMap<Rc<Method>, u32>,
    /// By thread: its slice, and the sample of each node in that.
    slices: FxHashMap<u32, (u64, FxHashMap<u32, usize>)>,
    all: Aggregate,
    /// Slowest first.
    slowest: Vec<(u64, Value)>,
    pub unhooked: Unhooked,
}

impl Calls {
    pub fn new(parts: Parts) -> Self {
        let (spots, slices, slowest, unhooked) = Default::default();
        let trees = Trees { spots, slices, all: Aggregate::new(Options::USUAL_NODES), slowest, unhooked };
        Self { builder: Builder::new(parts, Options::default()), trees }
    }
}

fn names(method: &Method) -> FunctionName {
    let kind = if method.class.is_empty() { FunctionKind::Unknown } else { FunctionKind::Java };
    FunctionName {
        kind,
        owner: method.class.clone(),
        name: method.name.clone(),
        signature: method.signature.clone(),
    }
}

/// As the page's `CallRow`.
fn page_rows(tree: &Tree, top: NodeId, unhooked: &Unhooked) -> Value {
    let all = rows(tree, top, true);
    let paths = [Measure::Elapsed, Measure::Cpu].map(|measure| heaviest_path(&all, measure));
    let row = |Row { node, level, own, .. }: &Row<'_>| {
        let waits =
            node.waits().iter().map(|wait| format!("{} {} ms", wait.kind.name(), millis(wait.elapsed_ns)));
        let cycle = node.cycle().iter().map(|(method, calls)| format!("cycle: {calls} × {}", method.name));
        let marks =
            (node.marks | unhooked.marks_of(&node.method)).describe().map(|(_, phrase)| phrase.to_owned());
        let pruned = node.pruned().map(|pruned| format!("{} calls pruned", pruned.calls));
        let on_path =
            paths.each_ref().map(|path| path.get(*level).is_some_and(|step| std::ptr::eq(step.node, *node)));
        json!({
            "level": level, "name": title(&names(&node.method)), "count": node.cost.calls,
            "times": [node.cost.elapsed_ns, own.elapsed_ns, node.cost.cpu_ns, own.cpu_ns],
            "notes": Vec::from_iter(waits.chain(cycle).chain(marks).chain(pruned)).join("; "), "onPath": on_path,
        })
    };
    all.iter().map(row).collect()
}

fn page_tree(tree: &Tree, top: NodeId, thread: Option<u32>, time_ns: u64, unhooked: &Unhooked) -> Value {
    let (folded, folded_top) = fold(tree, top);
    json!({ "thread": thread, "time": time_ns, "plain": page_rows(tree, top, unhooked), "folded": page_rows(&folded, folded_top, unhooked) })
}

impl Trees {
    pub fn add(&mut self, call: &Call<'_>, tables: &mut Tables) {
        let Some(top) = call.node.filter(|_| call.level == 0 && !tables.is_full()) else { return };
        self.all.add(call);
        let (thread, time_ns, elapsed_ns) = (
            tables.thread(call.thread, Some(ThreadRole::Java)),
            tables.since_start(call.began),
            call.cost.elapsed_ns,
        );
        let (slice, samples) = self.slices.entry(thread).or_default();
        if std::mem::replace(slice, time_ns / SLICE_NS) != *slice {
            *samples = FxHashMap::default();
        }
        let mut nodes = Vec::new();
        for Row { node, parent, own, .. } in rows(call.tree, top, false) {
            let spot = *self.spots.entry(node.method.clone()).or_insert_with(|| {
                let routine = Function {
                    names: names(&node.method),
                    file: None,
                    bytecode: None,
                    memo: Memo::default(),
                };
                tables.spot(&Frame::of(Rc::new(routine)))
            });
            let node = tables.node(nodes.get(parent).copied().unwrap_or(0), spot);
            nodes.push(node);
            let all = &mut tables.profile.samples;
            let position = *samples.entry(node).or_insert_with(|| {
                all.push(Sample { time_ns, elapsed_ns: 0, cpu_ns: 0, node, thread, work: Work::Traced });
                all.len() - 1
            });
            let sample = &mut all[position];
            (sample.elapsed_ns, sample.cpu_ns) =
                (sample.elapsed_ns.saturating_add(own.elapsed_ns), sample.cpu_ns.saturating_add(own.cpu_ns));
        }
        tables.profile.has_blocked = true;
        if elapsed_ns >= NOTABLE_NS {
            let (kind, label) = (SpanKind::Call, title(&names(call.method)));
            tables.span(kind, elapsed_ns, |_| Span {
                kind,
                thread,
                time_ns,
                duration_ns: elapsed_ns,
                label,
                stack: None,
                is_open: false,
            });
        }
        let rank = self.slowest.partition_point(|(slower, _)| *slower >= elapsed_ns);
        if rank < KEPT_TREES {
            self.slowest
                .insert(rank, (elapsed_ns, page_tree(call.tree, top, Some(thread), time_ns, &self.unhooked)));
            self.slowest.truncate(KEPT_TREES);
        }
    }

    /// All calls merged, and then the slowest.
    pub fn finish(self) -> Vec<Value> {
        [page_tree(&self.all.tree, Tree::TOP, None, 0, &self.unhooked)]
            .into_iter()
            .chain(self.slowest.into_iter().map(|(_, tree)| tree))
            .collect()
    }
}
