//! Follows every thread's calls, and hands on each as it ends.

use std::rc::Rc;

use observer_events::event::coverage::{Change, Coverage, Family};
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{
    ByThread, Event, Loss, Method, Origin, Pid, Rewriting, Thread, ThreadCounters, Tid, Time,
};
use observer_events::notice;
use observer_events::stream::Patterns;
use rustc_hash::FxHashMap;

use super::parts::{Part, Parts};
use super::pauses::Pauses;
use super::strand::{Call, CallStack};
use super::tree::{Marks, Wait};

/// The most threads with a tree under way.
const MAX_STRANDS: usize = 1 << 18;
const REWRITING: &str = "jvmscope rewriting classes";
const MAX_VERDICTS: usize = 1 << 16;

pub struct Options {
    /// If there are any, only their calls begin trees.
    pub roots: Patterns,
    /// Of one thread's tree.
    pub max_nodes: usize,
    /// Each call has a tree of its own as it ends, which takes longer.
    pub apart: bool,
    pub finds_recursion: bool,
}

impl Options {
    pub const USUAL_NODES: usize = 1 << 14;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            roots: Patterns::default(),
            max_nodes: Self::USUAL_NODES,
            apart: false,
            finds_recursion: false,
        }
    }
}

pub struct Builder {
    parts: Parts,
    options: Options,
    strands: ByThread<CallStack>,
    pauses: Pauses,
    /// Whether each method is a root.
    verdicts: FxHashMap<Rc<Method>, bool>,
    overflowed: bool,
    /// The gaps under way in which waits go unseen.
    gaps: Vec<(Pid, Family)>,
    /// The JVMs that the agent has stopped.
    rewritten: Vec<Pid>,
}

impl Builder {
    pub fn new(parts: Parts, options: Options) -> Self {
        let (strands, pauses, verdicts) = Default::default();
        Self {
            parts,
            options,
            strands,
            pauses,
            verdicts,
            overflowed: false,
            gaps: Vec::new(),
            rewritten: Vec::new(),
        }
    }

