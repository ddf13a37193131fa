//! The capture planner. A handler runs after its probe has fired, when the JVM's memory has moved on, so every
//! read of that memory must be one that the plan can make at the probe, from the mark's arguments alone.

use rustc_hash::FxHashMap;

use super::builtin::count_of_arguments;
use super::types::Types;
use crate::event::ProbeId;
use crate::probe::{Plan, Read};
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::program::Capture;
use crate::script::source::Span;
use crate::script::syntax::ast::{Expr, ExprKind, Statement};

struct PlannedMark<'p> {
    plan: &'p mut Plan,
    probe: ProbeId,
    arguments: u8,
}

/// What one handler takes from its events.
pub struct Captures<'a, 'p> {
    mark: Option<PlannedMark<'p>>,
    /// How many places in the handler write each local.
    writes: FxHashMap<&'a str, usize>,
    /// The locals that certainly hold an argument by now.
    copies: FxHashMap<&'a str, u8>,
}

impl<'a, 'p> Captures<'a, 'p> {
    /// For a handler that no mark fires.
    pub fn none() -> Self {
        Self { mark: None, writes: FxHashMap::default(), copies: FxHashMap::default() }
    }

    pub fn on_mark(plan: &'p mut Plan, probe: ProbeId, arguments: u8) -> Self {
        Self { mark: Some(PlannedMark { plan, probe, arguments }), ..Self::none() }
    }

    /// Must see the whole handler before [`Self::passed`] sees any of it.
    pub fn survey(&mut self, statements: &[&'a Statement], types: &Types<'_>) {
        for statement in statements {
            statement.walk(&mut |expr| {
                if let Some(target) = expr.kind.target().filter(|target| !types.is_global(&target.text)) {
                    *self.writes.entry(&target.text).or_default() += 1;
                }
            });
        }
    }

    /// Notes an outermost statement, which has run whenever a later one does.
    pub fn passed(&mut self, statement: &'a Statement) {
        if let Some((target, value)) = statement.as_assignment()
            && self.writes.get(target.text.as_str()) == Some(&1)
            && let Some(argument) = self.argument_in(value)
        {
            self.copies.insert(&target.text, argument);
        }
    }

    /// The argument that `expr` certainly equals.
    pub fn argument_in(&self, expr: &Expr) -> Option<u8> {
        match &expr.kind {
            ExprKind::Argument(number) => Some(*number),
            ExprKind::Variable(name) => self.copies.get(name.as_str()).copied(),
            _ => None,
        }
    }

    pub fn pointer_in(&self, expr: &Expr) -> Result<u8> {
        self.argument_in(expr).ok_or_else(|| {
            Diagnostic::new(
                expr.span,
                "this address cannot be read: a handler runs after the JVM has moved on",
            )
            .help("only `$argN`, or a local that is set once from it, can be read as the probe fires")
        })
    }

    /// Adds `read` to the plan. `place` names the handler's probe.
    pub fn capture(&mut self, read: Read, span: Span, place: &str) -> Result<Capture> {
        let on_pause = self.mark.as_ref().is_some_and(|mark| {
            mark.plan
                .iter()
                .any(|(id, probe)| id == mark.probe && matches!(&*probe.mark.name, "gc__begin" | "gc__end"))
        });
        if matches!(read, Read::Pause(_)) && !on_pause {
            return Err(Diagnostic::new(span, format!("`{place}` is not a collection pause"))
                .help("this is known only in `hotspot.gc_begin` and `hotspot.gc_end`"));
        }
        let last = last_argument(read);
        let available = self.mark.as_ref().map_or(0, |mark| mark.arguments);
        match &mut self.mark {
            Some(mark) if last <= available => {
                Ok(Capture { index: mark.plan.capture(mark.probe, read), span })
            }
            _ => {
                let count = count_of_arguments(available.into());
                Err(Diagnostic::new(span, format!("there is no `$arg{last}`: `{place}` has {count}")))
            }
        }
    }
}

pub fn last_argument(read: Read) -> u8 {
    match read {
        Read::Int { arg } | Read::NulTerminated { pointer: arg } => arg,
        Read::Text { pointer, length } => pointer.max(length),
        Read::IntAt { address, .. } | Read::TextAt { address } => address.arg,
        Read::Pause(_) => 0,
    }
}
