//! What calls, samples and events add up to.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The number of calls, samples or events.
    pub count: u64,
    pub elapsed_ns: u64,
    pub cpu_ns: u64,
    pub bytes: u64,
}

impl Cost {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.elapsed_ns = self.elapsed_ns.saturating_add(other.elapsed_ns);
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    /// Keeps only the count, for calls whose time is counted elsewhere.
    pub fn count_only(self) -> Self {
        Self { count: self.count, ..Self::default() }
    }

    /// Subtracts what a callee cost, and keeps the count.
    #[inline]
    pub fn less(self, callee: Self) -> Self {
        Self {
            count: self.count,
            elapsed_ns: self.elapsed_ns.saturating_sub(callee.elapsed_ns),
            cpu_ns: self.cpu_ns.saturating_sub(callee.cpu_ns),
            bytes: self.bytes.saturating_sub(callee.bytes),
        }
    }

    pub fn is_zero(self) -> bool {
        self == Self::default()
    }
}

/// What rows are ordered by, and stacks are weighed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    #[default]
    Elapsed,
    Cpu,
    Alloc,
    Lock,
}

impl Measure {
    /// A profile of locks holds nothing but lock waits, so its elapsed time is the time waited.
    pub fn of(self, cost: Cost) -> u64 {
        match self {
            Self::Elapsed | Self::Lock => cost.elapsed_ns,
            Self::Cpu => cost.cpu_ns,
            Self::Alloc => cost.bytes,
        }
    }

    pub fn name(self) -> &'static str {
        ["elapsed", "cpu", "alloc", "lock"][self as usize]
    }

    /// The name of a million of what [`Measure::of`] counts.
    pub fn unit(self) -> &'static str {
        if self == Self::Alloc { "MB" } else { "ms" }
    }

    /// Calls and samples have these measures. The others need events with stacks.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Elapsed | Self::Cpu)
    }
}
