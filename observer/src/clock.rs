//! The stream's clocks: one that never runs backwards, and one for each JVM that stands still while it is paused.

use std::time::{Duration, Instant};

use std::fmt::Display;
use std::sync::LazyLock;

use nix::time::{ClockId, clock_gettime};
use observer_events::event::Time;

const SMALLEST_STEP_NS: u64 = 500_000_000;

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// Restarts the period if it has passed.
pub fn is_due(last: &mut Instant, period: Duration) -> bool {
    let is_due = last.elapsed() >= period;
    if is_due {
        *last = Instant::now();
    }
    is_due
}

/// The monotonic clock as eBPF programs read it, without the offset of jvmscope's own time namespace.
pub fn monotonic_ns() -> u64 {
    static OWN_OFFSET_NS: LazyLock<i64> = LazyLock::new(|| namespace_offset_ns("self"));
    read(ClockId::CLOCK_MONOTONIC).wrapping_sub(*OWN_OFFSET_NS as u64)
}

pub fn thread_cpu_ns() -> u64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// `process` names a folder of `/proc`. A kernel without time namespaces has no such file.
pub fn namespace_offset_ns(process: impl Display) -> i64 {
    let offsets = std::fs::read_to_string(format!("/proc/{process}/timens_offsets")).unwrap_or_default();
    let mut numbers = offsets.split_whitespace().skip(1).map(|number| number.parse::<i64>().unwrap_or(0));
    numbers.next().unwrap_or(0).wrapping_mul(1_000_000_000).wrapping_add(numbers.next().unwrap_or(0))
}

pub struct Clock {
    unix_offset_ns: u64,
    latest_ns: u64,
}

impl Clock {
    pub fn new() -> Self {
        Self { unix_offset_ns: read(ClockId::CLOCK_REALTIME).wrapping_sub(monotonic_ns()), latest_ns: 0 }
    }

    /// Follows a step of the system's clock, as when NTP first sets it, or the host resumes.
    pub fn follow_system_time(&mut self) {
        let (before_ns, offset_ns, after_ns) = (monotonic_ns(), Self::new().unix_offset_ns, monotonic_ns());
        // A thread that is preempted between two readings finds a false step.
        if (offset_ns.wrapping_sub(self.unix_offset_ns) as i64).unsigned_abs()
            > SMALLEST_STEP_NS + (after_ns - before_ns)
        {
            self.unix_offset_ns = offset_ns;
        }
    }

    /// A thread reads the time and then takes its place in the ring, so a record can follow one with a
    /// later time. At that later time its thread was still inside the probe, so that time is just as true for it.
    pub fn advance(&mut self, monotonic_ns: u64, pauses: &Pauses) -> Time {
        self.latest_ns = self.latest_ns.max(monotonic_ns);
        self.latest(pauses)
    }

    pub fn latest_ns(&self) -> u64 {
        self.latest_ns
    }

    /// Unlike [`Clock::advance`], this does not keep later events from having earlier times.
    pub fn now(&self) -> Time {
        let running_ns = monotonic_ns();
        Time { unix_ns: running_ns.wrapping_add(self.unix_offset_ns), running_ns }
    }

    pub fn latest(&self, pauses: &Pauses) -> Time {
        Time {
            unix_ns: self.latest_ns.wrapping_add(self.unix_offset_ns),
            running_ns: pauses.running_ns(self.latest_ns),
        }
    }
}

/// Only the last pause is kept separately: a JVM is continued only once the records before its pause are read.
#[derive(Default)]
pub struct Pauses {
    earlier_ns: u64,
    last: std::ops::Range<u64>,
}

impl Pauses {
    /// Returns how much of the pause was not already counted.
    pub fn add(&mut self, from_ns: u64, to_ns: u64) -> u64 {
        self.earlier_ns += self.last.end - self.last.start;
        let from_ns = from_ns.max(self.last.end);
        self.last = from_ns..to_ns.max(from_ns);
        self.last.end - from_ns
    }

    fn running_ns(&self, monotonic_ns: u64) -> u64 {
        let in_last = monotonic_ns.clamp(self.last.start, self.last.end) - self.last.start;
        monotonic_ns.saturating_sub(self.earlier_ns + in_last)
    }
}

pub fn ticks_to_ns(ticks: u64) -> u64 {
    ticks.saturating_mul(1_000_000_000 / procfs::ticks_per_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_time_stands_still_in_pauses() {
        let mut pauses = Pauses::default();
        pauses.add(100, 150);
        assert_eq!([90, 120, 160].map(|time| pauses.running_ns(time)), [90, 100, 110]);
        pauses.add(200, 300);
        assert_eq!([190, 250, 310].map(|time| pauses.running_ns(time)), [140, 150, 160]);
    }
}
