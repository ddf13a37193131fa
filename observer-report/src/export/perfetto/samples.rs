//! Each thread has its samples, as a flame chart if they are of time, and a track for its pauses, compilations or waits.

use super::schema::{SLICE_BEGIN, TrackEvent};
use super::values;
use super::writer::{TraceWriter, slice_end, thread_track};
use crate::cost::Measure;
use crate::model::{Category, Projection, Sample, ShownStack};
use crate::range::Interval;

pub fn push(projection: &Projection<'_>, measure: Measure, out: &mut Vec<u8>) {
    let (profile, mut writer) = (projection.profile, TraceWriter::default());
    let spans_track = |thread| thread_track(thread) + 1;
    for (iid, entry) in (1..).zip(&projection.entries) {
        writer.name(iid, entry.title.clone());
    }
    for jvm in &profile.jvms {
        writer.jvm(jvm);
    }
    for (id, thread) in (0..).zip(&profile.threads.all) {
        if let Some((pid, tid)) = thread.pid.zip(thread.tid) {
            writer.thread(thread_track(id), pid, tid, &thread.name);
            writer.child_track(spans_track(id), thread_track(id), "events");
        }
    }
    for span in &profile.spans.kept {
        let (end, name) = (
            slice_end(spans_track(span.thread)),
            format!("{} {}", span.kind.describe().0, span.description()),
        );
        writer.event(
            span.interval.start_ns,
            TrackEvent { kind: SLICE_BEGIN, name: Some(name.trim_end().into()), ..end.clone() },
        );
        writer.event(span.interval.end_ns, end);
    }
    match measure.is_time() {
        true => write_flame_charts(projection, measure, &mut writer),
        false => values::write(projection, &mut writer),
    }
    out.append(&mut writer.bytes);
}

fn write_flame_charts(projection: &Projection<'_>, measure: Measure, writer: &mut TraceWriter) {
    let profile = projection.profile;
    let is_measured = |sample: &Sample| measure != Measure::Cpu || sample.category != Category::Blocked;
    // Each thread has its open slices, outermost first, and the end of its last sample.
    let (mut open, mut shown) = (vec![(Vec::new(), 0u64); profile.threads.all.len()], ShownStack::default());
    for sample in one_at_a_time(&profile.samples.all).filter(is_measured) {
        let ((slices, until_ns), stack) =
            (&mut open[sample.thread as usize], &projection.show(&sample, &mut shown).entries);
        let (start_ns, end) = (sample.interval.start_ns, slice_end(thread_track(sample.thread)));
        // Timers drift a little, and blocked threads are looked at between them.
        let slack_ns = sample.cost.elapsed_ns / if sample.category == Category::Blocked { 1 } else { 2 };
        let follows = start_ns <= until_ns.saturating_add(slack_ns);
        let kept = slices.iter().zip(stack).take_while(|(old, new)| follows && old == new).count();
        for _ in slices.drain(kept..) {
            writer.event(if follows { start_ns } else { *until_ns }, end.clone());
        }
        for entry in &stack[kept..] {
            slices.push(*entry);
            writer.event(
                start_ns,
                TrackEvent { kind: SLICE_BEGIN, name_iid: Some(u64::from(*entry) + 1), ..end.clone() },
            );
        }
        *until_ns = sample.interval.end_ns;
    }
    for (thread, (slices, until_ns)) in (0..).zip(open) {
        for _ in slices {
            writer.event(until_ns, slice_end(thread_track(thread)));
        }
    }
}

/// Unmounted virtual threads wait all at once, but a track has one stack at a time. So they share their interval by weight.
fn one_at_a_time(samples: &[Sample]) -> impl Iterator<Item = Sample> {
    let place = |sample: &Sample| (sample.thread, sample.interval);
    samples.chunk_by(move |first, second| place(first) == place(second)).flat_map(|together| {
        let total_ns = together.iter().map(|sample| sample.cost.elapsed_ns).fold(0, u64::saturating_add);
        together.iter().scan(0, move |before_ns, sample| {
            let (own, whole) = (Interval::starting(*before_ns, sample.cost.elapsed_ns), sample.interval);
            *before_ns = own.end_ns;
            let [start_ns, end_ns] = [own.start_ns, own.end_ns].map(|weight_ns| {
                whole.start_ns
                    + Interval::new(0, weight_ns).share(whole.length_ns(), Interval::new(0, total_ns))
            });
            Some(Sample { interval: Interval::new(start_ns, end_ns), ..*sample })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cost::Cost;

    #[test]
    fn samples_of_one_interval_and_thread_share_it_by_weight() {
        let sample = |(thread, elapsed_ns)| {
            Sample::traced(Interval::new(100, 200), Cost { elapsed_ns, ..Cost::default() }, 0, thread)
        };
        let samples = [(0, 3000), (0, 1000), (1, 100)].map(sample);
        let laid = one_at_a_time(&samples).map(|sample| (sample.interval.start_ns, sample.interval.end_ns));
        assert_eq!(Vec::from_iter(laid), [(100, 175), (175, 200), (100, 200)]);
    }
}
