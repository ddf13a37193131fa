//! An associative array that remembers the order of insertion, as SystemTap's does.
//!
//! An element keeps its number until it is deleted. The next insertion reuses that element's buffers, so an array
//! whose keys come and go allocates nothing.

use std::hash::Hasher;

use hashbrown::HashTable;
use rustc_hash::FxHasher;

use super::budget::{BYTES_PER_UNIT, Memory};
use super::error::{Result, RuntimeError};
use super::key;
use super::statistic::Statistic;
use crate::program::ArrayShape;
use crate::syntax::ast::{Extractor, Sort, SortBy, Type};

/// Marks the ends of the linked list.
const NONE: u32 = u32::MAX;

/// A deleted element frees any buffer larger than this.
const MAX_KEPT_BYTES: usize = 256;

/// Only the field for the array's type is used.
#[derive(Default)]
pub struct Element {
    pub key: Vec<u8>,
    pub long: i64,
    pub text: Vec<u8>,
    pub statistic: Option<Box<Statistic>>,
    older: u32,
    newer: u32,
}

pub struct Array {
    pub shape: ArrayShape,
    /// The numbers of the live elements.
    table: HashTable<u32>,
    elements: Vec<Element>,
    deleted: Vec<u32>,
    oldest: u32,
    newest: u32,
    key_bytes: usize,
}

fn hash(key: &[u8]) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(key);
    hasher.finish()
}

