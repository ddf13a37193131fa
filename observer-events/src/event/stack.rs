//! A symbolised Java stack. No frame is a guess: a frame that could not be resolved is marked as unknown.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::text::escape_controls;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Interpreted,
    Compiled,
    /// Compiled into its caller.
    Inlined,
    /// A `native` method.
    Native,
}

impl FrameKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Interpreted => "interpreted",
            Self::Compiled => "compiled",
            Self::Inlined => "inlined",
            Self::Native => "native",
        }
    }
}

/// The names are decoded but not escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaFrame {
    pub class: Rc<str>,
    pub method: Rc<str>,
    pub signature: Rc<str>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
    pub kind: FrameKind,
}

/// Whole stacks are hashed for each event, and these few fields tell nearly all frames apart.
impl Hash for JavaFrame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.method, self.class.len(), self.line).hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StackElement {
    Java {
        frame: Rc<JavaFrame>,
        pc: u64,
        interpreted: bool,
    },
    /// Any number of frames that cannot be named, and why.
    Unknown {
        reason: Cow<'static, str>,
        pc: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum StackEnd {
    /// The stack reaches the thread's first frame, if the thread has any.
    #[default]
    Complete,
    /// There are more frames than were asked for.
    Cut,
    /// The stack reaches the base of a virtual thread.
    Continuation,
    /// The virtual thread's older frames are stored in the heap.
    Frozen,
    /// The stack walk failed, for this reason.
    Broken(Cow<'static, str>),
}

impl StackEnd {
    /// Returns a keyword for JSON, and a phrase for text.
    pub fn describe(&self) -> (&'static str, &str) {
        match self {
            Self::Complete => ("complete", ""),
            Self::Cut => ("cut", "more frames than were asked for"),
            Self::Continuation => ("continuation", "the base of a virtual thread"),
            Self::Frozen => ("frozen", "the virtual thread's older frames are frozen in the heap"),
            Self::Broken(reason) => ("broken", reason),
        }
    }
}

/// Innermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    pub frames: Vec<StackElement>,
    pub end: StackEnd,
}

impl Stack {
    pub const DEFAULT_DEPTH: u16 = 256;
    pub const MAX_DEPTH: u16 = 2048;

    /// Returns the stack as a capture of at most `depth` frames would give it, or `None` if it is no deeper than that.
    pub(crate) fn truncated(&self, depth: usize) -> Option<Self> {
        (self.frames.len() > depth)
            .then(|| Self { frames: self.frames[..depth].to_vec(), end: StackEnd::Cut })
    }

    /// Appends up to `depth` frames in the format of a Java stack trace.
    pub fn push_text(&self, depth: usize, out: &mut Vec<u8>) {
        let push = |out: &mut Vec<u8>, text: &str| out.extend_from_slice(escape_controls(text).as_bytes());
        let remark = |out: &mut Vec<u8>, text: &str| {
            out.extend([b"\t... ", escape_controls(text).as_bytes(), b"\n"].concat())
        };
        for frame in self.frames.iter().take(depth) {
            let frame = match frame {
                StackElement::Java { frame, .. } => frame,
                StackElement::Unknown { reason, .. } => {
                    remark(out, &format!("unknown: {reason}"));
                    continue;
                }
            };
            out.extend_from_slice(b"\tat ");
            out.extend(
                escape_controls(&frame.class).bytes().map(|byte| if byte == b'/' { b'.' } else { byte }),
            );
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
                        out.extend_from_slice(itoa::Buffer::new().format(line).as_bytes());
                    }
                }
            }
            out.extend_from_slice(b")\n");
        }
        match if self.frames.len() > depth { &StackEnd::Cut } else { &self.end } {
            StackEnd::Complete => {}
            StackEnd::Broken(reason) => remark(out, &format!("broken: {reason}")),
            end => remark(out, end.describe().1),
        }
    }
}
