//! Ranges of addresses that never overlap, and from which any part can be unmapped.

use std::collections::BTreeMap;
use std::ops::Range;

/// The key is a range's start, and the value begins with its end.
pub struct Mappings<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Mappings<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Mappings<T> {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The range must be free.
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.0.insert(range.start, (range.end, value));
        }
    }

    /// Visits each mapping that lies wholly in the range. Of one that does not, the parts outside stay.
    pub fn remove(&mut self, range: Range<u64>, mut visit: impl FnMut(&T)) {
        while !range.is_empty()
            && let Some((&start, _)) =
                self.0.range(..range.end).next_back().filter(|(_, (end, _))| *end > range.start)
            && let Some((end, value)) = self.0.remove(&start)
        {
            if range.start <= start && end <= range.end {
                visit(&value);
            }
            self.insert(start..range.start, value.clone());
            self.insert(range.end..end, value);
        }
    }

    pub fn around(&mut self, address: u64) -> Option<(Range<u64>, &mut T)> {
        let (start, (end, value)) = self.0.range_mut(..=address).next_back()?;
        (address < *end).then_some((*start..*end, value))
    }

    pub fn into_parts(self) -> impl Iterator<Item = (Range<u64>, T)> {
        self.0.into_iter().map(|(start, (end, value))| (start..end, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmapping_trims_splits_and_removes() {
        let (mut mappings, mut visited) = (Mappings::default(), String::new());
        for (range, name) in [(0..10, 'a'), (10..20, 'b'), (30..60, 'c')] {
            mappings.insert(range, name);
        }
        for range in [5..35, 40..50, 60..70, 2..2] {
            mappings.remove(range, |name| visited.push(*name));
        }
        assert_eq!(visited, "b");
        assert!(mappings.around(40).is_none() && mappings.around(39).is_some());
        assert_eq!(Vec::from_iter(mappings.into_parts()), [(0..5, 'a'), (35..40, 'c'), (50..60, 'c')]);
    }
}
