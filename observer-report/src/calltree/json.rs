//! A tree as one line of JSON. Field names are a released interface: add, but never rename.

use observer_events::output::json::{
    method_fields, push_integer, push_key, push_list, push_null, push_object, push_string, push_thread,
    push_true,
};
use observer_events::output::{stack, values};

use super::outline::{Outline, Style};
use super::rows::{Row, rows};
use super::tree::OtherThreads;
use crate::cost::Cost;

fn cost_fields(out: &mut Vec<u8>, total: Cost, own: Option<Cost>, has_cpu: bool) {
    push_integer(out, "count", total.count);
    for (cost, elapsed, cpu) in [(Some(total), "elapsed_ns", "cpu_ns"), (own, "own_elapsed_ns", "own_cpu_ns")]
    {
        if let Some(cost) = cost {
            push_integer(out, elapsed, cost.elapsed_ns);
            if has_cpu { push_integer(out, cpu, cost.cpu_ns) } else { push_null(out, cpu) }
        }
    }
}

pub fn push(outline: &Outline<'_>, out: &mut Vec<u8>) {
    push_nested(&outline.rows, out, |row, out| {
        push_object(out, |out| {
            if row.level == 0 {
                heading_fields(outline, out);
            }
            node_fields(row, outline.style, out);
        })
    });
}

/// Writes one line, with each row's `object` among its parent's `children`. It needs no recursion, however deep the tree.
pub fn push_nested(rows: &[Row<'_>], out: &mut Vec<u8>, mut object: impl FnMut(&Row<'_>, &mut Vec<u8>)) {
    let mut open = 0;
    for row in rows {
        if open > row.level {
            out.extend(b"]}".repeat(open - row.level));
            out.push(b',');
        }
        object(row, out);
        // The object is opened again, to take its children.
        out.pop();
        out.extend(b",\"children\":[");
        open = row.level + 1;
    }
    out.extend(b"]}".repeat(open));
    out.push(b'\n');
}

fn heading_fields(Outline { heading, style, tracing_ns, .. }: &Outline<'_>, out: &mut Vec<u8>) {
    push_integer(out, "time_ns", heading.began_unix_ns);
    match heading.pid {
        Some(pid) => push_integer(out, "pid", pid.0),
        None => push_null(out, "pid"),
    }
    match heading.thread {
        Some(thread) => push_thread(out, thread),
        None => {
            push_null(out, "tid");
            push_null(out, "thread");
        }
    }
    push_integer(out, "tracing_ns", *tracing_ns);
    push_integer(out, "probe_hits", heading.hits);
    if let Some(trees) = heading.trees {
        push_integer(out, "trees", trees);
    }
    if heading.lost > 0 {
        push_integer(out, "lost", heading.lost);
    }
    if style.unhooked.count() > 0 {
        push_integer(out, "unhooked_methods", style.unhooked.count() as u64);
    }
    if let Some(measure) = style.path {
        push_string(out, "path", measure.name());
    }
    if let Some(frames) = heading.stack {
        stack::push_json(out, frames);
    }
    if let Some(wait) = heading.unended_wait {
        push_key(out, "waiting");
        push_object(out, |out| {
            push_string(out, "kind", wait.kind.name());
            if let Some(class) = &wait.class {
                push_string(out, "detail", class);
            }
            push_integer(out, "elapsed_ns", wait.elapsed_ns);
            if let Some(frames) = &wait.stack {
                stack::push_json(out, frames);
            }
        });
    }
}

fn node_fields(Row { node, own, .. }: &Row<'_>, style: &Style, out: &mut Vec<u8>) {
    let has_cpu = style.start.has_cpu;
    method_fields(out, &node.method);
    cost_fields(out, node.cost, Some(*own), has_cpu);
    for (field, _) in style.flags_of(node).describe() {
        push_true(out, field);
    }
    if let Some(pruned) = node.pruned() {
        push_key(out, "pruned");
        push_object(out, |out| cost_fields(out, pruned, None, has_cpu));
    }
    if !node.cycle().is_empty() {
        push_list(out, "cycle", node.cycle(), |out, (method, calls)| {
            method_fields(out, method);
            push_integer(out, "count", *calls);
        });
    }
    if !node.thrown().is_empty() {
        push_list(out, "exceptions", node.thrown(), |out, (class, calls)| {
            push_string(out, "class", class);
            push_integer(out, "count", *calls);
        });
    }
    if let Some(slowest) = node.slowest() {
        push_key(out, "slowest");
        push_object(out, |out| {
            push_integer(out, "elapsed_ns", slowest.elapsed_ns);
            values::push_json(out, &slowest.values());
        });
    }
    push_list(out, "waits", node.waits(), |out, wait| {
        push_string(out, "kind", wait.kind.name());
        if let Some(detail) = &wait.detail {
            push_string(out, "detail", detail);
        }
        push_integer(out, "count", wait.count);
        push_integer(out, "elapsed_ns", wait.elapsed_ns);
        if let Some(others) = &wait.others {
            other_threads_fields(others, style, out);
        }
    });
}

fn other_threads_fields(
    OtherThreads { owner, woken_by, completer, .. }: &OtherThreads,
    style: &Style,
    out: &mut Vec<u8>,
) {
    for (field, name) in [("owner", owner), ("woken_by", woken_by)] {
        if let Some(name) = name {
            push_string(out, field, name);
        }
    }
    let Some(completer) = completer else { return };
    push_key(out, "completer");
    push_nested(&rows(&completer.tree, 1, None), out, |row, out| {
        push_object(out, |out| {
            if row.level == 0 {
                push_integer(out, "began_after_ns", completer.began_after_ns);
            }
            node_fields(row, style, out);
        })
    });
    // This tree is not a line of its own.
    out.pop();
}
