//! Finds calls, jumps and a few other instructions in machine code.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

pub const MAX_INSTRUCTION_BYTES: u64 = 16;
/// [`call_before`] needs this many bytes.
pub const MAX_CALL_BYTES: u64 = 8;
/// The lengths that a call can have, the commonest first.
const CALL_LENGTHS: [usize; 6] = [5, 2, 3, 6, 7, 4];
/// The one byte of `leave`, which takes down a frame.
pub const LEAVE: u8 = 0xc9;
/// `push rbp; mov rbp, rsp`, in both encodings of the move.
const ENTER: [[u8; 4]; 2] = [[0x55, 0x48, 0x8b, 0xec], [0x55, 0x48, 0x89, 0xe5]];

/// Where execution goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Return,
    Jump(u64),
    ConditionalJump(u64),
    IndirectJump,
    /// The instruction is a call, or no branch at all.
    Other,
    /// The bytes are not an instruction.
    Invalid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Direct(u64),
    Indirect,
}

pub(super) fn decoder(code: &[u8], start: u64) -> Decoder<'_> {
    Decoder::with_ip(u64::BITS, code, start, DecoderOptions::NONE)
}

/// Each instruction's address and flow.
pub fn control_flow(code: &[u8], start: u64) -> impl Iterator<Item = (u64, Flow)> {
    decoder(code, start).into_iter().map(|instruction| {
        let flow = match instruction.flow_control() {
            _ if instruction.is_invalid() => Flow::Invalid,
            FlowControl::Return => Flow::Return,
            FlowControl::UnconditionalBranch => Flow::Jump(instruction.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::ConditionalJump(instruction.near_branch_target()),
            FlowControl::IndirectBranch => Flow::IndirectJump,
            _ => Flow::Other,
        };
        (instruction.ip(), flow)
    })
}

/// The call with which `bytes` end, if they end with one. `pc` is the address after them.
pub fn call_before(bytes: &[u8], pc: u64) -> Option<Call> {
    CALL_LENGTHS.into_iter().find_map(|length| {
        let code = bytes.get(bytes.len().checked_sub(length)?..)?;
        let instruction = decoder(code, pc.wrapping_sub(length as u64)).decode();
        if instruction.mnemonic() != Mnemonic::Call || instruction.len() != length {
            return None;
        }
        Some(if instruction.is_call_near() {
            Call::Direct(instruction.near_branch_target())
        } else {
            Call::Indirect
        })
    })
}

/// Each direct call's offset and target.
pub fn direct_calls(code: &[u8], start: u64) -> impl Iterator<Item = (u32, u64)> {
    let direct = decoder(code, start).into_iter().filter(Instruction::is_call_near);
    direct.map(move |call| (call.ip().wrapping_sub(start) as u32, call.near_branch_target()))
}

/// The offset of the instruction that first points the frame pointer at a new frame.
pub fn frame_pointer_setup(code: &[u8]) -> Option<u64> {
    let push = code.windows(ENTER[0].len()).position(|bytes| ENTER.iter().any(|enter| enter == bytes))?;
    Some(push as u64 + 1)
}

/// The address that the first `lea distance(%rip)` in the code computes.
pub fn first_address_taken(code: &[u8], start: u64) -> Option<u64> {
    const LENGTH: usize = 7;
    const LEA: u8 = 0x8d;
    const REX_W: u8 = 0x48;
    const REX_WR: u8 = 0x4c;
    /// The bits of the ModR/M byte that choose the addressing mode, and their value for `%rip`.
    const MODE: [u8; 2] = [0xc7, 0x05];
    code.windows(LENGTH).enumerate().find_map(|(at, instruction)| {
        let [REX_W | REX_WR, LEA, modrm, distance @ ..] = instruction else { return None };
        let distance = i32::from_le_bytes(distance.try_into().ok()?);
        let next = start.wrapping_add((at + LENGTH) as u64);
        (modrm & MODE[0] == MODE[1]).then(|| next.wrapping_add_signed(distance.into()))
    })
}
