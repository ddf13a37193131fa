//! A track for each thread, and a slice for each call and wait. A recording may have too many events to hold.

use std::hash::BuildHasher;
use std::rc::Rc;

use observer_events::event::coverage::Change;
use observer_events::event::{
    Event, Method, Origin, Pid, Thread, ThreadCounters, Time, UNREADABLE, Update, Value,
};
use observer_events::probe::{Alias, Meaning};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::schema::{DebugAnnotation, INSTANT, SLICE_BEGIN, SLICE_END, TrackEvent};
use super::writer::{TraceWriter, instant, jvm_track};
use crate::calltree::signed_name;
use crate::model::names::dotted;
use crate::range::Bounds;

/// Past these, names and tracks are declared anew.
const MAX_NAMES: usize = 1 << 17;
const MAX_IDLE_TRACKS: usize = 1 << 17;
/// A thread may have this many spans with no end. Further ones become instants.
const MAX_OPEN_SPANS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Entry,
    Return,
    Begins,
    /// The probe ends what the probe at this position began.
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

pub struct EventTrace {
    probes: Vec<Probe>,
    has_cpu: bool,
    names: FxHashMap<Rc<Method>, u64>,
    tracks: FxHashMap<(Pid, i64), Track>,
    forget_tracks_at: usize,
    bounds: Bounds,
    pub writer: TraceWriter,
}

fn uuid(thread: &Thread) -> u64 {
    FxBuildHasher.hash_one(thread.identity()) | 1 << 32
}

fn annotation(name: &str, value: &Value) -> DebugAnnotation {
    let (int_value, string_value) = match value {
        Value::Int(number) => (Some(*number), None),
        Value::Text(text) => (None, Some(text.to_string())),
        Value::Unreadable => (None, Some(UNREADABLE.into())),
    };
    DebugAnnotation { int_value, string_value, name: name.into(), ..Default::default() }
}

impl EventTrace {
    /// `aliases` are in the order of their probe ids, and each has its fields as its values.
    pub fn new(aliases: &[&Alias], bounds: Bounds) -> Self {
        // Slices must nest, so spans that may cross calls or threads become instants.
        let begin_of = |end: &Alias| {
            let pairing = end
                .pairing
                .as_ref()
                .filter(|pairing| !pairing.any_thread && !matches!(&*end.group, "thread" | "vm"))?;
            aliases.iter().position(|begin| begin.name == pairing.begin)
        };
        let probe = |(position, alias): (usize, &&Alias)| {
            let name = alias.name.trim_start_matches("hotspot.");
            let shape = match (alias.meaning, begin_of(alias)) {
                (Meaning::MethodEntry, _) => Shape::Entry,
                (Meaning::MethodReturn, _) => Shape::Return,
                (_, Some(begin)) => Shape::Ends(begin),
                _ if aliases.iter().any(|end| begin_of(end) == Some(position)) => Shape::Begins,
                _ => Shape::Instant,
            };
            let name = if shape == Shape::Begins { name.trim_end_matches("_begin") } else { name }.into();
            Probe { name, fields: alias.fields.iter().map(|field| field.name.clone()).collect(), shape }
        };
        let (probes, (names, tracks, writer)) =
            (aliases.iter().enumerate().map(probe).collect(), Default::default());
        Self { probes, has_cpu: false, names, tracks, forget_tracks_at: MAX_IDLE_TRACKS, bounds, writer }
    }

    fn track(&mut self, thread: &Thread) -> &mut Track {
        if self.tracks.len() >= self.forget_tracks_at {
            self.tracks.retain(|_, track| !track.open.is_empty());
            self.forget_tracks_at = self.tracks.len() + MAX_IDLE_TRACKS;
        }
        let track = self.tracks.entry(thread.identity()).or_default();
        match thread.virtual_id {
            Some(id) if track.name.is_empty() => {
                track.name = format!("virtual thread #{id}");
                self.writer.child_track(uuid(thread), jvm_track(thread.pid), &track.name);
            }
            None if track.name != thread.name()
                && (track.name.is_empty() || thread.name() != Thread::AFTER_MAIN) =>
            {
                track.name = thread.name().into();
                self.writer.thread(uuid(thread), thread.pid, thread.tid, &track.name);
            }
            _ => {}
        }
        track
    }

