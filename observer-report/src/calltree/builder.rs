//! Follows every thread's calls, and hands on each as it ends.

use std::collections::VecDeque;
use std::rc::Rc;

use observer_events::event::coverage::{Change, Coverage, Family};
use observer_events::event::wait::{WaitKind, Wakeup, is_future};
use observer_events::event::{
    ByThread, Event, Loss, Method, Origin, Pid, Rewriting, Thread, ThreadCounters, Tid, Time, Update,
};
use observer_events::notice;
use observer_events::probe::{Activity, Meaning};
use observer_events::stream::Patterns;
use rustc_hash::FxHashMap;

use super::call_stack::{CallStack, Listener, Options};
use super::pauses::Pauses;
use super::probes::Probes;
use super::tree::{Flags, Wait};
use crate::range::Interval;

/// The most threads with a tree under way.
const MAX_THREADS: usize = 1 << 18;
const REWRITING: &str = "jvmscope rewriting classes";
const MAX_CACHED_ROOTS: usize = 1 << 16;
/// This many virtual threads keep their last trees, in case they are about to complete futures.
const MAX_FINISHED_VIRTUAL: usize = 64;

pub struct Builder {
    probes: Probes,
    options: Options,
    stacks: ByThread<CallStack>,
    finished_virtual: VecDeque<CallStack>,
    pauses: Pauses,
    /// Whether each method is a root.
    is_root_cache: FxHashMap<Rc<Method>, bool>,
    overflowed: bool,
    /// The families of wait probes that the overhead budget has detached, in each JVM.
    gaps: Vec<(Pid, Family)>,
    /// The JVMs that the agent has stopped.
    rewritten: Vec<Pid>,
    /// When tracing stopped, for each JVM that runs on. The run ends later, once its classes have been restored.
    detached: FxHashMap<Pid, Time>,
}

