//! Lowers expressions. Operands are evaluated from left to right.

use observer_events::probe::Read;

use super::{Access, Lowering};
use crate::compile::infer::gives_no_value;
use crate::compile::{builtin, pattern};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::program::{Op, Slice, Target, Yield};
use crate::source::Span;
use crate::syntax::ast::{Arithmetic, Binary, Bytes, Comparison, Expr, ExprKind, Literal, Place, Type};

impl<'a> Lowering<'a, '_, '_> {
    /// `None` for a call that gives no value.
    pub(super) fn type_of(&self, expr: &Expr) -> Result<Option<Type>> {
        Ok(Some(match &expr.kind {
            ExprKind::Literal(literal) => literal.value_type(),
            ExprKind::Variable(place) => self.type_of_variable(&place.name)?,
            ExprKind::Binary(Binary::Concatenate, ..) | ExprKind::Histogram(..) => Type::String,
            // An unknown type comes from the value, so the error points at the value.
            ExprKind::Conditional { then: value, .. } | ExprKind::Assign { value, .. } => {
                self.type_of_value(value)?
            }
            ExprKind::Call { function, arguments } => {
                return Ok(builtin::resolve(function, arguments)?.result);
            }
            ExprKind::Invoke { routine, .. } => return Ok(self.result_of(*routine)),
            ExprKind::Save(..) => return Ok(None),
            ExprKind::Saved(saved) => {
                let value_type =
                    self.types.of_entry_value(*saved).filter(|value_type| *value_type != Type::Statistic);
                value_type.ok_or_else(|| {
                    Diagnostic::new(expr.span, "this `@entry` gives neither a long nor a string")
                        .help("it is evaluated at the entry, where the handler's own locals are not set")
                })?
            }
            _ => Type::Long,
        }))
    }

    pub(super) fn type_of_value(&self, expr: &Expr) -> Result<Type> {
        self.type_of(expr)?.ok_or_else(|| match &expr.kind {
            ExprKind::Invoke { routine, .. } => {
                gives_no_value(self.linked.name_of(&self.linked.routines[*routine]), expr.span)
            }
            _ => gives_no_value("this", expr.span),
        })
    }

    /// Evaluates for the side effects.
    pub(super) fn effect(&mut self, expr: &'a Expr) -> Result<()> {
        if matches!(expr.kind, ExprKind::Assign { .. } | ExprKind::Step { .. } | ExprKind::Accumulate { .. })
        {
            return self.change(expr, false);
        }
        if self.type_of(expr)?.is_none() {
            return self.value(expr);
        }
        let value_type = self.argument(expr)?;
        self.emit(if value_type == Type::String { Op::PopText } else { Op::Pop }, expr.span);
        Ok(())
    }

    /// Pushes a long, or a string of its own.
    pub(super) fn argument(&mut self, expr: &'a Expr) -> Result<Type> {
        let value_type = self.type_of_value(expr)?;
        self.open_if_text(value_type, expr.span);
        self.value(expr)?;
        if value_type == Type::String && !matches!(expr.kind, ExprKind::Variable(_)) {
            self.emit(Op::Fit, expr.span);
        }
        Ok(value_type)
    }

    pub(super) fn literal_argument(&mut self, text: &[u8], span: Span) {
        self.emit(Op::Open, span);
        self.emit(Op::AppendLiteral(text.into()), span);
    }

    /// Pushes a long, or appends a string.
    pub(super) fn value(&mut self, expr: &'a Expr) -> Result<()> {
        match &expr.kind {
            ExprKind::Binary(operator, left, right) => self.binary(*operator, left, right, expr.span),
            ExprKind::Conditional { condition, then, otherwise } => {
                self.value(condition)?;
                self.if_else(expr.span, |code| code.value(then), |code| code.value(otherwise))
            }
            ExprKind::Assign { .. } | ExprKind::Step { .. } | ExprKind::Accumulate { .. } => {
                self.change(expr, true)
            }
            ExprKind::Call { function, arguments } => self.call(function, arguments, expr.span),
            ExprKind::Invoke { routine, arguments } => self.invoke(*routine, arguments, expr.span),
            _ => self.operands_of(expr).map(|op| self.emit(op, expr.span)),
        }
    }

    /// Emits the operands of an expression that ends in one operation, and returns that operation.
    fn operands_of(&mut self, expr: &'a Expr) -> Result<Op> {
        Ok(match &expr.kind {
            ExprKind::Literal(Literal::Long(value)) => Op::Push(*value),
            ExprKind::Literal(Literal::String(value)) => Op::AppendLiteral(value.clone()),
            ExprKind::Variable(place) => match self.target(place, Access::Read)? {
                (_, Target::Element(array)) => Op::LoadElement(array),
                (Type::String, Target::Variable(slot)) => Op::AppendVariable(slot),
                (_, Target::Variable(slot)) => Op::Load(slot),
            },
            ExprKind::Argument(arg) => Op::LoadArgument(self.capture(Read::Int { arg: *arg }, expr.span)?),
            ExprKind::Save(_, value) => Op::Save(self.argument(value)?),
            ExprKind::Saved(saved) => Op::LoadSaved(saved.position),
            ExprKind::Unary(operator, operand) => self.value(operand).map(|()| Op::Unary(*operator))?,
            ExprKind::Member(place) => Op::Contains(self.slice(place, Access::Read)?),
            ExprKind::Match { subject, pattern } => {
                self.argument(subject)?;
                Op::Match(self.pattern(pattern, expr.span)?)
            }
            ExprKind::Extract { extractor, source, .. } => {
                Op::Extract(self.slice(source, Access::Read)?.array, *extractor)
            }
            ExprKind::Bucket { histogram, index } => {
                self.value(index)?;
                Op::LoadBucket(self.slice(self.histogram_source(histogram)?, Access::Read)?.array)
            }
            _ => Op::AppendHistogram(self.slice(self.histogram_source(expr)?, Access::Read)?.array),
        })
    }

