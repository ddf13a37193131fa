//! Chooses the calls that text folds into one row under their caller, since they are too short to matter.

use super::rows::Row;
use super::tree::Flags;
use crate::cost::Cost;

/// The short callees of one row.
#[derive(Clone, Copy, Default)]
pub struct Folded {
    pub cost: Cost,
    pub methods: usize,
}

/// For each row: `None` if it is folded away, and else its own short callees.
///
/// A call that has values, threw, or lost events stays, with its callers. So does one that would be alone in its row.
pub fn fold(rows: &[Row<'_>], min_ns: u64) -> Vec<Option<Folded>> {
    let stays = |Row { node, level, .. }: &Row<'_>| {
        *level == 0
            || node.cost.elapsed_ns >= min_ns
            || node.slowest().is_some()
            || !node.thrown().is_empty()
            || node.flags.intersects(Flags::LOST | Flags::OPEN)
    };
    let mut shown = Vec::from_iter(rows.iter().map(|row| stays(row).then(Folded::default)));
    let mut callees = vec![0; rows.len()];
    for (position, row) in rows.iter().enumerate().skip(1).rev() {
        callees[row.parent] += 1;
        if shown[position].is_some() {
            shown[row.parent].get_or_insert_default();
        }
    }
    for (position, row) in rows.iter().enumerate().skip(1) {
        if shown[position].is_none()
            && let Some(folded) = &mut shown[row.parent]
        {
            folded.cost.add(row.node.cost);
            folded.methods += 1;
        }
    }
    for (position, row) in rows.iter().enumerate().skip(1) {
        let is_alone = shown[row.parent].is_some_and(|folded| folded.methods == 1);
        if is_alone && shown[position].is_none() && callees[position] == 0 {
            (shown[row.parent], shown[position]) = (Some(Folded::default()), Some(Folded::default()));
        }
    }
    shown
}
