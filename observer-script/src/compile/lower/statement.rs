//! Lowers statements. Each leaves both stacks as it found them.

use super::{Access, Lowering, raw_statistic};
use crate::diagnostic::{Diagnostic, Result};
use crate::program::{LibraryFunction, Op, Target};
use crate::source::Span;
use crate::syntax::ast::{Expr, ExprKind, Foreach, Loop, Name, Place, Statement, Type};

pub enum EnclosingBlock {
    Try,
    Loop { iterated: Option<u32>, breaks: Vec<usize>, continues: Vec<usize> },
}

impl EnclosingBlock {
    /// The array of a `foreach`.
    pub fn iterated(&self) -> Option<u32> {
        match self {
            Self::Loop { iterated, .. } => *iterated,
            Self::Try => None,
        }
    }
}

impl<'a> Lowering<'a, '_, '_> {
    pub(super) fn statement(&mut self, statement: &'a Statement) -> Result<()> {
        match statement {
            Statement::Expression(expr) => self.effect(expr),
            Statement::Block(inner) => {
                for statement in inner {
                    self.statement(statement)?;
                    self.captures.passed(statement);
                }
                self.captures.left(inner);
                Ok(())
            }
            Statement::If { branches, otherwise } => self.if_chain(branches, otherwise.as_deref()),
            Statement::Loop(repeated) => self.repeat(repeated),
            Statement::Foreach(foreach) => self.foreach(foreach),
            Statement::Break(span) => self.break_or_continue(true, *span),
            Statement::Continue(span) => self.break_or_continue(false, *span),
            Statement::Next(span) => {
                self.next(*span);
                Ok(())
            }
            Statement::Return(value, span) => self.return_value(value.as_ref(), *span),
            Statement::Delete(place) => self.delete(place),
            Statement::Try { body, message, handler, span } => {
                self.try_catch(body, message.as_ref(), handler, *span)
            }
        }
    }

    fn if_chain(
        &mut self,
        branches: &'a [(Expr, Statement)],
        otherwise: Option<&'a Statement>,
    ) -> Result<()> {
        let mut to_end = Vec::new();
        for (index, (condition, then)) in branches.iter().enumerate() {
            self.value(condition)?;
            let to_next = self.jump(Op::JumpIfZero, condition.span);
            self.statement(then)?;
            if otherwise.is_some() || index + 1 < branches.len() {
                to_end.push(self.jump(Op::Jump, condition.span));
            }
            self.patch_jump(to_next);
        }
        if let Some(otherwise) = otherwise {
            self.statement(otherwise)?;
        }
        to_end.into_iter().for_each(|jump| self.patch_jump(jump));
        Ok(())
    }

    fn repeat(&mut self, Loop { condition, step, body, span }: &'a Loop) -> Result<()> {
        let (top, mut exits) = (self.here(), Vec::new());
        if let Some(condition) = condition {
            self.value(condition)?;
            exits.push(self.jump(Op::JumpIfZero, *span));
        }
        exits.extend(self.loop_body(body, None)?);
        if let Some(step) = step {
            self.effect(step)?;
        }
        self.emit(Op::Repeat(top), *span);
        exits.into_iter().for_each(|jump| self.patch_jump(jump));
        Ok(())
    }

    /// Returns the jumps of its `break` statements.
    fn loop_body(&mut self, body: &'a Statement, iterated: Option<u32>) -> Result<Vec<usize>> {
        self.enclosing_blocks.push(EnclosingBlock::Loop {
            iterated,
            breaks: Vec::new(),
            continues: Vec::new(),
        });
        self.statement(body)?;
        let Some(EnclosingBlock::Loop { breaks, continues, .. }) = self.enclosing_blocks.pop() else {
            return Ok(Vec::new());
        };
        continues.into_iter().for_each(|jump| self.patch_jump(jump));
        Ok(breaks)
    }

    fn foreach(&mut self, foreach: &'a Foreach) -> Result<()> {
        let span = foreach.span;
        match &foreach.limit {
            Some(limit) => self.value(limit)?,
            None => self.emit(Op::Push(i64::MAX), span),
        }
        let select = match &foreach.over.kind {
            ExprKind::Member(place) => Op::Select(self.slice(place, Access::Read)?, foreach.sort),
            _ => Op::SelectBuckets(self.array(&self.histogram_source(&foreach.over)?.name, Access::Read)?),
        };
        let iterated = if let Op::Select(slice, _) = select { Some(slice.array) } else { None };
        self.emit(select, span);
        let top = self.jump(Op::Advance, span);
        self.loop_variables(foreach, iterated)?;
        let breaks = self.loop_body(&foreach.body, iterated)?;
        self.emit(Op::Repeat(top), span);
        breaks.into_iter().chain([top]).for_each(|jump| self.patch_jump(jump));
        self.emit(Op::EndIteration, span);
        Ok(())
    }

