//! Splits bytecode into instructions, and writes an instruction at a new offset. Only jumps change when they move.

use alloc::vec::Vec;

use super::bytes::Reader;
use super::opcode::*;
use super::{Result, SkipReason};

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub at: usize,
    pub end: usize,
    pub opcode: u8,
    /// The operands do not include a switch's padding.
    pub operands: &'a [u8],
}

/// A switch's operands start at a multiple of four.
fn padding(at: usize) -> usize {
    3 - at % 4
}

pub fn instruction_at(code: &[u8], at: usize) -> Result<Instruction<'_>> {
    let mut reader = Reader(code.get(at..).unwrap_or_default());
    let opcode = reader.u8()?;
    if matches!(opcode, TABLESWITCH | LOOKUPSWITCH) {
        reader.take(padding(at))?;
    }
    let mut ahead = reader.clone();
    let length = match opcode {
        NOP..=DCONST_1 | ILOAD_0..=SALOAD | ISTORE_0..=LXOR | I2L..=DCMPG | IRETURN..=RETURN => 0,
        ARRAYLENGTH | ATHROW | MONITORENTER | MONITOREXIT => 0,
        BIPUSH | LDC | ILOAD..=ALOAD | ISTORE..=ASTORE | RET | NEWARRAY => 1,
        SIPUSH | LDC_W | LDC2_W | IINC | IFEQ..=JSR | GETSTATIC..=INVOKESTATIC => 2,
        NEW | ANEWARRAY | CHECKCAST | INSTANCEOF | IFNULL | IFNONNULL => 2,
        MULTIANEWARRAY => 3,
        INVOKEINTERFACE | INVOKEDYNAMIC | GOTO_W | JSR_W => 4,
        WIDE if ahead.u8()? == IINC => 5,
        WIDE => 3,
        TABLESWITCH => {
            let (_, low, high) = (ahead.i32()?, ahead.i32()?, ahead.i32()?);
            12 + 4 * (i64::from(high) - i64::from(low) + 1)
        }
        LOOKUPSWITCH => 8 + 8 * i64::from(ahead.i32().and_then(|_| ahead.i32())?),
        _ => return Err(SkipReason::Malformed),
    };
    let operands = reader.take(usize::try_from(length).map_err(|_| SkipReason::Malformed)?)?;
    Ok(Instruction { at, opcode, operands, end: code.len() - reader.0.len() })
}

pub fn split(code: &[u8]) -> Result<Vec<Instruction<'_>>> {
    let (mut at, mut instructions) = (0, Vec::new());
    while at < code.len() {
        let instruction = instruction_at(code, at)?;
        at = instruction.end;
        instructions.push(instruction);
    }
    Ok(instructions)
}

impl Instruction<'_> {
    pub fn is_return(&self) -> bool {
        (IRETURN..=RETURN).contains(&self.opcode)
    }

    pub fn overwrites_this(&self) -> bool {
        matches!(
            (self.opcode, self.operands),
            (ISTORE_0 | LSTORE_0 | FSTORE_0 | DSTORE_0 | ASTORE_0, _)
                | (ISTORE..=ASTORE, [0])
                | (WIDE, [ISTORE..=ASTORE, 0, 0])
        )
    }

    /// Returns the constant pool index in the operands.
    pub fn index(&self) -> Result<u16> {
        Reader(self.operands).u16()
    }

    /// Appends the instruction to `code`. `relocate` maps an old offset to its new one.
    pub fn write(&self, code: &mut Vec<u8>, relocate: impl Fn(usize) -> Result<usize>) -> Result<()> {
        let (here, mut operands) = (code.len(), Reader(self.operands));
        let jump = |distance: i32| {
            let target = self.at.checked_add_signed(distance as isize).ok_or(SkipReason::Malformed)?;
            Ok(relocate(target)? as i32 - here as i32)
        };
        code.push(self.opcode);
        match self.opcode {
            IFEQ..=JSR | IFNULL | IFNONNULL => {
                let distance = i16::try_from(jump((operands.u16()? as i16).into())?);
                code.extend(distance.map_err(|_| SkipReason::TooLarge)?.to_be_bytes());
            }
            GOTO_W | JSR_W => code.extend(jump(operands.i32()?)?.to_be_bytes()),
            TABLESWITCH | LOOKUPSWITCH => {
                code.resize(code.len() + padding(here), 0);
                for position in 0..self.operands.len() / 4 {
                    let is_jump =
                        position == 0 || position >= 3 && (self.opcode == TABLESWITCH || position % 2 == 1);
                    let value = operands.i32()?;
                    code.extend(if is_jump { jump(value)? } else { value }.to_be_bytes());
                }
            }
            _ => code.extend_from_slice(self.operands),
        }
        Ok(())
    }
}
