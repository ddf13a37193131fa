//! A tree as text: a heading, then a row for each call and each wait.

use std::io::Write;

use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Method, escape_controls, java_type};

use super::outline::{Outline, Style};
use super::rows::{Row, rows};
use super::short_calls::{self, Folded};
use super::tree::{Flags, Node, OtherThreads, Wait};
use crate::cost::Cost;
use crate::model::names::method_title;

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
pub fn signed_name(method @ Method { class, name, signature, .. }: &Method) -> String {
    format!("{class}{}{name}{signature}{}", if class.is_empty() { "" } else { "." }, method.loader_suffix())
}

/// Says which exceptions ended a node's calls, if any did.
pub fn thrown_note(node: &Node) -> Option<String> {
    let part = |(class, calls): &(std::rc::Rc<str>, u64)| match node.cost.count {
        ..=1 => format!("threw {}", java_type(class)),
        _ => format!("{calls} threw {}", java_type(class)),
    };
    node.thrown().iter().map(part).reduce(|all, next| format!("{all}, {next}"))
}

pub fn push(outline: &Outline<'_>, out: &mut Vec<u8>) {
    _ = writeln!(out, "{}\n{}", escape_controls(&title(outline)), breakdown(outline));
    if let Some(stack) = outline.heading.stack {
        stack.push_text(usize::MAX, out);
    }
    // A path has only one call at each level.
    let default_ns =
        if outline.style.path.is_some() { 0 } else { outline.rows[0].node.cost.elapsed_ns / 100 };
    Lines { style: outline.style, min_ns: outline.style.min_ns.unwrap_or(default_ns), out }
        .table(&outline.rows);
    if let Some(UnendedWait { kind, class, elapsed_ns, stack, .. }) = outline.heading.unended_wait {
        let what = format!("{} {}", kind.name(), escape_controls(class.as_deref().unwrap_or_default()));
        _ = writeln!(out, "still waiting, for {} ms or more: {}", millis(*elapsed_ns), what.trim_end());
        if let Some(stack) = stack {
            stack.push_text(usize::MAX, out);
        }
    }
    out.push(b'\n');
}

struct Lines<'a> {
    style: &'a Style,
    min_ns: u64,
    out: &'a mut Vec<u8>,
}

