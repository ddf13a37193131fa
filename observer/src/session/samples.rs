//! The profiler's part in a run: puts each sample together from its pieces, and hands it to the stream.

use std::rc::Rc;

use observer_ebpf::record::{Header, STACK_PIECE_BYTES, SampleRecord, ThreadRecord};
use observer_events::event::sample::{Frame, Sample};
use observer_events::event::stack::StackEnd;
use observer_events::event::{ProbeId, Tid};
use observer_events::probe::Sampling;
use observer_events::stream::ProbeHit;
use rustc_hash::FxHashMap;

use super::blocked::Blocked;
use super::resolve::{Resolver, read};
use crate::capture::Capture;
use crate::unwind::{KernelNames, Sampler, Snapshot, role_of};

/// The kernel reports no exit of a thread that only samples have seen, so one is forgotten after this long unseen.
const FORGET_NS: u64 = 10_000_000_000;

pub struct Profiler {
    probe: ProbeId,
    pub sampling: Sampling,
    /// The time that one of the timers' samples stands for.
    weight_ns: u64,
    kernel: KernelNames,
    /// By CPU.
    copies: FxHashMap<u16, Copy>,
    /// By instance.
    samplers: FxHashMap<u32, Sampler>,
    pub blocked: Blocked,
    /// By id: each thread that has been sampled.
    sampled: FxHashMap<u32, Sampled>,
    /// Changes to the threads' `JavaThread`s that the kernel has yet to be told.
    unsent: Vec<(Tid, Option<u64>)>,
}

#[derive(Default)]
struct Copy {
    time_ns: u64,
    start: u64,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Sampled {
    last_ns: u64,
    java_thread: Option<u64>,
    /// When to look that up again.
    due_ns: u64,
}

impl Profiler {
    pub fn new(probe: ProbeId, sampling: Sampling) -> Self {
        let (kernel, copies, samplers, blocked, sampled, unsent) = Default::default();
        Self {
            probe,
            sampling,
            weight_ns: sampling.period_ns(),
            kernel,
            copies,
            samplers,
            blocked,
            sampled,
            unsent,
        }
    }

    /// A piece that is missing reads as zeros.
    pub fn add_piece(&mut self, header: &Header, body: &[u8]) -> Option<()> {
        let (address, copy) = (read::<u64>(body)?, self.copies.entry(header.cpu).or_default());
        if copy.time_ns != header.time_ns {
            (copy.time_ns, copy.start, _) = (header.time_ns, address, copy.bytes.clear());
        }
        let offset = address
            .checked_sub(copy.start)
            .filter(|offset| *offset <= (self.sampling.stack_bytes() * 2).into())?;
        copy.bytes.resize(offset as usize, 0);
        copy.bytes.extend_from_slice(body.get(8..8 + STACK_PIECE_BYTES)?);
        Some(())
    }

    pub fn retire(&mut self, instance: u32) {
        self.samplers.remove(&instance);
        self.blocked.retire(instance);
    }
}

impl Resolver {
    pub fn on_sample(&mut self, record: &SampleRecord) -> Option<()> {
        let SampleRecord { thread, registers, anchor, is_cut, kernel_frames, kernel } = record;
        let profiler = self.profiler.as_mut()?;
        let copy = profiler.copies.remove(&thread.header.cpu).unwrap_or_default();
        let snapshot = Snapshot {
            time_ns: thread.header.time_ns,
            anchor: *anchor,
            stack_start: copy.start,
            stack: if copy.time_ns == thread.header.time_ns { &copy.bytes } else { &[] },
            is_cut: *is_cut != 0,
            ..Snapshot::of_registers(registers)
        };
        let (mut frames, weight_ns) = (Vec::new(), profiler.weight_ns);
        profiler.kernel.name(kernel.get(..*kernel_frames as usize)?, &mut frames);
        let sample = self.unwind(thread, &snapshot, frames);
        self.profiler.as_mut()?.copies.insert(thread.header.cpu, copy);
        self.emit_sample(thread, Sample { weight_ns, ..sample? }).map(drop)
    }