    #[inline]
    pub fn event(&mut self, event: &Event<'_>, mut ended: impl FnMut(&Call<'_>)) {
        let Some((part, details)) = self.parts.of(event.probe).filter(|_| event.origin != Origin::Unmatched)
        else {
            return;
        };
        let (part, thread, now_ns) = (*part, event.thread, event.time.running_ns);
        match part {
            // It is the one that has been labelled already.
            Part::Begins(WaitKind::Safepoint) | Part::Ends(WaitKind::Safepoint)
                if self.rewritten.contains(&thread.pid) =>
            {
                return;
            }
            Part::Begins(kind @ (WaitKind::Gc | WaitKind::Safepoint)) => {
                return self.pauses.begin(thread.pid, thread.tid, wait(kind, details, event), now_ns);
            }
            Part::Ends(kind @ (WaitKind::Gc | WaitKind::Safepoint)) => {
                return self.pauses.end(thread.pid, kind, now_ns);
            }
            _ => {}
        }
        if let Some(strand) = self.strands.get_mut(thread).filter(|strand| !strand.is_idle()) {
            if part != Part::Ends(WaitKind::Lock) {
                strand.doubt_lock_wait();
            }
            strand.advance(event.time, event.counters, &mut self.pauses);
            // Deeper calls ended unseen, while `--thread` was hiding their thread.
            strand.close(
                event.depth.saturating_add(u32::from(part == Part::Return)),
                Marks::RETURN_UNSEEN,
                thread,
                &mut ended,
            );
            match (part, event.method) {
                (Part::Entry, Some(method)) if !strand.is_idle() => {
                    return strand.enter(event, method, marks(event));
                }
                (Part::Return, _) => strand.close(event.depth, marks(event), thread, &mut ended),
                (Part::Begins(kind), _) => strand.waiting = Some(wait(kind, details, event)),
                _ => {}
            }
            // Nothing says when a virtual thread has ended.
            if thread.virtual_id.is_some() && strand.is_idle() {
                self.strands.remove(thread);
            }
        }
        if let (Part::Entry, Some(method)) = (part, event.method)
            && self.is_root(method)
        {
            self.begin_tree(event, method);
        }
    }

    fn is_root(&mut self, method: &Rc<Method>) -> bool {
        if self.options.roots.is_empty() {
            return true;
        }
        self.verdicts.get(method).copied().unwrap_or_else(|| {
            if self.verdicts.len() == MAX_VERDICTS {
                self.verdicts.clear();
            }
            let verdict = self.options.roots.matches(method.class.as_bytes(), Some(method.name.as_bytes()));
            self.verdicts.insert(method.clone(), verdict);
            verdict
        })
    }

    fn begin_tree(&mut self, event: &Event<'_>, method: &Rc<Method>) {
        if self.strands.len() == MAX_STRANDS && self.strands.get_mut(event.thread).is_none() {
            if !std::mem::replace(&mut self.overflowed, true) {
                notice::warn(format_args!(
                    "over {MAX_STRANDS} threads are inside calls, so the trees of more are left out"
                ));
            }
            return;
        }
        let strand =
            self.strands.get_or_insert_with(event.thread, || CallStack::new(event.thread, &self.options));
        let mut marks = marks(event);
        marks.set(Marks::CALLER_UNSEEN, event.depth > 0 && self.options.roots.is_empty());
        marks.set(Marks::WAITS_UNSEEN, self.gaps.iter().any(|(pid, _)| *pid == event.thread.pid));
        strand.advance(event.time, event.counters, &mut self.pauses);
        strand.enter(event, method, marks);
    }

    pub fn loss(&mut self, loss: &Loss<'_>) {
        self.pauses.lose(loss.pid, loss.thread.map(|thread| thread.tid));
        let lose = |strand: &mut CallStack| strand.lose(loss.count);
        match loss.thread {
            Some(thread) => self.strands.get_mut(thread).into_iter().for_each(lose),
            None => self.strands.values_mut().filter(|strand| strand.thread.pid == loss.pid).for_each(lose),
        }
    }

    pub fn rewriting(&mut self, Rewriting { time, pid, is_stopped }: Rewriting) {
        self.rewritten.retain(|stopped| *stopped != pid);
        if !is_stopped {
            return self.pauses.end(pid, WaitKind::Safepoint, time.running_ns);
        }
        self.rewritten.push(pid);
        let wait =
            Wait { kind: WaitKind::Safepoint, detail: Some(REWRITING.into()), count: 1, elapsed_ns: 0 };
        self.pauses.begin(pid, Tid(pid.0), wait, time.running_ns);
    }

    pub fn coverage(&mut self, &Coverage { time, pid, family, change }: &Coverage) {
        self.gaps.retain(|gap| *gap != (pid, family));
        if change != Change::GapBegins || WaitKind::ALL.iter().all(|kind| kind.family() != family) {
            return;
        }
        self.gaps.push((pid, family));
        if family == Family::Pauses {
            self.pauses.lose(pid, None);
        }
        for strand in self.strands.values_mut().filter(|strand| strand.thread.pid == pid) {
            strand.enter_gap(time, family, &mut self.pauses);
        }
    }

    pub fn unended_wait(&mut self, thread: &Thread, wait: &UnendedWait) {
        if let Some(strand) = self.strands.get_mut(thread) {
            strand.unended_wait = Some(wait.clone());
        }
    }

    /// Ends the calls that the thread still has open.
    pub fn leave(
        &mut self,
        now: Time,
        thread: &Thread,
        counters: ThreadCounters,
        mut ended: impl FnMut(&Call<'_>),
    ) {
        if let Some(mut strand) = self.strands.remove(thread) {
            let mut marks = Marks::OPEN;
            strand.doubt_lock_wait();
            marks.set(Marks::CPU_UNKNOWN, strand.lacks_cpu_reading(now, counters));
            strand.advance(now, counters, &mut self.pauses);
            strand.close(0, marks, thread, &mut ended);
        }
    }

    /// The same for the remaining threads of one JVM, or of all: virtual ones, and those of a cut recording.
    pub fn leave_all(&mut self, now: Time, pid: Option<Pid>, mut ended: impl FnMut(&Call<'_>)) {
        let left = self.strands.values_mut().filter(|strand| pid.is_none_or(|pid| strand.thread.pid == pid));
        let mut left: Vec<_> =
            left.map(|strand| (strand.thread.clone(), strand.time, strand.counters)).collect();
        left.sort_by_key(|(thread, ..)| thread.identity());
        for (thread, last, counters) in left {
            // The run's own clock does not leave out the times when this JVM was paused.
            let running_ns = last.running_ns.saturating_add(now.unix_ns.saturating_sub(last.unix_ns));
            self.leave(
                Time { running_ns: running_ns.min(now.running_ns), ..now },
                &thread,
                counters,
                &mut ended,
            );
        }
        pid.into_iter().for_each(|pid| self.pauses.forget(pid));
    }
}

fn marks(event: &Event<'_>) -> Marks {
    match event.origin {
        Origin::Unwound => Marks::UNWOUND,
        Origin::Resumed => Marks::BEGAN_EARLIER,
        Origin::EntryLost => Marks::LOST,
        Origin::Fired | Origin::Unmatched => Marks::empty(),
    }
}

fn wait(kind: WaitKind, details: &[usize], event: &Event<'_>) -> Wait {
    let texts = details.iter().filter_map(|position| event.values.get(*position)?.text());
    let detail = texts.cloned().reduce(|first, second| format!("{first}, {second}").into());
    Wait { kind, detail, count: 1, elapsed_ns: 0 }
}
