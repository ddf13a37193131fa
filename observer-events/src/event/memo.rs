//! A cache on a shared frame or function, with which a sink finds its own id for the value without hashing it.
//!
//! Each entry carries its writer's key, so a sink never reads another sink's id. A recorder and a profile have a slot
//! each. Two sinks of one kind evict each other's entries, which is slower but still correct.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug)]
pub enum MemoSlot {
    Recorder,
    Profile,
}

/// Identifies one sink's table of ids. A sink that starts a new table takes a new key, which invalidates its entries.
#[derive(Clone, Copy, Debug)]
pub struct MemoKey {
    slot: MemoSlot,
    /// Never 0, which marks an empty slot.
    id: u32,
}

impl MemoKey {
    pub fn new(slot: MemoSlot) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        Self { slot, id: NEXT_ID.fetch_add(1, Relaxed).max(1) }
    }
}

#[derive(Debug, Default)]
pub struct Memo {
    key_ids: [Cell<u32>; 2],
    values: [Cell<u64>; 2],
}

impl Memo {
    #[inline]
    pub fn lookup(&self, key: MemoKey) -> Option<u64> {
        let slot = key.slot as usize;
        (self.key_ids[slot].get() == key.id).then(|| self.values[slot].get())
    }

    pub fn store(&self, key: MemoKey, value: u64) {
        self.key_ids[key.slot as usize].set(key.id);
        self.values[key.slot as usize].set(value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sink_reads_only_its_own_entry() {
        let [recorder, profile, next_profile] =
            [MemoSlot::Recorder, MemoSlot::Profile, MemoSlot::Profile].map(MemoKey::new);
        let memo = Memo::default();
        assert_eq!(memo.lookup(recorder), None);
        memo.store(recorder, 1);
        memo.store(profile, 2);
        assert_eq!([recorder, profile, next_profile].map(|key| memo.lookup(key)), [Some(1), Some(2), None]);
        memo.store(next_profile, 3);
        assert_eq!([recorder, profile, next_profile].map(|key| memo.lookup(key)), [Some(1), None, Some(3)]);
    }
}
