//! Finds a constructor's call of `super(...)` or `this(...)`.
//!
//! The verifier wants one handler for the code before that call and another for the code after it, and allows none
//! around the call itself.

use alloc::vec::Vec;

use super::constants::Constants;
use super::frames::{Change, Frame, Type};
use super::instruction::{INVOKESPECIAL, Instruction, NEW};
use super::{Refusal, Result};

#[derive(Clone, Copy)]
pub struct Delegation<'a> {
    pub at: usize,
    pub class: &'a [u8],
}

/// It is the one call of a constructor that goes with no `new`. The stack maps must bear that out.
pub fn find<'a>(
    constants: &Constants<'a>,
    instructions: &[Instruction<'_>],
    frames: &[Frame],
    parameters: usize,
) -> Result<Delegation<'a>> {
    let (mut unbuilt, mut found) = (Vec::new(), None);
    for instruction in instructions {
        if instruction.opcode == NEW {
            unbuilt.push(constants.class(instruction.index()?)?);
        } else if instruction.opcode == INVOKESPECIAL
            && let Some(class) = constants.constructed(instruction.index()?)
            && unbuilt.pop_if(|last| *last == class).is_none()
        {
            found
                .replace(Delegation { at: instruction.at, class })
                .map_or(Ok(()), |_| Err(Refusal::OddConstructor))?;
        } else if found.is_none() && instruction.overwrites_this() {
            return Err(Refusal::OddConstructor);
        }
    }
    let delegation = found.ok_or(Refusal::OddConstructor)?;

    let mut locals = Vec::from([Type::UNINITIALIZED_THIS]);
    locals.resize(1 + parameters, Type::TOP);
    for frame in frames {
        locals.truncate(match frame.change {
            Change::Drops(dropped) => locals.len().saturating_sub(dropped.into()),
            Change::Whole => 0,
        });
        locals.extend(&frame.locals);
        let agrees = match frame.at <= delegation.at {
            true => locals.first() == Some(&Type::UNINITIALIZED_THIS),
            false => !locals.contains(&Type::UNINITIALIZED_THIS),
        };
        if !agrees {
            return Err(Refusal::OddConstructor);
        }
    }
    Ok(delegation)
}
