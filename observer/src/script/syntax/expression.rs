//! Parses expressions, with SystemTap's precedence. Every node is built by [`node`], which bounds the height.

use super::ast::{Arithmetic, Binary, Comparison, Expr, ExprKind, Literal, Name, Unary};
use super::cursor::Cursor;
use super::lexer::Kind;
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::limits;
use crate::script::source::Span;

/// An infix operator and how tightly it binds. Unlike in C, all comparisons bind alike.
fn infix(symbol: &str) -> Option<(Binary, u8)> {
    Some(match symbol {
        "||" => (Binary::Or, 1),
        "&&" => (Binary::And, 2),
        "|" => (Binary::Arithmetic(Arithmetic::BitOr), 3),
        "^" => (Binary::Arithmetic(Arithmetic::BitXor), 4),
        "&" => (Binary::Arithmetic(Arithmetic::BitAnd), 5),
        "==" => (Binary::Compare(Comparison::Equal), 6),
        "!=" => (Binary::Compare(Comparison::NotEqual), 6),
        "<" => (Binary::Compare(Comparison::Less), 6),
        "<=" => (Binary::Compare(Comparison::LessOrEqual), 6),
        ">" => (Binary::Compare(Comparison::Greater), 6),
        ">=" => (Binary::Compare(Comparison::GreaterOrEqual), 6),
        "<<" => (Binary::Arithmetic(Arithmetic::ShiftLeft), 7),
        ">>" => (Binary::Arithmetic(Arithmetic::ShiftRight), 7),
        "." => (Binary::Concatenate, 8),
        "+" => (Binary::Arithmetic(Arithmetic::Add), 9),
        "-" => (Binary::Arithmetic(Arithmetic::Subtract), 9),
        "*" => (Binary::Arithmetic(Arithmetic::Multiply), 10),
        "/" => (Binary::Arithmetic(Arithmetic::Divide), 10),
        "%" => (Binary::Arithmetic(Arithmetic::Remainder), 10),
        _ => return None,
    })
}

pub fn expression(cursor: &mut Cursor<'_>) -> Result<Expr> {
    let start = cursor.peek().span;
    let left = conditional(cursor)?;
    // `binary` has taken every comparison, so a symbol that ends in `=` assigns.
    let Some(operator) = cursor.peek_text().strip_suffix('=') else { return Ok(left) };
    let operator = infix(operator).map(|(operator, _)| operator);
    let target = assignable(left)?;
    cursor.advance();
    let value = Box::new(cursor.nested(expression)?);
    node(ExprKind::Assign { target, operator, value }, cursor.span_from(start))
}

fn conditional(cursor: &mut Cursor<'_>) -> Result<Expr> {
    let start = cursor.peek().span;
    let condition = binary(cursor, 0)?;
    if !cursor.eat("?") {
        return Ok(condition);
    }
    let then = Box::new(cursor.nested(expression)?);
    cursor.expect(":")?;
    let otherwise = Box::new(cursor.nested(conditional)?);
    node(ExprKind::Conditional { condition: Box::new(condition), then, otherwise }, cursor.span_from(start))
}

/// Takes operators that bind more tightly than `above`, from left to right.
fn binary(cursor: &mut Cursor<'_>, above: u8) -> Result<Expr> {
    let start = cursor.peek().span;
    let mut left = prefix(cursor)?;
    while let Some((operator, binding)) = infix(cursor.peek_text()).filter(|(_, binding)| *binding > above) {
        cursor.advance();
        let right = cursor.nested(|cursor| binary(cursor, binding))?;
        left = node(ExprKind::Binary(operator, Box::new(left), Box::new(right)), cursor.span_from(start))?;
    }
    Ok(left)
}

fn prefix(cursor: &mut Cursor<'_>) -> Result<Expr> {
    let operator = match cursor.peek_text() {
        "+" => Unary::Plus,
        "-" => Unary::Negate,
        "!" => Unary::Not,
        "~" => Unary::Complement,
        _ => return stepped(cursor),
    };
    let start = cursor.advance();
    let operand = Box::new(cursor.nested(prefix)?);
    node(ExprKind::Unary(operator, operand), cursor.span_from(start))
}

