//! Says when the next pass over the threads is made, and what time it stands for.
//!
//! Time is cut into slices, each with one pass at a random moment. A slice's length is fixed before it begins, so the
//! sum is fair to waits of any length, however the pace changes. A fixed moment could keep step with work that repeats.

#[derive(Default)]
pub struct Schedule {
    pub due_ns: u64,
    slice_end_ns: u64,
}

impl Schedule {
    /// How far beyond `now_ns` the slice of a pass at that time reaches.
    pub fn ahead_ns(&self, now_ns: u64) -> u64 {
        self.slice_end_ns.saturating_sub(now_ns)
    }

    /// A pass that was late, at `passed_ns`, has stood for all the time up to then.
    pub fn begin_slice(&mut self, passed_ns: u64, length_ns: u64) {
        let start_ns = self.slice_end_ns.max(passed_ns);
        (self.due_ns, self.slice_end_ns) = (start_ns + fastrand::u64(0..=length_ns), start_ns + length_ns);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_quickens_the_pace_is_not_overrated() {
        const RUNS: u64 = 20_000;
        for wait in [5_000..5_100, 5_000..6_000, 5_300..8_300] {
            let mut total = 0;
            for _ in 0..RUNS {
                let (mut schedule, mut length) = (Schedule::default(), 1000);
                schedule.begin_slice(0, length);
                while schedule.due_ns < 10_000 {
                    if wait.contains(&schedule.due_ns) {
                        (total, length) = (total + length, 100);
                    }
                    schedule.begin_slice(schedule.due_ns, length);
                }
            }
            let truth = wait.end - wait.start;
            assert!((total / RUNS).abs_diff(truth) < truth / 8, "{} for {wait:?}", total / RUNS);
        }
    }
}
