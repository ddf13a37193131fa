//! Folded stacks, for flame graphs: a line for each path, with its own time in nanoseconds.

use std::io::Write;
use std::rc::Rc;

use observer_events::event::{Method, escape_controls};

use crate::calltree::{Measure, Tree, rows};

/// Such as `com.acme.Db.query`.
pub fn dotted(method: &Method) -> String {
    format!(
        "{}{}{}",
        method.class.replace('/', "."),
        if method.class.is_empty() { "" } else { "." },
        method.name
    )
}

pub fn push(tree: &Tree, measure: Measure, out: &mut Vec<u8>) {
    // Overloads have one name here, so they are one path.
    let (mut merged, mut ids) = (Tree::new(usize::MAX), vec![Tree::TOP]);
    for node in &tree.nodes[1..] {
        let frame = escape_controls(&dotted(&node.method)).replace([';', ' '], "_");
        let id = merged.child(ids[node.parent], &Method::new(["", &frame, ""].map(Rc::from), true));
        merged.nodes[id].cost.add(node.cost);
        ids.push(id);
    }
    let mut path = Vec::new();
    for row in &rows(&merged, Tree::TOP, true)[1..] {
        path.truncate(row.level - 1);
        path.push(&*row.node.method.name);
        if let own_ns @ 1.. = measure.of(row.own) {
            _ = writeln!(out, "{} {own_ns}", path.join(";"));
        }
    }
}
