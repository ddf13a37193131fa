//! What calls, samples and events add up to.

use observer_events::event::sample::SampleType;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The number of calls, samples or events.
    pub count: u64,
    pub elapsed_ns: u64,
    pub cpu_ns: u64,
    /// Bytes, or exceptions.
    pub amount: u64,
}

impl Cost {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.elapsed_ns = self.elapsed_ns.saturating_add(other.elapsed_ns);
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.amount = self.amount.saturating_add(other.amount);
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
            amount: self.amount.saturating_sub(callee.amount),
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
    Live,
    Nativemem,
    Lock,
    Holder,
    Exceptions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Bytes,
    Exceptions,
}

impl From<SampleType> for Measure {
    fn from(sample_type: SampleType) -> Self {
        [Self::Alloc, Self::Live, Self::Nativemem, Self::Lock, Self::Holder, Self::Exceptions]
            [sample_type as usize]
    }
}

impl Measure {
    /// A profile of locks holds nothing but lock waits, so its elapsed time is the time waited.
    pub fn of(self, cost: Cost) -> u64 {
        match self {
            Self::Elapsed | Self::Lock | Self::Holder => cost.elapsed_ns,
            Self::Cpu => cost.cpu_ns,
            Self::Alloc | Self::Live | Self::Nativemem | Self::Exceptions => cost.amount,
        }
    }

    /// The cost of one event or sample that has `amount` of this measure.
    pub fn cost(self, amount: u64) -> Cost {
        match self.unit() {
            Unit::Nanoseconds => Cost { count: 1, elapsed_ns: amount, ..Cost::default() },
            Unit::Bytes | Unit::Exceptions => Cost { count: 1, amount, ..Cost::default() },
        }
    }

    /// `None` for the two times, which every profile and every call has.
    pub fn sample_type(self) -> Option<SampleType> {
        SampleType::ALL.into_iter().find(|sample_type| Self::from(*sample_type) == self)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Elapsed | Self::Cpu)
    }

    pub fn name(self) -> &'static str {
        self.sample_type().map_or(if self == Self::Cpu { "cpu" } else { "elapsed" }, SampleType::name)
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Elapsed | Self::Cpu | Self::Lock | Self::Holder => Unit::Nanoseconds,
            Self::Alloc | Self::Live | Self::Nativemem => Unit::Bytes,
            Self::Exceptions => Unit::Exceptions,
        }
    }

    /// The heading of a column of totals, for a profile of events or of other samples than time's.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Elapsed | Self::Cpu | Self::Lock => "waited ms",
            Self::Alloc => "allocated MB",
            Self::Live => "live MB",
            Self::Nativemem => "unfreed MB",
            Self::Holder => "held up ms",
            Self::Exceptions => "exceptions",
        }
    }
}

impl Unit {
    /// The name of what [`Unit::show`] gives.
    pub fn label(self) -> &'static str {
        ["ms", "MB", "throws"][self as usize]
    }

    /// Gives milliseconds, megabytes or a count. Samples of time are too coarse for more digits.
    pub fn show(self, amount: u64) -> String {
        match self {
            Self::Nanoseconds => format!("{:.1}", amount as f64 / 1e6),
            Self::Bytes => format!("{:.2}", amount as f64 / 1e6),
            Self::Exceptions => amount.to_string(),
        }
    }
}
