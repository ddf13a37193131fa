//! Walks one copied stack, from wherever the thread was stopped.

use std::rc::Rc;

use observer_ebpf::walk::{CALL_WRAPPER_BYTES_BELOW, METHOD_BYTES_BELOW};
use observer_events::event::sample::{Frame, FunctionKind, UNKNOWN_CODE};
use observer_events::event::stack::StackEnd;
use smallvec::SmallVec;

use super::generated::GeneratedCode;
use super::native::NativeCode;
use super::pc_info::PcInfo;
use super::raw_sample::RawSample;
use crate::arch::x86_64::frame::{
    INTERPRETER_CALLER_SP_BELOW, INTERPRETER_FIXED_BYTES, UnwindRule, WORD_BYTES,
};
use crate::hotspot::Address;

/// How many frames beyond an uncertain one must make sense.
const LOOKAHEAD: u32 = 3;
/// How far a return address is searched for, when no rule finds it.
const SEARCHED_WORDS: u64 = 512;
/// A larger frame is taken for a wrong guess.
const MAX_FRAME_BYTES: u64 = 1 << 24;
const MAX_INTERPRETED_FRAME_BYTES: u64 = 1 << 20;

/// A frame's registers. The frame pointer is 0 if it is not known.
#[derive(Clone, Copy, Default)]
struct FrameRegisters {
    pc: u64,
    sp: u64,
    fp: u64,
}

/// One physical frame, which may stand for several inlined ones.
#[derive(Default)]
struct PhysicalFrame {
    info: Option<Rc<PcInfo>>,
    /// An interpreted frame has no `info`. It has the interpreter's own frame if it is on top, and then its method's.
    interpreter_frames: [Option<Rc<Frame>>; 2],
    /// The candidates for the caller, the likeliest first.
    callers: SmallVec<[FrameRegisters; 2]>,
    /// The first candidate is not a guess.
    is_exact: bool,
    /// Set in an entry frame, where the VM called Java: the last frame of the Java code that had called the VM, if any.
    anchor: Option<Option<FrameRegisters>>,
    /// A caller lies beyond what was copied.
    is_at_end_of_copy: bool,
}

impl PhysicalFrame {
    fn append_to(&self, frames: &mut Vec<Rc<Frame>>) {
        match &self.info {
            Some(info) => frames.extend_from_slice(&info.frames),
            None => frames.extend(self.interpreter_frames.iter().flatten().cloned()),
        }
    }
}

pub struct StackWalker<'a> {
    native: &'a mut dyn NativeCode,
    generated: Option<GeneratedCode<'a>>,
    sample: &'a RawSample<'a>,
}

impl<'a> StackWalker<'a> {
    pub fn new(
        native: &'a mut dyn NativeCode,
        generated: Option<GeneratedCode<'a>>,
        sample: &'a RawSample<'a>,
    ) -> Self {
        Self { native, generated, sample }
    }

    pub fn run(mut self, depth: usize, frames: &mut Vec<Rc<Frame>>) -> StackEnd {
        let RawSample { pc, sp, fp, anchor, .. } = *self.sample;
        let (mut at, mut anchor, mut is_top) = (FrameRegisters { pc, sp, fp }, self.anchor(anchor), true);
        let (limit, mut passed_first_java_frame) = (frames.len() + depth, false);
        let mut frame = self.frame(at, true, false).unwrap_or_else(|| self.unknown());
        loop {
            frame.append_to(frames);
            if frames.len() > limit {
                frames.truncate(limit);
                return StackEnd::Cut;
            }
            if let Some(end) = frame.info.as_ref().and_then(|info| info.end.clone()) {
                return end;
            }
            if let Some(older) = frame.anchor {
                (anchor, passed_first_java_frame) = (older, older.is_none());
            }
            anchor = anchor.filter(|anchor| anchor.sp > at.sp);
            (at, frame) = match self.caller(at, &frame, is_top, anchor, frames) {
                Some(next) => next,
                // Only the frames of the VM and libc are missing, which lead to the thread's first Java frame.
                None if passed_first_java_frame => return StackEnd::Complete,
                None if frame.is_at_end_of_copy && self.sample.is_cut => return StackEnd::Cut,
                None if self.generated.is_none() => {
                    return StackEnd::Broken("the JVM's code could not be read".into());
                }
                None => return StackEnd::Broken("a caller could not be found".into()),
            };
            is_top = false;
        }
    }

