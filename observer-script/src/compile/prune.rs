//! Drops assignments to locals that nothing reads, and statements with no effect, so that their values are never
//! captured or built. SystemTap does the same before it checks types, so such code may hold any mistake.

use rustc_hash::FxHashMap;

use super::builtin;
use super::names::Names;
use super::specialise::take;
use crate::syntax::VariableUse;
use crate::syntax::ast::{Expr, ExprKind, Statement};

/// A sweep goes backwards, and so removes a whole chain of assignments. Only a loop needs another sweep.
const MAX_SWEEPS: usize = 4;

pub fn prune(body: &mut Statement, names: &Names<'_>) {
    let mut pruning = Pruning { names, reads: FxHashMap::default(), changed: true };
    body.walk_variables(&mut |name, variable_use| {
        *pruning.reads.entry(name.text.clone()).or_default() +=
            usize::from(variable_use != VariableUse::Write);
    });
    for _ in 0..MAX_SWEEPS {
        if std::mem::take(&mut pruning.changed) {
            pruning.sweep(body);
        }
    }
}

pub fn is_empty(statement: &Statement) -> bool {
    matches!(statement, Statement::Block(inner) if inner.is_empty())
}

struct Pruning<'n, 'a> {
    names: &'n Names<'a>,
    reads: FxHashMap<String, usize>,
    changed: bool,
}

impl Pruning<'_, '_> {
    fn sweep(&mut self, statement: &mut Statement) {
        statement.parts_mut().1.into_iter().rev().for_each(|inner| self.sweep(inner));
        match statement {
            Statement::Block(inner) => return inner.retain(|inner| !is_empty(inner)),
            Statement::Expression(expr) => {
                while let ExprKind::Assign { target, operator: None, value } = &mut expr.kind
                    && target.keys.is_empty()
                    && self.reads.get(&target.name.text) == Some(&0)
                    && !self.names.is_global(&target.name.text)
                {
                    *expr = take(value);
                }
            }
            Statement::If { .. } => {}
            _ => return,
        }
        let (expressions, inner) = statement.parts();
        if inner.into_iter().all(is_empty) && expressions.into_iter().all(|expr| self.is_pure(expr)) {
            statement.walk_variables(&mut |name, _| {
                if let Some(reads) = self.reads.get_mut(&name.text) {
                    *reads -= 1;
                }
            });
            (*statement, self.changed) = (Statement::EMPTY, true);
        }
    }

    fn is_pure(&self, value: &Expr) -> bool {
        let mut pure = true;
        value.walk(&mut |expr| {
            pure &= match &expr.kind {
                // An invalid call is kept, so that it is reported.
                ExprKind::Call { function, arguments } => {
                    !self.names.has_function(&function.text, arguments.len())
                        && builtin::resolve(function, arguments).is_ok_and(|signature| signature.is_pure())
                }
                // A match sets the groups that `matched` returns.
                ExprKind::Match { .. } => false,
                ExprKind::Save(..) => false,
                other => {
                    other.variable_use().is_none_or(|(_, variable_use)| variable_use == VariableUse::Read)
                }
            }
        });
        pure
    }
}
