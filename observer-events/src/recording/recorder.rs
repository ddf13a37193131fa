//! `jvmscope record`: the sink that writes the stream down. Each chunk declares all that it uses.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::chunk::MAX_BYTES;
use super::lanes::{MAX_DEPTH, MAX_LANES};
use super::records::{self, Closing, Frames, OpenFrame, Opening, Probe, Record, Run, Selection, Tally};
use super::samples;
use super::stamp::{Stamp, Stamper, Trail, kind, put, put_number, put_record};
use super::tables::Declared;
use super::writer::ChunkWriter;
use crate::event::coverage::Coverage;
use crate::event::facts::JvmInfo;
use crate::event::wait::UnendedWait;
use crate::event::{
    ByThread, Event, Flow, Loss, Method, OpenCalls, Origin, Pid, Rewriting, Sink, Start, Thread,
    ThreadCounters, Time, Unhooking, Update,
};
use crate::notice;
use crate::probe::{Alias, Meaning};

const FLUSH_NS: u64 = 500_000_000;
/// With no events, a chunk only says that time has passed. In a file of limited size it takes the room of older ones.
const IDLE_FLUSH_NS: u64 = 5_000_000_000;
const LIMITED_IDLE_FLUSH_NS: u64 = 600_000_000_000;
/// A quiet thread's open calls are written this many times in each round of a file of limited size.
const RESTATEMENTS_A_ROUND: u64 = 3;

pub struct Recorder {
    file: ChunkWriter,
    /// By probe, the kind of its records.
    kinds: Vec<u8>,
    /// Of the chunk that is being filled.
    opening: Opening,
    chunk: Chunk,
    lanes: ByThread<Lane>,
    jvms: Vec<records::Jvm>,
    has_had_jvm: bool,
    /// Only for a file of limited size, with the bytes written before they were last restated.
    unhooked: (Vec<(Pid, Rc<Method>)>, u64),
    events: u64,
    events_by_pid: FxHashMap<u32, u64>,
    samples: samples::Writer,
    failure: Option<anyhow::Error>,
}

#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    /// Those of them that only restate open calls.
    restated: usize,
    declared: Declared,
    stamper: Stamper,
    slots: u32,
    current: Option<u32>,
}

impl Chunk {
    fn put_unhooking(&mut self, Unhooking { time, pid, method }: Unhooking<'_>) {
        let method = self.declared.method(method, &mut self.bytes);
        put_record(&mut self.bytes, &Record::Unhooking { pid: pid.0, time: time.into(), method });
    }

    /// Declares the event's stack, unless a sample stands for that.
    #[inline(always)]
    fn stamp_of(&mut self, event: &Event<'_>) -> Stamp {
        let Event { time, cpu, counters, origin, stack, sample, .. } = *event;
        let stack =
            stack.filter(|_| sample.is_none()).map(|stack| self.declared.stack(stack, &mut self.bytes));
        Stamp { time, cpu, counters, origin, stack }
    }
}

struct Call {
    method: Rc<Method>,
    began_ns: u64,
    counters: ThreadCounters,
}

/// What a reader knows of a thread.
struct Lane {
    thread: Thread,
    java_id: i64,
    /// In this chunk.
    slot: Option<u32>,
    trail: Trail,
    calls: OpenCalls<Call>,
    must_restate: bool,
    /// Of its last record.
    time: Time,
    /// The bytes written before the last chunk that has it.
    written_before: u64,
    /// It is exiting, and a reader supplies its last returns itself.
    leaving: bool,
    /// Its events that its JVM's count does not have yet.
    uncounted: u64,
}

impl Lane {
    fn new(thread: &Thread) -> Self {
        Self {
            thread: thread.clone(),
            java_id: 0,
            slot: None,
            trail: Trail::default(),
            calls: OpenCalls::default(),
            must_restate: true,
            time: Time::default(),
            written_before: 0,
            leaving: false,
            uncounted: 0,
        }
    }

    fn count_events(&mut self, by_pid: &mut FxHashMap<u32, u64>) {
        if self.uncounted > 0 {
            *by_pid.entry(self.thread.pid.0).or_default() += std::mem::take(&mut self.uncounted);
        }
    }

