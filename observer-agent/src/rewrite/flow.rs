//! What a method's bytecode shows of how long a call of it can last, and of how much it does itself.

use core::ops::RangeInclusive;

use super::instruction::{IINC, INVOKESTATIC, Instruction, instruction_at};

const ALOAD_0: u8 = 42;
const ARRAY_LOADS: RangeInclusive<u8> = 46..=53;
const ARRAY_STORES: RangeInclusive<u8> = 79..=86;
const ARITHMETIC: RangeInclusive<u8> = 96..=131;
const IFEQ: u8 = 153;
const IFNE: u8 = 154;
const GETSTATIC: u8 = 178;
const GETFIELD: u8 = 180;
const PUTFIELD: u8 = 181;
const INVOKEVIRTUAL: u8 = 182;
const INVOKES: RangeInclusive<u8> = INVOKEVIRTUAL..=186;
const MONITORENTER: u8 = 194;
const GOTO_W: u8 = 200;
/// Code with fewer operations for each call leaves most of its work to its callees, which stay compiled.
const OPERATIONS_A_CALL: usize = 2;

fn instructions_from(code: &[u8], at: usize) -> impl Iterator<Item = Instruction<'_>> {
    core::iter::successors(instruction_at(code, at).ok(), |last| instruction_at(code, last.end).ok())
}

fn instructions(code: &[u8]) -> impl Iterator<Item = Instruction<'_>> {
    instructions_from(code, 0)
}

fn target_of(jump: &Instruction<'_>) -> Option<usize> {
    let offset = match (jump.opcode, jump.operands) {
        (IFEQ..=167 | 198 | 199, &[high, low]) => i16::from_be_bytes([high, low]).into(),
        (GOTO_W, &[a, b, c, d]) => i32::from_be_bytes([a, b, c, d]),
        _ => return None,
    };
    jump.at.checked_add_signed(offset as isize)
}

/// The instructions that a backward jump repeats.
fn loop_closed_by(jump: &Instruction<'_>) -> Option<RangeInclusive<usize>> {
    target_of(jump).filter(|target| *target <= jump.at).map(|target| target..=jump.at)
}

fn may_wait(instruction: &Instruction<'_>) -> bool {
    INVOKES.contains(&instruction.opcode) || instruction.opcode == MONITORENTER
}

/// It has no loop, calls nothing and takes no lock.
pub fn is_straight(code: &[u8]) -> bool {
    instructions(code).all(|instruction| !may_wait(&instruction) && loop_closed_by(&instruction).is_none())
}

pub fn can_return(code: &[u8]) -> bool {
    instructions(code).any(|instruction| instruction.is_return())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It steps an `int`, so it probably ends soon.
    Counted,
    /// It goes on until a flag is set or its thread is interrupted, as a service's does.
    Flag,
    Open,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    body: RangeInclusive<usize>,
    pub end: End,
}

/// The outermost one that holds the instruction at `index`.
pub fn loop_around(code: &[u8], index: usize) -> Option<Loop> {
    let (mut found, mut last_opcode) = (None, 0);
    for instruction in instructions(code) {
        if let Some(body) = loop_closed_by(&instruction).filter(|body| body.contains(&index)) {
            found = Some((body, last_opcode == IINC));
        }
        last_opcode = instruction.opcode;
    }
    let (body, is_counted) = found?;
    let end = match is_counted {
        _ if tests_a_flag(code, &body) => End::Flag,
        true => End::Counted,
        false => End::Open,
    };
    Some(Loop { body, end })
}

/// As `while (running)` and `while (!Thread.currentThread().isInterrupted())` do.
fn tests_a_flag(code: &[u8], body: &RangeInclusive<usize>) -> bool {
    let mut first_opcode = None;
    for instruction in instructions_from(code, *body.start()) {
        match (first_opcode, instruction.opcode) {
            (None, ALOAD_0) | (_, GETFIELD | GETSTATIC | INVOKESTATIC) => {}
            (Some(INVOKESTATIC), INVOKEVIRTUAL) => {}
            (Some(_), IFEQ | IFNE) => return target_of(&instruction).is_some_and(|exit| exit > *body.end()),
            _ => return false,
        }
        first_opcode.get_or_insert(instruction.opcode);
    }
    false
}

