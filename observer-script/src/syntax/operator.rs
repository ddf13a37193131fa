//! Parses the operators that are spelt with `@`. Macros have been expanded by now.

use super::ast::{Buckets, ExprKind, Extractor};
use super::cursor::Cursor;
use super::expression::{expression, node, place};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

const EXTRACTORS: [(&str, Extractor); 6] = [
    ("@count", Extractor::Count),
    ("@sum", Extractor::Sum),
    ("@min", Extractor::Min),
    ("@max", Extractor::Max),
    ("@avg", Extractor::Average),
    ("@variance", Extractor::Variance),
];

pub fn extractor(word: &str) -> Option<Extractor> {
    EXTRACTORS.iter().find(|(name, _)| *name == word).map(|(_, extractor)| *extractor)
}

pub fn at_operator(cursor: &mut Cursor<'_>) -> Result<ExprKind> {
    let (word, start) = (cursor.peek_text(), cursor.peek().span);
    if let Some(histogram) = histogram(cursor)? {
        let span = cursor.span_from(start);
        if !cursor.eat("[") {
            return Ok(histogram);
        }
        let index = Box::new(cursor.nested(expression)?);
        cursor.expect("]")?;
        return Ok(ExprKind::Bucket { histogram: Box::new(node(histogram, span)?), index });
    }
    if let Some(extractor) = extractor(word) {
        return parenthesised(cursor, |cursor| {
            let source = place(cursor, "a statistic")?;
            let shift =
                if extractor == Extractor::Variance && cursor.eat(",") { cursor.number()? } else { 0 };
            Ok(ExprKind::Extract { extractor, source, shift })
        });
    }
    let inner = |cursor: &mut Cursor<'_>| cursor.nested(expression).map(Box::new);
    match word {
        "@defined" => parenthesised(cursor, inner).map(ExprKind::Defined),
        "@entry" => parenthesised(cursor, inner).map(ExprKind::Entry),
        "@choose_defined" => parenthesised(cursor, |cursor| {
            let preferred = inner(cursor)?;
            cursor.expect(",")?;
            Ok(ExprKind::ChooseDefined(preferred, inner(cursor)?))
        }),
        "@probewrite" => parenthesised(cursor, |cursor| cursor.variable("a variable"))
            .map(|name| ExprKind::ProbeWrite(name.text)),
        "@cast" | "@var" | "@const" | "@perf" | "@kderef" | "@uderef" => {
            Err(Diagnostic::unsupported(start, format!("`{word}`"))
                .help("it reads no debug symbols or kernel state"))
        }
        _ => {
            let others =
                ["@hist_log", "@hist_linear", "@defined", "@choose_defined", "@probewrite", "@entry"];
            Err(Diagnostic::new(start, format!("there is no operator or macro `{word}`"))
                .suggest(word, EXTRACTORS.iter().map(|(name, _)| *name).chain(others)))
        }
    }
}

/// `None` if the next token begins no histogram.
pub fn histogram(cursor: &mut Cursor<'_>) -> Result<Option<ExprKind>> {
    let word @ ("@hist_log" | "@hist_linear") = cursor.peek_text() else { return Ok(None) };
    parenthesised(cursor, |cursor| {
        let source = place(cursor, "a statistic")?;
        let buckets = if word == "@hist_log" { Buckets::Logarithmic } else { linear_buckets(cursor)? };
        Ok(Some(ExprKind::Histogram(source, buckets)))
    })
}

fn linear_buckets(cursor: &mut Cursor<'_>) -> Result<Buckets> {
    let first = cursor.peek().span;
    let mut number = || cursor.expect(",").and_then(|()| cursor.number());
    let (start, stop, step) = (number()?, number()?, number()?);
    let span = cursor.span_from(first);
    if step <= 0 || stop < start {
        return Err(Diagnostic::new(
            span,
            "a histogram's start must not be past its stop, and its step must be positive",
        ));
    }
    if stop.abs_diff(start) / step.unsigned_abs() > limits::BUCKETS as u64 - 3 {
        let message = format!("this histogram has more than the limit of {} buckets", limits::BUCKETS);
        return Err(Diagnostic::new(span, message).help("make the step larger, or use `@hist_log`"));
    }
    Ok(Buckets::Linear { start, stop, step })
}

/// Takes the operator's name, and its arguments.
fn parenthesised<'a, T>(
    cursor: &mut Cursor<'a>,
    inside: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
) -> Result<T> {
    cursor.advance();
    cursor.expect("(")?;
    let parsed = inside(cursor)?;
    cursor.expect(")").map(|()| parsed)
}
