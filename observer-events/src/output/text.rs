//! The indented text trace, in the shape of SystemTap's `thread_indent`.

use std::io::Write;

use anstyle::{AnsiColor, Style};

use super::push_number;
use crate::event::coverage::{Change, Coverage};
use crate::event::{
    Event, Flow, Loss, Origin, Pid, Sink, Thread, UNREADABLE, Unhooking, Update, Value, escape_controls,
};
use crate::probe::{Alias, Meaning, TextPart};

/// Deeper lines give their depth as a number, and stay short enough for a pipe to keep them whole.
const MAX_INDENT: u32 = 2048;
const TIME_WIDTH: usize = 6;

enum Line {
    Method { arrow: &'static [u8; 3], fields: [usize; 3] },
    Other { name: String, text: Vec<TextPart> },
}

pub struct TextSink {
    /// Indexed by probe id. An event's values are its alias's fields, in order.
    lines: Vec<Line>,
    colour: bool,
    /// The number of JVMs seen. Lines show the pid once there are two.
    jvms: usize,
}

impl TextSink {
    pub fn new(aliases: &[&Alias], colour: bool) -> Self {
        let line = |alias: &&Alias| {
            let fields = ["class", "method", "sig"].map(|name| alias.field_position(name).unwrap_or(0));
            match alias.meaning {
                Meaning::MethodEntry => Line::Method { arrow: b"=> ", fields },
                Meaning::MethodReturn => Line::Method { arrow: b"<= ", fields },
                _ => Line::Other {
                    name: alias.name.trim_start_matches("hotspot.").into(),
                    text: alias.text.clone(),
                },
            }
        };
        Self { lines: aliases.iter().map(line).collect(), colour, jvms: 0 }
    }

    fn styled(&self, out: &mut Vec<u8>, style: Style, write: impl FnOnce(&mut Vec<u8>)) {
        if self.colour {
            let _ = write!(out, "{style}");
        }
        write(out);
        if self.colour {
            let _ = write!(out, "{style:#}");
        }
    }

    fn push_prefix(&self, out: &mut Vec<u8>, pid: Pid, thread: Option<&Thread>, in_call_ns: u64, depth: u32) {
        self.styled(out, Style::new().dimmed(), |out| {
            let mut digits = itoa::Buffer::new();
            let micros = digits.format(in_call_ns / 1000);
            out.resize(out.len() + TIME_WIDTH.saturating_sub(micros.len()), b' ');
            out.extend_from_slice(micros.as_bytes());
            out.push(b' ');
            if let Some(id) = thread.and_then(|thread| thread.virtual_id) {
                out.push(b'#');
                push_number(out, id);
                out.push(b'@');
            }
            match thread {
                Some(Thread { java_name: Some(name), .. }) => push_text(out, name),
                _ => {
                    out.push(b'[');
                    push_text(out, thread.map_or("any thread", Thread::name));
                    out.push(b']');
                }
            }
            out.push(b'(');
            if let Some(thread) = thread {
                if self.jvms > 1 {
                    push_number(out, pid.0);
                    out.push(b'/');
                }
                push_number(out, thread.tid.0);
            } else {
                push_number(out, pid.0);
            }
            out.extend_from_slice(b"):");
        });
        out.resize(out.len() + depth.min(MAX_INDENT) as usize, b' ');
        if depth > MAX_INDENT {
            let _ = write!(out, "[depth {depth}] ");
        }
    }

    fn push_coverage(&self, coverage: &Coverage, out: &mut Vec<u8>) {
        if coverage.change == Change::WindowBegins {
            return;
        }
        self.push_prefix(out, coverage.pid, None, 0, 0);
        self.styled(out, AnsiColor::Yellow.on_default(), |out| {
            let family = coverage.family.name();
            match coverage.change {
                Change::GapEnds(estimate) => {
                    let _ = write!(out, "-- gap ends: {family}");
                    push_duration(out, estimate.gap_ns);
                }
                _ => drop(write!(out, "-- gap begins: {family}, over the overhead budget")),
            }
        });
        out.push(b'\n');
    }

    fn push_unhooking(&self, Unhooking { pid, method, .. }: Unhooking<'_>, out: &mut Vec<u8>) {
        self.push_prefix(out, pid, None, 0, 0);
        self.styled(out, AnsiColor::Yellow.on_default(), |out| {
            let name = format!("{}.{}{}", method.class, method.name, method.signature);
            _ = write!(out, "-- unhooked: {}, over the overhead budget", escape_controls(&name));
        });
        out.push(b'\n');
    }

    fn push_loss(&self, loss: &Loss<'_>, out: &mut Vec<u8>) {
        self.push_prefix(out, loss.pid, loss.thread, loss.in_call_ns, loss.depth);
        self.styled(out, AnsiColor::Red.on_default().bold(), |out| {
            drop(write!(out, "-- lost {} events", loss.count))
        });
        out.push(b'\n');
    }
}

fn push_text(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(escape_controls(text).as_bytes());
}

fn push_value(out: &mut Vec<u8>, value: &Value, hex: bool) {
    match value {
        Value::Text(text) => push_text(out, text),
        Value::Unreadable => push_text(out, UNREADABLE),
        Value::Int(number) if hex => drop(write!(out, "{number:#x}")),
        Value::Int(number) => push_number(out, *number),
    }
}

fn push_duration(out: &mut Vec<u8>, nanoseconds: u64) {
    let (unit, scale) = match nanoseconds {
        ..1_000_000 => ("us", 1e3),
        1_000_000..1_000_000_000 => ("ms", 1e6),
        _ => ("s", 1e9),
    };
    let _ = write!(out, " ({:.3}{unit})", nanoseconds as f64 / scale);
}

impl Sink for TextSink {
    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        if event.origin == Origin::Unmatched {
            return Flow::Continue;
        }
        self.push_prefix(out, event.thread.pid, Some(event.thread), event.in_call_ns, event.depth);
        match &self.lines[event.probe.index()] {
            Line::Method { arrow, fields: [class, method, signature] } => {
                out.extend_from_slice(*arrow);
                push_value(out, &event.values[*class], false);
                out.push(b'.');
                push_value(out, &event.values[*method], false);
                push_value(out, &event.values[*signature], false);
                match event.origin {
                    Origin::Unwound => out.extend_from_slice(b" (unwound)"),
                    Origin::EntryLost => out.extend_from_slice(b" (entry lost)"),
                    Origin::Resumed => out.extend_from_slice(b" (began earlier)"),
                    Origin::Fired | Origin::Unmatched => {}
                }
            }
            Line::Other { name, text } => self.styled(out, AnsiColor::Cyan.on_default(), |out| {
                out.extend_from_slice(b"-- ");
                out.extend_from_slice(name.as_bytes());
                out.extend_from_slice(if text.is_empty() { b"" } else { b" " });
                for part in text {
                    match part {
                        TextPart::Literal(literal) => out.extend_from_slice(literal.as_bytes()),
                        TextPart::Field { index, hex } => push_value(out, &event.values[*index], *hex),
                    }
                }
                if let Some(duration) = event.duration_ns {
                    push_duration(out, duration);
                }
            }),
        }
        out.push(b'\n');
        if let Some(stack) = event.stack {
            stack.push_text(usize::MAX, out);
        }
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        match update {
            Update::JvmBegan(_) => self.jvms += 1,
            Update::Coverage(coverage) => self.push_coverage(coverage, out),
            Update::Unhooking(unhooking) => self.push_unhooking(unhooking, out),
            Update::Loss(loss) => self.push_loss(loss, out),
            _ => {}
        }
        Flow::Continue
    }
}
