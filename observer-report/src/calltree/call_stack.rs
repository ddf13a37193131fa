//! One Java thread's open calls, and the tree that they grow.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use observer_events::event::captured::{Captured, CapturedCall};
use observer_events::event::coverage::Family;
use observer_events::event::stack::Stack;
use observer_events::event::wait::{OffCpu, UnendedWait, WaitKind, Wakeup};
use observer_events::event::{Event, Method, Thread, ThreadCounters, Time};
use observer_events::stream::Patterns;
use rustc_hash::FxHashMap;

use super::completer::Completer;
use super::pauses::{self, Pauses, Totals};
use super::tree::{Flags, NodeId, Tree};
use super::waits::PendingWaits;
use crate::cost::Cost;
use crate::range::Interval;

/// Deeper calls are pruned. So are those past a quarter of the limit on nodes, since an open call cannot be pruned later.
const MAX_DEPTH: usize = 2048;
/// Deeper calls are not even counted.
const MAX_FRAMES: usize = 1 << 20;
/// A shorter time with no reading of the CPU clock gets no flag.
const NOTABLE_UNREAD_NS: u64 = 1_000_000;
/// An executor completes a future just after the task has returned. An older call is some other task.
const COMPLETES_WITHIN_NS: u64 = 20_000_000;

pub struct Options {
    /// If there are root patterns, only the methods that match begin trees.
    pub roots: Patterns,
    /// The limit on each thread's tree.
    pub max_nodes: usize,
    /// Each call has a tree of its own as it ends, which takes longer.
    pub tree_per_call: bool,
    pub finds_recursion: bool,
    /// A wait for a future gets the tree of the thread that completed it.
    pub finds_completers: bool,
}

impl Options {
    pub const DEFAULT_NODES: usize = 1 << 14;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            roots: Patterns::default(),
            max_nodes: Self::DEFAULT_NODES,
            tree_per_call: false,
            finds_recursion: false,
            finds_completers: false,
        }
    }
}

/// A listener is told of each call as it ends, and of the time between events, within the time range.
pub trait Listener {
    fn call(&mut self, call: &Call<'_>);

    fn self_time(&mut self, _time: &SelfTime<'_>) {}
}

impl<F: FnMut(&Call<'_>)> Listener for F {
    #[inline]
    fn call(&mut self, call: &Call<'_>) {
        self(call)
    }
}

/// The time between two events of a thread, which belongs to its innermost call.
pub struct SelfTime<'a> {
    pub thread: &'a Thread,
    /// The open calls come outermost first.
    pub calls: &'a [OpenCall],
    pub interval: Interval,
    pub cost: Cost,
}

/// A call, as it ends.
pub struct Call<'a> {
    pub thread: &'a Thread,
    pub method: &'a Rc<Method>,
    /// The two times are not clipped to the time range, as the costs are.
    pub began: Time,
    pub ended: Time,
    /// The number of calls around it in its tree.
    pub level: usize,
    pub cost: Cost,
    /// What the calls that it made cost.
    pub callees: Cost,
    pub flags: Flags,
    pub hits: u64,
    pub lost: u64,
    /// The call is inside a call of the same method. This is found only with [`Options::finds_recursion`].
    pub recursive: bool,
    pub tree: &'a Tree,
    /// At level 0, or with [`Options::tree_per_call`], this node and all later ones belong to this call alone.
    /// A call that is too deep has no node.
    pub node: Option<NodeId>,
    /// An outermost call may have the stack at its entry.
    pub stack: Option<&'a Stack>,
    /// A call that is still open may be in a wait.
    pub unended_wait: Option<&'a UnendedWait>,
}

pub struct OpenCall {
    pub method: Rc<Method>,
    /// The listener may keep a number here.
    pub memo: Cell<Option<u32>>,
    /// A call that is too deep for a node has that of its deepest caller with one.
    node: NodeId,
    /// The depth is the stream's, which may exceed the level in this tree.
    depth: u32,
    flags: Flags,
    began: Time,
    clock: Clock,
    lost: u64,
    callees: Cost,
    captured: Option<Rc<Captured>>,
}

/// A thread's running totals. They stand still outside the time range, which clips every call to it.
#[derive(Clone, Copy, Default)]
struct Clock {
    elapsed_ns: u64,
    cpu_ns: u64,
    hits: u64,
}

impl Clock {
    #[inline]
    fn since(self, earlier: Self) -> Cost {
        Cost {
            elapsed_ns: self.elapsed_ns.saturating_sub(earlier.elapsed_ns),
            cpu_ns: self.cpu_ns.saturating_sub(earlier.cpu_ns),
            ..Cost::default()
        }
    }
}

