//! Turns one handler's syntax into typed actions on slots. Inference has already accepted that syntax.

use super::builtin;
use super::captures::Captures;
use super::points::Binding;
use super::slots::{Access, Globals, Slots};
use super::types::{Scope, Type, Types, gives_no_value, type_of_literal};
use crate::probe::Read;
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::program::{Action, Capture, Choice, Handler, Joined, Long, Operand, Part, Slot, Text};
use crate::script::source::Span;
use crate::script::syntax::ast::{Binary, Expr, ExprKind, Literal, Name, Statement};

/// Whether anything uses the value of an expression.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Value,
    Effect,
}

pub struct Lowering<'a, 'c> {
    binding: &'c Binding<'a>,
    scope: Scope,
    types: &'c Types<'a>,
    globals: &'c mut Globals<'a>,
    locals: Slots<'a>,
    pub(super) captures: Captures<'a, 'c>,
}

impl<'a, 'c> Lowering<'a, 'c> {
    pub fn new(
        binding: &'c Binding<'a>,
        scope: Scope,
        types: &'c Types<'a>,
        globals: &'c mut Globals<'a>,
        captures: Captures<'a, 'c>,
    ) -> Self {
        Self { binding, scope, types, globals, locals: Slots::default(), captures }
    }

    pub fn handler(mut self, statements: &[&'a Statement]) -> Result<Handler> {
        self.captures.survey(statements, self.types);
        let mut actions = Vec::new();
        for statement in statements {
            self.statement(statement, &mut actions)?;
            self.captures.passed(statement);
        }
        Ok(Handler { local_longs: self.locals.longs, local_strings: self.locals.strings, actions })
    }

    fn statement(&mut self, statement: &'a Statement, actions: &mut Vec<Action>) -> Result<()> {
        let action = match statement {
            Statement::Expression(expr) => self.effect(expr)?,
            Statement::Block(inner) => {
                return inner.iter().try_for_each(|inner| self.statement(inner, actions));
            }
            Statement::If { branches, otherwise } => Action::If {
                branches: branches
                    .iter()
                    .map(|(condition, then)| Ok((self.long(condition)?, self.branch(then)?)))
                    .collect::<Result<_>>()?,
                otherwise: otherwise.as_ref().map_or(Ok(Vec::new()), |otherwise| self.branch(otherwise))?,
            },
            Statement::Next => Action::Next,
        };
        actions.push(action);
        Ok(())
    }

    fn branch(&mut self, statement: &'a Statement) -> Result<Vec<Action>> {
        let mut actions = Vec::new();
        self.statement(statement, &mut actions)?;
        Ok(actions)
    }

    fn effect(&mut self, expr: &'a Expr) -> Result<Action> {
        if let ExprKind::Call { function, arguments } = &expr.kind
            && let Some(action) = self.action_call(function, arguments, expr.span)?
        {
            return Ok(action);
        }
        self.operand_for(expr, Use::Effect).map(Action::Evaluate)
    }

    pub(super) fn operand(&mut self, expr: &'a Expr) -> Result<Operand> {
        self.operand_for(expr, Use::Value)
    }

    fn operand_for(&mut self, expr: &'a Expr, usage: Use) -> Result<Operand> {
        match self.type_of(expr)? {
            Type::Long => self.long_for(expr, usage).map(Operand::Long),
            Type::String => self.text_for(expr, usage).map(Operand::Text),
        }
    }

    pub(super) fn long(&mut self, expr: &'a Expr) -> Result<Long> {
        self.long_for(expr, Use::Value)
    }

    fn long_for(&mut self, expr: &'a Expr, usage: Use) -> Result<Long> {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Literal(Literal::Long(value)) => Ok(Long::Literal(*value)),
            ExprKind::Variable(name) => self.slot(name, span, Access::Read).map(Long::Variable),
            ExprKind::Argument(arg) => self.capture(Read::Int { arg: *arg }, span).map(Long::Captured),
            ExprKind::Unary(operator, operand) => {
                self.long(operand).map(|it| Long::Unary(*operator, it.into()))
            }
            ExprKind::Binary(operator, left, right) => self.long_binary(*operator, left, right, span),
            ExprKind::Conditional { condition, then, otherwise } => {
                self.choice(condition, then, otherwise, Self::long).map(Long::Choose)
            }
            ExprKind::Assign { target, operator, value } => {
                let (slot, value) = (self.target(target, usage)?, Box::new(self.long(value)?));
                Ok(match operator {
                    Some(Binary::Arithmetic(operator)) => Long::Update(slot, *operator, value, span),
                    _ => Long::Assign(slot, value),
                })
            }
            ExprKind::Step { target, by, postfix } => {
                self.target(target, usage).map(|slot| Long::Step { slot, by: *by, postfix: *postfix })
            }
            ExprKind::Call { function, arguments } => self.long_call(function, arguments, span),
            ExprKind::Literal(Literal::String(_)) => Err(not_of_type(Type::Long, span)),
        }
    }