    fn loop_variables(&mut self, foreach: &'a Foreach, iterated: Option<u32>) -> Result<()> {
        for (position, name) in (0..).zip(&foreach.keys) {
            let (value_type, target) = self.scalar(name, Access::Write)?;
            self.open_if_text(value_type, name.span);
            self.emit(
                iterated.map_or(Op::CurrentBucket, |array| Op::CurrentKey { array, position }),
                name.span,
            );
            self.store(value_type, target, name.span);
        }
        let Some(name) = &foreach.value else { return Ok(()) };
        let (value_type, target) = self.scalar(name, Access::Write)?;
        self.open_if_text(value_type, name.span);
        let load = match iterated {
            Some(array) => Op::CurrentValue(array),
            None => {
                self.emit(Op::CurrentBucket, name.span);
                Op::LoadBucket(self.slice(self.histogram_source(&foreach.over)?, Access::Read)?.array)
            }
        };
        self.emit(load, name.span);
        self.store(value_type, target, name.span);
        Ok(())
    }

    fn break_or_continue(&mut self, breaks_loop: bool, span: Span) -> Result<()> {
        let tries = self
            .enclosing_blocks
            .iter()
            .rev()
            .take_while(|block| matches!(block, EnclosingBlock::Try))
            .count();
        (0..tries).for_each(|_| self.emit(Op::LeaveTry, span));
        let jump = self.jump(Op::Jump, span);
        let Some(EnclosingBlock::Loop { breaks, continues, .. }) =
            self.enclosing_blocks.iter_mut().rev().nth(tries)
        else {
            return Err(Diagnostic::new(span, "this is not inside a loop").help("`next` leaves a handler"));
        };
        if breaks_loop { breaks } else { continues }.push(jump);
        Ok(())
    }

    /// Leaves a handler, or passes a function's call on to its next overload.
    fn next(&mut self, span: Span) {
        if self.routine.function.is_some() {
            // This function's `try` blocks must not catch errors of the next overload.
            let tries =
                self.enclosing_blocks.iter().filter(|block| matches!(block, EnclosingBlock::Try)).count();
            (0..tries).for_each(|_| self.emit(Op::LeaveTry, span));
            if let Some(fallback) = self.routine.fallback {
                self.originals
                    .clone()
                    .into_iter()
                    .rev()
                    .for_each(|(value_type, slot)| self.load_argument(value_type, slot, span));
                self.call_routine(fallback, span);
            } else {
                self.literal_argument(b"`next` has no other function of this name to try", span);
                self.emit(Op::Library(LibraryFunction::Error), span);
            }
        }
        self.emit(Op::Return, span);
    }

    fn return_value(&mut self, value: Option<&'a Expr>, span: Span) -> Result<()> {
        match (value, self.result_of(self.index)) {
            (Some(value), Some(_)) if self.type_of(value)?.is_some() => {
                // The caller's string is the topmost, so the result is built where it is wanted.
                self.value(value)?;
                self.emit(Op::Return, span);
            }
            _ => {
                if let Some(value) = value {
                    self.effect(value)?;
                }
                self.return_nothing(span);
            }
        }
        Ok(())
    }

    fn delete(&mut self, place: &'a Place) -> Result<()> {
        let span = place.name.span;
        match self.variable(&place.name, Access::Write)? {
            (_, Target::Element(_)) => {
                let slice = self.slice(place, Access::Write)?;
                self.emit(Op::Delete(slice), span);
            }
            (Type::Statistic, _) => return Err(raw_statistic(&place.name)),
            (value_type, target) => {
                self.emit(if value_type == Type::Long { Op::Push(0) } else { Op::Open }, span);
                self.store(value_type, target, span);
            }
        }
        Ok(())
    }

    fn try_catch(
        &mut self,
        body: &'a Statement,
        message: Option<&'a Name>,
        handler: &'a Statement,
        span: Span,
    ) -> Result<()> {
        let to_handler = self.jump(Op::Try, span);
        self.enclosing_blocks.push(EnclosingBlock::Try);
        self.statement(body)?;
        self.enclosing_blocks.pop();
        self.emit(Op::LeaveTry, span);
        let to_end = self.jump(Op::Jump, span);
        self.patch_jump(to_handler);
        match message.map(|name| self.scalar(name, Access::Write)).transpose()? {
            Some((value_type, target)) => self.store(value_type, target, span),
            None => self.emit(Op::PopText, span),
        }
        self.statement(handler)?;
        self.patch_jump(to_end);
        Ok(())
    }
}
