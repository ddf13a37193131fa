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

/// Only the heaviest stacks of a window outlast their profile, since a window may never end.
const MAX_CARRIED: usize = 1000;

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

    /// Moves the open windows from a profile that has `ended` to the `next`, which may get their gaps.
    pub fn carry_over(&mut self, ended: &Profile, next: &mut Profile) {
        let mut rows = FxHashMap::default();
        for window in self.windows.values_mut() {
            let mut amounts = Vec::from_iter(std::mem::take(window));
            amounts.sort_unstable_by_key(|(key, amount)| (!amount, *key));
            for (rank, ((thread, stack), amount)) in amounts.into_iter().enumerate() {
                let (name, frames) = if rank < MAX_CARRIED {
                    let import =
                        |frame| next.symbols.import(&ended.symbols.frames[frame as usize], &ended.symbols);
                    (
                        &*ended.threads.all[thread as usize].name,
                        ended.stacks.frames(stack).map(import).collect(),
                    )
                } else {
                    ("<other threads>", vec![next.symbols.placeholder("<other stacks>")])
                };
                let row = *rows.entry(name).or_insert_with(|| {
                    next.threads.all.push(super::Thread::new(None, None, name));
                    next.threads.all.len() as u32 - 1
                });
                let sum = window.entry((row, next.stacks.add(frames.into_iter().rev()))).or_default();
                *sum = sum.saturating_add(amount);
            }
        }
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
