//! The user-space side of the kernel's method cache: the method in each slot, as of the record being read.
//!
//! The names of unloaded classes are dropped in two steps. A slot is first emptied, under the same seqlock that probes use, so that
//! no probe uses it again. Its names go once the ring has been read past that moment.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use observer_ebpf::state::{METHOD_SLOTS, MethodSlot};
use observer_events::event::Method;

use crate::clock::monotonic_ns;

const SWEEP_INTERVAL_NS: u64 = 30_000_000_000;

pub struct MethodCache {
    methods: Vec<Option<Rc<Method>>>,
    /// The slots that the last sweep emptied, each with the version that it left.
    emptied: Vec<(usize, u64)>,
    swept_ns: u64,
}

impl MethodCache {
    pub fn new() -> Self {
        Self { methods: vec![None; METHOD_SLOTS], emptied: Vec::new(), swept_ns: monotonic_ns() }
    }

    pub fn get(&self, index: usize) -> Option<&Rc<Method>> {
        self.methods.get(index)?.as_ref()
    }

    pub fn define(&mut self, index: usize, method: Rc<Method>) {
        self.methods[index] = Some(method);
    }

    /// `read_ns` is the time of the record just read. `is_current` says whether a name epoch is still in use.
    pub fn sweep_if_due(&mut self, read_ns: u64, slots: &[MethodSlot], is_current: impl Fn(u64) -> bool) {
        if read_ns < self.swept_ns + SWEEP_INTERVAL_NS {
            return;
        }
        for (index, version) in self.emptied.drain(..) {
            if slots[index].version.load(SeqCst) == version {
                self.methods[index] = None;
            }
        }
        for (index, (slot, method)) in slots.iter().zip(&self.methods).enumerate() {
            if method.is_some() && !is_current(slot.key[0].load(SeqCst)) {
                self.emptied.extend(empty(slot).map(|version| (index, version)));
            }
        }
        self.swept_ns = monotonic_ns();
    }
}

/// Returns the slot's new version, or `None` if a thread is redefining it.
fn empty(slot: &MethodSlot) -> Option<u64> {
    let version = slot.version.load(SeqCst) & !1;
    slot.version.compare_exchange(version, version + 1, SeqCst, SeqCst).ok()?;
    slot.key[0].store(0, SeqCst);
    slot.version.store(version + 2, SeqCst);
    Some(version + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_only_after_their_slot_is_empty_and_the_ring_is_read_past_that() {
        const OLD: u64 = 1;
        const CURRENT: u64 = 2;
        // The slots are in use, dead, about to be redefined, and being redefined.
        let slots = [(CURRENT, 2), (OLD, 2), (OLD, 2), (OLD, 3)].map(|(epoch, version)| MethodSlot {
            version: version.into(),
            key: [epoch, 7, 8, 9].map(Into::into),
            filter_result: Default::default(),
            padding: Default::default(),
        });
        let mut names = MethodCache::new();
        names.methods[..4].fill(Some(Method::new(["A", "b", "()V"].map(Into::into), true)));
        let mut sweep_after = |ns| {
            names.sweep_if_due(names.swept_ns + ns, &slots, |epoch| epoch == CURRENT);
            [0, 1, 2, 3].map(|index| names.methods[index].is_some())
        };

        assert_eq!(sweep_after(SWEEP_INTERVAL_NS), [true; 4]);
        let states = slots.each_ref().map(|slot| (slot.key[0].load(SeqCst), slot.version.load(SeqCst)));
        assert_eq!(states, [(CURRENT, 2), (0, 4), (0, 4), (OLD, 3)]);
        assert_eq!(sweep_after(0), [true; 4]);
        slots[2].key[0].store(CURRENT, SeqCst);
        slots[2].version.store(6, SeqCst);
        assert_eq!(sweep_after(SWEEP_INTERVAL_NS), [true, false, true, true]);
    }
}
