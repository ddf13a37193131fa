//! Analyses a method's control flow: how long a call can last, and how much work the method does itself.

use alloc::vec::Vec;
use core::ops::RangeInclusive;

use super::bytes::Reader;
use super::constant_pool::ConstantPool;
use super::instruction::{Instruction, instruction_at};
use super::opcode::*;
use crate::selection::is_jdk_class;

const LOCAL_LOADS: RangeInclusive<u8> = ILOAD..=ALOAD_3;
const LOCAL_STORES: RangeInclusive<u8> = ISTORE..=ASTORE_3;
const INVOKES: RangeInclusive<u8> = INVOKEVIRTUAL..=INVOKEDYNAMIC;

fn instructions_from(code: &[u8], at: usize) -> impl Iterator<Item = Instruction<'_>> {
    core::iter::successors(instruction_at(code, at).ok(), |last| instruction_at(code, last.end).ok())
}

fn instructions(code: &[u8]) -> impl Iterator<Item = Instruction<'_>> {
    instructions_from(code, 0)
}

fn target_of(jump: &Instruction<'_>) -> Option<usize> {
    let offset = match (jump.opcode, jump.operands) {
        (IFEQ..=GOTO | IFNULL | IFNONNULL, &[high, low]) => i16::from_be_bytes([high, low]).into(),
        (GOTO_W, &[a, b, c, d]) => i32::from_be_bytes([a, b, c, d]),
        _ => return None,
    };
    jump.at.checked_add_signed(offset as isize)
}

/// Returns the offsets that a backward jump repeats.
fn loop_closed_by(jump: &Instruction<'_>) -> Option<RangeInclusive<usize>> {
    target_of(jump).filter(|target| *target <= jump.at).map(|target| target..=jump.at)
}

fn may_wait(instruction: &Instruction<'_>) -> bool {
    INVOKES.contains(&instruction.opcode) || instruction.opcode == MONITORENTER
}

/// Whether the code has no loop, calls nothing and takes no lock.
pub fn is_straight_line(code: &[u8]) -> bool {
    instructions(code).all(|instruction| !may_wait(&instruction) && loop_closed_by(&instruction).is_none())
}

pub fn can_return(code: &[u8]) -> bool {
    instructions(code).any(|instruction| instruction.is_return())
}

/// What ends a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopExit {
    /// The loop increments an `int`, so it probably ends soon.
    Counted,
    /// The loop tests a parameter or a local, such as an iterator.
    Local,
    /// The loop tests a flag or a value that it has just received, as a service's main loop does.
    External,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    body: RangeInclusive<usize>,
    pub end: LoopExit,
}

fn within<'a>(
    code: &'a [u8],
    range: &RangeInclusive<usize>,
) -> impl Iterator<Item = Instruction<'a>> + use<'a> {
    let end = *range.end();
    instructions_from(code, *range.start()).take_while(move |instruction| instruction.at <= end)
}

/// Returns the outermost loop that contains the instruction at `index`.
pub fn loop_around(code: &[u8], index: usize) -> Option<Loop> {
    let (mut found, mut last_opcode) = (None, 0);
    for instruction in instructions(code) {
        if let Some(body) = loop_closed_by(&instruction).filter(|body| body.contains(&index)) {
            found = Some((body, last_opcode == IINC));
        }
        last_opcode = instruction.opcode;
    }
    let (body, is_counted) = found?;
    let (mut reads_locals, mut receives) = (false, false);
    for Instruction { opcode, .. } in within(code, &body).take_while(|first| target_of(first).is_none()) {
        reads_locals |= LOCAL_LOADS.contains(&opcode) && opcode != ALOAD_0;
        receives |= LOCAL_STORES.contains(&opcode);
    }
    let end = match (reads_locals, is_counted) {
        (true, true) => LoopExit::Counted,
        (true, false) if !receives => LoopExit::Local,
        _ => LoopExit::External,
    };
    Some(Loop { body, end })
}

impl Loop {
    /// Lists the calls of each iteration, of this loop or a nested one, that can avoid the call at `index`.
    pub fn iterations_avoiding<'a>(&self, code: &'a [u8], index: usize) -> Vec<Vec<Instruction<'a>>> {
        let is_call = instruction_at(code, index).is_ok_and(|instruction| may_wait(&instruction));
        let calls_in = |iteration: RangeInclusive<usize>| {
            let mut skipped = 0..0;
            if is_call && iteration.contains(&index) {
                let skips = within(code, &iteration).filter_map(|jump| Some(jump.end..target_of(&jump)?));
                let around = skips.filter(|skip| skip.contains(&index) && iteration.contains(&skip.end));
                skipped = around.min_by_key(ExactSizeIterator::len)?;
            }
            let is_made =
                |call: &Instruction<'_>| INVOKES.contains(&call.opcode) && !skipped.contains(&call.at);
            Some(within(code, &iteration).filter(is_made).collect())
        };
        within(code, &self.body).filter_map(|jump| loop_closed_by(&jump)).filter_map(calls_in).collect()
    }
}

