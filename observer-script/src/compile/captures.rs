//! The capture planner. A handler runs after its probe has fired, when the JVM's memory has moved on, so every
//! read of that memory must be one that the plan can make at the probe, from the mark's arguments alone.

use observer_events::event::ProbeId;
use observer_events::probe::{Mark, Plan, PointerChain, Read};
use rustc_hash::FxHashMap;

use super::builtin::{self, Builtin, count_of_arguments};
use super::points::Binding;
use crate::diagnostic::{Diagnostic, Result};
use crate::source::Span;
use crate::syntax::VariableUse;
use crate::syntax::ast::{Arithmetic, Binary, Expr, ExprKind, Literal, Statement, Unary};

/// A long whose value the probe itself could work out.
#[derive(Clone, Copy)]
pub enum StaticValue {
    Constant(i64),
    Address(PointerChain),
}

/// What one routine takes from its events.
pub struct Captures<'a> {
    binding: Option<&'a Binding<'a>>,
    probe: Option<ProbeId>,
    /// How many places in the routine write each local.
    writes: FxHashMap<&'a str, usize>,
    /// The locals that certainly hold a known value by now.
    copies: FxHashMap<&'a str, StaticValue>,
}

impl<'a> Captures<'a> {
    pub fn new(
        binding: Option<&'a Binding<'a>>,
        probe: Option<ProbeId>,
        body: &'a Statement,
        is_local: impl Fn(&str) -> bool,
    ) -> Self {
        let mut writes = FxHashMap::default();
        body.walk_variables(&mut |name, variable_use| {
            if variable_use != VariableUse::Read && is_local(&name.text) {
                *writes.entry(name.text.as_str()).or_default() += 1;
            }
        });
        Self { binding, probe, writes, copies: FxHashMap::default() }
    }

    /// Records a block's statement, which has always run before the block's later statements.
    pub fn passed(&mut self, statement: &'a Statement) {
        if let Some((target, value)) = statement.as_assignment()
            && self.writes.get(target.text.as_str()) == Some(&1)
            && let Some(known) = self.known(value)
        {
            self.copies.insert(&target.text, known);
        }
    }

    /// Forgets what a block's statements set, since later code may run without them.
    pub fn left(&mut self, block: &[Statement]) {
        for (target, _) in block.iter().filter_map(Statement::as_assignment) {
            self.copies.remove(target.text.as_str());
        }
    }

    pub fn known(&self, expr: &Expr) -> Option<StaticValue> {
        use StaticValue::{Address, Constant};
        Some(match &expr.kind {
            ExprKind::Literal(Literal::Long(value)) => Constant(*value),
            ExprKind::Argument(arg) => {
                Address(PointerChain { arg: *arg, loads: 0, offsets: Default::default() })
            }
            ExprKind::Variable(place) => *self.copies.get(place.name.text.as_str())?,
            ExprKind::Unary(Unary::Negate, operand) => match self.known(operand)? {
                Constant(value) => Constant(value.checked_neg()?),
                Address(_) => return None,
            },
            ExprKind::Binary(Binary::Arithmetic(operator), left, right) => {
                combine(*operator, self.known(left)?, self.known(right)?)?
            }
            ExprKind::Call { function, arguments } => {
                match builtin::find(&function.text)?.builtin {
                    Builtin::ReadLong { bytes: 8, .. } => {}
                    Builtin::ReturnValue => {
                        return Some(Address(PointerChain {
                            arg: self.result()?,
                            loads: 0,
                            offsets: Default::default(),
                        }));
                    }
                    _ => return None,
                }
                match self.known(arguments.first()?)? {
                    Address(chain) if usize::from(chain.loads) < PointerChain::MAX_LOADS => {
                        Address(PointerChain { loads: chain.loads + 1, ..chain })
                    }
                    _ => return None,
                }
            }
            _ => return None,
        })
    }

    /// The argument that holds a return's result.
    pub fn result(&self) -> Option<u8> {
        self.binding?.site()?.result()
    }

    /// The argument that `expr` certainly equals.
    pub fn argument_in(&self, expr: &Expr) -> Option<u8> {
        match self.known(expr)? {
            StaticValue::Address(chain) => bare_argument(chain),
            StaticValue::Constant(_) => None,
        }
    }

