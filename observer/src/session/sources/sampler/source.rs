//! Turns the copies of stacks, from the sampling timers and from probes, into samples.

use std::rc::Rc;
use std::time::Duration;

use bytemuck::Zeroable;
use observer_ebpf::native::NativeRecord;
use observer_ebpf::record::{AwaitedLocksRecord, Header, STACK_PIECE_BYTES, SampleRecord, ThreadRecord};
use observer_events::event::coverage::Family;
use observer_events::event::sample::{Frame, Sample, SampleType, ThreadRole, UNSAMPLED};
use observer_events::event::stack::StackEnd;
use observer_events::event::wait::{PolledWaits, WaitKind, is_lock, lock_name};
use observer_events::event::{ProbeId, Thread, Tid};
use observer_events::probe::Sampling;
use observer_events::stream::{EventPipeline, ProbeHit};
use rustc_hash::FxHashMap;

use super::event_copies::EventCopies;
use super::java_frames::JavaFrames;
use super::locks::{LockSampler, Taking};
use super::threads::SampledThreads;
use super::wall_clock::WallClock;
use super::{allocations, native_memory};
use crate::capture::{Capture, NativeBlocks, body_of, read_pod};
use crate::clock::monotonic_ns;
use crate::session::budget::Report;
use crate::session::jvm::Registry;
use crate::session::sources::ring::SampledEvent;
use crate::unwind::{KernelSymbols, StackCopy};

pub struct SampleSource {
    sampling: Sampling,
    /// The time that one timer sample stands for.
    weight_ns: u64,
    kernel_symbols: KernelSymbols,
    /// The key is the CPU.
    stack_copies: FxHashMap<u16, StackCopy>,
    threads: SampledThreads,
    /// An empty buffer, for the next sample's frames.
    spare_frames: Vec<Rc<Frame>>,
    event_copies: EventCopies,
    wall_clock: Option<WallClock>,
    locks: Option<LockSampler>,
    /// What each CPU's next sample has found watched threads waiting for.
    awaited_locks: FxHashMap<u16, AwaitedLocksRecord>,
    java_frames: JavaFrames,
}

impl SampleSource {
    pub fn new(probe: ProbeId, sampling: Sampling) -> Self {
        Self {
            sampling,
            weight_ns: sampling.period_ns(),
            kernel_symbols: KernelSymbols::default(),
            stack_copies: FxHashMap::default(),
            threads: SampledThreads::new(probe, sampling),
            spare_frames: Vec::new(),
            event_copies: EventCopies::default(),
            locks: sampling.types.contains(SampleType::Lock).then(|| LockSampler::new(sampling.is_flight())),
            awaited_locks: FxHashMap::default(),
            wall_clock: sampling.wall.then(|| WallClock::new(sampling)),
            java_frames: JavaFrames::new(),
        }
    }

    pub fn begin_round(&mut self, now_ns: u64) {
        self.threads.round_ns = now_ns;
    }

    /// The record has the piece's address, and then its bytes.
    pub fn read_stack_piece(&mut self, header: &Header, record: &[u8]) {
        let body = body_of(record);
        if let Some(address) = read_pod::<u64>(body)
            && let Some(piece) = body[size_of::<u64>()..].get(..STACK_PIECE_BYTES)
        {
            let max_offset = (self.sampling.stack_bytes() * 2).into();
            let copy = match header.flags & Header::FOR_EVENT {
                0 => self.stack_copies.entry(header.cpu).or_default(),
                _ => &mut self.event_copies.of(header).stack,
            };
            copy.add_piece(header.time_ns, address, piece, max_offset);
        }
    }

    pub fn read_awaited_locks(&mut self, header: &Header, record: &[u8]) {
        self.awaited_locks.extend(read_pod(record).map(|record| (header.cpu, record)));
    }

