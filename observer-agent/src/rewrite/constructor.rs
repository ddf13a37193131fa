//! Finds a constructor's call of `super(...)` or `this(...)`.
//!
//! The verifier wants one handler for the code before that call and another for the code after it, and allows none
//! around the call itself.

use alloc::vec::Vec;

use super::constant_pool::ConstantPool;
use super::instruction::Instruction;
use super::opcode::{INVOKESPECIAL, NEW};
use super::stack_map::{LocalsChange, StackMapFrame, VerificationType};
use super::{Result, SkipReason};

#[derive(Clone, Copy)]
pub struct Delegation<'a> {
    pub at: usize,
    pub class: &'a [u8],
}

/// Finds the only constructor call that has no matching `new`, and checks that the stack maps agree.
pub fn find<'a>(
    constants: &ConstantPool<'a>,
    instructions: &[Instruction<'_>],
    frames: &[StackMapFrame],
    parameters: usize,
) -> Result<Delegation<'a>> {
    let (mut uninitialized, mut found) = (Vec::new(), None);
    for instruction in instructions {
        if instruction.opcode == NEW {
            uninitialized.push(constants.class(instruction.index()?)?);
        } else if instruction.opcode == INVOKESPECIAL
            && let Some(class) = constants.constructed(instruction.index()?)
            && uninitialized.pop_if(|last| *last == class).is_none()
        {
            if found.is_some() {
                return Err(SkipReason::UnusualConstructor);
            }
            found = Some(Delegation { at: instruction.at, class });
        } else if found.is_none() && instruction.overwrites_this() {
            return Err(SkipReason::UnusualConstructor);
        }
    }
    let delegation = found.ok_or(SkipReason::UnusualConstructor)?;

    let mut locals = Vec::from([VerificationType::UNINITIALIZED_THIS]);
    locals.resize(1 + parameters, VerificationType::TOP);
    for frame in frames {
        locals.truncate(match frame.change {
            LocalsChange::Chop(dropped) => locals.len().saturating_sub(dropped.into()),
            LocalsChange::Full => 0,
        });
        locals.extend(&frame.locals);
        let agrees = match frame.at <= delegation.at {
            true => locals.first() == Some(&VerificationType::UNINITIALIZED_THIS),
            false => !locals.contains(&VerificationType::UNINITIALIZED_THIS),
        };
        if !agrees {
            return Err(SkipReason::UnusualConstructor);
        }
    }
    Ok(delegation)
}
