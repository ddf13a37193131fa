//! What differs between processors: where registers sit in `pt_regs`, and how calls pass arguments.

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

/// In `pt_regs` order. Each row has the 64, 32, 16 and 8-bit names, then that of bits 8 to 15.
const X86_64_NAMES: [&str; X86_64_REGISTERS as usize] = [
    "r15 r15d r15w r15b",
    "r14 r14d r14w r14b",
    "r13 r13d r13w r13b",
    "r12 r12d r12w r12b",
    "rbp ebp bp bpl",
    "rbx ebx bx bl bh",
    "r11 r11d r11w r11b",
    "r10 r10d r10w r10b",
    "r9 r9d r9w r9b",
    "r8 r8d r8w r8b",
    "rax eax ax al ah",
    "rcx ecx cx cl ch",
    "rdx edx dx dl dh",
    "rsi esi si sil",
    "rdi edi di dil",
    "",
    "rip",
    "",
    "",
    "rsp esp sp spl",
];
pub const X86_64_RIP: u8 = 16;
const ARM64_SP: u8 = 31;

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    pub fn register(self, name: &str) -> Option<Register> {
        match self {
            Self::X86_64 => (0..).zip(X86_64_NAMES).find_map(|(word, names)| {
                let column = names.split_whitespace().position(|known| known == name)?;
                let (lowest_bit, bits) = [(0, 64), (0, 32), (0, 16), (0, 8), (8, 8)][column];
                Some(Register { word, lowest_bit, bits })
            }),
            Self::Arm64 => {
                let general = |number: &str| number.parse().ok().filter(|number| *number < ARM64_SP);
                let (word, bits) = match name.split_at_checked(1)? {
                    ("s", "p") => (ARM64_SP, 64),
                    ("x", "zr") | ("w", "zr") => (observer_ebpf::spec::ZERO_REGISTER, 64),
                    ("x", number) => (general(number)?, 64),
                    ("w", number) => (general(number)?, 32),
                    _ => return None,
                };
                Some(Register { word, lowest_bit: 0, bits })
            }
        }
    }

    /// A function's arguments at its first instruction, as a USDT note would give them.
    pub fn function_arguments(self) -> &'static str {
        match self {
            Self::X86_64 => "8@%rdi 8@%rsi 8@%rdx 8@%rcx 8@%r8 8@%r9",
            Self::Arm64 => "8@x0 8@x1 8@x2 8@x3 8@x4 8@x5",
        }
    }

    pub fn abi(self) -> Abi {
        let (registers, stack_pointer, syscall_arguments) = match self {
            Self::X86_64 => (X86_64_REGISTERS, "rsp", ["rdi", "rsi", "rdx", "r10", "r8", "r9"]),
            Self::Arm64 => (ARM64_REGISTERS, "sp", ["x0", "x1", "x2", "x3", "x4", "x5"]),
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
