//! A Java stack as Java prints one, and as JSON.

use super::json::{push_key, push_string};
use super::push_number;
use crate::event::escape_controls;
use crate::stack::{End, Frame, FrameKind, Stack};

pub fn push_text(out: &mut Vec<u8>, stack: &Stack) {
    let push = |out: &mut Vec<u8>, text: &str| out.extend_from_slice(escape_controls(text).as_bytes());
    let remark = |out: &mut Vec<u8>, text: &str| out.extend([b"\t... ", text.as_bytes(), b"\n"].concat());
    for frame in &stack.frames {
        let frame = match frame {
            Frame::Java { frame, .. } => frame,
            Frame::Unknown { reason, .. } => {
                remark(out, &format!("unknown: {reason}"));
                continue;
            }
        };
        out.extend_from_slice(b"\tat ");
        out.extend(escape_controls(&frame.class).bytes().map(|byte| if byte == b'/' { b'.' } else { byte }));
        out.push(b'.');
        push(out, &frame.method);
        out.push(b'(');
        match (frame.kind, &frame.file) {
            (FrameKind::Native, _) => out.extend_from_slice(b"Native Method"),
            (_, None) => out.extend_from_slice(b"Unknown Source"),
            (_, Some(file)) => {
                push(out, file);
                if let Some(line) = frame.line {
                    out.push(b':');
                    push_number(out, line);
                }
            }
        }
        out.extend_from_slice(b")\n");
    }
    match stack.end {
        End::Complete => {}
        End::Broken(reason) => remark(out, &format!("broken: {reason}")),
        end => remark(out, end.describe().1),
    }
}

pub fn push_json(out: &mut Vec<u8>, stack: &Stack) {
    push_key(out, "stack");
    out.push(b'[');
    for (position, frame) in stack.frames.iter().enumerate() {
        out.extend_from_slice(if position == 0 { b"" } else { b"," });
        let start = out.len();
        match frame {
            Frame::Java { frame, .. } => {
                push_string(out, "class", &frame.class);
                push_string(out, "method", &frame.method);
                push_string(out, "sig", &frame.signature);
                push_key(out, "line");
                match frame.line {
                    Some(line) => push_number(out, line),
                    None => out.extend_from_slice(b"null"),
                }
                push_string(out, "kind", frame.kind.name());
            }
            Frame::Unknown { reason, .. } => {
                push_string(out, "kind", "unknown");
                push_string(out, "reason", reason);
            }
        }
        // In place of the first key's comma.
        out[start] = b'{';
        out.push(b'}');
    }
    out.push(b']');
    push_string(out, "stack_end", stack.end.describe().0);
    if let End::Broken(reason) = stack.end {
        push_string(out, "stack_reason", reason);
    }
}
