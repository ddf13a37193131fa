//! A timestamp, on both the wall clock and the clock that durations use.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    pub unix_ns: u64,
    /// A monotonic clock that stands still while jvmscope has the JVM paused. Durations use it.
    pub running_ns: u64,
}

impl Time {
    pub fn earlier_by(self, ns: u64) -> Self {
        Self { unix_ns: self.unix_ns.saturating_sub(ns), running_ns: self.running_ns.saturating_sub(ns) }
    }

    pub fn later_by(self, ns: u64) -> Self {
        Self { unix_ns: self.unix_ns.saturating_add(ns), running_ns: self.running_ns.saturating_add(ns) }
    }
}
