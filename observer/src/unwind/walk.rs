//! Walks one copied stack, from wherever the thread was stopped.

use std::rc::Rc;

use observer_ebpf::walk::{CALL_WRAPPER_BYTES_BELOW, METHOD_BYTES_BELOW};
use observer_events::event::sample::{Frame, FunctionKind};
use observer_events::event::stack::StackEnd;

use super::generated::Lookup;
use super::native::NativeCode;
use super::{Site, Snapshot};
use crate::arch::x86_64::frame::{
    INTERPRETER_CALLER_SP_BELOW, INTERPRETER_FIXED_BYTES, UnwindRule, WORD_BYTES,
};

/// How many frames beyond a doubtful one must make sense.
const LOOKAHEAD: u32 = 3;
/// How far a return address is searched for, when no rule finds it.
const SEARCHED_WORDS: u64 = 512;

/// A frame's registers. The frame pointer is 0 if it is not known.
#[derive(Clone, Copy, Default)]
struct At {
    pc: u64,
    sp: u64,
    fp: u64,
}

#[derive(Default)]
struct Registers {
    site: Option<Rc<Site>>,
    /// Those that come before the site's.
    spots: [Option<Rc<Frame>>; 2],
    /// The likeliest first.
    callers: Vec<At>,
    is_sure: bool,
    /// Where the VM called Java: the last frame of the Java code that had called it, if any had.
    anchor: Option<Option<At>>,
    /// A caller lies beyond what was copied.
    is_at_edge: bool,
}

pub struct Unwinder<'a> {
    natives: &'a mut dyn NativeCode,
    generated: Option<Lookup<'a>>,
    thread: &'a Snapshot<'a>,
}

impl<'a> Unwinder<'a> {
    pub fn new(
        natives: &'a mut dyn NativeCode,
        generated: Option<Lookup<'a>>,
        thread: &'a Snapshot<'a>,
    ) -> Self {
        Self { natives, generated, thread }
    }

    pub fn run(mut self, depth: usize, spots: &mut Vec<Rc<Frame>>) -> StackEnd {
        let Snapshot { pc, sp, fp, anchor, .. } = *self.thread;
        let (mut at, mut anchor, mut is_top) = (At { pc, sp, fp }, self.anchor(anchor), true);
        let (limit, mut passed_root) = (spots.len() + depth, false);
        let mut frame = self.frame(at, true, false).unwrap_or_else(|| self.unknown());
        loop {
            spots.extend(
                frame.spots.iter().flatten().chain(frame.site.iter().flat_map(|site| &site.spots)).cloned(),
            );
            if spots.len() > limit {
                spots.truncate(limit);
                return StackEnd::Cut;
            }
            if let Some(end) = frame.site.as_ref().and_then(|site| site.end.clone()) {
                return end;
            }
            if let Some(older) = frame.anchor {
                (anchor, passed_root) = (older, older.is_none());
            }
            anchor = anchor.filter(|anchor| anchor.sp > at.sp);
            (at, frame) = match self.caller(at, &frame, is_top, anchor, spots) {
                Some(next) => next,
                // What is left is the VM's and libc's way to the thread's first Java frame.
                None if passed_root => return StackEnd::Complete,
                None if frame.is_at_edge && self.thread.is_cut => return StackEnd::Cut,
                None if self.generated.is_none() => {
                    return StackEnd::Broken("the JVM's code could not be read".into());
                }
                None => return StackEnd::Broken("a caller could not be found".into()),
            };
            is_top = false;
        }
    }

    fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.thread.stack_start)?).ok()?;
        self.thread.stack.get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    fn anchor(&self, [sp, pc, fp]: [u64; 3]) -> Option<At> {
        Some(At { sp, fp, pc: if pc == 0 { self.word(sp.checked_sub(WORD_BYTES)?)? } else { pc } })
            .filter(|_| sp != 0)
    }

    fn is_generated(&self, pc: u64) -> bool {
        self.generated.as_ref().is_some_and(|generated| generated.layout().is_generated(pc))
    }

    fn unknown(&self) -> Registers {
        Registers {
            spots: [Some(Frame::named(FunctionKind::Unknown, "<unknown code>")), None],
            ..Registers::default()
        }
    }

    fn caller(
        &mut self,
        at: At,
        frame: &Registers,
        is_top: bool,
        anchor: Option<At>,
        spots: &mut Vec<Rc<Frame>>,
    ) -> Option<(At, Registers)> {
        let lookahead = if frame.is_sure { 0 } else { LOOKAHEAD };
        // The VM's own record bounds any guess.
        let within = |caller: &At| {
            frame.is_sure || anchor.is_none_or(|anchor| caller.sp <= anchor.sp || caller.pc == anchor.pc)
        };
        if let Some(found) = frame
            .callers
            .iter()
            .filter(|caller| within(caller))
            .find_map(|caller| self.confirm(*caller, lookahead, false))
        {
            return Some(found);
        }
        if frame.is_at_edge && self.thread.is_cut {
            return None;
        }
        let is_generated = self.is_generated(at.pc);
        if !is_generated && let Some(found) = self.search_native(at, frame, anchor) {
            return Some(found);
        }
        if let Some(found) = anchor.and_then(|anchor| Some((anchor, self.frame(anchor, false, false)?))) {
            spots.extend(
                (!is_generated).then(|| Frame::named(FunctionKind::Unknown, "<unknown native frames>")),
            );
            return Some(found);
        }
        let between = if is_top && is_generated { self.between_frames(at) } else { Vec::new() };
        let between = between.into_iter().find_map(|caller| self.confirm(caller, LOOKAHEAD, true));
        between.or_else(|| (!frame.is_sure || !is_generated).then(|| self.search_generated(at))?)
    }

    /// The frame at a return address, if it and `lookahead` more make sense.
    fn confirm(&mut self, at: At, lookahead: u32, is_guess: bool) -> Option<(At, Registers)> {
        let frame = self.frame(at, false, is_guess)?;
        let site = frame.site.as_deref();
        if is_guess && site.is_some_and(|site| !site.is_return_address) {
            return None;
        }
        let ends = lookahead == 0
            || site.is_some_and(|site| site.end.is_some())
            || frame.is_at_edge && self.thread.is_cut;
        // Native code beyond a call into Java need not be understood.
        let holds = ends
            || frame.anchor.is_some()
            || frame.callers.iter().any(|caller| self.confirm(*caller, lookahead - 1, true).is_some());
        (holds && (lookahead == 0 || site.is_none_or(|site| site.is_return_address))).then_some((at, frame))
    }

    /// The interpreter and its adapters move the return address, and keep the caller's stack pointer in a register.
    fn between_frames(&self, At { sp, fp, .. }: At) -> Vec<At> {
        let (return_address, caller_sp) =
            (self.thread.interpreter.return_address_on_entry(), self.thread.interpreter.caller_sp_on_entry());
        let is_near = caller_sp >= sp && caller_sp - sp < WORD_BYTES * SEARCHED_WORDS;
        let on_top = self.word(sp).map(|pc| At {
            pc,
            sp: if is_near { caller_sp } else { sp.wrapping_add(WORD_BYTES) },
            fp,
        });
        let after_push = self.word(sp).zip(self.word(sp.wrapping_add(WORD_BYTES))).map(|(fp, pc)| At {
            pc,
            sp: caller_sp,
            fp,
        });
        [
            on_top,
            Some(At { pc: return_address, sp: caller_sp, fp }).filter(|_| is_near),
            after_push.filter(|_| is_near),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// For a function whose frame pointer is not known: the slot that holds the return from a call of it.
    fn search_native(&mut self, at: At, frame: &Registers, anchor: Option<At>) -> Option<(At, Registers)> {
        let function = frame.site.as_ref()?.function;
        let end = anchor
            .map_or(u64::MAX, |anchor| anchor.sp)
            .min(at.sp.saturating_add(WORD_BYTES * SEARCHED_WORDS));
        (at.sp..end).step_by(WORD_BYTES as usize).find_map(|slot| {
            let (pc, fp) = (self.word(slot)?, self.word(slot.wrapping_sub(WORD_BYTES)).unwrap_or(0));
            self.natives.site(pc, false, true).filter(|site| site.callee == Some(function))?;
            self.confirm(
                At { pc, sp: slot + WORD_BYTES, fp: if frame.callers.is_empty() { fp } else { at.fp } },
                1,
                true,
            )
        })
    }

    /// Code may have pushed or popped what no rule knows of.
    fn search_generated(&mut self, at: At) -> Option<(At, Registers)> {
        (0..SEARCHED_WORDS).map(|words| at.sp.wrapping_add(WORD_BYTES * words)).find_map(|slot| {
            let pc = self.word(slot).filter(|pc| self.is_generated(*pc))?;
            let saved = self.word(slot.wrapping_sub(WORD_BYTES)).unwrap_or(0);
            [saved, at.fp]
                .into_iter()
                .find_map(|fp| self.confirm(At { pc, sp: slot + WORD_BYTES, fp }, LOOKAHEAD + 1, true))
        })
    }

    fn follow(&self, at: At, rule: UnwindRule, frame: &mut Registers) {
        let base = if rule.from_frame_pointer { at.fp } else { at.sp };
        let sp = base.wrapping_add_signed(rule.size.into());
        if base == 0 || sp <= at.sp || sp - at.sp > 1 << 24 {
            return;
        }
        let fp = if rule.frame_pointer_at == 0 {
            Some(at.fp)
        } else {
            self.word(sp.wrapping_add_signed(rule.frame_pointer_at.into()))
        };
        match self.word(sp.wrapping_sub(WORD_BYTES)) {
            Some(pc) => frame.callers.push(At { pc, sp, fp: fp.unwrap_or(0) }),
            None => frame.is_at_edge = true,
        }
    }

    fn frame(&mut self, mut at: At, is_top: bool, is_guess: bool) -> Option<Registers> {
        let site =
            match self.generated.as_ref().map(Lookup::layout).filter(|layout| layout.is_generated(at.pc)) {
                None => self.natives.site(at.pc, is_top, is_guess)?,
                Some(layout) if layout.is_interpreter(at.pc) => return self.interpreted(at, is_top),
                Some(layout) if at.pc == layout.call_stub_return => {
                    return self.entry(at, layout.wrapper_anchor);
                }
                Some(_) => {
                    let blob = self.generated.as_mut()?.blob(at.pc)?;
                    // A deoptimised frame returns to its code's handler, and keeps where it would have returned to.
                    if let Some(compiled) =
                        blob.compiled.as_ref().filter(|compiled| compiled.deopt_handlers.contains(&at.pc))
                    {
                        let original = self.word(at.sp.wrapping_add_signed(compiled.original_pc_at.into()));
                        at.pc = original.filter(|pc| blob.code.contains(pc))?;
                    }
                    self.generated.as_mut()?.site(&blob, at.pc, is_top, self.natives)?
                }
            };
        let mut frame = Registers { is_sure: site.is_sure, ..Registers::default() };
        site.rules.iter().for_each(|rule| self.follow(at, *rule, &mut frame));
        // The kernel does not say what a blocked thread's frame pointer is.
        if let Some(rule) = site.without_frame_pointer.filter(|_| at.fp == 0) {
            self.follow(at, rule, &mut frame);
            frame.is_sure = false;
        }
        // Compiled Java is called by generated code alone.
        frame.callers.retain(|caller| !site.is_java || self.is_generated(caller.pc));
        Some(Registers { site: Some(site), ..frame })
    }

    /// The VM called Java here, and kept the anchor of any Java code that had called it.
    fn entry(&self, at: At, anchor_offset: u32) -> Option<Registers> {
        let mut frame = Registers { is_sure: true, ..Registers::default() };
        self.follow(at, UnwindRule::FRAME_POINTER, &mut frame);
        let wrapper = self.word(at.fp.wrapping_sub(CALL_WRAPPER_BYTES_BELOW));
        let anchor = wrapper
            .filter(|wrapper| *wrapper > at.fp)
            .map(|wrapper| wrapper.wrapping_add(anchor_offset.into()));
        match anchor.and_then(|anchor| {
            Some([self.word(anchor)?, self.word(anchor + WORD_BYTES)?, self.word(anchor + 16)?])
        }) {
            Some(words) => Some(Registers { anchor: Some(self.anchor(words)), ..frame }),
            None => Some(frame).filter(|frame| frame.is_at_edge),
        }
    }

    fn interpreted(&mut self, at: At, is_top: bool) -> Option<Registers> {
        let registers = self.thread.interpreter;
        let mut frame = Registers::default();
        if is_top {
            let place = self.generated.as_mut()?.in_interpreter(at.pc, self.natives);
            frame.spots[0] = Some(place.spot.clone());
            // On the way out, the return address goes and the caller's stack pointer to registers.
            let returns_to = if place.is_after_leave {
                self.word(at.sp)
            } else {
                Some(registers.return_address_on_exit())
            };
            if let Some(pc) = returns_to.filter(|pc| !place.is_after_return && self.is_generated(*pc)) {
                frame.callers.extend(
                    [registers.caller_sp_on_exit(), at.sp]
                        .map(|sp| At { pc, sp, fp: at.fp })
                        .into_iter()
                        .filter(|caller| caller.sp >= at.sp),
                );
            }
            if place.is_before_frame {
                frame.callers = self.between_frames(at);
            }
            if place.is_before_frame || !frame.callers.is_empty() {
                return Some(frame);
            }
        }
        let size =
            at.fp.checked_sub(at.sp).filter(|size| *size < 1 << 20 && at.fp.is_multiple_of(WORD_BYTES));
        let is_whole = size.is_some_and(|size| size >= INTERPRETER_FIXED_BYTES);
        let (Some(size), Some(fp), Some(pc)) =
            (size, self.word(at.fp), self.word(at.fp.wrapping_add(WORD_BYTES)))
        else {
            frame.is_at_edge = size.is_some();
            return (is_top || frame.is_at_edge).then_some(frame);
        };
        // It is the caller's own, from before room was made for arguments and locals.
        let sp = if size == 0 {
            registers.caller_sp_on_entry()
        } else {
            self.word(at.fp - INTERPRETER_CALLER_SP_BELOW)?
        };
        frame.callers.extend(Some(At { pc, sp, fp }).filter(|_| sp > at.fp && self.is_generated(pc)));
        let saved = self.word(at.fp.wrapping_sub(self.generated.as_ref()?.layout().bytecode_pointer_below()));
        let address = self
            .word(at.fp.wrapping_sub(METHOD_BYTES_BELOW))
            .filter(|_| is_whole && !frame.callers.is_empty());
        let generated = self.generated.as_mut()?;
        let Some(known) = address.and_then(|address| generated.method(address)) else {
            return is_top.then_some(frame);
        };
        let index = is_top
            .then(|| known.index(registers.bytecode_pointer()))
            .flatten()
            .or_else(|| known.index(saved?));
        if index.is_none() && !known.method.is_native && !is_top {
            return None;
        }
        (frame.spots[1], frame.is_sure) = (Some(known.interpreted(index)), !is_top);
        Some(frame)
    }
}
