//! Every bound on a script. Each is far above real use, and `docs/scripts.md` lists them.

use super::diagnostic::Diagnostic;
use super::source::Span;

pub const SOURCE_BYTES: usize = 1 << 20;

/// Counted after `$1` and its like are pasted in.
pub const TOKENS: usize = 1 << 20;

/// Of a variable, a function or a whole probe point.
pub const NAME_BYTES: usize = 256;

/// Blocks, brackets and prefix operators inside one another. This bounds the parser's stack.
pub const NESTING: usize = 100;

/// Operators on the longest path through an expression. This bounds the stack of every later stage.
pub const EXPRESSION_HEIGHT: usize = 400;

/// Room for the three longest names of an event, with every byte escaped.
pub const STRING_BYTES: usize = 128 << 10;

/// The most arguments that a USDT probe can have.
pub const MARK_ARGUMENTS: u8 = 12;

pub fn string_too_long(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("this string is longer than the limit of {STRING_BYTES} bytes"))
}
