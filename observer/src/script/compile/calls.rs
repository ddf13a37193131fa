//! Lowers calls of library functions. Each becomes a node of its own, so none is dispatched by name later.

use super::builtin::{self, Builtin};
use super::lower::{Lowering, not_of_type};
use super::types::Type;
use crate::probe::Read;
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::format::{Conversion, Segment, Size};
use crate::script::program::{Action, Converted, Joined, Long, Operand, Part, Text};
use crate::script::source::Span;
use crate::script::syntax::ast::{Expr, Name};

impl<'a> Lowering<'a, '_> {
    /// `None` for a function that gives a value.
    pub(super) fn action_call(
        &mut self,
        function: &Name,
        arguments: &'a [Expr],
        span: Span,
    ) -> Result<Option<Action>> {
        Ok(Some(match builtin::resolve(function, arguments)?.builtin {
            builtin @ (Builtin::Print | Builtin::Println) => {
                let mut parts = Vec::new();
                arguments.iter().try_for_each(|argument| self.append_parts(argument, &mut parts))?;
                parts.extend((builtin == Builtin::Println).then(|| literal(b"\n")));
                Action::Print(Joined { parts, span })
            }
            Builtin::Printf => Action::Print(self.formatted(arguments, span)?),
            Builtin::Exit => Action::Exit,
            _ => return Ok(None),
        }))
    }

    pub(super) fn long_call(&mut self, function: &Name, arguments: &'a [Expr], span: Span) -> Result<Long> {
        match builtin::resolve(function, arguments)?.builtin {
            Builtin::Pid => Ok(Long::Pid),
            Builtin::Tid => Ok(Long::Tid),
            Builtin::Target => Ok(Long::Target),
            _ => Err(not_of_type(Type::Long, span)),
        }
    }

    pub(super) fn text_call(&mut self, function: &Name, arguments: &'a [Expr], span: Span) -> Result<Text> {
        match builtin::resolve(function, arguments)?.builtin {
            Builtin::Sprintf => self.formatted(arguments, span).map(Text::Joined),
            Builtin::Pause(fact) => {
                Ok(Text::Captured { capture: self.capture(Read::Pause(fact), span)?, most_bytes: None })
            }
            Builtin::Execname => Ok(Text::Execname),
            Builtin::ThreadIndent => Ok(Text::ThreadIndent(self.long(&arguments[0])?.into(), span)),
            Builtin::UserString => self.user_string(&arguments[0], None, span),
            Builtin::UserStringN => self.user_string(&arguments[0], Some(&arguments[1]), span),
            _ => Err(not_of_type(Type::String, span)),
        }
    }

    fn user_string(&mut self, address: &Expr, length: Option<&'a Expr>, span: Span) -> Result<Text> {
        let pointer = self.captures.pointer_in(address)?;
        let (read, most_bytes) = match length.and_then(|length| self.captures.argument_in(length)) {
            Some(length) => (Read::Text { pointer, length }, None),
            // A computed length is not known at the probe, so all is read and then cut.
            None => (Read::NulTerminated { pointer }, length.map(|length| self.long(length)).transpose()?),
        };
        Ok(Text::Captured { capture: self.capture(read, span)?, most_bytes: most_bytes.map(Box::new) })
    }

    fn formatted(&mut self, arguments: &'a [Expr], span: Span) -> Result<Joined> {
        let mut values = arguments[1..].iter();
        let mut next =
            || values.next().ok_or_else(|| Diagnostic::new(span, "too few arguments for the format"));
        let mut parts = Vec::new();
        for segment in builtin::format_in(&arguments[0])? {
            match segment {
                Segment::Literal(text) => parts.push(literal(text)),
                Segment::Conversion(conversion) if conversion.is_plain() => {
                    self.append_parts(next()?, &mut parts)?
                }
                Segment::Conversion(conversion) => parts.push(self.converted(conversion, &mut next)?),
            }
        }
        Ok(Joined { parts, span })
    }

    fn converted(
        &mut self,
        conversion: Conversion,
        next: &mut impl FnMut() -> Result<&'a Expr>,
    ) -> Result<Part> {
        let mut size = |size| match size {
            None => Ok(None),
            Some(Size::Fixed(size)) => Ok(Some(Long::Literal(size as i64))),
            Some(Size::Argument) => self.long(next()?).map(Some),
        };
        let (width, precision) = (size(conversion.width)?, size(conversion.precision)?);
        let value = self.operand(next()?)?;
        Ok(Part::Converted(Box::new(Converted { style: conversion.style, width, precision, value })))
    }
}

fn literal(text: &[u8]) -> Part {
    Part::Plain(Operand::Text(Text::Literal(text.into())))
}