    /// `frames` are those of the kernel.
    pub fn unwind(
        &mut self,
        record: &ThreadRecord,
        snapshot: &Snapshot<'_>,
        mut frames: Vec<Rc<Frame>>,
    ) -> Option<Sample> {
        self.meet(record);
        let (tid, now_ns) = (record.header.tid, record.header.time_ns);
        let (profiler, thread, jvm) =
            (self.profiler.as_mut()?, self.threads.get_mut(&tid)?, self.jvms.get_mut(&record.instance)?);
        thread.check_name(jvm, &mut self.pipeline, now_ns);
        let sampled = profiler.sampled.entry(tid).or_default();
        if now_ns >= sampled.due_ns {
            let java_thread =
                jvm.names.as_mut().and_then(|names| names.java_thread(record.inner_tid, now_ns));
            profiler.unsent.extend((java_thread != sampled.java_thread).then_some((Tid(tid), java_thread)));
            (sampled.java_thread, sampled.due_ns) = (java_thread, now_ns + FORGET_NS / 10);
        }
        let new = || Sampler::new(jvm.process.clone(), profiler.sampling.depth);
        let sampler = profiler.samplers.entry(record.instance).or_insert_with(new);
        if let Some(layout) = jvm.layout_for_sampler.take() {
            sampler.lay_out(layout);
        }
        let java = jvm.names.as_ref().map(|names| &names.vm).zip(jvm.kotlin.as_mut());
        let end = sampler.unwind(java, snapshot, &mut frames);
        let role = role_of(
            thread.track.thread.name(),
            sampled.java_thread.is_some(),
            &frames,
            end == StackEnd::Complete,
        );
        Some(Sample { role, weight_ns: 0, is_blocked: false, frames, end })
    }

    /// Makes sure that the thread is known, as a probe's first event would.
    fn meet(&mut self, record: &ThreadRecord) {
        let known = self.threads.get(&record.header.tid);
        if known.is_none_or(|known| (known.instance, known.inner_tid) != (record.instance, record.inner_tid))
        {
            self.on_thread(&ThreadRecord {
                header: Header { flags: Header::THREAD_NEW, ..record.header },
                virtual_id: 0,
                ..*record
            });
            self.threads
                .get_mut(&record.header.tid)
                .into_iter()
                .for_each(|thread| thread.is_only_sampled = true);
        }
    }

    /// The sample is handed back.
    pub fn emit_sample(&mut self, record: &ThreadRecord, sample: Sample) -> Option<Sample> {
        let Header { tid, time_ns, cpu, .. } = record.header;
        self.meet(record);
        self.mount(tid, record.virtual_id);
        let (profiler, thread) = (self.profiler.as_mut()?, self.threads.get_mut(&tid)?);
        profiler.sampled.entry(tid).or_default().last_ns = time_ns;
        let time = self.clock.advance(time_ns, &self.jvms.get(&record.instance)?.pauses);
        self.pipeline.sample(
            &mut thread.track,
            ProbeHit { probe: profiler.probe, time, cpu, stack_pointer: 0 },
            sample,
        )
    }

    /// Comes each round.
    pub fn tend_profiler(&mut self, capture: &mut Capture, forgets: bool) {
        let Some(profiler) = &mut self.profiler else { return };
        if let Some(timers) = &capture.timers {
            profiler.weight_ns = timers.weight_ns();
        }
        let now_ns = self.clock.latest_ns();
        let is_old = |_: &u32, sampled: &mut Sampled| sampled.last_ns + FORGET_NS < now_ns;
        for (tid, _) in
            forgets.then(|| Vec::from_iter(profiler.sampled.extract_if(is_old))).into_iter().flatten()
        {
            profiler.unsent.push((Tid(tid), None));
            if self.threads.get(&tid).is_some_and(|thread| thread.is_only_sampled)
                && let Some(thread) = self.threads.remove(&tid)
            {
                self.tids.remove(&(thread.instance, thread.inner_tid));
                self.pipeline.thread_ended(thread.track, self.clock.now());
            }
        }
        profiler.unsent.drain(..).for_each(|(tid, address)| capture.set_java_thread(tid, address));
    }
}
