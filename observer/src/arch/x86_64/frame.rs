//! The layout of a stack frame, and the rules that lead from a frame to its caller's.
//!
//! A call pushes the return address, so that address is always the word just below the caller's stack pointer.

use gimli::{CfaRule, RegisterRule, UnwindTableRow, X86_64};

/// The size of a stack slot, and so of a return address.
pub const WORD_BYTES: u64 = 8;
/// The usual place of the saved frame pointer, from the caller's stack pointer: just below the return address.
pub const SAVED_FRAME_POINTER_AT: i32 = -16;
/// A complete interpreted frame has at least this much below its frame pointer.
pub const INTERPRETER_FIXED_BYTES: u64 = 64;
/// An interpreted frame keeps its caller's stack pointer this far below its frame pointer.
pub const INTERPRETER_CALLER_SP_BELOW: u64 = 8;

/// In a stack chunk, which JDK 8 has none of, an interpreted frame keeps the place of its locals this far below.
pub const INTERPRETER_LOCALS_BELOW: u64 = 56;
/// rbp's number in the instruction encoding.
pub const FRAME_POINTER_NUMBER: u64 = 5;

/// How far below the stopped frame HotSpot's safepoint handler has saved a register. The return address, rbp, the
/// flags and a word of padding come first.
pub fn saved_at_poll_below(number: u64) -> u64 {
    (5 + number) * WORD_BYTES
}

/// How to get from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwindRule {
    /// The caller's stack pointer is this far above the stack pointer, or the frame pointer.
    pub size: i32,
    pub from_frame_pointer: bool,
    /// Where the caller's frame pointer is saved, from the caller's stack pointer, or 0 if the register is unchanged.
    pub frame_pointer_at: i32,
}

impl UnwindRule {
    /// The rule of a function that keeps a frame pointer.
    pub const FRAME_POINTER: Self =
        Self { size: 16, from_frame_pointer: true, frame_pointer_at: SAVED_FRAME_POINTER_AT };

    /// The rule at a function's entry.
    pub const FRAMELESS: Self =
        Self { size: WORD_BYTES as i32, from_frame_pointer: false, frame_pointer_at: 0 };

    /// The rule of a frame of a fixed size, which includes the return address and the saved frame pointer.
    pub fn fixed_size(size: i32) -> Self {
        Self { size, from_frame_pointer: false, frame_pointer_at: SAVED_FRAME_POINTER_AT }
    }

    /// Whether the return address is on top of the stack, as it is at a function's entry and at a tail call.
    pub fn is_frameless(self) -> bool {
        !self.from_frame_pointer && self.size == WORD_BYTES as i32
    }

    /// `None` if the row takes more than a register and an offset to find the caller.
    pub fn from_cfi(row: &UnwindTableRow<usize>) -> Option<Self> {
        let CfaRule::RegisterAndOffset { register: base @ (X86_64::RSP | X86_64::RBP), offset } = *row.cfa()
        else {
            return None;
        };
        if saved_at(row, X86_64::RA) != Some(-(WORD_BYTES as i32)) {
            return None;
        }
        Some(Self {
            size: offset.try_into().ok()?,
            from_frame_pointer: base == X86_64::RBP,
            frame_pointer_at: saved_at(row, X86_64::RBP)?,
        })
    }
}

/// Whether a row of call frame information says that its function has no caller.
pub fn is_outermost(row: &UnwindTableRow<usize>) -> bool {
    matches!(row.register(X86_64::RA), None | Some(RegisterRule::Undefined))
}

/// Where a row saves the register that holds the interpreter's bytecode pointer, or 0 if the register is unchanged.
pub fn bytecode_pointer_at(row: &UnwindTableRow<usize>) -> Option<i32> {
    saved_at(row, X86_64::R13)
}

fn saved_at(row: &UnwindTableRow<usize>, register: gimli::Register) -> Option<i32> {
    match row.register(register) {
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
        None | Some(RegisterRule::SameValue) => Some(0),
        _ => None,
    }
}
