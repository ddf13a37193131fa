//! Finds the threads that are waiting for a lock, by polling each from outside.
//!
//! Probes miss a wait that began before the attach or in a gap, and a JVM under load deadlocks in just such a gap.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use observer_events::event::stack::Stack;
use observer_events::event::wait::{PolledWaits, UnendedWait, WaitKind, is_lock};
use observer_events::event::{Thread, Time};
use observer_events::stream::EventPipeline;
use rustc_hash::FxHashMap;

use super::stacks::Stacks;
use super::vm_reader::VmReader;
use crate::clock::monotonic_ns;
use crate::hotspot::SafepointState;
use crate::session::probes::{Probe, WaitEdge};
use crate::target::{Process, Task};

const SECOND_NS: u64 = 1_000_000_000;
/// Listing a process's threads reads two files for each.
const RELIST_NS: u64 = SECOND_NS;

/// The kinds of lock to look for.
#[derive(Clone, Copy, Default)]
pub struct LockKinds {
    monitors: bool,
    /// The locks of `java.util.concurrent`.
    parks: bool,
    /// Parks on pools, futures and the like, if they began before the attach.
    other_parks: bool,
}

impl LockKinds {
    /// A profile has no probes for parks, which would cost too much, but still looks for them.
    pub fn wanted_by(probes: &[Probe]) -> Self {
        let follows = |wanted| {
            probes
                .iter()
                .any(|probe| matches!(probe.wait_edge, Some(WaitEdge::Begin { kind, .. }) if kind == wanted))
        };
        let (monitors, other_parks) = (follows(WaitKind::Lock), follows(WaitKind::Park));
        Self { monitors, parks: other_parks || monitors && probes.iter().any(Probe::is_timer), other_parks }
    }
}

/// The waiters of one JVM. Threads are identified by their ids in its pid namespace.
#[derive(Default)]
pub struct LockWaiters {
    pub kinds: LockKinds,
    /// The current scan is the first of a JVM that was already running.
    pub is_at_attach: bool,
    /// These waits began before the attach, and have ended. A probe may yet say exactly when.
    ended: FxHashMap<u32, Waiter>,
    /// The threads that the current scan has yet to poll.
    queue: Vec<u32>,
    waiting: FxHashMap<u32, Waiter>,
    tasks: FxHashMap<u32, Task>,
    relist_at_ns: u64,
}

#[derive(Clone, PartialEq)]
enum Lock {
    Monitor {
        address: u64,
        owner: u64,
    },
    /// The class of the park blocker.
    Blocker(Rc<str>),
}

/// The result of polling a waiting thread once.
struct Observation {
    lock: Lock,
    /// How often the scheduler has run the thread.
    timeslices: u64,
    running_ns: u64,
}

struct Waiter {
    since_ns: u64,
    last: Observation,
    /// No probe saw it begin, so nothing else will report it once it has ended.
    is_from_attach: bool,
    /// These are read at the attach, or once a second poll has found the same wait.
    details: Option<Details>,
}

struct Details {
    thread: Thread,
    lock_class: Option<Rc<str>>,
    stack: Rc<Stack>,
}

impl Observation {
    /// A thread that has not run is in the same wait. Before JDK 24, one of a monitor's waiters wakes each second,
    /// and on a busy host it may be preempted before it waits again.
    fn continues(&self, last: &Self) -> bool {
        let woke = self.timeslices.saturating_sub(last.timeslices);
        let timeouts = 1 + self.running_ns.saturating_sub(last.running_ns) / SECOND_NS;
        woke == 0
            || self.lock == last.lock && matches!(self.lock, Lock::Monitor { .. }) && woke <= timeouts + 1
    }
}

impl Waiter {
    /// The wait's length is the time for which it was observed.
    fn into_wait(self, time: Time) -> Option<(Thread, UnendedWait)> {
        let Self { since_ns, last, details, .. } = self;
        let Details { thread, lock_class: class, stack } = details?;
        let kind = if matches!(last.lock, Lock::Monitor { .. }) { WaitKind::Lock } else { WaitKind::Park };
        let elapsed_ns = last.running_ns.saturating_sub(since_ns);
        Some((thread, UnendedWait { time, kind, class, elapsed_ns, stack: Some(stack) }))
    }

