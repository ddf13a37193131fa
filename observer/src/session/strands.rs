//! The frames and open waits of a JVM's virtual threads, kept while they are unmounted.

use std::collections::BTreeMap;

use observer_events::event::Tid;
use observer_events::stream::JavaThreadState;
use rustc_hash::FxHashMap;

/// Past this many, the oldest thread's are forgotten, and its returns are left out as having no entry.
const MAX_UNMOUNTED: usize = 1 << 17;

#[derive(Default)]
pub struct Unmounted {
    strands: BTreeMap<u64, JavaThreadState>,
    /// Who has each java_thread that was taken.
    carriers: FxHashMap<u64, Tid>,
}

impl Unmounted {
    pub fn take(&mut self, id: u64, carrier: Tid) -> JavaThreadState {
        self.carriers.insert(id, carrier);
        self.strands.remove(&id).unwrap_or_else(JavaThreadState::matched_by_names)
    }

    pub fn keep(&mut self, id: u64, java_thread: JavaThreadState) {
        self.carriers.remove(&id);
        if !java_thread.is_empty()
            && self.strands.insert(id, java_thread).is_none()
            && self.strands.len() > MAX_UNMOUNTED
        {
            self.strands.pop_first();
        }
    }

    pub fn last_carrier(&self, id: u64) -> Option<Tid> {
        self.carriers.get(&id).copied()
    }
}
