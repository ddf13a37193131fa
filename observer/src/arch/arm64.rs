//! The registers and calling convention of arm64.

use observer_ebpf::spec::ZERO_REGISTER;

/// The stack pointer's word in `pt_regs`, which follows x0 to x30.
const SP: u8 = 31;
pub const FUNCTION_ARGUMENTS: &str = "8@x0 8@x1 8@x2 8@x3 8@x4 8@x5";
pub const SYSCALL_REGISTERS: [&str; 6] = ["x0", "x1", "x2", "x3", "x4", "x5"];
pub const NO_OP: [u8; 4] = [0x1f, 0x20, 0x03, 0xd5];

/// A register's word in `pt_regs`, its lowest bit and its width.
pub fn register(name: &str) -> Option<(u8, u8, u8)> {
    let general = |number: &str| number.parse().ok().filter(|number| *number < SP);
    Some(match name.split_at_checked(1)? {
        ("s", "p") => (SP, 0, 64),
        ("x", "zr") | ("w", "zr") => (ZERO_REGISTER, 0, 64),
        ("x", number) => (general(number)?, 0, 64),
        ("w", number) => (general(number)?, 0, 32),
        _ => return None,
    })
}

/// The remap bits are stored inverted, and the address always starts at bit 16.
pub fn zgc_colour_and_shift(reference: u64) -> (u64, u32) {
    (!reference, 16)
}