    /// Takes the sample for the event with this header.
    pub fn read_event(
        &mut self,
        header: &Header,
        event: SampledEvent,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        let SampledEvent { sample_type, family, ends_wait, class, amount, checked, stack } = event;
        let copy = self.event_copies.take(header);
        let Some(thread) = registry.threads.get_mut(&header.tid) else { return };
        let Some(jvm) = registry.jvms.get(&thread.instance) else { return };
        if let Some(stack) = stack {
            let sample = self.java_frames.sample(&stack, self.sampling.depth.into()).with_value(
                sample_type,
                amount,
                class,
            );
            let time = registry.clock.advance(header.time_ns, &jvm.pauses);
            let hit = ProbeHit { probe: self.threads.probe, time, cpu: header.cpu, stack_pointer: 0 };
            pipeline.sample(&mut thread.state, hit, sample);
            return;
        }
        // No probe says when such a wait ends, so it is left to polling.
        if family == Some(Family::Locks)
            && thread.state.thread.virtual_id.is_some()
            && jvm.unmounts_for_monitors()
        {
            return;
        }
        let is_for_lock = family != Some(Family::Waits) || class.as_deref().is_some_and(is_lock);
        let class = class.map(|class| if family == Some(Family::Waits) { lock_name(&class) } else { class });
        let record = ThreadRecord {
            header: *header,
            instance: thread.instance,
            inner_tid: thread.inner_tid,
            virtual_id: thread.running_virtual_thread(),
            ..ThreadRecord::zeroed()
        };
        let sample = (is_for_lock && !ends_wait).then(|| {
            let without_frames = |end| Sample::new(ThreadRole::Java, Vec::new(), end);
            let sample = match copy {
                _ if class.as_deref() == Some(UNSAMPLED) => Some(without_frames(StackEnd::Complete)),
                Some(copy) => copy.unwind(&mut self.threads, registry, pipeline).map(|(_, sample)| sample),
                None => None,
            };
            let sample = sample
                .unwrap_or_else(|| without_frames(StackEnd::Broken("the ring buffer was too full".into())));
            let mut sample = sample.at_java_frame().with_value(sample_type, amount, class);
            if let Some(checked) = checked {
                allocations::correct(&mut sample, checked, header.tid, registry);
            }
            (record, sample)
        });
        let mut taking = Taking { sampled: &mut self.threads, registry, pipeline };
        match (&mut self.locks, family.filter(|_| sample_type == SampleType::Lock), sample) {
            (Some(locks), Some(family), sample) => {
                locks.on_probe(header.tid, family, header.time_ns, sample, &mut taking)
            }
            (.., Some((record, sample))) => taking.emit(&record, sample),
            (.., None) => {}
        }
    }

    pub fn read_native(&mut self, record: &[u8], registry: &mut Registry, pipeline: &mut EventPipeline) {
        if let Some(record) = read_pod::<NativeRecord>(record) {
            let copy = self.event_copies.take(&record.header);
            native_memory::read(&record, copy, &mut self.threads, registry, pipeline);
        }
    }

    pub fn report_unfreed(
        &self,
        instance: u32,
        blocks: &mut NativeBlocks,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        native_memory::report_unfreed(instance, self.threads.probe, blocks, registry, pipeline);
    }

    /// This must come before the report is delivered.
    pub fn read_report(&mut self, report: &Report, registry: &mut Registry, pipeline: &mut EventPipeline) {
        if let Some(locks) = &mut self.locks {
            locks.on_report(report, &mut Taking { sampled: &mut self.threads, registry, pipeline });
        }
    }

    pub fn read_sample(&mut self, record: &[u8], registry: &mut Registry, pipeline: &mut EventPipeline) {
        let Some(record @ SampleRecord { thread, kernel_frames, kernel, .. }) = &read_pod(record) else {
            return;
        };
        if thread.header.flags & Header::FOR_EVENT != 0 {
            self.event_copies.of(&thread.header).record = Some(*record);
            return;
        }
        let Some(kernel_stack) = kernel.get(..*kernel_frames as usize) else { return };
        let raw_sample = self.stack_copies.entry(thread.header.cpu).or_default().sample(record);
        let mut frames = std::mem::take(&mut self.spare_frames);
        self.kernel_symbols.name(kernel_stack, &mut frames);
        if Tid(thread.header.tid) == Tid::NONE {
            self.add_exited(thread, frames, registry, pipeline);
        } else if let Some(sample) = self.threads.unwind(thread, &raw_sample, frames, registry, pipeline) {
            let mut sample = Sample { weight_ns: self.weight_ns, ..sample };
            if let Some(wall_clock) = &mut self.wall_clock {
                wall_clock.on_cpu_sample(thread, &mut sample);
            }
            let awaited = self
                .awaited_locks
                .get(&thread.header.cpu)
                .filter(|each| each.header.time_ns == thread.header.time_ns);
            let held = match (&mut self.locks, awaited, registry.jvms.get_mut(&thread.instance)) {
                (Some(locks), Some(awaited), Some(jvm)) => locks.held_on_cpu(awaited, thread, &sample, jvm),
                _ => Vec::new(),
            };
            for sample in held.into_iter().chain([sample]) {
                if let Some(Sample { mut frames, .. }) = self.threads.emit(thread, sample, registry, pipeline)
                {
                    frames.clear();
                    self.spare_frames = frames;
                }
            }
        }
    }

