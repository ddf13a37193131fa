//! Turns the sampling timers' records into samples.

use std::rc::Rc;

use observer_ebpf::record::{Header, STACK_PIECE_BYTES, SampleRecord, ThreadRecord};
use observer_events::event::sample::{Frame, Sample, ThreadRole};
use observer_events::event::stack::StackEnd;
use observer_events::event::wait::{PolledWaits, WaitKind};
use observer_events::event::{ProbeId, Thread, Tid};
use observer_events::probe::Sampling;
use observer_events::stream::{EventPipeline, ProbeHit};
use rustc_hash::FxHashMap;

use super::java_frames::JavaFrames;
use super::threads::SampledThreads;
use super::wall_clock::WallClock;
use crate::capture::{Capture, body_of, read_pod};
use crate::session::jvm::Registry;
use crate::unwind::{KernelSymbols, StackCopy};

pub struct SampleSource {
    sampling: Sampling,
    /// The time that one timer sample stands for.
    weight_ns: u64,
    kernel_symbols: KernelSymbols,
    /// The key is the CPU.
    stack_copies: FxHashMap<u16, StackCopy>,
    threads: SampledThreads,
    wall_clock: Option<WallClock>,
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
            wall_clock: sampling.wall.then(|| WallClock::new(sampling)),
            java_frames: JavaFrames::new(),
        }
    }

    /// The record has the piece's address, and then its bytes.
    pub fn read_stack_piece(&mut self, header: &Header, record: &[u8]) {
        let body = body_of(record);
        if let Some(address) = read_pod::<u64>(body)
            && let Some(piece) = body[size_of::<u64>()..].get(..STACK_PIECE_BYTES)
        {
            let max_offset = (self.sampling.stack_bytes() * 2).into();
            self.stack_copies.entry(header.cpu).or_default().add_piece(
                header.time_ns,
                address,
                piece,
                max_offset,
            );
        }
    }

    pub fn read_sample(&mut self, record: &[u8], registry: &mut Registry, pipeline: &mut EventPipeline) {
        let Some(record @ SampleRecord { thread, kernel_frames, kernel, .. }) = &read_pod(record) else {
            return;
        };
        let Some(kernel_stack) = kernel.get(..*kernel_frames as usize) else { return };
        let raw_sample = self.stack_copies.entry(thread.header.cpu).or_default().sample(record);
        let mut frames = Vec::new();
        self.kernel_symbols.name(kernel_stack, &mut frames);
        if Tid(thread.header.tid) == Tid::NONE {
            self.add_exited(thread, frames, registry, pipeline);
        } else if let Some(sample) = self.threads.unwind(thread, &raw_sample, frames, registry, pipeline) {
            let mut sample = Sample { weight_ns: self.weight_ns, ..sample };
            if let Some(wall_clock) = &mut self.wall_clock {
                wall_clock.on_cpu_sample(thread, &mut sample);
            }
            self.threads.emit(thread, sample, registry, pipeline);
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

    /// With `--wall`, samples the blocked threads if that is due. The ring must have been read up to `now_ns`.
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
        pipeline.sample(&mut pipeline.new_thread(thread), hit, sample);
    }

    pub fn forget_idle_threads(&mut self, registry: &mut Registry, pipeline: &mut EventPipeline) {
        self.threads.forget_idle(registry, pipeline);
    }

    /// Takes the timers' current period, and tells the kernel about new threads.
    pub fn sync_with_kernel(&mut self, capture: &mut Capture) {
        if let Some(timers) = &capture.timers {
            self.weight_ns = timers.weight_ns();
        }
        self.threads.send_java_threads(capture);
    }

    pub fn remove_jvm(&mut self, instance: u32) {
        self.threads.remove_jvm(instance);
        if let Some(wall_clock) = &mut self.wall_clock {
            wall_clock.remove_jvm(instance);
        }
    }
}