impl Builder {
    pub fn new(probes: Probes, options: Options) -> Self {
        let (stacks, pauses, is_root_cache) = Default::default();
        Self {
            probes,
            options,
            stacks,
            finished_virtual: VecDeque::new(),
            pauses,
            is_root_cache,
            overflowed: false,
            gaps: Vec::new(),
            rewritten: Vec::new(),
            detached: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn event(&mut self, event: &Event<'_>, listener: &mut impl Listener) {
        let Some((meaning, details)) =
            self.probes.of(event.probe).filter(|_| event.origin != Origin::Unmatched)
        else {
            return;
        };
        let (meaning, thread, now) = (*meaning, event.thread, event.time);
        match meaning {
            // The agent's safepoint has been counted already, under its own label.
            Meaning::Begins(Activity::Wait(WaitKind::Safepoint))
            | Meaning::Ends(Activity::Wait(WaitKind::Safepoint))
                if self.rewritten.contains(&thread.pid) =>
            {
                return;
            }
            Meaning::Begins(Activity::Wait(kind @ (WaitKind::Gc | WaitKind::Safepoint))) => {
                return self.pauses.begin(thread.pid, thread.tid, wait(kind, details, event), now);
            }
            Meaning::Ends(Activity::Wait(kind @ (WaitKind::Gc | WaitKind::Safepoint))) => {
                return self.pauses.end(thread.pid, kind, now);
            }
            _ => {}
        }
        let entered = event.method.filter(|_| meaning == Meaning::MethodEntry);
        let begun = if let Meaning::Begins(Activity::Wait(kind)) = meaning {
            Some(wait(kind, details, event))
        } else {
            None
        };
        if !self.options.roots.is_empty()
            && self.stacks.get_mut(thread).is_some_and(|stack| stack.is_hidden)
            && entered.is_some_and(|method| self.is_root(method))
        {
            self.stacks.get_mut(thread).into_iter().for_each(CallStack::abandon);
        }
        if let Some(stack) = self.stacks.get_mut(thread).filter(|stack| !stack.is_idle()) {
            if meaning != Meaning::Ends(Activity::Wait(WaitKind::Lock)) {
                stack.drop_unmeasured_lock_wait();
            }
            let began = if meaning == Meaning::MethodEntry { entry_time(event) } else { now };
            let time = if event.origin == Origin::Resumed && began.unix_ns < stack.time.unix_ns {
                stack.time
            } else {
                began
            };
            stack.advance(time, event.counters, &mut self.pauses, listener);
            // Deeper calls ended unseen, while `--thread` was hiding their thread.
            stack.close(
                event.depth.saturating_add(u32::from(meaning == Meaning::MethodReturn)),
                Flags::RETURN_UNSEEN,
                thread,
                listener,
            );
            match (meaning, event.method) {
                (Meaning::MethodEntry, Some(method)) if !stack.is_idle() => {
                    return stack.enter(event, method, began, flags(event));
                }
                (Meaning::MethodReturn, _) => stack.leave(event, flags(event), listener),
                _ => stack.waits.probed = begun,
            }
            // Nothing says when a virtual thread has ended.
            if thread.virtual_id.is_some() && stack.is_idle() {
                self.finished_virtual.truncate(MAX_FINISHED_VIRTUAL);
                if let Some(stack) = self.stacks.remove(thread).filter(|_| self.options.finds_completers) {
                    self.finished_virtual.push_front(stack);
                }
            }
        }
        if let Some(method) = entered {
            let is_root = self.is_root(method);
            if is_root || self.options.finds_completers {
                self.begin_tree(event, method, !is_root, listener);
            }
        }
    }

    /// Whether the thread is inside a tree that the listener will get.
    pub fn has_tree(&mut self, thread: &Thread) -> bool {
        self.stacks.get_mut(thread).is_some_and(|stack| !stack.is_idle() && !stack.is_hidden)
    }

    pub fn roots(&self) -> &Patterns {
        &self.options.roots
    }

    fn wakeup(&mut self, thread: &Thread, wakeup: &Wakeup) {
        let Some(stack) = self.stacks.get_mut(thread) else { return };
        let class =
            wakeup.class.as_ref().or(stack.waits.probed.as_ref().and_then(|wait| wait.detail.as_ref()));
        let waker = (thread.pid, wakeup.waker_key);
        let completer =
            (self.options.finds_completers && class.is_some_and(|class| is_future(class))).then(|| {
                let finished = || self.finished_virtual.iter().find(|stack| stack.thread.identity() == waker);
                self.stacks.by_identity(waker).or_else(finished)?.as_completer(wakeup)
            });
        if let Some(stack) = self.stacks.get_mut(thread) {
            (stack.waits.others.woken_by, stack.waits.others.completer) =
                (Some(wakeup.waker.clone()), completer.flatten());
            stack.waits.woken_after_ns = wakeup.elapsed_ns;
        }
    }

    fn is_root(&mut self, method: &Rc<Method>) -> bool {
        if self.options.roots.is_empty() {
            return true;
        }
        self.is_root_cache.get(method).copied().unwrap_or_else(|| {
            if self.is_root_cache.len() == MAX_CACHED_ROOTS {
                self.is_root_cache.clear();
            }
            let is_root = method.matches(&self.options.roots);
            self.is_root_cache.insert(method.clone(), is_root);
            is_root
        })
    }

    fn begin_tree(
        &mut self,
        event: &Event<'_>,
        method: &Rc<Method>,
        is_hidden: bool,
        listener: &mut impl Listener,
    ) {
        if entry_time(event).unix_ns >= self.pauses.range.end_ns {
            return;
        }
        if self.stacks.len() == MAX_THREADS && self.stacks.get_mut(event.thread).is_none() {
            if !std::mem::replace(&mut self.overflowed, true) {
                notice::warn(format_args!(
                    "over {MAX_THREADS} threads are inside calls, so the trees of more are left out"
                ));
            }
            return;
        }
        let stack = self.stacks.get_or_insert_with(event.thread, || {
            CallStack::new(event.thread, &self.options, self.pauses.range)
        });
        stack.is_hidden = is_hidden;
        let mut flags = flags(event);
        flags.set(Flags::CALLER_UNSEEN, event.depth > 0 && self.options.roots.is_empty());
        flags.set(Flags::WAITS_UNSEEN, self.gaps.iter().any(|(pid, _)| *pid == event.thread.pid));
        stack.advance(entry_time(event), event.counters, &mut self.pauses, listener);
        stack.enter(event, method, entry_time(event), flags);
    }

    /// Clips all calls to `range`. It must be called before the first event.
    pub fn clip_to(&mut self, range: Interval) {
        self.pauses.range = range;
    }

    pub fn update(&mut self, update: Update<'_>, listener: &mut impl Listener) {
        match update {
            Update::Loss(loss) => self.loss(loss),
            Update::Coverage(coverage) => self.coverage(coverage, listener),
            Update::Rewriting(rewriting) => self.rewriting(rewriting),
            Update::UnendedWait(thread, wait) => {
                if let Some(stack) = self.stacks.get_mut(thread) {
                    stack.unended_wait = Some(wait.clone());
                }
            }
            Update::OffCpu(thread, wait) => {
                self.stacks.get_mut(thread).into_iter().for_each(|stack| stack.off_cpu(wait))
            }
            Update::Wakeup(thread, wakeup) => self.wakeup(thread, wakeup),
            Update::ThreadLeaving { now, thread, counters, exiting } => {
                self.detached.extend((!exiting).then_some((thread.pid, now)));
                self.leave(now, thread, counters, listener)
            }
            Update::JvmEnded(now, pid) => {
                self.leave_all(now, Some(pid), listener);
                self.pauses.forget(pid);
            }
            _ => {}
        }
    }

    /// Ends the calls that are still open.
    pub fn end(&mut self, now: Time, listener: &mut impl Listener) {
        self.leave_all(now, None, listener);
    }

    fn loss(&mut self, loss: &Loss<'_>) {
        self.pauses.lose(loss.pid, loss.thread.map(|thread| thread.tid));
        let Some(thread) = loss.thread else {
            for stack in self.stacks.values_mut().filter(|stack| stack.thread.pid == loss.pid) {
                stack.lose(loss.count);
            }
            return;
        };
        if let Some(stack) = self.stacks.get_mut(thread) {
            stack.lose(loss.count);
        }
    }

    fn rewriting(&mut self, Rewriting { time, pid, is_stopped }: Rewriting) {
        self.rewritten.retain(|stopped| *stopped != pid);
        if !is_stopped {
            return self.pauses.end(pid, WaitKind::Safepoint, time);
        }
        self.rewritten.push(pid);
        let wait = Wait::new(WaitKind::Safepoint, Some(REWRITING.into()));
        self.pauses.begin(pid, Tid(pid.0), wait, time);
    }

    fn coverage(&mut self, &Coverage { time, pid, family, change }: &Coverage, listener: &mut impl Listener) {
        self.gaps.retain(|gap| *gap != (pid, family));
        let hides_waits =
            family == Family::Scheduling || WaitKind::probed().any(|kind| kind.family() == Some(family));
        if change != Change::GapBegins || !hides_waits {
            return;
        }
        self.gaps.push((pid, family));
        if family == Family::Pauses {
            self.pauses.lose(pid, None);
        }
        for stack in self.stacks.values_mut().filter(|stack| stack.thread.pid == pid) {
            stack.enter_gap(time, family, &mut self.pauses, listener);
        }
    }

    /// Ends the calls that the thread still has open.
    fn leave(&mut self, now: Time, thread: &Thread, counters: ThreadCounters, listener: &mut impl Listener) {
        if let Some(mut stack) = self.stacks.remove(thread) {
            let mut flags = Flags::OPEN;
            stack.drop_unmeasured_lock_wait();
            flags.set(Flags::CPU_UNKNOWN, stack.lacks_cpu_reading(now, counters));
            stack.advance(now, counters, &mut self.pauses, listener);
            stack.close(0, flags, thread, listener);
        }
    }

    /// Ends the calls of the remaining threads of one JVM, or of all: virtual ones, and those of a cut recording.
    fn leave_all(&mut self, now: Time, pid: Option<Pid>, listener: &mut impl Listener) {
        let left = self.stacks.values_mut().filter(|stack| pid.is_none_or(|pid| stack.thread.pid == pid));
        let mut left: Vec<_> = left.map(|stack| (stack.thread.clone(), stack.time, stack.counters)).collect();
        left.sort_by_key(|(thread, ..)| thread.identity());
        for (thread, last, counters) in left {
            let now = self.detached.get(&thread.pid).copied().unwrap_or(now);
            // The run's own clock does not leave out the times when this JVM was paused.
            let running_ns = last.running_ns.saturating_add(now.unix_ns.saturating_sub(last.unix_ns));
            self.leave(
                Time { running_ns: running_ns.min(now.running_ns), ..now },
                &thread,
                counters,
                listener,
            );
        }
    }
}

/// An entry with a duration began that long ago.
#[inline]
fn entry_time(event: &Event<'_>) -> Time {
    event.time.earlier_by(event.duration_ns.unwrap_or(0))
}

fn flags(event: &Event<'_>) -> Flags {
    match event.origin {
        Origin::Unwound => Flags::UNWOUND,
        Origin::Resumed => Flags::BEGAN_EARLIER,
        Origin::EntryLost => Flags::LOST,
        Origin::Fired | Origin::Unmatched => Flags::empty(),
    }
}

fn wait(kind: WaitKind, details: &[usize], event: &Event<'_>) -> Wait {
    let texts = details
        .iter()
        .filter_map(|position| event.values.get(*position)?.text())
        .filter(|text| !text.is_empty());
    let detail = texts.cloned().reduce(|first, second| format!("{first}, {second}").into());
    Wait::new(kind, detail)
}
