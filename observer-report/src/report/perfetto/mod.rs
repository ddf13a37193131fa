//! A timeline for Perfetto: a track for each thread, a slice for each call and wait. It is written as it is read.

pub mod schema;

use std::hash::BuildHasher;
use std::rc::Rc;

use observer_events::event::coverage::{Change, Coverage};
use observer_events::event::facts::JvmInfo;
use observer_events::event::{
    Event, Flow, Loss, Method, Origin, Pid, Sink, Start, Thread, ThreadCounters, Time, UNREADABLE, Unhooking,
    Update, Value,
};
use observer_events::probe::Alias;
use prost::Message;
use rustc_hash::{FxBuildHasher, FxHashMap};

use self::schema::*;
use super::folded::dotted;
use crate::calltree::spell;

/// Past these, names and tracks are declared anew.
const MAX_NAMES: usize = 1 << 17;
const MAX_IDLE_TRACKS: usize = 1 << 17;
/// Spans that have had no end, on one thread. Further ones are instants.
const MAX_OPEN_SPANS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Entry,
    Return,
    Begins,
    /// What this probe began.
    Ends(usize),
    Instant,
}

struct Probe {
    name: String,
    fields: Vec<String>,
    shape: Shape,
}

#[derive(Default)]
struct Track {
    name: String,
    /// The depth of each open slice, and the probe of one that is no call.
    open: Vec<(u32, Option<usize>)>,
}

pub struct Perfetto {
    probes: Vec<Probe>,
    has_cpu: bool,
    names: FxHashMap<Rc<Method>, u64>,
    tracks: FxHashMap<(Pid, i64), Track>,
    forget_tracks_at: usize,
    /// Packets that came when there was nowhere to write them.
    pending: Vec<u8>,
}

pub fn write(packet: TracePacket, out: &mut Vec<u8>) {
    _ = Trace { packet: Some(TracePacket { trusted_packet_sequence_id: 1, ..packet }) }.encode(out);
}

pub fn write_event(time: Time, event: TrackEvent, out: &mut Vec<u8>) {
    let sequence_flags = if event.name_iid.is_some() { NEEDS_INCREMENTAL_STATE } else { 0 };
    write(
        TracePacket {
            timestamp: Some(time.unix_ns),
            track_event: Some(event),
            sequence_flags,
            ..Default::default()
        },
        out,
    );
}

pub fn write_track(track: TrackDescriptor, out: &mut Vec<u8>) {
    write(TracePacket { track_descriptor: Some(track), ..Default::default() }, out);
}

/// A JVM's own track has the key 0.
fn uuid(identity: (Pid, i64)) -> u64 {
    FxBuildHasher.hash_one(identity)
}

fn annotation(name: &str, value: &Value) -> DebugAnnotation {
    let (int_value, string_value) = match value {
        Value::Int(number) => (Some(*number), None),
        Value::Text(text) => (None, Some(text.to_string())),
        Value::Unreadable => (None, Some(UNREADABLE.into())),
    };
    DebugAnnotation { int_value, string_value, name: name.into() }
}

impl Perfetto {
    /// `aliases` are by probe, and each has its fields as its values.
    pub fn new(aliases: &[&Alias]) -> Self {
        // Slices must nest, as these do.
        let begin_of = |end: &Alias| {
            let pairing = end
                .pairing
                .as_ref()
                .filter(|pairing| !pairing.any_thread && !matches!(&*end.group, "thread" | "vm"))?;
            aliases.iter().position(|begin| begin.name == pairing.begin)
        };
        let probe = |(position, alias): (usize, &&Alias)| {
            let name = alias.name.trim_start_matches("hotspot.");
            let shape = match (name, begin_of(alias)) {
                ("method_entry", _) => Shape::Entry,
                ("method_return", _) => Shape::Return,
                (_, Some(begin)) => Shape::Ends(begin),
                _ if aliases.iter().any(|end| begin_of(end) == Some(position)) => Shape::Begins,
                _ => Shape::Instant,
            };
            let name = if shape == Shape::Begins { name.trim_end_matches("_begin") } else { name }.into();
            Probe { name, fields: alias.fields.iter().map(|field| field.name.clone()).collect(), shape }
        };
        let (probes, (names, tracks, pending)) =
            (aliases.iter().enumerate().map(probe).collect(), Default::default());
        Self { probes, has_cpu: false, names, tracks, forget_tracks_at: MAX_IDLE_TRACKS, pending }
    }

