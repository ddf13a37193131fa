//! What the operators compute. Longs wrap, and only a division by zero has no result.

use super::error::{Result, RuntimeError};
use crate::syntax::ast::{Arithmetic, Unary};

pub fn unary(operator: Unary, value: i64) -> i64 {
    match operator {
        Unary::Plus => value,
        Unary::Negate => value.wrapping_neg(),
        Unary::Not => (value == 0).into(),
        Unary::Complement => !value,
    }
}

#[inline]
pub fn arithmetic(operator: Arithmetic, left: i64, right: i64) -> Result<i64> {
    Ok(match operator {
        Arithmetic::Add => left.wrapping_add(right),
        Arithmetic::Subtract => left.wrapping_sub(right),
        Arithmetic::Multiply => left.wrapping_mul(right),
        Arithmetic::Divide | Arithmetic::Remainder if right == 0 => {
            return Err(RuntimeError::new("division by 0"));
        }
        Arithmetic::Divide => left.wrapping_div(right),
        Arithmetic::Remainder => left.wrapping_rem(right),
        // As in SystemTap 4.8, only the low six bits of the count matter.
        Arithmetic::ShiftLeft => left.wrapping_shl(right as u32),
        Arithmetic::ShiftRight => left.wrapping_shr(right as u32),
        Arithmetic::BitAnd => left & right,
        Arithmetic::BitXor => left ^ right,
        Arithmetic::BitOr => left | right,
    })
}
