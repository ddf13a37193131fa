//! A tree of calls in which repeated siblings are one node, and whose size is bounded.
//!
//! A node comes after its parent, and holds totals. Self time is what its children leave, so it always sums to the top's.

use std::hash::BuildHasher;
use std::rc::Rc;

use hashbrown::HashTable;
use observer_events::event::Method;
use observer_events::event::captured::{CallValues, Captured, CapturedCall};
use observer_events::event::wait::WaitKind;
use rustc_hash::FxBuildHasher;

use super::completer::Completer;
use crate::cost::Cost;

pub type NodeId = usize;

/// Past this many, a node's waits are told apart only by kind.
const MAX_WAITS: usize = 16;
/// Past this many, the classes that a node has thrown are not told apart.
const MAX_THROWN: usize = 8;
const OTHER_EXCEPTIONS: &str = "<other exceptions>";
/// A larger index is freed between trees, since emptying it takes as long as it is large.
const KEPT_CAPACITY: usize = 512;

bitflags::bitflags! {
    /// What was unusual about any of a node's calls.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u16 {
        const OPEN = 1;
        const UNWOUND = 2;
        const LOST = 4;
        const BEGAN_EARLIER = 8;
        const CALLER_UNSEEN = 16;
        const RETURN_UNSEEN = 32;
        const CPU_UNKNOWN = 64;
        const WAITS_UNSEEN = 128;
        const UNHOOKED = 256;
        const CLIPPED = 512;
        const ONLY_WAIT = 1024;
    }
}

impl Flags {
    /// Drops the flag that means nothing in a run without CPU times.
    pub fn relevant(self, has_cpu: bool) -> Self {
        if has_cpu { self } else { self - Self::CPU_UNKNOWN }
    }

    /// Gives each flag's JSON field and its phrase in text.
    pub fn describe(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let all = [
            (Self::OPEN, "open", "still open"),
            (Self::UNWOUND, "unwound", "unwound"),
            (Self::LOST, "incomplete", "events lost"),
            (Self::BEGAN_EARLIER, "began_earlier", "began earlier; self time includes dropped calls"),
            (Self::CALLER_UNSEEN, "caller_unseen", "caller's entry lost"),
            (Self::RETURN_UNSEEN, "return_unseen", "ended while its thread was not selected"),
            (Self::CPU_UNKNOWN, "cpu_unknown", "CPU time known only up to its last event"),
            (Self::WAITS_UNSEEN, "waits_unseen", "some waits not traced, for the overhead budget"),
            (Self::UNHOOKED, "unhooked", "unhooked: later calls are not counted"),
            (Self::CLIPPED, "clipped", "partly outside the time range"),
            (Self::ONLY_WAIT, "only_wait", "its entry was not traced; only this wait is known"),
        ];
        all.into_iter().filter(move |(flag, ..)| self.contains(*flag)).map(|(_, word, phrase)| (word, phrase))
    }
}

#[derive(Clone, Debug)]
pub struct Wait {
    pub kind: WaitKind,
    /// A lock's or a blocker's class, a peer, a path, or a collection's kind and cause.
    pub detail: Option<Rc<str>>,
    pub count: u64,
    pub elapsed_ns: u64,
    /// The other threads in the longest of these waits that involved any.
    pub others: Option<Rc<OtherThreads>>,
}

/// The threads that one wait depended on.
#[derive(Clone, Debug, Default)]
pub struct OtherThreads {
    pub waited_ns: u64,
    pub owner: Option<Rc<str>>,
    pub woken_by: Option<Rc<str>>,
    pub completer: Option<Rc<Completer>>,
}

impl Wait {
    /// Makes one wait, which has no length yet.
    pub fn new(kind: WaitKind, detail: Option<Rc<str>>) -> Self {
        Self { kind, detail, count: 1, elapsed_ns: 0, others: None }
    }

    /// Adds this wait to the entry of its kind and detail. No entry changes its position.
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
                let length = |wait: &Self| wait.others.as_ref().map(|others| others.waited_ns);
                if length(self) > length(&waits[at]) {
                    waits[at].others.clone_from(&self.others);
                }
            }
            None => waits.push(Self { detail: detail.clone(), ..self.clone() }),
        }
    }
}

/// A call whose values were captured.
#[derive(Clone, Debug)]
pub struct Slowest {
    pub elapsed_ns: u64,
    at_entry: Option<Rc<Captured>>,
    at_return: Option<Rc<Captured>>,
}

impl Slowest {
    pub fn values(&self) -> CallValues {
        CapturedCall { at_entry: self.at_entry.as_ref(), at_return: self.at_return.as_ref() }.decode()
    }
}

