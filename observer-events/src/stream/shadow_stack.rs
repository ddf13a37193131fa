//! A thread's shadow stack, which stays correct although HotSpot's entries and returns do not balance.
//!
//! Names decide which frame a return closes. The stack pointer only breaks ties, because it shifts
//! between a frame's entry and its return: by 16 bytes in the interpreter, by more across deoptimisation.
//! Two HotSpot faults need the stack pointer. An exception through frames that C1 inlined loses their returns, and
//! those
//! frames share a stack pointer. A stack overflow in the interpreter sends a return for the frame
//! that did not fit, below the deepest entry.

use std::rc::Rc;

use crate::event::Method;
use crate::event::captured::Captured;

/// Deeper frames are counted, and their returns shown as having lost their entries.
const MAX_FRAMES: usize = 1 << 20;
/// In the interpreter, a return's stack pointer is this many bytes below its entry's.
const INTERPRETER_RETURN_OFFSET: i32 = 16;
/// A lower bound on [`INTERPRETER_RETURN_OFFSET`] plus the size of an interpreted frame.
const SMALLEST_INTERPRETED_FRAME: i32 = 80;
/// No thread overflows its stack in less.
const SMALLEST_OVERFLOWING_STACK: i32 = 32 << 10;
/// C1 inlines a method into itself once, so more copies than this in one frame are left over from exceptions.
const MAX_INLINED_COPIES: usize = 3;
/// Inlining goes no deeper.
const MAX_INLINED_FRAMES: usize = 64;

pub struct ShadowFrame {
    pub method: Rc<Method>,
    pub began_ns: u64,
    pub captured: Option<Rc<Captured>>,
    stack_pointer: u32,
    /// The frame shares its stack pointer with a neighbour, so its return may be lost.
    inlined: bool,
    /// A return of this method was attributed to a stack overflow, perhaps wrongly.
    may_have_returned: bool,
    /// The number of frames directly above this one whose entries were lost.
    unseen_above: u32,
}

impl ShadowFrame {
    pub fn new(method: &Rc<Method>, stack_pointer: u32, began_ns: u64) -> Self {
        Self {
            method: method.clone(),
            began_ns,
            captured: None,
            stack_pointer,
            inlined: false,
            may_have_returned: false,
            unseen_above: 0,
        }
    }

    fn is(&self, method: &Rc<Method>) -> bool {
        Rc::ptr_eq(&self.method, method) || self.method == *method
    }

