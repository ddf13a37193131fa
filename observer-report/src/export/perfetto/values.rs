//! Samples of memory, locks or exceptions. Each is an event that is named for its last frame, with its amount and its stack.
//!
//! A lock wait is a slice and the rest are instants. Each JVM also has a counter of the running total.

use observer_events::event::Pid;
use rustc_hash::FxHashMap;

use super::schema::{COUNTER, DebugAnnotation, INSTANT, SLICE_BEGIN, TrackEvent};
use super::writer::{TraceWriter, jvm_track, slice_end, thread_track};
use crate::cost::{Measure, Unit};
use crate::model::{Projection, Sample, ShownStack};

/// Virtual threads' waits overlap on one row, and slices cannot. A wait that finds no free lane is an instant.
const MAX_LANES: usize = 64;

pub fn write(projection: &Projection<'_>, writer: &mut TraceWriter) {
    let (profile, measure) = (projection.profile, projection.profile.measure);
    let unit = match measure.unit() {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Exceptions => "exceptions",
    };
    let (mut totals, mut lanes, mut stacks) = (FxHashMap::default(), Lanes::default(), FxHashMap::default());
    let (mut shown, counter_track) = (ShownStack::default(), |pid: Pid| (2 << 32) + u64::from(pid.0));
    for jvm in &profile.jvms {
        writer.counter_track(
            counter_track(jvm.pid),
            jvm_track(jvm.pid),
            &format!("{} {unit}", measure.name()),
        );
        totals.insert(jvm.pid, 0i64);
    }
    for sample in &profile.samples.all {
        let next_iid = stacks.len() as u64 + 1;
        let (stack_iid, last) = *stacks.entry(sample.stack).or_insert_with(|| {
            let entries = &projection.show(sample, &mut shown).entries;
            let titles = entries.iter().rev().map(|entry| &*projection.entries[*entry as usize].title);
            writer.annotation_text(next_iid, Vec::from_iter(titles).join("\n"));
            (next_iid, entries.last().copied())
        });
        let (amount, interval) =
            (i64::try_from(measure.of(sample.cost)).unwrap_or(i64::MAX), sample.interval);
        let event = TrackEvent {
            kind: INSTANT,
            track_uuid: thread_track(sample.thread),
            name_iid: last.map(|entry| u64::from(entry) + 1),
            name: last.is_none().then(|| measure.name().into()),
            debug_annotations: vec![
                DebugAnnotation { name: unit.into(), int_value: Some(amount), ..Default::default() },
                DebugAnnotation {
                    name: "stack".into(),
                    string_value_iid: Some(stack_iid),
                    ..Default::default()
                },
            ],
            ..Default::default()
        };
        // Waits that were merged have only the interval of their slice of time.
        let is_one_wait = measure == Measure::Lock && interval.length_ns() > profile.samples.slice_ns;
        match is_one_wait.then(|| lanes.take(sample, writer)).flatten() {
            Some(track_uuid) => {
                writer.event(interval.start_ns, TrackEvent { kind: SLICE_BEGIN, track_uuid, ..event });
                writer.event(interval.end_ns, slice_end(track_uuid));
            }
            None => writer.event(interval.start_ns, event),
        }
        if let Some(pid) = profile.threads.all[sample.thread as usize].pid
            && let Some(total) = totals.get_mut(&pid)
        {
            *total = total.saturating_add(amount);
            let (track_uuid, counter_value) = (counter_track(pid), Some(*total));
            writer.event(
                interval.start_ns,
                TrackEvent { kind: COUNTER, track_uuid, counter_value, ..Default::default() },
            );
        }
    }
}

/// When the last slice ends, in each lane of each thread.
#[derive(Default)]
struct Lanes(FxHashMap<u32, Vec<u64>>);

impl Lanes {
    /// Gives the track of the first lane that is free for the sample.
    fn take(&mut self, sample: &Sample, writer: &mut TraceWriter) -> Option<u64> {
        let ends = self.0.entry(sample.thread).or_default();
        let lane = ends.iter().position(|end_ns| *end_ns <= sample.interval.start_ns).unwrap_or(ends.len());
        let track = ((3 + lane as u64) << 32) + u64::from(sample.thread);
        if lane == ends.len() && lane < MAX_LANES {
            writer.child_track(track, thread_track(sample.thread), "lock waits");
            ends.push(0);
        }
        *ends.get_mut(lane)? = sample.interval.end_ns;
        Some(track)
    }
}