/// Lists the calls of each loop that a frame at `index` is in or has yet to reach.
pub fn iterations_after(code: &[u8], index: usize) -> Vec<Vec<Instruction<'_>>> {
    let loops = instructions_from(code, index).filter_map(|jump| loop_closed_by(&jump));
    loops.map(|body| within(code, &body).filter(|call| INVOKES.contains(&call.opcode)).collect()).collect()
}

/// Whether one of the iterations calls only the JDK. `pool` is a constant pool in class file format, count first.
pub fn any_calls_only_jdk(iterations: &[Vec<Instruction<'_>>], pool: &[u8]) -> bool {
    let Ok(constants) = ConstantPool::read(&mut Reader(pool)) else { return false };
    let calls_jdk = |call: &Instruction<'_>| {
        let class = call.operands.first_chunk().and_then(|index| constants.owner(u16::from_be_bytes(*index)));
        call.opcode == INVOKEDYNAMIC || class.is_some_and(is_jdk_class)
    };
    iterations.iter().any(|calls| calls.iter().all(calls_jdk))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALOAD_1: u8 = ALOAD_0 + 1;
    const ASTORE_2: u8 = ASTORE_0 + 2;
    const GETFIELD: u8 = 180;

    fn end_at(code: &[u8], index: usize) -> Option<LoopExit> {
        loop_around(code, index).map(|found| found.end)
    }

    fn calls_apart_from(code: &[u8], index: usize) -> Vec<usize> {
        loop_around(code, index)
            .iter()
            .flat_map(|found| found.iterations_avoiding(code, index))
            .map(|calls| calls.len())
            .collect()
    }

    #[test]
    fn the_outermost_loop_counts() {
        // nop; outer: nop; inner: aload_1; iinc 1 1; goto inner; nop; goto outer
        let code = [NOP, NOP, ALOAD_1, IINC, 1, 1, GOTO, 0xff, 0xfc, NOP, GOTO, 0xff, 0xf7];
        assert_eq!(
            [0, 1, 2].map(|index| end_at(&code, index)),
            [None, Some(LoopExit::Local), Some(LoopExit::Local)]
        );
        assert_eq!(end_at(&code[..9], 2), Some(LoopExit::Counted));
        assert!(!can_return(&code) && !is_straight_line(&code));
    }

    #[test]
    fn a_flag_or_a_message_ends_a_loop_from_outside_and_an_iterator_does_not() {
        let end =
            |load, then| end_at(&[load, INVOKESTATIC, 0, 1, then, IFEQ, 0, 6, GOTO, 0xff, 0xf8, RETURN], 8);
        assert_eq!(end(ALOAD_0, NOP), Some(LoopExit::External));
        assert_eq!(end(ALOAD_1, ASTORE_2), Some(LoopExit::External));
        assert_eq!(end(ALOAD_1, NOP), Some(LoopExit::Local));
    }

    #[test]
    fn an_iteration_counts_only_if_it_need_not_wait() {
        let always_waits = [NOP, NOP, INVOKESTATIC, 0, 1, GOTO, 0xff, 0xfb];
        assert_eq!(calls_apart_from(&always_waits, 2), [0; 0]);
        let may_wait = [NOP, NOP, IFEQ, 0, 6, INVOKESTATIC, 0, 1, GOTO, 0xff, 0xf8];
        assert_eq!(calls_apart_from(&may_wait, 5), [0]);
        let nested = [INVOKESTATIC, 0, 1, NOP, INVOKESTATIC, 0, 2, IFEQ, 0xff, 0xfc, GOTO, 0xff, 0xf6];
        assert_eq!(calls_apart_from(&nested, 0), [1]);
    }

    #[test]
    fn a_getter_is_straight_and_a_caller_is_not() {
        assert!(is_straight_line(&[ALOAD_0, GETFIELD, 0, 1, IRETURN]));
        assert!(!is_straight_line(&[INVOKESTATIC, 0, 1, IRETURN]));
    }
}
