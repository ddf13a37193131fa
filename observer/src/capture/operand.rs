//! Parses USDT operands, `SIZE@ASSEMBLY`, into the one form that the kernel evaluates.

use anyhow::{Context, Result, bail, ensure};
use observer_ebpf::spec::{FIRST_OPERAND_REGISTER, Operand, ZERO_REGISTER};

use crate::arch::{Arch, Register};

/// Splits a note's arguments. On arm64 an operand may hold a space: `8@[sp, 16]`.
pub fn split(arguments: &str) -> Vec<&str> {
    let mut inside = false;
    arguments
        .split(|c: char| {
            inside = matches!(c, '[' | '(') || inside && !matches!(c, ']' | ')');
            c == ' ' && !inside
        })
        .filter(|operand| !operand.is_empty())
        .collect()
}

/// `symbol` gives the distance from the probe's site to a symbol.
pub fn parse(arch: Arch, text: &str, symbol: &dyn Fn(&str) -> Option<i64>) -> Result<Operand> {
    // The oldest notes give no size.
    let (size, location) = text.split_once('@').unwrap_or(("8", text));
    let bytes: u8 = match size.trim_start_matches('-') {
        "1" => 1,
        "2" => 2,
        "4" => 4,
        "8" => 8,
        float if float.ends_with('f') => bail!("it is floating point"),
        _ => bail!("its size is not 1, 2, 4 or 8"),
    };
    let location = match arch {
        Arch::X86_64 => x86_64(location, symbol)?,
        Arch::Arm64 => arm64(location)?,
    };
    let (address, load_bytes, lowest_bit, bits) = match location {
        Location::Constant(displacement) => (Address { displacement, ..Address::ZERO }, 0, 0, bytes * 8),
        Location::Register(Register { word, lowest_bit, bits }) => {
            (Address { base: word, ..Address::ZERO }, 0, lowest_bit, bits.min(bytes * 8))
        }
        Location::Memory(address) => (address, bytes, 0, bytes * 8),
    };
    Ok(Operand {
        displacement: address.displacement,
        base: address.base,
        index: address.index,
        scale: address.scale,
        load_bytes,
        shift_left: 64 - bits - lowest_bit,
        shift_right: 64 - bits,
        signed: size.starts_with('-').into(),
        padding: 0,
    })
}

pub fn whole_register(word: u8) -> Operand {
    Operand { base: word, index: ZERO_REGISTER, ..bytemuck::Zeroable::zeroed() }
}

/// An earlier operand's value plus `offset`, and the integer at that address unless `load_bytes` is 0.
pub fn from_earlier(operand: usize, offset: i32, load_bytes: u8, signed: bool) -> Operand {
    let unused_bits = (64 - 8 * load_bytes) % 64;
    Operand {
        displacement: offset.into(),
        base: FIRST_OPERAND_REGISTER + operand as u8,
        index: ZERO_REGISTER,
        scale: 0,
        load_bytes,
        shift_left: unused_bits,
        shift_right: unused_bits,
        signed: signed.into(),
        padding: 0,
    }
}

enum Location {
    Constant(i64),
    Register(Register),
    Memory(Address),
}

struct Address {
    base: u8,
    index: u8,
    scale: u8,
    displacement: i64,
}

impl Address {
    const ZERO: Self = Self { base: ZERO_REGISTER, index: ZERO_REGISTER, scale: 0, displacement: 0 };
}

fn number(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok()?,
        None => digits.parse().ok()?,
    } as i64;
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

fn register(arch: Arch, name: &str) -> Result<Register> {
    arch.register(name.strip_prefix('%').unwrap_or(name))
        .with_context(|| format!("a uprobe cannot read {name}"))
}

fn address_register(arch: Arch, name: &str) -> Result<u8> {
    if name.is_empty() {
        return Ok(ZERO_REGISTER);
    }
    let register = register(arch, name)?;
    ensure!(register.bits == 64, "its address is not 64 bits wide");
    Ok(register.word)
}

/// `$5`, `%rax`, `-8(%rbp)`, `8(%rax,%rbx,4)`, `(,%rbx,8)` or `4+symbol(%rip)`.
fn x86_64(text: &str, symbol: &dyn Fn(&str) -> Option<i64>) -> Result<Location> {
    if let Some(constant) = text.strip_prefix('$') {
        return number(constant).map(Location::Constant).context("its constant is not a number");
    }
    ensure!(!text.contains(':'), "it is relative to a segment");
    if text.starts_with('%') {
        return register(Arch::X86_64, text).map(Location::Register);
    }
    let (displacement, registers) =
        text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    let mut parts = registers.split(',').map(str::trim);
    let mut next_register = || address_register(Arch::X86_64, parts.next().unwrap_or_default());
    let (base, index) = (next_register()?, next_register()?);
    let scale = ["1", "2", "4", "8"].iter().position(|scale| *scale == parts.clone().next().unwrap_or("1"));
    let scale = scale.context("its scale is not 1, 2, 4 or 8")? as u8;

    let (mut sum, mut symbols) = (0i64, 0);
    for term in displacement.replace('-', "+-").split('+').filter(|term| !term.is_empty()) {
        sum = sum.wrapping_add(match number(term) {
            Some(number) => number,
            None => {
                symbols += 1;
                symbol(term).with_context(|| format!("the library has no symbol {term}"))?
            }
        });
    }
    // At a uprobe rip is the site, and no other register says where the library is loaded.
    ensure!(
        !text.is_empty() && symbols == i32::from(base == crate::arch::x86_64::RIP),
        "its address is not one that can be found"
    );
    Ok(Location::Memory(Address { base, index, scale, displacement: sum }))
}