    /// Makes it the chunk's current thread, at `depth`.
    #[inline(always)]
    fn select(&mut self, thread: &Thread, java_id: i64, depth: u32, time: Time, chunk: &mut Chunk) {
        match self.slot.filter(|_| self.java_id == java_id && self.thread == *thread) {
            None => self.declare(thread, java_id, chunk),
            Some(slot) if chunk.current != self.slot => put(&mut chunk.bytes, (kind::SWITCH, slot)),
            Some(_) => {}
        }
        (chunk.current, self.time) = (self.slot, time);
        if self.must_restate || depth != self.calls.depth() {
            self.restate(depth, time, chunk);
        }
    }

    #[cold]
    fn declare(&mut self, thread: &Thread, java_id: i64, chunk: &mut Chunk) {
        (self.thread, self.java_id) = (thread.clone(), java_id);
        let slot = *self.slot.get_or_insert(chunk.slots);
        chunk.slots = chunk.slots.max(slot + 1);
        let Thread { pid, tid, uid, gid, virtual_id, .. } = *thread;
        let mut text = |text: &str| chunk.declared.text(text, &mut chunk.bytes);
        let (java_name, kernel_name) =
            (thread.java_name.as_deref().map(&mut text), text(&thread.kernel_name));
        let record = records::Thread {
            slot,
            pid: pid.0,
            tid: tid.0,
            uid,
            gid,
            virtual_id,
            java_id,
            java_name,
            kernel_name,
        };
        put_record(&mut chunk.bytes, &Record::Thread(record));
    }

    #[cold]
    fn restate(&mut self, depth: u32, time: Time, chunk: &mut Chunk) {
        let before = chunk.bytes.len();
        self.must_restate = false;
        self.calls.set_depth(depth);
        let frames = Vec::from_iter(self.calls.seen().iter().map(|(depth, call)| OpenFrame {
            method: chunk.declared.method(&call.method, &mut chunk.bytes),
            depth: *depth,
            began_ns: call.began_ns,
            cpu_ns: call.counters.cpu_ns,
            hits: call.counters.hits,
        }));
        put_record(&mut chunk.bytes, &Record::Frames(Frames { time: time.into(), depth, frames }));
        chunk.restated += chunk.bytes.len() - before;
    }

    #[inline(always)]
    fn push(&mut self, event: &Event<'_>, method: &Rc<Method>) {
        let began_ns = event.time.earlier_by(event.duration_ns.unwrap_or(0)).running_ns;
        self.calls.push(Call { method: method.clone(), began_ns, counters: event.counters });
        self.time = event.time;
    }

    #[inline(always)]
    fn put_call(
        &mut self,
        event: &Event<'_>,
        kind: u8,
        closes: bool,
        method: &Rc<Method>,
        chunk: &mut Chunk,
    ) {
        let mut stamp = chunk.stamp_of(event);
        if closes {
            if self.calls.pop().is_none() {
                stamp.origin = Origin::EntryLost;
            }
        } else if kind == kind::ENTRY {
            self.push(event, method);
        }
        let is_named = kind == kind::ENTRY || matches!(stamp.origin, Origin::EntryLost | Origin::Unmatched);
        let named = is_named.then(|| chunk.declared.method(method, &mut chunk.bytes));
        chunk.stamper.put(&mut chunk.bytes, kind, stamp, &mut self.trail);
        named.into_iter().for_each(|position| put_number(&mut chunk.bytes, position.into()));
    }

    #[inline(never)]
    fn put_other(&mut self, event: &Event<'_>, kind: u8, field_count: usize, chunk: &mut Chunk) {
        let (stamp, values) = (chunk.stamp_of(event), event.values.iter().take(field_count));
        let fields = Vec::from_iter(values.map(|value| chunk.declared.field(value, &mut chunk.bytes)));
        chunk.stamper.put(&mut chunk.bytes, kind, stamp, &mut self.trail);
        put(&mut chunk.bytes, (event.probe.0, fields));
    }
}

