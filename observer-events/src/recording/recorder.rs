//! The sink behind `jvmscope record`. Each chunk declares every string, method and stack that it uses.

use std::rc::Rc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::chunk::MAX_BYTES;
use super::encoding::{DeltaBase, EventHeader, HeaderCodec, kind, put, put_record};
use super::open_chunk::Chunk;
use super::recorded_thread::RecordedThread;
use super::records::{self, Closing, EventCounts, Opening, Probe, Record, Run, Selection};
use super::replayed_thread::{MAX_DEPTH, MAX_THREADS};
use super::samples;
use super::writer::ChunkWriter;
use crate::event::coverage::Coverage;
use crate::event::jvm::JvmInfo;
use crate::event::sample::{SampleType, SampleValue};
use crate::event::wait::PolledWaits;
use crate::event::{
    ByThread, Event, Flow, Loss, Method, Origin, Pid, Rewriting, Sink, Start, Thread, ThreadCounters, Time,
    Unhooking, Update,
};
use crate::notice;
use crate::probe::{Alias, Meaning, Plan, Sampling};

const FLUSH_NS: u64 = 500_000_000;
/// Each chunk declares the stacks of pauses again, which would be a fifth of a long profile's cost.
const PROFILE_FLUSH_NS: u64 = 2_000_000_000;
/// A killed flight recorder loses this much. Each chunk repeats its opening and its threads.
const WINDOW_FLUSH_NS: u64 = 4_000_000_000;
/// A chunk with no events only records that time has passed. In a size-limited file it would displace older chunks.
const IDLE_FLUSH_NS: u64 = 5_000_000_000;
const LIMITED_IDLE_FLUSH_NS: u64 = 600_000_000_000;
/// An idle thread's open calls are checkpointed this many times in each pass over a size-limited file.
const CHECKPOINTS_PER_WRAP: u64 = 3;

pub struct Recorder {
    file: ChunkWriter,
    /// The record kind for each probe id.
    kinds: Vec<u8>,
    /// The opening record of the chunk that is being filled.
    opening: Opening,
    chunk: Chunk,
    threads: ByThread<RecordedThread>,
    jvms: Vec<records::Jvm>,
    has_seen_jvm: bool,
    /// For a size-limited file: the unhooked methods, and the bytes written before they were last repeated.
    unhooked: (Vec<(Pid, Rc<Method>)>, u64),
    events: u64,
    events_by_pid: FxHashMap<u32, u64>,
    samples: samples::Writer,
    /// The bytes written before the first sample of what was left in memory at the end.
    census_began_at: Option<u64>,
    /// For a flight recorder's window: its JVM, and how many of the run's warnings it has considered.
    window: Option<(Pid, usize)>,
    failure: Option<anyhow::Error>,
}

