//! Parses expressions, with SystemTap's precedence. Every node is built by [`node`], which bounds the height.

use super::ast::{Arithmetic, Binary, Comparison, Expr, ExprKind, Literal, Place, Unary};
use super::cursor::Cursor;
use super::lexer::Kind;
use super::operator::at_operator;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::source::Span;

/// How tightly `in` and `=~` bind, on the scale of [`infix`].
const MEMBERSHIP: u8 = 6;
const MATCHING: u8 = 7;

/// An infix operator and how tightly it binds. Unlike in C, all comparisons bind alike.
pub fn infix(symbol: &str) -> Option<(Binary, u8)> {
    Some(match symbol {
        "||" => (Binary::Or, 1),
        "&&" => (Binary::And, 2),
        "|" => (Binary::Arithmetic(Arithmetic::BitOr), 3),
        "^" => (Binary::Arithmetic(Arithmetic::BitXor), 4),
        "&" => (Binary::Arithmetic(Arithmetic::BitAnd), 5),
        "==" => (Binary::Compare(Comparison::Equal), 7),
        "!=" => (Binary::Compare(Comparison::NotEqual), 7),
        "<" => (Binary::Compare(Comparison::Less), 7),
        "<=" => (Binary::Compare(Comparison::LessOrEqual), 7),
        ">" => (Binary::Compare(Comparison::Greater), 7),
        ">=" => (Binary::Compare(Comparison::GreaterOrEqual), 7),
        "<<" => (Binary::Arithmetic(Arithmetic::ShiftLeft), 8),
        ">>" => (Binary::Arithmetic(Arithmetic::ShiftRight), 8),
        "." => (Binary::Concatenate, 9),
        "+" => (Binary::Arithmetic(Arithmetic::Add), 10),
        "-" => (Binary::Arithmetic(Arithmetic::Subtract), 10),
        "*" => (Binary::Arithmetic(Arithmetic::Multiply), 11),
        "/" => (Binary::Arithmetic(Arithmetic::Divide), 11),
        "%" => (Binary::Arithmetic(Arithmetic::Remainder), 11),
        _ => return None,
    })
}

pub fn expression(cursor: &mut Cursor<'_>) -> Result<Expr> {
    let start = cursor.peek().span;
    let left = conditional(cursor)?;
    if cursor.eat("<<<") {
        let (target, value) = (assignable(left)?, Box::new(cursor.nested(expression)?));
        return node(ExprKind::Accumulate { target, value }, cursor.span_from(start));
    }
    let symbol = cursor.peek_text();
    let Some(operator) = symbol.strip_suffix('=').filter(|_| infix(symbol).is_none()) else {
        return Ok(left);
    };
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
    // Only looser operators may follow an array's name or a pattern.
    let (mut left, mut below) = if above < MEMBERSHIP && cursor.eat("[") {
        let keys = keys(cursor)?;
        (node(membership(cursor, keys)?, cursor.span_from(start))?, MEMBERSHIP)
    } else {
        (prefix(cursor)?, u8::MAX)
    };
    loop {
        let fits = |binding: u8| above < binding && binding < below;
        let kind = match (cursor.peek_text(), infix(cursor.peek_text())) {
            ("in", _) if fits(MEMBERSHIP) => {
                below = MEMBERSHIP;
                membership(cursor, vec![left])?
            }
            ("=~" | "!~", _) if fits(MATCHING) => {
                below = MATCHING;
                matching(cursor, left)?
            }
            (_, Some((operator, binding))) if fits(binding) => {
                cursor.advance();
                let right = cursor.nested(|cursor| binary(cursor, binding))?;
                ExprKind::Binary(operator, Box::new(left), Box::new(right))
            }
            _ => return Ok(left),
        };
        left = node(kind, cursor.span_from(start))?;
    }
}

fn membership(cursor: &mut Cursor<'_>, keys: Vec<Expr>) -> Result<ExprKind> {
    cursor.expect("in")?;
    Ok(ExprKind::Member(Place { name: cursor.variable("the name of an array")?, keys }))
}

fn matching(cursor: &mut Cursor<'_>, subject: Expr) -> Result<ExprKind> {
    let negated = cursor.peek_text() == "!~";
    cursor.advance();
    if !matches!(cursor.peek().kind, Kind::String(_)) {
        return Err(cursor.expected("a regular expression, as a string literal"));
    }
    let start = subject.span;
    let kind = ExprKind::Match { subject: Box::new(subject), pattern: cursor.string()? };
    Ok(if negated { ExprKind::Unary(Unary::Not, node(kind, cursor.span_from(start))?.into()) } else { kind })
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
    if cursor.peek_text() == "->" {
        return Err(Diagnostic::new(
            cursor.peek().span,
            "`->` needs debug symbols, which jvmscope does not read",
        ));
    }
    let Some(by) = before.or_else(|| step(cursor)) else { return Ok(operand) };
    node(
        ExprKind::Step { target: assignable(operand)?, by, postfix: before.is_none() },
        cursor.span_from(start),
    )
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
        Kind::Symbol("[") => {
            return Err(cursor.expected("an expression").help("put brackets around it: `!([a, b] in c)`"));
        }
        Kind::Word(word) if word.starts_with('@') => at_operator(cursor)?,
        Kind::Word(word) if word.starts_with('$') => {
            cursor.advance();
            match word.strip_prefix("$arg").and_then(|number| number.parse().ok()) {
                Some(number @ 1..=limits::MARK_ARGUMENTS) => ExprKind::Argument(number),
                _ => ExprKind::Context(word.into()),
            }
        }
        Kind::Word(_) if cursor.text_ahead(1) == "(" => call(cursor)?,
        _ => ExprKind::Variable(place(cursor, "an expression")?),
    };
    node(kind, cursor.span_from(start))
}

fn call(cursor: &mut Cursor<'_>) -> Result<ExprKind> {
    let function = cursor.function()?;
    cursor.advance();
    let arguments =
        if cursor.eat(")") { Vec::new() } else { cursor.list(")", |cursor| cursor.nested(expression))? };
    Ok(ExprKind::Call { function, arguments })
}

pub fn place(cursor: &mut Cursor<'_>, expected: &str) -> Result<Place> {
    let name = cursor.variable(expected)?;
    Ok(Place { name, keys: if cursor.eat("[") { keys(cursor)? } else { Vec::new() } })
}

/// Takes what follows a `[`.
fn keys(cursor: &mut Cursor<'_>) -> Result<Vec<Expr>> {
    cursor.list("]", |cursor| match cursor.peek_text() {
        "*" => node(ExprKind::Wildcard, cursor.advance()),
        _ => cursor.nested(expression),
    })
}

fn assignable(expr: Expr) -> Result<Place> {
    match expr.kind {
        ExprKind::Variable(place) => Ok(place),
        ExprKind::Argument(_) => Err(Diagnostic::new(expr.span, "the arguments of a mark are read-only")),
        _ => Err(Diagnostic::new(expr.span, "only a variable can be assigned to")),
    }
}

pub fn node(kind: ExprKind, span: Span) -> Result<Expr> {
    let height = kind.operands().iter().map(|operand| operand.height + 1).max().unwrap_or(0);
    if height > limits::EXPRESSION_HEIGHT {
        let message =
            format!("this expression chains more than the limit of {} operators", limits::EXPRESSION_HEIGHT);
        return Err(Diagnostic::new(span, message).help("split it into several statements"));
    }
    Ok(Expr { kind, span, height })
}
