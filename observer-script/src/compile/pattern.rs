//! POSIX extended regular expressions over bytes, in the syntax of the `regex` crate.

use std::fmt::Write;

use regex::bytes::{Regex, RegexBuilder};

use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::source::Span;

pub fn compile(pattern: &[u8], span: Span) -> Result<Regex> {
    let mut builder = RegexBuilder::new(&translate(pattern));
    builder.unicode(false).dot_matches_new_line(true);
    builder.size_limit(limits::PATTERN_BYTES).dfa_size_limit(limits::PATTERN_BYTES).build().map_err(|error| {
        // The crate's message quotes the translated pattern, and then gives the reason.
        let message = error.to_string();
        let reason = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Diagnostic::new(span, format!("this regular expression is not valid: {reason}"))
    })
}

fn translate(mut rest: &[u8]) -> String {
    let mut out = String::new();
    while let Some(&byte) = rest.split_off_first() {
        match (byte, rest) {
            (b'\\', [escaped, after @ ..]) => {
                literal(*escaped, &mut out);
                rest = after;
            }
            (b'[', _) => bracket(&mut rest, &mut out),
            (..0x80, _) => out.push(byte.into()),
            _ => literal(byte, &mut out),
        }
    }
    out
}

/// Inside brackets, POSIX gives meaning only to `^`, `-`, `]` and classes such as `[:digit:]`.
fn bracket(rest: &mut &[u8], out: &mut String) {
    out.push('[');
    if let Some(after) = rest.strip_prefix(b"^") {
        out.push('^');
        *rest = after;
    }
    let whole = rest.len();
    while let Some(&byte) = rest.split_off_first() {
        let is_first = rest.len() + 1 == whole;
        let class = rest
            .strip_prefix(b":")
            .map(|name| name.iter().take_while(|byte| byte.is_ascii_lowercase()).count());
        match (byte, class) {
            (b']', _) if !is_first => return out.push(']'),
            (b'-', _) if !is_first && !rest.starts_with(b"]") => out.push('-'),
            (b'[', Some(length)) if rest[1 + length..].starts_with(b":]") => {
                out.push('[');
                out.extend(rest[..length + 3].iter().map(|byte| char::from(*byte)));
                *rest = &rest[length + 3..];
            }
            _ => literal(byte, out),
        }
    }
}

fn literal(byte: u8, out: &mut String) {
    _ = write!(out, "\\x{byte:02x}");
}
