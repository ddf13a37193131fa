//! `-D` and `-G`. Each setting is given a line of source, so that a bad one is shown like any other mistake.

use crate::diagnostic::{Diagnostic, Result};
use crate::limits::RunLimits;
use crate::source::{Sources, Span};
use crate::syntax::ast::{Literal, Type};

pub struct Setting<'a> {
    pub name: &'a str,
    value: &'a str,
    pub span: Span,
}

/// A limit's name, minimum, maximum and setter. Limits are applied in the order of [`LIMITS`].
type Limit = (&'static str, i64, i64, fn(&mut RunLimits, u64));

const LIMITS: &[Limit] = &[
    // As in SystemTap, `begin` and `end` get ten times as many.
    ("MAXACTION", 1, i64::MAX, |limits, n| {
        (limits.actions, limits.session_actions) = (n, n.saturating_mul(10))
    }),
    ("MAXACTION_INTERRUPTIBLE", 1, i64::MAX, |limits, n| limits.session_actions = n),
    ("MAXMAPENTRIES", 1, i32::MAX as i64, |limits, n| limits.map_entries = Some(n as usize)),
    // SystemTap's figure includes a final NUL.
    ("MAXSTRINGLEN", 2, 16 << 20, |limits, n| limits.string_bytes = Some(n as usize - 1)),
    ("MAXNESTING", 1, 10_000_000, |limits, n| limits.call_depth = n as usize),
    ("MAXERRORS", 0, i64::MAX, |limits, n| limits.errors = n),
    ("MAXOUTPUT", 1, 1 << 40, |limits, n| limits.output_bytes = n as usize),
    ("STP_MAXMEMORY", 1, 1 << 30, |limits, kib| limits.memory_bytes = (kib as usize) << 10),
];

pub fn locate<'a>(option: &str, given: &'a [(String, String)], sources: &mut Sources) -> Vec<Setting<'a>> {
    let locate = |(name, value): &'a (String, String)| {
        let line = observer_events::event::escape_controls(&format!("{option} {name}={value}")).into_owned();
        let range = option.len() + 1..line.len();
        Setting { name, value, span: Span::new(sources.add("<command line>", line.into()), range) }
    };
    given.iter().map(locate).collect()
}

/// Calls `warn` for each `-D` name that is not one of jvmscope's limits.
pub fn run_limits(defines: &[Setting<'_>], mut warn: impl FnMut(Span, Diagnostic)) -> Result<RunLimits> {
    let mut limits = RunLimits::DEFAULT;
    for &(name, min, max, apply) in LIMITS {
        for define in defines.iter().filter(|define| define.name == name) {
            let value = define.number().filter(|value| (min..=max).contains(value)).ok_or_else(|| {
                Diagnostic::new(define.span, format!("{name} takes a number from {min} to {max}"))
            })?;
            apply(&mut limits, value as u64);
        }
    }
    let names = || LIMITS.iter().map(|limit| limit.0);
    for Setting { name, span, .. } in defines.iter().filter(|define| names().all(|name| name != define.name))
    {
        let warning =
            Diagnostic::new(*span, format!("jvmscope has no limit `{name}`, so this has no effect"));
        warn(*span, warning.suggest(name, names()));
    }
    Ok(limits)
}

impl Setting<'_> {
    /// Parses the value for a global of this type.
    pub fn literal(&self, value_type: Type) -> Result<Literal> {
        if value_type == Type::String {
            return Ok(Literal::String(self.value.as_bytes().into()));
        }
        self.number().map(Literal::Long).ok_or_else(|| {
            Diagnostic::new(
                self.span,
                format!("the global `{}` is a long, and this is not a number", self.name),
            )
        })
    }

    fn number(&self) -> Option<i64> {
        let (sign, word) = self.value.strip_prefix('-').map_or((1, self.value), |word| (-1, word));
        crate::syntax::number_in(word).ok().map(|number| number.wrapping_mul(sign))
    }
}
