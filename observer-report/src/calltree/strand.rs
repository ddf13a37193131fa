//! One Java thread's open calls, and the tree that they grow.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use observer_events::event::coverage::Family;
use observer_events::event::stack::Stack;
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Event, Method, Thread, ThreadCounters, Time};
use rustc_hash::FxHashMap;

use super::builder::Options;
use super::pauses::{self, Pauses, Totals};
use super::tree::{Cost, Marks, NodeId, Tree, Wait};

/// Deeper calls are pruned. So are those past a quarter of the limit on nodes, since open ones cannot be later.
const MAX_DEPTH: usize = 2048;
/// Deeper calls are not even counted.
const MAX_FRAMES: usize = 1 << 20;
/// A shorter time with no reading of the CPU clock gets no mark.
const NOTABLE_UNREAD_NS: u64 = 1_000_000;

/// A call, as it ends.
pub struct Call<'a> {
    pub thread: &'a Thread,
    pub method: &'a Rc<Method>,
    pub began: Time,
    /// The number of calls around it in its tree.
    pub level: usize,
    pub cost: Cost,
    /// That of the calls that it made.
    pub inner: Cost,
    pub marks: Marks,
    pub hits: u64,
    pub lost: u64,
    /// It is inside a call of the same method, if [`Options::finds_recursion`].
    pub recursive: bool,
    pub tree: &'a Tree,
    /// At level 0, or with [`Options::apart`], this and all later nodes are of this call alone. `None` if too deep.
    pub node: Option<NodeId>,
    /// At the entry of a call of level 0.
    pub stack: Option<&'a Stack>,
    /// Of a call that is still open.
    pub unended_wait: Option<&'a UnendedWait>,
}

struct Frame {
    method: Rc<Method>,
    /// Its own, or that of the deepest call around it that has one.
    node: NodeId,
    /// As the stream counts it.
    depth: u32,
    marks: Marks,
    began: Time,
    counters: ThreadCounters,
    lost: u64,
    inner: Cost,
}

pub struct CallStack {
    /// As it was when its tree began.
    pub thread: Thread,
    tree: Tree,
    max_depth: usize,
    apart: bool,
    frames: Vec<Frame>,
    /// How many of the frames each method has.
    open: Option<FxHashMap<Rc<Method>, u32>>,
    stack: Option<Stack>,
    lost: u64,
    /// At its last event.
    pub time: Time,
    pub counters: ThreadCounters,
    /// What that event began. Its next one ends it, since HotSpot leaves out some ends.
    pub waiting: Option<Wait>,
    pub unended_wait: Option<UnendedWait>,
    pauses: (u64, Option<Totals>),
}