/// These fields are boxed, since few nodes have any.
#[derive(Clone, Debug, Default)]
pub struct Details {
    pub waits: Vec<Wait>,
    /// The callees that have no node. Their time counts as this node's self time, and their waits as its waits.
    pub pruned: Cost,
    /// A node that stands for a cycle has each of the cycle's methods, with its number of calls.
    pub cycle: Vec<(Rc<Method>, u64)>,
    /// Each class of exception that ended a call, with its number of calls.
    pub thrown: Vec<(Rc<str>, u64)>,
    pub slowest: Option<Slowest>,
}

impl Details {
    fn add_thrown(&mut self, class: &Rc<str>, count: u64) {
        let has_row = self.thrown.len() < MAX_THROWN || self.thrown.iter().any(|(known, _)| known == class);
        let class = if has_row { class.clone() } else { OTHER_EXCEPTIONS.into() };
        match self.thrown.iter_mut().find(|(known, _)| *known == class) {
            Some((_, total)) => *total = total.saturating_add(count),
            None => self.thrown.push((class, count)),
        }
    }

    fn keep_if_slowest(&mut self, call: Slowest) {
        if self.slowest.as_ref().is_none_or(|slowest| call.elapsed_ns > slowest.elapsed_ns) {
            self.slowest = Some(call);
        }
    }