impl Recorder {
    /// `aliases` are by probe, and each has its fields as its values.
    pub fn new(file: ChunkWriter, aliases: &[&Alias], stack_depth: u16, selection: Selection) -> Self {
        let kind = |alias: &&Alias| match alias.meaning {
            Meaning::MethodEntry => kind::ENTRY,
            Meaning::MethodReturn => kind::RETURN,
            _ => kind::EVENT,
        };
        let probe = |alias: &&Alias| Probe {
            name: alias.name.clone(),
            fields: alias.fields.iter().map(|field| field.name.clone()).collect(),
            stack_depth,
            silent: true,
        };
        let (writer, probes) =
            (concat!("jvmscope ", env!("CARGO_PKG_VERSION")).into(), aliases.iter().map(probe).collect());
        Self {
            file,
            kinds: aliases.iter().map(kind).collect(),
            opening: Opening {
                run: Run { writer, selection, probes, ..Run::default() },
                ..Opening::default()
            },
            chunk: Chunk::default(),
            lanes: ByThread::default(),
            jvms: Vec::new(),
            has_had_jvm: false,
            unhooked: Default::default(),
            events: 0,
            events_by_pid: FxHashMap::default(),
            samples: samples::Writer::new(0),
            failure: None,
        }
    }

    /// By probe, for a plan in which they differ.
    pub fn with_stack_depths(mut self, depths: impl Iterator<Item = u16>) -> Self {
        self.opening.run.probes.iter_mut().zip(depths).for_each(|(probe, depth)| probe.stack_depth = depth);
        self
    }

    fn flow(&self) -> Flow {
        if self.failure.is_some() || self.file.is_closed() { Flow::Stop } else { Flow::Continue }
    }

    /// Until there is a JVM the run may yet fail to start, so only a full chunk is written.
    #[inline]
    fn flush_if_due(&mut self, now: Time) -> Flow {
        let (bytes, restated) = (self.chunk.bytes.len(), self.chunk.restated);
        let is_full = bytes - restated >= self.file.chunk_bytes().max(restated) || bytes >= MAX_BYTES / 4;
        let wait_ns = match (bytes, self.file.max_bytes) {
            (0, None) => IDLE_FLUSH_NS,
            (0, Some(_)) => LIMITED_IDLE_FLUSH_NS,
            _ => FLUSH_NS,
        };
        if is_full || self.has_had_jvm && now.unix_ns.saturating_sub(self.opening.before.unix_ns) >= wait_ns {
            self.flush(now.unix_ns, None);
        }
        self.flow()
    }

    /// Else a file that wraps, and then has no proper end, would lose the calls that have been stuck for longest.
    fn restate_quiet_threads(&mut self, unix_ns: u64, max_bytes: u64) {
        let (written, full_at) = (self.file.written_bytes, self.chunk.bytes.len() + self.file.chunk_bytes());
        let is_due = |lane: &&mut Lane| {
            lane.slot.is_none()
                && !lane.leaving
                && !lane.calls.seen().is_empty()
                && written - lane.written_before >= max_bytes / RESTATEMENTS_A_ROUND
        };
        for lane in self.lanes.values_mut().filter(is_due) {
            if self.chunk.bytes.len() >= full_at {
                break;
            }
            let time = lane.time.later_by(unix_ns.saturating_sub(lane.time.unix_ns));
            lane.select(&lane.thread.clone(), lane.java_id, lane.calls.depth(), time, &mut self.chunk);
        }
    }

    /// Else a file that wraps would not say which calls count as their callers' own time.
    fn restate_unhookings(&mut self, max_bytes: u64) {
        let (unhooked, written_before) = &mut self.unhooked;
        if self.file.written_bytes >= *written_before + max_bytes / RESTATEMENTS_A_ROUND {
            let began_at = self.chunk.bytes.len();
            let time = Time { unix_ns: self.opening.before.unix_ns, running_ns: 0 };
            for (pid, method) in unhooked {
                self.chunk.put_unhooking(Unhooking { time, pid: *pid, method });
            }
            // A long list must not make itself due again, and so push out the events.
            *written_before = self.file.written_bytes + (self.chunk.bytes.len() - began_at) as u64;
        }
    }

