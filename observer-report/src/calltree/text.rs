//! A tree as text: a heading, then a row for each call and each wait.

use std::io::Write;

use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Method, escape_controls};

use super::outline::{Outline, Style};
use super::rows::Row;
use super::tree::Flags;
use crate::cost::Cost;

/// Deeper rows give their level as a number.
const MAX_INDENT: usize = 128;
const MAX_CYCLE_NAMES: usize = 8;
/// Less time off the CPU with no known cause gets no row.
const NOTABLE_NS: u64 = 1_000_000;

pub fn millis(nanoseconds: u64) -> String {
    let micros = nanoseconds.saturating_add(500) / 1000;
    format!("{}.{:03}", micros / 1000, micros % 1000)
}

/// Names a method with its signature, as the trace does. The name is not escaped.
pub fn signed_name(Method { class, name, signature, .. }: &Method) -> String {
    format!("{class}{}{name}{signature}", if class.is_empty() { "" } else { "." })
}

pub fn push(outline: &Outline<'_>, out: &mut Vec<u8>) {
    let has_cpu = outline.style.start.has_cpu;
    _ = writeln!(out, "{}\n{}", escape_controls(&title(outline)), breakdown(outline));
    if let Some(stack) = outline.heading.stack {
        stack.push_text(usize::MAX, out);
    }
    let mut line = |cells: [&str; 5], level: usize, text: &str| {
        let [elapsed, own, cpu, own_cpu, count] = cells;
        _ = write!(out, "{elapsed:>11} {own:>10}");
        if has_cpu {
            _ = write!(out, " {cpu:>10} {own_cpu:>10}");
        }
        let (indent, deep) =
            (level.min(MAX_INDENT) * 2, (level > MAX_INDENT).then(|| format!("[level {level}] ")));
        _ = writeln!(out, " {count:>8}  {:indent$}{}{}", "", deep.unwrap_or_default(), escape_controls(text));
    };
    line(["elapsed ms", "self", "cpu ms", "self", "count"], 0, "call");
    for row @ Row { node, level, own, .. } in &outline.rows {
        let [elapsed, own_elapsed, cpu, own_cpu] =
            [node.cost.elapsed_ns, own.elapsed_ns, node.cost.cpu_ns, own.cpu_ns].map(millis);
        line(
            [&elapsed, &own_elapsed, &cpu, &own_cpu, &node.cost.count.to_string()],
            *level,
            &label(row, outline.style),
        );
        let mut unexplained_ns = own.elapsed_ns.saturating_sub(own.cpu_ns);
        for wait in node.waits() {
            let text = format!("-- {} {}", wait.kind.name(), wait.detail.as_deref().unwrap_or_default());
            line([&millis(wait.elapsed_ns), "", "", "", &wait.count.to_string()], level + 1, text.trim_end());
            unexplained_ns = unexplained_ns.saturating_sub(wait.elapsed_ns);
        }
        if has_cpu && unexplained_ns >= NOTABLE_NS {
            let text = match node.flags.contains(Flags::CPU_UNKNOWN) {
                true => "-- other time, on or off the CPU",
                false => "-- other time off the CPU",
            };
            line([&millis(unexplained_ns), "", "", "", ""], level + 1, text);
        }
        if let Some(Cost { count, elapsed_ns, cpu_ns, .. }) = node.pruned() {
            let cells = [&millis(elapsed_ns), "", &millis(cpu_ns), "", &count.to_string()];
            line(cells, level + 1, "-- pruned calls, counted as their caller's self time");
        }
    }
    if let Some(UnendedWait { kind, class, elapsed_ns, stack, .. }) = outline.heading.unended_wait {
        let what = format!("{} {}", kind.name(), escape_controls(class.as_deref().unwrap_or_default()));
        _ = writeln!(out, "still waiting, for {} ms or more: {}", millis(*elapsed_ns), what.trim_end());
        if let Some(stack) = stack {
            stack.push_text(usize::MAX, out);
        }
    }
    out.push(b'\n');
}

fn title(Outline { heading, style, rows, .. }: &Outline<'_>) -> String {
    let mut parts = Vec::from_iter(
        heading.trees.map(|trees| if trees == 1 { "1 tree".into() } else { format!("{trees} trees merged") }),
    );
    parts.extend(heading.thread.map(|thread| thread.label()));
    parts.extend(heading.pid.map(|pid| format!("pid {pid}")));
    let began = jiff::Timestamp::from_nanosecond(heading.began_unix_ns.into());
    parts.extend(began.map(|began| format!("began {began:.6}")));
    parts.extend((heading.lost > 0).then(|| format!("INCOMPLETE: {} events lost", heading.lost)));
    if let methods @ 1.. = style.unhooked.count() {
        parts.push(format!("methods unhooked for the overhead budget: {methods}"));
    }
    parts.extend(style.path.map(|measure| {
        let own_ns = rows.iter().fold(0, |sum, row| measure.of(row.own).saturating_add(sum));
        format!("only the heaviest path, with {} ms of {} self time", millis(own_ns), measure.name())
    }));
    parts.join(", ")
}

fn breakdown(outline: &Outline<'_>) -> String {
    let Cost { elapsed_ns, cpu_ns, .. } = outline.rows[0].node.cost;
    let waits =
        WaitKind::ALL.map(WaitKind::name).into_iter().zip(outline.waited_ns).filter(|(_, ns)| *ns > 0);
    let mut shares =
        Vec::from_iter(outline.style.start.has_cpu.then_some(("cpu", cpu_ns)).into_iter().chain(waits));
    shares.push(("other", shares.iter().fold(elapsed_ns, |rest, (_, ns)| rest.saturating_sub(*ns))));
    let shares: Vec<_> = shares.into_iter().map(|(name, ns)| format!("{name} {}", millis(ns))).collect();
    format!(
        "{} ms: {}; tracing took about {} of it",
        millis(elapsed_ns),
        shares.join(", "),
        millis(outline.tracing_ns)
    )
}

fn label(Row { node, .. }: &Row<'_>, style: &Style) -> String {
    let mut label = signed_name(&node.method);
    match node.cycle() {
        [] => {}
        [(_, calls)] => label += &format!(" [cycle: {calls} calls of itself]"),
        [(_, calls), others @ ..] => {
            let named = others
                .iter()
                .take(MAX_CYCLE_NAMES)
                .map(|(method, calls)| format!(", {calls} of {}", signed_name(method)));
            let more = others
                .len()
                .checked_sub(MAX_CYCLE_NAMES + 1)
                .map(|more| format!(", and {} more methods", more + 1));
            label += &format!(" [cycle: {calls} calls of itself{}]", String::from_iter(named.chain(more)));
        }
    }
    label.extend(style.flags_of(node).describe().map(|(_, phrase)| format!(" ({phrase})")));
    label
}
