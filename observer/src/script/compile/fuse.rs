//! Joins the commonest runs of operations, since choosing the next one costs more than most of them do.
//!
//! Only the first of a run is replaced. The rest stay, so jumps into it and the places of errors still hold.

use crate::script::program::{Op, Target};

pub fn fuse(ops: &mut [Op]) {
    for at in 0..ops.len() {
        ops[at] = match ops[at..] {
            [
                Op::Open,
                Op::AppendCaptured(index),
                Op::Fit,
                Op::SetText { target: Target::Variable(slot), joins: false, yields: false },
                ..,
            ] => Op::SetCaptured(slot, index),
            [Op::Open, Op::AppendVariable(slot), Op::KeyText, ..] => Op::KeyVariable(slot),
            _ => continue,
        };
    }
}