/// An operand, with any `++` or `--` before or after it.
fn stepped(cursor: &mut Cursor<'_>) -> Result<Expr> {
    let step =
        |cursor: &mut Cursor<'_>| if cursor.eat("++") { Some(1) } else { cursor.eat("--").then_some(-1) };
    let start = cursor.peek().span;
    let before = step(cursor);
    let operand = operand(cursor)?;
    refuse_unsupported_operator(cursor)?;
    let Some(by) = before.or_else(|| step(cursor)) else { return Ok(operand) };
    node(
        ExprKind::Step { target: assignable(operand)?, by, postfix: before.is_none() },
        cursor.span_from(start),
    )
}

fn refuse_unsupported_operator(cursor: &Cursor<'_>) -> Result<()> {
    match cursor.peek_text() {
        "[" | "in" => Err(cursor.unsupported("arrays")),
        "<<<" => Err(cursor.unsupported("statistics")),
        "=~" | "!~" => Err(cursor.unsupported("regular expressions")),
        "->" => {
            Err(Diagnostic::new(cursor.peek().span, "`->` needs debug symbols, which jvmscope does not read"))
        }
        _ => Ok(()),
    }
}

fn operand(cursor: &mut Cursor<'_>) -> Result<Expr> {
    let start = cursor.peek().span;
    let kind = match cursor.peek().kind {
        Kind::Number(number) => {
            cursor.advance();
            ExprKind::Literal(Literal::Long(number))
        }
        Kind::String(_) => ExprKind::Literal(Literal::String(cursor.string()?)),
        Kind::Symbol("(") => {
            cursor.advance();
            let inner = cursor.nested(expression)?;
            cursor.expect(")")?;
            return Ok(inner);
        }
        Kind::Symbol("[") => return Err(cursor.unsupported("arrays")),
        Kind::Word(word) if word.starts_with('@') => return Err(cursor.unsupported(&format!("`{word}`"))),
        Kind::Word(word) if word.starts_with('$') => mark_argument(word, cursor.advance())?,
        _ => variable_or_call(cursor)?,
    };
    node(kind, cursor.span_from(start))
}

fn mark_argument(word: &str, span: Span) -> Result<ExprKind> {
    match word.strip_prefix("$arg").and_then(|number| number.parse().ok()) {
        Some(number @ 1..=limits::MARK_ARGUMENTS) => Ok(ExprKind::Argument(number)),
        _ if word.starts_with("$$") => Err(Diagnostic::unsupported(span, format!("`{word}`"))),
        _ => Err(Diagnostic::new(span, format!("there is no `{word}`"))
            .help(format!("the arguments of a mark are `$arg1` to `$arg{}`", limits::MARK_ARGUMENTS))),
    }
}

fn variable_or_call(cursor: &mut Cursor<'_>) -> Result<ExprKind> {
    let name = cursor.name("an expression")?;
    if !cursor.eat("(") {
        return Ok(ExprKind::Variable(name.text));
    }
    let mut arguments = Vec::new();
    while !cursor.eat(")") {
        if !arguments.is_empty() && !cursor.eat(",") {
            return Err(cursor.expected("`,` or `)`"));
        }
        arguments.push(cursor.nested(expression)?);
    }
    Ok(ExprKind::Call { function: name, arguments })
}

fn assignable(expr: Expr) -> Result<Name> {
    match expr.kind {
        ExprKind::Variable(text) => Ok(Name { text, span: expr.span }),
        ExprKind::Argument(_) => Err(Diagnostic::new(expr.span, "the arguments of a mark are read-only")),
        _ => Err(Diagnostic::new(expr.span, "only a variable can be assigned to")),
    }
}

fn node(kind: ExprKind, span: Span) -> Result<Expr> {
    let height = kind.operands().map(|operand| operand.height + 1).max().unwrap_or(0);
    if height > limits::EXPRESSION_HEIGHT {
        let message =
            format!("this expression chains more than the limit of {} operators", limits::EXPRESSION_HEIGHT);
        return Err(Diagnostic::new(span, message).help("split it into several statements"));
    }
    Ok(Expr { kind, span, height })
}
