//! All stacks, merged from their roots.

use std::io::Write;
use std::rc::Rc;

use observer_events::event::Method;
use rustc_hash::FxHashMap;

use super::context::Context;
use super::json;
use crate::calltree::{Row, Style, Tree, fold, heaviest_path, push_nested, rows};
use crate::cost::{Cost, Measure};
use crate::model::{Entry, StackId, Totals};

/// Text leaves out what has less than one part in this many of the time.
const SMALLEST_SHOWN: u64 = 1000;
const MAX_INDENT: usize = 128;
/// A path whose self times have less than one part in this many of the time says little about a profile.
const THINNEST_PATH: u64 = 10;

/// Gives the path with the most self time or, where that is spread thin, follows the heaviest callee at each step.
/// `<JVM>` and `<kernel>` each add up many functions, so a path ends in one only if that has most of the time.
fn hot_path<'a>(all: &[Row<'a>], measure: Measure, is_group: impl Fn(&Row<'_>) -> bool) -> Vec<Row<'a>> {
    let whole = measure.of(all[0].node.cost);
    let counts = |row: &Row<'_>| {
        !row.node.method.name.is_empty() && (!is_group(row) || measure.of(row.own) > whole / 2)
    };
    let counted =
        all.iter().map(|row| Row { own: if counts(row) { row.own } else { Cost::default() }, ..*row });
    let best = heaviest_path(&Vec::from_iter(counted), measure);
    let is_thin =
        best.iter().fold(0, |sum, row| measure.of(row.own).saturating_add(sum)) < whole / THINNEST_PATH;
    let mut path = vec![all[0]];
    for row in all[1..].iter().filter(|row| counts(row)) {
        let follows = std::ptr::eq(all[row.parent].node, path[path.len() - 1].node);
        // Siblings come heaviest first.
        if follows && (is_thin || best.get(row.level).is_some_and(|best| std::ptr::eq(best.node, row.node))) {
            path.push(*row);
        }
    }
    path
}

/// A tree node takes many times the memory of a stack, so the callees that weigh under `least` share one nameless node.
/// Also gives the number of stacks that were left out so.
fn merged_tree(context: &Context<'_>, methods: &[Rc<Method>], measure: Measure, least: u64) -> (Tree, usize) {
    let (stacks, costs) = context.projection.merge(&Vec::from_iter(0..methods.len() as u32));
    let weights = stacks.total_weights(costs.iter().map(|(stack, cost)| (*stack, measure.of(*cost))));
    let (mut tree, mut nodes, nameless) =
        (Tree::new(usize::MAX), vec![Tree::TOP as u32], Method::new(Default::default(), true));
    for stack in 1..stacks.count() as StackId {
        let parent = stacks.parent(stack) as usize;
        nodes.push(match [stack as usize, parent].map(|stack| weights[stack] >= least) {
            [true, _] => tree.push(nodes[parent] as usize, &methods[stacks.frame(stack) as usize]) as u32,
            [false, true] => tree.child(nodes[parent] as usize, &nameless) as u32,
            [false, false] => nodes[parent],
        });
    }
    for (stack, cost) in costs {
        tree.nodes[nodes[stack as usize] as usize].cost.add(cost);
    }
    for node in (1..tree.nodes.len()).rev() {
        let (parent, cost) = (tree.nodes[node].parent, tree.nodes[node].cost);
        tree.nodes[parent].cost.add(cost);
    }
    (tree, weights.iter().filter(|weight| **weight < least).count())
}

pub fn push(context: &Context<'_>, out: &mut Vec<u8>) {
    let Context { profile, projection, request, .. } = *context;
    // Recorded calls have waits and flags, and are shown as `calls --aggregate` shows them.
    if let Some(merged) = &profile.calls.merged {
        let (start, unhooked) = (profile.start, profile.calls.unhooked.clone());
        let style = Style {
            start,
            json: request.json,
            fold_cycles: request.fold_cycles,
            min_ns: request.min_ns,
            order: request.measure,
            path: request.path,
            unhooked,
        };
        return if merged.trees == 0 && request.json {
            merged.print_top(&style, out)
        } else {
            merged.print(&style, out)
        };
    }
    let (methods, measure) = (
        Vec::from_iter(projection.entries.iter().map(Entry::method)),
        request.path.unwrap_or(request.measure),
    );
    let needs_all = request.fold_cycles || request.json && request.path.is_none();
    let least = if needs_all { 0 } else { measure.of(context.total) / SMALLEST_SHOWN };
    let (tree, left_out) = merged_tree(context, &methods, measure, least);
    let (tree, top) = if request.fold_cycles { fold(&tree, Tree::TOP) } else { (tree, Tree::TOP) };
    let entries = FxHashMap::from_iter(methods.iter().zip(0..methods.len() as u32).rev());
    // The top of the tree is named as the empty stack's frame is.
    let entry = |row: &Row<'_>| entries[&row.node.method];
    let mut rows = rows(&tree, top, Some(measure));
    if let Some(measure) = request.path {
        rows = hot_path(&rows, measure, |row| context.entry(entry(row)).function.is_none());
    }
    rows.retain(|row| entries.contains_key(&row.node.method));
    let totals = |row: &Row<'_>| Totals { own: row.own, total: row.node.cost };
    if request.json {
        return push_nested(&rows, out, |row, out| {
            let name = context.entry_name(entry(row));
            json::push(&json::Row { name, rest: context.figures_with_own(totals(row)) }, out);
        });
    }
    let all = rows.len() + if request.path.is_none() { left_out } else { 0 };
    rows.retain(|row| context.weight(row.node.cost) >= context.weight(context.total) / SMALLEST_SHOWN);
    let cells = rows.iter().map(|row| {
        let title = &context.entry(entry(row)).title;
        let cycle = if row.node.cycle().is_empty() { "" } else { " [cycle]" };
        (totals(row), vec![format!("{}{title}{cycle}", " ".repeat(row.level.min(MAX_INDENT)))])
    });
    out.extend(context.table(&["function"], cells).bytes());
    if rows.len() < all {
        _ = writeln!(
            out,
            "{} frames with under 0.1% each are left out; --json has them all",
            all - rows.len()
        );
    }
}