impl Array {
    pub fn new(shape: ArrayShape) -> Self {
        Self {
            shape,
            table: HashTable::new(),
            elements: Vec::new(),
            deleted: Vec::new(),
            oldest: NONE,
            newest: NONE,
            key_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn element(&self, number: u32) -> &Element {
        &self.elements[number as usize]
    }

    /// Whether a slice with these keys given is a single element.
    pub fn is_whole_key(&self, given: u32) -> bool {
        given.count_ones() as usize == self.shape.keys.len()
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<u32> {
        self.table.find(hash(key), |number| self.element(*number).key == key).copied()
    }

    pub fn get(&self, key: &[u8]) -> Option<&Element> {
        self.find(key).map(|number| self.element(number))
    }

    pub fn statistic(&self, number: Option<u32>) -> Option<&Statistic> {
        self.element(number?).statistic.as_deref()
    }

    /// The work of finding a slice with these keys given.
    pub fn scan_work(&self, given: u32) -> usize {
        if given == 0 { 2 * self.len() } else { 8 * self.len() + self.key_bytes / BYTES_PER_UNIT }
    }

    /// The work of comparing each of these elements with another, by its strings.
    pub fn compare_work(&self, numbers: &[u32]) -> usize {
        let elements = numbers.iter().map(|number| self.element(*number));
        elements.map(|element| 4 + (element.key.len() + element.text.len()) / (4 * BYTES_PER_UNIT)).sum()
    }

    /// Adds the element if it is missing.
    #[inline]
    pub fn get_mut(&mut self, key: &[u8], memory: &mut Memory) -> Result<&mut Element> {
        let number = match self.find(key) {
            Some(number) => number,
            None => self.insert(key, memory)?,
        };
        Ok(&mut self.elements[number as usize])
    }

    fn insert(&mut self, key: &[u8], memory: &mut Memory) -> Result<u32> {
        if self.len() == self.shape.capacity {
            if !self.shape.wraps {
                return Err(self.overflow());
            }
            self.delete(self.oldest, memory);
        }
        if self.deleted.is_empty() {
            memory.take(self.element_bytes())?;
            let statistic = (self.shape.value_type == Type::Statistic)
                .then(|| Box::new(Statistic::new(self.shape.buckets)));
            self.deleted.push(self.elements.len() as u32);
            self.elements.push(Element { statistic, ..Element::default() });
        }
        let number = self.deleted[self.deleted.len() - 1];
        let element = &mut self.elements[number as usize];
        memory.write(&mut element.key, 0, key)?;
        self.deleted.pop();
        self.key_bytes += key.len();
        (element.older, element.newer) = (self.newest, NONE);
        *self.link_after(self.newest) = number;
        self.newest = number;
        self.table.insert_unique(hash(key), number, |number| hash(&self.elements[*number as usize].key));
        Ok(number)
    }

    /// What an element costs without its strings, with room for the vectors' growth and the allocator's own use.
    fn element_bytes(&self) -> usize {
        let statistic =
            if self.shape.value_type == Type::Statistic { Statistic::bytes(self.shape.buckets) } else { 0 };
        2 * size_of::<Element>() + statistic
    }

    fn link_after(&mut self, number: u32) -> &mut u32 {
        self.elements.get_mut(number as usize).map_or(&mut self.oldest, |element| &mut element.newer)
    }

    pub fn delete(&mut self, number: u32, memory: &mut Memory) {
        let element = &mut self.elements[number as usize];
        if let Ok(entry) = self.table.find_entry(hash(&element.key), |found| *found == number) {
            entry.remove();
        }
        self.key_bytes -= element.key.len();
        for buffer in [&mut element.key, &mut element.text] {
            buffer.clear();
            if buffer.capacity() > MAX_KEPT_BYTES {
                memory.release(std::mem::take(buffer).capacity());
            }
        }
        element.long = 0;
        if let Some(statistic) = &mut element.statistic {
            statistic.clear();
        }
        let (older, newer) = (element.older, element.newer);
        *self.link_after(older) = newer;
        *self.elements.get_mut(newer as usize).map_or(&mut self.newest, |element| &mut element.older) = older;
        self.deleted.push(number);
    }

    /// Deletes everything, and gives back all its memory.
    pub fn clear(&mut self, memory: &mut Memory) {
        let strings: usize =
            self.elements.iter().map(|element| element.key.capacity() + element.text.capacity()).sum();
        memory.release(strings + self.elements.len() * self.element_bytes());
        (self.table, self.elements, self.deleted, self.key_bytes) = Default::default();
        (self.oldest, self.newest) = (NONE, NONE);
    }

    /// The numbers of the elements in a slice, oldest first.
    pub fn matching(&self, pattern: &[u8], given: u32) -> impl Iterator<Item = u32> {
        let live = |number: u32| (number != NONE).then_some(number);
        std::iter::successors(live(self.oldest), move |number| live(self.element(*number).newer)).filter(
            move |number| {
                given == 0 || key::matches(&self.element(*number).key, &self.shape.keys, pattern, given)
            },
        )
    }

    /// Equal elements keep their order.
    pub fn sort(&self, numbers: &mut [u32], Sort { by, descending }: Sort) {
        let extracted = |element: &Element, extractor| element.statistic.as_ref()?.extract(extractor);
        match (by, self.shape.value_type) {
            (SortBy::Key(position), _) => {
                self.sort_by(numbers, descending, |it| key::part(&it.key, &self.shape.keys, position))
            }
            (SortBy::Extracted(extractor), _) => {
                self.sort_by(numbers, descending, |it| extracted(it, extractor))
            }
            (SortBy::Value, Type::Statistic) => {
                self.sort_by(numbers, descending, |it| extracted(it, Extractor::Count))
            }
            (SortBy::Value, Type::Long) => self.sort_by(numbers, descending, |it| it.long),
            (SortBy::Value, Type::String) => self.sort_by(numbers, descending, |it| &it.text),
        }
    }

    fn sort_by<'a, K: Ord>(&'a self, numbers: &mut [u32], descending: bool, rank: impl Fn(&'a Element) -> K) {
        match descending {
            true => numbers.sort_by_cached_key(|number| std::cmp::Reverse(rank(self.element(*number)))),
            false => numbers.sort_by_cached_key(|number| rank(self.element(*number))),
        }
    }

    #[cold]
    fn overflow(&self) -> RuntimeError {
        let ArrayShape { name, capacity, default_capacity, .. } = &self.shape;
        let message = format!("Array overflow: `{name}` is at its limit of {capacity} elements");
        match default_capacity {
            true => RuntimeError::over_limit(message, "MAXMAPENTRIES"),
            false => RuntimeError::new(message)
                .help(format!("declare it larger, or as `{name}%[{capacity}]` to drop the oldest")),
        }
    }
}
