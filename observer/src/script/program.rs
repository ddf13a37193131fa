//! A compiled script. Its expressions are split by type and its variables are slots, so running it checks no
//! types and looks up no names. A span is kept only where running can fail.

use super::format::Style;
use super::source::{Sources, Span};
use super::syntax::ast::{Arithmetic, Bytes, Comparison, Unary};

#[derive(Debug, Default)]
pub struct Program {
    pub(super) sources: Sources,
    pub(super) warnings: Vec<String>,
    /// With their initial values.
    pub(super) globals: Variables,
    pub(super) begin: Vec<Handler>,
    pub(super) end: Vec<Handler>,
    /// Indexed by `ProbeId`, and in source order for each probe.
    pub(super) on_probe: Vec<Vec<(View, Handler)>>,
}

impl Program {
    /// Rendered diagnostics about likely mistakes that do not stop the script, for standard error.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// Which method returns a handler sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// One for each entry, as the tapsets' aliases give them.
    Repaired,
    /// Those that the JVM fired.
    Raw,
}

#[derive(Debug, Default)]
pub struct Variables {
    pub longs: Vec<i64>,
    pub strings: Vec<Bytes>,
}

/// A position among the variables of one type.
#[derive(Clone, Copy, Debug)]
pub enum Slot {
    Global(usize),
    Local(usize),
}

#[derive(Debug, Default)]
pub struct Handler {
    pub local_longs: usize,
    pub local_strings: usize,
    pub actions: Vec<Action>,
}

#[derive(Debug)]
pub enum Action {
    /// Evaluates for the side effects.
    Evaluate(Operand),
    Print(Joined),
    If {
        branches: Vec<(Long, Vec<Action>)>,
        otherwise: Vec<Action>,
    },
    Next,
    Exit,
}

#[derive(Debug)]
pub enum Operand {
    Long(Long),
    Text(Text),
}

/// A position among an event's values.
#[derive(Clone, Copy, Debug)]
pub struct Capture {
    pub index: usize,
    pub span: Span,
}

#[derive(Debug)]
pub struct Choice<T> {
    pub condition: Long,
    pub then: T,
    pub otherwise: T,
}

#[derive(Debug)]
pub enum Long {
    Literal(i64),
    Variable(Slot),
    Captured(Capture),
    Unary(Unary, Box<Long>),
    Arithmetic(Arithmetic, Box<[Long; 2]>, Span),
    CompareLongs(Comparison, Box<[Long; 2]>),
    CompareTexts(Comparison, Box<[Text; 2]>),
    And(Box<[Long; 2]>),
    Or(Box<[Long; 2]>),
    Choose(Box<Choice<Long>>),
    Assign(Slot, Box<Long>),
    Update(Slot, Arithmetic, Box<Long>, Span),
    Step { slot: Slot, by: i64, postfix: bool },
    Pid,
    Tid,
    Target,
}

#[derive(Debug)]
pub enum Text {
    Literal(Bytes),
    Variable(Slot),
    Captured { capture: Capture, most_bytes: Option<Box<Long>> },
    Joined(Joined),
    Choose(Box<Choice<Text>>),
    Assign(Slot, Box<Text>),
    Execname,
    ThreadIndent(Box<Long>, Span),
}

/// A string built from parts: what `.`, `sprintf` and the print family all become.
#[derive(Debug)]
pub struct Joined {
    pub parts: Vec<Part>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Part {
    /// A string as it is, or a long in decimal.
    Plain(Operand),
    Converted(Box<Converted>),
}

#[derive(Debug)]
pub struct Converted {
    pub style: Style,
    pub width: Option<Long>,
    pub precision: Option<Long>,
    pub value: Operand,
}
