//! A kernel thread's CPU clock. Its time is charged to the Java thread, platform or virtual, that is running.

use observer_events::event::{ThreadCounters, Time};

/// In a gap of the overhead budget, the kernel holds back less time off the CPU than this.
const MAX_LATE_NS: u64 = 100_000;

#[derive(Default)]
pub struct CpuClock {
    pub off_cpu_ns: u64,
    /// This clock's value at the last event, and the JVM's running time then.
    last: Option<(u64, u64)>,
    /// The kernel's total for the thread when it was first seen, plus all that has been charged since.
    runtime_ns: u64,
}

impl CpuClock {
    pub fn new(runtime_ns: u64) -> Self {
        Self { runtime_ns, ..Self::default() }
    }

    /// Charges `counters` with the CPU time since the last event. CPU time never grows faster than the running time.
    #[inline]
    pub fn advance(&mut self, fired_ns: u64, time: Time, counters: &mut ThreadCounters) {
        let mut on_cpu_ns = fired_ns.wrapping_sub(self.off_cpu_ns);
        // Time off the CPU that was reported late has been charged, and is taken from what follows.
        if let Some((last, _)) = self.last.filter(|(last, _)| last.wrapping_sub(on_cpu_ns) < MAX_LATE_NS) {
            on_cpu_ns = last;
        }
        if let Some((last, last_running_ns)) = self.last.replace((on_cpu_ns, time.running_ns)) {
            let used_ns = on_cpu_ns.saturating_sub(last).min(time.running_ns.saturating_sub(last_running_ns));
            counters.cpu_ns += used_ns;
            self.runtime_ns += used_ns;
        }
    }

    /// Charges the time after the last event, from the kernel's coarser total.
    pub fn catch_up(&mut self, runtime_ns: u64, time: Time, counters: &mut ThreadCounters) {
        if let Some((_, last_running_ns)) = self.last.take() {
            counters.cpu_ns += runtime_ns
                .saturating_sub(self.runtime_ns)
                .min(time.running_ns.saturating_sub(last_running_ns));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_excludes_time_off_the_cpu_and_never_exceeds_the_running_time() {
        let at = |running_ns| Time { unix_ns: 0, running_ns };
        let (mut clock, mut counters) = (CpuClock::new(1000), ThreadCounters::default());
        clock.advance(100, at(100), &mut counters);
        clock.off_cpu_ns = 30;
        clock.advance(200, at(200), &mut counters);
        assert_eq!(counters.cpu_ns, 70);
        // The JVM was paused for 90 of these 100 ns.
        clock.advance(300, at(210), &mut counters);
        assert_eq!(counters.cpu_ns, 80);
        clock.catch_up(1100, at(500), &mut counters);
        assert_eq!(counters.cpu_ns, 100);
    }

    #[test]
    fn time_off_the_cpu_that_is_reported_late_is_not_charged_in_the_end() {
        let (mut clock, mut counters) = (CpuClock::default(), ThreadCounters::default());
        for (now_ns, off_cpu_ns) in [(100, 0), (200, 0), (210, 60), (300, 60)] {
            clock.off_cpu_ns = off_cpu_ns;
            clock.advance(now_ns, Time { unix_ns: 0, running_ns: now_ns }, &mut counters);
        }
        assert_eq!(counters.cpu_ns, 140);
    }
}
