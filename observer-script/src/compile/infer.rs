//! Type inference: each use of a variable constrains its type and its number of keys.

use super::builtin::{self, Builtin, Layout};
use super::link::Linked;
use super::types::{TypeVar, Types};
use crate::diagnostic::{Diagnostic, Result};
use crate::format::{Notation, Segment, Size};
use crate::limits;
use crate::source::Span;
use crate::syntax::ast::Type::{self, Long, Statistic, String as Text};
use crate::syntax::ast::{
    Arithmetic, Binary, Expr, ExprKind, Extractor, Foreach, Literal, Name, Place, Sort, SortBy, Statement,
};

/// The largest second argument of `@variance`.
const MAX_VARIANCE_SHIFT: i64 = 62;

pub fn infer<'a>(linked: &'a Linked<'a>) -> Result<Types<'a>> {
    let mut types = Types::declared(linked);
    // Functions come before their callers, so that a wrong argument is blamed, and not the function's body.
    let (functions, handlers): (Vec<_>, Vec<_>) =
        linked.routines.iter().enumerate().partition(|(_, routine)| routine.function.is_some());
    for (index, routine) in functions.into_iter().rev().chain(handlers) {
        let mut inference = Inference { linked, types: &mut types, routine: index, bare_return: None };
        inference.statement(&routine.body)?;
        inference.check_bare_return()?;
        if let Some(fallback) = routine.fallback {
            inference.match_overload(fallback)?;
        }
    }
    Ok(types)
}

pub fn gives_no_value(function: &str, span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("`{function}` gives no value"))
}

struct Inference<'t, 'a> {
    linked: &'a Linked<'a>,
    types: &'t mut Types<'a>,
    routine: usize,
    bare_return: Option<Span>,
}

