//! Chooses the sampling interval: the shortest that the overhead budget allows, since a leak is a small part of all
//! that is allocated.

/// HotSpot's own interval, in bytes. No function reads the interval, so this is the one that is put back.
pub const DEFAULT: u32 = 512 << 10;
/// The first interval is this divided by the share, so that it is 128 KB for 1%.
const FIRST_AT_FULL_SHARE: f64 = 1280.0;
pub const SHORTEST: u32 = 16 << 10;
const LONGEST: u32 = 1 << 30;
/// The interval is reviewed after this long, or once this long's allowance for one core has been spent.
const WINDOW_NS: u64 = 250_000_000;

pub struct IntervalControl {
    pub bytes: u32,
    /// The share of the JVM's CPU time that samples may take.
    share: f64,
    window: Totals,
}

/// Running totals: the time, the process's CPU time, and the cost of the samples.
#[derive(Clone, Copy)]
pub struct Totals {
    pub time_ns: u64,
    pub cpu_ns: u64,
    pub spent_ns: u64,
}

impl IntervalControl {
    pub fn new(share: f64, totals: Totals) -> Self {
        Self { bytes: ((FIRST_AT_FULL_SHARE / share) as u32).clamp(SHORTEST, LONGEST), share, window: totals }
    }

    pub fn is_due(&self, time_ns: u64, spent_ns: u64) -> bool {
        time_ns - self.window.time_ns >= WINDOW_NS
            || (spent_ns - self.window.spent_ns) as f64 > self.share * WINDOW_NS as f64
    }

    /// The interval rises at once, and falls by at most half, so that a pause in allocation does not end in a burst of samples.
    pub fn review(&mut self, totals: Totals) {
        let before = core::mem::replace(&mut self.window, totals);
        // A JVM that uses less than one core is allowed the share of one core.
        let base_ns = (totals.time_ns - before.time_ns).max(totals.cpu_ns.saturating_sub(before.cpu_ns));
        let load = (totals.spent_ns - before.spent_ns) as f64 / (self.share * base_ns as f64).max(1.0);
        self.bytes = ((f64::from(self.bytes) * load.max(0.5)) as u32).clamp(SHORTEST, LONGEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_settles_at_the_share_whatever_the_rate_of_allocation() {
        const STEP_NS: u64 = 50_000_000;
        const SAMPLE_NS: u64 = 10_000;
        for (bytes_per_step, cores) in [(10 << 20, 1), (200 << 20, 1), (5 << 30, 64)] {
            let mut totals = Totals { time_ns: 0, cpu_ns: 0, spent_ns: 0 };
            let mut control = IntervalControl::new(0.01, totals);
            for _ in 0..1200 {
                totals.time_ns += STEP_NS;
                totals.cpu_ns += STEP_NS * cores;
                totals.spent_ns += bytes_per_step * SAMPLE_NS / u64::from(control.bytes);
                if control.is_due(totals.time_ns, totals.spent_ns) {
                    control.review(totals);
                }
            }
            let share = totals.spent_ns as f64 / totals.cpu_ns as f64;
            assert!((0.009..0.011).contains(&share), "{bytes_per_step}: {share}");
        }
    }
}