    #[cold]
    fn flush(&mut self, unix_ns: u64, end: Option<Time>) {
        if let Some(max_bytes) = self.file.max_bytes {
            self.restate_quiet_threads(unix_ns, max_bytes);
            self.restate_unhookings(max_bytes);
        }
        let written_before = self.file.written_bytes;
        self.lanes.values_mut().for_each(|lane| lane.count_events(&mut self.events_by_pid));
        let mut by_pid = Vec::from_iter(self.events_by_pid.iter().map(|(pid, events)| (*pid, *events)));
        by_pid.sort_unstable();
        let after = Tally { unix_ns, events: self.events, by_pid };
        let closing = Closing {
            after: after.clone(),
            warnings: notice::first_warnings().clone(),
            end: end.map(Into::into),
        };
        put_record(&mut self.chunk.bytes, &Record::Closing(closing));
        let mut opening = Vec::new();
        put_record(&mut opening, &Record::Opening(Box::new(self.opening.clone())));
        if self.flow() == Flow::Continue {
            let run = Time::from(self.opening.run.began).unix_ns as u32;
            self.failure = self.file.write(run, [&opening, &self.chunk.bytes]).err();
        }
        (self.opening.before, self.opening.jvms) = (after, self.jvms.clone());
        self.chunk = Chunk { stamper: Stamper { unix_ns: 0, ..self.chunk.stamper }, ..Chunk::default() };
        self.samples.begin_chunk(unix_ns, self.file.max_bytes.is_some());
        let has_room = self.lanes.len() <= MAX_LANES;
        self.lanes.retain(|lane| {
            if lane.slot.is_some() {
                lane.written_before = written_before;
            }
            (lane.slot, lane.trail, lane.must_restate) = (None, Trail::default(), true);
            has_room && (lane.calls.depth() > 0 || lane.thread.virtual_id.is_none())
        });
    }

    /// For a record that is no event. Without a `depth`, the thread stays at its own.
    fn put_for(
        &mut self,
        thread: &Thread,
        kind: u8,
        time: Time,
        counters: ThreadCounters,
        depth: Option<u32>,
    ) -> &mut Lane {
        let lane = self.lanes.get_or_insert_with(thread, || Lane::new(thread));
        lane.select(
            thread,
            lane.java_id,
            depth.unwrap_or(lane.calls.depth()).min(MAX_DEPTH),
            time,
            &mut self.chunk,
        );
        let stamp = Stamp { time, cpu: 0, counters, origin: Origin::Fired, stack: None };
        self.chunk.stamper.put(&mut self.chunk.bytes, kind, stamp, &mut lane.trail);
        lane
    }
}

impl Recorder {
    fn on_begin(&mut self, Start { time, target, has_cpu, hit_ns }: Start) -> Flow {
        let run = &mut self.opening.run;
        (run.began, run.target, run.has_cpu, run.hit_ns) =
            (time.into(), target.map(|pid| pid.0), has_cpu, hit_ns);
        // With no target, a JVM in which they fire may yet come.
        run.probes.iter_mut().for_each(|probe| probe.silent &= target.is_some());
        (self.opening.before.unix_ns, self.chunk.stamper.has_cpu) = (time.unix_ns, has_cpu);
        Flow::Continue
    }

    fn on_loss(&mut self, loss: &Loss<'_>) {
        let Loss { time, pid, thread, depth, count, .. } = *loss;
        let Some(thread) = thread else {
            return put_record(&mut self.chunk.bytes, &Record::Loss { pid: pid.0, time: time.into(), count });
        };
        self.put_for(thread, kind::LOSS, time, ThreadCounters::default(), Some(depth));
        put(&mut self.chunk.bytes, count);
    }

    fn on_coverage(&mut self, &Coverage { time, pid, family, change }: &Coverage) {
        put_record(
            &mut self.chunk.bytes,
            &Record::Coverage { pid: pid.0, time: time.into(), family, change },
        );
    }

    fn on_tick(&mut self, now: Time) -> Flow {
        self.flush_if_due(now)
    }

    fn on_unhooking(&mut self, unhooking: Unhooking<'_>) {
        self.unhooked.0.extend(self.file.max_bytes.map(|_| (unhooking.pid, unhooking.method.clone())));
        self.chunk.put_unhooking(unhooking);
    }

    fn on_rewriting(&mut self, rewriting: Rewriting) {
        let Rewriting { time, pid, is_stopped } = rewriting;
        put_record(&mut self.chunk.bytes, &Record::Rewriting { pid: pid.0, time: time.into(), is_stopped });
    }