pub struct CallStack {
    /// The thread keeps the name that it had when its tree began.
    pub thread: Thread,
    tree: Tree,
    max_depth: usize,
    tree_per_call: bool,
    frames: Vec<OpenCall>,
    /// The number of open calls of each method.
    open: Option<FxHashMap<Rc<Method>, u32>>,
    stack: Option<Stack>,
    lost: u64,
    range: Interval,
    clock: Clock,
    /// The time and the counters are those of the thread's last event.
    pub time: Time,
    pub counters: ThreadCounters,
    pub waits: PendingWaits,
    /// The tree is under no root, and is kept only in case the thread completes a future.
    pub is_hidden: bool,
    keeps_last_tree: bool,
    /// The last finished tree, and when it began and ended.
    last_tree: Option<Box<(Tree, [Time; 2])>>,
    pub unended_wait: Option<UnendedWait>,
    pauses: (u64, Option<Totals>),
}

impl CallStack {
    pub fn new(thread: &Thread, options: &Options, range: Interval) -> Self {
        Self {
            thread: thread.clone(),
            tree: Tree::new(options.max_nodes),
            max_depth: MAX_DEPTH.min(options.max_nodes / 4),
            tree_per_call: options.tree_per_call,
            // There may be very many virtual threads, each in one call.
            frames: Vec::with_capacity(1),
            open: options.finds_recursion.then(FxHashMap::default),
            stack: None,
            lost: 0,
            range,
            clock: Clock::default(),
            time: Time::default(),
            counters: ThreadCounters::default(),
            waits: PendingWaits::default(),
            is_hidden: false,
            keeps_last_tree: options.finds_completers,
            last_tree: None,
            unended_wait: None,
            pauses: (0, None),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether the thread may have used CPU time unseen. Counters that have not grown may just not have been read:
    /// there is no reading of a thread that has gone, of a virtual one, or where a recording stops short.
    pub fn lacks_cpu_reading(&self, time: Time, counters: ThreadCounters) -> bool {
        let has_only_entry_reading = |frame: &OpenCall| {
            frame.flags.contains(Flags::BEGAN_EARLIER) && frame.clock.cpu_ns == self.clock.cpu_ns
        };
        self.waits.is_empty()
            && counters.cpu_ns == self.counters.cpu_ns
            && (time.running_ns.saturating_sub(self.time.running_ns) >= NOTABLE_UNREAD_NS
                || self.frames.last().is_some_and(has_only_entry_reading))
    }

    /// From JDK 24 a virtual thread unmounts to wait for a monitor, and no probe says when it gets it. If no mount
    /// has ended that wait, its length is unknown.
    #[inline]
    pub fn drop_unmeasured_lock_wait(&mut self) {
        let is_unknown = self.thread.virtual_id.is_some() && self.unended_wait.is_none();
        self.waits.probed.take_if(|wait| is_unknown && wait.kind == WaitKind::Lock);
    }

    pub fn off_cpu(&mut self, wait: &OffCpu) {
        self.waits.add(wait, self.range);
    }

    /// The calls with which this thread completed the future that another was waiting for.
    pub fn as_completer(&self, wakeup: &Wakeup) -> Option<Rc<Completer>> {
        let now_ns = wakeup.time.running_ns;
        let after =
            |began: Time| began.running_ns.wrapping_sub(now_ns.saturating_sub(wakeup.elapsed_ns)) as i64;
        let Some(root) = self.frames.first() else {
            let (tree, [began, ended]) = &**self.last_tree.as_ref()?;
            let is_recent =
                now_ns.saturating_sub(ended.running_ns) <= COMPLETES_WITHIN_NS && after(*ended) >= 0;
            return (is_recent && Completer::is_worth_copying(tree, wakeup.elapsed_ns))
                .then(|| Completer::new(tree, after(*began)));
        };
        let mut tree =
            Completer::is_worth_copying(&self.tree, wakeup.elapsed_ns).then(|| self.tree.clone())?;
        // The thread is on a CPU now, but its CPU time was last read at its last event.
        let clock = Clock {
            elapsed_ns: self.clock.elapsed_ns.saturating_add(now_ns.saturating_sub(self.time.running_ns)),
            ..self.clock
        };
        for frame in self.frames.iter().take(self.max_depth) {
            tree.nodes[frame.node].cost.add(Cost { count: 1, ..clock.since(frame.clock) });
            tree.nodes[frame.node].flags |= frame.flags | Flags::OPEN;
            if let at_entry @ Some(_) = frame.captured.as_ref() {
                let call = CapturedCall { at_entry, at_return: None };
                tree.nodes[frame.node].details_mut().add_captured(call, clock.since(frame.clock).elapsed_ns);
            }
        }
        let innermost = &mut tree.nodes[self.frames.last()?.node];
        innermost.flags.set(Flags::CPU_UNKNOWN, clock.since(self.clock).elapsed_ns >= NOTABLE_UNREAD_NS);
        self.waits.measured().iter().for_each(|wait| wait.add_to(&mut innermost.details_mut().waits));
        Some(Completer::new(&tree, after(root.began)))
    }

    /// Forgets the open calls.
    pub fn abandon(&mut self) {
        self.frames.clear();
        self.tree.clear();
        self.open.iter_mut().for_each(FxHashMap::clear);
        self.waits = PendingWaits::default();
    }

    /// Gives the innermost call the time and the waits since the last event.
    #[inline]
    pub fn advance(
        &mut self,
        time: Time,
        counters: ThreadCounters,
        pauses: &mut Pauses,
        listener: &mut impl Listener,
    ) {
        let clock = match self.range {
            Interval::ALL => {
                Clock { elapsed_ns: time.running_ns, cpu_ns: counters.cpu_ns, hits: counters.hits }
            }
            _ => self.clock_in_range(time, counters),
        };
        if !self.waits.is_empty() || !pauses.unchanged_since(self.pauses.0) {
            self.add_waits(time, clock.since(self.clock), pauses);
        }
        listener.self_time(&SelfTime {
            thread: &self.thread,
            calls: &self.frames[..self.frames.len().min(self.max_depth)],
            interval: Interval::new(
                self.time.unix_ns.max(self.range.start_ns),
                time.unix_ns.min(self.range.end_ns),
            ),
            cost: clock.since(self.clock),
        });
        (self.time, self.counters, self.clock) = (time, counters, clock);
    }

    #[cold]
    fn clock_in_range(&self, time: Time, counters: ThreadCounters) -> Clock {
        let interval = Interval::new(self.time.unix_ns, time.unix_ns);
        let add = |total: u64, now: u64, last: u64| {
            total.saturating_add(self.range.share(now.saturating_sub(last), interval))
        };
        Clock {
            elapsed_ns: add(self.clock.elapsed_ns, time.running_ns, self.time.running_ns),
            cpu_ns: add(self.clock.cpu_ns, counters.cpu_ns, self.counters.cpu_ns),
            hits: add(self.clock.hits, counters.hits, self.counters.hits),
        }
    }

    #[cold]
    fn add_waits(&mut self, time: Time, Cost { elapsed_ns, cpu_ns, .. }: Cost, pauses: &mut Pauses) {
        let now = (pauses.version, pauses.totals(self.thread.pid, time));
        let earlier = std::mem::replace(&mut self.pauses, now).1;
        let in_range = self.range.overlap(Interval::new(self.time.unix_ns, time.unix_ns));
        let (Some(frame), Some(_)) = (self.frames.last(), in_range) else {
            return self.waits = PendingWaits::default();
        };
        let node = &mut self.tree.nodes[frame.node];
        // A thread that is waiting anyway does not suffer a pause, and nor does one that computes in native code.
        let mut off_cpu_ns = self.waits.settle(
            elapsed_ns.saturating_sub(cpu_ns),
            self.range.contains(self.time.unix_ns),
            |wait| wait.add_to(&mut node.details_mut().waits),
        );
        for mut wait in
            pauses::between(&earlier.unwrap_or_default(), &self.pauses.1.clone().unwrap_or_default())
        {
            wait.elapsed_ns = wait.elapsed_ns.min(off_cpu_ns);
            off_cpu_ns -= wait.elapsed_ns;
            if wait.elapsed_ns > 0 {
                // A pause that was under way at the last event counts once for a call that had not seen it.
                let is_new =
                    node.waits().iter().all(|known| (known.kind, &known.detail) != (wait.kind, &wait.detail));
                wait.count = wait.count.max((is_new && self.range.contains(self.time.unix_ns)).into());
                wait.add_to(&mut node.details_mut().waits);
            }
        }
    }

    /// Opens a call that `began` at the last event, or earlier in a part of the recording that is gone.
    #[inline]
    pub fn enter(&mut self, event: &Event<'_>, method: &Rc<Method>, began: Time, flags: Flags) {
        if began.unix_ns >= self.range.end_ns {
            return;
        }
        let mut clock = self.clock;
        if began != self.time {
            let earlier_ns = self.time.running_ns.saturating_sub(began.running_ns);
            let earlier_ns = self.range.share(earlier_ns, Interval::new(began.unix_ns, self.time.unix_ns));
            clock.elapsed_ns = clock.elapsed_ns.saturating_sub(earlier_ns);
        }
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
            Some(caller) if self.tree_per_call => self.tree.push(caller.node, method),
            Some(caller) => self.tree.child(caller.node, method),
        };
        if let Some(open) = &mut self.open {
            *open.entry(method.clone()).or_default() += 1;
        }
        self.frames.push(OpenCall {
            method: method.clone(),
            node,
            depth: event.depth,
            flags,
            began,
            clock,
            memo: Cell::new(None),
            lost: self.lost,
            callees: Cost::default(),
            captured: event.captured.cloned(),
        });
    }

    pub fn lose(&mut self, events: u64) {
        self.lost = self.lost.wrapping_add(events);
        self.waits.probed = None;
        if let Some(frame) = self.frames.last_mut() {
            frame.flags |= Flags::LOST;
        }
    }

    /// Notes that wait probes were detached. A wait that is under way counts up to now.
    pub fn enter_gap(
        &mut self,
        time: Time,
        family: Family,
        pauses: &mut Pauses,
        listener: &mut impl Listener,
    ) {
        self.drop_unmeasured_lock_wait();
        if self.waits.probed.as_ref().is_some_and(|wait| wait.kind.family() == Some(family)) {
            self.advance(time, self.counters, pauses, listener);
        }
        if let Some(root) = self.frames.first_mut() {
            root.flags |= Flags::WAITS_UNSEEN;
        }
    }

    /// Ends the call that `event` returns from.
    #[inline]
    pub fn leave(&mut self, event: &Event<'_>, flags: Flags, listener: &mut impl Listener) {
        if let Some(frame) = self.frames.pop_if(|frame| frame.depth >= event.depth) {
            self.finish(&frame, flags, event.captured, event.thread, listener);
        }
    }

    /// Ends, as of its last event, each call at `depth` or deeper.
    #[inline]
    pub fn close(&mut self, depth: u32, flags: Flags, thread: &Thread, listener: &mut impl Listener) {
        while let Some(frame) = self.frames.pop_if(|frame| frame.depth >= depth) {
            self.finish(&frame, flags, None, thread, listener);
        }
    }

    #[inline]
    fn finish(
        &mut self,
        frame: &OpenCall,
        flags: Flags,
        at_return: Option<&Rc<Captured>>,
        thread: &Thread,
        listener: &mut impl Listener,
    ) {
        let (level, lost) = (self.frames.len(), self.lost.wrapping_sub(frame.lost));
        let mut flags =
            frame.flags | flags | if level == 0 && lost > 0 { Flags::LOST } else { Flags::empty() };
        let began_in_range = frame.began.unix_ns >= self.range.start_ns;
        flags.set(Flags::CLIPPED, !began_in_range || self.time.unix_ns > self.range.end_ns);
        let cost = Cost { count: began_in_range.into(), ..self.clock.since(frame.clock) };
        let (node, has_node) = (&mut self.tree.nodes[frame.node], level < self.max_depth);
        if has_node {
            node.cost.add(cost);
            node.flags |= flags;
            if let captured = (CapturedCall { at_entry: frame.captured.as_ref(), at_return })
                && !captured.is_empty()
            {
                node.details_mut().add_captured(captured, cost.elapsed_ns);
            }
        } else {
            node.details_mut().pruned.add(if level == self.max_depth { cost } else { cost.count_only() });
            node.flags |= flags & Flags::LOST;
        }
        let recursive = self.open.as_mut().is_some_and(|open| match open.entry(frame.method.clone()) {
            Entry::Occupied(mut count) if *count.get() > 1 => count.insert(count.get() - 1) > 0,
            Entry::Occupied(last) => last.remove() > 1,
            Entry::Vacant(_) => false,
        });
        if !began_in_range && self.time.unix_ns <= self.range.start_ns {
            // The call ended before the range, as its callees did, so its node is the last.
            if has_node {
                self.tree.split_off(frame.node);
            }
            return;
        }
        let call = Call {
            thread,
            method: &frame.method,
            began: frame.began,
            ended: self.time,
            level,
            cost,
            callees: frame.callees,
            flags,
            hits: self.clock.hits.saturating_sub(frame.clock.hits),
            lost,
            recursive,
            tree: &self.tree,
            node: has_node.then_some(frame.node),
            stack: self.stack.as_ref().filter(|_| level == 0),
            unended_wait: self.unended_wait.as_ref(),
        };
        if !self.is_hidden {
            listener.call(&call);
        }
        let Some(caller) = self.frames.last_mut() else {
            if self.keeps_last_tree {
                let last =
                    self.last_tree.get_or_insert_with(|| Box::new((self.tree.empty_like(), [self.time; 2])));
                std::mem::swap(&mut last.0, &mut self.tree);
                last.1 = [frame.began, self.time];
            }
            return self.tree.clear();
        };
        caller.callees.add(cost);
        if self.tree_per_call && has_node {
            self.tree.rejoin(frame.node);
        }
    }
}
