//! Finds the return address of code that has no call frame information, by simulating its effect on the stack
//! pointer and the frame pointer up to a return or a tail call.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::decode::decoder;
use super::frame::{SAVED_FRAME_POINTER_AT, UnwindRule};

const PROLOGUE_STEPS: usize = 64;

pub struct Simulation<'a> {
    /// The bytes at `start`, which need not be all of `function`.
    pub code: &'a [u8],
    pub start: u64,
    /// A jump out of this range is a tail call.
    pub function: Range<u64>,
    /// An address at which the frame is known to be complete, and the frame's size.
    pub complete_at: Option<(u64, u32)>,
    /// In a stub, a jump through a register is a tail call too. In a compiled method, it would be a switch.
    pub is_stub: bool,
    pub max_steps: usize,
}

/// A symbolic value, in terms of the registers at the start of the simulation.
#[derive(Clone, Copy, PartialEq)]
enum Value {
    Stack(i32),
    /// `Frame(0)` is the frame pointer itself.
    Frame(i32),
    /// Loaded from a slot that the simulation has not written: whether the slot is relative to the frame pointer, and its offset.
    Loaded(bool, i32),
    Unknown,
}

impl Value {
    fn plus(self, bytes: i32) -> Self {
        match self {
            Self::Stack(offset) => Self::Stack(offset.wrapping_add(bytes)),
            Self::Frame(offset) => Self::Frame(offset.wrapping_add(bytes)),
            _ => Self::Unknown,
        }
    }

    fn place(self) -> Option<(bool, i32)> {
        match self {
            Self::Stack(offset) => Some((false, offset)),
            Self::Frame(offset) => Some((true, offset)),
            _ => None,
        }
    }
}

#[derive(Clone)]
struct State {
    pc: u64,
    sp: Value,
    fp: Value,
    /// Each slot that the frame pointer was stored in, and the value stored.
    stored: Vec<(Value, Value)>,
}

impl State {
    fn load(&self, place: Value) -> Value {
        let stored = self.stored.iter().rev().find(|(known, _)| *known == place).map(|(_, value)| *value);
        stored
            .or(place.place().map(|(from_fp, offset)| Value::Loaded(from_fp, offset)))
            .unwrap_or(Value::Unknown)
    }

    fn register(&self, register: Register) -> Value {
        match register {
            Register::RSP => self.sp,
            Register::RBP => self.fp,
            _ => Value::Unknown,
        }
    }

    fn step(&mut self, instruction: &Instruction) {
        let base = self.register(instruction.memory_base()).plus(instruction.memory_displacement32() as i32);
        let address = if instruction.memory_index() == Register::None { base } else { Value::Unknown };
        let is_register =
            |operand| instruction.op_count() > operand && instruction.op_kind(operand) == OpKind::Register;
        let target = if is_register(0) { instruction.op0_register().full_register() } else { Register::None };
        let immediate = instruction.try_immediate(1).ok().map(|value| value as i32);
        let result = match instruction.mnemonic() {
            Mnemonic::Call | Mnemonic::Cmp | Mnemonic::Test => return,
            Mnemonic::Leave => return (self.sp, self.fp) = (self.fp.plus(8), self.load(self.fp)),
            Mnemonic::Pop if target == Register::RBP => {
                return (self.sp, self.fp) = (self.sp.plus(8), self.load(self.sp));
            }
            _ if instruction.is_stack_instruction() => {
                self.sp = self.sp.plus(instruction.stack_pointer_increment());
                return self.stored.extend((target == Register::RBP).then_some((self.sp, self.fp)));
            }
            Mnemonic::Mov
                if !is_register(0) && is_register(1) && instruction.op1_register() == Register::RBP =>
            {
                return self.stored.push((address, self.fp));
            }
            Mnemonic::Mov if is_register(1) => self.register(instruction.op1_register()),
            Mnemonic::Mov if instruction.op1_kind() == OpKind::Memory => self.load(address),
            Mnemonic::Lea => address,
            Mnemonic::Add => immediate.map_or(Value::Unknown, |bytes| self.register(target).plus(bytes)),
            Mnemonic::Sub => {
                immediate.map_or(Value::Unknown, |bytes| self.register(target).plus(bytes.wrapping_neg()))
            }
            _ => Value::Unknown,
        };
        match target {
            Register::RSP => self.sp = result,
            Register::RBP => self.fp = result,
            _ => {}
        }
    }

    /// The rule at the start of the simulation, given that the return address is now on top of the stack.
    fn rule(&self) -> Option<UnwindRule> {
        let (from_frame_pointer, size) = self.sp.plus(8).place()?;
        let frame_pointer_at = match self.fp {
            Value::Loaded(from_fp, offset) if from_fp == from_frame_pointer => offset.wrapping_sub(size),
            Value::Frame(0) => 0,
            _ => SAVED_FRAME_POINTER_AT,
        };
        (size > 0).then_some(UnwindRule { size, from_frame_pointer, frame_pointer_at })
    }
}

