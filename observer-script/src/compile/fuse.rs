//! Joins the commonest runs of operations, since choosing the next one costs more than most of them do.
//!
//! Only the first of a run is replaced. The rest stay, so jumps into it and the places of errors still hold.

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

/// The variable and the value, if the first four of these assign one of the event's strings.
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
