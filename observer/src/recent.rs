//! A cache of what is still in use. Nothing says when code will never run again, so an entry goes once it is not asked for.

use std::hash::Hash;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// A full cache starts again.
const MAX_ENTRIES: usize = 1 << 15;
/// One entry may be a thousand inlined frames with long names.
const MAX_BYTES: usize = 64 << 20;
pub const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

struct Entry<V> {
    value: V,
    bytes: usize,
    /// Since the last sweep.
    was_used: bool,
}

pub struct Recent<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    bytes: usize,
    swept_at: Instant,
}

impl<K: Eq + Hash, V> Recent<K, V> {
    pub fn new(now: Instant) -> Self {
        Self { entries: FxHashMap::default(), bytes: 0, swept_at: now }
    }

    pub fn get(&mut self, key: &K) -> Option<&mut V> {
        let entry = self.entries.get_mut(key)?;
        entry.was_used = true;
        Some(&mut entry.value)
    }

    /// `bytes` is what the value holds beyond its own size. Returns whether others were dropped.
    pub fn insert(&mut self, key: K, value: V, bytes: usize, now: Instant) -> bool {
        let count = self.entries.len();
        if now.duration_since(self.swept_at) >= SWEEP_INTERVAL {
            self.entries.retain(|_, entry| std::mem::take(&mut entry.was_used));
            (self.bytes, self.swept_at) = (self.entries.values().map(|entry| entry.bytes).sum(), now);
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
        let start = Instant::now();
        let mut cache = Recent::new(start);
        cache.insert(0, "in use", 10, start);
        for second in 1..3600 {
            cache.insert(second, "passing", 10, start + Duration::from_secs(second));
            assert_eq!(cache.get(&0).copied(), Some("in use"));
        }
        assert_eq!((cache.entries.len(), cache.bytes), (121, 1210));
    }

    #[test]
    fn past_either_limit_it_starts_again() {
        let now = Instant::now();
        for (count, bytes) in [(MAX_ENTRIES, 0), (1, MAX_BYTES + 1)] {
            let mut cache = Recent::new(now);
            assert_eq!((0..=count).position(|key| cache.insert(key, (), bytes, now)), Some(count));
            assert_eq!(Vec::from_iter(cache.entries.into_keys()), [count]);
        }
    }
}
