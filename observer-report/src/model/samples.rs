//! What each thread spent under each stack, and when.
//!
//! Calls and events are too many to keep. Past a limit, those that share a thread, a stack and a slice of time are merged.
//! Sums are then exact for any range that begins and ends with a slice.

use observer_events::event::wait::WaitKind;
use rustc_hash::FxHashMap;

use super::stacks::StackId;
use crate::cost::Cost;
use crate::range::Interval;

pub const MAX_SAMPLES: usize = 1 << 23;
/// Slices are widened at this many samples, and then each time that the number has doubled.
const MERGE_AT: usize = 1 << 18;
const NARROWEST_SLICE_NS: u64 = 100_000;
/// Wider slices would leave too little of the timeline.
const FEWEST_SLICES: u64 = 200;

#[derive(Clone, Copy)]
pub struct Sample {
    /// The cost is spread evenly over this interval.
    pub interval: Interval,
    pub cost: Cost,
    pub stack: StackId,
    pub thread: u32,
    pub category: Category,
    /// It is known for a Java thread that was sampled on a CPU.
    pub root: Option<Root>,
    /// It is known for a sample of a thread that was off the CPU.
    pub reason: Option<Reason>,
    /// Its cost makes up for what was not seen, so it is no single event.
    pub is_estimate: bool,
}

/// Why a sampled thread was off the CPU.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reason {
    Wait(WaitKind),
    /// It was waiting for work.
    Idle,
    Other,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Wait(kind) => kind.name(),
            Self::Idle => "idle",
            Self::Other => "other",
        }
    }
}

/// Whether a stack reaches its thread's first frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Root {
    Reached,
    Cut,
    Broken,
}

impl Sample {
    pub fn traced(interval: Interval, cost: Cost, stack: StackId, thread: u32) -> Self {
        Self {
            interval,
            cost,
            stack,
            thread,
            category: Category::Traced,
            root: None,
            reason: None,
            is_estimate: false,
        }
    }

    pub fn clipped(&self, range: Interval) -> Option<Self> {
        Some(Self {
            interval: range.overlap(self.interval)?,
            cost: range.clip(self.cost, self.interval),
            ..*self
        })
    }
}

/// What a sample's thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Category {
    Compiled,
    Interpreted,
    Native,
    Vm,
    Collector,
    Compiler,
    Kernel,
    Blocked,
    /// The sample stands for traced calls or events.
    Traced,
}

impl Category {
    pub const ALL: [Self; 9] = [
        Self::Compiled,
        Self::Interpreted,
        Self::Native,
        Self::Vm,
        Self::Collector,
        Self::Compiler,
        Self::Kernel,
        Self::Blocked,
        Self::Traced,
    ];

    /// Gives its name in JSON and its phrase in text.
    pub fn describe(self) -> (&'static str, &'static str) {
        [
            ("compiled", "compiled Java"),
            ("interpreted", "interpreted Java"),
            ("native", "native code"),
            ("vm", "the JVM's runtime"),
            ("collector", "garbage collection"),
            ("compiler", "JIT compilation"),
            ("kernel", "the kernel"),
            ("blocked", "blocked"),
            ("traced", "traced code"),
        ][self as usize]
    }
}

/// Adds up the time off the CPU for each reason. The longest comes first.
pub fn time_by_reason<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Vec<(Reason, u64)> {
    let mut sums = FxHashMap::<Reason, u64>::default();
    for (reason, elapsed_ns) in
        samples.into_iter().filter_map(|sample| Some((sample.reason?, sample.cost.elapsed_ns)))
    {
        let sum = sums.entry(reason).or_default();
        *sum = sum.saturating_add(elapsed_ns);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(reason, elapsed_ns)| (!elapsed_ns, reason.name()));
    sums
}

#[derive(Default)]
pub struct Samples {
    pub all: Vec<Sample>,
    /// The number that were left out, past the limit.
    pub dropped: u64,
    /// Slices count from this time.
    pub origin_ns: u64,
    /// It is 0 while nothing has been merged, and the greatest value if the times are not wanted.
    pub slice_ns: u64,
    /// The last merged sample of each thread and stack.
    merged: FxHashMap<(u32, StackId), usize>,
    after_last_merge: usize,
}

impl Samples {
    pub fn push(&mut self, sample: Sample) {
        if self.all.len() < MAX_SAMPLES { self.all.push(sample) } else { self.dropped += 1 }
    }

    /// Adds a sample that may be merged with others.
    pub fn add(&mut self, sample: Sample) {
        self.add_to_slices(sample);
        if self.all.len() < MERGE_AT.max(2 * self.after_last_merge) {
            return;
        }
        let widest_ns = sample.interval.end_ns.saturating_sub(self.origin_ns) / FEWEST_SLICES;
        while self.all.len() > MERGE_AT / 2 && self.wider_slice_ns() <= widest_ns {
            self.slice_ns = self.wider_slice_ns();
            self.merged.clear();
            for sample in std::mem::take(&mut self.all) {
                self.add_to_slices(sample);
            }
        }
        self.after_last_merge = self.all.len();
    }

    /// The widths are round numbers, and each is a multiple of the last: 1, 5, 10, 50.
    fn wider_slice_ns(&self) -> u64 {
        match self.slice_ns {
            0 => NARROWEST_SLICE_NS,
            width => width.saturating_mul(if width == 10u64.pow(width.ilog10()) { 5 } else { 2 }),
        }
    }

    fn add_to_slices(&mut self, sample: Sample) {
        let (Interval { start_ns, end_ns }, width_ns) = (sample.interval, self.slice_ns);
        if end_ns - start_ns >= width_ns || start_ns < self.origin_ns {
            return self.push(sample);
        }
        let first = Interval::starting(start_ns - (start_ns - self.origin_ns) % width_ns, width_ns);
        for slice in [first, Interval::starting(first.end_ns, width_ns)] {
            let Some(part) = sample.clipped(slice) else { continue };
            let last = self.merged.entry((part.thread, part.stack)).or_insert(usize::MAX);
            match self.all.get_mut(*last).filter(|last| last.interval == slice) {
                Some(last) => last.cost.add(part.cost),
                None => {
                    *last = self.all.len();
                    self.push(Sample { interval: slice, ..part });
                }
            }
        }
    }

    /// Merges all the samples that differ only in their times.
    pub fn totals(&self) -> Vec<Sample> {
        let (mut totals, mut positions) = (Vec::<Sample>::new(), FxHashMap::default());
        for sample in &self.all {
            let key = (sample.stack, sample.thread, sample.category, sample.root, sample.reason);
            let position = *positions.entry(key).or_insert(totals.len() as u32);
            match totals.get_mut(position as usize) {
                Some(total) => total.cost.add(sample.cost),
                None => totals.push(*sample),
            }
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_past_the_limit_are_counted_and_not_kept() {
        let mut samples = Samples::default();
        (0..8_388_610).for_each(|_| samples.push(Sample::traced(Interval::ALL, Cost::default(), 0, 0)));
        assert_eq!((samples.all.len(), samples.dropped), (8_388_608, 2));
    }
}
