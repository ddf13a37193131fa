//! Marks the threads that have not moved since the last dump. A busy thread is often in the same place twice, so
//! the mark needs proof that the wait is the same one.

use std::rc::Rc;

use observer_events::event::stack::Stack;
use rustc_hash::{FxHashMap, FxHashSet};

use super::model::{Dump, Status, ThreadDump};

/// Before JDK 24, one of a monitor's waiters wakes about once a second, and uses at most this much CPU time.
const WAKE_CPU_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct Movement {
    last_ns: u64,
    /// The key is the Java id.
    last: FxHashMap<i64, Trace>,
}

struct Trace {
    status: Status,
    stack: Rc<Stack>,
    inner_tid: Option<u32>,
    timeslices: u64,
    cpu_ns: Option<u64>,
    wait_id: Option<u64>,
    owner: Option<i64>,
    is_deadlocked: bool,
    unmoved_ns: u64,
}

impl Trace {
    fn of(thread: &ThreadDump, is_deadlocked: bool) -> Self {
        Self {
            status: thread.status,
            stack: thread.stack.clone(),
            inner_tid: thread.platform.as_ref().map(|platform| platform.inner_tid),
            timeslices: thread.timeslices,
            cpu_ns: thread.cpu_ns,
            wait_id: thread.wait_id(),
            owner: thread.awaited_owner().map(|owner| owner.java_id),
            is_deadlocked,
            unmoved_ns: 0,
        }
    }

    fn is_at(&self, last: &Self) -> bool {
        (self.status, &self.stack, self.inner_tid) == (last.status, &last.stack, last.inner_tid)
            && !self.stack.frames.is_empty()
    }

    fn has_not_run(&self, last: &Self, elapsed_ns: u64) -> bool {
        if self.inner_tid.is_none() {
            return self.wait_id.is_some() && self.wait_id == last.wait_id
                || self.is_deadlocked && last.is_deadlocked;
        }
        let wakes = if self.status == Status::Blocked { 1 + elapsed_ns / 1_000_000_000 } else { 0 };
        let has_used_no_cpu = match self.cpu_ns.zip(last.cpu_ns) {
            Some((now, then)) => now.saturating_sub(then) <= wakes * WAKE_CPU_NS,
            // A mounted virtual thread has no CPU time of its own.
            None => self.status.wait_kind().is_some(),
        };
        has_used_no_cpu && self.timeslices.saturating_sub(last.timeslices) <= wakes
    }
}

impl Movement {
    pub fn mark_unmoved(&mut self, Dump { threads, deadlocks, .. }: &mut Dump, now_ns: u64) {
        let (last, elapsed_ns) = (std::mem::take(&mut self.last), now_ns - self.last_ns);
        let lasting = deadlocks.iter().filter(|(deadlock, _)| !deadlock.is_timed);
        let deadlocked = FxHashSet::from_iter(lasting.flat_map(|(_, places)| places));
        let named = threads.iter().enumerate().filter(|(_, thread)| thread.java_id != 0);
        let mut traces = FxHashMap::from_iter(
            named.map(|(place, thread)| (thread.java_id, Trace::of(thread, deadlocked.contains(&place)))),
        );
        let in_place =
            |id: i64| Some((traces.get(&id)?, last.get(&id)?)).filter(|(now, then)| now.is_at(then));
        let has_not_run = |id: i64| in_place(id).is_some_and(|(now, then)| now.has_not_run(then, elapsed_ns));
        for thread in threads.iter_mut() {
            // An unmounted thread cannot have had a lock whose owner has not run.
            let is_held_up = |now: &Trace, then: &Trace| {
                now.inner_tid.is_none()
                    && now.status != Status::Parked { is_timed: true }
                    && now.owner == then.owner
                    && now.owner.is_some_and(has_not_run)
            };
            thread.unmoved_ns = in_place(thread.java_id)
                .filter(|(now, then)| now.has_not_run(then, elapsed_ns) || is_held_up(now, then))
                .map(|(_, then)| then.unmoved_ns + elapsed_ns);
        }
        for thread in threads {
            traces
                .entry(thread.java_id)
                .and_modify(|trace| trace.unmoved_ns = thread.unmoved_ns.unwrap_or(0));
        }
        (self.last, self.last_ns) = (traces, now_ns);
    }
}
