//! A report's time range, and the one rule by which everything is clipped to it.
//!
//! An amount is spread evenly over its interval, and a count belongs to the interval's start. So adjacent ranges add up
//! exactly to the whole. The page's `samples.js` follows the same rule.

use std::time::Duration;

use observer_events::event::Start;

use crate::cost::Cost;

/// Gives a Unix time as RFC 3339, in the local zone.
pub fn local_time(unix_ns: u64) -> String {
    let time = jiff::Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S%:z").to_string()
}

/// Unix times. The start is included and the end is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Default for Interval {
    fn default() -> Self {
        Self::ALL
    }
}

impl Interval {
    pub const ALL: Self = Self { start_ns: 0, end_ns: u64::MAX };

    pub fn new(start_ns: u64, end_ns: u64) -> Self {
        Self { start_ns, end_ns: end_ns.max(start_ns) }
    }

    pub fn starting(start_ns: u64, length_ns: u64) -> Self {
        Self::new(start_ns, start_ns.saturating_add(length_ns))
    }

    pub fn ending(end_ns: u64, length_ns: u64) -> Self {
        Self::new(end_ns.saturating_sub(length_ns), end_ns)
    }

    pub fn length_ns(self) -> u64 {
        self.end_ns - self.start_ns
    }

    #[inline]
    pub fn contains(self, time_ns: u64) -> bool {
        (self.start_ns..self.end_ns).contains(&time_ns)
    }

    /// The part of `other` that lies in this range. An instant in the range is its own part.
    pub fn overlap(self, other: Self) -> Option<Self> {
        let part = Self::new(self.start_ns.max(other.start_ns), self.end_ns.min(other.end_ns));
        (part.length_ns() > 0 || self.contains(other.start_ns)).then_some(part)
    }

    /// How much of an `amount` that is spread `over` an interval lies in this range.
    pub fn share(self, amount: u64, over: Self) -> u64 {
        let until = |time_ns: u64| {
            (u128::from(amount) * u128::from(time_ns - over.start_ns) / u128::from(over.length_ns())) as u64
        };
        match self.overlap(over) {
            None => 0,
            Some(part) if part == over => amount,
            Some(part) => until(part.end_ns) - until(part.start_ns),
        }
    }

    pub fn clip(self, cost: Cost, over: Self) -> Cost {
        Cost {
            count: if self.contains(over.start_ns) { cost.count } else { 0 },
            elapsed_ns: self.share(cost.elapsed_ns, over),
            cpu_ns: self.share(cost.cpu_ns, over),
            amount: self.share(cost.amount, over),
        }
    }
}

/// One end of a range, as the user gave it.
#[derive(Clone, Copy, Debug)]
pub enum Bound {
    /// It counts from the start of the recording.
    Offset(Duration),
    UnixNs(u64),
}

impl Bound {
    pub fn unix_ns(self, began_unix_ns: u64) -> u64 {
        match self {
            Self::Offset(offset) => {
                began_unix_ns.saturating_add(offset.as_nanos().try_into().unwrap_or(u64::MAX))
            }
            Self::UnixNs(unix_ns) => unix_ns,
        }
    }
}

/// `--from` and `--to`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub from: Option<Bound>,
    pub to: Option<Bound>,
}

impl Bounds {
    pub fn is_given(self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    pub fn resolve(self, start: &Start) -> Interval {
        let began_unix_ns = start.origin_ns();
        let last_ns = start.range.map_or(u64::MAX, |[_, to_ns]| to_ns);
        let unix_ns = |bound: Bound| bound.unix_ns(began_unix_ns).max(began_unix_ns);
        match (self.from, self.to) {
            // A call that began before a wrapped recording's start keeps all its time.
            (None, None) if start.range.is_none() => Interval::ALL,
            (from, to) => {
                Interval::new(from.map_or(began_unix_ns, unix_ns), to.map_or(u64::MAX, unix_ns).min(last_ns))
            }
        }
    }
}