    fn report_ended(self, time: Time, pipeline: &mut EventPipeline) {
        if let Some((thread, longest)) = self.into_wait(time) {
            pipeline.polled_waits(&thread, &PolledWaits { count: 1, total_ns: longest.elapsed_ns, longest });
        }
    }
}

impl LockWaiters {
    /// A probe has seen the thread begin or end a wait. `is_unpaired_end` if it saw only the end.
    pub fn on_probe(
        &mut self,
        inner_tid: u32,
        is_unpaired_end: bool,
        time: Time,
        pipeline: &mut EventPipeline,
    ) {
        let waiter = self.waiting.remove(&inner_tid).filter(|waiter| waiter.is_from_attach);
        if let Some(mut waiter) = self.ended.remove(&inner_tid).or(waiter).filter(|_| is_unpaired_end) {
            waiter.last.running_ns = time.running_ns;
            waiter.report_ended(time, pipeline);
        }
    }

    pub fn is_following(&self) -> bool {
        !(self.waiting.is_empty() && self.queue.is_empty() && self.ended.is_empty())
    }

    pub fn report_ended(&mut self, time: Time, pipeline: &mut EventPipeline) {
        self.ended.drain().for_each(|(_, waiter)| waiter.report_ended(time, pipeline));
    }

    pub fn take(&mut self, inner_tid: u32, time: Time) -> Option<(Thread, UnendedWait)> {
        self.waiting.remove(&inner_tid)?.into_wait(time)
    }

    pub fn take_all(&mut self, time: Time) -> Vec<(Thread, UnendedWait)> {
        let mut ids = Vec::from_iter(self.waiting.keys().copied());
        ids.sort_unstable();
        ids.into_iter().filter_map(|id| self.take(id, time)).collect()
    }

    /// Continues the current scan, or begins the next. It polls at least one thread, and stops at `time_limit`.
    pub fn scan(
        &mut self,
        process: &Process,
        reader: &mut VmReader,
        stacks: &mut Stacks,
        time: Time,
        time_limit: Duration,
        pipeline: &mut EventPipeline,
    ) {
        let started = Instant::now();
        self.report_ended(time, pipeline);
        if !self.kinds.monitors && !self.kinds.parks {
            return;
        }
        // Reading the heap would have to wait for a garbage collection to end.
        if matches!(reader.vm.safepoint_state(), Some(SafepointState::InProgress { is_reached: true, .. })) {
            return;
        }
        if self.queue.is_empty() {
            // A waiter that has exited is not listed, and must be polled to be forgotten.
            let ids = reader.inner_tids(monotonic_ns()).chain(self.waiting.keys().copied());
            self.queue.extend(BTreeSet::from_iter(ids));
        }
        while let Some(id) = self.queue.pop() {
            let waiter = match (self.poll(id, process, reader, time), self.waiting.remove(&id)) {
                (Some(now), Some(known)) if now.continues(&known.last) => {
                    let details =
                        known.details.or_else(|| self.read_details(id, &now, process, reader, stacks));
                    Some(Waiter { last: now, details, ..known })
                }
                // A JVM's exit wakes every thread, and ends no wait.
                (_, Some(known)) if known.details.is_some() && process.is_exiting() => Some(known),
                (now, known) => {
                    self.ended.extend(known.filter(|known| known.is_from_attach).map(|known| (id, known)));
                    now.and_then(|now| {
                        let is_from_attach = self.is_at_attach;
                        let details = is_from_attach
                            .then(|| self.read_details(id, &now, process, reader, stacks))
                            .flatten();
                        let is_for_lock = !matches!(&now.lock, Lock::Blocker(class) if !is_lock(class));
                        (is_for_lock || details.as_ref().is_some_and(|details| !details.stack.is_idle()))
                            .then_some(Waiter {
                                since_ns: now.running_ns,
                                last: now,
                                is_from_attach,
                                details,
                            })
                    })
                }
            };
            if let Some(waiter) = waiter {
                self.waiting.insert(id, waiter);
            }
            if started.elapsed() >= time_limit {
                break;
            }
        }
        self.is_at_attach &= !self.queue.is_empty();
    }

