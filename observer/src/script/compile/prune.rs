//! Drops the prologue assignments that a handler has no use for, so that their values are never captured or
//! built. What a script prints, and what its globals hold, stays the same.

use rustc_hash::FxHashSet;

use super::builtin;
use super::points::Binding;
use super::types::Types;
use crate::script::syntax::ast::{Expr, ExprKind, Statement};

/// The statements that a handler runs: what is left of its prologues, then its body.
pub fn needed_statements<'a>(binding: &Binding<'a>, types: &Types<'_>) -> Vec<&'a Statement> {
    // Going backwards, `read` holds every variable that a later statement reads.
    let mut read = FxHashSet::default();
    let body = binding.body.statements.iter().map(|statement| (statement, false));
    let prologues = binding.prologues.iter().flat_map(|prologue| &prologue.statements);
    let mut needed = Vec::new();
    for (statement, in_prologue) in prologues.map(|statement| (statement, true)).chain(body).rev() {
        let is_unused = |name: &str| !read.contains(name) && !types.is_global(name);
        if in_prologue
            && statement
                .as_assignment()
                .is_some_and(|(target, value)| is_unused(&target.text) && is_pure(value))
        {
            continue;
        }
        statement.walk(&mut |expr| read.extend(variable_read_by(expr)));
        needed.push(statement);
    }
    needed.reverse();
    needed
}

fn variable_read_by(expr: &Expr) -> Option<&str> {
    match &expr.kind {
        ExprKind::Variable(name) => Some(name),
        ExprKind::Assign { operator: None, .. } => None,
        other => other.target().map(|target| target.text.as_str()),
    }
}

fn is_pure(value: &Expr) -> bool {
    let mut pure = true;
    value.walk(&mut |expr| {
        pure &= match &expr.kind {
            // A call of an unknown function is kept, to be reported.
            ExprKind::Call { function, .. } => {
                builtin::find(&function.text).is_some_and(|signature| signature.builtin.is_pure())
            }
            other => other.target().is_none(),
        }
    });
    pure
}