    fn long_binary(&mut self, operator: Binary, left: &'a Expr, right: &'a Expr, span: Span) -> Result<Long> {
        if let Binary::Compare(comparison) = operator
            && self.type_of(left)? == Type::String
        {
            return self
                .pair(left, right, Self::text)
                .map(|operands| Long::CompareTexts(comparison, operands));
        }
        let operands = self.pair(left, right, Self::long)?;
        Ok(match operator {
            Binary::Arithmetic(operator) => Long::Arithmetic(operator, operands, span),
            Binary::Compare(comparison) => Long::CompareLongs(comparison, operands),
            Binary::And => Long::And(operands),
            Binary::Or => Long::Or(operands),
            Binary::Concatenate => return Err(not_of_type(Type::Long, span)),
        })
    }

    fn text(&mut self, expr: &'a Expr) -> Result<Text> {
        self.text_for(expr, Use::Value)
    }

    fn text_for(&mut self, expr: &'a Expr, usage: Use) -> Result<Text> {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Literal(Literal::String(value)) => Ok(Text::Literal(value.clone())),
            ExprKind::Variable(name) => self.slot(name, span, Access::Read).map(Text::Variable),
            ExprKind::Binary(Binary::Concatenate, ..) => self.joined(Vec::new(), expr, span),
            ExprKind::Conditional { condition, then, otherwise } => {
                self.choice(condition, then, otherwise, Self::text).map(Text::Choose)
            }
            ExprKind::Assign { target, operator, value } => {
                let slot = self.target(target, usage)?;
                let value = match operator {
                    Some(_) => {
                        self.joined(vec![Part::Plain(Operand::Text(Text::Variable(slot)))], value, span)
                    }
                    None => self.text(value),
                };
                value.map(|value| Text::Assign(slot, value.into()))
            }
            ExprKind::Call { function, arguments } => self.text_call(function, arguments, span),
            _ => Err(not_of_type(Type::String, span)),
        }
    }

    fn joined(&mut self, mut parts: Vec<Part>, rest: &'a Expr, span: Span) -> Result<Text> {
        self.append_parts(rest, &mut parts)?;
        Ok(Text::Joined(Joined { parts, span }))
    }

    /// Flattens `a . b . c`, so that no string is built for `a . b`.
    pub(super) fn append_parts(&mut self, expr: &'a Expr, parts: &mut Vec<Part>) -> Result<()> {
        if let ExprKind::Binary(Binary::Concatenate, left, right) = &expr.kind {
            self.append_parts(left, parts)?;
            return self.append_parts(right, parts);
        }
        self.operand(expr).map(|operand| parts.push(Part::Plain(operand)))
    }

    fn pair<T>(
        &mut self,
        left: &'a Expr,
        right: &'a Expr,
        lower: fn(&mut Self, &'a Expr) -> Result<T>,
    ) -> Result<Box<[T; 2]>> {
        Ok(Box::new([lower(self, left)?, lower(self, right)?]))
    }

    fn choice<T>(
        &mut self,
        condition: &'a Expr,
        then: &'a Expr,
        otherwise: &'a Expr,
        lower: fn(&mut Self, &'a Expr) -> Result<T>,
    ) -> Result<Box<Choice<T>>> {
        let condition = self.long(condition)?;
        Ok(Box::new(Choice { condition, then: lower(self, then)?, otherwise: lower(self, otherwise)? }))
    }

    pub(super) fn capture(&mut self, read: Read, span: Span) -> Result<Capture> {
        self.captures.capture(read, span, &self.binding.name)
    }

    fn target(&mut self, target: &'a Name, usage: Use) -> Result<Slot> {
        if usage == Use::Value {
            self.slot(&target.text, target.span, Access::Read)?;
        }
        self.slot(&target.text, target.span, Access::Write)
    }

    fn slot(&mut self, name: &'a str, span: Span, access: Access) -> Result<Slot> {
        let holds = self.type_of_variable(name, span)?;
        match self.globals.access(name, access) {
            Some(slot) => Ok(slot),
            // SystemTap declares these two itself, so a local of that name would quietly mean something else.
            None if matches!(name, "argc" | "argv") => {
                Err(Diagnostic::unsupported(span, format!("`{name}`")).help("use `$#`, `$1` and `@1`"))
            }
            None => self.locals.position(name, holds, span).map(Slot::Local),
        }
    }

    fn type_of(&self, expr: &Expr) -> Result<Type> {
        match &expr.kind {
            ExprKind::Literal(literal) => Ok(type_of_literal(literal)),
            ExprKind::Variable(name) => self.type_of_variable(name, expr.span),
            ExprKind::Binary(Binary::Concatenate, ..) => Ok(Type::String),
            ExprKind::Argument(_) | ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Step { .. } => {
                Ok(Type::Long)
            }
            // An unknown type comes from the value, which is then the one to blame.
            ExprKind::Conditional { then: value, .. } | ExprKind::Assign { value, .. } => self.type_of(value),
            ExprKind::Call { function, arguments } => {
                builtin::resolve(function, arguments)?.result.ok_or_else(|| gives_no_value(function))
            }
        }
    }

    fn type_of_variable(&self, name: &str, span: Span) -> Result<Type> {
        self.types.of_variable(self.scope, name).ok_or_else(|| {
            let known = self.binding.written_variables().into_iter().chain(self.globals.names());
            let message =
                format!("`{name}` has no known type in `{}`: nothing gives it a value", self.binding.name);
            Diagnostic::new(span, message).suggest(name, known.filter(|known| *known != name))
        })
    }
}

/// Inference has ruled this out, but a mistake there must not become a panic.
pub(super) fn not_of_type(wanted: Type, span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("expected {wanted}"))
}
