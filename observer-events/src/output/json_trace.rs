//! The trace as one JSON object per line. Field names are a released interface: add, but never rename.

use super::json::{method_fields, push_integer, push_null, push_string, push_thread, push_true};
use super::push_number;
use crate::event::coverage::{Change, Coverage};
use crate::event::{Event, Flow, Loss, Origin, Pid, Sink, Thread, Time, Unhooking, Update, Value};
use crate::probe::Alias;

pub struct JsonSink {
    /// For each probe id, the probe's name and the names of its values.
    probes: Vec<(String, Vec<String>)>,
}

impl JsonSink {
    pub fn new(aliases: &[&Alias]) -> Self {
        let names = |alias: &&Alias| {
            (alias.name.clone(), alias.fields.iter().map(|field| field.name.clone()).collect())
        };
        Self { probes: aliases.iter().map(names).collect() }
    }
}

/// Opens an object with the fields that every line has.
fn open(out: &mut Vec<u8>, time: Time, pid: Pid, thread: Option<&Thread>, probe: &str, depth: u32) {
    out.extend_from_slice(b"{\"time_ns\":");
    push_number(out, time.unix_ns);
    push_integer(out, "pid", pid.0);
    if let Some(thread) = thread {
        push_thread(out, thread);
    }
    push_string(out, "probe", probe);
    push_integer(out, "depth", depth);
}

fn push_coverage(coverage: &Coverage, out: &mut Vec<u8>) {
    let (probe, gap_ns) = match coverage.change {
        Change::WindowBegins => return,
        Change::GapBegins => ("jvmscope.gap_begin", None),
        Change::GapEnds(estimate) => ("jvmscope.gap_end", Some(estimate.gap_ns)),
    };
    open(out, coverage.time, coverage.pid, None, probe, 0);
    push_string(out, "probes", coverage.family.name());
    if let Some(gap_ns) = gap_ns {
        push_integer(out, "duration_ns", gap_ns);
    }
    out.extend_from_slice(b"}\n");
}

fn push_unhooking(Unhooking { time, pid, method }: Unhooking<'_>, out: &mut Vec<u8>) {
    open(out, time, pid, None, "jvmscope.unhooked", 0);
    method_fields(out, method);
    out.extend_from_slice(b"}\n");
}

fn push_loss(loss: &Loss<'_>, out: &mut Vec<u8>) {
    open(out, loss.time, loss.pid, loss.thread, "jvmscope.lost", loss.depth);
    push_integer(out, "count", loss.count);
    out.extend_from_slice(b"}\n");
}

impl Sink for JsonSink {
    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        if event.origin == Origin::Unmatched {
            return Flow::Continue;
        }
        let (probe, fields) = &self.probes[event.probe.index()];
        open(out, event.time, event.thread.pid, Some(event.thread), probe, event.depth);
        for (name, value) in fields.iter().zip(event.values) {
            match value {
                Value::Int(number) => push_integer(out, name, *number),
                Value::Unreadable => push_null(out, name),
                Value::Text(text) => push_string(out, name, text),
            }
        }
        if let Some(loader) = event.method.and_then(|method| method.loader.as_ref()) {
            push_string(out, "loader", loader);
        }
        if let Some(captured) = event.captured {
            super::values::push_json(out, &captured.decode());
        }
        if let Some(duration) = event.duration_ns {
            push_integer(out, "duration_ns", duration);
        }
        match event.origin {
            Origin::Unwound => push_true(out, "unwound"),
            Origin::EntryLost => push_true(out, "entry_lost"),
            Origin::Resumed => push_true(out, "began_earlier"),
            Origin::Fired | Origin::Unmatched => {}
        }
        if let Some(stack) = event.stack {
            super::stack::push_json(out, stack);
        }
        out.extend_from_slice(b"}\n");
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        match update {
            Update::Coverage(coverage) => push_coverage(coverage, out),
            Update::Unhooking(unhooking) => push_unhooking(unhooking, out),
            Update::Loss(loss) => push_loss(loss, out),
            _ => {}
        }
        Flow::Continue
    }
}
