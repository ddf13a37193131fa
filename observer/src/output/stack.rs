//! A Java stack as JSON.

use super::json::{push_key, push_string};
use super::push_number;
use crate::stack::{End, Frame, Stack};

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
    if let End::Broken(reason) = &stack.end {
        push_string(out, "stack_reason", reason);
    }
}
