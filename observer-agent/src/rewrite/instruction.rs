//! Splits bytecode into instructions, and writes one at a new place. Only jumps change on the way.

use alloc::vec::Vec;

use super::bytes::Reader;
use super::{Refusal, Result};

pub const ICONST_0: u8 = 3;
pub const SIPUSH: u8 = 17;
pub const ILOAD: u8 = 21;
pub const ISTORE: u8 = 54;
pub const POP: u8 = 87;
pub const IRETURN: u8 = 172;
pub const RETURN: u8 = 177;
pub const INVOKESPECIAL: u8 = 183;
pub const INVOKESTATIC: u8 = 184;
pub const NEW: u8 = 187;
pub const ATHROW: u8 = 191;
pub const WIDE: u8 = 196;
pub const IINC: u8 = 132;
const TABLESWITCH: u8 = 170;
const LOOKUPSWITCH: u8 = 171;

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub at: usize,
    pub end: usize,
    pub opcode: u8,
    /// Without a switch's padding.
    pub operands: &'a [u8],
}

/// After a switch's opcode, up to a multiple of four.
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
        0..=15 | 26..=53 | 59..=131 | 133..=152 | 172..=177 | 190 | 191 | 194 | 195 => 0,
        16 | 18 | 21..=25 | 54..=58 | 169 | 188 => 1,
        17 | 19 | 20 | IINC | 153..=168 | 178..=184 | 187 | 189 | 192 | 193 | 198 | 199 => 2,
        197 => 3,
        185 | 186 | 200 | 201 => 4,
        WIDE if ahead.u8()? == IINC => 5,
        WIDE => 3,
        TABLESWITCH => {
            let (_, low, high) = (ahead.i32()?, ahead.i32()?, ahead.i32()?);
            12 + 4 * (i64::from(high) - i64::from(low) + 1)
        }
        LOOKUPSWITCH => 8 + 8 * i64::from(ahead.i32().and_then(|_| ahead.i32())?),
        _ => return Err(Refusal::Malformed),
    };
    let operands = reader.take(usize::try_from(length).map_err(|_| Refusal::Malformed)?)?;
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
            (59 | 63 | 67 | 71 | 75, _) | (54..=58, [0]) | (WIDE, [54..=58, 0, 0])
        )
    }

    /// The constant that it names.
    pub fn index(&self) -> Result<u16> {
        Reader(self.operands).u16()
    }

    /// Writes it at the end of `code`. `moved` gives the new place of an old one.
    pub fn write(&self, code: &mut Vec<u8>, moved: impl Fn(usize) -> Result<usize>) -> Result<()> {
        let (here, mut operands) = (code.len(), Reader(self.operands));
        let jump = |distance: i32| {
            let target = self.at.checked_add_signed(distance as isize).ok_or(Refusal::Malformed)?;
            Ok(moved(target)? as i32 - here as i32)
        };
        code.push(self.opcode);
        match self.opcode {
            153..=168 | 198 | 199 => {
                let distance = i16::try_from(jump((operands.u16()? as i16).into())?);
                code.extend(distance.map_err(|_| Refusal::TooLarge)?.to_be_bytes());
            }
            200 | 201 => code.extend(jump(operands.i32()?)?.to_be_bytes()),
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