    fn name_id(&mut self, method: &Rc<Method>) -> u64 {
        if let Some(id) = self.names.get(method) {
            return *id;
        }
        if self.names.len() == MAX_NAMES {
            self.names.clear();
        }
        let iid = self.names.len() as u64 + 1;
        self.writer.name(iid, dotted(method));
        self.names.insert(method.clone(), iid);
        iid
    }

    fn blank(&self, kind: u32, thread: &Thread, counters: ThreadCounters) -> TrackEvent {
        let thread_time_absolute_us =
            (self.has_cpu && thread.virtual_id.is_none()).then_some(counters.cpu_ns / 1000);
        TrackEvent { kind, track_uuid: uuid(thread), thread_time_absolute_us, ..Default::default() }
    }

    fn close(&mut self, slices: usize, time: Time, thread: &Thread, counters: ThreadCounters) {
        for _ in 0..slices {
            self.writer.event(time.unix_ns, self.blank(SLICE_END, thread, counters));
        }
    }

    pub fn event(&mut self, event: &Event<'_>) {
        let Event { time, thread, counters, depth, origin, .. } = *event;
        if origin == Origin::Unmatched {
            return;
        }
        let (position, shape) = (event.probe.index(), self.probes[event.probe.index()].shape);
        let open = &mut self.track(thread).open;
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
        self.close(closed, time, thread, counters);
        let Some(kind) = kind else { return };
        let mut slice = self.blank(kind, thread, counters);
        match event.method {
            Some(method) if self.writer.range.contains(time.unix_ns) => {
                slice.name_iid = Some(self.name_id(method))
            }
            // The slice is written later if at all, when an id could have another meaning.
            Some(method) => slice.name = Some(dotted(method)),
            None => {
                let Probe { name, fields, .. } = &self.probes[position];
                slice.name = Some(name.clone());
                slice.debug_annotations =
                    fields.iter().zip(event.values).map(|(name, value)| annotation(name, value)).collect();
            }
        }
        let earlier_ns = event.duration_ns.filter(|_| origin == Origin::Resumed).unwrap_or(0);
        self.writer.event(time.earlier_by(earlier_ns).unix_ns, slice);
    }

    pub fn update(&mut self, update: Update<'_>) {
        match update {
            Update::Begin(start) => {
                (self.has_cpu, self.writer.range) = (start.has_cpu, self.bounds.resolve(&start))
            }
            Update::JvmBegan(info) => self.writer.jvm(info),
            Update::Loss(loss) => {
                let track =
                    loss.thread.inspect(|thread| _ = self.track(thread)).map_or(jvm_track(loss.pid), uuid);
                self.writer.event(loss.time.unix_ns, instant(track, format!("lost {} events", loss.count)));
            }
            Update::Coverage(coverage) if coverage.change != Change::WindowBegins => {
                let edge = if coverage.change == Change::GapBegins { "begins" } else { "ends" };
                let name = format!("gap {edge}: {}", coverage.family.name());
                self.writer.event(coverage.time.unix_ns, instant(jvm_track(coverage.pid), name));
            }
            Update::Unhooking(unhooking) => {
                let name = format!("unhooked: {}", signed_name(unhooking.method));
                self.writer.event(unhooking.time.unix_ns, instant(jvm_track(unhooking.pid), name));
            }
            Update::ThreadLeaving { now, thread, counters, exiting: true } => {
                let slices =
                    self.tracks.get_mut(&thread.identity()).map_or(0, |track| track.open.drain(..).count());
                self.close(slices, now, thread, counters);
            }
            Update::ThreadEnded(thread) => _ = self.tracks.remove(&thread.identity()),
            _ => {}
        }
    }
}