    pub fn address_in(&self, expr: &Expr) -> Result<PointerChain> {
        if let Some(StaticValue::Address(chain)) = self.known(expr) {
            return Ok(chain);
        }
        let error = Diagnostic::new(
            expr.span,
            "this address cannot be read: a handler runs after its probe has fired, when the memory may have changed",
        );
        Err(error.help(format!(
            "the probe can follow only `$argN` plus constants, through up to {} `user_long` calls and locals that are set once; a function's parameters are not among those, so use @define for a helper",
            PointerChain::MAX_LOADS
        )))
    }

    pub fn capture_stack(&self, depth: u16, plan: &mut Plan) {
        if let Some(probe) = self.probe {
            plan.capture_stack(probe, depth);
        }
    }

    pub fn is_java_entry(&self) -> bool {
        self.binding.is_some_and(|binding| binding.java.as_ref().is_some_and(|java| !java.is_return))
    }

    /// Has the agent capture `path` for this handler's methods. A function does not know its callers, so its request
    /// has no pattern yet.
    pub fn capture_value(&self, path: &str, plan: &mut Plan) {
        let pattern =
            self.binding.map_or(Some(""), |binding| binding.java.as_ref().map(|java| &*java.pattern));
        plan.values.extend(pattern.map(|pattern| format!("{pattern}={path}")));
    }

    /// Checks that `function`, which describes a completed call, is used at a method return.
    pub fn expect_return(&self, function: &str, span: Span) -> Result<()> {
        let site = self.binding.and_then(Binding::site);
        site.filter(|site| site.mark == Mark::new("hotspot", "method__return")).map(drop).ok_or_else(|| {
            Diagnostic::new(span, format!("`{function}` needs a completed call"))
                .help("use it in `probe jvmscope.call`")
        })
    }

    /// Adds `read` to the plan, and returns its position among the event's values.
    pub fn capture(&self, read: Read, span: Span, plan: &mut Plan) -> Result<usize> {
        let site = self.binding.and_then(Binding::site);
        let place = self.binding.map_or("", |binding| &binding.name);
        let on_pause = site.is_some_and(|site| {
            site.mark.library.is_none() && matches!(&*site.mark.name, "gc__begin" | "gc__end")
        });
        if matches!(read, Read::Pause(_)) && !on_pause {
            return Err(Diagnostic::new(span, format!("`{place}` is not a collection pause"))
                .help("this is known only in `hotspot.gc_begin` and `hotspot.gc_end`"));
        }
        if let Read::Derived(field) = read
            && site.is_none_or(|site| site.mark != field.mark())
        {
            return Err(Diagnostic::new(
                span,
                format!("`{}` is known only at {}", field.function(), field.mark()),
            ));
        }
        let (last, available) = (read.last_argument(), site.map_or(0, |site| site.arguments));
        let probe = self.probe.filter(|_| last <= available).ok_or_else(|| {
            let count = count_of_arguments(available.into());
            Diagnostic::new(span, format!("there is no `$arg{last}`: `{place}` has {count}"))
        })?;
        Ok(plan.capture(probe, read))
    }
}

fn combine(operator: Arithmetic, left: StaticValue, right: StaticValue) -> Option<StaticValue> {
    use Arithmetic::{Add, Multiply, Subtract};
    use StaticValue::{Address, Constant};
    match (operator, left, right) {
        (Add, Constant(left), Constant(right)) => left.checked_add(right).map(Constant),
        (Subtract, Constant(left), Constant(right)) => left.checked_sub(right).map(Constant),
        (Multiply, Constant(left), Constant(right)) => left.checked_mul(right).map(Constant),
        (Add, Address(chain), Constant(by)) | (Add, Constant(by), Address(chain)) => {
            moved(chain, by).map(Address)
        }
        (Subtract, Address(chain), Constant(by)) => moved(chain, by.checked_neg()?).map(Address),
        _ => None,
    }
}

pub fn moved(mut chain: PointerChain, by: i64) -> Option<PointerChain> {
    let offset = &mut chain.offsets[usize::from(chain.loads)];
    *offset = offset.checked_add(by.try_into().ok()?)?;
    Some(chain)
}

pub fn bare_argument(chain: PointerChain) -> Option<u8> {
    (chain.loads == 0 && chain.offsets[0] == 0).then_some(chain.arg)
}
