//! A named Java stack. No frame in it is a guess: what could not be known is a frame that says so.

use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Its text is decoded, but not escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaFrame {
    pub class: Rc<str>,
    pub method: Rc<str>,
    pub signature: Rc<str>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
    pub kind: FrameKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Java {
        frame: Rc<JavaFrame>,
        pc: u64,
    },
    /// Any number of frames that cannot be named, and why.
    Unknown {
        reason: &'static str,
        pc: u64,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum End {
    /// It reaches the thread's first frame, if the thread has any.
    #[default]
    Complete,
    /// There are more frames than were asked for.
    Cut,
    /// It reaches the base of a virtual thread.
    Continuation,
    /// The virtual thread's older frames are stored in the heap.
    Frozen,
    /// The walk could go no further, and why.
    Broken(&'static str),
}

impl End {
    /// A word for programs, and a phrase for people.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Complete => ("complete", ""),
            Self::Cut => ("cut", "cut here; --stack-depth shows more"),
            Self::Continuation => ("continuation", "the base of a virtual thread"),
            Self::Frozen => ("frozen", "the virtual thread's older frames are frozen in the heap"),
            Self::Broken(reason) => ("broken", reason),
        }
    }
}

/// Innermost frame first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    pub frames: Vec<Frame>,
    pub end: End,
}

impl Stack {
    pub const DEFAULT_DEPTH: u16 = 256;
    pub const MAX_DEPTH: u16 = 2048;
}
