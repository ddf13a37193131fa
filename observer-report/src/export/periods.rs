//! Turns time into a number of samples, for formats in which all samples weigh the same.
//!
//! A profile's samples do not: one of a blocked thread may stand for many periods, and a time range cuts some short.

/// Each remainder is carried on, so any run of consecutive amounts is right to within one period.
#[derive(Clone, Copy)]
pub struct Periods {
    period: u64,
    carried: u64,
}

impl Periods {
    pub fn new(period: u64) -> Self {
        Self { period: period.max(1), carried: period / 2 }
    }

    pub fn count(&mut self, amount: u64) -> u64 {
        let owed = amount.saturating_add(self.carried);
        self.carried = owed % self.period;
        owed / self.period
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_periods_are_exact_and_parts_add_up() {
        let mut periods = Periods::new(10);
        assert_eq!(
            [30, 3, 3, 10, 3, 3, 3, 250].map(|amount| periods.count(amount)),
            [3, 0, 1, 1, 0, 0, 1, 25]
        );
    }
}
