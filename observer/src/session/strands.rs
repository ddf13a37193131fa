//! The frames and open waits of a JVM's virtual threads, kept while they are unmounted.

use std::collections::BTreeMap;

use crate::stream::Strand;

/// Past this many, the oldest thread's are forgotten, and its returns are left out as having no entry.
const MAX_UNMOUNTED: usize = 1 << 17;

#[derive(Default)]
pub struct Unmounted(BTreeMap<u64, Strand>);

impl Unmounted {
    pub fn take(&mut self, id: u64) -> Strand {
        self.0.remove(&id).unwrap_or_else(Strand::of_virtual_thread)
    }

    pub fn keep(&mut self, id: u64, strand: Strand) {
        if !strand.is_empty() && self.0.insert(id, strand).is_none() && self.0.len() > MAX_UNMOUNTED {
            self.0.pop_first();
        }
    }
}
