//! What a method's bytecode shows of how long a call of it can last.

use core::ops::RangeInclusive;

use super::instruction::{IINC, Instruction, instruction_at};

const INVOKES: RangeInclusive<u8> = 182..=186;
const MONITORENTER: u8 = 194;
const GOTO_W: u8 = 200;

fn instructions(code: &[u8]) -> impl Iterator<Item = Instruction<'_>> {
    core::iter::successors(instruction_at(code, 0).ok(), |last| instruction_at(code, last.end).ok())
}

/// The instructions that a backward jump repeats.
fn loop_closed_by(jump: &Instruction<'_>) -> Option<RangeInclusive<usize>> {
    let offset = match (jump.opcode, jump.operands) {
        (153..=167 | 198 | 199, &[high, low]) => i16::from_be_bytes([high, low]).into(),
        (GOTO_W, &[a, b, c, d]) => i32::from_be_bytes([a, b, c, d]),
        _ => return None,
    };
    (offset <= 0).then(|| jump.at.saturating_sub(offset.unsigned_abs() as usize)..=jump.at)
}

/// It has no loop, calls nothing and takes no lock.
pub fn is_straight(code: &[u8]) -> bool {
    instructions(code).all(|instruction| {
        !INVOKES.contains(&instruction.opcode)
            && instruction.opcode != MONITORENTER
            && loop_closed_by(&instruction).is_none()
    })
}

pub fn can_return(code: &[u8]) -> bool {
    instructions(code).any(|instruction| instruction.is_return())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loop {
    /// It steps an `int`, so it probably ends soon.
    Counted,
    Open,
}

/// The outermost one that holds the instruction at `index`.
pub fn loop_around(code: &[u8], index: usize) -> Option<Loop> {
    let (mut found, mut last_opcode) = (None, 0);
    for instruction in instructions(code) {
        if loop_closed_by(&instruction).is_some_and(|body| body.contains(&index)) {
            found = Some(if last_opcode == IINC { Loop::Counted } else { Loop::Open });
        }
        last_opcode = instruction.opcode;
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outermost_loop_counts() {
        // nop; outer: nop; inner: nop; iinc 1 1; goto inner; nop; goto outer
        let code = [0, 0, 0, IINC, 1, 1, 167, 0xff, 0xfc, 0, 167, 0xff, 0xf7];
        assert_eq!(
            [0, 1, 2].map(|index| loop_around(&code, index)),
            [None, Some(Loop::Open), Some(Loop::Open)]
        );
        assert_eq!(loop_around(&code[..9], 2), Some(Loop::Counted));
        assert!(!can_return(&code) && !is_straight(&code));
    }

    #[test]
    fn a_getter_is_straight_and_a_caller_is_not() {
        assert!(is_straight(&[42, 180, 0, 1, 172]));
        assert!(!is_straight(&[184, 0, 1, 172]));
    }
}