    /// `None` if the thread is not waiting for a lock.
    fn poll(
        &mut self,
        inner_tid: u32,
        process: &Process,
        reader: &mut VmReader,
        time: Time,
    ) -> Option<Observation> {
        let java_thread = reader.java_thread(inner_tid, 0)?;
        let lock = match reader.vm.pending_monitor(java_thread) {
            Some((address, owner)) if self.kinds.monitors => Lock::Monitor { address, owner },
            None if self.kinds.parks && reader.vm.is_blocked(java_thread) => {
                let is_early = self.is_at_attach
                    || self.waiting.get(&inner_tid).is_some_and(|known| known.is_from_attach);
                Lock::Blocker(
                    reader
                        .blocker_class(inner_tid)
                        .filter(|class| is_lock(class) || self.kinds.other_parks && is_early)?,
                )
            }
            _ => return None,
        };
        Some(Observation {
            lock,
            timeslices: self.timeslices(inner_tid, process)?,
            running_ns: time.running_ns,
        })
    }

    /// `None` for a thread that has exited, and on a kernel that does not count timeslices.
    fn timeslices(&mut self, inner_tid: u32, process: &Process) -> Option<u64> {
        if !self.tasks.contains_key(&inner_tid) && self.relist_at_ns <= monotonic_ns() {
            self.tasks = Task::list(process).ok()?.map(|task| (task.thread.inner_tid, task)).collect();
            self.relist_at_ns = monotonic_ns() + RELIST_NS;
        }
        Some(self.tasks.get(&inner_tid)?.schedstat()?.timeslices).filter(|count| *count > 0)
    }

    /// `None` if the thread has run since it was `observed`.
    fn read_details(
        &mut self,
        inner_tid: u32,
        observed: &Observation,
        process: &Process,
        reader: &mut VmReader,
        stacks: &mut Stacks,
    ) -> Option<Details> {
        let status = process.proc.status().ok()?;
        let (java_thread, kernel) = (reader.java_thread(inner_tid, 0)?, &self.tasks.get(&inner_tid)?.thread);
        let (_, _, mounted) = reader.vm.thread_state(&stacks.layout()?, java_thread);
        let thread = Thread {
            pid: process.pid,
            tid: kernel.tid,
            uid: status.euid,
            gid: status.egid,
            virtual_id: Some(mounted).filter(|id| *id != 0 && reader.java_id(inner_tid) != Some(*id as i64)),
            java_name: reader.thread_name(inner_tid, 0),
            kernel_name: kernel.name.as_str().into(),
        };
        let lock_class = match &observed.lock {
            Lock::Monitor { address, .. } => reader.lock_class(*address, None),
            Lock::Blocker(class) => Some(class.clone()),
        };
        let stack = stacks.of_blocked_thread(&reader.vm, java_thread)?;
        (self.timeslices(inner_tid, process)? == observed.timeslices).then_some(Details {
            thread,
            lock_class,
            stack,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_monitors_waiter_may_wake_and_stay_in_the_same_wait() {
        let (monitor, blocker) = (Lock::Monitor { address: 8, owner: 1 }, Lock::Blocker("Sync".into()));
        let seen = |lock: &Lock, timeslices, seconds| Observation {
            lock: lock.clone(),
            timeslices,
            running_ns: seconds * SECOND_NS,
        };
        assert!(seen(&blocker, 10, 5).continues(&seen(&blocker, 10, 0)));
        assert!(!seen(&blocker, 11, 5).continues(&seen(&blocker, 10, 0)));
        assert!(seen(&monitor, 14, 2).continues(&seen(&monitor, 10, 0)));
        assert!(!seen(&monitor, 15, 2).continues(&seen(&monitor, 10, 0)));
        assert!(!seen(&Lock::Monitor { address: 8, owner: 2 }, 11, 2).continues(&seen(&monitor, 10, 0)));
    }
}
