//! One copy of each large table that JVMs have in common, such as libjvm's symbols.
//!
//! Tables are compared whole. A file has another identity in each container, and a JVM could forge a build id.

use std::sync::{Arc, Mutex, PoisonError, Weak};

const SMALLEST_BYTES: usize = 16 << 10;

pub struct SharedTables<T>(Mutex<Vec<Weak<Vec<T>>>>);

impl<T: PartialEq> SharedTables<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn share(&self, table: Vec<T>) -> Arc<Vec<T>> {
        if size_of_val(&table[..]) < SMALLEST_BYTES {
            return table.into();
        }
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|other| other.strong_count() > 0);
        known.iter().filter_map(Weak::upgrade).find(|other| **other == table).unwrap_or_else(|| {
            let table = Arc::new(table);
            known.push(Arc::downgrade(&table));
            table
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_tables_are_one_and_only_while_they_are_used() {
        let tables = SharedTables::new();
        let [first, same, other] =
            [1u8, 1, 2].map(|last| tables.share([vec![0; SMALLEST_BYTES], vec![last]].concat()));
        assert!(Arc::ptr_eq(&first, &same) && other[SMALLEST_BYTES] == 2);
        let held = Arc::downgrade(&first);
        drop((first, same));
        assert!(held.upgrade().is_none());
    }
}
