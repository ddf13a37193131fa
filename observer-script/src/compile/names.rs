//! The globals and functions that the script and its libraries define.

use rustc_hash::{FxHashMap, FxHashSet};

use super::builtin::{self, Builtin};
use super::units::SCRIPT;
use crate::diagnostic::{Diagnostic, Result};
use crate::program;
use crate::syntax::ast::{Expr, ExprKind, File, Function, Global};

/// A function's name and its number of parameters.
pub type Callee<'a> = (&'a str, usize);

/// The definitions of all files, each with the position of its file.
pub struct Names<'a> {
    pub globals: FxHashMap<&'a str, (&'a Global, usize)>,
    /// For each name, the overloads in the order in which they are tried.
    pub functions: FxHashMap<&'a str, Vec<(&'a Function, usize)>>,
}

impl<'a> Names<'a> {
    pub fn new(files: &'a [File]) -> Result<Self> {
        let mut names = Self { globals: FxHashMap::default(), functions: FxHashMap::default() };
        for (unit, file) in files.iter().enumerate() {
            for global @ Global { name, .. } in &file.globals {
                let (first, first_unit) = *names.globals.entry(&name.text).or_insert((global, unit));
                if first_unit == unit && unit == SCRIPT && !std::ptr::eq(first, global) {
                    return Err(Diagnostic::new(
                        name.span,
                        format!("the global `{}` is declared twice", name.text),
                    ));
                }
            }
            for function in &file.functions {
                names.functions.entry(&function.name.text).or_default().push((function, unit));
            }
        }
        for overloads in names.functions.values_mut() {
            overloads.sort_by_key(|(function, unit)| {
                (function.parameters.len(), function.priority.unwrap_or((*unit != SCRIPT).into()))
            });
        }
        Ok(names)
    }

    pub fn is_global(&self, name: &str) -> bool {
        self.globals.contains_key(name)
    }

    pub fn has_function(&self, name: &str, parameters: usize) -> bool {
        !self.overloads((name, parameters)).is_empty()
    }

    pub fn overloads(&self, (name, parameters): Callee<'_>) -> &[(&'a Function, usize)] {
        let all = self.functions.get(name).map_or(&[][..], Vec::as_slice);
        let below = |count: usize| all.partition_point(|(function, _)| function.parameters.len() < count);
        &all[below(parameters)..below(parameters + 1)]
    }

    /// The functions that use a probe's arguments, or call one that does.
    pub fn probe_dependent_functions(&self) -> FxHashSet<Callee<'a>> {
        let (mut pending, mut callers) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
        for (function, _) in self.functions.values().flatten() {
            let caller = (function.name.text.as_str(), function.parameters.len());
            let mut visit = |expr: &'a Expr| match &expr.kind {
                ExprKind::Argument(_) | ExprKind::Context(_) => pending.push(caller),
                ExprKind::Call { function, arguments } => match builtin::find(&function.text) {
                    Some(signature)
                        if matches!(
                            signature.builtin,
                            Builtin::Pause(_)
                                | Builtin::Derived(_)
                                | Builtin::ReturnValue
                                | Builtin::Stack { .. }
                                | Builtin::Library(program::LibraryFunction::Call(_))
                        ) =>
                    {
                        pending.push(caller)
                    }
                    _ => callers.entry((function.text.as_str(), arguments.len())).or_default().push(caller),
                },
                _ => {}
            };
            function.body.statements.iter().for_each(|statement| statement.walk(&mut visit));
        }
        let mut probe_dependent = FxHashSet::default();
        while let Some(callee) = pending.pop() {
            probe_dependent.insert(callee);
            pending.extend(callers.remove(&callee).unwrap_or_default());
        }
        probe_dependent
    }
}
