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

/// The width or precision of one `printf` conversion.
pub const FORMAT_WIDTH: usize = 4096;

/// What one run of one handler may print.
pub const HANDLER_OUTPUT_BYTES: usize = 16 << 20;

/// Globals, or the locals of one handler.
pub const VARIABLES: usize = 2000;

/// Aliases defined in terms of one another.
pub const ALIAS_DEPTH: usize = 32;

/// Aliases and marks looked at, over all probe points. This also bounds expansions that match nothing.
pub const EXPANSION_STEPS: usize = 2 << 20;

/// One for each probe point, once wildcards and aliases are expanded.
pub const HANDLERS: usize = 10_000;

/// The tokens of all handlers, each with its prologues.
pub const EXPANDED_TOKENS: usize = 2 << 20;

/// Later warnings are dropped.
pub const WARNINGS: usize = 20;

/// The most arguments that a USDT probe can have.
pub const MARK_ARGUMENTS: u8 = 12;

pub fn string_too_long(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("this string is longer than the limit of {STRING_BYTES} bytes"))
}

pub fn format_too_wide(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("a width or precision is over the limit of {FORMAT_WIDTH}"))
}
