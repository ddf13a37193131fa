//! Decides when the next batch of classes may stop the JVM, and how large it is.
//!
//! A stop has a fixed cost, which grows with the JVM's classes and compiled code, and a cost for each class. So
//! batches grow until their classes account for a fair part of the stop, and stops are spread out.

use alloc::vec::Vec;

use crate::message::Stops;

const WINDOW_NS: u64 = 2_000_000_000;
/// Of any window, unless one stop alone takes longer.
const MOST_STOPPED_NS: u64 = 150_000_000;
const USUAL_STOP_NS: u64 = 100_000_000;
const BATCH_SIZES: (usize, usize) = (4, 1024);

pub struct Pacer {
    pub stops: Stops,
    batch: usize,
    /// When each recent stop ended, and its length.
    recent: Vec<(u64, u64)>,
    shortest_ns: u64,
    expected_ns: u64,
}

impl Pacer {
    pub fn new(first_batch: usize) -> Self {
        Self {
            stops: Stops::default(),
            batch: first_batch,
            recent: Vec::new(),
            shortest_ns: u64::MAX,
            expected_ns: 0,
        }
    }

    pub fn batch_size(&self) -> usize {
        self.batch
    }

    pub fn is_ready(&self, now_ns: u64) -> bool {
        let recent = self.recent.iter().filter(|(ended_ns, _)| now_ns.saturating_sub(*ended_ns) < WINDOW_NS);
        let stopped_ns: u64 = recent.map(|(_, stop_ns)| stop_ns).sum();
        stopped_ns == 0 || stopped_ns + self.expected_ns <= MOST_STOPPED_NS
    }

    pub fn record(&mut self, classes: usize, stop_ns: u64, now_ns: u64) {
        let Stops { count, total_ns, longest_ns } = self.stops;
        self.stops =
            Stops { count: count + 1, total_ns: total_ns + stop_ns, longest_ns: longest_ns.max(stop_ns) };
        self.recent.retain(|(ended_ns, _)| now_ns.saturating_sub(*ended_ns) < WINDOW_NS);
        self.recent.push((now_ns, stop_ns));
        self.shortest_ns = self.shortest_ns.min(stop_ns);
        let aim_ns = USUAL_STOP_NS.max(self.shortest_ns + self.shortest_ns / 4);
        let fitting = (classes as u64 * aim_ns / stop_ns.max(1)) as usize;
        // A small batch that was quick says nothing against a larger one.
        let least = if stop_ns <= aim_ns { self.batch } else { self.batch / 2 };
        self.batch = fitting.min(2 * classes).max(least).max(BATCH_SIZES.0).min(BATCH_SIZES.1);
        self.expected_ns = stop_ns.max(aim_ns.min(stop_ns * self.batch as u64 / classes.max(1) as u64));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// Gives the time for 3,000 classes, and the most that the JVM was stopped in any window.
    fn simulate(fixed_ns: u64, each_ns: u64) -> (u64, u64) {
        let (mut pacer, mut now_ns, mut left, mut stops) = (Pacer::new(16), 0, 3000, Vec::new());
        while left > 0 {
            now_ns += MILLISECOND;
            if pacer.is_ready(now_ns) {
                let classes = pacer.batch_size().min(left);
                let stop_ns = fixed_ns + each_ns * classes as u64;
                (left, now_ns) = (left - classes, now_ns + stop_ns);
                pacer.record(classes, stop_ns, now_ns);
                stops.push((now_ns, stop_ns));
            }
        }
        let up_to = |end_ns: u64| {
            stops
                .iter()
                .filter(|(at_ns, _)| *at_ns <= end_ns && end_ns - at_ns < WINDOW_NS)
                .map(|stop| stop.1)
                .sum()
        };
        (now_ns, stops.iter().map(|(end_ns, _)| up_to(*end_ns)).max().unwrap_or(u64::MAX))
    }

    #[test]
    fn no_window_is_stopped_for_a_tenth_of_its_length() {
        for (fixed_ms, each_us) in [(2, 20), (30, 500), (110, 200), (5, 5000)] {
            let (_, worst_ns) = simulate(fixed_ms * MILLISECOND, each_us * 1000);
            assert!(worst_ns < WINDOW_NS / 10, "{worst_ns} ns with {fixed_ms} ms and {each_us} us");
        }
    }

    #[test]
    fn a_small_jvm_is_not_kept_waiting_and_a_high_fixed_cost_is_paid_seldom() {
        assert!(simulate(2 * MILLISECOND, 20_000).0 < 200 * MILLISECOND);
        assert!(simulate(400 * MILLISECOND, 200_000).0 < 60_000 * MILLISECOND);
    }
}