    /// How far `stack_pointer` is beyond this frame's, in the direction of calls.
    fn below(&self, stack_pointer: u32) -> i32 {
        self.stack_pointer.wrapping_sub(stack_pointer) as i32
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum ReturnMatch {
    /// The return closes the frame that has this many frames above it.
    Closes {
        above: usize,
    },
    Unmatched,
}

#[derive(Default)]
pub struct ShadowStack {
    frames: Vec<ShadowFrame>,
    /// The number of frames with lost entries below the first known frame.
    unseen_at_base: u32,
    depth: u32,
    call_began_ns: Option<u64>,
    last_was_entry: bool,
    /// A virtual thread's frames move between stacks, and the agent reports no stack pointers.
    ignores_stack_pointers: bool,
}

impl ShadowStack {
    pub fn without_stack_pointers() -> Self {
        Self { ignores_stack_pointers: true, ..Self::default() }
    }

    pub fn depth(&self) -> u32 {
        self.depth
    }

    pub fn in_call_ns(&self, now_ns: u64) -> u64 {
        self.call_began_ns.map_or(0, |began| now_ns.saturating_sub(began))
    }

    /// Is called after a return has been emitted, because that event is still timed from its outermost call.
    pub fn end_outermost_call(&mut self) {
        if self.depth == 0 {
            self.call_began_ns = None;
        }
    }

    #[inline(always)]
    pub fn push(&mut self, mut frame: ShadowFrame) {
        if self.frames.len() == MAX_FRAMES {
            return self.push_unseen(1, frame.began_ns);
        }
        if let Some(top) = self.frames.last_mut().filter(|top| top.stack_pointer == frame.stack_pointer) {
            (top.inlined, frame.inlined) = (true, true);
        }
        self.call_began_ns.get_or_insert(frame.began_ns);
        self.frames.push(frame);
        self.depth = self.depth.saturating_add(1);
        self.last_was_entry = true;
    }

    pub fn push_unseen(&mut self, count: u32, now_ns: u64) {
        let count = count.min(u32::MAX - self.depth);
        *self.unseen_on_top() += count;
        self.depth += count;
        self.last_was_entry = false;
        if self.depth > 0 {
            self.call_began_ns.get_or_insert(now_ns);
        }
    }

    /// `None` if the top frame's entry was not seen.
    pub fn pop(&mut self) -> Option<ShadowFrame> {
        self.depth = self.depth.saturating_sub(1);
        self.last_was_entry = false;
        match self.unseen_on_top() {
            0 => self.frames.pop(),
            unseen => {
                *unseen -= 1;
                None
            }
        }
    }

    fn unseen_on_top(&mut self) -> &mut u32 {
        self.frames.last_mut().map_or(&mut self.unseen_at_base, |top| &mut top.unseen_above)
    }

    /// How many frames, unseen ones too, are above the one at `index`.
    fn above(&self, index: usize) -> usize {
        self.frames[index..].iter().map(|frame| 1 + frame.unseen_above as usize).sum::<usize>() - 1
    }

    /// How many of the top frames must have ended, given this entry.
    pub fn ended_before_entry(&self, method: &Rc<Method>, stack_pointer: u32) -> usize {
        if self.ignores_stack_pointers {
            return 0;
        }
        let passed = |frame: &&ShadowFrame| match frame.below(stack_pointer) {
            ..0 => frame.inlined || frame.may_have_returned,
            0 => frame.may_have_returned,
            _ => false,
        };
        let mut kept = self.frames.len() - self.frames.iter().rev().take_while(passed).count();
        let same_frame = (0..kept)
            .rev()
            .take(MAX_INLINED_FRAMES)
            .take_while(|at| self.frames[*at].below(stack_pointer) == 0);
        if let Some(first_copy) =
            same_frame.filter(|at| self.frames[*at].is(method)).nth(MAX_INLINED_COPIES - 1)
        {
            kept = first_copy;
        }
        if kept == self.frames.len() { 0 } else { self.above(kept) + 1 }
    }

    pub fn match_return(&mut self, method: &Rc<Method>, stack_pointer: u32) -> ReturnMatch {
        let unseen_on_top = *self.unseen_on_top() > 0;
        let Some(top) = self.frames.last() else {
            return if unseen_on_top { ReturnMatch::Closes { above: 0 } } else { ReturnMatch::Unmatched };
        };
        let stack_pointer = if self.ignores_stack_pointers { top.stack_pointer } else { stack_pointer };
        let well_below_top = top.below(stack_pointer) >= SMALLEST_INTERPRETED_FRAME;
        if unseen_on_top && (!top.is(method) || top.below(stack_pointer) > INTERPRETER_RETURN_OFFSET) {
            return ReturnMatch::Closes { above: 0 };
        }
        let stack_is_deep = self.frames[0].below(stack_pointer) >= SMALLEST_OVERFLOWING_STACK;
        if well_below_top
            && stack_is_deep
            && !top.may_have_returned
            && (self.last_was_entry || !top.is(method))
        {
            let may_have_returned = top.is(method);
            if let Some(top) = self.frames.last_mut() {
                top.may_have_returned = may_have_returned;
            }
            self.last_was_entry = false;
            return ReturnMatch::Unmatched;
        }

        let mut same_method = self.frames.iter().enumerate().rev().filter(|(_, frame)| frame.is(method));
        let Some(mut best) = same_method.next() else { return ReturnMatch::Unmatched };
        let distance = |frame: &ShadowFrame| frame.below(stack_pointer).unsigned_abs();
        while !self.ignores_stack_pointers
            && (best.1.inlined || best.1.may_have_returned)
            && best.1.below(stack_pointer) < 0
        {
            // Copies in one machine frame are equally far, and only the innermost can be returning.
            match same_method.find(|(_, frame)| frame.stack_pointer != best.1.stack_pointer) {
                Some(outer) if distance(outer.1) < distance(best.1) => best = outer,
                _ => break,
            }
        }
        ReturnMatch::Closes { above: self.above(best.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays steps such as `+a:900` (enter `a` at stack pointer 900), `-a:884` and `?2` (two unseen
    /// frames), and returns the depth after each. A return that closes nothing gives -1.
    fn depths(steps: &str) -> Vec<i64> {
        let mut shadow = ShadowStack::default();
        let play = |step: &str| {
            let (name, pointer) = step[1..].split_once(':').unwrap_or(("", &step[1..]));
            let pointer = pointer.parse().unwrap();
            let method = Method::new(["C", name, "()V"].map(Rc::from), true);
            let ended = match &step[..1] {
                "+" => shadow.ended_before_entry(&method, pointer),
                "?" => 0,
                _ => match shadow.match_return(&method, pointer) {
                    ReturnMatch::Closes { above } => above + 1,
                    ReturnMatch::Unmatched => return -1,
                },
            };
            (0..ended).for_each(|_| drop(shadow.pop()));
            match &step[..1] {
                "+" => shadow.push(ShadowFrame::new(&method, pointer, 0)),
                "?" => shadow.push_unseen(pointer, 0),
                _ => {}
            }
            shadow.depth().into()
        };
        steps.split(' ').map(play).collect()
    }

    #[test]
    fn a_return_closes_the_frames_that_lost_theirs() {
        assert_eq!(depths("+a:900 +b:900 +c:900 -a:900"), [1, 2, 3, 0]);
    }

    #[test]
    fn a_return_from_before_the_attach_closes_nothing() {
        assert_eq!(depths("-a:900 +b:800 -b:784 -main:1000"), [-1, 1, 0, -1]);
    }

    #[test]
    fn the_extra_return_of_an_overflow_is_dropped() {
        assert_eq!(depths("+main:90000 +r:1100 +r:1000 -r:884 -r:984 -r:1084"), [1, 2, 3, -1, 2, 1]);
        assert_eq!(depths("+main:90000 +a:1100 +b:1000 -a:884 -b:984 -a:1084"), [1, 2, 3, -1, 2, 1]);
    }

    #[test]
    fn a_deoptimised_return_is_kept_or_made_good() {
        assert_eq!(depths("+main:2000 +f:1000 -f:800"), [1, 2, 1]);
        assert_eq!(depths("+main:90000 +f:1000 -f:800 +g:1000"), [1, 2, -1, 2]);
    }

    #[test]
    fn recursion_inlined_in_pairs_unwinds_in_pairs() {
        assert_eq!(depths("+r:900 +r:900 +r:852 +r:852 -r:852 -r:900 +x:950"), [1, 2, 3, 4, 3, 1, 1]);
    }

    #[test]
    fn throwing_in_a_loop_does_not_deepen_for_ever() {
        let depths = depths(&format!("+loop:900{}", " +thrower:900".repeat(100)));
        assert_eq!(depths.iter().max(), Some(&4));
    }

    #[test]
    fn frames_opened_in_a_gap_keep_their_depth() {
        assert_eq!(depths("+a:900 ?2 +d:600 -d:584 -c:684 -a:784 -a:884"), [1, 3, 4, 3, 2, 1, 0]);
    }
}
