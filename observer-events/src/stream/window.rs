//! A period in which the overhead budget keeps a family's probes attached.

use crate::event::coverage::Estimate;

#[derive(Clone, Copy, Default)]
pub struct Window {
    /// This is 0 for the first window, which follows no gap.
    pub attached_ns: u64,
    /// The numbers of spans that began and ended in the window.
    pub begun: u64,
    pub ended: u64,
}

impl Window {
    /// The JVM counts a wait as it begins, and sinks count it as it ends, so the estimate is scaled up for unended
    /// waits.
    pub fn allow_for_unended(&self, estimate: Estimate) -> Estimate {
        if self.ended == 0 || self.begun <= self.ended {
            return estimate;
        }
        let with_window = u128::from(estimate.count_scale) + u128::from(Estimate::SCALE_UNIT);
        let scale = with_window * u128::from(self.begun) / u128::from(self.ended);
        Estimate { count_scale: u64::try_from(scale).unwrap_or(u64::MAX) - Estimate::SCALE_UNIT, ..estimate }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_total_is_that_of_the_waits_that_began() {
        let (window, estimate) = (
            Window { attached_ns: 0, begun: 400, ended: 100 },
            Estimate { count_scale: 9000, ..Estimate::default() },
        );
        assert_eq!(100 + window.allow_for_unended(estimate).count(100), 4000);
    }
}
