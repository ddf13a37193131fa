//! Parses probe points. Braces are expanded here, so `a.{b,c}` leaves as two points.

use std::rc::Rc;

use super::ast::{Condition, Point};
use super::cursor::Cursor;
use super::expression::expression;
use super::lexer::Kind;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;

pub fn points(cursor: &mut Cursor<'_>) -> Result<Vec<Point>> {
    let mut points = point(cursor)?;
    while cursor.eat(",") {
        points.extend(point(cursor)?);
        if points.len() > limits::HANDLERS {
            return Err(limits::expands_too_far(cursor.peek().span, limits::HANDLERS, "handlers"));
        }
    }
    Ok(points)
}

fn point(cursor: &mut Cursor<'_>) -> Result<Vec<Point>> {
    let start = cursor.peek().span;
    let mut points = alternatives(cursor)?;
    while cursor.eat(".") {
        let endings = alternatives(cursor)?;
        let span = cursor.span_from(start);
        if points.len() * endings.len() > limits::BRACE_EXPANSIONS {
            return Err(limits::expands_too_far(span, limits::BRACE_EXPANSIONS, "points in braces"));
        }
        if points.iter().any(|point| point.optional || point.condition.is_some()) {
            return Err(Diagnostic::new(span, "`?`, `!` and `if` belong after a point's last component"));
        }
        let joined =
            points.iter().flat_map(|point| endings.iter().map(move |ending| point.followed_by(ending, span)));
        points = joined.collect();
        if points.iter().any(|point| point.path.len() > limits::NAME_BYTES) {
            let message =
                format!("this probe point is longer than the limit of {} bytes", limits::NAME_BYTES);
            return Err(Diagnostic::new(span, message));
        }
    }
    let sufficient = cursor.eat("!");
    let optional = sufficient || cursor.eat("?");
    let condition = cursor.eat("if").then(|| condition(cursor)).transpose()?;
    for point in &mut points {
        point.optional |= optional;
        point.sufficient |= sufficient;
        if point.condition.is_some() && condition.is_some() {
            return Err(Diagnostic::new(point.span, "this probe point has two conditions"));
        }
        point.condition = point.condition.take().or(condition.clone());
    }
    Ok(points)
}

fn condition(cursor: &mut Cursor<'_>) -> Result<Rc<Condition>> {
    let start = cursor.position();
    cursor.expect("(")?;
    let test = expression(cursor)?;
    cursor.expect(")")?;
    Ok(Rc::new(Condition { test, tokens: cursor.position() - start }))
}

/// Takes one component, or a list in braces.
fn alternatives(cursor: &mut Cursor<'_>) -> Result<Vec<Point>> {
    let start = cursor.peek().span;
    if cursor.eat("{") {
        let points = cursor.nested(points)?;
        return cursor.expect("}").map(|()| points);
    }
    // The lexer has split the component at each `*`.
    let at_part = |cursor: &Cursor<'_>| matches!(cursor.peek().kind, Kind::Word(_) | Kind::Symbol("*"));
    if !at_part(cursor) {
        return Err(cursor.expected("a probe point"));
    }
    let mut path = String::new();
    while path.is_empty() || (at_part(cursor) && cursor.peek().joined && path.len() <= limits::NAME_BYTES) {
        path.push_str(cursor.peek_text());
        cursor.advance();
    }
    let mut argument = None;
    if cursor.eat("(") {
        argument = Some(cursor.literal()?);
        cursor.expect(")")?;
    }
    let span = cursor.span_from(start);
    Ok(vec![Point {
        path,
        arguments: vec![argument],
        optional: false,
        sufficient: false,
        condition: None,
        span,
    }])
}