    fn on_unended_wait(&mut self, thread: &Thread, wait: &UnendedWait) {
        let (&UnendedWait { time, kind, elapsed_ns, .. }, chunk) = (wait, &mut self.chunk);
        let lane = self.lanes.get_or_insert_with(thread, || Lane::new(thread));
        lane.select(thread, lane.java_id, lane.calls.depth(), time, chunk);
        let class = wait.class.as_ref().map(|class| chunk.declared.text(class, &mut chunk.bytes));
        let stack = wait.stack.as_ref().map(|stack| chunk.declared.stack(stack, &mut chunk.bytes));
        put_record(
            &mut chunk.bytes,
            &Record::UnendedWait { time: time.into(), kind, class, elapsed_ns, stack },
        );
        self.flush_if_due(time);
    }

    fn on_thread_leaving(&mut self, now: Time, thread: &Thread, counters: ThreadCounters, exiting: bool) {
        if self.lanes.get_mut(thread).is_some() {
            self.put_for(thread, kind::LEAVING, now, counters, None).leaving = true;
            put(&mut self.chunk.bytes, exiting);
        }
    }

    fn on_thread_ended(&mut self, thread: &Thread) {
        if let Some(mut lane) = self.lanes.remove(thread) {
            lane.count_events(&mut self.events_by_pid);
        }
    }

    fn on_jvm_began(&mut self, info: &JvmInfo) {
        self.has_had_jvm = true;
        self.opening
            .run
            .probes
            .iter_mut()
            .for_each(|probe| probe.silent &= info.silent_probes.contains(&probe.name));
        self.jvms.push(info.clone().into());
        put_record(&mut self.chunk.bytes, &Record::JvmBegan(info.clone().into()));
    }

    fn on_jvm_ended(&mut self, now: Time, pid: Pid) {
        self.jvms.retain(|jvm| jvm.pid != pid.0);
        self.lanes.retain(|lane| lane.thread.pid != pid);
        self.events_by_pid.remove(&pid.0);
        put_record(&mut self.chunk.bytes, &Record::JvmEnded { pid: pid.0, time: now.into() });
    }
}

impl Sink for Recorder {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        let Event { time, thread, origin, depth, .. } = *event;
        let (kind, chunk) = (self.kinds[event.probe.index()], &mut self.chunk);
        let lane = self.lanes.get_or_insert_with(thread, || Lane::new(thread));
        if lane.leaving {
            return Flow::Continue;
        }
        if depth >= MAX_DEPTH {
            self.failure =
                Some(anyhow::anyhow!("a thread is over {MAX_DEPTH} calls deep, so the recording ends there"));
            return Flow::Stop;
        }
        if let (Origin::Resumed, Some(method)) = (origin, event.method) {
            lane.calls.set_depth(depth);
            lane.push(event, method);
            lane.must_restate = true;
            return Flow::Continue;
        }
        let closes = kind == kind::RETURN && origin != Origin::Unmatched;
        lane.select(thread, event.java_id, depth + u32::from(closes), time, chunk);
        match event.method {
            Some(method) => lane.put_call(event, kind, closes, method, chunk),
            None => {
                event.sample.into_iter().for_each(|sample| self.samples.put(sample, &mut chunk.bytes));
                lane.put_other(event, kind, self.opening.run.probes[event.probe.index()].fields.len(), chunk);
            }
        }
        self.events += 1;
        lane.uncounted += 1;
        self.flush_if_due(time)
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => return self.on_begin(start),
            Update::Loss(loss) => self.on_loss(loss),
            Update::Coverage(coverage) => self.on_coverage(coverage),
            Update::Tick(now) => return self.on_tick(now),
            Update::Unhooking(unhooking) => self.on_unhooking(unhooking),
            Update::Rewriting(rewriting) => self.on_rewriting(rewriting),
            Update::UnendedWait(thread, wait) => self.on_unended_wait(thread, wait),
            Update::ThreadLeaving { now, thread, counters, exiting } => {
                self.on_thread_leaving(now, thread, counters, exiting)
            }
            Update::ThreadEnded(thread) => self.on_thread_ended(thread),
            Update::JvmBegan(info) => self.on_jvm_began(info),
            Update::JvmEnded(now, pid) => self.on_jvm_ended(now, pid),
            _ => {}
        }
        Flow::Continue
    }

    fn end(&mut self, now: Time, _: &mut Vec<u8>) -> Result<()> {
        if self.has_had_jvm {
            self.flush(now.unix_ns, Some(now));
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    fn summary(&self) -> Option<String> {
        Some(self.file.summary().unwrap_or("nothing was recorded".into()))
    }
}
