//! Finds the threads that are waiting for a lock, by looking at each from outside.
//!
//! Probes miss a wait that began before the attach or in a gap, and a JVM under load deadlocks in just such a gap.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use observer_events::event::stack::Stack;
use observer_events::event::wait::{UnendedWait, WaitKind, is_lock};
use observer_events::event::{Thread, Time};
use rustc_hash::FxHashMap;

use super::jvm::{Jvm, Stage};
use crate::clock::monotonic_ns;
use crate::hotspot::SafepointState;
use crate::target::KernelThread;

const SECOND_NS: u64 = 1_000_000_000;
/// Listing a process's threads reads two files for each.
const RELIST_NS: u64 = SECOND_NS;

/// The kinds of lock to look for.
#[derive(Clone, Copy, Default)]
pub struct Sought {
    pub monitors: bool,
    /// Those of `java.util.concurrent`.
    pub parks: bool,
}

/// Of one JVM. Its threads go by their ids in its own pid namespace.
#[derive(Default)]
pub struct Waiters {
    pub sought: Sought,
    /// Those that this round has yet to look at.
    queue: Vec<u32>,
    waiting: FxHashMap<u32, Waiter>,
    kernel_threads: FxHashMap<u32, KernelThread>,
    relist_at_ns: u64,
}

#[derive(Clone, PartialEq)]
enum Lock {
    Monitor { address: u64, owner: u64 },
    Blocker(Rc<str>),
}

struct Look {
    lock: Lock,
    /// How often the scheduler has run the thread.
    timeslices: u64,
    running_ns: u64,
}

struct Waiter {
    since_ns: u64,
    last: Look,
    /// Once a second look has found the same wait.
    details: Option<(Thread, Option<Rc<str>>, Rc<Stack>)>,
}

impl Look {
    /// A thread that has not run is in the same wait. Before JDK 24, one of a monitor's waiters wakes each second.
    fn continues(&self, last: &Self) -> bool {
        let woke = self.timeslices.saturating_sub(last.timeslices);
        let timeouts = 1 + self.running_ns.saturating_sub(last.running_ns) / SECOND_NS;
        woke == 0 || self.lock == last.lock && matches!(self.lock, Lock::Monitor { .. }) && woke <= timeouts
    }
}

impl Waiters {
    /// For a thread that a probe has seen begin or end a wait.
    pub fn forget(&mut self, inner_tid: u32) {
        self.waiting.remove(&inner_tid);
    }

    /// Its length is the time for which it was seen to last.
    pub fn take(&mut self, inner_tid: u32, time: Time) -> Option<(Thread, UnendedWait)> {
        let Waiter { since_ns, last, details } = self.waiting.remove(&inner_tid)?;
        let (thread, class, stack) = details?;
        let kind = if matches!(last.lock, Lock::Monitor { .. }) { WaitKind::Lock } else { WaitKind::Park };
        let elapsed_ns = last.running_ns.saturating_sub(since_ns);
        Some((thread, UnendedWait { time, kind, class, elapsed_ns, stack: Some(stack) }))
    }

    pub fn take_all(&mut self, time: Time) -> Vec<(Thread, UnendedWait)> {
        let mut ids = Vec::from_iter(self.waiting.keys().copied());
        ids.sort_unstable();
        ids.into_iter().filter_map(|id| self.take(id, time)).collect()
    }
}

