//! A sample before it is unwound.

use crate::arch::x86_64::{InterpreterRegisters, PtRegs, unwinding_registers};

/// A thread's registers and stack at one moment. An unknown register is 0.
#[derive(Clone, Copy, Default)]
pub struct RawSample<'a> {
    pub time_ns: u64,
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub interpreter: InterpreterRegisters,
    /// The thread's `JavaFrameAnchor`: the stack pointer, pc and frame pointer of its last Java frame.
    pub anchor: [u64; 3],
    /// The address of the first byte of `stack`.
    pub stack_start: u64,
    pub stack: &'a [u8],
    /// The stack goes on beyond the copy.
    pub is_cut: bool,
}

impl RawSample<'_> {
    /// The result has only the registers, and no stack yet.
    pub fn of_registers(registers: &PtRegs) -> Self {
        let ([pc, sp, fp], interpreter) = unwinding_registers(registers);
        Self { pc, sp, fp, interpreter, ..Self::default() }
    }
}