impl<'a> Inference<'_, 'a> {
    fn check_bare_return(&self) -> Result<()> {
        match self.bare_return.zip(self.types.known(self.types.results[self.routine])) {
            Some((span, result)) => Err(Diagnostic::new(span, format!("this function must return {result}"))),
            None => Ok(()),
        }
    }

    fn match_overload(&mut self, other: usize) -> Result<()> {
        let routines = &self.linked.routines;
        let mut pairs = vec![(self.types.results[self.routine], self.types.results[other])];
        for (own, others) in routines[self.routine].parameters().zip(routines[other].parameters()) {
            pairs.push((self.types.local(self.routine, &own.text), self.types.local(other, &others.text)));
        }
        pairs.into_iter().try_for_each(|(own, others)| self.types.merge(own, others)).map_err(|_| {
            Diagnostic::new(
                routines[other].span,
                "this function's types differ from those of another overload",
            )
        })
    }

    fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        match statement {
            Statement::Expression(expr) => _ = self.effect(expr)?,
            Statement::If { branches, .. } => {
                branches.iter().try_for_each(|(condition, _)| self.expect(condition, Long).map(drop))?;
            }
            Statement::Loop(repeated) => {
                if let Some(condition) = &repeated.condition {
                    self.expect(condition, Long)?;
                }
                if let Some(step) = &repeated.step {
                    self.effect(step)?;
                }
            }
            Statement::Foreach(foreach) => self.foreach(foreach)?,
            Statement::Return(None, span) => self.bare_return = Some(*span),
            Statement::Return(Some(value), _) => {
                if let Some(found) = self.effect(value)? {
                    self.unify(value.span, found, self.types.results[self.routine])?;
                }
            }
            // With no keys, this empties an array of any shape.
            Statement::Delete(place) if place.keys.is_empty() => {}
            Statement::Delete(place) => _ = self.slice(place)?,
            Statement::Try { message: Some(name), .. } => _ = self.assign_name(name, Text.into())?,
            _ => {}
        }
        statement.parts().1.into_iter().try_for_each(|inner| self.statement(inner))
    }

    fn foreach(&mut self, Foreach { value, keys, over, sort, limit, span, .. }: &'a Foreach) -> Result<()> {
        if let Some(limit) = limit {
            self.expect(limit, Long)?;
        }
        let ExprKind::Member(place) = &over.kind else {
            self.histogram(over)?;
            if keys.len() != 1 || sort.is_some() {
                return Err(Diagnostic::new(
                    *span,
                    "a histogram's buckets have one key, and cannot be sorted",
                ));
            }
            return keys
                .iter()
                .chain(value)
                .try_for_each(|name| self.assign_name(name, Long.into()).map(drop));
        };
        let (element, key_vars) = self.variable(&place.name, keys.len())?;
        if !place.keys.is_empty() {
            self.slice(place)?;
        }
        if let Some(Sort { by: SortBy::Extracted(_), .. }) = sort {
            self.unify(over.span, element, Statistic.into())?;
        }
        let pairs = keys.iter().zip(key_vars).chain(value.iter().zip([element]));
        pairs.into_iter().try_for_each(|(name, type_var)| self.assign_name(name, type_var).map(drop))
    }

    /// Infers an expression that need not have a value.
    fn effect(&mut self, expr: &'a Expr) -> Result<Option<TypeVar>> {
        match &expr.kind {
            ExprKind::Call { function, arguments } => Ok(self.call(function, arguments)?.map(TypeVar::from)),
            _ => self.expr(expr).map(Some),
        }
    }

    fn expr(&mut self, expr: &'a Expr) -> Result<TypeVar> {
        match &expr.kind {
            ExprKind::Literal(literal) => Ok(literal.value_type().into()),
            ExprKind::Variable(place) => self.element(place),
            ExprKind::Argument(_) => Ok(Long.into()),
            ExprKind::Unary(_, operand) => self.expect(operand, Long),
            ExprKind::Binary(Binary::Compare(_), left, right) => {
                self.same_type(left, right).map(|_| Long.into())
            }
            ExprKind::Binary(operator, left, right) => {
                self.operand(left, *operator)?;
                self.operand(right, *operator)
            }
            ExprKind::Conditional { condition, then, otherwise } => {
                self.expect(condition, Long)?;
                self.same_type(then, otherwise)
            }
            ExprKind::Assign { target, operator, value } => {
                let value = match operator {
                    Some(operator) => self.operand(value, *operator)?,
                    None => self.expr(value)?,
                };
                self.assign(target, value)
            }
            ExprKind::Step { target, .. } => self.assign(target, Long.into()),
            ExprKind::Call { function, arguments } => {
                let result = self.call(function, arguments)?;
                result.map(TypeVar::from).ok_or_else(|| gives_no_value(&function.text, function.span))
            }
            ExprKind::Invoke { routine, arguments } => self.invoke(*routine, arguments),
            ExprKind::Saved(saved) => Ok(self.types.entry_value(*saved)),
            ExprKind::Save(saved, value) => {
                let wanted = self.types.entry_value(*saved);
                self.expect(value, wanted)
            }
            _ => self.long_operation(expr).map(|()| Long.into()),
        }
    }

    /// Infers the rarer expressions. They are separate to keep the stack frames of the recursion above small.
    fn long_operation(&mut self, expr: &'a Expr) -> Result<()> {
        match &expr.kind {
            ExprKind::Accumulate { target, value } => {
                self.statistic(target)?;
                self.expect(value, Long).map(drop)
            }
            ExprKind::Member(place) => self.slice(place).map(drop),
            ExprKind::Match { subject, .. } => self.expect(subject, Text).map(drop),
            ExprKind::Extract { extractor, source, shift } => {
                let global = self.statistic(source)?;
                let known = &mut self.types.globals[global].variance_shift;
                if *extractor == Extractor::Variance
                    && (!(0..=MAX_VARIANCE_SHIFT).contains(shift) || known.get_or_insert(*shift) != shift)
                {
                    return Err(Diagnostic::new(
                        expr.span,
                        "a statistic has one shift for `@variance`, from 0 to 62",
                    ));
                }
                Ok(())
            }
            ExprKind::Bucket { histogram, index } => {
                self.histogram(histogram)?;
                self.expect(index, Long).map(drop)
            }
            ExprKind::Context(word) => Err(Diagnostic::new(expr.span, format!("there is no `{word}` here"))
                .help(format!(
                    "a mark has `$arg1` to `$arg{}`, `$$name`, `$$provider` and `$$vars`; a return with a result has `$return`",
                    limits::MARK_ARGUMENTS
                ))),
            ExprKind::Wildcard => {
                Err(Diagnostic::new(expr.span, "`*` is a key only for `foreach`, `delete` and `in`"))
            }
            _ => Err(Diagnostic::new(
                expr.span,
                "a histogram can only be printed by itself, or given a bucket's number",
            )),
        }
    }

    fn histogram(&mut self, expr: &'a Expr) -> Result<()> {
        let ExprKind::Histogram(source, buckets) = &expr.kind else { return Ok(()) };
        let global = self.statistic(source)?;
        let known = &mut self.types.globals[global].buckets;
        if known.get_or_insert(*buckets) != buckets {
            let message = format!("`{}` has a histogram of another shape elsewhere", source.name.text);
            return Err(Diagnostic::new(expr.span, message).help("feed a second global with the same values"));
        }
        Ok(())
    }

    /// Returns the position of the global.
    fn statistic(&mut self, place: &'a Place) -> Result<usize> {
        let global = self.declared_global(&place.name, "a statistic")?;
        let held = self.element(place)?;
        self.unify(place.name.span, held, Statistic.into()).map(|()| global)
    }

    fn declared_global(&self, Name { text, span }: &Name, what: &str) -> Result<usize> {
        self.types.global(self.routine, text).ok_or_else(|| {
            Diagnostic::new(*span, format!("{what} must be a global, and `{text}` is not one"))
                .help(format!("add `global {text}`"))
                .suggest(
                    text,
                    self.linked.globals.iter().map(|global| &*global.name.text).filter(|known| known != text),
                )
        })
    }

    /// Returns the type variables of the value and the keys of a variable that is used with `count` keys.
    fn variable(&mut self, name: &'a Name, count: usize) -> Result<(TypeVar, Vec<TypeVar>)> {
        if count == 0 && self.types.global(self.routine, &name.text).is_none() {
            return Ok((self.types.local(self.routine, &name.text), Vec::new()));
        }
        if count > limits::KEYS {
            return Err(Diagnostic::new(
                name.span,
                format!("there are more keys than the limit of {}", limits::KEYS),
            ));
        }
        let global = self.declared_global(name, "an array")?;
        let keys = self.types.globals[global].keys.take();
        let keys = keys.unwrap_or_else(|| (0..count).map(|_| self.types.type_var(None)).collect());
        let known = &mut self.types.globals[global];
        let elsewhere = match keys.len() {
            0 if known.declaration.size.is_some() || known.declaration.wraps => {
                "is declared as an array".into()
            }
            same if same == count => return Ok((known.value, known.keys.insert(keys).clone())),
            0 => "is not an array elsewhere".into(),
            1 => "has 1 key elsewhere".into(),
            other => format!("has {other} keys elsewhere"),
        };
        Err(Diagnostic::new(name.span, format!("`{}` {elsewhere}, and here has {count}", name.text)))
    }

    fn element(&mut self, place: &'a Place) -> Result<TypeVar> {
        self.keyed(place, |_| true)
    }

    fn slice(&mut self, place: &'a Place) -> Result<TypeVar> {
        self.keyed(place, |key| !matches!(key.kind, ExprKind::Wildcard))
    }

    fn keyed(&mut self, Place { name, keys }: &'a Place, has_type: fn(&Expr) -> bool) -> Result<TypeVar> {
        let (value, type_vars) = self.variable(name, keys.len())?;
        for (key, type_var) in keys.iter().zip(type_vars).filter(|(key, _)| has_type(key)) {
            self.expect(key, type_var)?;
        }
        Ok(value)
    }

    fn assign(&mut self, target: &'a Place, value: TypeVar) -> Result<TypeVar> {
        let held = self.element(target)?;
        self.store(&target.name, held, value)
    }

    fn assign_name(&mut self, name: &'a Name, value: TypeVar) -> Result<TypeVar> {
        let (held, _) = self.variable(name, 0)?;
        self.store(name, held, value)
    }

    fn store(&mut self, Name { text, span }: &Name, held: TypeVar, value: TypeVar) -> Result<TypeVar> {
        self.types.merge(held, value).map(|()| value).map_err(|(held, given)| {
            let kind = if self.types.global(self.routine, text).is_some() { "global" } else { "variable" };
            Diagnostic::new(
                *span,
                format!("the {kind} `{text}` is {held} elsewhere, and cannot be given {given}"),
            )
        })
    }

    fn expect(&mut self, expr: &'a Expr, wanted: impl Into<TypeVar>) -> Result<TypeVar> {
        let (wanted, found) = (wanted.into(), self.expr(expr)?);
        self.unify(expr.span, found, wanted).map(|()| wanted)
    }

    fn unify(&mut self, span: Span, found: TypeVar, wanted: TypeVar) -> Result<()> {
        let conflict = self.types.merge(wanted, found);
        conflict.map_err(|(wanted, found)| Diagnostic::new(span, format!("expected {wanted}, found {found}")))
    }

    fn same_type(&mut self, first: &'a Expr, second: &'a Expr) -> Result<TypeVar> {
        let type_var = self.expr(first)?;
        self.expect(second, type_var)
    }

    /// Infers an operand of an operator whose operands and result all have one type.
    fn operand(&mut self, expr: &'a Expr, operator: Binary) -> Result<TypeVar> {
        let wanted = if operator == Binary::Concatenate { Text } else { Long }.into();
        let found = self.expr(expr)?;
        self.unify(expr.span, found, wanted).map(|()| wanted).map_err(|error| match operator {
            Binary::Concatenate => error.help("`sprint(...)` makes a string of a long"),
            Binary::Arithmetic(Arithmetic::Add) if self.types.known(found) == Some(Text) => {
                error.help("strings are joined with `.`")
            }
            _ => error,
        })
    }

    fn invoke(&mut self, routine: usize, arguments: &'a [Expr]) -> Result<TypeVar> {
        for (argument, parameter) in arguments.iter().zip(self.linked.routines[routine].parameters()) {
            let wanted = self.types.local(routine, &parameter.text);
            self.expect(argument, wanted)?;
        }
        Ok(self.types.results[routine])
    }

    fn call(&mut self, function: &Name, arguments: &'a [Expr]) -> Result<Option<Type>> {
        let signature = builtin::resolve(function, arguments)?;
        match (signature.parameters, signature.builtin, arguments) {
            (Some(types), ..) => self.arguments(arguments, types)?,
            (_, Builtin::Print(Layout::Formatted), _) => {
                self.arguments(&arguments[1..], &formatted_types(arguments)?)?
            }
            (_, Builtin::Print(Layout::Values { delimited: true, .. }), [delimiter, ..])
                if !matches!(delimiter.kind, ExprKind::Literal(Literal::String(_))) =>
            {
                return Err(Diagnostic::new(delimiter.span, "a delimiter must be a string literal"));
            }
            (.., [only @ Expr { kind: ExprKind::Histogram(..), .. }]) => self.histogram(only)?,
            _ => arguments.iter().try_for_each(|argument| self.expr(argument).map(drop))?,
        }
        Ok(signature.result)
    }

    fn arguments(&mut self, arguments: &'a [Expr], types: &[Type]) -> Result<()> {
        arguments
            .iter()
            .zip(types)
            .try_for_each(|(argument, wanted)| self.expect(argument, *wanted).map(drop))
    }
}

/// The types that a format, the first of `arguments`, asks of all the others.
fn formatted_types(arguments: &[Expr]) -> Result<Vec<Type>> {
    let mut types = Vec::new();
    for segment in builtin::format_in(&arguments[0])? {
        let Segment::Conversion(conversion) = segment else { continue };
        let sizes = [conversion.width, conversion.precision];
        types.extend(sizes.iter().filter(|size| **size == Some(Size::Argument)).map(|_| Long));
        types.push(if conversion.style.notation == Notation::String { Text } else { Long });
    }
    let given = arguments.len() - 1;
    if given != types.len() {
        let message = format!("this format takes {}, not {given}", builtin::count_of_arguments(types.len()));
        return Err(Diagnostic::new(arguments[0].span, message));
    }
    Ok(types)
}
