//! A profile for Perfetto. Each thread has a flame chart of its samples, and a track for its pauses, compiles or waits.

use observer_events::event::Time;

use super::mode::Projection;
use super::model::Work;
use crate::report::perfetto::schema::*;
use crate::report::perfetto::{write, write_event, write_track};

pub fn push(projection: &Projection<'_>, out: &mut Vec<u8>) {
    let profile = projection.profile;
    for (iid, entry) in (1..).zip(&projection.entries) {
        let interned_data =
            Some(InternedData { event_names: Some(EventName { iid, name: entry.title.clone() }) });
        let sequence_flags = if iid == 1 { INCREMENTAL_STATE_CLEARED } else { NEEDS_INCREMENTAL_STATE };
        write(TracePacket { interned_data, sequence_flags, ..Default::default() }, out);
    }
    let track = |thread: u32, is_of_spans: bool| (1 << 32) + 2 * u64::from(thread) + u64::from(is_of_spans);
    for jvm in &profile.jvms {
        let process = Some(ProcessDescriptor { pid: jvm.pid.0, process_name: jvm.main_class.clone() });
        write_track(TrackDescriptor { uuid: jvm.pid.0.into(), process, ..Default::default() }, out);
    }
    for (position, known) in (0..).zip(&profile.threads) {
        let thread = Some(ThreadDescriptor {
            pid: known.pid.0,
            tid: known.tid.0,
            thread_name: known.name.to_string(),
        });
        write_track(TrackDescriptor { uuid: track(position, false), thread, ..Default::default() }, out);
        let (name, parent_uuid) = (Some("events".into()), Some(track(position, false)));
        write_track(
            TrackDescriptor { uuid: track(position, true), name, parent_uuid, ..Default::default() },
            out,
        );
    }
    let mut event = |time_ns: u64, event: TrackEvent| {
        write_event(
            Time { unix_ns: profile.began_unix_ns.saturating_add(time_ns), running_ns: 0 },
            event,
            out,
        )
    };
    for span in &profile.spans {
        let (track_uuid, name) =
            (track(span.thread, true), format!("{} {}", span.kind.describe().0, span.description()));
        event(
            span.time_ns,
            TrackEvent {
                kind: SLICE_BEGIN,
                track_uuid,
                name: Some(name.trim_end().into()),
                ..Default::default()
            },
        );
        event(
            span.time_ns.saturating_add(span.duration_ns),
            TrackEvent { kind: SLICE_END, track_uuid, ..Default::default() },
        );
    }

    // By thread: its open slices, outermost first, and when its last sample's time ends.
    let mut open = vec![(Vec::new(), 0u64); profile.threads.len()];
    let end = |thread| TrackEvent { kind: SLICE_END, track_uuid: track(thread, false), ..Default::default() };
    for sample in &profile.samples {
        let ((slices, until_ns), mut stack) =
            (&mut open[sample.thread as usize], Vec::from_iter(projection.stack(sample)));
        stack.reverse();
        // Timers drift a little, and blocked threads are looked at between them.
        let slack_ns = if sample.work == Work::Blocked { sample.elapsed_ns } else { sample.elapsed_ns / 2 };
        let follows = sample.time_ns <= until_ns.saturating_add(slack_ns);
        let kept = slices.iter().zip(&stack).take_while(|(old, new)| follows && old == new).count();
        slices
            .drain(kept..)
            .for_each(|_| event(if follows { sample.time_ns } else { *until_ns }, end(sample.thread)));
        for entry in &stack[kept..] {
            event(
                sample.time_ns,
                TrackEvent { kind: SLICE_BEGIN, name_iid: Some(u64::from(*entry) + 1), ..end(sample.thread) },
            );
        }
        (*slices, *until_ns) = (stack, sample.time_ns.saturating_add(sample.elapsed_ns));
    }
    for (thread, (slices, until_ns)) in (0..).zip(open) {
        slices.iter().for_each(|_| event(until_ns, end(thread)));
    }
}