    #[cold]
    pub fn add_captured(&mut self, CapturedCall { at_entry, at_return }: CapturedCall<'_>, elapsed_ns: u64) {
        if let Some(class) = at_return.and_then(|captured| captured.thrown_class()) {
            self.add_thrown(&class, 1);
        }
        if at_entry.is_some() || at_return.is_some_and(|captured| captured.has_values()) {
            self.keep_if_slowest(Slowest {
                elapsed_ns,
                at_entry: at_entry.cloned(),
                at_return: at_return.cloned(),
            });
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub parent: NodeId,
    pub method: Rc<Method>,
    pub cost: Cost,
    pub flags: Flags,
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
        self.details.as_ref().map(|details| details.pruned).filter(|pruned| !pruned.is_zero())
    }

    pub fn cycle(&self) -> &[(Rc<Method>, u64)] {
        self.details.as_ref().map_or(&[], |details| &details.cycle)
    }

    pub fn thrown(&self) -> &[(Rc<str>, u64)] {
        self.details.as_ref().map_or(&[], |details| &details.thrown)
    }

    pub fn slowest(&self) -> Option<&Slowest> {
        self.details.as_ref()?.slowest.as_ref()
    }

    /// Adds the flags, waits and pruned calls of `other`, and not its cost.
    pub fn inherit(&mut self, other: &Self) {
        self.flags |= other.flags;
        if let Some(theirs) = &other.details {
            let ours = self.details_mut();
            ours.pruned.add(theirs.pruned);
            for wait in &theirs.waits {
                wait.add_to(&mut ours.waits);
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Tree {
    pub nodes: Vec<Node>,
    index: HashTable<NodeId>,
    limit: usize,
}

thread_local! {
    /// All trees share the method of their top node, since each of very many virtual threads may have one.
    static ALL: Rc<Method> = Method::new(["", "<all>", ""].map(Rc::from), true);
}

fn hash(parent: NodeId, method: &Method) -> u64 {
    FxBuildHasher.hash_one((parent, method))
}

impl Tree {
    /// This node stands above the outermost calls, and is no call itself.
    pub const TOP: NodeId = 0;

    pub fn new(limit: usize) -> Self {
        let mut tree = Self { nodes: Vec::with_capacity(2), index: HashTable::new(), limit };
        ALL.with(|all| tree.push(Self::TOP, all));
        tree
    }

    pub fn empty_like(&self) -> Self {
        Self::new(self.limit)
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

    /// Adds a node that [`Tree::child`] does not find. While only its descendants are added, they are all the later nodes.
    #[inline]
    pub fn push(&mut self, parent: NodeId, method: &Rc<Method>) -> NodeId {
        let (cost, flags) = Default::default();
        self.nodes.push(Node { parent, method: method.clone(), cost, flags, details: None });
        self.nodes.len() - 1
    }

    #[inline]
    fn find(&self, parent: NodeId, method: &Rc<Method>) -> Option<NodeId> {
        let is_it = |id: &NodeId| self.nodes[*id].parent == parent && self.nodes[*id].method == *method;
        self.index.find(hash(parent, method), is_it).copied()
    }

    fn add_to_index(&mut self, id: NodeId) {
        let hash_of = |id: &NodeId| hash(self.nodes[*id].parent, &self.nodes[*id].method);
        self.index.insert_unique(hash_of(&id), id, hash_of);
    }

    /// Finds the child for `method`, or adds one.
    #[inline]
    pub fn child(&mut self, parent: NodeId, method: &Rc<Method>) -> NodeId {
        self.find(parent, method).unwrap_or_else(|| {
            let id = self.push(parent, method);
            self.add_to_index(id);
            id
        })
    }

    /// Adds `node` to the node of the same method under `parent`.
    pub fn merge(&mut self, parent: NodeId, node: &Node) -> NodeId {
        let id = self.child(parent, &node.method);
        self.nodes[id].cost.add(node.cost);
        self.nodes[id].inherit(node);
        if let Some(theirs) = &node.details {
            let ours = self.nodes[id].details_mut();
            theirs.thrown.iter().for_each(|(class, count)| ours.add_thrown(class, *count));
            theirs.slowest.iter().for_each(|call| ours.keep_if_slowest(call.clone()));
        }
        id
    }

    /// Merges a subtree in under `parent`. Its nodes had ids from `first` on.
    pub fn merge_subtree(&mut self, parent: NodeId, subtree: &[Node], first: NodeId) {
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
            return self.add_to_index(id);
        }
        let subtree = self.split_off(id);
        self.merge_subtree(parent, &subtree, id);
    }

    /// Copies the nodes from `first` on, under a new top, and prunes the copy to `limit`.
    pub fn pruned_copy(&self, first: NodeId, limit: usize) -> Self {
        let mut copy = Self::new(2 * limit);
        copy.nodes[Self::TOP].inherit(&self.nodes[Self::TOP]);
        copy.nodes[Self::TOP].cost = self.nodes[Self::TOP].cost;
        copy.merge_subtree(Self::TOP, &self.nodes[first..], first);
        if copy.nodes.len() > limit + 1 {
            copy.prune(std::iter::empty());
        }
        copy
    }

    /// Removes the nodes from `first` on, and returns them.
    pub fn split_off(&mut self, first: NodeId) -> Vec<Node> {
        let removed = self.nodes.split_off(first);
        for (node, id) in removed.iter().zip(first..) {
            if let Ok(entry) = self.index.find_entry(hash(node.parent, &node.method), |known| *known == id) {
                entry.remove();
            }
        }
        removed
    }

    /// Sums the waits of `top` and all later nodes, by [`WaitKind`].
    pub fn waited_ns(&self, top: NodeId) -> [u64; WaitKind::ALL.len()] {
        let mut sums = [0u64; WaitKind::ALL.len()];
        for wait in self.nodes[top..].iter().flat_map(Node::waits) {
            sums[wait.kind as usize] = sums[wait.kind as usize].saturating_add(wait.elapsed_ns);
        }
        sums
    }

    /// Drops the lighter half of the nodes, but none of `open`, a path from the top. Gives each kept node's new id.
    pub fn prune(&mut self, open: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let mut weights: Vec<_> = self.nodes.iter().map(|node| node.cost.elapsed_ns).collect();
        open.chain([Self::TOP]).for_each(|id| weights[id] = u64::MAX);
        // Among equals the earlier stays, and a parent is earlier than its children.
        let mut ranks: Vec<_> = weights.iter().map(|weight| !weight).zip(0..).collect();
        let last_kept = *ranks.select_nth_unstable((self.limit / 2).min(weights.len() - 1)).1;
        let mut is_indexed = vec![false; weights.len()];
        self.index.drain().for_each(|id| is_indexed[id] = true);

        // A dropped node gets the id of its nearest kept ancestor.
        let (mut new_ids, mut kept) = (Vec::<NodeId>::new(), Vec::<bool>::new());
        for (id, mut node) in std::mem::take(&mut self.nodes).into_iter().enumerate() {
            let (ancestor, parent_kept) =
                new_ids.get(node.parent).map_or((0, true), |ancestor| (*ancestor, kept[node.parent]));
            kept.push(parent_kept && (!weights[id], id) <= last_kept);
            new_ids.push(if kept[id] { self.nodes.len() } else { ancestor });
            if kept[id] {
                self.nodes.push(Node { parent: ancestor, ..node });
                if is_indexed[id] {
                    self.add_to_index(new_ids[id]);
                }
                continue;
            }
            // The time of the calls that were pruned beneath this node is already in the node's total.
            let count = node.cost.count.saturating_add(std::mem::take(&mut node.details_mut().pruned).count);
            node.details_mut().pruned =
                Cost { count, ..if parent_kept { node.cost } else { Cost::default() } };
            node.flags &= Flags::LOST;
            self.nodes[ancestor].inherit(&node);
        }
        new_ids
    }
}
