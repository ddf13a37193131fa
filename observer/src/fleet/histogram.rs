//! A histogram of durations.

use observer_events::event::coverage::Estimate;

const MILLISECOND: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DurationHistogram {
    pub count: u64,
    pub total_ns: u64,
    pub longest_ns: u64,
    /// For each of [`DurationHistogram::BOUNDS_NS`], the number of durations at or below that bound.
    pub at_most: [u64; Self::BOUNDS_NS.len()],
}

impl DurationHistogram {
    /// The bounds include the four that OpenTelemetry advises for garbage collections: 10 ms, 100 ms, 1 s and 10 s.
    pub const BOUNDS_NS: [u64; 8] = [
        MILLISECOND / 10,
        MILLISECOND,
        10 * MILLISECOND,
        30 * MILLISECOND,
        100 * MILLISECOND,
        300 * MILLISECOND,
        1000 * MILLISECOND,
        10_000 * MILLISECOND,
    ];

    /// Adds the estimated contents of a gap, scaled from the window before it.
    pub fn add_estimate(&mut self, window: &Self, estimate: Estimate) {
        self.count += estimate.count(window.count);
        self.total_ns = self.total_ns.saturating_add(estimate.time_ns(window.total_ns));
        for (count, in_window) in self.at_most.iter_mut().zip(window.at_most) {
            *count += estimate.count(in_window);
        }
    }

    pub fn add(&mut self, nanoseconds: u64) {
        self.count += 1;
        self.total_ns = self.total_ns.saturating_add(nanoseconds);
        self.longest_ns = self.longest_ns.max(nanoseconds);
        for (count, bound) in self.at_most.iter_mut().zip(Self::BOUNDS_NS) {
            *count += u64::from(nanoseconds <= bound);
        }
    }
}
