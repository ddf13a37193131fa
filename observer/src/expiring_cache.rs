//! A cache whose entries expire when they go unused, since nothing says when a piece of code will never run again.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A cache that passes either limit is emptied.
const MAX_ENTRIES: usize = 1 << 15;
/// One entry may be a thousand inlined frames with long names.
const MAX_BYTES: usize = 64 << 20;
pub const SWEEP_INTERVAL_NS: u64 = 60_000_000_000;

struct Entry<V> {
    value: V,
    bytes: usize,
    /// The entry has been used since the last sweep.
    was_used: bool,
}

pub struct ExpiringCache<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    bytes: usize,
    swept_ns: u64,
}

impl<K: Eq + Hash, V> ExpiringCache<K, V> {
    pub fn new() -> Self {
        Self { entries: FxHashMap::default(), bytes: 0, swept_ns: 0 }
    }

    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        let entry = self.entries.get_mut(key)?;
        entry.was_used = true;
        Some(&mut entry.value)
    }

    /// `bytes` is what the value holds beyond its own size. Returns whether others were dropped.
    pub fn insert(&mut self, key: K, value: V, bytes: usize, now_ns: u64) -> bool {
        let count = self.entries.len();
        if now_ns >= self.swept_ns + SWEEP_INTERVAL_NS {
            self.entries.retain(|_, entry| std::mem::take(&mut entry.was_used));
            (self.bytes, self.swept_ns) = (self.entries.values().map(|entry| entry.bytes).sum(), now_ns);
        }
        if self.entries.len() == MAX_ENTRIES || self.bytes > MAX_BYTES {
            self.clear();
        }
        let has_dropped = self.entries.len() < count;
        self.bytes += bytes;
        self.entries.insert(key, Entry { value, bytes, was_used: true });
        has_dropped
    }

    pub fn clear(&mut self) {
        self.entries.clear();
        self.bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_of_passing_entries_leaves_two_minutes_of_them_and_those_in_use() {
        let mut cache = ExpiringCache::new();
        cache.insert(0, "in use", 10, 0);
        for second in 1..3600 {
            cache.insert(second, "passing", 10, second * 1_000_000_000);
            assert_eq!(cache.get(&0).copied(), Some("in use"));
        }
        assert_eq!((cache.entries.len(), cache.bytes), (121, 1210));
    }

    #[test]
    fn past_either_limit_it_is_emptied() {
        for (count, bytes) in [(MAX_ENTRIES, 0), (1, MAX_BYTES + 1)] {
            let mut cache = ExpiringCache::new();
            assert_eq!((0..=count).position(|key| cache.insert(key, (), bytes, 0)), Some(count));
            assert_eq!(Vec::from_iter(cache.entries.into_keys()), [count]);
        }
    }
}
