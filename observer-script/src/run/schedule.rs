//! When each timer is next due. Timers follow the stream's time, and never a clock of their own.

use crate::program::Period;

pub struct Schedule {
    /// Each timer, with the Unix time at which it is due.
    timers: Vec<(Period, u64)>,
    earliest_ns: u64,
    random: fastrand::Rng,
}

impl Schedule {
    pub fn new(periods: impl Iterator<Item = Period>) -> Self {
        let timers = periods.map(|period| (period, u64::MAX)).collect();
        Self { timers, earliest_ns: u64::MAX, random: fastrand::Rng::with_seed(0) }
    }

    /// Restarts every timer's interval.
    pub fn start(&mut self, now_ns: u64) {
        (0..self.timers.len()).for_each(|timer| self.set(timer, now_ns));
        self.find_earliest();
    }

    /// Restarts only the timers that are overdue.
    pub fn skip_to(&mut self, now_ns: u64) {
        for timer in 0..self.timers.len() {
            if self.timers[timer].1 <= now_ns {
                self.set(timer, now_ns);
            }
        }
        self.find_earliest();
    }

    #[inline]
    pub fn is_due(&self, now_ns: u64) -> bool {
        self.earliest_ns <= now_ns
    }

    /// Returns the position and due time of the earliest due timer. A tie goes to the first in the script.
    pub fn take_due(&mut self, now_ns: u64) -> Option<(usize, u64)> {
        let due_ns = self.earliest_ns;
        let timer = self.timers.iter().position(|(_, at)| *at == due_ns).filter(|_| self.is_due(now_ns))?;
        self.set(timer, due_ns);
        self.find_earliest();
        Some((timer, due_ns))
    }

    fn set(&mut self, timer: usize, from_ns: u64) {
        let (Period { interval_ns, jitter_ns }, due_ns) = &mut self.timers[timer];
        let wait_ns = self.random.u64(*interval_ns - *jitter_ns..=*interval_ns + *jitter_ns);
        *due_ns = from_ns.saturating_add(wait_ns.max(1));
    }

    fn find_earliest(&mut self) {
        self.earliest_ns = self.timers.iter().map(|(_, due_ns)| *due_ns).min().unwrap_or(u64::MAX);
    }
}
