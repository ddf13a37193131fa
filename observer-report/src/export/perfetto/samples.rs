//! Each thread has a flame chart of its samples, and a track for its pauses, compilations or waits.

use super::schema::{SLICE_BEGIN, TrackEvent};
use super::writer::{TraceWriter, slice_end};
use crate::model::{Category, Projection, ShownStack};

pub fn push(projection: &Projection<'_>, out: &mut Vec<u8>) {
    let (profile, mut writer) = (projection.profile, TraceWriter::default());
    let track = |thread: u32, is_of_spans: bool| (1 << 32) + 2 * u64::from(thread) + u64::from(is_of_spans);
    for (iid, entry) in (1..).zip(&projection.entries) {
        writer.name(iid, entry.title.clone());
    }
    for jvm in &profile.jvms {
        writer.jvm(jvm);
    }
    for (id, thread) in (0..).zip(&profile.threads.all) {
        if let Some((pid, tid)) = thread.pid.zip(thread.tid) {
            writer.thread(track(id, false), pid, tid, &thread.name);
            writer.child_track(track(id, true), track(id, false), "events");
        }
    }
    for span in &profile.spans.kept {
        let (end, name) = (
            slice_end(track(span.thread, true)),
            format!("{} {}", span.kind.describe().0, span.description()),
        );
        writer.event(
            span.interval.start_ns,
            TrackEvent { kind: SLICE_BEGIN, name: Some(name.trim_end().into()), ..end.clone() },
        );
        writer.event(span.interval.end_ns, end);
    }

    // Each thread has its open slices, outermost first, and the end of its last sample.
    let (mut open, mut shown) = (vec![(Vec::new(), 0u64); profile.threads.all.len()], ShownStack::default());
    for sample in &profile.samples.all {
        let ((slices, until_ns), stack) =
            (&mut open[sample.thread as usize], &projection.show(sample, &mut shown).entries);
        let (start_ns, end) = (sample.interval.start_ns, slice_end(track(sample.thread, false)));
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
            writer.event(until_ns, slice_end(track(thread, false)));
        }
    }
    out.append(&mut writer.bytes);
}
