//! A tree of calls in which repeated siblings are one node, and whose size is bounded.
//!
//! A node comes after its parent, and holds totals. Own time is what its children leave, so it always sums to the top's.

use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::HashTable;
use observer_events::event::Method;
use observer_events::event::wait::WaitKind;
use rustc_hash::FxBuildHasher;

pub type NodeId = usize;

/// Past this many, a node's waits are told apart only by kind.
const MAX_WAITS: usize = 16;
/// A larger index is freed between trees, since emptying it takes as long as it is large.
const KEPT_CAPACITY: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub calls: u64,
    pub elapsed_ns: u64,
    pub cpu_ns: u64,
}

impl Cost {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.elapsed_ns = self.elapsed_ns.saturating_add(other.elapsed_ns);
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
    }

    /// For calls whose time is counted elsewhere.
    pub fn untimed(self) -> Self {
        Self { calls: self.calls, ..Self::default() }
    }

    /// It keeps its count of calls.
    pub fn less(self, inner: Self) -> Self {
        Self {
            elapsed_ns: self.elapsed_ns.saturating_sub(inner.elapsed_ns),
            cpu_ns: self.cpu_ns.saturating_sub(inner.cpu_ns),
            ..self
        }
    }
}

bitflags::bitflags! {
    /// What was unusual about any of a node's calls.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Marks: u16 {
        const OPEN = 1;
        const UNWOUND = 2;
        const LOST = 4;
        const BEGAN_EARLIER = 8;
        const CALLER_UNSEEN = 16;
        const RETURN_UNSEEN = 32;
        const CPU_UNKNOWN = 64;
        const WAITS_UNSEEN = 128;
        const UNHOOKED = 256;
    }
}

impl Marks {
    /// Those that mean something in a run with or without CPU times.
    pub fn relevant(self, has_cpu: bool) -> Self {
        if has_cpu { self } else { self - Self::CPU_UNKNOWN }
    }

    /// A word for programs, and a phrase for people.
    pub fn describe(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let all = [
            (Self::OPEN, "open", "still open"),
            (Self::UNWOUND, "unwound", "unwound"),
            (Self::LOST, "incomplete", "events lost"),
            (Self::BEGAN_EARLIER, "began_earlier", "began earlier; own time includes dropped calls"),
            (Self::CALLER_UNSEEN, "caller_unseen", "caller's entry lost"),
            (Self::RETURN_UNSEEN, "return_unseen", "ended while its thread was not selected"),
            (Self::CPU_UNKNOWN, "cpu_unknown", "CPU time known only up to its last event"),
            (Self::WAITS_UNSEEN, "waits_unseen", "some waits not traced, for the overhead budget"),
            (Self::UNHOOKED, "unhooked", "unhooked: later calls are not counted"),
        ];
        all.into_iter().filter(move |(mark, ..)| self.contains(*mark)).map(|(_, word, phrase)| (word, phrase))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub kind: WaitKind,
    /// A lock's class, or a collection's kind and cause.
    pub detail: Option<Rc<str>>,
    pub count: u64,
    pub elapsed_ns: u64,
}

impl Wait {
    /// Merges it with its like. None of `waits` changes its position.
    pub fn add_to(&self, waits: &mut Vec<Self>) {
        let find = |detail: &Option<Rc<str>>| {
            waits.iter().position(|known| known.kind == self.kind && known.detail == *detail)
        };
        let detail =
            if find(&self.detail).is_some() || waits.len() < MAX_WAITS { &self.detail } else { &None };
        match find(detail) {
            Some(at) => {
                waits[at].count = waits[at].count.saturating_add(self.count);
                waits[at].elapsed_ns = waits[at].elapsed_ns.saturating_add(self.elapsed_ns);
            }
            None => waits.push(Self { detail: detail.clone(), count: self.count.max(1), ..*self }),
        }
    }
}

/// What few nodes have.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub waits: Vec<Wait>,
    /// Calls beneath it that have no node. Their time counts as its own, and their waits as its waits.
    pub pruned: Cost,
    /// If it stands for a cycle: each method in that, and all its calls there.
    pub cycle: Vec<(Rc<Method>, u64)>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub parent: NodeId,
    pub method: Rc<Method>,
    pub cost: Cost,
    pub marks: Marks,
    pub details: Option<Box<Details>>,
}

impl Node {
    pub fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    pub fn waits(&self) -> &[Wait] {
        self.details.as_ref().map_or(&[], |details| &details.waits)
    }

    pub fn pruned(&self) -> Option<Cost> {
        self.details.as_ref().map(|details| details.pruned).filter(|pruned| pruned.calls > 0)
    }

    pub fn cycle(&self) -> &[(Rc<Method>, u64)] {
        self.details.as_ref().map_or(&[], |details| &details.cycle)
    }

    /// Takes on all of `other` but its cost.
    pub fn inherit(&mut self, other: &Self) {
        self.marks |= other.marks;
        if let Some(theirs) = &other.details {
            let ours = self.details_mut();
            ours.pruned.add(theirs.pruned);
            theirs.waits.iter().for_each(|wait| wait.add_to(&mut ours.waits));
        }
    }
}

