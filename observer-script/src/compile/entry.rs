//! Splits `@entry(value)` in two: a handler at the call's entry saves the value, and the one at its return reads it.

use observer_events::probe::MarkKind;

use super::points::Site;
use super::specialise::take;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::syntax::ast::{EntryValue, Expr, ExprKind, Statement};

pub struct EntrySplitter<'a> {
    /// Where the code runs, if that is at a mark.
    pub site: Option<&'a Site>,
    pub in_function: bool,
    /// The position that the entry's routine will have.
    pub routine: usize,
    /// The statements of the entry's routine.
    pub saves: Vec<Statement>,
}

impl EntrySplitter<'_> {
    pub fn statement(&mut self, statement: &mut Statement) -> Result<()> {
        let (expressions, inner) = statement.parts_mut();
        expressions.into_iter().try_for_each(|expr| self.expr(expr))?;
        inner.into_iter().try_for_each(|inner| self.statement(inner))
    }

    fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        match &mut expr.kind {
            ExprKind::Entry(value) => {
                let value = Box::new(take(value));
                self.save(value, expr)
            }
            ExprKind::Argument(number) if self.has_lost(*number) => {
                Err(Diagnostic::new(expr.span, "a function's arguments are gone by the time that it returns")
                    .help(format!("use `@entry($arg{number})`, or `$return` for the result")))
            }
            other => other.operands_mut().into_iter().try_for_each(|operand| self.expr(operand)),
        }
    }

    fn has_lost(&self, argument: u8) -> bool {
        self.site
            .is_some_and(|site| site.mark.kind == MarkKind::FunctionReturn && !site.has_argument(argument))
    }

    fn save(&mut self, value: Box<Expr>, expr: &mut Expr) -> Result<()> {
        if self.in_function {
            return Err(Diagnostic::new(expr.span, "`@entry` cannot be used in a function")
                .help("use it in the handler and pass its value, or write the helper with @define"));
        }
        if self.site.is_none_or(|site| site.entry.is_none()) {
            return Err(Diagnostic::new(expr.span, "`@entry` is only for return probes, and cannot be nested").help(
                "those are `hotspot.method_return`, and `.return` of a system call, a JNI function or a native function; elsewhere, use a global keyed by `tid()`",
            ));
        }
        if self.saves.len() == limits::ENTRY_VALUES {
            let message =
                format!("this handler uses `@entry` more than the limit of {} times", limits::ENTRY_VALUES);
            return Err(Diagnostic::new(expr.span, message));
        }
        let saved = EntryValue { routine: self.routine, position: self.saves.len() };
        self.saves.push(Statement::Expression(Expr::synthetic(ExprKind::Save(saved, value), expr.span)));
        expr.kind = ExprKind::Saved(saved);
        Ok(())
    }
}
