//! A profile's frames, stacks and samples as columns of words, in the order in which `data.js` reads them.

use observer_events::event::wait::WaitKind;

use super::sets::SampleSet;
use crate::cost::Measure;
use crate::model::{Category, Profile, Reason, Sample, Source, StackId, Visibility};

type Column<'a> = Box<dyn Iterator<Item = u32> + 'a>;

/// A sample has its reason as a position in this list.
pub fn reasons() -> impl Iterator<Item = Reason> {
    WaitKind::ALL.into_iter().map(Reason::Wait).chain([Reason::Other, Reason::Idle])
}

pub fn of_frames(profile: &Profile) -> Vec<Column<'_>> {
    let (frames, or_none) = (&profile.symbols.frames, |number: Option<u32>| number.unwrap_or(u32::MAX));
    vec![
        Box::new(frames.iter().map(|frame| frame.function)),
        Box::new(frames.iter().map(move |frame| or_none(frame.line))),
        Box::new(frames.iter().map(move |frame| or_none(frame.bytecode_index))),
        Box::new(frames.iter().map(move |frame| or_none(frame.version.map(|(version, _)| version)))),
        Box::new(frames.iter().map(|frame| frame.version.map_or(0, |(_, offset)| offset))),
        Box::new(frames.iter().map(|frame| frame.kind as u32)),
    ]
}

pub fn of_set<'a>(set: &'a SampleSet<'_>) -> Vec<Column<'a>> {
    let Profile { symbols, stacks, source, measure, .. } = set.profile;
    let (samples, stack_ids) = (&set.profile.samples.all, 0..stacks.count() as StackId);
    let mut visibilities = vec![Visibility::of_root(*source)];
    for stack in stack_ids.clone().skip(1) {
        let kind = symbols.names(symbols.frames[stacks.frame(stack) as usize].function).kind;
        visibilities.push(visibilities[stacks.parent(stack) as usize].of_callee(kind));
    }
    let word = |(stack, Visibility { is_hidden, group, .. })| {
        set.frames[stacks.frame(stack) as usize] << 3
            | group.map_or(0, |group| u32::from(group) + 1) << 1
            | u32::from(is_hidden)
    };
    let labels = |sample: &Sample| {
        // The time of a recording's events is all waiting.
        let (category, reason) = match *source == Source::Events && measure.is_time() {
            true => (Category::Blocked, Some(Reason::Other)),
            false => (sample.category, sample.reason),
        };
        let reason = reason.and_then(|reason| reasons().position(|known| known == reason)).unwrap_or(0);
        set.threads[sample.thread as usize] << 10
            | u32::from(sample.is_estimate) << 9
            | (reason as u32) << 4
            | category as u32
    };
    let microseconds = || {
        samples.iter().map(|sample| {
            (sample.interval.start_ns - samples[0].interval.start_ns).saturating_add(500) / 1000
        })
    };
    let float = |number: u64| (number as f32).to_bits();
    let amount = if measure.is_time() { Measure::Elapsed } else { *measure };
    let only_if = |is_wanted| if is_wanted { &samples[..] } else { &[] }.iter();
    vec![
        Box::new(stack_ids.clone().map(|stack| stack - stacks.parent(stack))),
        Box::new(stack_ids.zip(visibilities).map(word)),
        Box::new(
            microseconds().zip([0].into_iter().chain(microseconds())).map(|(now, last)| step(now - last)),
        ),
        Box::new(samples.iter().map(labels)),
        Box::new(samples.iter().map(|sample| sample.stack)),
        Box::new(samples.iter().map(move |sample| float(amount.of(sample.cost)))),
        Box::new(only_if(set.profile.has_cpu()).map(move |sample| float(sample.cost.cpu_ns))),
        Box::new(only_if(set.needs_lengths()).map(move |sample| float(sample.interval.length_ns()))),
    ]
}

/// A step of over half an hour does not fit in microseconds, and is written as a negative number of milliseconds.
fn step(microseconds: u64) -> u32 {
    i32::try_from(microseconds)
        .unwrap_or_else(|_| i32::try_from(microseconds / 1000).map_or(i32::MIN, |ms| -ms)) as u32
}
