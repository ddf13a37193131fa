//! Splits a method descriptor into its types.

use alloc::vec::Vec;

use super::{Result, SkipReason};

pub struct Descriptor<'a> {
    /// The descriptor of each parameter.
    pub parameters: Vec<&'a [u8]>,
    /// This is `None` for `void`.
    pub result: Option<&'a [u8]>,
}

/// The type of a value. The variants are in the order of the JVM's typed opcodes.
#[derive(Clone, Copy)]
pub enum ValueType<'a> {
    Int,
    Long,
    Float,
    Double,
    /// Holds the name that a class constant for the type would have.
    Reference(&'a [u8]),
}

impl<'a> ValueType<'a> {
    pub fn of(descriptor: &'a [u8]) -> Self {
        match descriptor {
            b"J" => Self::Long,
            b"F" => Self::Float,
            b"D" => Self::Double,
            [b'L', class @ .., b';'] => Self::Reference(class),
            [b'[', ..] => Self::Reference(descriptor),
            _ => Self::Int,
        }
    }

    /// The number of local variables that a value takes.
    pub fn slots(self) -> u16 {
        if matches!(self, Self::Long | Self::Double) { 2 } else { 1 }
    }

    /// Converts an opcode for ints, such as `iload`, to the one for this type.
    pub fn opcode(self, for_int: u8) -> u8 {
        for_int
            + match self {
                Self::Int => 0,
                Self::Long => 1,
                Self::Float => 2,
                Self::Double => 3,
                Self::Reference(_) => 4,
            }
    }
}

pub fn parse(descriptor: &[u8]) -> Result<Descriptor<'_>> {
    let mut rest = descriptor.strip_prefix(b"(").ok_or(SkipReason::Malformed)?;
    let mut parameters = Vec::new();
    loop {
        if let Some(result) = rest.strip_prefix(b")") {
            return Ok(Descriptor { parameters, result: Some(result).filter(|result| *result != b"V") });
        }
        let last = match rest.iter().position(|byte| *byte != b'[') {
            Some(kind) if rest.get(kind) == Some(&b'L') => rest.iter().position(|byte| *byte == b';'),
            kind => kind,
        };
        parameters.push(last.and_then(|last| rest.split_off(..=last)).ok_or(SkipReason::Malformed)?);
    }
}

/// Spells a primitive type, or `void`, as Java does.
pub fn primitive_name(descriptor: &[u8]) -> Option<&'static str> {
    const NAMES: [&str; 9] = ["boolean", "byte", "char", "short", "int", "long", "float", "double", "void"];
    b"ZBCSIJFDV".iter().zip(NAMES).find(|(letter, _)| descriptor == [**letter]).map(|(_, name)| name)
}
