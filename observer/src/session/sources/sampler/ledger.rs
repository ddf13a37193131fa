//! Keeps one thread's samples in step with the scheduler's totals, so that its times add up to the run's length.
//!
//! Samples say where the time went, and the scheduler says how much of each kind there was.

use crate::target::SchedStat;

/// The scheduler adds to a running thread's CPU time only at its ticks.
const CPU_TOLERANCE_NS: u64 = 5_000_000;

pub struct Ledger {
    first: SchedStat,
    began_ns: u64,
    /// The time that samples have been given so far.
    cpu_ns: u64,
    blocked_ns: u64,
    /// All time in the run queue up to here has been counted.
    counted_to_ns: u64,
    last: SchedStat,
    /// This time has no sample yet.
    pub run_queue_ns: u64,
    pub throttled_ns: u64,
}

impl Ledger {
    pub fn new(first: SchedStat, began_ns: u64) -> Self {
        Self {
            first,
            began_ns,
            cpu_ns: 0,
            blocked_ns: 0,
            counted_to_ns: began_ns,
            last: first,
            run_queue_ns: 0,
            throttled_ns: 0,
        }
    }

    /// Returns the weight of a CPU sample that was taken when the thread had run for `runtime_ns`.
    pub fn weigh(&mut self, period_ns: u64, runtime_ns: u64) -> u64 {
        let owed_ns = runtime_ns.saturating_sub(self.first.cpu_ns + self.cpu_ns);
        let weight_ns = period_ns.clamp(owed_ns.saturating_sub(CPU_TOLERANCE_NS), owed_ns + CPU_TOLERANCE_NS);
        self.cpu_ns += weight_ns;
        weight_ns
    }

    /// Takes the scheduler's totals. The scheduler counts a throttled thread as being in the run queue, and only once
    /// it runs again, so `throttled_since` says how much of the time since a given one was throttled.
    pub fn update(
        &mut self,
        totals: SchedStat,
        now_ns: u64,
        is_blocked: bool,
        throttled_since: impl FnOnce(u64) -> u64,
    ) {
        let ready_ns = totals.run_queue_ns.saturating_sub(self.last.run_queue_ns);
        let throttled_ns = if ready_ns > 0 { throttled_since(self.counted_to_ns).min(ready_ns) } else { 0 };
        self.throttled_ns += throttled_ns;
        self.run_queue_ns += ready_ns - throttled_ns;
        if is_blocked || totals.timeslices != self.last.timeslices {
            self.counted_to_ns = now_ns;
        }
        self.last = totals;
    }

    /// Returns the blocked time that has no sample yet. The totals are exact only while the thread is blocked.
    pub fn take_blocked(&mut self, now_ns: u64) -> u64 {
        let used_ns = self.last.cpu_ns.saturating_sub(self.first.cpu_ns)
            + self.last.run_queue_ns.saturating_sub(self.first.run_queue_ns);
        let weight_ns = now_ns.saturating_sub(self.began_ns + used_ns + self.blocked_ns);
        self.blocked_ns += weight_ns;
        weight_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn totals(cpu_ms: u64, run_queue_ms: u64, timeslices: u64) -> SchedStat {
        SchedStat { cpu_ns: cpu_ms * MS, run_queue_ns: run_queue_ms * MS, timeslices }
    }

    #[test]
    fn blocked_time_is_what_the_scheduler_leaves() {
        let mut ledger = Ledger::new(totals(500, 70, 9), 1000 * MS);
        ledger.update(totals(520, 100, 12), 1100 * MS, true, |_| 25 * MS);
        assert_eq!(
            [ledger.run_queue_ns, ledger.throttled_ns, ledger.take_blocked(1100 * MS)],
            [5 * MS, 25 * MS, 50 * MS]
        );
        assert_eq!(ledger.take_blocked(1110 * MS), 10 * MS);
    }

    #[test]
    fn cpu_samples_keep_their_period_until_they_drift_from_the_schedulers_total() {
        let mut ledger = Ledger::new(totals(500, 0, 1), 0);
        let weights = [512, 519, 560, 561, 562].map(|runtime_ms| ledger.weigh(10 * MS, runtime_ms * MS) / MS);
        assert_eq!(weights, [10, 10, 35, 10, 5]);
    }
}
