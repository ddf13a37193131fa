//! A stack in the form of IcedTea's `jstack` functions.

use std::io::Write;

use observer_events::event::escape_controls;
use observer_events::event::stack::{FrameKind, Stack, StackElement, StackEnd};

/// Appends each frame, innermost first, followed by `separator`.
pub fn append(stack: &Stack, depth: usize, signatures: bool, blobs: bool, separator: u8, out: &mut Vec<u8>) {
    let shown = &stack.frames[..depth.min(stack.frames.len())];
    // As in IcedTea, a stack of exactly `depth` frames counts as truncated, and `<stack_lost>` precedes the last frame.
    let cut = stack.frames.len() >= depth || stack.end == StackEnd::Cut;
    let lost = !cut && matches!(stack.end, StackEnd::Broken(_) | StackEnd::Frozen);
    let mark = |out: &mut Vec<u8>, text: &str| out.extend(text.bytes().chain([separator]));
    if lost && shown.is_empty() {
        mark(out, "<stack_lost>");
    }
    for (position, frame) in shown.iter().enumerate() {
        if lost && position + 1 == shown.len() {
            mark(out, "<stack_lost>");
        }
        match frame {
            StackElement::Unknown { pc, .. } => _ = write!(out, "<unknown_frame@{pc:#x}>"),
            StackElement::Java { frame, pc, interpreted } => {
                _ = write!(out, "{}.{}", escape_controls(&frame.class), escape_controls(&frame.method));
                if signatures {
                    out.extend_from_slice(escape_controls(&frame.signature).as_bytes());
                }
                let blob = match (interpreted, frame.kind) {
                    (true, _) => "Interpreter",
                    (false, FrameKind::Native) => "native_nmethod",
                    (false, _) => "nmethod",
                };
                if blobs {
                    _ = write!(out, "<{blob}@{pc:#x}>");
                }
            }
        }
        out.push(separator);
    }
    if cut {
        mark(out, "<stack_truncated>");
    }
}
