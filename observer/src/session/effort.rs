//! A kernel thread's CPU clock, which it lends to whichever Java thread is running on it.

use observer_events::event::{ThreadCounters, Time};

#[derive(Default)]
pub struct CpuClock {
    pub off_cpu_ns: u64,
    /// Its reading at the last event, and the running time then.
    last: Option<(u64, u64)>,
    /// The kernel's own count, as this clock would have it.
    runtime_ns: u64,
}

impl CpuClock {
    pub fn new(runtime_ns: u64) -> Self {
        Self { runtime_ns, ..Self::default() }
    }

    /// Charges `counters` with the CPU time since the last event. It never grows faster than the running time.
    #[inline]
    pub fn advance(&mut self, fired_ns: u64, time: Time, counters: &mut ThreadCounters) {
        let reading = fired_ns.wrapping_sub(self.off_cpu_ns);
        if let Some((last, last_running_ns)) = self.last.replace((reading, time.running_ns)) {
            let used_ns = reading.saturating_sub(last).min(time.running_ns.saturating_sub(last_running_ns));
            counters.cpu_ns += used_ns;
            self.runtime_ns += used_ns;
        }
    }

    /// As [`CpuClock::advance`], at a time with no event, from the kernel's coarser count.
    pub fn catch_up(&mut self, runtime_ns: u64, time: Time, counters: &mut ThreadCounters) {
        if let Some((_, last_running_ns)) = self.last.take() {
            counters.cpu_ns += runtime_ns
                .saturating_sub(self.runtime_ns)
                .min(time.running_ns.saturating_sub(last_running_ns));
        }
    }
}