    fn track(&mut self, thread: &Thread, out: &mut Vec<u8>) -> &mut Track {
        out.append(&mut self.pending);
        if self.tracks.len() >= self.forget_tracks_at {
            self.tracks.retain(|_, track| !track.open.is_empty());
            self.forget_tracks_at = self.tracks.len() + MAX_IDLE_TRACKS;
        }
        let (track, uuid) = (self.tracks.entry(thread.identity()).or_default(), uuid(thread.identity()));
        match thread.virtual_id {
            Some(id) if track.name.is_empty() => {
                track.name = format!("virtual thread #{id}");
                let (name, parent_uuid) = (Some(track.name.clone()), Some(self::uuid((thread.pid, 0))));
                write_track(TrackDescriptor { uuid, name, parent_uuid, ..Default::default() }, out);
            }
            None if track.name != thread.name()
                && (track.name.is_empty() || thread.name() != Thread::AFTER_MAIN) =>
            {
                track.name = thread.name().into();
                let thread = Some(ThreadDescriptor {
                    pid: thread.pid.0,
                    tid: thread.tid.0,
                    thread_name: track.name.clone(),
                });
                write_track(TrackDescriptor { uuid, thread, ..Default::default() }, out);
            }
            _ => {}
        }
        track
    }

    fn name_id(&mut self, method: &Rc<Method>, out: &mut Vec<u8>) -> u64 {
        if let Some(id) = self.names.get(method) {
            return *id;
        }
        if self.names.len() == MAX_NAMES {
            self.names.clear();
        }
        let iid = self.names.len() as u64 + 1;
        let interned_data = Some(InternedData { event_names: Some(EventName { iid, name: dotted(method) }) });
        let sequence_flags = if iid == 1 { INCREMENTAL_STATE_CLEARED } else { NEEDS_INCREMENTAL_STATE };
        write(TracePacket { interned_data, sequence_flags, ..Default::default() }, out);
        self.names.insert(method.clone(), iid);
        iid
    }

    fn blank(&self, kind: u32, thread: &Thread, counters: ThreadCounters) -> TrackEvent {
        let thread_time_absolute_us =
            (self.has_cpu && thread.virtual_id.is_none()).then_some(counters.cpu_ns / 1000);
        TrackEvent {
            kind,
            track_uuid: uuid(thread.identity()),
            thread_time_absolute_us,
            ..Default::default()
        }
    }

    fn close(&self, slices: usize, time: Time, thread: &Thread, counters: ThreadCounters, out: &mut Vec<u8>) {
        (0..slices).for_each(|_| write_event(time, self.blank(SLICE_END, thread, counters), out));
    }
}

impl Perfetto {
    fn on_begin(&mut self, start: Start) -> Flow {
        self.has_cpu = start.has_cpu;
        Flow::Continue
    }

    fn on_jvm_began(&mut self, info: &JvmInfo) {
        let process = Some(ProcessDescriptor { pid: info.pid.0, process_name: info.main_class.clone() });
        write_track(
            TrackDescriptor { uuid: uuid((info.pid, 0)), process, ..Default::default() },
            &mut self.pending,
        );
    }

    fn on_loss(&mut self, loss: &Loss<'_>, out: &mut Vec<u8>) {
        out.append(&mut self.pending);
        if let Some(thread) = loss.thread {
            self.track(thread, out);
        }
        let (track_uuid, name) = (
            uuid(loss.thread.map_or((loss.pid, 0), Thread::identity)),
            Some(format!("lost {} events", loss.count)),
        );
        write_event(loss.time, TrackEvent { kind: INSTANT, track_uuid, name, ..Default::default() }, out);
    }

