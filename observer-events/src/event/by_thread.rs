//! A sink's per-thread state. Consecutive events usually share a thread, so the last match is tried first.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{Pid, Thread};

type Identity = (Pid, i64);

pub struct ByThread<T> {
    table: HashTable<(Identity, T)>,
    /// This is only a hint, because entries move as the table grows.
    last_bucket: usize,
}

impl<T> Default for ByThread<T> {
    fn default() -> Self {
        Self { table: HashTable::new(), last_bucket: 0 }
    }
}

fn hash(identity: Identity) -> u64 {
    FxBuildHasher.hash_one(identity)
}

impl<T> ByThread<T> {
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    fn bucket(&mut self, thread: &Thread) -> Option<usize> {
        let identity = thread.identity();
        let matches = |(known, _): &(Identity, T)| *known == identity;
        if !self.table.get_bucket(self.last_bucket).is_some_and(matches) {
            self.last_bucket = self.table.find_bucket_index(hash(identity), matches)?;
        }
        Some(self.last_bucket)
    }

    #[inline]
    pub fn get_mut(&mut self, thread: &Thread) -> Option<&mut T> {
        let bucket = self.bucket(thread)?;
        self.table.get_bucket_mut(bucket).map(|(_, state)| state)
    }

    /// Takes a [`Thread::identity`].
    pub fn by_identity(&self, identity: Identity) -> Option<&T> {
        self.table.find(hash(identity), |(known, _)| *known == identity).map(|(_, state)| state)
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, thread: &Thread, new: impl FnOnce() -> T) -> &mut T {
        match self.bucket(thread) {
            Some(bucket) => &mut self.table.get_bucket_mut(bucket).expect("it was just found").1,
            None => self.insert(thread.identity(), new),
        }
    }

    #[cold]
    fn insert(&mut self, identity: Identity, new: impl FnOnce() -> T) -> &mut T {
        &mut self
            .table
            .insert_unique(hash(identity), (identity, new()), |(known, _)| hash(*known))
            .into_mut()
            .1
    }

    pub fn remove(&mut self, thread: &Thread) -> Option<T> {
        let bucket = self.bucket(thread)?;
        Some(self.table.get_bucket_entry(bucket).ok()?.remove().0.1)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.table.iter_mut().map(|(_, state)| state)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        self.table.retain(|(_, state)| keep(state));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::event::Tid;

    #[test]
    fn it_agrees_with_a_plain_map_as_threads_come_and_go() {
        let (mut ours, mut plain, mut random) =
            (ByThread::default(), HashMap::new(), fastrand::Rng::with_seed(1));
        for step in 0..5_000 {
            let thread = Thread {
                pid: Pid(random.u32(1..3)),
                tid: Tid(random.u32(1..200)),
                uid: 0,
                gid: 0,
                virtual_id: random.bool().then(|| random.u64(1..200)),
                java_name: None,
                kernel_name: "".into(),
            };
            let key = thread.identity();
            for _ in 0..3 {
                match random.u8(..3) {
                    0 => assert_eq!(ours.remove(&thread), plain.remove(&key)),
                    1 => assert_eq!(ours.get_mut(&thread), plain.get_mut(&key)),
                    _ => assert_eq!(
                        ours.get_or_insert_with(&thread, || step),
                        plain.entry(key).or_insert(step)
                    ),
                }
            }
            assert_eq!(ours.len(), plain.len());
        }
    }
}
