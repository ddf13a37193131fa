//! Lowers calls. Each is resolved here, so none is dispatched by name later.

use observer_agent::capture::{Path, Root};
use observer_events::event::stack::Stack;
use observer_events::probe::Read;

use super::Lowering;
use super::statement::EnclosingBlock;
use crate::compile::builtin::{self, Builtin, Layout};
use crate::compile::captures::StaticValue;
use crate::diagnostic::{Diagnostic, Result};
use crate::format::{Conversion, Notation, Segment, Size};
use crate::program::{JavaQuery, LibraryFunction, Op, StackForm};
use crate::source::Span;
use crate::syntax::ast::{Expr, ExprKind, Literal, Name, Type};

impl<'a> Lowering<'a, '_, '_> {
    pub(super) fn invoke(&mut self, routine: usize, arguments: &'a [Expr], span: Span) -> Result<()> {
        arguments.iter().try_for_each(|argument| self.argument(argument).map(drop))?;
        self.call_routine(routine, span);
        Ok(())
    }

    pub(super) fn call_routine(&mut self, routine: usize, span: Span) {
        self.shared.iterations.note_call(
            self.index,
            routine,
            self.enclosing_blocks.iter().filter_map(EnclosingBlock::iterated),
            span,
        );
        self.emit(Op::Call(routine), span);
    }

    pub(super) fn call(&mut self, function: &Name, arguments: &'a [Expr], span: Span) -> Result<()> {
        let signature = builtin::resolve(function, arguments)?;
        match signature.builtin {
            Builtin::Print(layout) => self.print(layout, arguments, signature.result.is_none(), span),
            Builtin::Pause(query) => {
                self.capture(Read::Pause(query), span).map(|index| self.emit(Op::AppendCaptured(index), span))
            }
            Builtin::Derived(field) => self
                .capture(Read::Derived(field), span)
                .map(|index| self.emit(Op::AppendCaptured(index), span)),
            Builtin::OwnValue(index) => {
                let is_text = signature.result == Some(Type::String);
                self.emit(if is_text { Op::AppendCaptured(index) } else { Op::LoadCaptured(index) }, span);
                Ok(())
            }
            Builtin::Corrected => self.read_corrected(&arguments[0], span),
            Builtin::ReturnValue => {
                let arg = self.captures.result().ok_or_else(|| {
                    Diagnostic::new(span, "`returnval` needs a return that has a result")
                        .help("use it in `.return` of a system call, a JNI function or a native function")
                })?;
                self.capture(Read::Int { arg }, span).map(|index| self.emit(Op::LoadCaptured(index), span))
            }
            Builtin::Stack { form, full } => {
                self.stack(form, full, arguments, signature.result.is_none(), span)
            }
            Builtin::ReadLong { bytes, signed, on_bad_address } => {
                self.read_long(&arguments[0], bytes, signed, on_bad_address, span)
            }
            Builtin::ReadText { counted, on_bad_address } => {
                self.read_text(arguments, counted, on_bad_address, span)
            }
            Builtin::Library(of_call @ LibraryFunction::Call(_)) => {
                self.captures.expect_return(&function.text, span)?;
                let prints = signature.result.is_none();
                let ops =
                    [prints.then_some(Op::Open), Some(Op::Library(of_call)), prints.then_some(Op::Print)];
                ops.into_iter().flatten().for_each(|op| self.emit(op, span));
                Ok(())
            }
            Builtin::Library(LibraryFunction::Java(
                query @ (JavaQuery::Value | JavaQuery::Long | JavaQuery::Identity),
            )) => self.java_value(query, &arguments[0], span),
            Builtin::Library(function) => {
                // All CPUs have the same clock here, so the one that `cpu_clock_ns` names does not matter.
                let is_clock = matches!(function, LibraryFunction::Clock { .. });
                for argument in arguments {
                    if is_clock { self.effect(argument)? } else { _ = self.argument(argument)? }
                }
                self.emit(Op::Library(function), span);
                Ok(())
            }
        }
    }

    fn java_value(&mut self, query: JavaQuery, path: &Expr, span: Span) -> Result<()> {
        let ExprKind::Literal(Literal::String(text)) = &path.kind else {
            return Err(Diagnostic::new(
                path.span,
                "a path must be a string literal, since the agent reads it before the handler runs",
            ));
        };
        let text = format!(
            "{}{}",
            String::from_utf8_lossy(text).trim(),
            if query == JavaQuery::Identity { "@" } else { "" }
        );
        let parsed = Path::parse(text.as_bytes())
            .and_then(|path| if text.contains(',') { Err("give one path") } else { Ok(path) });
        if matches!(parsed.map_err(|why| Diagnostic::new(path.span, why))?.root, Root::Result | Root::Thrown)
            && self.captures.is_java_entry()
        {
            return Err(Diagnostic::new(path.span, "a call has no result as it begins")
                .help("add `.return` to the probe point"));
        }
        self.captures.capture_value(&text, self.shared.plan);
        self.literal_argument(text.as_bytes(), span);
        self.emit(Op::Library(LibraryFunction::Java(query)), span);
        Ok(())
    }

