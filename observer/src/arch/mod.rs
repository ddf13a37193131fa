//! Everything that differs between processors: registers, calling conventions, instructions and frame layouts.
//!
//! Every part compiles on every host, so each is tested on all of them. Marks work on both processors. Stacks, the
//! profiler, system calls and function returns use [`x86_64`] directly, and check [`x86_64::IS_HOST`] first.

mod arm64;
pub mod x86_64;

use observer_ebpf::spec::{ARM64_REGISTERS, Abi, X86_64_REGISTERS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

/// Some bits of a word of `pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register {
    pub word: u8,
    pub lowest_bit: u8,
    pub bits: u8,
}

impl Arch {
    pub const HOST: Self = if x86_64::IS_HOST { Self::X86_64 } else { Self::Arm64 };

    pub fn register(self, name: &str) -> Option<Register> {
        let (word, lowest_bit, bits) = match self {
            Self::X86_64 => x86_64::register(name)?,
            Self::Arm64 => arm64::register(name)?,
        };
        Some(Register { word, lowest_bit, bits })
    }

    /// A function's arguments at its first instruction, as a USDT note would give them.
    pub fn function_arguments(self) -> &'static str {
        match self {
            Self::X86_64 => x86_64::FUNCTION_ARGUMENTS,
            Self::Arm64 => arm64::FUNCTION_ARGUMENTS,
        }
    }

    /// Whether the code begins with a no-op instruction, as it does at a USDT mark.
    pub fn starts_with_no_op(self, code: &[u8]) -> bool {
        match self {
            Self::X86_64 => x86_64::NO_OPS.iter().any(|no_op| code.starts_with(no_op)),
            Self::Arm64 => code.starts_with(&arm64::NO_OP),
        }
    }

    /// Splits a reference of generational ZGC into its colour bits, and the shift that leaves its address.
    pub fn zgc_colour_and_shift(self, reference: u64) -> (u64, u32) {
        match self {
            Self::X86_64 => x86_64::zgc_colour_and_shift(reference),
            Self::Arm64 => arm64::zgc_colour_and_shift(reference),
        }
    }

    pub fn abi(self) -> Abi {
        let (registers, stack_pointer, syscall_arguments) = match self {
            Self::X86_64 => (X86_64_REGISTERS, "rsp", x86_64::SYSCALL_REGISTERS),
            Self::Arm64 => (ARM64_REGISTERS, "sp", arm64::SYSCALL_REGISTERS),
        };
        let word = |name| self.register(name).map_or(0, |register| register.word.into());
        Abi {
            registers,
            stack_pointer: word(stack_pointer),
            syscall_arguments: syscall_arguments.map(word),
            mmap_syscall: libc::SYS_mmap as u32,
            close_syscall: libc::SYS_close as u32,
        }
    }
}
