//! Copy propagation: reads a string straight from the event when a variable would only ever hold a copy of it.

use rustc_hash::FxHashMap;

use crate::program::{Code, Op, Slot, Target};

/// This is valid only if strings are never truncated, since a variable would then differ from its source.
pub fn forward_captures(code: &mut Code) {
    for entry in &code.routines {
        forward_in(&mut code.ops[entry.start..entry.start + entry.length]);
    }
}

#[derive(Default)]
struct Uses {
    /// The position of the first use, whether a read or a write.
    first: Option<usize>,
    writes: usize,
}

fn forward_in(ops: &mut [Op]) {
    let mut uses = FxHashMap::<u32, Uses>::default();
    for (at, op) in ops.iter().enumerate() {
        if let Op::AppendVariable(Slot::Local(local))
        | Op::SetText { target: Target::Variable(Slot::Local(local)), .. } = *op
        {
            let uses = uses.entry(local).or_default();
            uses.first.get_or_insert(at);
            uses.writes += usize::from(matches!(op, Op::SetText { .. }));
        }
    }
    // The operations before the first branch always run before the later ones.
    let branches = |op: &Op| matches!(op, Op::Jump(_) | Op::JumpIfZero(_) | Op::Advance(_) | Op::Try(_));
    let mut sources = FxHashMap::default();
    for at in 0..ops.iter().take_while(|op| !branches(op)).count() {
        if let Some((Slot::Local(local), index)) = super::fuse::copy_of_capture(&ops[at..])
            && (uses[&local].first, uses[&local].writes) == (Some(at + 3), 1)
        {
            sources.insert(local, index);
            ops[at] = Op::CheckCaptured(index);
        }
    }
    for op in ops {
        if let Op::AppendVariable(Slot::Local(local)) = op
            && let Some(index) = sources.get(local)
        {
            *op = Op::AppendCaptured(*index);
        }
    }
}
