//! Lowers reads of the JVM's memory. Each becomes a value that the probe captures.

use observer_events::probe::Read;

use super::Lowering;
use crate::compile::builtin::OnBadAddress;
use crate::compile::captures::{StaticValue, bare_argument, moved};
use crate::diagnostic::{Diagnostic, Result};
use crate::format::{Conversion, Notation};
use crate::limits;
use crate::program::{LibraryFunction, Op, TextFunction};
use crate::source::Span;
use crate::syntax::ast::Expr;

impl<'a> Lowering<'a, '_, '_> {
    pub(super) fn capture(&mut self, read: Read, span: Span) -> Result<usize> {
        self.captures.capture(read, span, self.shared.plan)
    }

    pub(super) fn read_long(
        &mut self,
        address: &Expr,
        bytes: u8,
        signed: bool,
        on_bad_address: OnBadAddress,
        span: Span,
    ) -> Result<()> {
        let index =
            self.capture(Read::IntAt { address: self.captures.address_in(address)?, bytes, signed }, span)?;
        let load = |code: &mut Self| {
            code.emit(Op::LoadCaptured(index), span);
            Ok(())
        };
        if on_bad_address == OnBadAddress::Error {
            return load(self);
        }
        self.emit(Op::IsUnreadable(index), span);
        let zero = |code: &mut Self| {
            code.warn_of_fault(span);
            code.emit(Op::Push(0), span);
            Ok(())
        };
        self.if_else(span, zero, load)
    }

    /// A script has no null, so a value that cannot be known is -1.
    pub(super) fn read_corrected(&mut self, wrong: &Expr, span: Span) -> Result<()> {
        let arg =
            self.captures.argument_in(wrong).ok_or_else(|| Diagnostic::new(span, "this takes an `$argN`"))?;
        let index = self.capture(Read::Corrected { arg }, span)?;
        let emit = |op: Op| {
            move |code: &mut Self| {
                code.emit(op, span);
                Ok(())
            }
        };
        self.emit(Op::IsUnreadable(index), span);
        self.if_else(span, emit(Op::Push(-1)), emit(Op::LoadCaptured(index)))
    }

    pub(super) fn read_text(
        &mut self,
        arguments: &'a [Expr],
        counted: bool,
        on_bad_address: OnBadAddress,
        span: Span,
    ) -> Result<()> {
        let (length, fallback) = (counted.then(|| &arguments[1]), arguments.get(1 + usize::from(counted)));
        let address = self.captures.address_in(&arguments[0])?;
        let (read, cut_to) =
            match (bare_argument(address), length.and_then(|length| self.captures.argument_in(length))) {
                (Some(pointer), Some(length)) => (Read::Text { pointer, length }, None),
                // A computed length is not known at the probe, so the whole string is read and then truncated.
                (Some(pointer), None) => (Read::NulTerminated { pointer }, length),
                (None, _) => (Read::TextAt { address }, length),
            };
        let index = self.capture(read, span)?;
        let append = |code: &mut Self| {
            code.append_captured(index, cut_to, on_bad_address == OnBadAddress::Unquoted, span)
        };
        if on_bad_address == OnBadAddress::Error && fallback.is_none() {
            return append(self);
        }
        self.emit(Op::IsUnreadable(index), span);
        let substitute = |code: &mut Self| {
            match on_bad_address {
                OnBadAddress::Warning => code.warn_of_fault(span),
                OnBadAddress::Unquoted => {
                    code.value(&arguments[0])?;
                    code.emit(Op::AppendConverted(Box::new(Conversion::pointer())), span);
                }
                OnBadAddress::Error | OnBadAddress::Empty => {}
            }
            if fallback.is_none() && counted && on_bad_address == OnBadAddress::Warning {
                code.emit(Op::AppendLiteral(b"<unknown>"[..].into()), span);
            }
            match fallback {
                Some(fallback) => code.value(fallback),
                None => Ok(()),
            }
        };
        self.if_else(span, substitute, append)
    }

    fn append_captured(
        &mut self,
        index: usize,
        cut_to: Option<&'a Expr>,
        quoted: bool,
        span: Span,
    ) -> Result<()> {
        if quoted {
            self.emit(Op::Open, span);
        }
        match cut_to {
            Some(length) => self.value(length).map(|()| self.emit(Op::AppendCapturedPrefix(index), span))?,
            None => self.emit(Op::AppendCaptured(index), span),
        }
        if quoted {
            self.emit(Op::Push(0), span);
            self.emit(Op::Push(1), span);
            self.emit(Op::Library(LibraryFunction::Text(TextFunction::Escape)), span);
        }
        Ok(())
    }

    /// Pushes the bytes for `%m` or `%M`. Their number is `length` if that is given, and else `stated`.
    pub(super) fn read_memory(
        &mut self,
        address: &Expr,
        length: Option<&Expr>,
        stated: usize,
        hex: bool,
        span: Span,
    ) -> Result<()> {
        let chain = self.captures.address_in(address)?;
        self.emit(Op::Open, span);
        if !hex
            && let Some((pointer, length)) =
                bare_argument(chain).zip(length.and_then(|it| self.captures.argument_in(it)))
        {
            return self
                .capture(Read::Text { pointer, length }, span)
                .map(|index| self.emit(Op::AppendCaptured(index), span));
        }
        let too_long = || {
            let limit = limits::MEMORY_DUMP_BYTES;
            Diagnostic::new(
                span,
                format!("the length of this read must be a constant, within the limit of {limit} bytes"),
            )
        };
        let total = match length.map(|length| self.captures.known(length)) {
            None => stated,
            Some(Some(StaticValue::Constant(bytes @ 0..))) => bytes as usize,
            Some(_) => return Err(too_long()),
        };
        if total > limits::MEMORY_DUMP_BYTES {
            return Err(too_long());
        }
        let mut done = 0;
        while done < total {
            let bytes = 1 << (total - done).min(8).ilog2();
            let address = moved(chain, done as i64).ok_or_else(too_long)?;
            let index = self.capture(Read::IntAt { address, bytes, signed: false }, span)?;
            self.emit(Op::LoadCaptured(index), span);
            self.emit(Op::AppendConverted(Box::new(Conversion::sized(Notation::Binary, bytes.into()))), span);
            done += usize::from(bytes);
        }
        Ok(())
    }

    fn warn_of_fault(&mut self, span: Span) {
        let place = self.linked.name_of(self.routine);
        self.literal_argument(format!("an address in `{place}` could not be read").as_bytes(), span);
        self.emit(Op::Library(LibraryFunction::Warn), span);
    }
}
