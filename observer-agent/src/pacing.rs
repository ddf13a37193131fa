//! Decides when the next batch of classes may be retransformed, and how large the batch is.
//!
//! Each batch stops the JVM at a safepoint. A stop has a fixed cost, which grows with the JVM's classes and compiled
//! code, and a cost for each class. So batches grow until their classes account for a fair part of the stop, and
//! stops are spread out.

use alloc::vec::Vec;

use crate::message::SafepointStats;

pub const WINDOW_NS: u64 = 2_000_000_000;
/// The JVM is stopped for at most this long in any window, unless a single stop takes longer.
const MAX_STOPPED_NS: u64 = 150_000_000;
const TARGET_STOP_NS: u64 = 100_000_000;
const MIN_BATCH: usize = 4;
const MAX_BATCH: usize = 1024;

pub struct Pacer {
    pub safepoints: SafepointStats,
    batch: usize,
    /// The end time and the length of each recent stop.
    recent: Vec<(u64, u64)>,
    shortest_ns: u64,
    /// The number of classes and the length of the last stop.
    last: (usize, u64),
}

impl Pacer {
    pub fn new(first_batch: usize) -> Self {
        Self {
            safepoints: SafepointStats::default(),
            batch: first_batch,
            recent: Vec::new(),
            shortest_ns: u64::MAX,
            last: (0, 0),
        }
    }

    pub fn batch_size(&self) -> usize {
        self.batch
    }

    /// Whether the next batch may begin, if `classes_left` remain to be changed.
    pub fn is_ready(&self, classes_left: usize, now_ns: u64) -> bool {
        let (classes, stop_ns) = self.last;
        let scaled_ns = stop_ns * self.batch.min(classes_left) as u64 / classes.max(1) as u64;
        let expected_ns = stop_ns.max(self.target_ns().min(scaled_ns));
        let recent = self.recent.iter().filter(|(ended_ns, _)| now_ns.saturating_sub(*ended_ns) < WINDOW_NS);
        let stopped_ns: u64 = recent.map(|(_, stop_ns)| stop_ns).sum();
        stopped_ns == 0 || stopped_ns + expected_ns <= MAX_STOPPED_NS
    }

    fn target_ns(&self) -> u64 {
        TARGET_STOP_NS.max(self.shortest_ns.saturating_add(self.shortest_ns / 4))
    }

    pub fn record(&mut self, classes: usize, stop_ns: u64, now_ns: u64) {
        let SafepointStats { count, total_ns, longest_ns } = self.safepoints;
        self.safepoints = SafepointStats {
            count: count + 1,
            total_ns: total_ns + stop_ns,
            longest_ns: longest_ns.max(stop_ns),
        };
        self.recent.retain(|(ended_ns, _)| now_ns.saturating_sub(*ended_ns) < WINDOW_NS);
        self.recent.push((now_ns, stop_ns));
        self.shortest_ns = self.shortest_ns.min(stop_ns);
        let target_ns = self.target_ns();
        let fitting = (classes as u64 * target_ns / stop_ns.max(1)) as usize;
        // A small batch that was quick is no reason to shrink the batch size.
        let least = if stop_ns <= target_ns { self.batch } else { self.batch / 2 };
        self.batch = fitting.min(2 * classes).max(least).clamp(MIN_BATCH, MAX_BATCH);
        self.last = (classes, stop_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// Returns the time for 3,000 classes, and the longest that the JVM was stopped in any window.
    fn simulate(fixed_ns: u64, each_ns: u64) -> (u64, u64) {
        let (mut pacer, mut now_ns, mut left, mut safepoints) = (Pacer::new(16), 0, 3000, Vec::new());
        while left > 0 {
            now_ns += MILLISECOND;
            if pacer.is_ready(left, now_ns) {
                let classes = pacer.batch_size().min(left);
                let stop_ns = fixed_ns + each_ns * classes as u64;
                (left, now_ns) = (left - classes, now_ns + stop_ns);
                pacer.record(classes, stop_ns, now_ns);
                safepoints.push((now_ns, stop_ns));
            }
        }
        let up_to = |end_ns: u64| {
            safepoints
                .iter()
                .filter(|(at_ns, _)| *at_ns <= end_ns && end_ns - at_ns < WINDOW_NS)
                .map(|stop| stop.1)
                .sum()
        };
        (now_ns, safepoints.iter().map(|(end_ns, _)| up_to(*end_ns)).max().unwrap_or(u64::MAX))
    }

    #[test]
    fn no_window_is_stopped_for_a_tenth_of_its_length() {
        for (fixed_ms, each_us) in [(2, 20), (30, 500), (110, 200), (5, 5000)] {
            let (_, worst_ns) = simulate(fixed_ms * MILLISECOND, each_us * 1000);
            assert!(worst_ns < WINDOW_NS / 10, "{worst_ns} ns with {fixed_ms} ms and {each_us} us");
        }
    }

    #[test]
    fn one_class_is_not_held_back_as_a_whole_batch_would_be() {
        let mut pacer = Pacer::new(64);
        pacer.record(1, 65 * MILLISECOND, 0);
        assert!(pacer.is_ready(1, 0) && !pacer.is_ready(64, 0));
        pacer.record(1, 65 * MILLISECOND, 0);
        assert!(!pacer.is_ready(1, WINDOW_NS - 1) && pacer.is_ready(1, WINDOW_NS));
    }

    #[test]
    fn a_small_jvm_is_not_kept_waiting_and_a_high_fixed_cost_is_paid_seldom() {
        assert!(simulate(2 * MILLISECOND, 20_000).0 < 200 * MILLISECOND);
        assert!(simulate(400 * MILLISECOND, 200_000).0 < 60_000 * MILLISECOND);
    }
}