impl Recorder {
    /// `aliases` is indexed by probe id, and each event's values are its alias's fields.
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
            samples: samples::Writer::new(0, &file),
            file,
            kinds: aliases.iter().map(kind).collect(),
            opening: Opening {
                run: Run { writer, selection, probes, ..Run::default() },
                ..Opening::default()
            },
            chunk: Chunk::default(),
            threads: ByThread::default(),
            jvms: Vec::new(),
            has_seen_jvm: false,
            unhooked: Default::default(),
            events: 0,
            events_by_pid: FxHashMap::default(),
            census_began_at: None,
            window: None,
            failure: None,
        }
    }

    /// `aliases` are the first probes of `plan`, and begin with the timer. Older recordings have no `sampling`.
    pub fn of_profile(
        file: ChunkWriter,
        aliases: &[&Alias],
        plan: &Plan,
        sampling: Option<Sampling>,
        selection: Selection,
    ) -> Self {
        let mut recorder = Self::new(file, aliases, 0, selection);
        for (probe, (id, planned)) in recorder.opening.run.probes.iter_mut().zip(plan.iter()) {
            probe.stack_depth = if id.index() == 0 { plan.sampling.depth } else { planned.stack_depth };
        }
        recorder.opening.sampling = sampling;
        recorder
    }

    /// Makes it a flight recorder's window of one JVM, which begins at `start`.
    pub fn into_window(mut self, start: Start, jvm: &JvmInfo) -> Self {
        self.on_begin(Start { target: Some(jvm.pid), ..start });
        self.note_jvm(jvm);
        (self.opening.jvms, self.window) = (self.jvms.clone(), Some((jvm.pid, 0)));
        self.samples = samples::Writer::for_window(&self.file);
        self
    }

    pub fn written_bytes(&self) -> u64 {
        self.file.written_bytes
    }

    /// A window has only those about its own JVM, and only in one chunk.
    fn warnings(&mut self) -> Vec<String> {
        let all = notice::first_warnings();
        let Some((pid, considered)) = &mut self.window else { return all.clone() };
        let is_own = |warning: &&String| {
            let mut rests = warning.split("pid ").skip(1);
            rests.any(|rest| rest.split(|c: char| !c.is_ascii_digit()).next() == Some(&pid.to_string()))
        };
        all.iter().skip(std::mem::replace(considered, all.len())).filter(is_own).cloned().collect()
    }

    fn put(&mut self, record: Record) {
        put_record(&mut self.chunk.bytes, &record);
    }

    fn flow(&self) -> Flow {
        if self.failure.is_some() || self.file.is_closed() { Flow::Stop } else { Flow::Continue }
    }

    /// How much of the run is in the file.
    fn written_ns(&self) -> u64 {
        self.opening.before.unix_ns.saturating_sub(Time::from(self.opening.run.began).unix_ns)
    }

    /// Until there is a JVM the run may yet fail to start, so only a full chunk is written.
    #[inline]
    fn flush_if_due(&mut self, now: Time) -> Flow {
        let (bytes, checkpoint_bytes) = (self.chunk.bytes.len(), self.chunk.checkpoint_bytes);
        let is_full = bytes - checkpoint_bytes >= self.file.chunk_bytes().max(checkpoint_bytes)
            || bytes >= MAX_BYTES / 4;
        let wait_ns = match (bytes, self.file.max_bytes) {
            // Blocked threads are looked at often enough to show that time has passed.
            (0, _) if self.window.is_some() => LIMITED_IDLE_FLUSH_NS,
            _ if self.window.is_some() => WINDOW_FLUSH_NS,
            (0, None) => IDLE_FLUSH_NS,
            (0, Some(_)) => LIMITED_IDLE_FLUSH_NS,
            _ if self.opening.sampling.is_some() && self.written_ns() >= PROFILE_FLUSH_NS => PROFILE_FLUSH_NS,
            _ => FLUSH_NS,
        };
        if is_full || self.has_seen_jvm && now.unix_ns.saturating_sub(self.opening.before.unix_ns) >= wait_ns
        {
            self.flush(now.unix_ns, None);
        }
        self.flow()
    }

    /// Without this, a file that wraps and is then truncated would lose the calls that have been stuck longest.
    fn checkpoint_idle_threads(&mut self, unix_ns: u64, max_bytes: u64) {
        let (written, full_at) = (self.file.written_bytes, self.chunk.bytes.len() + self.file.chunk_bytes());
        let is_due = |state: &&mut RecordedThread| {
            state.slot.is_none()
                && !state.leaving
                && !state.calls.seen().is_empty()
                && written - state.written_before >= max_bytes / CHECKPOINTS_PER_WRAP
        };
        for state in self.threads.values_mut().filter(is_due) {
            if self.chunk.bytes.len() >= full_at {
                break;
            }
            let time = state.time.later_by(unix_ns.saturating_sub(state.time.unix_ns));
            state.select(&state.thread.clone(), state.java_id, state.calls.depth(), time, &mut self.chunk);
        }
    }

    /// Without this, a file that wraps would not say which calls count as their callers' self time.
    fn repeat_unhookings(&mut self, max_bytes: u64) {
        let (unhooked, written_before) = &mut self.unhooked;
        if self.file.written_bytes >= *written_before + max_bytes / CHECKPOINTS_PER_WRAP {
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
            self.checkpoint_idle_threads(unix_ns, max_bytes);
            self.repeat_unhookings(max_bytes);
        }
        let written_before = self.file.written_bytes;
        self.threads.values_mut().for_each(|state| state.count_events(&mut self.events_by_pid));
        let mut by_pid = Vec::from_iter(self.events_by_pid.iter().map(|(pid, events)| (*pid, *events)));
        by_pid.sort_unstable();
        let after = EventCounts { unix_ns, events: self.events, by_pid };
        let closing = Closing { after: after.clone(), warnings: self.warnings(), end: end.map(Into::into) };
        self.put(Record::Closing(closing));
        let mut opening = Vec::new();
        put_record(&mut opening, &Record::Opening(Box::new(self.opening.clone())));
        if self.flow() == Flow::Continue {
            let run = Time::from(self.opening.run.began).unix_ns as u32;
            self.failure = self.file.write(run, [&opening, &self.chunk.bytes]).err();
        }
        (self.opening.before, self.opening.jvms) = (after, self.jvms.clone());
        self.chunk = Chunk { codec: HeaderCodec { unix_ns: 0, ..self.chunk.codec }, ..Chunk::default() };
        self.samples.begin_chunk(unix_ns, &mut self.file);
        let has_room = self.threads.len() <= MAX_THREADS;
        self.threads.retain(|state| {
            if state.slot.is_some() {
                state.written_before = written_before;
            }
            (state.slot, state.delta_base, state.needs_checkpoint) = (None, DeltaBase::default(), true);
            has_room && (state.calls.depth() > 0 || state.thread.virtual_id.is_none())
        });
    }

    /// Writes the header of a record that is not an event. Without a `depth`, the thread keeps its depth.
    fn put_for(
        &mut self,
        thread: &Thread,
        kind: u8,
        time: Time,
        counters: ThreadCounters,
        depth: Option<u32>,
    ) -> &mut RecordedThread {
        let state = self.threads.get_or_insert_with(thread, || RecordedThread::new(thread));
        state.select(
            thread,
            state.java_id,
            depth.unwrap_or(state.calls.depth()).min(MAX_DEPTH),
            time,
            &mut self.chunk,
        );
        let header = EventHeader { time, cpu: 0, counters, origin: Origin::Fired, stack: None };
        self.chunk.codec.put(&mut self.chunk.bytes, kind, header, &mut state.delta_base);
        state
    }

    fn on_begin(&mut self, Start { time, target, has_cpu, hit_ns, range, .. }: Start) {
        self.opening.range = range;
        let run = &mut self.opening.run;
        (run.began, run.target, run.has_cpu, run.hit_ns) =
            (time.into(), target.map(|pid| pid.0), has_cpu, hit_ns);
        // With no target, a JVM in which the probes fire may still be found.
        run.probes.iter_mut().for_each(|probe| probe.silent &= target.is_some());
        (self.opening.before.unix_ns, self.chunk.codec.has_cpu) = (time.unix_ns, has_cpu);
    }

    fn on_loss(&mut self, loss: &Loss<'_>) {
        let Loss { time, pid, thread, depth, count, .. } = *loss;
        let Some(thread) = thread else {
            return self.put(Record::Loss { pid: pid.0, time: time.into(), count });
        };
        self.put_for(thread, kind::LOSS, time, ThreadCounters::default(), Some(depth));
        put(&mut self.chunk.bytes, count);
    }

    fn on_unhooking(&mut self, unhooking: Unhooking<'_>) {
        if self.file.max_bytes.is_some() {
            self.unhooked.0.push((unhooking.pid, unhooking.method.clone()));
        }
        self.chunk.put_unhooking(unhooking);
    }

    /// Writes a record that belongs to the current thread.
    fn put_on_thread(&mut self, thread: &Thread, time: Time, record: impl FnOnce(&mut Chunk) -> Record) {
        let state = self.threads.get_or_insert_with(thread, || RecordedThread::new(thread));
        state.select(thread, state.java_id, state.calls.depth(), time, &mut self.chunk);
        let record = record(&mut self.chunk);
        self.put(record);
        self.flush_if_due(time);
    }

    fn on_thread_leaving(&mut self, now: Time, thread: &Thread, counters: ThreadCounters, exiting: bool) {
        if self.threads.get_mut(thread).is_some() {
            self.put_for(thread, kind::LEAVING, now, counters, None).leaving = true;
            put(&mut self.chunk.bytes, exiting);
        }
    }

    fn note_jvm(&mut self, info: &JvmInfo) {
        self.has_seen_jvm = true;
        self.opening
            .run
            .probes
            .iter_mut()
            .for_each(|probe| probe.silent &= info.unavailable_probes.contains(&probe.name));
        self.jvms.push(info.clone().into());
    }

    fn on_jvm_ended(&mut self, now: Time, pid: Pid) {
        self.jvms.retain(|jvm| jvm.pid != pid.0);
        self.threads.retain(|state| state.thread.pid != pid);
        self.events_by_pid.remove(&pid.0);
        self.put(Record::JvmEnded { pid: pid.0, time: now.into() });
    }
}

