//! Parses statements. A semicolon after one is always optional.

use super::ast::{Body, Statement};
use super::cursor::Cursor;
use super::expression::expression;
use super::lexer::Kind;
use crate::script::diagnostic::{Diagnostic, Result};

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
        if matches!(cursor.peek().kind, Kind::End | Kind::Word("probe")) {
            return Err(Diagnostic::new(opening, "this `{` is never closed"));
        }
        statements.push(cursor.nested(statement)?);
    }
    Ok(statements)
}

fn statement(cursor: &mut Cursor<'_>) -> Result<Statement> {
    let statement = match cursor.peek_text() {
        ";" => Statement::Block(Vec::new()),
        "{" => Statement::Block(block(cursor)?),
        "if" => if_chain(cursor)?,
        "next" => {
            cursor.advance();
            Statement::Next
        }
        "while" | "for" | "foreach" | "break" | "continue" => return Err(cursor.unsupported("loops")),
        word @ ("delete" | "try") => return Err(cursor.unsupported(&format!("`{word}`"))),
        "return" => {
            let error = Diagnostic::new(cursor.peek().span, "a probe cannot `return`");
            return Err(error.help("`next` leaves a handler"));
        }
        _ => Statement::Expression(expression(cursor)?),
    };
    cursor.eat(";");
    Ok(statement)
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
