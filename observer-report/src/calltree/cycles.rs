//! Folds recursion. A cycle is every call on the way from a method to a call of itself.

use std::rc::Rc;

use observer_events::event::Method;
use rustc_hash::FxHashMap;

use super::rows::rows;
use super::tree::{NodeId, Tree};

/// Returns a folded copy of the subtree at `top`, and the copy's root. Each cycle becomes the node of its outermost call, with that call's totals.
pub fn fold(tree: &Tree, top: NodeId) -> (Tree, NodeId) {
    let rows = rows(tree, top, None);
    // For each row, the outermost level to which it or a descendant calls back.
    let mut reaches = Vec::with_capacity(rows.len());
    let (mut path, mut outermost) = (Vec::<&Rc<Method>>::new(), FxHashMap::default());
    for row in &rows {
        for (method, level) in path.drain(row.level..).zip(row.level..) {
            if outermost.get(method) == Some(&level) {
                outermost.remove(method);
            }
        }
        path.push(&row.node.method);
        reaches.push(*outermost.entry(&row.node.method).or_insert(row.level));
    }
    for (position, row) in rows.iter().enumerate().rev() {
        reaches[row.parent] = reaches[row.parent].min(reaches[position]);
    }

    let (mut folded, mut ids) = (Tree::new(usize::MAX), Vec::with_capacity(rows.len()));
    let mut members = FxHashMap::default();
    for (row, reach) in rows.iter().zip(reaches) {
        let parent = ids.get(row.parent).copied().unwrap_or(Tree::TOP);
        if reach == row.level {
            ids.push(folded.merge(parent, row.node));
            continue;
        }
        ids.push(parent);
        let node = &mut folded.nodes[parent];
        node.inherit(row.node);
        let head = node.method.clone();
        let cycle = &mut node.details_mut().cycle;
        for (method, calls) in [(head, 0), (row.node.method.clone(), row.node.cost.count)] {
            let position = *members.entry((parent, method.clone())).or_insert(cycle.len());
            cycle.extend((position == cycle.len()).then_some((method, 0)));
            cycle[position].1 = cycle[position].1.saturating_add(calls);
        }
    }
    for node in &mut folded.nodes {
        if let Some((_, calls)) = node.details.as_mut().and_then(|details| details.cycle.first_mut()) {
            *calls = calls.saturating_add(node.cost.count);
        }
    }
    (folded, ids[0])
}