impl Sink for Recorder {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        let Event { time, thread, origin, depth, .. } = *event;
        let (kind, chunk) = (self.kinds[event.probe.index()], &mut self.chunk);
        let state = self.threads.get_or_insert_with(thread, || RecordedThread::new(thread));
        if state.leaving {
            return Flow::Continue;
        }
        if depth >= MAX_DEPTH {
            self.failure =
                Some(anyhow::anyhow!("a thread is over {MAX_DEPTH} calls deep, so the recording ends there"));
            return Flow::Stop;
        }
        if let (Origin::Resumed, Some(method)) = (origin, event.method) {
            state.calls.set_depth(depth);
            state.push(event, method);
            state.needs_checkpoint = true;
            return Flow::Continue;
        }
        let closes = kind == kind::RETURN && origin != Origin::Unmatched;
        state.select(thread, event.java_id, depth + u32::from(closes), time, chunk);
        match event.method {
            Some(method) => state.put_call(event, kind, closes, method, chunk),
            None => {
                if let Some(sample) = event.sample {
                    self.samples.put(sample, &mut chunk.bytes);
                    if let Some((kind, detail)) = &sample.wait {
                        let detail = chunk.optional_text(detail);
                        put_record(&mut chunk.bytes, &Record::SampleWait { kind: *kind, detail });
                    }
                    if let Some(SampleValue { sample_type, amount, ref class, age_ns, is_estimate }) =
                        sample.value
                    {
                        if matches!(sample_type, SampleType::Live | SampleType::Nativemem) {
                            self.census_began_at.get_or_insert(self.file.written_bytes);
                        }
                        let class = chunk.optional_text(class);
                        put_record(
                            &mut chunk.bytes,
                            &Record::SampleValue { sample_type, amount, class, age_ns, is_estimate },
                        );
                    }
                }
                state.put_other(
                    event,
                    kind,
                    self.opening.run.probes[event.probe.index()].fields.len(),
                    chunk,
                );
            }
        }
        self.events += 1;
        state.uncounted += 1;
        self.flush_if_due(time)
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => self.on_begin(start),
            Update::Loss(loss) => self.on_loss(loss),
            Update::Coverage(&Coverage { time, pid, family, change }) => {
                self.put(Record::Coverage { pid: pid.0, time: time.into(), family, change })
            }
            Update::Tick(now) => return self.flush_if_due(now),
            Update::Unhooking(unhooking) => self.on_unhooking(unhooking),
            Update::Rewriting(Rewriting { time, pid, is_stopped }) => {
                self.put(Record::Rewriting { pid: pid.0, time: time.into(), is_stopped })
            }
            Update::UnendedWait(thread, wait) => {
                self.put_on_thread(thread, wait.time, |chunk| Record::UnendedWait(chunk.wait(wait)))
            }
            Update::PolledWaits(thread, &PolledWaits { ref longest, count, total_ns }) => {
                self.put_on_thread(thread, longest.time, |chunk| Record::PolledWaits {
                    longest: chunk.wait(longest),
                    count,
                    total_ns,
                })
            }
            Update::OffCpu(thread, wait) => {
                self.put_on_thread(thread, wait.time, |chunk| chunk.off_cpu(wait))
            }
            Update::Wakeup(thread, wakeup) => {
                self.put_on_thread(thread, wakeup.time, |chunk| chunk.wakeup(wakeup))
            }
            Update::Deadlock(time, pid, deadlock) => {
                self.put(Record::Deadlock { pid: pid.0, time: time.into(), deadlock: deadlock.clone() })
            }
            Update::ThreadLeaving { now, thread, counters, exiting } => {
                self.on_thread_leaving(now, thread, counters, exiting)
            }
            Update::ThreadEnded(thread) => {
                if let Some(mut state) = self.threads.remove(thread) {
                    state.count_events(&mut self.events_by_pid);
                }
            }
            Update::JvmBegan(info) => {
                self.note_jvm(info);
                self.put(Record::JvmBegan(info.clone().into()));
            }
            Update::Unrecorded(gap) => self.put(Record::Unrecorded(gap)),
            Update::JvmEnded(now, pid) => self.on_jvm_ended(now, pid),
            Update::Stats(_) | Update::Untraceable(_) => {}
        }
        Flow::Continue
    }

    fn end(&mut self, now: Time, _: &mut Vec<u8>) -> Result<()> {
        if self.samples.lacks_listings && self.window.is_none() {
            notice::warn("--max-size left no room for some functions' code, so they have no disassembly");
        }
        // A reader may have to pass over the older half of a file.
        if let Some((began_at, max_bytes)) = self.census_began_at.zip(self.file.max_bytes)
            && self.file.written_bytes - began_at > max_bytes / 2
        {
            notice::warn("some samples of --live or --nativemem may have been overwritten; raise --max-size");
        }
        if self.has_seen_jvm {
            self.flush(now.unix_ns, Some(now));
        }
        self.failure.take().map_or(Ok(()), Err)
    }

    fn summary(&self) -> Option<String> {
        let holds = if self.opening.run.selection.has_values() {
            format!("; it {}", super::HOLDS_VALUES)
        } else {
            String::new()
        };
        Some(self.file.summary().map_or("nothing was recorded".into(), |summary| summary + &holds))
    }
}