    /// Such a thread can no longer be told from others, and has no stack but the kernel's.
    fn add_exited(
        &self,
        record: &ThreadRecord,
        frames: Vec<Rc<Frame>>,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        let Some(jvm) = registry.jvms.get(&record.instance) else { return };
        let time = registry.clock.advance(record.header.time_ns, &jvm.pauses);
        let hit = ProbeHit { probe: self.threads.probe, time, cpu: record.header.cpu, stack_pointer: 0 };
        let sample =
            Sample { weight_ns: self.weight_ns, ..Sample::new(ThreadRole::Vm, frames, StackEnd::Complete) };
        pipeline.sample(&mut pipeline.new_thread(Thread::exited(jvm.process.pid)), hit, sample);
    }

    /// With `--lock`, notes which threads are waiting, if that is due. A round must begin with this.
    pub fn look_for_waiters(&mut self, now_ns: u64, is_last: bool, registry: &mut Registry) {
        if let Some(locks) = &mut self.locks {
            locks.look_if_due(now_ns, is_last, registry);
        }
    }

    /// With `--wall` or `--lock`, samples the blocked threads if that is due. The ring must have been read up to `now_ns`.
    pub fn sample_blocked_threads(
        &mut self,
        now_ns: u64,
        is_last: bool,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        if let Some(wall_clock) = &mut self.wall_clock {
            wall_clock.sample_if_due(now_ns, is_last, &mut self.threads, registry, pipeline);
        }
        if let Some(locks) = &mut self.locks {
            locks.finish_pass(
                now_ns,
                is_last,
                &mut Taking { sampled: &mut self.threads, registry, pipeline },
            );
        }
    }

    pub fn add_unmounted(&mut self, thread: Thread, waits: &PolledWaits, pipeline: &mut EventPipeline) {
        let Some(stack) = &waits.longest.stack else { return };
        let mut sample = self.java_frames.sample(stack, self.sampling.depth.into());
        if sample.end == StackEnd::Complete {
            sample.end = StackEnd::Continuation;
        }
        let wait = Some((WaitKind::Unmounted, waits.longest.class.clone()));
        let sample = Sample { weight_ns: waits.total_ns, is_blocked: true, wait, ..sample };
        let hit = ProbeHit { probe: self.threads.probe, time: waits.longest.time, cpu: 0, stack_pointer: 0 };
        let mut thread = pipeline.new_thread(thread);
        if let Some(sample) =
            pipeline.sample(&mut thread, hit, sample).filter(|_| waits.longest.is_for_lock())
        {
            let class = waits.longest.class.as_deref().map(lock_name);
            let mut sample = sample.with_value(SampleType::Lock, waits.total_ns, class);
            if let Some(value) = &mut sample.value {
                (value.age_ns, value.is_estimate) = (waits.total_ns.min(waits.longest.elapsed_ns), true);
            }
            pipeline.sample(&mut thread, hit, sample);
        }
    }

    /// How long it is until blocked threads are next looked at for their locks.
    pub fn time_to_next_pass(&self) -> Duration {
        self.locks.as_ref().map_or(Duration::MAX, |locks| {
            Duration::from_nanos(locks.due_ns().saturating_sub(monotonic_ns()))
        })
    }

    pub fn forget_idle_threads(&mut self, registry: &mut Registry, pipeline: &mut EventPipeline) {
        self.threads.forget_idle(registry, pipeline);
        self.event_copies.forget_lost(registry.clock.latest_ns());
    }

    /// Takes the timers' current period, and tells the kernel about new threads.
    pub fn sync_with_kernel(&mut self, capture: &mut Capture) {
        if let Some(timers) = &capture.timers {
            self.weight_ns = timers.weight_ns();
        }
        self.threads.send_java_threads(capture);
    }

    pub fn remove_jvm(&mut self, instance: u32, registry: &mut Registry, pipeline: &mut EventPipeline) {
        if let Some(locks) = &mut self.locks {
            locks.remove_jvm(instance, &mut Taking { sampled: &mut self.threads, registry, pipeline });
        }
        self.threads.remove_jvm(instance);
        if let Some(wall_clock) = &mut self.wall_clock {
            wall_clock.remove_jvm(instance);
        }
    }
}