impl Jvm {
    /// Goes on with the round for at most `longest`, or begins the next.
    pub fn look_for_waiters(&mut self, time: Time, longest: Duration) -> Option<()> {
        let (started, Sought { monitors, parks }) = (Instant::now(), self.waiters.sought);
        let names = self.names.as_mut().filter(|_| self.stage == Stage::Traced && (monitors || parks))?;
        // Reading the heap would have to wait for a collection to end.
        if matches!(names.vm.safepoint_state(), Some(SafepointState::UnderWay { is_reached: true, .. })) {
            return None;
        }
        if self.waiters.queue.is_empty() {
            // One that has exited is not listed, and must be looked at to be forgotten.
            let ids = names.listed(monotonic_ns()).chain(self.waiters.waiting.keys().copied());
            self.waiters.queue.extend(BTreeSet::from_iter(ids));
        }
        let mut is_first = true;
        while let Some(id) =
            self.waiters.queue.pop_if(|_| std::mem::take(&mut is_first) || started.elapsed() < longest)
        {
            let (look, known) = (self.look_at(id, time), self.waiters.waiting.remove(&id));
            let waiter = match (look, known) {
                (Some(look), Some(known)) if look.continues(&known.last) => {
                    let details = known.details.or_else(|| self.describe_waiter(id, &look));
                    Waiter { since_ns: known.since_ns, last: look, details }
                }
                // A JVM's exit wakes every thread, and ends no wait.
                (_, Some(known)) if known.details.is_some() && self.process.is_exiting() => known,
                (Some(look), _) => Waiter { since_ns: look.running_ns, last: look, details: None },
                (None, _) => continue,
            };
            self.waiters.waiting.insert(id, waiter);
        }
        Some(())
    }

    fn look_at(&mut self, inner_tid: u32, time: Time) -> Option<Look> {
        let (names, Sought { monitors, parks }) = (self.names.as_mut()?, self.waiters.sought);
        let java_thread = names.java_thread(inner_tid, 0)?;
        let lock = match names.vm.pending_monitor(java_thread) {
            Some((address, owner)) => monitors.then_some(Lock::Monitor { address, owner })?,
            None if parks && names.vm.is_blocked(java_thread) => {
                Lock::Blocker(names.blocker_class(inner_tid).filter(|class| is_lock(class))?)
            }
            None => return None,
        };
        Some(Look { lock, timeslices: self.timeslices(inner_tid)?, running_ns: time.running_ns })
    }

    /// `None` for a thread that has gone, and on a kernel that does not count.
    fn timeslices(&mut self, inner_tid: u32) -> Option<u64> {
        let waiters = &mut self.waiters;
        if !waiters.kernel_threads.contains_key(&inner_tid) && waiters.relist_at_ns <= monotonic_ns() {
            let threads = self.process.threads().ok()?;
            waiters.kernel_threads = threads.map(|thread| (thread.inner_tid, thread)).collect();
            waiters.relist_at_ns = monotonic_ns() + RELIST_NS;
        }
        let listed_as = waiters.kernel_threads.get(&inner_tid)?.listed_as;
        let path = self.process.entry(&format!("task/{listed_as}/schedstat"));
        std::fs::read_to_string(path).ok()?.split_whitespace().nth(2)?.parse().ok().filter(|count| *count > 0)
    }

    /// `None` if the thread has run meanwhile.
    fn describe_waiter(
        &mut self,
        inner_tid: u32,
        look: &Look,
    ) -> Option<(Thread, Option<Rc<str>>, Rc<Stack>)> {
        let (names, status) = (self.names.as_mut()?, self.process.proc.status().ok()?);
        let (java_thread, kernel) =
            (names.java_thread(inner_tid, 0)?, self.waiters.kernel_threads.get(&inner_tid)?);
        let (_, _, mounted) = names.vm.thread_state(&self.layout?, java_thread);
        let thread = Thread {
            pid: self.process.pid,
            tid: kernel.tid,
            uid: status.euid,
            gid: status.egid,
            virtual_id: Some(mounted).filter(|id| *id != 0 && names.java_id(inner_tid) != Some(*id as i64)),
            java_name: names.read(inner_tid, 0),
            kernel_name: kernel.name.as_str().into(),
        };
        let class = match &look.lock {
            Lock::Monitor { address, .. } => names.lock_class(*address),
            Lock::Blocker(class) => Some(class.clone()),
        };
        let stack = self.blocked_stack(java_thread)?;
        (self.timeslices(inner_tid)? == look.timeslices).then_some((thread, class, stack))
    }
}