    fn on_coverage(&mut self, coverage: &Coverage, out: &mut Vec<u8>) {
        let edge = match coverage.change {
            Change::WindowBegins => return,
            Change::GapBegins => "begins",
            Change::GapEnds(_) => "ends",
        };
        out.append(&mut self.pending);
        let (track_uuid, name) =
            (uuid((coverage.pid, 0)), Some(format!("gap {edge}: {}", coverage.family.name())));
        write_event(coverage.time, TrackEvent { kind: INSTANT, track_uuid, name, ..Default::default() }, out);
    }

    fn on_unhooking(&mut self, Unhooking { time, pid, method }: Unhooking<'_>, out: &mut Vec<u8>) {
        out.append(&mut self.pending);
        let (track_uuid, name) = (uuid((pid, 0)), Some(format!("unhooked: {}", spell(method))));
        write_event(time, TrackEvent { kind: INSTANT, track_uuid, name, ..Default::default() }, out);
    }

    fn on_thread_leaving(
        &mut self,
        now: Time,
        thread: &Thread,
        counters: ThreadCounters,
        exiting: bool,
        out: &mut Vec<u8>,
    ) {
        if let Some(track) = self.tracks.get_mut(&thread.identity()).filter(|_| exiting) {
            let slices = track.open.drain(..).count();
            self.close(slices, now, thread, counters, out);
        }
    }

    fn on_thread_ended(&mut self, thread: &Thread) {
        self.tracks.remove(&thread.identity());
    }
}

impl Sink for Perfetto {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        let Event { time, thread, counters, depth, origin, .. } = *event;
        if origin == Origin::Unmatched {
            return Flow::Continue;
        }
        let (position, shape) = (event.probe.index(), self.probes[event.probe.index()].shape);
        let open = &mut self.track(thread, out).open;
        // The slices that were begun in the same call.
        let mut here = (0..open.len()).rev().take_while(|at| open[*at].0 >= depth);
        let (kept, kind) = match shape {
            Shape::Entry => (None, Some(SLICE_BEGIN)),
            Shape::Return => {
                (here.take_while(|at| open[*at].0 > depth || open[*at].1.is_none()).last(), None)
            }
            Shape::Ends(begin) => here
                .find(|at| open[*at].1 == Some(begin))
                .map_or((None, Some(INSTANT)), |at| (Some(at), None)),
            Shape::Begins if here.count() < MAX_OPEN_SPANS => (None, Some(SLICE_BEGIN)),
            Shape::Begins | Shape::Instant => (None, Some(INSTANT)),
        };
        let closed = kept.map_or(0, |kept| open.drain(kept..).count());
        open.extend(
            (kind == Some(SLICE_BEGIN)).then_some((depth, (shape != Shape::Entry).then_some(position))),
        );
        self.close(closed, time, thread, counters, out);
        let Some(kind) = kind else { return Flow::Continue };
        let mut slice = self.blank(kind, thread, counters);
        if let Some(method) = event.method {
            slice.name_iid = Some(self.name_id(method, out));
        } else {
            let Probe { name, fields, .. } = &self.probes[position];
            slice.name = Some(name.clone());
            slice.debug_annotations =
                fields.iter().zip(event.values).map(|(name, value)| annotation(name, value)).collect();
        }
        write_event(
            time.earlier_by(event.duration_ns.filter(|_| origin == Origin::Resumed).unwrap_or(0)),
            slice,
            out,
        );
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => return self.on_begin(start),
            Update::JvmBegan(info) => self.on_jvm_began(info),
            Update::Loss(loss) => self.on_loss(loss, out),
            Update::Coverage(coverage) => self.on_coverage(coverage, out),
            Update::Unhooking(unhooking) => self.on_unhooking(unhooking, out),
            Update::ThreadLeaving { now, thread, counters, exiting } => {
                self.on_thread_leaving(now, thread, counters, exiting, out)
            }
            Update::ThreadEnded(thread) => self.on_thread_ended(thread),
            _ => {}
        }
        Flow::Continue
    }
}
