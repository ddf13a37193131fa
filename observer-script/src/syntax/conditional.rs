//! The second pass of the preprocessor: `%( condition %? tokens %: tokens %)`.

use std::cmp::Ordering;

use super::ast::{Binary, Comparison, Literal};
use super::cursor::Cursor;
use super::expression::infix;
use super::lexer::{Kind, Token};
use super::macros::take_until;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

/// The release of SystemTap whose language this is.
const SYSTEMTAP_VERSION: &str = "4.8";

pub fn expand<'a>(tokens: &[Token<'a>], kernel_release: &str) -> Result<Vec<Token<'a>>> {
    let mut out = Vec::with_capacity(tokens.len());
    append_chosen(tokens, kernel_release, 0, &mut out).map(|()| out)
}

fn append_chosen<'a>(
    mut rest: &[Token<'a>],
    kernel_release: &str,
    depth: usize,
    out: &mut Vec<Token<'a>>,
) -> Result<()> {
    while let Some(token) = rest.split_off_first() {
        if token.text() == "@define" {
            // Only a library's definitions get here. A definition's `%(` begins its body, and not a conditional.
            let before = rest;
            let head = take_until(&mut rest, &[], &[], &["%("]);
            if head.and_then(|_| take_until(&mut rest, &["%("], &["%)"], &["%)"])).is_none() {
                rest = &[];
            }
            out.push(token.clone());
            out.extend_from_slice(&before[..before.len() - rest.len()]);
            continue;
        }
        if token.text() != "%(" {
            out.push(token.clone());
            continue;
        }
        if depth == limits::NESTING {
            return Err(limits::nested_too_deep(token.span));
        }
        let mut part = |ends: &[&str]| {
            take_until(&mut rest, &["%("], &["%)"], ends).ok_or_else(|| {
                Diagnostic::new(token.span, format!("this `%(` has no `{}`", ends[0]))
                    .help("write `%( condition %? ... %: ... %)`; for a remainder, write `% (`")
            })
        };
        let (condition, _) = part(&["%?"])?;
        let (then, end) = part(&["%)", "%:"])?;
        let otherwise = if end == "%:" { part(&["%)"])?.0 } else { &[] };
        let condition = [condition, &[Token { kind: Kind::Symbol("%?"), ..token.clone() }]].concat();
        append_chosen(
            if evaluate(&mut Cursor::new(&condition, None), kernel_release)? { then } else { otherwise },
            kernel_release,
            depth + 1,
            out,
        )?;
    }
    Ok(())
}

fn evaluate(cursor: &mut Cursor<'_>, kernel_release: &str) -> Result<bool> {
    let (mut any, mut all) = (false, true);
    loop {
        all &= comparison(cursor, kernel_release)?;
        if cursor.eat("||") {
            (any, all) = (any || all, true);
        } else if !cursor.eat("&&") {
            return if cursor.peek_text() == "%?" { Ok(any || all) } else { Err(cursor.expected("`%?`")) };
        }
    }
}

/// The left side of a comparison, by the way in which it is compared.
enum Subject {
    Literal(Literal),
    Version(String),
    /// Matched against a wildcard pattern.
    Setting(&'static str),
}

fn comparison(cursor: &mut Cursor<'_>, kernel_release: &str) -> Result<bool> {
    let subject = subject(cursor, kernel_release)?;
    let Some((Binary::Compare(how), _)) = infix(cursor.peek_text()) else {
        return Err(cursor.expected("a comparison"));
    };
    let start = cursor.advance();
    let other = cursor.literal()?;
    let tests_equality = matches!(how, Comparison::Equal | Comparison::NotEqual);
    let matching = |value: &str, pattern: &[u8]| {
        let matches = wildmatch::WildMatch::new(&String::from_utf8_lossy(pattern)).matches(value);
        if matches { Ordering::Equal } else { Ordering::Less }
    };
    Ok(how.accepts(match (subject, other) {
        (Subject::Literal(Literal::Long(left)), Literal::Long(right)) => left.cmp(&right),
        (Subject::Literal(Literal::String(left)), Literal::String(right)) => left.cmp(&right),
        (Subject::Setting(value), Literal::String(pattern)) if tests_equality => matching(value, &pattern),
        (Subject::Version(value), Literal::String(pattern)) if tests_equality => matching(&value, &pattern),
        (Subject::Version(left), Literal::String(right)) => {
            numbers_in(left.as_bytes()).cmp(&numbers_in(&right))
        }
        _ => return Err(Diagnostic::new(cursor.span_from(start), "these two cannot be compared that way")),
    }))
}

fn subject(cursor: &mut Cursor<'_>, kernel_release: &str) -> Result<Subject> {
    let subject = match cursor.peek_text() {
        "" | "-" => return cursor.literal().map(Subject::Literal),
        "kernel_vr" => Subject::Version(kernel_release.into()),
        "kernel_v" => Subject::Version(kernel_release.split('-').next().unwrap_or_default().into()),
        "systemtap_v" => Subject::Version(SYSTEMTAP_VERSION.into()),
        "arch" => {
            Subject::Setting(if cfg!(target_arch = "aarch64") { "arm64" } else { std::env::consts::ARCH })
        }
        "systemtap_privilege" => Subject::Setting("stapdev"),
        "runtime" => Subject::Setting("kernel"),
        "guru_mode" => Subject::Literal(Literal::Long(0)),
        "CONFIG_UPROBES" => Subject::Setting("y"),
        word if word.starts_with("CONFIG_") => Subject::Setting(""),
        _ => return Err(cursor.expected("a literal, `arch`, `kernel_v`, `systemtap_v` or their like")),
    };
    cursor.advance();
    Ok(subject)
}

fn numbers_in(version: &[u8]) -> Vec<u64> {
    let runs = version.split(|byte| !byte.is_ascii_digit());
    runs.filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok()).collect()
}