/// Guesses a rule from the prologue of a function that keeps a frame pointer, for when that register is not known.
/// `code` runs from the function's start up to the pc. The rule is wrong if the function has since grown the frame, as `alloca` does.
pub fn rule_from_prologue(code: &[u8]) -> Option<UnwindRule> {
    let mut state = State { pc: 0, sp: Value::Stack(0), fp: Value::Frame(0), stored: Vec::new() };
    for instruction in decoder(code, 0).into_iter().take(PROLOGUE_STEPS) {
        // A test for a quick way out may come before the prologue.
        match instruction.flow_control() {
            FlowControl::Next if !matches!(instruction.mnemonic(), Mnemonic::Leave | Mnemonic::Pop) => {
                let before = state.sp;
                state.step(&instruction);
                // The epilogue of a quick way out may come before the code that holds the pc.
                if matches!((before, state.sp), (Value::Stack(old), Value::Stack(new)) if new > old) {
                    state.sp = before;
                    break;
                }
            }
            FlowControl::ConditionalBranch => {}
            _ => break,
        }
    }
    let (Value::Stack(offset), Value::Stack(-8)) = (state.sp, state.fp) else { return None };
    Some(UnwindRule::fixed_size(8i32.wrapping_sub(offset)))
}

impl Simulation<'_> {
    pub fn rule_from(&self, pc: u64) -> Option<UnwindRule> {
        let mut pending = vec![State { pc, sp: Value::Stack(0), fp: Value::Frame(0), stored: Vec::new() }];
        let mut seen = FxHashSet::default();
        while let Some(mut state) = pending.pop() {
            while seen.len() < self.max_steps && seen.insert(state.pc) {
                if let Some((_, size)) = self.complete_at.filter(|(at, _)| *at == state.pc) {
                    state.sp = state.sp.plus(size as i32 - 8);
                    state.fp = state.load(state.sp.plus(-8));
                    return state.rule();
                }
                let code =
                    state.pc.checked_sub(self.start).and_then(|offset| self.code.get(offset as usize..));
                let instruction = decoder(code.unwrap_or_default(), state.pc).decode();
                let target = instruction.near_branch_target();
                state.pc = instruction.next_ip();
                let leaves = match instruction.flow_control() {
                    FlowControl::Exception | FlowControl::Interrupt => break,
                    _ if instruction.mnemonic() == Mnemonic::Hlt => break,
                    FlowControl::Return => true,
                    FlowControl::IndirectBranch if self.is_stub => true,
                    FlowControl::IndirectBranch => break,
                    FlowControl::UnconditionalBranch => {
                        state.pc = target;
                        !self.function.contains(&target)
                    }
                    FlowControl::ConditionalBranch => {
                        pending.extend(
                            (self.is_stub && self.function.contains(&target))
                                .then(|| State { pc: target, ..state.clone() }),
                        );
                        false
                    }
                    _ => {
                        state.step(&instruction);
                        false
                    }
                };
                match leaves.then(|| state.rule()) {
                    Some(None) => break,
                    Some(rule) => return rule,
                    None => {}
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The size, whether it is from the frame pointer, and where that is saved.
    fn rule(code: &[u8], pc: u64, complete_at: Option<(u64, u32)>) -> Option<(i32, bool, i32)> {
        let path = Simulation {
            code,
            start: 0,
            function: 0..code.len() as u64,
            complete_at,
            is_stub: complete_at.is_none(),
            max_steps: 50,
        };
        path.rule_from(pc).map(|rule| (rule.size, rule.from_frame_pointer, rule.frame_pointer_at))
    }

    #[test]
    fn each_instruction_of_a_stub_has_its_own_rule() {
        // push rbp; mov rbp, rsp; push rbx; a loop of one jne; pop rbx; leave; ret
        let code = [0x55, 0x48, 0x8b, 0xec, 0x53, 0x75, 0xfe, 0x5b, 0xc9, 0xc3];
        let rules = [0, 1, 5, 9].map(|pc| rule(&code, pc, None).unwrap());
        assert_eq!(rules, [(8, false, 0), (16, false, -16), (16, true, -16), (8, false, 0)]);
    }

    #[test]
    fn a_prologue_is_followed_to_where_the_frame_is_complete() {
        // sub rsp, 0x18; mov [rsp + 0x10], rbp
        let code = [0x48, 0x83, 0xec, 0x18, 0x48, 0x89, 0x6c, 0x24, 0x10];
        assert_eq!([0, 4].map(|pc| rule(&code, pc, Some((9, 32))).unwrap()), [(8, false, 0), (32, false, 0)]);
    }

    #[test]
    fn an_early_epilogue_does_not_shrink_the_prologues_frame() {
        // push rbp; mov rbp, rsp; sub rsp, 0x20; jne +6; add rsp, 0x20; pop rbp; ret
        let code =
            [0x55, 0x48, 0x8b, 0xec, 0x48, 0x83, 0xec, 0x20, 0x75, 0x06, 0x48, 0x83, 0xc4, 0x20, 0x5d, 0xc3];
        assert_eq!(rule_from_prologue(&code), Some(UnwindRule::fixed_size(0x30)));
    }

    #[test]
    fn code_that_loses_the_stack_pointer_has_none() {
        // mov rsp, r12; ret
        assert_eq!(rule(&[0x4c, 0x89, 0xe4, 0xc3], 0, None), None);
    }
}
