//! A Java stack as JSON.

use super::json::{push_integer, push_list, push_null, push_string};
use crate::event::stack::{Stack, StackElement, StackEnd};

pub fn push_json(out: &mut Vec<u8>, stack: &Stack) {
    push_list(out, "stack", &stack.frames, |out, frame| match frame {
        StackElement::Java { frame, .. } => {
            push_string(out, "class", &frame.class);
            push_string(out, "method", &frame.method);
            push_string(out, "sig", &frame.signature);
            match frame.line {
                Some(line) => push_integer(out, "line", line),
                None => push_null(out, "line"),
            }
            push_string(out, "kind", frame.kind.name());
        }
        StackElement::Unknown { reason, .. } => {
            push_string(out, "kind", "unknown");
            push_string(out, "reason", reason);
        }
    });
    push_string(out, "stack_end", stack.end.describe().0);
    if let StackEnd::Broken(reason) = &stack.end {
        push_string(out, "stack_reason", reason);
    }
}
