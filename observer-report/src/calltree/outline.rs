//! A tree as the rows that are shown of it, each followed by its descendants.

use observer_events::event::stack::Stack;
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Pid, Start, Thread};

use super::strand::Call;
use super::tree::{Cost, Marks, Node, NodeId, Tree};
use super::unhooked::Unhooked;
use super::{cycles, json, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    Elapsed,
    Cpu,
}

impl Measure {
    pub fn of(self, cost: Cost) -> u64 {
        match self {
            Self::Elapsed => cost.elapsed_ns,
            Self::Cpu => cost.cpu_ns,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Elapsed => "elapsed",
            Self::Cpu => "cpu",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub node: &'a Node,
    pub level: usize,
    /// The position of its parent's row. The first row's is its own.
    pub parent: usize,
    pub own: Cost,
}

/// Of `top`, whose descendants are all the later nodes. Siblings come in the order of their first calls.
pub fn rows(tree: &Tree, top: NodeId, heaviest_first: bool) -> Vec<Row<'_>> {
    let nodes = &tree.nodes;
    let mut by_parent: Vec<_> = (top + 1..nodes.len()).collect();
    by_parent
        .sort_by_key(|id| (nodes[*id].parent, if heaviest_first { !nodes[*id].cost.elapsed_ns } else { 0 }));
    let (mut rows, mut pending) = (Vec::with_capacity(by_parent.len() + 1), vec![(top, 0, 0)]);
    while let Some((id, level, parent)) = pending.pop() {
        let before = |id: NodeId| by_parent.partition_point(|child| nodes[*child].parent < id);
        let children = &by_parent[before(id)..before(id + 1)];
        pending.extend(children.iter().rev().map(|child| (*child, level + 1, rows.len())));
        let own = children.iter().fold(nodes[id].cost, |own, child| own.less(nodes[*child].cost));
        rows.push(Row { node: &nodes[id], level, parent, own });
    }
    rows
}

/// The way from the top to a leaf whose own times have the greatest sum. It may pass by a heavier child.
pub fn heaviest_path<'a>(rows: &[Row<'a>], measure: Measure) -> Vec<Row<'a>> {
    let mut best = vec![None; rows.len()];
    for (position, row) in rows.iter().enumerate().skip(1).rev() {
        let weight = measure.of(row.own).saturating_add(best[position].map_or(0, |(weight, _)| weight));
        if best[row.parent].is_none_or(|(most, _)| weight >= most) {
            best[row.parent] = Some((weight, position));
        }
    }
    let positions = std::iter::successors(Some(0), |position| best[*position].map(|(_, next)| next));
    positions
        .map(|position| Row { parent: rows[position].level.saturating_sub(1), ..rows[position] })
        .collect()
}

/// What is said of a tree as a whole.
#[derive(Clone, Copy, Default)]
pub struct Heading<'a> {
    pub began_unix_ns: u64,
    /// Neither is known for trees merged from several.
    pub pid: Option<Pid>,
    pub thread: Option<&'a Thread>,
    /// How many were merged.
    pub trees: Option<u64>,
    pub hits: u64,
    pub lost: u64,
    pub stack: Option<&'a Stack>,
    pub unended_wait: Option<&'a UnendedWait>,
}

#[derive(Clone, Default)]
pub struct Style {
    pub start: Start,
    pub json: bool,
    pub fold_cycles: bool,
    pub path: Option<Measure>,
    pub unhooked: Unhooked,
}

pub struct Outline<'a> {
    pub style: &'a Style,
    pub heading: Heading<'a>,
    pub rows: Vec<Row<'a>>,
    /// In the whole tree, by [`WaitKind`].
    pub waited_ns: [u64; WaitKind::ALL.len()],
    pub tracing_ns: u64,
}

impl Style {
    pub fn marks_of(&self, node: &Node) -> Marks {
        node.marks.relevant(self.start.has_cpu) | self.unhooked.marks_of(&node.method)
    }

    pub fn print_call(&self, call: &Call<'_>, out: &mut Vec<u8>) {
        let heading = Heading {
            began_unix_ns: call.began.unix_ns,
            pid: Some(call.thread.pid),
            thread: Some(call.thread),
            trees: None,
            hits: call.hits,
            lost: call.lost,
            stack: call.stack,
            unended_wait: call.unended_wait,
        };
        if let Some(node) = call.node {
            return self.print(call.tree, node, heading, out);
        }
        let mut tree = Tree::new(1);
        let node = tree.push(Tree::TOP, call.method);
        (tree.nodes[node].cost, tree.nodes[node].marks) = (call.cost, call.marks);
        tree.nodes[node].details_mut().pruned = call.inner;
        self.print(&tree, node, heading, out);
    }

    pub fn print(&self, tree: &Tree, top: NodeId, heading: Heading<'_>, out: &mut Vec<u8>) {
        let folded = self.fold_cycles.then(|| cycles::fold(tree, top));
        let (tree, top) = folded.as_ref().map_or((tree, top), |(tree, top)| (tree, *top));
        let all = rows(tree, top, heading.trees.is_some());
        let outline = Outline {
            style: self,
            heading,
            waited_ns: tree.waited_ns(top),
            tracing_ns: heading.hits.saturating_mul(self.start.hit_ns).min(all[0].node.cost.elapsed_ns),
            rows: match self.path {
                Some(measure) => heaviest_path(&all, measure),
                None => all,
            },
        };
        if self.json { json::push(&outline, out) } else { text::push(&outline, out) }
    }
}

impl Tree {
    /// By [`WaitKind`], in `top` and all later nodes.
    pub fn waited_ns(&self, top: NodeId) -> [u64; WaitKind::ALL.len()] {
        let mut sums = [0u64; WaitKind::ALL.len()];
        for wait in self.nodes[top..].iter().flat_map(Node::waits) {
            sums[wait.kind as usize] = sums[wait.kind as usize].saturating_add(wait.elapsed_ns);
        }
        sums
    }
}