impl Loop {
    /// Whether it, or a loop inside it, can go round on work of its own with no stop at the call at `index`.
    pub fn computes_apart_from(&self, code: &[u8], index: usize) -> bool {
        let is_call = instruction_at(code, index).is_ok_and(|instruction| may_wait(&instruction));
        let within = |body: &RangeInclusive<usize>| {
            let end = *body.end();
            instructions_from(code, *body.start()).take_while(move |instruction| instruction.at <= end)
        };
        within(&self.body).filter_map(|jump| loop_closed_by(&jump)).any(|round| {
            let mut skipped = 0..0;
            if is_call && round.contains(&index) {
                let skips = within(&round).filter_map(|jump| Some(jump.end..target_of(&jump)?));
                let around = skips.filter(|skip| skip.contains(&index) && round.contains(&skip.end));
                let Some(least) = around.min_by_key(ExactSizeIterator::len) else { return false };
                skipped = least;
            }
            computes(within(&round).filter(|instruction| !skipped.contains(&instruction.at)))
        })
    }
}

fn computes<'a>(round: impl Iterator<Item = Instruction<'a>>) -> bool {
    let (mut operations, mut calls) = (0, 0);
    for Instruction { opcode, .. } in round {
        let kinds = [ARRAY_LOADS, ARRAY_STORES, ARITHMETIC, GETFIELD..=PUTFIELD];
        operations += usize::from(kinds.iter().any(|kind| kind.contains(&opcode)));
        calls += usize::from(INVOKES.contains(&opcode));
    }
    operations >= OPERATIONS_A_CALL * calls.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOTO: u8 = 167;
    const IADD: u8 = 96;

    fn end_at(code: &[u8], index: usize) -> Option<End> {
        loop_around(code, index).map(|found| found.end)
    }

    fn computes_apart_from(code: &[u8], index: usize) -> bool {
        loop_around(code, index).unwrap().computes_apart_from(code, index)
    }

    #[test]
    fn the_outermost_loop_counts() {
        // nop; outer: nop; inner: nop; iinc 1 1; goto inner; nop; goto outer
        let code = [0, 0, 0, IINC, 1, 1, GOTO, 0xff, 0xfc, 0, GOTO, 0xff, 0xf7];
        assert_eq!([0, 1, 2].map(|index| end_at(&code, index)), [None, Some(End::Open), Some(End::Open)]);
        assert_eq!(end_at(&code[..9], 2), Some(End::Counted));
        assert!(!can_return(&code) && !is_straight(&code));
    }

    #[test]
    fn a_field_is_a_flag_and_a_methods_result_is_not() {
        let tested = |opcode| [ALOAD_0, opcode, 0, 1, IFEQ, 0, 6, GOTO, 0xff, 0xf9, 177];
        assert_eq!(end_at(&tested(GETFIELD), 7), Some(End::Flag));
        assert_eq!(end_at(&tested(INVOKEVIRTUAL), 7), Some(End::Open));
    }

    #[test]
    fn a_loop_computes_only_if_it_can_do_so_without_waiting() {
        let always_waits = [IADD, IADD, INVOKESTATIC, 0, 1, GOTO, 0xff, 0xfb];
        assert!(!computes_apart_from(&always_waits, 2));
        let may_wait = [IADD, IADD, IFEQ, 0, 6, INVOKESTATIC, 0, 1, GOTO, 0xff, 0xf8];
        assert!(computes_apart_from(&may_wait, 5));
        let nested =
            |[a, b, c]: [u8; 3]| [INVOKESTATIC, 0, 1, IADD, a, b, c, IFNE, 0xff, 0xfc, GOTO, 0xff, 0xf6];
        assert!(computes_apart_from(&nested([IADD, 0, 0]), 0));
        assert!(!computes_apart_from(&nested([INVOKESTATIC, 0, 2]), 0));
    }

    #[test]
    fn a_getter_is_straight_and_a_caller_is_not() {
        assert!(is_straight(&[ALOAD_0, GETFIELD, 0, 1, 172]));
        assert!(!is_straight(&[INVOKESTATIC, 0, 1, 172]));
    }
}