    fn stack(
        &mut self,
        form: StackForm,
        full: bool,
        arguments: &'a [Expr],
        to_output: bool,
        span: Span,
    ) -> Result<()> {
        // Libraries put dozens of frames between an event and the application's own code.
        let default_depth = if form == StackForm::Java {
            self.shared.plan.script_stack_depth.unwrap_or(64).into()
        } else {
            32
        };
        let depth = match arguments.first().map(|depth| self.captures.known(depth)) {
            None => default_depth,
            Some(Some(StaticValue::Constant(depth))) => depth,
            Some(_) => Stack::MAX_DEPTH.into(),
        };
        self.captures.capture_stack(depth.clamp(1, Stack::MAX_DEPTH.into()) as u16, self.shared.plan);
        if to_output {
            self.emit(Op::Open, span);
        }
        arguments.iter().try_for_each(|argument| self.value(argument))?;
        for default in [default_depth, full.into(), full.into()].into_iter().skip(arguments.len()) {
            self.emit(Op::Push(default), span);
        }
        self.emit(Op::Library(LibraryFunction::Stack(form)), span);
        if to_output {
            self.emit(Op::Print, span);
        }
        Ok(())
    }

    fn print(&mut self, layout: Layout, arguments: &'a [Expr], to_output: bool, span: Span) -> Result<()> {
        let may_hold_nul = layout == Layout::Formatted
            && builtin::format_in(&arguments[0])?
                .iter()
                .any(|segment| matches!(segment, Segment::Conversion(conversion) if conversion.style.may_give_nul()));
        if to_output || may_hold_nul {
            self.emit(Op::Open, span);
        }
        match layout {
            Layout::Formatted => self.append_formatted(arguments, span)?,
            Layout::Values { delimited, newline } => {
                let (delimiter, values) = arguments.split_at(delimited.into());
                for (index, value) in values.iter().enumerate() {
                    delimiter.iter().filter(|_| index > 0).try_for_each(|delimiter| self.value(delimiter))?;
                    self.append_plain(value)?;
                }
                // SystemTap adds no line to a histogram, which ends in an empty one.
                if newline && !matches!(values, [Expr { kind: ExprKind::Histogram(..), .. }]) {
                    self.emit(Op::AppendLiteral([b'\n'].into()), span);
                }
            }
        }
        if to_output || may_hold_nul {
            self.emit(if to_output { Op::Print } else { Op::CloseAtNul }, span);
        }
        Ok(())
    }

    /// Appends a string as it is, or a long in decimal.
    fn append_plain(&mut self, value: &'a Expr) -> Result<()> {
        let value_type = self.type_of_value(value)?;
        self.value(value)?;
        if value_type == Type::Long {
            self.emit(Op::AppendDecimal, value.span);
        }
        Ok(())
    }

    fn append_formatted(&mut self, arguments: &'a [Expr], span: Span) -> Result<()> {
        let mut values = arguments[1..].iter();
        let mut next =
            || values.next().ok_or_else(|| Diagnostic::new(span, "too few arguments for the format"));
        for segment in builtin::format_in(&arguments[0])? {
            match segment {
                Segment::Literal(text) => self.emit(Op::AppendLiteral(text.into()), span),
                Segment::Conversion(conversion) if conversion.is_plain() => self.append_plain(next()?)?,
                Segment::Conversion(conversion) => self.append_converted(conversion, &mut next, span)?,
            }
        }
        Ok(())
    }

    fn append_converted(
        &mut self,
        mut conversion: Conversion,
        next: &mut impl FnMut() -> Result<&'a Expr>,
        span: Span,
    ) -> Result<()> {
        if conversion.width == Some(Size::Argument) {
            self.value(next()?)?;
        }
        let precision = (conversion.precision == Some(Size::Argument)).then(&mut *next).transpose()?;
        if let Notation::Memory { hex } = conversion.style.notation {
            let stated = match conversion.precision.take() {
                Some(Size::Fixed(bytes)) => bytes,
                _ => 1,
            };
            self.read_memory(next()?, precision, stated, hex, span)?;
        } else {
            if let Some(precision) = precision {
                self.value(precision)?;
            }
            self.argument(next()?)?;
        }
        self.emit(Op::AppendConverted(Box::new(conversion)), span);
        Ok(())
    }
}
