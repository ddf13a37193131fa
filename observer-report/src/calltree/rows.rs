//! A tree as rows, each followed by its descendants.

use super::tree::{Node, NodeId, Tree};
use crate::cost::{Cost, Measure};

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub node: &'a Node,
    pub level: usize,
    /// The position of its parent's row. The first row's is its own.
    pub parent: usize,
    /// What its children leave of its cost.
    pub own: Cost,
}

/// The descendants of `top` must be all the later nodes. Siblings come heaviest first by `order`, or else as first called.
pub fn rows(tree: &Tree, top: NodeId, order: Option<Measure>) -> Vec<Row<'_>> {
    let nodes = &tree.nodes;
    let mut by_parent: Vec<_> = (top + 1..nodes.len()).collect();
    by_parent.sort_by_key(|id| (nodes[*id].parent, order.map(|measure| !measure.of(nodes[*id].cost))));
    let (mut rows, mut pending) = (Vec::with_capacity(by_parent.len() + 1), vec![(top, 0, 0)]);
    while let Some((id, level, parent)) = pending.pop() {
        let before = |id: NodeId| by_parent.partition_point(|child| nodes[*child].parent < id);
        let children = &by_parent[before(id)..before(id + 1)];
        pending.extend(children.iter().rev().map(|child| (*child, level + 1, rows.len())));
        let own = children.iter().fold(nodes[id].cost, |own, child| own.less(nodes[*child].cost));
        rows.push(Row { node: &nodes[id], level, parent, own });
    }
    rows
}

/// The way from the top to a leaf whose self times have the greatest sum. It may pass by a heavier child.
pub fn heaviest_path<'a>(rows: &[Row<'a>], measure: Measure) -> Vec<Row<'a>> {
    let mut best = vec![None; rows.len()];
    for (position, row) in rows.iter().enumerate().skip(1).rev() {
        let weight = measure.of(row.own).saturating_add(best[position].map_or(0, |(weight, _)| weight));
        if best[row.parent].is_none_or(|(most, _)| weight >= most) {
            best[row.parent] = Some((weight, position));
        }
    }
    let positions = std::iter::successors(Some(0), |position| best[*position].map(|(_, next)| next));
    positions
        .map(|position| Row { parent: rows[position].level.saturating_sub(1), ..rows[position] })
        .collect()
}