pub struct Tree {
    pub nodes: Vec<Node>,
    index: HashTable<NodeId>,
    limit: usize,
}

fn hash(parent: NodeId, method: &Method) -> u64 {
    FxBuildHasher.hash_one((parent, method))
}

impl Tree {
    /// It stands above the outermost calls, and is no call itself.
    pub const TOP: NodeId = 0;

    pub fn new(limit: usize) -> Self {
        let mut tree = Self { nodes: Vec::new(), index: HashTable::new(), limit };
        tree.push(Self::TOP, &Method::new(["", "<all>", ""].map(Rc::from), true));
        tree
    }

    pub fn clear(&mut self) {
        self.nodes.truncate(1);
        self.index.clear();
        if self.nodes.capacity() > KEPT_CAPACITY {
            self.nodes.shrink_to_fit();
            self.index = HashTable::new();
        }
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() > self.limit
    }

    /// A node that [`Tree::child`] does not find. While only its descendants are added, they are all the later nodes.
    #[inline]
    pub fn push(&mut self, parent: NodeId, method: &Rc<Method>) -> NodeId {
        let (cost, marks) = Default::default();
        self.nodes.push(Node { parent, method: method.clone(), cost, marks, details: None });
        self.nodes.len() - 1
    }

    #[inline]
    fn find(&self, parent: NodeId, method: &Rc<Method>) -> Option<NodeId> {
        let is_it = |id: &NodeId| self.nodes[*id].parent == parent && self.nodes[*id].method == *method;
        self.index.find(hash(parent, method), is_it).copied()
    }

    fn enlist(&mut self, id: NodeId) {
        let hash_of = |id: &NodeId| hash(self.nodes[*id].parent, &self.nodes[*id].method);
        self.index.insert_unique(hash_of(&id), id, hash_of);
    }

    /// Finds it or adds it.
    #[inline]
    pub fn child(&mut self, parent: NodeId, method: &Rc<Method>) -> NodeId {
        self.find(parent, method).unwrap_or_else(|| {
            let id = self.push(parent, method);
            self.enlist(id);
            id
        })
    }

    /// Adds `node` to its namesake under `parent`.
    pub fn merge(&mut self, parent: NodeId, node: &Node) -> NodeId {
        let id = self.child(parent, &node.method);
        self.nodes[id].cost.add(node.cost);
        self.nodes[id].inherit(node);
        id
    }

    /// Merges a subtree in under `parent`. Its nodes had ids from `first` on.
    pub fn graft(&mut self, parent: NodeId, subtree: &[Node], first: NodeId) {
        let mut ids = Vec::with_capacity(subtree.len());
        for node in subtree {
            let parent = node.parent.checked_sub(first).map_or(parent, |inside| ids[inside]);
            ids.push(self.merge(parent, node));
        }
    }

    /// Merges a node from [`Tree::push`], and all beneath it, with any sibling of its name.
    pub fn rejoin(&mut self, id: NodeId) {
        let parent = self.nodes[id].parent;
        if self.find(parent, &self.nodes[id].method).is_none() {
            return self.enlist(id);
        }
        let subtree = self.nodes.split_off(id);
        for (node, id) in subtree.iter().zip(id..) {
            if let Ok(entry) = self.index.find_entry(hash(node.parent, &node.method), |known| *known == id) {
                entry.remove();
            }
        }
        self.graft(parent, &subtree, id);
    }

    /// Drops the lighter half of the nodes, but none of `open`, a path from the top. Gives each kept node's new id.
    pub fn prune(&mut self, open: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let mut weights: Vec<_> = self.nodes.iter().map(|node| node.cost.elapsed_ns).collect();
        open.chain([Self::TOP]).for_each(|id| weights[id] = u64::MAX);
        // Among equals the earlier stays, and a parent is earlier than its children.
        let mut ranks: Vec<_> = weights.iter().map(|weight| !weight).zip(0..).collect();
        let last_kept = *ranks.select_nth_unstable((self.limit / 2).min(weights.len() - 1)).1;
        let mut listed = vec![false; weights.len()];
        self.index.drain().for_each(|id| listed[id] = true);

        // For a dropped node, its nearest kept ancestor.
        let (mut homes, mut kept) = (Vec::<NodeId>::new(), Vec::<bool>::new());
        for (id, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            let (home, parent_kept) =
                homes.get(node.parent).map_or((0, true), |home| (*home, kept[node.parent]));
            kept.push(parent_kept && (!weights[id], id) <= last_kept);
            homes.push(if kept[id] { self.nodes.len() } else { home });
            if kept[id] {
                self.nodes.push(Node { parent: home, ..node });
                listed[id].then(|| self.enlist(homes[id]));
                continue;
            }
            // The time of what it had pruned itself is within its own.
            let calls = node.cost.calls.saturating_add(std::mem::take(&mut node.details_mut().pruned).calls);
            node.details_mut().pruned =
                Cost { calls, ..if parent_kept { node.cost } else { Cost::default() } };
            node.marks &= Marks::LOST;
            self.nodes[home].inherit(&node);
        }
        homes
    }
}
