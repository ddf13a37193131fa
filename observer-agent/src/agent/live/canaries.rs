//! Notices collections, under any collector, through objects that nothing refers to.
//!
//! Once the weak reference to such an object is cleared, a collection has examined all that was allocated before it.
//! JVMTI's events would not tell that: they report pauses, and a concurrent cycle spares what is allocated during it.

use alloc::vec::Vec;

use crate::agent::jni::{Handle, Jni};
use crate::agent::sys;

const MAX_CANARIES: usize = 32;

#[derive(Default)]
pub struct Canaries {
    /// Each weak reference comes with a time before its object's allocation, oldest first.
    all: Vec<(u64, Handle)>,
    /// When the heap last had no room for one. Each such attempt costs a full collection.
    failed_ns: Option<u64>,
}

impl Canaries {
    /// Makes a canary, unless there is one that is younger than the latest sample.
    pub fn cover(&mut self, jni: Jni, latest_sample_ns: u64) {
        if self.all.last().map(|(time_ns, _)| *time_ns).max(self.failed_ns) >= Some(latest_sample_ns) {
            return;
        }
        if self.all.len() == MAX_CANARIES {
            // Every other one goes, so that some are still older than a long concurrent cycle.
            let mut positions = 0..;
            for (_, weak) in self.all.extract_if(.., |_| positions.next().is_some_and(|at| at % 2 == 1)) {
                jni.delete_weak_ref(weak);
            }
        }
        let time_ns = sys::monotonic_ns();
        if let Some(object) = jni.new_int_array(0) {
            self.all.extend(jni.new_weak_ref(object).map(|weak| (time_ns, weak)));
            jni.delete_local_ref(object);
            self.failed_ns = None;
        } else {
            self.failed_ns = Some(sys::monotonic_ns());
        }
    }

    /// If there has been a collection since the last call, returns the time up to which it has examined objects.
    pub fn examined_ns(&mut self, jni: Jni) -> Option<u64> {
        let latest = self.all.iter().rposition(|(_, weak)| jni.is_cleared(*weak))?;
        self.all
            .drain(..=latest)
            .inspect(|(_, weak)| jni.delete_weak_ref(*weak))
            .map(|(time_ns, _)| time_ns)
            .max()
    }

    pub fn release(self, jni: Jni) {
        for (_, weak) in self.all {
            jni.delete_weak_ref(weak);
        }
    }
}
