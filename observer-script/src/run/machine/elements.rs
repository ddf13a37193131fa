//! The operations on arrays and statistics. Each takes its key from the topmost string.

use super::Machine;
use crate::program::Slice;
use crate::run::error::{Result, RuntimeError};
use crate::run::statistic::Statistic;
use crate::run::{budget, histogram, key};
use crate::syntax::ast::{Extractor, Sort, SortBy, Type};

/// An open `foreach`. The compiler has made sure that its array does not change meanwhile.
pub struct Iteration {
    /// Positions among all the selected elements. Those of the innermost selection come last.
    start: usize,
    next: usize,
}

fn empty_aggregate() -> RuntimeError {
    RuntimeError::new("empty aggregate").help("this statistic has no values; test `@count` first")
}

impl Machine<'_> {
    pub(super) fn load_element(&mut self, array: u32) -> Result<()> {
        let number = self.pop_element(array)?;
        self.load_value(array, number)
    }

    /// A missing element reads as 0 or an empty string.
    pub(super) fn load_value(&mut self, array: u32, number: Option<u32>) -> Result<()> {
        let array = &self.state.arrays[array as usize];
        let element = number.map(|number| array.element(number));
        if array.shape.value_type == Type::Long {
            self.state.operands.push(element.map_or(0, |element| element.long));
            return Ok(());
        }
        let text = element.map_or(&[][..], |element| &element.text);
        self.state.texts.append(text);
        self.appended(text.len())
    }

    fn pop_element(&mut self, array: u32) -> Result<Option<u32>> {
        let number = self.state.arrays[array as usize].find(self.state.texts.top());
        self.state.texts.pop(1);
        self.budget.spend(budget::LOOKUP).map(|()| number)
    }

    /// Collects a slice's elements for iteration, and returns the position of the first.
    fn collect_slice(&mut self, Slice { array, given }: Slice) -> Result<usize> {
        let state = &mut *self.state;
        let array = &state.arrays[array as usize];
        let (mut work, start) = (budget::LOOKUP, state.selected.len());
        if array.is_whole_key(given) {
            state.selected.extend(array.find(state.texts.top()));
        } else {
            state.selected.extend(array.matching(state.texts.top(), given));
            work += array.scan_work(given);
        }
        state.texts.pop(1);
        state.iterations.push(Iteration { start, next: start });
        state.memory.check(state.transient_bytes())?;
        self.budget.spend(work).map(|()| start)
    }

    pub(super) fn contains(&mut self, slice: Slice) -> Result<()> {
        let found = if self.state.arrays[slice.array as usize].is_whole_key(slice.given) {
            self.pop_element(slice.array)?.is_some()
        } else {
            let found = self.collect_slice(slice)? < self.state.selected.len();
            self.end_iterations(self.state.iterations.len() - 1);
            found
        };
        self.state.operands.push(found);
        Ok(())
    }

    pub(super) fn delete(&mut self, slice: Slice) -> Result<()> {
        let state = &mut *self.state;
        let array = &mut state.arrays[slice.array as usize];
        if slice.given == 0 && !array.shape.keys.is_empty() {
            array.clear(&mut state.memory);
            state.texts.pop(1);
            return self.budget.spend(budget::CAUGHT_ERROR);
        }
        let start = self.collect_slice(slice)?;
        let state = &mut *self.state;
        for number in &state.selected[start..] {
            state.arrays[slice.array as usize].delete(*number, &mut state.memory);
        }
        self.end_iterations(self.state.iterations.len() - 1);
        Ok(())
    }

    #[inline]
    pub(super) fn accumulate(&mut self, array: u32, yields: bool) -> Result<()> {
        let state = &mut *self.state;
        let (array, value) = (&mut state.arrays[array as usize], state.operands.pop());
        let buckets = array.shape.buckets;
        if let Some(statistic) = &mut array.get_mut(state.texts.top(), &mut state.memory)?.statistic {
            statistic.add(value, buckets);
        }
        state.texts.pop(1);
        if yields {
            state.operands.push(value);
        }
        self.budget.spend(budget::LOOKUP)
    }

    pub(super) fn extract(&mut self, array: u32, extractor: Extractor) -> Result<()> {
        let number = self.pop_element(array)?;
        let value = match self.state.arrays[array as usize].statistic(number) {
            Some(statistic) => statistic.extract(extractor),
            None => Statistic::default().extract(extractor),
        };
        self.state.operands.push(value.ok_or_else(empty_aggregate)?);
        Ok(())
    }

    pub(super) fn append_histogram(&mut self, array: u32) -> Result<()> {
        let number = self.pop_element(array)?;
        let (array, bytes) = (&self.state.arrays[array as usize], &mut self.state.texts.bytes);
        let before = bytes.len();
        let table = array.statistic(number).zip(array.shape.buckets);
        if !table.is_some_and(|(statistic, buckets)| histogram::render(&statistic.counts, buckets, bytes)) {
            return Err(empty_aggregate());
        }
        let length = bytes.len() - before;
        self.budget.spend(4 * length)?;
        self.appended(length)
    }

    pub(super) fn load_bucket(&mut self, array: u32) -> Result<()> {
        let (number, bucket) = (self.pop_element(array)?, self.state.operands.pop());
        let counts = &self.state.arrays[array as usize].statistic(number).ok_or_else(empty_aggregate)?.counts;
        let count = usize::try_from(bucket).ok().and_then(|bucket| counts.get(bucket));
        let count = count.ok_or_else(|| {
            RuntimeError::new(format!(
                "this histogram has buckets 0 to {}, and no {bucket}",
                counts.len() - 1
            ))
        })?;
        self.state.operands.push(*count);
        Ok(())
    }

    pub(super) fn select(&mut self, slice: Slice, sort: Option<Sort>) -> Result<()> {
        let start = self.collect_slice(slice)?;
        if let Some(sort) = sort {
            let (array, numbers) =
                (&self.state.arrays[slice.array as usize], &mut self.state.selected[start..]);
            let passes = numbers.len().max(1).ilog2() as usize + 1;
            let compares_text =
                matches!((sort.by, array.shape.value_type), (SortBy::Key(_), _) | (_, Type::String));
            self.budget.spend(
                passes * if compares_text { array.compare_work(numbers) } else { 2 * numbers.len() },
            )?;
            array.sort(numbers, sort);
        }
        self.apply_limit(start);
        Ok(())
    }

    pub(super) fn select_buckets(&mut self, array: u32) -> Result<()> {
        let state = &mut *self.state;
        let (start, length) =
            (state.selected.len(), state.arrays[array as usize].shape.buckets.map_or(0, histogram::length));
        state.iterations.push(Iteration { start, next: start });
        state.selected.extend(0..length as u32);
        self.apply_limit(start);
        self.budget.spend(length)
    }

    fn apply_limit(&mut self, start: usize) {
        let limit = self.state.operands.pop().max(0) as usize;
        self.state.selected.truncate(start.saturating_add(limit));
    }

    /// Whether the innermost selection has another element.
    pub(super) fn advance(&mut self) -> bool {
        self.state.iterations.last_mut().is_some_and(|iteration| {
            iteration.next += 1;
            iteration.next <= self.state.selected.len()
        })
    }

    pub(super) fn current(&self) -> u32 {
        self.state.iterations.last().map_or(0, |iteration| self.state.selected[iteration.next - 1])
    }

    pub(super) fn current_bucket(&mut self) {
        self.state.operands.push(self.current());
    }

    pub(super) fn current_key(&mut self, array: u32, position: usize) -> Result<()> {
        let (number, array) = (self.current(), &self.state.arrays[array as usize]);
        let whole = &array.element(number).key;
        let part = key::part(whole, &array.shape.keys, position);
        match array.shape.keys[position] {
            Type::String => self.state.texts.append(part),
            _ => self.state.operands.push(key::decode_long(part)),
        }
        self.appended(whole.len())
    }

    /// Closes all but the outermost `kept` selections.
    #[inline]
    pub(super) fn end_iterations(&mut self, kept: usize) {
        if let Some(first) = self.state.iterations.get(kept) {
            self.state.selected.truncate(first.start);
            self.state.iterations.truncate(kept);
        }
    }
}