impl Lines<'_> {
    fn table(&mut self, rows: &[Row<'_>]) {
        self.line(["elapsed ms", "self", "cpu ms", "self", "count"], "", 0, "call");
        self.rows(rows, "");
    }

    /// `margin` sets off the calls of another thread.
    fn line(
        &mut self,
        [elapsed, own, cpu, own_cpu, count]: [&str; 5],
        margin: &str,
        level: usize,
        text: &str,
    ) {
        _ = write!(self.out, "{elapsed:>11} {own:>10}");
        if self.style.start.has_cpu {
            _ = write!(self.out, " {cpu:>10} {own_cpu:>10}");
        }
        let deep = if level > MAX_INDENT { format!("[level {level}] ") } else { String::new() };
        _ = writeln!(self.out, " {count:>8}  {margin}{}{deep}{}", indent(level), escape_controls(text));
    }

    fn rows(&mut self, rows: &[Row<'_>], margin: &str) {
        // The row for a call's short callees comes after its other callees.
        let mut pending = Vec::<(usize, Folded)>::new();
        for (row @ Row { node, level, own, .. }, folded) in
            rows.iter().zip(short_calls::fold(rows, self.min_ns))
        {
            let Some(folded) = folded else { continue };
            while let Some((level, folded)) = pending.pop_if(|(caller, _)| *caller >= *level) {
                self.short_calls(folded, margin, level + 1);
            }
            pending.extend((folded.methods > 0).then_some((*level, folded)));
            let [elapsed, own_elapsed, cpu, own_cpu] =
                [node.cost.elapsed_ns, own.elapsed_ns, node.cost.cpu_ns, own.cpu_ns].map(millis);
            let cells = [&*elapsed, &own_elapsed, &cpu, &own_cpu, &node.cost.count.to_string()];
            self.line(cells, margin, *level, &label(row, self.style));
            if let Some(slowest) = node.slowest() {
                let which = if node.cost.count > 1 {
                    format!("the slowest, {} ms:", millis(slowest.elapsed_ns))
                } else {
                    "values:".into()
                };
                self.line([""; 5], margin, level + 1, &format!("-- {which}{}", slowest.values()));
            }
            let mut unexplained_ns = own.elapsed_ns.saturating_sub(own.cpu_ns);
            for wait in node.waits() {
                self.wait(wait, margin, level + 1);
                unexplained_ns = unexplained_ns.saturating_sub(wait.elapsed_ns);
            }
            if self.style.start.has_cpu && unexplained_ns >= NOTABLE_NS {
                let text = match node.flags.contains(Flags::CPU_UNKNOWN) {
                    true => "-- other time, on or off the CPU",
                    false => "-- other time off the CPU",
                };
                self.line([&millis(unexplained_ns), "", "", "", ""], margin, level + 1, text);
            }
            if let Some(Cost { count, elapsed_ns, cpu_ns, .. }) = node.pruned() {
                let cells = [&millis(elapsed_ns), "", &millis(cpu_ns), "", &count.to_string()];
                self.line(cells, margin, level + 1, "-- pruned calls, counted as their caller's self time");
            }
        }
        for (level, folded) in pending.into_iter().rev() {
            self.short_calls(folded, margin, level + 1);
        }
    }

    fn short_calls(&mut self, Folded { cost, methods }: Folded, margin: &str, level: usize) {
        let cells = [&millis(cost.elapsed_ns), "", &millis(cost.cpu_ns), "", &cost.count.to_string()];
        let methods = if methods == 1 { "1 method".into() } else { format!("{methods} methods, each") };
        self.line(cells, margin, level, &format!("-- {methods} under {} ms", millis(self.min_ns)));
    }

    fn wait(&mut self, wait: &Wait, margin: &str, level: usize) {
        // Any call may meet these for a moment.
        if matches!(wait.kind, WaitKind::RunQueue | WaitKind::Throttled | WaitKind::PageFault)
            && wait.elapsed_ns < NOTABLE_NS
        {
            return;
        }
        let mut text = format!("-- {} {}", wait.kind.name(), wait.detail.as_deref().unwrap_or_default())
            .trim_end()
            .to_owned();
        let others = wait.others.as_deref();
        if let Some(OtherThreads { owner, woken_by, .. }) = others {
            let parts = [("held by", owner), ("woken by", woken_by)];
            let parts = Vec::from_iter(
                parts.iter().filter_map(|(verb, name)| Some(format!("{verb} {}", name.as_ref()?))),
            );
            text += &format!(" ({}{})", if wait.count > 1 { "the longest " } else { "" }, parts.join(", "));
        }
        self.line([&millis(wait.elapsed_ns), "", "", "", &wait.count.to_string()], margin, level, &text);
        if let Some(OtherThreads { woken_by: Some(thread), completer: Some(completer), .. }) = others {
            let (margin, after_ns) = (format!("{margin}{}| ", indent(level + 1)), completer.began_after_ns);
            let when = if after_ns < 0 { "before" } else { "into" };
            let text = format!(
                "ended by {thread}, whose last call began {} ms {when} the wait",
                millis(after_ns.unsigned_abs())
            );
            self.line([""; 5], &margin, 0, &text);
            self.rows(&rows(&completer.tree, 1, None), &margin);
        }
    }
}

fn indent(level: usize) -> String {
    "  ".repeat(level.min(MAX_INDENT))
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
    let mut label = method_title(&node.method);
    match node.cycle() {
        [] => {}
        [(_, calls)] => label += &format!(" [cycle: {calls} calls of itself]"),
        [(_, calls), others @ ..] => {
            let named = others
                .iter()
                .take(MAX_CYCLE_NAMES)
                .map(|(method, calls)| format!(", {calls} of {}", method_title(method)));
            let more = others
                .len()
                .checked_sub(MAX_CYCLE_NAMES + 1)
                .map(|more| format!(", and {} more methods", more + 1));
            label += &format!(" [cycle: {calls} calls of itself{}]", String::from_iter(named.chain(more)));
        }
    }
    label.extend(thrown_note(node).map(|note| format!(" ({note})")));
    label.extend(style.flags_of(node).describe().map(|(_, phrase)| format!(" ({phrase})")));
    label
}
