//! Parses the top level of a script: globals, aliases and probes. Each kind keeps its source order.

use super::ast::{AliasDefinition, File, Global, Literal, Name, Point, Probe};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::statement::body;
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::limits;

pub fn file(cursor: &mut Cursor<'_>) -> Result<File> {
    let mut file = File::default();
    while cursor.peek().kind != Kind::End {
        match cursor.peek_text() {
            "probe" => probe_or_alias(cursor, &mut file)?,
            "global" => globals(cursor, &mut file.globals)?,
            ";" => _ = cursor.advance(),
            "function" => return Err(cursor.unsupported("defining functions")),
            word @ ("private" | "@define") => return Err(cursor.unsupported(&format!("`{word}`"))),
            word => return Err(cursor.expected("`probe` or `global`").suggest(word, ["probe", "global"])),
        }
    }
    Ok(file)
}

fn globals(cursor: &mut Cursor<'_>, globals: &mut Vec<Global>) -> Result<()> {
    cursor.advance();
    loop {
        let name = cursor.name("the name of a global")?;
        if matches!(cursor.peek_text(), "[" | "%") {
            return Err(cursor.unsupported("arrays"));
        }
        let initial = cursor.eat("=").then(|| literal(cursor)).transpose()?;
        globals.push(Global { name, initial });
        if !cursor.eat(",") {
            return Ok(());
        }
    }
}

fn literal(cursor: &mut Cursor<'_>) -> Result<Literal> {
    let negative = cursor.eat("-");
    match cursor.peek().kind {
        Kind::Number(number) => {
            cursor.advance();
            Ok(Literal::Long(if negative { number.wrapping_neg() } else { number }))
        }
        _ if negative => Err(cursor.expected("a number")),
        Kind::String(_) => cursor.string().map(Literal::String),
        _ => Err(cursor.expected("a number or a string")),
    }
}

fn probe_or_alias(cursor: &mut Cursor<'_>, file: &mut File) -> Result<()> {
    let doc = cursor.peek().doc;
    cursor.advance();
    let first = points(cursor)?;
    if cursor.peek_text() == "+=" {
        return Err(cursor.unsupported("aliases with an epilogue"));
    }
    if cursor.eat("=") {
        let names = first.into_iter().map(alias_name).collect::<Result<_>>()?;
        let (points, prologue) = (points(cursor)?, body(cursor)?);
        file.aliases.push(AliasDefinition { names, doc: doc.map(Into::into), points, prologue });
    } else {
        file.probes.push(Probe { points: first, body: body(cursor)? });
    }
    Ok(())
}

fn alias_name(point: Point) -> Result<Name> {
    if point.has_arguments() {
        Err(Diagnostic::unsupported(point.span, "arguments in the name of an alias"))
    } else if point.optional || point.path.contains('*') {
        Err(Diagnostic::new(point.span, "the name of an alias cannot hold `*` or `?`"))
    } else {
        Ok(Name { text: point.path, span: point.span })
    }
}

fn points(cursor: &mut Cursor<'_>) -> Result<Vec<Point>> {
    let mut points = vec![point(cursor)?];
    while cursor.eat(",") {
        points.push(point(cursor)?);
    }
    Ok(points)
}

fn point(cursor: &mut Cursor<'_>) -> Result<Point> {
    let start = cursor.peek().span;
    let (mut path, mut arguments) = (String::new(), Vec::new());
    loop {
        component(cursor, &mut path)?;
        arguments.push(cursor.eat("(").then(|| component_argument(cursor)).transpose()?);
        if !cursor.eat(".") {
            break;
        }
        path.push('.');
    }
    let span = cursor.span_from(start);
    if path.len() > limits::NAME_BYTES {
        let message = format!("this probe point is longer than the limit of {} bytes", limits::NAME_BYTES);
        return Err(Diagnostic::new(span, message));
    }
    let optional = cursor.eat("?");
    match cursor.peek_text() {
        "!" => Err(cursor.unsupported("`!` after a probe point")),
        "if" => {
            Err(cursor.unsupported("conditions on probe points").help("use `if (...) next` in the handler"))
        }
        _ => Ok(Point { path, arguments, optional, span }),
    }
}

/// Appends one component, which the lexer has split at each `*`.
fn component(cursor: &mut Cursor<'_>, path: &mut String) -> Result<()> {
    let at_part = |cursor: &Cursor<'_>| matches!(cursor.peek().kind, Kind::Word(_) | Kind::Symbol("*"));
    if cursor.peek_text() == "{" && !path.is_empty() && cursor.peek().joined {
        return Err(cursor.unsupported("braces in a probe point").help("list the points, with commas"));
    }
    if !at_part(cursor) {
        return Err(cursor.expected("a probe point"));
    }
    loop {
        path.push_str(cursor.peek_text());
        cursor.advance();
        if !(at_part(cursor) && cursor.peek().joined) {
            return Ok(());
        }
    }
}

fn component_argument(cursor: &mut Cursor<'_>) -> Result<Literal> {
    let argument = literal(cursor)?;
    cursor.expect(")")?;
    Ok(argument)
}
