//! Every bound on a script. Each is far above real use, and `docs/scripts.md` lists them.

use super::diagnostic::Diagnostic;
use super::source::Span;

pub const SOURCE_BYTES: usize = 1 << 20;

/// Counted after arguments are pasted in and macros are expanded.
pub const TOKENS: usize = 1 << 20;

/// The length of the name of a variable or a function, or of a whole probe point.
pub const NAME_BYTES: usize = 256;

/// Blocks, brackets and prefix operators inside one another. This bounds the parser's stack.
pub const NESTING: usize = 100;

/// Operators on the longest path through an expression. This bounds the stack of every later stage.
pub const EXPRESSION_HEIGHT: usize = 400;

/// Room for the three longest names of an event, with every byte escaped.
pub const STRING_BYTES: usize = 128 << 10;

/// The width or precision of one `printf` conversion.
pub const FORMAT_WIDTH: usize = 4096;

/// What one `%m` or `%M` may read. Each eight bytes take one of the few reads that a probe can make.
pub const MEMORY_DUMP_BYTES: usize = 64;

pub const MACRO_PARAMETERS: usize = 64;

/// The keys of one array.
pub const KEYS: usize = 32;

/// The buckets of one histogram, including those for values out of range.
pub const BUCKETS: usize = 128;

/// Different regular expressions, and the compiled size of each.
pub const PATTERNS: usize = 256;
pub const PATTERN_BYTES: usize = 256 << 10;

/// The points that the braces of one probe point expand to.
pub const BRACE_EXPANSIONS: usize = 1024;

/// SystemTap's minimum timer interval.
pub const TIMER_INTERVAL_NS: u64 = 100_000;

/// The default size of a `%` array. It matches SystemTap's, since it decides which elements the array keeps.
pub const WRAPPING_ENTRIES: usize = 2048;

/// Globals, or the locals of one handler.
pub const VARIABLES: usize = 2000;

/// Aliases defined in terms of one another.
pub const ALIAS_DEPTH: usize = 32;

/// Aliases and marks looked at, over all probe points. This also bounds expansions that match nothing.
pub const EXPANSION_STEPS: usize = 2 << 20;

/// One for each probe point, once wildcards and aliases are expanded.
pub const HANDLERS: usize = 10_000;

/// The tokens of all handlers, each with its prologues, and of the functions that they call.
pub const EXPANDED_TOKENS: usize = 2 << 20;

/// The points with `!` that one point is a fallback for, if only the target can say whether they exist.
pub const PREFERRED_POINTS: usize = 32;

/// The uses of `@entry` in one handler.
pub const ENTRY_VALUES: usize = 64;

/// What `@entry` keeps for all open calls. Past this, outer calls are forgotten.
pub const ENTRY_BYTES: usize = 64 << 20;

/// The open calls of one JNI function on one thread. HotSpot fires no return on some paths, so these can pile up.
pub const ENTRY_JNI_DEPTH: i64 = 4096;

/// Later warnings are dropped.
pub const WARNINGS: usize = 20;

/// The most arguments that a USDT probe can have.
pub const MARK_ARGUMENTS: u8 = 12;

/// The bounds on a running script, which `-D` changes.
#[derive(Clone, Copy, Debug)]
pub struct RunLimits {
    /// Loop iterations and calls in one run of a handler.
    pub actions: u64,
    /// The same limit for `begin`, `end` and `error` handlers.
    pub session_actions: u64,
    /// The default size of an array, if `-D` sets one.
    pub map_entries: Option<usize>,
    /// The string length that `-D` sets. As in SystemTap, a longer string is then truncated without an error.
    pub string_bytes: Option<usize>,
    pub call_depth: usize,
    /// The run-time errors that a script survives.
    pub errors: u64,
    /// What one run of a handler may print.
    pub output_bytes: usize,
    /// The memory for all variables, calls and strings being built.
    pub memory_bytes: usize,
}

impl RunLimits {
    pub const ACTIONS: u64 = 10_000_000;
    pub const MAP_ENTRIES: usize = 500_000;

    pub const DEFAULT: Self = Self {
        actions: Self::ACTIONS,
        session_actions: Self::ACTIONS,
        map_entries: None,
        string_bytes: None,
        call_depth: 10_000,
        errors: 0,
        output_bytes: 128 << 20,
        memory_bytes: 512 << 20,
    };
}

impl Default for RunLimits {
    fn default() -> Self {
        Self::DEFAULT
    }
}

pub fn string_too_long() -> String {
    format!("this string is longer than the limit of {STRING_BYTES} bytes")
}

pub fn nested_too_deep(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("this is nested deeper than the limit of {NESTING} levels"))
}

pub fn expands_too_far(span: Span, limit: usize, unit: &str) -> Diagnostic {
    Diagnostic::new(span, format!("the script expands past the limit of {limit} {unit}"))
}

pub fn format_too_wide() -> String {
    format!("a width or precision is over the limit of {FORMAT_WIDTH}")
}

pub fn too_many_variables(span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("there are more variables than the limit of {VARIABLES}"))
}
