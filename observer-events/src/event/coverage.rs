//! Probes that cost a JVM more than its overhead budget are attached in windows, with gaps between them.
//!
//! Delivered events are never estimates. The events in a gap are estimated from the window before that gap.

use serde::{Deserialize, Serialize};

use super::{Pid, Time};

/// Probes that are attached and detached together. The order of the variants is part of the recording format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Family {
    /// Collections, memory pools and safepoints.
    Pauses,
    Locks,
    Classes,
    Compiles,
    Threads,
    /// Parks, sleeps and `Object.wait`.
    Waits,
    Allocations,
    Exceptions,
    Pinning,
    Io,
    /// The reasons why threads left the CPU, and what woke them.
    Scheduling,
    /// The functions that allocate native memory, those that free it, and `mmap` with its kin.
    Malloc,
    Free,
    Mmap,
}

impl Family {
    pub const ALL: [Self; 14] = [
        Self::Pauses,
        Self::Locks,
        Self::Classes,
        Self::Compiles,
        Self::Threads,
        Self::Waits,
        Self::Allocations,
        Self::Exceptions,
        Self::Pinning,
        Self::Io,
        Self::Scheduling,
        Self::Malloc,
        Self::Free,
        Self::Mmap,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pauses => "pauses",
            Self::Locks => "locks",
            Self::Classes => "classes",
            Self::Compiles => "compiles",
            Self::Threads => "threads",
            Self::Waits => "waits",
            Self::Allocations => "allocations",
            Self::Exceptions => "exceptions",
            Self::Pinning => "pinning",
            Self::Io => "io",
            Self::Scheduling => "scheduling",
            Self::Malloc => "malloc",
            Self::Free => "free",
            Self::Mmap => "mmap",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Coverage {
    pub time: Time,
    pub pid: Pid,
    pub family: Family,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// The probes have gone over the budget, and the first window begins.
    WindowBegins,
    GapBegins,
    /// Another window begins, unless tracing is ending.
    GapEnds(Estimate),
}

/// The estimated contents of a gap, as a multiple of the preceding window's, in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    pub gap_ns: u64,
    /// The scale for counts and sizes, which allows for the JVM running faster without the probes.
    pub count_scale: u64,
    pub time_scale: u64,
}

impl Estimate {
    pub const SCALE_UNIT: u64 = 1000;

    pub fn count(&self, in_window: u64) -> u64 {
        scale(in_window, self.count_scale)
    }

    pub fn time_ns(&self, in_window_ns: u64) -> u64 {
        scale(in_window_ns, self.time_scale)
    }
}

fn scale(value: u64, thousandths: u64) -> u64 {
    let unit = u128::from(Estimate::SCALE_UNIT);
    ((u128::from(value) * u128::from(thousandths) + unit / 2) / unit).try_into().unwrap_or(u64::MAX)
}