impl CallStack {
    pub fn new(thread: &Thread, options: &Options) -> Self {
        Self {
            thread: thread.clone(),
            tree: Tree::new(options.max_nodes),
            max_depth: MAX_DEPTH.min(options.max_nodes / 4),
            apart: options.apart,
            frames: Vec::new(),
            open: options.finds_recursion.then(FxHashMap::default),
            stack: None,
            lost: 0,
            time: Time::default(),
            counters: ThreadCounters::default(),
            waiting: None,
            unended_wait: None,
            pauses: (0, None),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether it may have computed unseen. An `counters` that has not grown since its last event may be no new reading:
    /// there is none of a thread that has gone, of a virtual one, or where a recording stops short.
    pub fn lacks_cpu_reading(&self, time: Time, counters: ThreadCounters) -> bool {
        let is_only_restated = |frame: &Frame| {
            frame.marks.contains(Marks::BEGAN_EARLIER) && frame.counters.cpu_ns == counters.cpu_ns
        };
        self.waiting.is_none()
            && counters.cpu_ns == self.counters.cpu_ns
            && (time.running_ns.saturating_sub(self.time.running_ns) >= NOTABLE_UNREAD_NS
                || self.frames.last().is_some_and(is_only_restated))
    }

    /// From JDK 24 a virtual thread unmounts to wait for a monitor, and nothing says when it gets it.
    #[inline]
    pub fn doubt_lock_wait(&mut self) {
        let is_unknown = self.thread.virtual_id.is_some() && self.unended_wait.is_none();
        self.waiting.take_if(|wait| is_unknown && wait.kind == WaitKind::Lock);
    }

    /// Gives the innermost call the waits since the last event.
    #[inline]
    pub fn advance(&mut self, time: Time, counters: ThreadCounters, pauses: &mut Pauses) {
        if self.waiting.is_some() || !pauses.unchanged_since(self.pauses.0) {
            self.add_waits(time, counters, pauses);
        }
        (self.time, self.counters) = (time, counters);
    }

    #[cold]
    fn add_waits(&mut self, time: Time, counters: ThreadCounters, pauses: &mut Pauses) {
        let now = (pauses.version, pauses.totals(self.thread.pid, time.running_ns));
        let (earlier, waiting) = (std::mem::replace(&mut self.pauses, now).1, self.waiting.take());
        let Some(frame) = self.frames.last() else { return };
        let (node, elapsed_ns) =
            (&mut self.tree.nodes[frame.node], time.running_ns.saturating_sub(self.time.running_ns));
        // A thread that is waiting anyway does not suffer a pause, and nor does one that computes in native code.
        if let Some(wait) = waiting {
            return Wait { elapsed_ns, ..wait }.add_to(&mut node.details_mut().waits);
        }
        let mut off_cpu_ns = elapsed_ns.saturating_sub(counters.cpu_ns.saturating_sub(self.counters.cpu_ns));
        for mut wait in
            pauses::between(&earlier.unwrap_or_default(), &self.pauses.1.clone().unwrap_or_default())
        {
            wait.elapsed_ns = wait.elapsed_ns.min(off_cpu_ns);
            off_cpu_ns -= wait.elapsed_ns;
            if wait.elapsed_ns > 0 {
                wait.add_to(&mut node.details_mut().waits);
            }
        }
    }

    /// An entry with a duration began that long ago.
    #[inline]
    pub fn enter(&mut self, event: &Event<'_>, method: &Rc<Method>, marks: Marks) {
        if self.tree.is_full() {
            let ids = self.tree.prune(self.frames.iter().map(|frame| frame.node));
            self.frames.iter_mut().for_each(|frame| frame.node = ids[frame.node]);
        }
        let node = match self.frames.last() {
            None => {
                self.thread.clone_from(event.thread);
                self.stack = event.stack.cloned();
                self.tree.push(Tree::TOP, method)
            }
            Some(_) if self.frames.len() == MAX_FRAMES => return,
            Some(caller) if self.frames.len() >= self.max_depth => caller.node,
            Some(caller) if self.apart => self.tree.push(caller.node, method),
            Some(caller) => self.tree.child(caller.node, method),
        };
        if let Some(open) = &mut self.open {
            *open.entry(method.clone()).or_default() += 1;
        }
        self.frames.push(Frame {
            method: method.clone(),
            node,
            depth: event.depth,
            marks,
            began: event.time.earlier_by(event.duration_ns.unwrap_or(0)),
            counters: event.counters,
            lost: self.lost,
            inner: Cost::default(),
        });
    }

    pub fn lose(&mut self, events: u64) {
        self.lost = self.lost.wrapping_add(events);
        self.waiting = None;
        if let Some(frame) = self.frames.last_mut() {
            frame.marks |= Marks::LOST;
        }
    }

    /// Some of its waits may go unseen from here on. The one that it is in counts up to now.
    pub fn enter_gap(&mut self, time: Time, family: Family, pauses: &mut Pauses) {
        self.doubt_lock_wait();
        if self.waiting.as_ref().is_some_and(|wait| wait.kind.family() == family) {
            self.advance(time, self.counters, pauses);
        }
        if let Some(root) = self.frames.first_mut() {
            root.marks |= Marks::WAITS_UNSEEN;
        }
    }

    /// Ends, as of its last event, each call at `depth` or deeper.
    #[inline]
    pub fn close(&mut self, depth: u32, marks: Marks, thread: &Thread, ended: &mut impl FnMut(&Call<'_>)) {
        while let Some(frame) = self.frames.pop_if(|frame| frame.depth >= depth) {
            self.finish(&frame, marks, thread, ended);
        }
    }

    #[inline]
    fn finish(&mut self, frame: &Frame, marks: Marks, thread: &Thread, ended: &mut impl FnMut(&Call<'_>)) {
        let (level, lost) = (self.frames.len(), self.lost.wrapping_sub(frame.lost));
        let marks = frame.marks | marks | if level == 0 && lost > 0 { Marks::LOST } else { Marks::empty() };
        let cost = Cost {
            calls: 1,
            elapsed_ns: self.time.running_ns.saturating_sub(frame.began.running_ns),
            cpu_ns: self.counters.cpu_ns.saturating_sub(frame.counters.cpu_ns),
        };
        let (node, has_node) = (&mut self.tree.nodes[frame.node], level < self.max_depth);
        if has_node {
            node.cost.add(cost);
            node.marks |= marks;
        } else {
            node.details_mut().pruned.add(if level == self.max_depth { cost } else { cost.untimed() });
            node.marks |= marks & Marks::LOST;
        }
        let recursive = self.open.as_mut().is_some_and(|open| match open.entry(frame.method.clone()) {
            Entry::Occupied(mut count) if *count.get() > 1 => count.insert(count.get() - 1) > 0,
            Entry::Occupied(last) => last.remove() > 1,
            Entry::Vacant(_) => false,
        });
        ended(&Call {
            thread,
            method: &frame.method,
            began: frame.began,
            level,
            cost,
            inner: frame.inner,
            marks,
            hits: self.counters.hits.saturating_sub(frame.counters.hits),
            lost,
            recursive,
            tree: &self.tree,
            node: has_node.then_some(frame.node),
            stack: self.stack.as_ref().filter(|_| level == 0),
            unended_wait: self.unended_wait.as_ref(),
        });
        let Some(caller) = self.frames.last_mut() else { return self.tree.clear() };
        caller.inner.add(cost);
        if self.apart && has_node {
            self.tree.rejoin(frame.node);
        }
    }
}
