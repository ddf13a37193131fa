//! Adds the samples of one type to a profile: those of memory, of locks or of exceptions. The last frame is the class.

use observer_events::event::coverage::{Change, Coverage};
use observer_events::event::sample::{self, SampleType};
use observer_events::event::{Pid, Thread, Time, java_type};
use rustc_hash::FxHashMap;

use super::generated;
use super::profile::Profile;
use super::samples::Sample;
use super::stacks::{MAX_STACKS, StackId};
use crate::cost::{Cost, Unit};
use crate::range::Interval;

pub struct ValueSamples {
    sample_type: SampleType,
    /// For each JVM that is over its budget, what each thread and stack has had in the latest window.
    windows: FxHashMap<Pid, FxHashMap<(u32, StackId), u64>>,
}

impl ValueSamples {
    pub fn new(sample_type: SampleType) -> Self {
        Self { sample_type, windows: FxHashMap::default() }
    }

    pub fn add(&mut self, time: Time, thread: &Thread, sample: &sample::Sample, profile: &mut Profile) {
        let Some(value) = sample.value.as_ref().filter(|value| value.sample_type == self.sample_type) else {
            return;
        };
        let began_ns = time.unix_ns.saturating_sub(value.age_ns).max(profile.start.time.unix_ns);
        let is_wait = profile.measure.unit() == Unit::Nanoseconds;
        let interval = Interval::new(began_ns, if is_wait { time.unix_ns } else { began_ns });
        let window = self.windows.get_mut(&thread.pid);
        // A window before the time range may stand in for a gap inside it.
        if window.is_none() && profile.range.overlap(interval).is_none() {
            return;
        }
        let Profile { symbols, stacks, samples, threads, .. } = profile;
        if stacks.count() >= MAX_STACKS {
            samples.dropped += 1;
            return;
        }
        let class = value.class.as_ref().map(|class| symbols.class(&java_type(&generated::stable(class))));
        let root = symbols.root(&sample.end);
        let stack = stacks.add(
            root.into_iter()
                .chain(sample.frames.iter().rev().map(|frame| symbols.sampled(frame)))
                .chain(class),
        );
        let thread = threads.row(thread, Some(sample.role)).0;
        if let Some(window) = window {
            let sum = window.entry((thread, stack)).or_default();
            *sum = sum.saturating_add(value.amount);
        }
        add_in_range(
            Sample::traced(interval, profile.measure.cost(value.amount), stack, thread),
            value.is_estimate,
            profile,
        );
    }

    /// Spreads each window's stacks over the gap after it, scaled to what the gap is thought to have held.
    pub fn follow(&mut self, &Coverage { time, pid, family, change }: &Coverage, profile: &mut Profile) {
        if self.sample_type.scaled_with() != Some(family) || change == Change::GapBegins {
            return;
        }
        let window = self.windows.insert(pid, FxHashMap::default()).unwrap_or_default();
        let Change::GapEnds(estimate) = change else { return };
        let gap = Interval::ending(time.unix_ns, estimate.gap_ns);
        for ((thread, stack), amount) in window {
            let cost = Cost { count: 0, ..profile.measure.cost(estimate.count(amount)) };
            add_in_range(Sample::traced(gap, cost, stack, thread), true, profile);
        }
    }
}

fn add_in_range(sample: Sample, is_estimate: bool, profile: &mut Profile) {
    if let Some(part) = sample.clipped(profile.range) {
        profile.samples.add(Sample { is_estimate, ..part });
        profile.is_estimate |= is_estimate;
    }
}
