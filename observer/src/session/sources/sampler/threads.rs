//! The steps that CPU samples and wall-clock samples share: finding the thread, unwinding, and emitting.

use std::rc::Rc;

use observer_ebpf::record::{Header, ThreadRecord};
use observer_events::event::sample::{Frame, Sample};
use observer_events::event::stack::StackEnd;
use observer_events::event::{ProbeId, Tid};
use observer_events::probe::Sampling;
use observer_events::stream::{EventPipeline, ProbeHit};
use rustc_hash::FxHashMap;

use crate::capture::Capture;
use crate::session::jvm::Registry;
use crate::unwind::{RawSample, Unwinder, thread_role};

/// The kernel reports no exit for a thread that was only sampled, so it is forgotten after this long without a sample.
const FORGET_AFTER_NS: u64 = 10_000_000_000;
const RECHECK_JAVA_THREAD_NS: u64 = 1_000_000_000;

#[derive(Default)]
struct SampledThread {
    last_sample_ns: u64,
    /// The address of the thread's `JavaThread`.
    java_thread: Option<u64>,
    recheck_at_ns: u64,
}

pub struct SampledThreads {
    pub probe: ProbeId,
    pub sampling: Sampling,
    /// When the reader began its current round.
    pub round_ns: u64,
    /// The key is the JVM's instance.
    unwinders: FxHashMap<u32, Unwinder>,
    /// The key is the tid.
    threads: FxHashMap<u32, SampledThread>,
    /// The kernel has yet to be told of these changes to `JavaThread` addresses.
    unsent: Vec<(Tid, Option<u64>)>,
}

impl SampledThreads {
    pub fn new(probe: ProbeId, sampling: Sampling) -> Self {
        let (unwinders, threads, unsent) = Default::default();
        Self { probe, sampling, round_ns: 0, unwinders, threads, unsent }
    }

    pub fn remove_jvm(&mut self, instance: u32) {
        self.unwinders.remove(&instance);
    }

    /// `frames` starts with the kernel's frames. The sample has no weight yet.
    pub fn unwind(
        &mut self,
        record: &ThreadRecord,
        raw_sample: &RawSample<'_>,
        mut frames: Vec<Rc<Frame>>,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) -> Option<Sample> {
        register(record, registry, pipeline);
        let (tid, now_ns) = (record.header.tid, record.header.time_ns);
        let (thread, jvm) = (registry.threads.get_mut(&tid)?, registry.jvms.get_mut(&record.instance)?);
        thread.refresh_name(jvm, pipeline, now_ns);
        let sampled = self.threads.entry(tid).or_default();
        if now_ns >= sampled.recheck_at_ns {
            let java_thread =
                jvm.reader.as_mut().and_then(|reader| reader.java_thread(record.inner_tid, now_ns));
            if java_thread != sampled.java_thread {
                self.unsent.push((Tid(tid), java_thread));
            }
            (sampled.java_thread, sampled.recheck_at_ns) = (java_thread, now_ns + RECHECK_JAVA_THREAD_NS);
        }
        let new = || Unwinder::new(jvm.process.clone(), self.sampling.depth);
        let unwinder = self.unwinders.entry(record.instance).or_insert_with(new);
        let mut java = jvm.reader.as_ref().and_then(|reader| jvm.stacks.for_unwinder(&reader.vm));
        if let Some((_, symbols, _)) = &mut java {
            symbols.taken_until_ns = self.round_ns;
        }
        let end = unwinder.unwind(java, raw_sample, &mut frames);
        let role = thread_role(
            thread.state.thread.name(),
            sampled.java_thread.is_some(),
            &frames,
            end == StackEnd::Complete,
        );
        Some(Sample::new(role, frames, end))
    }

    /// Brings the registry's thread up to date with a sample of it.
    pub fn note_sample(
        &mut self,
        record: &ThreadRecord,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        register(record, registry, pipeline);
        registry.mount(record.header.tid, record.virtual_id, pipeline);
        self.threads.entry(record.header.tid).or_default().last_sample_ns = record.header.time_ns;
    }

    /// Returns the sample, so that it can be used again.
    pub fn emit(
        &mut self,
        record: &ThreadRecord,
        sample: Sample,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) -> Option<Sample> {
        let Header { tid, time_ns, cpu, .. } = record.header;
        self.note_sample(record, registry, pipeline);
        let thread = registry.threads.get_mut(&tid)?;
        let time = registry.clock.advance(time_ns, &registry.jvms.get(&record.instance)?.pauses);
        pipeline.sample(
            &mut thread.state,
            ProbeHit { probe: self.probe, time, cpu, stack_pointer: 0 },
            sample,
        )
    }

    pub fn forget_idle(&mut self, registry: &mut Registry, pipeline: &mut EventPipeline) {
        let now_ns = registry.clock.latest_ns().saturating_sub(self.sampling.wall_period_ns);
        for (tid, _) in
            self.threads.extract_if(|_, sampled| sampled.last_sample_ns + FORGET_AFTER_NS < now_ns)
        {
            self.unsent.push((Tid(tid), None));
            if registry.threads.get(&tid).is_some_and(|thread| thread.is_only_sampled)
                && let Some(thread) = registry.remove_thread(tid)
            {
                pipeline.thread_ended(thread.state, registry.clock.now());
            }
        }
    }

    pub fn send_java_threads(&mut self, capture: &mut Capture) {
        for (tid, address) in self.unsent.drain(..) {
            capture.set_java_thread(tid, address);
        }
    }
}

/// Adds the thread to the registry, unless a probe or an earlier sample has.
fn register(record: &ThreadRecord, registry: &mut Registry, pipeline: &mut EventPipeline) {
    if registry.known_thread(record).is_none()
        && let Some(thread) = registry.add_thread(record, pipeline)
    {
        thread.is_only_sampled = true;
    }
}
