//! Follows each unmounted virtual thread's wait for a lock from one poll to the next.

use observer_events::event::wait::{PolledWaits, UnendedWait, WaitKind};
use observer_events::event::{Pid, Thread, Time};
use observer_events::stream::EventPipeline;
use rustc_hash::FxHashMap;

use crate::dump::ThreadDump;
use crate::hotspot::Epoch;

struct Wait {
    /// Its time is the last at which the thread was known to be waiting.
    observed: UnendedWait,
    frames_hash: u64,
    epoch: Option<Epoch>,
    /// The first pass found it, so it began before the attach.
    is_from_attach: bool,
    /// The lock probes have been detached at some time since it was seen.
    has_gap: bool,
}

impl Wait {
    fn since_ns(&self) -> u64 {
        self.observed.time.running_ns.saturating_sub(self.observed.elapsed_ns)
    }

    /// A thread that has run has other bytes in its frames, but so may one whose objects have been moved.
    fn may_continue(&self, last: &Self) -> bool {
        let (now, then) = (&self.observed, &last.observed);
        (now.kind, &now.class, &now.stack) == (then.kind, &then.class, &then.stack)
            && (self.frames_hash == last.frames_hash || self.epoch != last.epoch)
    }

    /// A park leaves a new node in the frames. A wait for a monitor leaves nothing, so only a probe tells it from the next.
    fn surely_continues(&self, last: &Self) -> bool {
        self.frames_hash == last.frames_hash && !(last.has_gap && self.observed.kind == WaitKind::Lock)
    }
}

/// The waits are by Java id.
#[derive(Default)]
pub struct UnmountedLockWaits {
    has_made_a_pass: bool,
    is_in_gap: bool,
    last_pass: FxHashMap<i64, Wait>,
    this_pass: FxHashMap<i64, Wait>,
    ended: Vec<(i64, Wait)>,
}

impl UnmountedLockWaits {
    pub fn needs_a_pass(&self) -> bool {
        !self.has_made_a_pass || !self.last_pass.is_empty() || !self.this_pass.is_empty()
    }

    /// Without `follows_new`, only the waits from before the attach are followed.
    pub fn add(&mut self, thread: &ThreadDump, kind: WaitKind, time: Time, follows_new: bool) {
        let class = thread.waiting_on.as_ref().map(|blocker| blocker.lock.class.clone());
        let observed = UnendedWait { time, kind, class, elapsed_ns: 0, stack: Some(thread.stack.clone()) };
        if observed.class.is_none() || !observed.is_for_lock() {
            return;
        }
        let ThreadDump { frames_hash, epoch, .. } = *thread;
        let mut wait = Wait {
            observed,
            frames_hash,
            epoch,
            is_from_attach: !self.has_made_a_pass,
            has_gap: self.is_in_gap,
        };
        match self.last_pass.remove(&thread.java_id) {
            Some(last) if wait.may_continue(&last) => {
                // In doubt the count starts again, so that several waits never pass for one long one.
                if wait.surely_continues(&last) {
                    wait.observed.elapsed_ns = time.running_ns.saturating_sub(last.since_ns());
                }
                wait.is_from_attach = last.is_from_attach;
            }
            last => self.ended.extend(last.map(|last| (thread.java_id, last))),
        }
        if wait.is_from_attach || follows_new {
            self.this_pass.insert(thread.java_id, wait);
        }
    }

    /// The overhead budget has detached the lock probes, or attached them again.
    pub fn set_in_gap(&mut self, is_in_gap: bool) {
        self.is_in_gap = is_in_gap;
        for wait in self.last_pass.values_mut().chain(self.this_pass.values_mut()) {
            wait.has_gap |= is_in_gap;
        }
    }

    /// An event shows that the thread was running at `time`.
    #[inline]
    pub fn on_mount(&mut self, java_id: i64, time: Time) {
        for pass in [&mut self.last_pass, &mut self.this_pass] {
            if pass.get(&java_id).is_some_and(|wait| wait.since_ns() < time.running_ns) {
                self.ended.extend(pass.remove_entry(&java_id));
            }
        }
    }

    pub fn end_pass(&mut self, pid: Pid, pipeline: &mut EventPipeline) {
        self.has_made_a_pass = true;
        self.ended.extend(std::mem::replace(&mut self.last_pass, std::mem::take(&mut self.this_pass)));
        self.report_ended(pid, pipeline);
    }

    /// Only the waits from before the attach are reported, since polls would find just a few of the later ones.
    fn report_ended(&mut self, pid: Pid, pipeline: &mut EventPipeline) {
        let early = self.ended.drain(..).filter(|(_, wait)| wait.is_from_attach);
        for (java_id, longest) in measured(early) {
            let waits = PolledWaits { count: 1, total_ns: longest.elapsed_ns, longest };
            pipeline.polled_waits(&Thread::unmounted(pid, Some(java_id)), &waits);
        }
    }

    /// Reports what is left when tracing ends.
    pub fn report_all(&mut self, pid: Pid, pipeline: &mut EventPipeline) {
        self.report_ended(pid, pipeline);
        for (java_id, wait) in measured(self.last_pass.drain().chain(self.this_pass.drain())) {
            pipeline.unended_wait(&Thread::unmounted(pid, Some(java_id)), &wait);
        }
    }
}

/// The waits that more than one poll has seen, in the order of their threads.
fn measured(waits: impl Iterator<Item = (i64, Wait)>) -> Vec<(u64, UnendedWait)> {
    let observed = waits.map(|(java_id, wait)| (java_id as u64, wait.observed));
    let mut waits = Vec::from_iter(observed.filter(|(_, wait)| wait.elapsed_ns > 0));
    waits.sort_unstable_by_key(|(java_id, _)| *java_id);
    waits
}
