//! Numbers the distinct things of one kind, which a file declares once and then refers to.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub struct Pool<T>(FxHashMap<T, u64>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Hash + Eq> Pool<T> {
    /// Ids count from 1, since pprof, JFR and Perfetto all keep 0 for none.
    pub fn id(&mut self, item: T) -> u64 {
        let next = self.count() + 1;
        *self.0.entry(item).or_insert(next)
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// Gives each item at the position of its id, with the default value at 0.
    pub fn into_table(self) -> Vec<T>
    where
        T: Default,
    {
        [T::default()].into_iter().chain(self.into_items().map(|(_, item)| item)).collect()
    }

    /// Gives the items in the order of their ids.
    pub fn into_items(self) -> impl Iterator<Item = (u64, T)> {
        let mut items = Vec::from_iter(self.0.into_iter().map(|(item, id)| (id, item)));
        items.sort_unstable_by_key(|(id, _)| *id);
        items.into_iter()
    }
}
