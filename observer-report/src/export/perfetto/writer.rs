//! Writes tracks, names and slices, and clips the slices to the time range.

use observer_events::event::jvm::JvmInfo;
use observer_events::event::{Pid, Tid};
use prost::Message;
use rustc_hash::FxHashMap;

use super::schema::*;
use crate::range::Interval;

#[derive(Default)]
pub struct TraceWriter {
    pub range: Interval,
    pub bytes: Vec<u8>,
    /// Each track's open slices. They are kept only if there is a range.
    open: FxHashMap<u64, Vec<TrackEvent>>,
    has_reached_range: bool,
}

/// A JVM's own track is told apart by its pid, and no other track's id is so small.
pub fn jvm_track(pid: Pid) -> u64 {
    pid.0.into()
}

/// The track of a profile's thread. The next id is that of its spans.
pub fn thread_track(thread: u32) -> u64 {
    (1 << 32) + 2 * u64::from(thread)
}

pub fn instant(track_uuid: u64, name: String) -> TrackEvent {
    TrackEvent { kind: INSTANT, track_uuid, name: Some(name), ..Default::default() }
}

pub fn slice_end(track_uuid: u64) -> TrackEvent {
    TrackEvent { kind: SLICE_END, track_uuid, ..Default::default() }
}

impl TraceWriter {
    fn packet(&mut self, packet: TracePacket) {
        _ = Trace { packet: Some(TracePacket { trusted_packet_sequence_id: 1, ..packet }) }
            .encode(&mut self.bytes);
    }

    fn track(&mut self, track: TrackDescriptor) {
        self.packet(TracePacket { track_descriptor: Some(track), ..Default::default() });
    }

    pub fn jvm(&mut self, jvm: &JvmInfo) {
        let process = Some(ProcessDescriptor { pid: jvm.pid.0, process_name: jvm.main_class.clone() });
        self.track(TrackDescriptor { uuid: jvm_track(jvm.pid), process, ..Default::default() });
    }

    pub fn thread(&mut self, uuid: u64, pid: Pid, tid: Tid, name: &str) {
        let thread = Some(ThreadDescriptor { pid: pid.0, tid: tid.0, thread_name: name.into() });
        self.track(TrackDescriptor { uuid, thread, ..Default::default() });
    }

    pub fn child_track(&mut self, uuid: u64, parent: u64, name: &str) {
        self.track(TrackDescriptor {
            uuid,
            name: Some(name.into()),
            parent_uuid: Some(parent),
            ..Default::default()
        });
    }

    pub fn counter_track(&mut self, uuid: u64, parent: u64, name: &str) {
        let (name, parent_uuid, counter) = (Some(name.into()), Some(parent), Some(CounterDescriptor {}));
        self.track(TrackDescriptor { uuid, name, parent_uuid, counter, ..Default::default() });
    }

    /// Declares the text of an annotation. It must come after the first name.
    pub fn annotation_text(&mut self, iid: u64, text: String) {
        let debug_annotation_string_values = Some(InternedString { iid, name: text });
        let interned_data = Some(InternedData { debug_annotation_string_values, ..Default::default() });
        self.packet(TracePacket {
            interned_data,
            sequence_flags: NEEDS_INCREMENTAL_STATE,
            ..Default::default()
        });
    }

    /// Declaring the id 1 forgets all earlier names.
    pub fn name(&mut self, iid: u64, name: String) {
        let interned_data =
            Some(InternedData { event_names: Some(InternedString { iid, name }), ..Default::default() });
        let sequence_flags = if iid == 1 { INCREMENTAL_STATE_CLEARED } else { NEEDS_INCREMENTAL_STATE };
        self.packet(TracePacket { interned_data, sequence_flags, ..Default::default() });
    }

    pub fn event(&mut self, unix_ns: u64, event: TrackEvent) {
        if self.range == Interval::ALL {
            return self.write(unix_ns, event);
        }
        self.reach(unix_ns);
        let (open, has_ended) = (self.open.entry(event.track_uuid), unix_ns >= self.range.end_ns);
        match (event.kind, open) {
            (SLICE_BEGIN, open) if !has_ended => {
                open.or_default().push(TrackEvent { thread_time_absolute_us: None, ..event.clone() })
            }
            (SLICE_END, std::collections::hash_map::Entry::Occupied(mut open)) => {
                open.get_mut().pop();
                if open.get().is_empty() {
                    open.remove();
                }
            }
            _ => {}
        }
        if self.has_reached_range && !has_ended {
            self.write(unix_ns.max(self.range.start_ns), event);
        }
    }

    /// Begins the open slices at the range's start, and ends them at its end.
    pub fn reach(&mut self, unix_ns: u64) {
        if unix_ns >= self.range.start_ns && !std::mem::replace(&mut self.has_reached_range, true) {
            for slice in self.open.clone().into_values().flatten() {
                self.write(self.range.start_ns, slice);
            }
        }
        if unix_ns >= self.range.end_ns {
            for slice in std::mem::take(&mut self.open).into_values().flatten() {
                self.write(self.range.end_ns, slice_end(slice.track_uuid));
            }
        }
    }

    fn write(&mut self, unix_ns: u64, event: TrackEvent) {
        let has_interned_text = event.debug_annotations.iter().any(|each| each.string_value_iid.is_some());
        let sequence_flags =
            if event.name_iid.is_some() || has_interned_text { NEEDS_INCREMENTAL_STATE } else { 0 };
        self.packet(TracePacket {
            timestamp: Some(unix_ns),
            track_event: Some(event),
            sequence_flags,
            ..Default::default()
        });
    }
}
