//! What `<<<` accumulates. It takes the same space however many values it has seen.

use super::histogram;
use crate::syntax::ast::{Buckets, Extractor};

#[derive(Default)]
pub struct Statistic {
    count: i64,
    sum: i64,
    min: i64,
    max: i64,
    /// The variance is taken from distances to the first value, so large values that lie close are exact.
    first: i64,
    distances: i128,
    squared_distances: u128,
    /// Empty unless the script asks for a histogram.
    pub counts: Vec<i64>,
}

impl Statistic {
    pub fn new(buckets: Option<Buckets>) -> Self {
        Self { counts: vec![0; buckets.map_or(0, histogram::length)], ..Self::default() }
    }

    pub fn bytes(buckets: Option<Buckets>) -> usize {
        size_of::<Self>() + buckets.map_or(0, histogram::length) * size_of::<i64>()
    }

    pub fn clear(&mut self) {
        self.counts.fill(0);
        *self = Self { counts: std::mem::take(&mut self.counts), ..Self::default() };
    }

    #[inline]
    pub fn add(&mut self, value: i64, buckets: Option<Buckets>) {
        if self.count == 0 {
            (self.first, self.min, self.max) = (value, value, value);
        }
        self.count += 1;
        self.sum = self.sum.wrapping_add(value);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.distances += i128::from(value) - i128::from(self.first);
        self.squared_distances =
            self.squared_distances.saturating_add(u128::from(value.abs_diff(self.first)).pow(2));
        if let Some(buckets) = buckets {
            self.counts[histogram::bucket_of(value, buckets)] += 1;
        }
    }

    /// Returns `None` if the extractor needs a value and there is none.
    pub fn extract(&self, extractor: Extractor) -> Option<i64> {
        Some(match extractor {
            Extractor::Count => self.count,
            Extractor::Sum => self.sum,
            _ if self.count == 0 => return None,
            Extractor::Min => self.min,
            Extractor::Max => self.max,
            Extractor::Average => self.sum / self.count,
            Extractor::Variance => self.variance().unwrap_or(i64::MAX),
        })
    }

    /// The sample variance, rounded down. `None` if it is too large for a long.
    fn variance(&self) -> Option<i64> {
        let count = self.count as u128;
        let correction = self.distances.unsigned_abs().checked_pow(2)?.div_ceil(count);
        (self.squared_distances.saturating_sub(correction) / (count - 1).max(1)).try_into().ok()
    }
}
