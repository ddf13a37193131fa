//! The overview: what was recorded, of which JVMs, and the heaviest methods.

use std::io::Write;

use observer_events::event::escape_controls;
use observer_events::event::facts::JvmInfo;
use observer_events::output::json::{
    push_integer, push_line, push_list, push_null, push_string, push_strings,
};
use observer_events::output::numeric_table;

use super::Layout;
use super::figures::Figures;
use crate::calltree::millis;

const FUNCTIONS: usize = 10;

pub fn push(figures: &Figures, layout: &Layout, out: &mut Vec<u8>) {
    let mut events = Vec::from_iter(figures.events.iter().filter(|(_, count)| *count > 0));
    events.sort_by_key(|(_, count)| !count);
    let tracing_ns = figures.hits.saturating_mul(layout.style.start.hit_ns);
    if layout.style.json {
        return push_line(out, |out| {
            push_integer(out, "time_ns", figures.began.unix_ns);
            push_integer(out, "duration_ns", figures.length_ns);
            push_integer(out, "thread_count", figures.threads.len());
            push_integer(out, "lost", figures.lost);
            if !figures.shed.is_empty() {
                push_strings(
                    out,
                    "shed",
                    &Vec::from_iter(figures.shed.iter().map(|family| family.to_string())),
                );
            }
            push_integer(out, "tracing_ns", tracing_ns);
            push_integer(out, "jvm_count", figures.jvm_count);
            push_jvms(&figures.jvms, out);
            push_list(out, "events", events, |out, (probe, count)| {
                push_string(out, "probe", probe);
                push_integer(out, "count", *count);
            });
            figures.functions.push_field(layout, FUNCTIONS, out);
        });
    }
    let began = jiff::Timestamp::from_nanosecond(figures.began.unix_ns.into()).unwrap_or_default();
    let (length, threads, lost) = (millis(figures.length_ns), figures.threads.len(), figures.lost);
    _ = writeln!(out, "began {began:.3}, {length} ms long; {threads} threads, {lost} events lost");
    figures.jvms.iter().for_each(|jvm| _ = writeln!(out, "{}", describe_jvm(jvm)));
    if let more @ 1.. = figures.jvm_count - figures.jvms.len() as u64 {
        _ = writeln!(out, "and {more} more JVMs");
    }
    let rows = events.into_iter().map(|(probe, count)| vec![count.to_string(), probe.clone()]);
    _ = write!(out, "\n{}", numeric_table(&["events", "probe"], rows));
    if !figures.functions.is_empty() {
        _ = writeln!(
            out,
            "\nThe heaviest methods. Tracing took about {} ms of all calls' time.",
            millis(tracing_ns)
        );
        figures.functions.push(layout, FUNCTIONS, out);
    }
}

/// Two lines, escaped.
pub fn describe_jvm(jvm: &JvmInfo) -> String {
    let version = jvm.version.as_deref().unwrap_or("unknown");
    let line = format!("pid {}: {}, JDK {version}, {} collector", jvm.pid, jvm.main_class, jvm.collector);
    let command = format!("{} {}", jvm.executable.display(), jvm.flags.join(" "));
    format!("{}\n  {}", escape_controls(&line), escape_controls(command.trim_end()))
}

pub fn push_jvms(jvms: &[JvmInfo], out: &mut Vec<u8>) {
    push_list(out, "jvms", jvms, |out, jvm| {
        push_integer(out, "pid", jvm.pid.0);
        push_string(out, "main_class", &jvm.main_class);
        for (key, text) in [("jdk", &jvm.version), ("container", &jvm.container.id)] {
            match text {
                Some(text) => push_string(out, key, text),
                None => push_null(out, key),
            }
        }
        push_string(out, "collector", &jvm.collector);
        push_string(out, "executable", &jvm.executable.to_string_lossy());
        push_strings(out, "flags", &jvm.flags);
    });
}
