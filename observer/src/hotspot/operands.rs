//! The operands by which a probe finds its way through the VM's structures.

use anyhow::Result;
use observer_ebpf::spec::{ARM64_REGISTERS, Operand, ZERO_REGISTER};

use super::Vm;
use super::heap::ClassWord;

/// A register plus a displacement, and the integer there unless `load_bytes` is 0.
pub fn value(base: u8, displacement: u64, load_bytes: u8) -> Operand {
    Operand {
        displacement: displacement as i64,
        base,
        index: ZERO_REGISTER,
        load_bytes,
        ..bytemuck::Zeroable::zeroed()
    }
}

/// Values that a site computes first, each into a register of its own.
#[derive(Default)]
pub struct Temporaries(pub Vec<Operand>);

impl Temporaries {
    pub fn push(&mut self, operand: Operand) -> u8 {
        self.0.push(operand);
        ARM64_REGISTERS as u8 + self.0.len() as u8 - 1
    }

    /// The class of the object in a register, as its distance from `word.base`.
    pub fn class_of(&mut self, object: u8, word: &ClassWord) -> u8 {
        let narrow = self
            .push(Operand { shift_right: word.unused_low_bits, ..value(object, word.offset, word.bytes) });
        self.push(Operand { shift_left: word.shift, ..value(narrow, 0, 0) })
    }

    /// The address and length of the name of the class at `class + base`.
    pub fn class_name(&mut self, vm: &Vm, class: u8, base: u64) -> Result<[Operand; 2]> {
        let symbol = self.push(value(class, base.wrapping_add(vm.offset(&["Klass::_name"])?), 8));
        Ok([
            value(symbol, vm.offset(&["Symbol::_body"])?, 0),
            value(symbol, vm.offset(&["Symbol::_length"])?, 2),
        ])
    }
}