    /// See [`Unwinder::top_frames`](super::Unwinder::top_frames).
    pub fn top_frames(mut self) -> Option<(Vec<Rc<Frame>>, [u64; 3])> {
        let RawSample { pc, sp, fp, .. } = *self.sample;
        let (mut at, mut frames) = (FrameRegisters { pc, sp, fp }, Vec::new());
        let mut frame = self.frame(at, true, false).unwrap_or_else(|| self.unknown());
        for step in 0..=LOOKAHEAD {
            frame.append_to(&mut frames);
            (at, frame) = self.caller(at, &frame, step == 0, None, &mut Vec::new())?;
            if frame.is_exact || frame.info.as_ref().is_some_and(|info| info.end.is_some()) {
                return Some((frames, [at.pc, at.sp, at.fp]));
            }
        }
        None
    }

    fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.sample.stack_start)?).ok()?;
        self.sample.stack.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    fn anchor(&self, [sp, pc, fp]: [u64; 3]) -> Option<FrameRegisters> {
        Some(FrameRegisters {
            sp,
            fp,
            pc: if pc == 0 { self.word(sp.checked_sub(WORD_BYTES)?)? } else { pc },
        })
        .filter(|_| sp != 0)
    }

    fn is_generated(&self, pc: u64) -> bool {
        self.generated.as_ref().is_some_and(|generated| generated.layout().is_generated(pc))
    }

    fn unknown(&self) -> PhysicalFrame {
        PhysicalFrame {
            interpreter_frames: [Some(Frame::named(FunctionKind::Unknown, UNKNOWN_CODE)), None],
            ..PhysicalFrame::default()
        }
    }

    /// Tries the frame's own rules first, and then ever less certain ways to find its caller.
    fn caller(
        &mut self,
        at: FrameRegisters,
        frame: &PhysicalFrame,
        is_top: bool,
        anchor: Option<FrameRegisters>,
        frames: &mut Vec<Rc<Frame>>,
    ) -> Option<(FrameRegisters, PhysicalFrame)> {
        let lookahead = if frame.is_exact { 0 } else { LOOKAHEAD };
        // The anchor is the VM's own record, so it bounds any guess.
        let within = |caller: &FrameRegisters| {
            frame.is_exact || anchor.is_none_or(|anchor| caller.sp <= anchor.sp || caller.pc == anchor.pc)
        };
        if let Some(found) = frame
            .callers
            .iter()
            .filter(|caller| within(caller))
            .find_map(|caller| self.confirm(*caller, lookahead, false))
        {
            return Some(found);
        }
        if frame.is_at_end_of_copy && self.sample.is_cut {
            return None;
        }
        let is_generated = self.is_generated(at.pc);
        if !is_generated && let Some(found) = self.search_native(at, frame, anchor) {
            return Some(found);
        }
        if let Some(found) = anchor.and_then(|anchor| Some((anchor, self.frame(anchor, false, false)?))) {
            frames.extend(
                (!is_generated).then(|| Frame::named(FunctionKind::Unknown, "<unknown native frames>")),
            );
            return Some(found);
        }
        let between = if is_top && is_generated { self.between_frames(at) } else { Vec::new() };
        let between = between.into_iter().find_map(|caller| self.confirm(caller, LOOKAHEAD, true));
        if between.is_some() || frame.is_exact && is_generated {
            return between;
        }
        let found = self.search_generated(at)?;
        // The search has passed a Java frame that could not be read.
        let has_unloaded = self.generated.as_ref().is_some_and(GeneratedCode::has_unloaded_since_sample);
        if (has_unloaded || anchor.is_some_and(|anchor| anchor.sp < found.0.sp))
            && frames.last().is_none_or(|last| last.function.names.kind != FunctionKind::Unknown)
        {
            frames.push(Frame::named(FunctionKind::Unknown, UNKNOWN_CODE));
        }
        Some(found)
    }

    /// The frame at a return address, if it and `lookahead` more make sense.
    fn confirm(
        &mut self,
        at: FrameRegisters,
        lookahead: u32,
        is_guess: bool,
    ) -> Option<(FrameRegisters, PhysicalFrame)> {
        // A candidate that needs confirming is too often no pc at all to look for new libraries.
        let frame = self.frame(at, false, is_guess || lookahead > 0)?;
        let info = frame.info.as_deref();
        if is_guess && info.is_some_and(|info| !info.is_return_address) {
            return None;
        }
        let ends = lookahead == 0
            || info.is_some_and(|info| info.end.is_some())
            || frame.is_at_end_of_copy && self.sample.is_cut;
        // Native code beyond a call into Java need not be understood.
        let is_plausible = ends
            || frame.anchor.is_some()
            || frame.callers.iter().any(|caller| self.confirm(*caller, lookahead - 1, true).is_some());
        (is_plausible && (lookahead == 0 || info.is_none_or(|info| info.is_return_address)))
            .then_some((at, frame))
    }

    /// The interpreter and its adapters move the return address, and keep the caller's stack pointer in a register.
    fn between_frames(&self, FrameRegisters { sp, fp, .. }: FrameRegisters) -> Vec<FrameRegisters> {
        let (return_address, caller_sp) =
            (self.sample.interpreter.return_address_on_entry(), self.sample.interpreter.caller_sp_on_entry());
        let is_near = caller_sp >= sp && caller_sp - sp < WORD_BYTES * SEARCHED_WORDS;
        let on_top = self.word(sp).map(|pc| FrameRegisters {
            pc,
            sp: if is_near { caller_sp } else { sp.wrapping_add(WORD_BYTES) },
            fp,
        });
        let after_push = self
            .word(sp)
            .zip(self.word(sp.wrapping_add(WORD_BYTES)))
            .map(|(fp, pc)| FrameRegisters { pc, sp: caller_sp, fp });
        [
            on_top,
            Some(FrameRegisters { pc: return_address, sp: caller_sp, fp }).filter(|_| is_near),
            after_push.filter(|_| is_near),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Searches the stack for a return address that follows a call of this function, whose frame pointer is not known.
    fn search_native(
        &mut self,
        at: FrameRegisters,
        frame: &PhysicalFrame,
        anchor: Option<FrameRegisters>,
    ) -> Option<(FrameRegisters, PhysicalFrame)> {
        let function = frame.info.as_ref()?.function;
        let end = anchor
            .map_or(u64::MAX, |anchor| anchor.sp)
            .min(at.sp.saturating_add(WORD_BYTES * SEARCHED_WORDS));
        (at.sp..end).step_by(WORD_BYTES as usize).find_map(|slot| {
            let (pc, fp) = (self.word(slot)?, self.word(slot.wrapping_sub(WORD_BYTES)).unwrap_or(0));
            self.native.pc_info(pc, false, true).filter(|info| info.callee == Some(function))?;
            self.confirm(
                FrameRegisters {
                    pc,
                    sp: slot + WORD_BYTES,
                    fp: if frame.callers.is_empty() { fp } else { at.fp },
                },
                1,
                true,
            )
        })
    }

    /// Searches the stack for a return address into generated code, since code may push or pop what no rule describes.
    fn search_generated(&mut self, at: FrameRegisters) -> Option<(FrameRegisters, PhysicalFrame)> {
        (0..SEARCHED_WORDS).map(|words| at.sp.wrapping_add(WORD_BYTES * words)).find_map(|slot| {
            let pc = self.word(slot).filter(|pc| self.is_generated(*pc))?;
            let saved = self.word(slot.wrapping_sub(WORD_BYTES)).unwrap_or(0);
            [saved, at.fp].into_iter().find_map(|fp| {
                self.confirm(FrameRegisters { pc, sp: slot + WORD_BYTES, fp }, LOOKAHEAD + 1, true)
            })
        })
    }

    /// Adds the caller that a rule leads to as a candidate.
    fn follow(&self, at: FrameRegisters, rule: UnwindRule, frame: &mut PhysicalFrame) {
        let base = if rule.from_frame_pointer { at.fp } else { at.sp };
        let sp = base.wrapping_add_signed(rule.size.into());
        if base == 0 || sp <= at.sp || sp - at.sp > MAX_FRAME_BYTES {
            return;
        }
        let fp = if rule.frame_pointer_at == 0 {
            Some(at.fp)
        } else {
            self.word(sp.wrapping_add_signed(rule.frame_pointer_at.into()))
        };
        match self.word(sp.wrapping_sub(WORD_BYTES)) {
            Some(pc) => frame.callers.push(FrameRegisters { pc, sp, fp: fp.unwrap_or(0) }),
            None => frame.is_at_end_of_copy = true,
        }
    }

    /// `None` if the registers cannot be those of a frame.
    fn frame(&mut self, mut at: FrameRegisters, is_top: bool, is_guess: bool) -> Option<PhysicalFrame> {
        let info = match self
            .generated
            .as_ref()
            .map(GeneratedCode::layout)
            .filter(|layout| layout.is_generated(at.pc))
        {
            None => self.native.pc_info(at.pc, is_top, is_guess)?,
            Some(layout) if layout.is_interpreter(at.pc) => return self.interpreted(at, is_top),
            Some(layout) if at.pc == layout.call_stub_return => {
                return self.entry(at, layout.wrapper_anchor);
            }
            Some(_) if let Some(info) = self.generated.as_ref()?.recent_pc(at.pc, is_top) => info,
            Some(_) => {
                let blob = self.generated.as_mut()?.blob(at.pc)?;
                // A deoptimised frame returns to its code's handler, and keeps where it would have returned to.
                if let Some(compiled) =
                    blob.compiled.as_ref().filter(|compiled| compiled.deopt_handlers.contains(&at.pc))
                {
                    let original = self.word(at.sp.wrapping_add_signed(compiled.original_pc_at.into()));
                    at.pc = original.filter(|pc| blob.code.contains(pc))?;
                }
                self.generated.as_mut()?.pc_info(&blob, at.pc, is_top, self.native)?
            }
        };
        let mut frame = PhysicalFrame { is_exact: info.is_exact, ..PhysicalFrame::default() };
        for rule in &info.rules {
            self.follow(at, *rule, &mut frame);
        }
        // The kernel does not say what a blocked thread's frame pointer is.
        if let Some(rule) = info.without_frame_pointer.filter(|_| at.fp == 0) {
            self.follow(at, rule, &mut frame);
            frame.is_exact = false;
        }
        // Compiled Java is called by generated code alone.
        frame.callers.retain(|caller| !info.is_java || self.is_generated(caller.pc));
        Some(PhysicalFrame { info: Some(info), ..frame })
    }

    /// The VM called Java here, and kept the anchor of any Java code that had called it.
    fn entry(&self, at: FrameRegisters, anchor_offset: u32) -> Option<PhysicalFrame> {
        let mut frame = PhysicalFrame { is_exact: true, ..PhysicalFrame::default() };
        self.follow(at, UnwindRule::FRAME_POINTER, &mut frame);
        let wrapper = self.word(at.fp.wrapping_sub(CALL_WRAPPER_BYTES_BELOW));
        let anchor = wrapper
            .filter(|wrapper| *wrapper > at.fp)
            .map(|wrapper| wrapper.wrapping_add(anchor_offset.into()));
        match anchor.and_then(|anchor| {
            Some([self.word(anchor)?, self.word(anchor + WORD_BYTES)?, self.word(anchor + 2 * WORD_BYTES)?])
        }) {
            Some(words) => Some(PhysicalFrame { anchor: Some(self.anchor(words)), ..frame }),
            None => Some(frame).filter(|frame| frame.is_at_end_of_copy),
        }
    }

    fn interpreted(&mut self, at: FrameRegisters, is_top: bool) -> Option<PhysicalFrame> {
        let registers = self.sample.interpreter;
        let mut frame = PhysicalFrame::default();
        if is_top {
            let place = self.generated.as_mut()?.interpreter_pc(at.pc, self.native);
            frame.interpreter_frames[0] = Some(place.frame.clone());
            // On the way out, the return address goes and the caller's stack pointer to registers.
            let returns_to = if place.is_after_leave {
                self.word(at.sp)
            } else {
                Some(registers.return_address_on_exit())
            };
            if let Some(pc) = returns_to.filter(|pc| !place.is_after_return && self.is_generated(*pc)) {
                frame.callers.extend(
                    [registers.caller_sp_on_exit(), at.sp]
                        .map(|sp| FrameRegisters { pc, sp, fp: at.fp })
                        .into_iter()
                        .filter(|caller| caller.sp >= at.sp),
                );
            }
            if place.is_before_frame {
                frame.callers = self.between_frames(at).into();
            }
            if place.is_before_frame || !frame.callers.is_empty() {
                return Some(frame);
            }
        }
        let size = at
            .fp
            .checked_sub(at.sp)
            .filter(|size| *size < MAX_INTERPRETED_FRAME_BYTES && at.fp.is_multiple_of(WORD_BYTES));
        let is_complete = size.is_some_and(|size| size >= INTERPRETER_FIXED_BYTES);
        let (Some(size), Some(fp), Some(pc)) =
            (size, self.word(at.fp), self.word(at.fp.wrapping_add(WORD_BYTES)))
        else {
            frame.is_at_end_of_copy = size.is_some();
            return (is_top || frame.is_at_end_of_copy).then_some(frame);
        };
        // This is the caller's own stack pointer, from before room was made for arguments and locals.
        let sp = if size == 0 {
            registers.caller_sp_on_entry()
        } else {
            self.word(at.fp - INTERPRETER_CALLER_SP_BELOW)?
        };
        frame
            .callers
            .extend(Some(FrameRegisters { pc, sp, fp }).filter(|_| sp > at.fp && self.is_generated(pc)));
        let saved = self.word(at.fp.wrapping_sub(self.generated.as_ref()?.layout().bytecode_pointer_below()));
        let address = self
            .word(at.fp.wrapping_sub(METHOD_BYTES_BELOW))
            .filter(|_| is_complete && !frame.callers.is_empty());
        let generated = self.generated.as_mut()?;
        let vm = generated.vm;
        let has_unloaded = generated.has_unloaded_since_sample();
        let Some(sampled) = address.and_then(|address| generated.method(Address(address))) else {
            if address.is_some() && has_unloaded {
                frame.interpreter_frames[1] = Some(Frame::named(FunctionKind::Unknown, UNKNOWN_CODE));
                return Some(frame);
            }
            return is_top.then_some(frame);
        };
        let index = is_top
            .then(|| sampled.bytecode_index(registers.bytecode_pointer()))
            .flatten()
            .or_else(|| sampled.bytecode_index(saved?));
        if index.is_none() && !sampled.method.is_native && !is_top && !sampled.is_doubtful() {
            return None;
        }
        (frame.interpreter_frames[1], frame.is_exact) = (Some(sampled.interpreted_frame(vm, index)), !is_top);
        Some(frame)
    }
}
