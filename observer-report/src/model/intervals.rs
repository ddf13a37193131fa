//! Cuts one JVM's endless stream of samples into successive profiles, which add up exactly to the whole.
//!
//! An amount goes whole into the interval in which it becomes known, even if it stands for an earlier time. So nothing is
//! clipped, and no thread's time is scaled to the length of an interval.

use observer_events::event::coverage::Coverage;
use observer_events::event::sample::{Sample, SampleType};
use observer_events::event::{Thread, Time};
use observer_events::probe::Sampling;

use super::from_samples::{self, LastSamples};
use super::from_values::ValueSamples;
use super::profile::{Profile, Source};
use super::threads::Threads;

pub struct Intervals {
    sampling: Sampling,
    times: (Profile, LastSamples),
    values: Vec<(Profile, ValueSamples)>,
}

fn empty_profile(sample_type: Option<SampleType>, sampling: Sampling) -> Profile {
    let mut profile = Profile { is_sampled: true, threads: Threads::new(true), ..Profile::default() };
    profile.set_sampling(Some(sampling));
    if let Some(sample_type) = sample_type {
        (profile.source, profile.measure) = (Source::Events, sample_type.into());
        profile.samples.slice_ns = u64::MAX;
    }
    profile
}

impl Intervals {
    pub fn new(sampling: Sampling, types: &[SampleType]) -> Self {
        let values = |each: &SampleType| (empty_profile(Some(*each), sampling), ValueSamples::new(*each));
        Self {
            sampling,
            times: (empty_profile(None, sampling), LastSamples::default()),
            values: types.iter().map(values).collect(),
        }
    }

    pub fn add(&mut self, time: Time, thread: &Thread, sample: &Sample) {
        if sample.value.is_none() {
            from_samples::add(&mut self.times.0, &mut self.times.1, time, thread, sample);
        }
        for (profile, values) in &mut self.values {
            values.add(time, thread, sample, profile);
        }
    }

    pub fn follow(&mut self, coverage: &Coverage) {
        for (profile, values) in &mut self.values {
            values.follow(coverage, profile);
        }
    }

    pub fn count_lost(&mut self, count: u64) {
        self.times.0.lost = self.times.0.lost.saturating_add(count);
    }

    /// Gives what has been added since the last cut: the profile of times, with those of the other types as its `others`.
    pub fn cut(&mut self) -> Profile {
        let with_totals = |profile: Profile| Profile { totals: profile.samples.totals(), ..profile };
        let mut others = Vec::new();
        for (profile, values) in &mut self.values {
            let ended =
                std::mem::replace(profile, empty_profile(profile.measure.sample_type(), self.sampling));
            values.carry_over(&ended, profile);
            others.push(with_totals(ended));
        }
        let next = (empty_profile(None, self.sampling), LastSamples::default());
        Profile { others, ..with_totals(std::mem::replace(&mut self.times, next).0) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use observer_events::event::Pid;
    use observer_events::event::coverage::{Change, Estimate, Family};
    use observer_events::event::sample::{Frame, Function, FunctionKind, ThreadRole};
    use observer_events::event::stack::StackEnd;

    use super::*;
    use crate::model::{Mode, Projection};

    fn at(seconds: u64) -> Time {
        Time::default().later_by(seconds * 1_000_000_000)
    }

    fn sample_in(function: &str) -> Sample {
        let function = Function::new(FunctionKind::Native, &"libapp.so".into(), function, None);
        Sample::new(ThreadRole::Java, vec![Frame::of(function).into()], StackEnd::Complete)
    }

    fn new_intervals() -> Intervals {
        Intervals::new(Sampling::default(), &[SampleType::Alloc, SampleType::Lock])
    }

    fn change(intervals: &mut Intervals, change: Change) {
        intervals.follow(&Coverage { time: at(100), pid: Pid(1), family: Family::Allocations, change });
    }

    const THRICE: Change =
        Change::GapEnds(Estimate { gap_ns: 30_000_000_000, count_scale: 3000, time_scale: 3000 });

    /// Cuts, and gives the amount of each measure and stack.
    fn cut(intervals: &mut Intervals) -> BTreeMap<String, u64> {
        let mut amounts = BTreeMap::new();
        for profile in intervals.cut().with_others() {
            let projection = Projection::new(profile, Mode::User);
            projection.for_each_stack(|sample, stack| {
                let titles = Vec::from_iter(
                    stack.entries.iter().map(|entry| &*projection.entries[*entry as usize].title),
                );
                let key = format!("{} {}", profile.measure.name(), titles.join(";"));
                *amounts.entry(key).or_default() += profile.measure.of(sample.cost);
            });
        }
        amounts
    }

    #[test]
    fn amounts_that_stand_for_earlier_intervals_are_counted_whole_and_once() {
        let (mut intervals, thread) = (new_intervals(), Thread::exited(Pid(1)));
        cut(&mut intervals);
        let blocked = Sample { is_blocked: true, weight_ns: 25_000_000_000, ..sample_in("sleep") };
        let mut wait = sample_in("enter").with_value(SampleType::Lock, 40_000_000_000, Some("Gate".into()));
        wait.value.as_mut().unwrap().age_ns = 40_000_000_000;
        intervals.add(at(100), &thread, &blocked);
        intervals.add(at(100), &thread, &wait);
        assert_eq!(Vec::from_iter(cut(&mut intervals).into_values()), [25_000_000_000, 40_000_000_000]);
        assert!(cut(&mut intervals).is_empty());
    }

    #[test]
    fn a_window_of_the_budget_stands_for_a_gap_that_ends_some_intervals_later() {
        let (mut intervals, thread) = (new_intervals(), Thread::exited(Pid(1)));
        let allocation =
            |function, bytes| sample_in(function).with_value(SampleType::Alloc, bytes, Some("Box".into()));
        let of = |function: &str, bytes: u64| (format!("alloc {function};Box"), bytes);
        change(&mut intervals, Change::WindowBegins);
        intervals.add(at(100), &thread, &allocation("early", 10));
        assert_eq!(cut(&mut intervals), [of("early", 10)].into());
        intervals.add(at(100), &thread, &allocation("late", 7));
        intervals.add(at(100), &thread, &allocation("early", 1));
        change(&mut intervals, Change::GapBegins);
        assert_eq!(cut(&mut intervals), [of("early", 1), of("late", 7)].into());
        assert!(cut(&mut intervals).is_empty());
        change(&mut intervals, THRICE);
        assert_eq!(cut(&mut intervals), [of("early", 33), of("late", 21)].into());
        change(&mut intervals, THRICE);
        assert!(cut(&mut intervals).is_empty());
    }

    #[test]
    fn a_long_window_keeps_its_sum_in_a_bounded_number_of_stacks() {
        let (mut intervals, thread) = (new_intervals(), Thread::exited(Pid(1)));
        change(&mut intervals, Change::WindowBegins);
        for number in 1..=3000 {
            let sample = sample_in(&format!("f{number}")).with_value(SampleType::Alloc, number, None);
            intervals.add(at(100), &thread, &sample);
        }
        cut(&mut intervals);
        change(&mut intervals, THRICE);
        let amounts = cut(&mut intervals);
        assert_eq!((amounts.len(), amounts["alloc f3000"]), (1001, 9000));
        assert_eq!(amounts.values().sum::<u64>(), 3 * (1..=3000).sum::<u64>());
    }
}
