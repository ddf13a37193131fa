//! One JSON object a line. Field names are a released interface: add, but never rename.

use super::push_number;
use crate::event::coverage::{Change, Coverage};
use crate::event::{
    Event, Flow, Loss, Method, Origin, Pid, Sink, Thread, Time, Unhooking, Update, Value, escape_controls,
};
use crate::probe::Alias;

pub struct JsonSink {
    /// By probe: its name, and the name of each of its values.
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

pub fn push_key(out: &mut Vec<u8>, key: &str) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(key.as_bytes());
    out.extend_from_slice(b"\":");
}

pub fn push_integer(out: &mut Vec<u8>, key: &str, number: impl itoa::Integer) {
    push_key(out, key);
    push_number(out, number);
}

pub fn push_true(out: &mut Vec<u8>, key: &str) {
    push_key(out, key);
    out.extend_from_slice(b"true");
}

pub fn push_null(out: &mut Vec<u8>, key: &str) {
    push_key(out, key);
    out.extend_from_slice(b"null");
}

/// `fields` must push at least one.
pub fn push_object(out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    fields(out);
    // In place of the first key's comma.
    out[start] = b'{';
    out.push(b'}');
}

pub fn push_line(out: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    push_object(out, fields);
    out.push(b'\n');
}

/// An object for each item.
pub fn push_list<T>(
    out: &mut Vec<u8>,
    key: &str,
    items: impl IntoIterator<Item = T>,
    mut fields: impl FnMut(&mut Vec<u8>, T),
) {
    push_key(out, key);
    out.push(b'[');
    for (position, item) in items.into_iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        push_object(out, |out| fields(out, item));
    }
    out.push(b']');
}

pub fn push_strings(out: &mut Vec<u8>, key: &str, texts: &[String]) {
    push_key(out, key);
    out.push(b'[');
    for (position, text) in texts.iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        push_text(out, text);
    }
    out.push(b']');
}

pub fn push_string(out: &mut Vec<u8>, key: &str, text: &str) {
    push_key(out, key);
    push_text(out, text);
}

pub fn push_text(out: &mut Vec<u8>, text: &str) {
    let start = out.len();
    let _ = serde_json::to_writer(&mut *out, text);
    // JSON allows DEL and the C1 controls as they are, but a terminal would act on them.
    if out[start..].iter().any(|byte| *byte >= 0x7f) {
        for c in String::from_utf8_lossy(&out.split_off(start)).chars() {
            let mut bytes = [0; 4];
            let plain = &*c.encode_utf8(&mut bytes);
            match escape_controls(plain) == plain {
                true => out.extend_from_slice(plain.as_bytes()),
                false => out.extend_from_slice(format!("\\u{:04x}", u32::from(c)).as_bytes()),
            }
        }
    }
}

pub fn push_thread(out: &mut Vec<u8>, thread: &Thread) {
    push_integer(out, "tid", thread.tid.0);
    push_string(out, "thread", thread.name());
    if let Some(id) = thread.virtual_id {
        push_integer(out, "virtual_thread_id", id);
    }
    if thread.java_name.is_none() {
        push_true(out, "thread_fallback");
    }
}

pub fn method_fields(out: &mut Vec<u8>, method: &Method) {
    push_string(out, "class", &method.class);
    push_string(out, "method", &method.name);
    push_string(out, "sig", &method.signature);
}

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

impl JsonSink {
    fn on_coverage(&mut self, coverage: &Coverage, out: &mut Vec<u8>) {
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

    fn on_unhooking(&mut self, Unhooking { time, pid, method }: Unhooking<'_>, out: &mut Vec<u8>) {
        open(out, time, pid, None, "jvmscope.unhooked", 0);
        method_fields(out, method);
        out.extend_from_slice(b"}\n");
    }

    fn on_loss(&mut self, loss: &Loss<'_>, out: &mut Vec<u8>) {
        open(out, loss.time, loss.pid, loss.thread, "jvmscope.lost", loss.depth);
        push_integer(out, "count", loss.count);
        out.extend_from_slice(b"}\n");
    }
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
            Update::Coverage(coverage) => self.on_coverage(coverage, out),
            Update::Unhooking(unhooking) => self.on_unhooking(unhooking, out),
            Update::Loss(loss) => self.on_loss(loss, out),
            _ => {}
        }
        Flow::Continue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_and_no_control_is_left_bare() {
        let text = "q\"\\\n\x1b\x7f\u{9b}\u{2028}é𐐀";
        let mut out = b"{\"a\":0".to_vec();
        push_string(&mut out, "text", text);
        let line = String::from_utf8(out).unwrap() + "}";
        assert_eq!(escape_controls(&line), line);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&line).unwrap()["text"], text);
    }
}
