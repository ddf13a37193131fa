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
    Method { arrow: &'static [u8; 3] },
    Other { name: String, text: Vec<TextPart> },
}

pub struct TextSink {
    /// Indexed by probe id. An event's values are its alias's fields, in order.
    lines: Vec<Line>,
    colour: bool,
    /// The number of JVMs seen. Lines show the pid once there are two.
    jvms: usize,
    /// The thread of the last line, and what follows the time in its lines.
    last_thread: Option<Thread>,
    thread_label: Vec<u8>,
}

impl TextSink {
    pub fn new(aliases: &[&Alias], colour: bool) -> Self {
        let line = |alias: &&Alias| match alias.meaning {
            Meaning::MethodEntry => Line::Method { arrow: b"=> " },
            Meaning::MethodReturn => Line::Method { arrow: b"<= " },
            _ => Line::Other {
                name: alias.name.trim_start_matches("hotspot.").into(),
                text: alias.text.clone(),
            },
        };
        Self {
            lines: aliases.iter().map(line).collect(),
            colour,
            jvms: 0,
            last_thread: None,
            thread_label: Vec::new(),
        }
    }

    #[inline(always)]
    fn styled(&self, out: &mut Vec<u8>, style: Style, write: impl FnOnce(&mut Vec<u8>)) {
        if self.colour {
            let _ = write!(out, "{style}");
        }
        write(out);
        if self.colour {
            let _ = write!(out, "{style:#}");
        }
    }

    #[inline(always)]
    fn push_prefix(
        &mut self,
        out: &mut Vec<u8>,
        pid: Pid,
        thread: Option<&Thread>,
        in_call_ns: u64,
        depth: u32,
    ) {
        if thread.is_none() || thread != self.last_thread.as_ref() {
            self.label_thread(pid, thread);
        }
        self.styled(out, Style::new().dimmed(), |out| {
            push_time(out, in_call_ns / 1000);
            out.extend_from_slice(&self.thread_label);
        });
        out.resize(out.len() + depth.min(MAX_INDENT) as usize, b' ');
        if depth > MAX_INDENT {
            let _ = write!(out, "[depth {depth}] ");
        }
    }

    fn label_thread(&mut self, pid: Pid, thread: Option<&Thread>) {
        self.last_thread = thread.cloned();
        let out = &mut self.thread_label;
        out.clear();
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
        if thread.is_some() && self.jvms > 1 {
            push_number(out, pid.0);
            out.push(b'/');
        }
        push_number(out, thread.map_or(pid.0, |thread| thread.tid.0));
        out.extend_from_slice(b"):");
    }

    fn push_coverage(&mut self, coverage: &Coverage, out: &mut Vec<u8>) {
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

    fn push_unhooking(&mut self, Unhooking { pid, method, .. }: Unhooking<'_>, out: &mut Vec<u8>) {
        self.push_prefix(out, pid, None, 0, 0);
        self.styled(out, AnsiColor::Yellow.on_default(), |out| {
            _ = write!(out, "-- unhooked: {}, over the overhead budget", method.label());
        });
        out.push(b'\n');
    }

    fn push_loss(&mut self, loss: &Loss<'_>, out: &mut Vec<u8>) {
        self.push_prefix(out, loss.pid, loss.thread, loss.in_call_ns, loss.depth);
        self.styled(out, AnsiColor::Red.on_default().bold(), |out| {
            drop(write!(out, "-- lost {} events", loss.count))
        });
        out.push(b'\n');
    }
}

#[inline(always)]
fn push_time(out: &mut Vec<u8>, micros: u64) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(micros).as_bytes();
    if digits.len() < TIME_WIDTH {
        out.extend_from_slice(&[b' '; TIME_WIDTH][digits.len()..]);
    }
    out.extend_from_slice(digits);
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
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        if event.origin == Origin::Unmatched {
            return Flow::Continue;
        }
        self.push_prefix(out, event.thread.pid, Some(event.thread), event.in_call_ns, event.depth);
        match &self.lines[event.probe.index()] {
            Line::Method { arrow } => {
                out.extend_from_slice(*arrow);
                out.extend_from_slice(event.method.map_or(UNREADABLE, |method| method.label()).as_bytes());
                if let Some(captured) = event.captured {
                    _ = write!(out, "{}", captured.decode());
                }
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
                        TextPart::Optional { index, .. }
                            if event.values[*index].text().is_some_and(|text| text.is_empty()) => {}
                        TextPart::Optional { index, label } => {
                            out.extend_from_slice(label.as_bytes());
                            push_value(out, &event.values[*index], false);
                        }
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
            Update::JvmBegan(_) => (self.jvms, self.last_thread) = (self.jvms + 1, None),
            Update::Coverage(coverage) => self.push_coverage(coverage, out),
            Update::Unhooking(unhooking) => self.push_unhooking(unhooking, out),
            Update::Loss(loss) => self.push_loss(loss, out),
            _ => {}
        }
        Flow::Continue
    }
}
