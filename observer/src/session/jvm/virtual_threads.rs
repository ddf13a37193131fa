//! The frames and open waits of a JVM's virtual threads, kept while they are unmounted.

use std::collections::BTreeMap;

use observer_events::event::Tid;
use observer_events::stream::JavaThreadState;
use rustc_hash::FxHashMap;

/// Past this many, the oldest thread's frames are forgotten, and its returns are left out as having no entry.
const MAX_UNMOUNTED: usize = 1 << 17;

#[derive(Default)]
pub struct UnmountedThreads {
    states: BTreeMap<u64, JavaThreadState>,
    /// The carrier of each mounted virtual thread.
    carriers: FxHashMap<u64, Tid>,
}

impl UnmountedThreads {
    pub fn take(&mut self, id: u64, carrier: Tid) -> JavaThreadState {
        self.carriers.insert(id, carrier);
        self.states.remove(&id).unwrap_or_else(JavaThreadState::without_stack_pointers)
    }

    pub fn keep(&mut self, id: u64, state: JavaThreadState) {
        self.carriers.remove(&id);
        if !state.is_empty() && self.states.insert(id, state).is_none() && self.states.len() > MAX_UNMOUNTED {
            self.states.pop_first();
        }
    }

    pub fn last_carrier(&self, id: u64) -> Option<Tid> {
        self.carriers.get(&id).copied()
    }
}
