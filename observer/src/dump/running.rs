//! The stacks of threads that are in Java code, where the VM has recorded no frame.
//!
//! The kernel gives the registers of such a thread if it is stopped or frozen. Otherwise it takes a timer's sample.

use std::sync::Arc;

use anyhow::{Context, Result};
use observer_ebpf::record::{Header, RED_ZONE_BYTES, SampleRecord, StackPiece, ThreadRecord};
use observer_events::event::Tid;
use observer_events::event::sample::{Sample, SampleTypes, ThreadRole};
use observer_events::event::stack::{JavaFrame, Stack, StackElement, StackEnd};
use observer_events::probe::{Sampling, Timing};
use rustc_hash::FxHashMap;

use super::frames::{Registers, StackBytes, Walk};
use super::reader::{ThreadReader, Top};
use crate::capture::{self, Attachment, Capture, LinkKind, Privileges, Ring, Settings};
use crate::clock::monotonic_ns;
use crate::hotspot::{Address, Memory, Vm};
use crate::target::{Process, Task};
use crate::unwind::{self, KotlinLines, RawSample, Unwinder};

/// The rate is prime, so that it keeps in step with nothing.
const SAMPLING: Sampling = Sampling {
    hertz: 997,
    wall: false,
    depth: Stack::MAX_DEPTH,
    types: SampleTypes::NONE,
    wall_period_ns: 0,
};
const RING_BYTES: u32 = 16 << 20;

pub struct TopFrames {
    unwinder: Unwinder,
    kotlin: KotlinLines,
}

impl TopFrames {
    pub fn new(process: &Arc<Process>) -> Self {
        Self { unwinder: Unwinder::without_libraries(), kotlin: KotlinLines::new(process.clone()) }
    }

    /// `None` if the thread is not stopped in Java code. One that is waiting must be read from its anchor, with its state.
    pub fn of_stopped(
        &mut self,
        reader: &ThreadReader,
        vm: &Vm,
        thread: Address,
        task: &Task,
    ) -> Option<Top> {
        let (totals, [sp, pc], epoch) =
            (task.schedstat()?, task.blocked_at()?, reader.objects(vm).epoch().ok()?);
        let base = vm.java_thread(thread).ok().filter(|thread| thread.is_in_java)?.stack.end;
        let stack_start = sp.checked_sub(RED_ZONE_BYTES)?;
        let length = base.checked_sub(stack_start)?.min(SAMPLING.stack_bytes().into());
        let copy = StackBytes {
            start: stack_start,
            bytes: vm.memory.bytes(Address(stack_start), length as usize).ok()?,
        };
        task.schedstat().filter(|now| *now == totals)?;
        if !reader.walker.borrow().symbols.layout.is_interpreter(pc) {
            let sample = RawSample {
                time_ns: monotonic_ns(),
                pc,
                sp,
                stack_start,
                stack: &copy.bytes,
                ..RawSample::default()
            };
            return Some(Top { epoch, ..self.of_sample(reader, vm, &sample)? });
        }
        let mut walker = reader.walker.borrow_mut();
        let mut walk = Walk::default();
        let at = walker.find_interpreted_frame(vm, &copy, pc, sp)?;
        let caller = walker.leave_interpreted(vm, &copy, at, monotonic_ns(), &mut walk).ok()?;
        // The bytecode pointer is in a register, and the frame has only that of its last call.
        if let Some(StackElement::Java { frame, .. }) = walk.frames.first_mut() {
            *frame = JavaFrame { line: None, ..JavaFrame::clone(frame) }.into();
        }
        Some(Top { copy, walk, caller, epoch, virtual_id: None })
    }

    /// `None` if the sample fell where no caller can be found.
    pub fn of_sample(&mut self, reader: &ThreadReader, vm: &Vm, sample: &RawSample<'_>) -> Option<Top> {
        let copy = StackBytes { start: sample.stack_start, bytes: sample.stack.to_vec() };
        if sample.anchor[0] != 0 {
            let caller = copy.anchored(sample.anchor)?;
            return Some(Top { copy, walk: Walk::default(), caller, epoch: None, virtual_id: None });
        }
        let (mut walker, mut walk) = (reader.walker.borrow_mut(), Walk::default());
        let (frames, [pc, sp, fp]) =
            self.unwinder.top_frames(vm, &mut walker.symbols, &mut self.kotlin, sample)?;
        let top = Sample {
            role: ThreadRole::Java,
            weight_ns: 0,
            is_blocked: false,
            value: None,
            wait: None,
            frames,
            end: StackEnd::Complete,
        };
        walk.frames = top.java_stack(Stack::MAX_DEPTH.into()).frames;
        if walker.symbols.layout.is_interpreter(sample.pc) && !walk.frames.is_empty() {
            walker.add_interpreted_locks(&copy, sample.fp, 0, &mut walk).ok()?;
        }
        Some(Top { copy, walk, caller: Registers { pc, sp, fp }, epoch: None, virtual_id: None })
    }
}

/// The profiler's timers, on one JVM. They stop when this is dropped.
pub struct Sampler {
    _capture: Capture,
    _attachment: Attachment,
    ring: Ring,
    /// The key is the CPU.
    copies: FxHashMap<u16, unwind::StackCopy>,
}

impl Sampler {
    /// Each thread comes with the address of its `JavaThread`.
    pub fn start(
        process: &Process,
        reader: &ThreadReader,
        threads: impl Iterator<Item = (Tid, Address)>,
    ) -> Result<Self> {
        Privileges::own()?.check()?;
        capture::lockdown()?;
        let settings = Settings {
            sampling: Some(SAMPLING),
            ..Settings::minimal(RING_BYTES, LinkKind::Auto, Timing::Off)
        };
        let (mut capture, ring, _) = Capture::load(&settings, &[])?;
        let attachment = capture.allocate_slot(process.pid)?;
        capture.set_layout(&attachment, &reader.walker.borrow().symbols.layout)?;
        for (tid, address) in threads {
            capture.set_java_thread(tid, Some(address.0));
        }
        capture.enable_probes(&attachment).context("cannot start sampling")?;
        Ok(Self { _capture: capture, _attachment: attachment, ring, copies: FxHashMap::default() })
    }

    /// Gives the samples so far, each with the record of its thread.
    pub fn drain(&mut self, mut found: impl FnMut(&ThreadRecord, &RawSample<'_>)) {
        self.ring.catch_up();
        let mut records = self.ring.unread();
        for record in records.by_ref() {
            let Some(header) = capture::read_pod::<Header>(record) else { continue };
            let copy = self.copies.entry(header.cpu).or_default();
            if header.kind == Header::STACK_PIECE
                && let Some(StackPiece { address, bytes, .. }) = capture::read_pod(record)
            {
                copy.add_piece(header.time_ns, address, &bytes, (2 * SAMPLING.stack_bytes()).into());
            } else if header.kind == Header::SAMPLE
                && let Some(sample) = capture::read_pod::<SampleRecord>(record)
            {
                found(&sample.thread, &copy.sample(&sample));
            }
        }
        let position = records.position();
        self.ring.consume(position);
    }
}
