//! The frames and open waits of a JVM's virtual threads, kept while they are unmounted.

use std::collections::BTreeMap;

use observer_events::event::wait::{OffCpu, WaitKind};
use observer_events::event::{Thread, Tid, Time};
use observer_events::stream::{EventPipeline, JavaThreadState};
use rustc_hash::FxHashMap;

/// Past this many, the oldest thread's frames are forgotten, and its returns are left out as having no entry.
const MAX_UNMOUNTED: usize = 1 << 17;

struct Unmounted {
    /// It has the thread's last carrier.
    thread: Thread,
    state: JavaThreadState,
    since: Time,
}

#[derive(Default)]
pub struct UnmountedThreads {
    threads: BTreeMap<u64, Unmounted>,
    /// The carrier of each mounted virtual thread.
    carriers: FxHashMap<u64, Tid>,
}

impl UnmountedThreads {
    /// Also gives the time at which the thread was unmounted, if it was kept.
    pub fn take(&mut self, id: u64, carrier: Tid) -> (JavaThreadState, Option<Time>) {
        self.carriers.insert(id, carrier);
        match self.threads.remove(&id) {
            Some(Unmounted { state, since, .. }) => (state, Some(since)),
            None => (JavaThreadState::without_stack_pointers(), None),
        }
    }

    pub fn keep(&mut self, id: u64, thread: &Thread, state: JavaThreadState, since: Time) {
        self.carriers.remove(&id);
        if !state.is_empty()
            && self.threads.insert(id, Unmounted { thread: thread.clone(), state, since }).is_none()
            && self.threads.len() > MAX_UNMOUNTED
        {
            self.threads.pop_first();
        }
    }

    pub fn last_carrier(&self, id: u64) -> Option<Tid> {
        self.carriers.get(&id).copied()
    }

    /// Reports the time for which each thread has been unmounted when tracing ends.
    pub fn report_all(&mut self, time: Time, pipeline: &mut EventPipeline) {
        for Unmounted { thread, state, since } in std::mem::take(&mut self.threads).into_values() {
            let mut whole = pipeline.new_thread(thread);
            whole.java_thread = state;
            pipeline.off_cpu(&whole, &OffCpu::between(since, time, WaitKind::Unmounted, None));
        }
    }
}