    /// Inference has ruled out the error, but a mistake there must not become a panic.
    pub(super) fn histogram_source(&self, expr: &'a Expr) -> Result<&'a Place> {
        match &expr.kind {
            ExprKind::Histogram(source, _) => Ok(source),
            _ => Err(Diagnostic::new(expr.span, "this has no value here")),
        }
    }

    fn pattern(&mut self, text: &Bytes, span: Span) -> Result<usize> {
        let patterns = &mut self.shared.patterns;
        if let Some(known) = patterns.iter().position(|known| known == text) {
            return Ok(known);
        }
        if patterns.len() == limits::PATTERNS {
            return Err(Diagnostic::new(
                span,
                format!("there are more patterns than the limit of {}", limits::PATTERNS),
            ));
        }
        self.shared.code.patterns.push(pattern::compile(text, span)?);
        patterns.push(text.clone());
        Ok(patterns.len() - 1)
    }

    fn binary(&mut self, operator: Binary, left: &'a Expr, right: &'a Expr, span: Span) -> Result<()> {
        if let Binary::Compare(comparison) = operator {
            return self.compare(comparison, left, right, span);
        }
        self.value(left)?;
        match operator {
            Binary::And | Binary::Or => self.short_circuit(operator, right, span),
            Binary::Arithmetic(operator) => {
                self.value(right).map(|()| self.emit(Op::Arithmetic(operator), span))
            }
            _ => self.value(right),
        }
    }

    fn compare(&mut self, comparison: Comparison, left: &'a Expr, right: &'a Expr, span: Span) -> Result<()> {
        self.argument(left)?;
        let op = if self.argument(right)? == Type::String { Op::CompareTexts } else { Op::CompareLongs };
        self.emit(op(comparison), span);
        Ok(())
    }

    fn short_circuit(&mut self, operator: Binary, right: &'a Expr, span: Span) -> Result<()> {
        let truth_of_right = |code: &mut Self| {
            code.value(right)?;
            code.emit(Op::Push(0), span);
            code.emit(Op::CompareLongs(Comparison::NotEqual), span);
            Ok(())
        };
        let decided = |code: &mut Self| {
            code.emit(Op::Push((operator == Binary::Or).into()), span);
            Ok(())
        };
        match operator {
            Binary::Or => self.if_else(span, decided, truth_of_right),
            _ => self.if_else(span, truth_of_right, decided),
        }
    }

    /// Lowers an assignment of any kind. `used` says whether its value is needed.
    fn change(&mut self, expr: &'a Expr, used: bool) -> Result<()> {
        let access = if used { Access::Both } else { Access::Write };
        let yielding = |wanted| if used { wanted } else { Yield::Nothing };
        let op = match &expr.kind {
            ExprKind::Assign { target, operator, value } => {
                self.type_of_value(value)?;
                let (_, target) = self.target(target, access)?;
                match (self.argument(value)?, *operator) {
                    (Type::String, _) => Op::SetText { target, joins: operator.is_some(), yields: used },
                    (_, Some(Binary::Arithmetic(operator))) => {
                        Op::SetLong { target, operator: Some(operator), yields: yielding(Yield::After) }
                    }
                    _ => Op::SetLong { target, operator: None, yields: yielding(Yield::After) },
                }
            }
            ExprKind::Step { target, by, postfix } => {
                let (_, target) = self.target(target, access)?;
                self.emit(Op::Push(*by), expr.span);
                let yields = yielding(if *postfix { Yield::Before } else { Yield::After });
                Op::SetLong { target, operator: Some(Arithmetic::Add), yields }
            }
            ExprKind::Accumulate { target, value } => {
                let array = self.slice(target, Access::Write)?.array;
                self.value(value).map(|()| Op::Accumulate { array, yields: used })?
            }
            _ => return self.value(expr),
        };
        self.emit(op, expr.span);
        Ok(())
    }

    /// For an element, pushes its key.
    fn target(&mut self, place: &'a Place, access: Access) -> Result<(Type, Target)> {
        if !place.keys.is_empty() {
            self.key(place)?;
        }
        self.scalar(&place.name, access)
    }

    /// Pushes the key of an element or a slice. With no keys, the slice is the whole array.
    pub(super) fn slice(&mut self, place: &'a Place, access: Access) -> Result<Slice> {
        let given = self.key(place)?;
        Ok(Slice { array: self.array(&place.name, access)?, given })
    }

    fn key(&mut self, place: &'a Place) -> Result<u32> {
        self.emit(Op::Open, place.name.span);
        let mut given = 0;
        for (position, key) in
            place.keys.iter().enumerate().filter(|(_, key)| !matches!(key.kind, ExprKind::Wildcard))
        {
            let op = if self.argument(key)? == Type::String { Op::KeyText } else { Op::KeyLong };
            self.emit(op, key.span);
            given |= 1 << position;
        }
        Ok(given)
    }
}