/// `5`, `x0`, `[sp]`, `[x29, -16]` or `[x0, x1, lsl 3]`.
fn arm64(text: &str) -> Result<Location> {
    let constant = |text: &str| number(text.trim().trim_start_matches('#'));
    let Some(inner) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) else {
        return constant(text).map_or_else(
            || register(Arch::Arm64, text).map(Location::Register),
            |n| Ok(Location::Constant(n)),
        );
    };
    let parts: Vec<_> = inner.split(',').map(str::trim).collect();
    let mut address = Address { base: register(Arch::Arm64, parts[0])?.word, ..Address::ZERO };
    match parts[1..] {
        [] => {}
        [offset] => match constant(offset) {
            Some(displacement) => address.displacement = displacement,
            None => address.index = address_register(Arch::Arm64, offset)?,
        },
        [index, shift] => {
            address.index = address_register(Arch::Arm64, index)?;
            let scale = shift.strip_prefix("lsl").and_then(constant).filter(|scale| (0..4).contains(scale));
            address.scale = scale.context("its index is not shifted left by 0 to 3")? as u8;
        }
        _ => bail!("its address has too many parts"),
    }
    Ok(Location::Memory(address))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn symbol(name: &str) -> Option<i64> {
        (name == "counter").then_some(0x500)
    }

    /// Evaluates with the given registers, in a memory where each word holds its own address.
    fn value(arch: Arch, text: &str, registers: &[(&str, u64)]) -> i64 {
        let operand = parse(arch, text, &symbol).unwrap();
        let register =
            |word| registers.iter().find(|r| arch.register(r.0).unwrap().word == word).map_or(0, |r| r.1);
        let sum = (register(operand.base) + (register(operand.index) << operand.scale))
            .wrapping_add_signed(operand.displacement);
        assert_eq!(operand.load_bytes != 0, text.contains(['(', '[']), "{text}");
        let top = sum << operand.shift_left;
        if operand.signed == 1 {
            top as i64 >> operand.shift_right
        } else {
            (top >> operand.shift_right) as i64
        }
    }

    #[test]
    fn x86_64_forms() {
        let registers = [("rax", 0x1122_3344_ffee_dd80), ("rbp", 0x1000), ("r15", 3), ("rip", 0x7000)];
        for (text, expected) in [
            ("8@%rax", 0x1122_3344_ffee_dd80),
            ("%rax", 0x1122_3344_ffee_dd80),
            ("4@%eax", 0xffee_dd80),
            ("-4@%eax", -0x11_2280),
            ("-4@%rax", -0x11_2280),
            ("2@%ax", 0xdd80),
            ("-1@%al", -128),
            ("1@%ah", 0xdd),
            ("1@%r15b", 3),
            ("-4@$-1", -1),
            ("4@$-1", 0xffff_ffff),
            ("8@$0x10", 16),
            ("8@(%rbp)", 0x1000),
            ("-8@-56(%rbp)", 0x1000 - 56),
            ("1@37(%rbp)", 37),
            ("8@8(%rbp,%r15,4)", 0x1014),
            ("8@(%rbp,%r15)", 0x1003),
            ("8@16(,%r15,8)", 40),
            ("8@counter(%rip)", 0x7500),
            ("8@4+counter(%rip)", 0x7504),
            ("8@counter-4(%rip)", 0x74fc),
        ] {
            assert_eq!(value(Arch::X86_64, text, &registers), expected, "{text}");
        }
    }

    #[test]
    fn arm64_forms() {
        let registers = [("x0", 0x1_ffff_fffe), ("x1", 2), ("sp", 0x1000)];
        let operands =
            split("-4@x0 8@w0 -4@-3 8@xzr 8@[sp] 8@[sp, 16] 8@[sp, #-8] 8@[sp, x1] 8@[sp, x1, lsl 3]");
        let values: Vec<_> = operands.iter().map(|text| value(Arch::Arm64, text, &registers)).collect();
        assert_eq!(values, [-2, 0xffff_fffe, -3, 0, 0x1000, 0x1010, 0xff8, 0x1002, 0x1010]);
    }

    #[test]
    fn unreadable_operands_say_why() {
        for (text, reason) in [
            ("8@%xmm0", "a uprobe cannot read %xmm0"),
            ("8f@%rax", "it is floating point"),
            ("16@%rax", "its size is not 1, 2, 4 or 8"),
            ("8@%fs:40", "it is relative to a segment"),
            ("8@missing(%rip)", "the library has no symbol missing"),
            ("8@counter(%rax)", "its address is not one that can be found"),
        ] {
            assert_eq!(parse(Arch::X86_64, text, &symbol).unwrap_err().to_string(), reason);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 4096, failure_persistence: None, ..Config::default() })]

        #[test]
        fn whatever_parses_is_within_the_kernels_ranges(text in r"-?[1248f]?@?[-+$%(),\[\] #0-9a-dhilprsxwé]{0,12}") {
            for operand in [Arch::X86_64, Arch::Arm64].map(|arch| parse(arch, &text, &symbol)).into_iter().flatten() {
                prop_assert!(operand.shift_left <= operand.shift_right && operand.shift_right < 64 && operand.scale < 4);
            }
        }
    }
}
