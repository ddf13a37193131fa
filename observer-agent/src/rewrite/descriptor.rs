//! What the rewriter needs of a method's descriptor.

use super::{Refusal, Result};

pub struct Descriptor<'a> {
    pub parameters: usize,
    pub result: Option<Value<'a>>,
}

/// In the order of the JVM's typed opcodes.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Int,
    Long,
    Float,
    Double,
    /// With the name that a class constant would have.
    Reference(&'a [u8]),
}

impl Value<'_> {
    /// This type's form of an opcode for ints.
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
    let mut rest = descriptor.strip_prefix(b"(").ok_or(Refusal::Malformed)?;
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
            [] => return Err(Refusal::Malformed),
        };
    };
    let result = match result {
        b"V" => None,
        b"J" => Some(Value::Long),
        b"F" => Some(Value::Float),
        b"D" => Some(Value::Double),
        [b'L', class @ .., b';'] => Some(Value::Reference(class)),
        [b'[', ..] => Some(Value::Reference(result)),
        _ => Some(Value::Int),
    };
    Ok(Descriptor { parameters, result })
}
