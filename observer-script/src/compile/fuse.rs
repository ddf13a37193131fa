//! Fuses the commonest sequences of operations, since dispatch costs more than most operations do.
//!
//! Only a sequence's first operation is replaced. The others stay, so jump targets and error positions remain valid.

use crate::program::{Op, Slot, Target};

pub fn fuse(ops: &mut [Op]) {
    for at in 0..ops.len() {
        ops[at] = match (&ops[at..], copy_of_capture(&ops[at..])) {
            (_, Some((slot, index))) => Op::SetCaptured(slot, index),
            ([Op::Open, Op::AppendVariable(slot), Op::KeyText, ..], _) => Op::KeyVariable(*slot),
            ([Op::Open, Op::AppendCaptured(index), Op::KeyText, ..], _) => Op::KeyCaptured(*index),
            _ => continue,
        };
    }
}

/// Returns the variable and the value's position, if `ops` begins by assigning one of the event's strings.
pub fn copy_of_capture(ops: &[Op]) -> Option<(Slot, usize)> {
    match *ops {
        [
            Op::Open,
            Op::AppendCaptured(index),
            Op::Fit,
            Op::SetText { target: Target::Variable(slot), joins: false, yields: false },
            ..,
        ] => Some((slot, index)),
        _ => None,
    }
}
