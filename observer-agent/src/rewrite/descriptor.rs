//! Parses as much of a method descriptor as the rewriter needs.

use super::{Result, SkipReason};

pub struct Descriptor<'a> {
    pub parameters: usize,
    pub result: Option<ValueType<'a>>,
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

impl ValueType<'_> {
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
    let mut parameters = 0;
    let result = loop {
        rest = match rest {
            [b')', result @ ..] => break result,
            [b'[', element @ ..] => element,
            [kind, after @ ..] => {
                parameters += 1;
                if *kind == b'L' {
                    after.splitn(2, |byte| *byte == b';').nth(1).unwrap_or_default()
                } else {
                    after
                }
            }
            [] => return Err(SkipReason::Malformed),
        };
    };
    let result = match result {
        b"V" => None,
        b"J" => Some(ValueType::Long),
        b"F" => Some(ValueType::Float),
        b"D" => Some(ValueType::Double),
        [b'L', class @ .., b';'] => Some(ValueType::Reference(class)),
        [b'[', ..] => Some(ValueType::Reference(result)),
        _ => Some(ValueType::Int),
    };
    Ok(Descriptor { parameters, result })
}
