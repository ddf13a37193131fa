//! Parses statements. A semicolon after one is always optional.

use super::ast::{Body, ExprKind, Foreach, Loop, Name, Sort, SortBy, Statement};
use super::cursor::Cursor;
use super::expression::{expression, node, place};
use super::lexer::Kind;
use super::operator::{extractor, histogram};
use crate::diagnostic::{Diagnostic, Result};

pub fn body(cursor: &mut Cursor<'_>) -> Result<Body> {
    let start = cursor.position();
    let statements = block(cursor)?;
    Ok(Body { statements, tokens: cursor.position() - start })
}

fn block(cursor: &mut Cursor<'_>) -> Result<Vec<Statement>> {
    let opening = cursor.peek().span;
    cursor.expect("{")?;
    let mut statements = Vec::new();
    while !cursor.eat("}") {
        if matches!(cursor.peek().kind, Kind::End | Kind::Word("probe" | "function")) {
            return Err(Diagnostic::new(opening, "this `{` is never closed"));
        }
        statements.push(cursor.nested(statement)?);
    }
    Ok(statements)
}

fn statement(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let statement = match cursor.peek_text() {
        "{" => return block(cursor).map(Statement::Block),
        "if" => return if_chain(cursor),
        "while" => return while_loop(cursor),
        "for" => return for_loop(cursor),
        "foreach" => return foreach(cursor),
        "try" => return try_catch(cursor),
        ";" => Statement::EMPTY,
        "next" => Statement::Next(cursor.advance()),
        "break" => Statement::Break(cursor.advance()),
        "continue" => Statement::Continue(cursor.advance()),
        "return" => return_statement(cursor)?,
        "delete" => {
            cursor.advance();
            Statement::Delete(place(cursor, "a variable")?)
        }
        _ => Statement::Expression(expression(cursor)?),
    };
    cursor.eat(";");
    Ok(statement)
}

fn return_statement(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let span = cursor.advance();
    if !cursor.in_function {
        return Err(Diagnostic::new(span, "a probe cannot `return`").help("`next` leaves a handler"));
    }
    let has_value = !matches!(cursor.peek_text(), ";" | "}");
    Ok(Statement::Return(has_value.then(|| expression(cursor)).transpose()?, span))
}

fn while_loop(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let span = cursor.advance();
    cursor.expect("(")?;
    let condition = Some(expression(cursor)?);
    cursor.expect(")")?;
    Ok(Statement::Loop(Box::new(Loop { condition, step: None, body: cursor.nested(statement)?, span })))
}

fn for_loop(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let span = cursor.advance();
    cursor.expect("(")?;
    let mut clause = |closing: &str| {
        let clause = (cursor.peek_text() != closing).then(|| expression(cursor)).transpose()?;
        cursor.expect(closing).map(|()| clause)
    };
    let (first, condition, step) = (clause(";")?, clause(";")?, clause(")")?);
    let repeated = Statement::Loop(Box::new(Loop { condition, step, body: cursor.nested(statement)?, span }));
    Ok(Statement::Block(first.map(Statement::Expression).into_iter().chain([repeated]).collect()))
}

fn foreach(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let span = cursor.advance();
    cursor.expect("(")?;
    let mut sort = None;
    let (value, keys) = loop_variables(cursor, &mut sort)?;
    cursor.expect("in")?;
    let start = cursor.peek().span;
    let over = match histogram(cursor)? {
        Some(histogram) => histogram,
        None => ExprKind::Member(place(cursor, "the name of an array")?),
    };
    let over = node(over, cursor.span_from(start))?;
    if let Some(extractor) = extractor(cursor.peek_text()) {
        cursor.advance();
        if !direction(cursor, SortBy::Extracted(extractor), &mut sort)? {
            return Err(cursor.expected("`+` or `-`"));
        }
    }
    direction(cursor, SortBy::Value, &mut sort)?;
    let limit = cursor.eat("limit").then(|| expression(cursor)).transpose()?;
    cursor.expect(")")?;
    let body = cursor.nested(statement)?;
    Ok(Statement::Foreach(Box::new(Foreach { value, keys, over, sort, limit, body, span })))
}

/// Takes `key` or `[key, key]`, with any `value =` before it.
fn loop_variables(cursor: &mut Cursor<'_>, sort: &mut Option<Sort>) -> Result<(Option<Name>, Vec<Name>)> {
    let mut value = None;
    if cursor.text_ahead(1) == "=" || cursor.text_ahead(2) == "=" {
        value = Some(cursor.variable("a variable")?);
        direction(cursor, SortBy::Value, sort)?;
        cursor.expect("=")?;
    }
    let mut position = 0;
    let mut key = |cursor: &mut Cursor<'_>| {
        let name = cursor.variable("a variable")?;
        direction(cursor, SortBy::Key(position), sort)?;
        position += 1;
        Ok(name)
    };
    Ok((value, if cursor.eat("[") { cursor.list("]", key)? } else { vec![key(cursor)?] }))
}

/// Takes any `+` or `-`, and says whether there was one.
fn direction(cursor: &mut Cursor<'_>, by: SortBy, sort: &mut Option<Sort>) -> Result<bool> {
    let sign @ ("+" | "-") = cursor.peek_text() else { return Ok(false) };
    let span = cursor.advance();
    match sort.replace(Sort { by, descending: sign == "-" }) {
        Some(_) => Err(Diagnostic::new(span, "a `foreach` sorts by one thing only")),
        None => Ok(true),
    }
}

fn try_catch(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let span = cursor.advance();
    let body = Box::new(Statement::Block(block(cursor)?));
    cursor.expect("catch")?;
    let mut message = None;
    if cursor.eat("(") {
        message = Some(cursor.variable("a variable")?);
        cursor.expect(")")?;
    }
    Ok(Statement::Try { body, message, handler: Box::new(Statement::Block(block(cursor)?)), span })
}

fn if_chain(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let mut branches = Vec::new();
    while cursor.eat("if") {
        cursor.expect("(")?;
        let condition = expression(cursor)?;
        cursor.expect(")")?;
        branches.push((condition, cursor.nested(statement)?));
        if !cursor.eat("else") {
            return Ok(Statement::If { branches, otherwise: None });
        }
    }
    Ok(Statement::If { branches, otherwise: Some(Box::new(cursor.nested(statement)?)) })
}
