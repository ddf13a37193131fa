//! The call trees on the page of a recording of calls.

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::calltree::{Options, Row, Tree, fold, heaviest_path, millis, rows, thrown_note};
use crate::cost::Measure;
use crate::model::{Profile, names};
use crate::request::Request;

/// Gives all calls merged, and then the slowest, as `CallTree` in `data.js`.
pub fn call_trees(profile: &Profile, request: &Request) -> serde_json::Result<Option<Vec<Box<RawValue>>>> {
    let Some(merged) = &profile.calls.merged else { return Ok(None) };
    let call_rows = |tree: &Tree, top| {
        let all = rows(tree, top, Some(request.measure));
        let paths = [Measure::Elapsed, Measure::Cpu].map(|measure| heaviest_path(&all, measure));
        let row = |Row { node, level, own, .. }: &Row<'_>| {
            let waits = node
                .waits()
                .iter()
                .map(|wait| format!("{} {} ms", wait.kind.name(), millis(wait.elapsed_ns)));
            let cycle =
                node.cycle().iter().map(|(method, calls)| format!("cycle: {calls} × {}", method.name));
            let flags =
                node.flags.relevant(profile.has_cpu()) | profile.calls.unhooked.flags_of(&node.method);
            let pruned = node.pruned().map(|pruned| format!("{} calls pruned", pruned.count));
            let notes = thrown_note(node)
                .into_iter()
                .chain(waits)
                .chain(cycle)
                .chain(flags.describe().map(|(_, phrase)| phrase.to_owned()))
                .chain(pruned);
            let on_path = paths
                .each_ref()
                .map(|path| path.get(*level).is_some_and(|step| std::ptr::eq(step.node, *node)));
            json!({
                "level": level, "name": names::method_title(&node.method),
                "values": node.slowest().map(|slowest| slowest.values().to_string().trim_start().to_owned()), "count": node.cost.count,
                "times": [node.cost.elapsed_ns, own.elapsed_ns, node.cost.cpu_ns, own.cpu_ns],
                "notes": Vec::from_iter(notes).join("; "), "onPath": on_path,
            })
        };
        Value::from_iter(all.iter().map(row))
    };
    let call_tree = |tree: &Tree, top, thread: Option<u32>, unix_ns: u64| {
        let ((folded, folded_top), time) =
            (fold(tree, top), profile.offset_ns(unix_ns.max(profile.range.start_ns)));
        to_raw_value(
            &json!({ "thread": thread, "time": time, "plain": call_rows(tree, top), "folded": call_rows(&folded, folded_top) }),
        )
    };
    let all = merged.tree.pruned_copy(1, request.max_nodes.unwrap_or(Options::DEFAULT_NODES));
    let slowest = profile
        .calls
        .slowest
        .iter()
        .map(|slow| call_tree(&slow.tree, 1, Some(slow.thread), slow.began_unix_ns));
    [call_tree(&all, Tree::TOP, None, profile.start.time.unix_ns)]
        .into_iter()
        .chain(slowest)
        .collect::<Result<_, _>>()
        .map(Some)
}
