//! Resolves what depends on a handler's probe: `@defined`, `@probewrite`, `$$name` and the other context variables.
//!
//! A branch that such a test rules out is removed, so it may use arguments that this mark lacks.

use super::points::{Binding, Site};
use crate::source::Span;
use crate::syntax::VariableUse;
use crate::syntax::ast::{Binary, Expr, ExprKind, Name, Statement, Unary};

/// `binding` is `None` for a function that is the same for every probe.
pub fn specialise(statement: &mut Statement, binding: Option<&Binding<'_>>) {
    let (expressions, inner) = statement.parts_mut();
    let resolved: Vec<_> = expressions.into_iter().map(|expr| resolve(expr, binding)).collect();
    inner.into_iter().for_each(|inner| specialise(inner, binding));
    let Statement::If { branches, otherwise } = statement else { return };
    for ((condition, then), resolved) in std::mem::take(branches).into_iter().zip(resolved) {
        match resolved {
            None => branches.push((condition, then)),
            Some(false) => {}
            Some(true) => {
                *otherwise = Some(Box::new(then));
                break;
            }
        }
    }
}

/// Rewrites `expr`, and returns its truth value if a compile-time test decides it.
fn resolve(expr: &mut Expr, binding: Option<&Binding<'_>>) -> Option<bool> {
    let site = binding.and_then(Binding::site);
    let truth = match &mut expr.kind {
        ExprKind::Defined(tested) => Some(is_defined(tested, site)),
        ExprKind::ProbeWrite(name) => Some(binding.is_some_and(|binding| writes(binding, name))),
        ExprKind::ChooseDefined(preferred, fallback) => {
            let chosen = if is_defined(preferred, site) { preferred } else { fallback };
            *expr = take(chosen);
            return resolve(expr, binding);
        }
        ExprKind::Context(word) => {
            if let Some(value) = site.and_then(|site| context_value(word, site, expr.span)) {
                expr.kind = value;
            }
            None
        }
        // The operand is resolved later, in the entry's handler.
        ExprKind::Entry(_) => None,
        ExprKind::Unary(Unary::Not, operand) => resolve(operand, binding).map(|truth| !truth),
        ExprKind::Binary(operator @ (Binary::And | Binary::Or), left, right) => {
            let deciding = *operator == Binary::Or;
            match (resolve(left, binding), resolve(right, binding)) {
                (Some(left), _) if left == deciding => Some(deciding),
                (left, right) => left.and(right),
            }
        }
        ExprKind::Conditional { condition, then, otherwise } => {
            let Some(truth) = resolve(condition, binding) else {
                resolve(then, binding);
                resolve(otherwise, binding);
                return None;
            };
            *expr = take(if truth { then } else { otherwise });
            return resolve(expr, binding);
        }
        other => {
            other.operands_mut().into_iter().for_each(|operand| _ = resolve(operand, binding));
            None
        }
    };
    if let Some(truth) = truth {
        expr.kind = ExprKind::long(truth);
    }
    truth
}

/// Moves an expression out of a tree that is about to be dropped.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::synthetic(ExprKind::long(0), expr.span))
}

fn is_defined(tested: &Expr, site: Option<&Site>) -> bool {
    match &tested.kind {
        ExprKind::Argument(number) => site.is_some_and(|site| site.has_argument(*number)),
        ExprKind::Context(word) => site.is_some_and(|site| context_value(word, site, tested.span).is_some()),
        ExprKind::Entry(value) => {
            site.and_then(|site| site.entry.as_ref()).is_some_and(|(entry, _)| is_defined(value, Some(entry)))
        }
        other => other.operands().into_iter().all(|operand| is_defined(operand, site)),
    }
}

fn writes(binding: &Binding<'_>, variable: &str) -> bool {
    let mut written = false;
    for statement in &binding.body.statements {
        statement.walk_variables(&mut |name, variable_use| {
            written |= variable_use != VariableUse::Read && name.text == variable
        });
    }
    written
}

fn context_value(word: &str, site: &Site, span: Span) -> Option<ExprKind> {
    Some(match word {
        "$$name" => ExprKind::string(&site.mark.name),
        "$$provider" => ExprKind::string(&site.mark.provider),
        "$return" => ExprKind::Argument(site.result()?),
        "$$vars" | "$$parms" => {
            let numbers = (1..=site.arguments).filter(|number| site.has_argument(*number));
            let format = Vec::from_iter(numbers.clone().map(|number| format!("$arg{number}=%#x"))).join(" ");
            let format = ExprKind::string(&format);
            let arguments = std::iter::once(format).chain(numbers.map(ExprKind::Argument));
            ExprKind::Call {
                function: Name { text: "sprintf".into(), span },
                arguments: arguments.map(|kind| Expr::synthetic(kind, span)).collect(),
            }
        }
        _ => return None,
    })
}
