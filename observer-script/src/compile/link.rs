//! Gathers the code that can run: each handler, and the functions that they reach. The rest is never checked.
//!
//! As in SystemTap, using anything from a library brings in all of that file's probes and globals.

use rustc_hash::{FxHashMap, FxHashSet};

use super::builtin;
use super::entry::EntrySplitter;
use super::names::{Callee, Names};
use super::points::{Binding, Expansion};
use super::prune::prune;
use super::specialise::specialise;
use super::units::{SCRIPT, Units};
use crate::diagnostic::{Diagnostic, Result};
use crate::program;
use crate::source::Span;
use crate::syntax::VariableUse;
use crate::syntax::ast::{Expr, ExprKind, File, Function, Global, Name, Statement, Unary};

pub struct Linked<'a> {
    pub bindings: Vec<Binding<'a>>,
    pub routines: Vec<Routine<'a>>,
    /// The script's own globals come first, in declaration order.
    pub globals: Vec<&'a Global>,
    pub pairs: Vec<Pair>,
}

/// A handler that uses `@entry`, and the one that saves its values, by the positions of their routines.
pub struct Pair {
    pub at_entry: usize,
    pub at_return: usize,
    pub values: usize,
    pub nesting: program::Nesting,
}

/// A handler or a function, with a copy of its code that is specialised for its probe.
pub struct Routine<'a> {
    /// A function has a binding only if it uses the probe's arguments. It then has a routine for each probe.
    pub binding: Option<usize>,
    pub function: Option<&'a Function>,
    /// The overload that `next` passes the call on to.
    pub fallback: Option<usize>,
    pub body: Statement,
    /// The variables that the body wrote before dead code was removed, for suggestions.
    pub written: Vec<String>,
    pub span: Span,
}

impl Linked<'_> {
    /// Returns a routine's name for messages.
    pub fn name_of<'s>(&'s self, routine: &'s Routine<'_>) -> &'s str {
        let binding = routine.binding.map(|binding| self.bindings[binding].name.as_str());
        routine.function.map(|function| function.name.text.as_str()).or(binding).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeadCode {
    Drop,
    Keep,
}

pub fn link(units: &Units, dead_code: DeadCode) -> Result<Linked<'_>> {
    let names = Names::new(&units.files)?;
    let mut linker = Linker {
        probe_dependent: names.probe_dependent_functions(),
        names,
        expansion: Expansion::new(&units.files, &units.catalog),
        included: vec![SCRIPT],
        routines: Vec::new(),
        instances: FxHashMap::default(),
        pairs: Vec::new(),
    };
    let (mut expanded, mut finished) = (0, 0);
    while let Some(&unit) = linker.included.get(expanded) {
        linker.add_handlers(&units.files[unit])?;
        expanded += 1;
        while finished < linker.routines.len() {
            linker.finish(finished, dead_code)?;
            finished += 1;
        }
    }
    let declared = linker.included.iter().flat_map(|unit| &units.files[*unit].globals);
    let globals = declared.filter(|global| std::ptr::eq(*global, linker.names.globals[&*global.name.text].0));
    Ok(Linked {
        globals: globals.collect(),
        bindings: linker.expansion.bindings,
        routines: linker.routines,
        pairs: linker.pairs,
    })
}

struct Linker<'a> {
    names: Names<'a>,
    probe_dependent: FxHashSet<Callee<'a>>,
    expansion: Expansion<'a>,
    /// The positions of the files in use.
    included: Vec<usize>,
    routines: Vec<Routine<'a>>,
    /// The routine of each function's first overload. A function that depends on its probe has one for each binding.
    instances: FxHashMap<(Callee<'a>, Option<usize>), usize>,
    pairs: Vec<Pair>,
}

impl<'a> Linker<'a> {
    fn include(&mut self, unit: usize) {
        if !self.included.contains(&unit) {
            self.included.push(unit);
        }
    }

    fn add_handlers(&mut self, file: &'a File) -> Result<()> {
        let first = self.expansion.bindings.len();
        file.probes.iter().try_for_each(|probe| self.expansion.probe(probe))?;
        for index in first..self.expansion.bindings.len() {
            let binding = &self.expansion.bindings[index];
            let guards = binding.conditions.iter().map(|condition| self.guard(&condition.test));
            let mut statements = guards.collect::<Result<Vec<_>>>()?;
            statements.extend(binding.bodies().flat_map(|body| &body.statements).cloned());
            self.routines.push(Routine::new(Some(index), None, statements, binding.span));
            binding.aliases.clone().into_iter().for_each(|alias| self.include(alias.unit));
        }
        Ok(())
    }

    /// Turns a probe point's condition into `if (!condition) next`.
    fn guard(&self, condition: &Expr) -> Result<Statement> {
        let mut offender = None;
        condition.walk(&mut |expr| {
            let allowed = match expr.kind.variable_use() {
                Some((name, variable_use)) => {
                    variable_use == VariableUse::Read && self.names.is_global(&name.text)
                }
                None => !matches!(expr.kind, ExprKind::Call { .. } | ExprKind::Argument(_)),
            };
            offender = offender.or((!allowed).then_some(expr.span));
        });
        if let Some(span) = offender {
            return Err(Diagnostic::new(span, "the condition of a probe point can only read globals")
                .help("for anything else, write `if (...) next` in the handler"));
        }
        let fails = Expr::synthetic(ExprKind::Unary(Unary::Not, Box::new(condition.clone())), condition.span);
        Ok(Statement::If { branches: vec![(fails, Statement::Next(condition.span))], otherwise: None })
    }

    /// Specialises a routine's code for its probe, and links whatever that code uses.
    fn finish(&mut self, index: usize, dead_code: DeadCode) -> Result<()> {
        let routine = &mut self.routines[index];
        let (binding, mut body) = (routine.binding, std::mem::replace(&mut routine.body, Statement::EMPTY));
        specialise(&mut body, binding.map(|binding| &self.expansion.bindings[binding]));
        body.walk_variables(&mut |name, variable_use| {
            routine.written.extend((variable_use != VariableUse::Read).then(|| name.text.clone()));
        });
        if dead_code == DeadCode::Drop {
            prune(&mut body, &self.names);
        }
        let parameters = routine.function.map_or(&[][..], |function| &function.parameters);
        if self.add_entry_handler(index, &mut body)? && dead_code == DeadCode::Drop {
            // A variable that was read only inside `@entry` is not needed at the return.
            prune(&mut body, &self.names);
        }
        body.walk_variables(&mut |name, _| {
            if let Some(&(_, unit)) = self.names.globals.get(name.text.as_str())
                && parameters.iter().all(|(parameter, _)| parameter.text != name.text)
            {
                self.include(unit);
            }
        });
        self.link_statement(&mut body, binding)?;
        self.routines[index].body = body;
        Ok(())
    }

    /// Moves the operand of each `@entry` in `body` to a new handler. Returns whether there was any.
    fn add_entry_handler(&mut self, index: usize, body: &mut Statement) -> Result<bool> {
        let Routine { binding, function, span, .. } = self.routines[index];
        let site = binding.and_then(|binding| self.expansion.bindings[binding].site());
        let at_entry = self.routines.len();
        let mut split =
            EntrySplitter { site, in_function: function.is_some(), routine: at_entry, saves: Vec::new() };
        split.statement(body)?;
        let saves = split.saves;
        let entry = site.filter(|_| !saves.is_empty()).and_then(|site| site.entry.clone());
        let Some((binding, (entry, nesting))) = binding.zip(entry) else { return Ok(false) };
        self.pairs.push(Pair { at_entry, at_return: index, values: saves.len(), nesting });

        let (binding, prologue) = self.expansion.bind_entry(binding, &entry)?;
        // The script did not ask for the entry's alias, so the alias must not overwrite a global.
        let variables = prologue.into_iter().flat_map(|prologue| &prologue.statements).filter(|statement| {
            statement.as_assignment().is_some_and(|(target, _)| !self.names.is_global(&target.text))
        });
        self.routines.push(Routine::new(
            Some(binding),
            None,
            variables.cloned().chain(saves).collect(),
            span,
        ));
        Ok(true)
    }

    fn link_statement(&mut self, statement: &mut Statement, binding: Option<usize>) -> Result<()> {
        let (expressions, inner) = statement.parts_mut();
        expressions.into_iter().try_for_each(|expr| self.link_expr(expr, binding))?;
        inner.into_iter().try_for_each(|inner| self.link_statement(inner, binding))
    }

    fn link_expr(&mut self, expr: &mut Expr, binding: Option<usize>) -> Result<()> {
        for operand in expr.kind.operands_mut() {
            self.link_expr(operand, binding)?;
        }
        if let ExprKind::Call { function, arguments } = &mut expr.kind
            && let Some(routine) = self.routine_of(function, arguments.len(), binding)?
        {
            expr.kind = ExprKind::Invoke { routine, arguments: std::mem::take(arguments) };
        }
        Ok(())
    }

    /// Returns `None` for a built-in function.
    fn routine_of(&mut self, name: &Name, arguments: usize, binding: Option<usize>) -> Result<Option<usize>> {
        let Some(&(first, _)) = self.names.overloads((&name.text, arguments)).first() else {
            return builtin::find(&name.text).map(|_| None).ok_or_else(|| self.unknown(name, arguments));
        };
        let callee = (first.name.text.as_str(), arguments);
        let binding = binding.filter(|_| self.probe_dependent.contains(&callee));
        if let Some(known) = self.instances.get(&(callee, binding)) {
            return Ok(Some(*known));
        }
        let start = self.routines.len();
        self.instances.insert((callee, binding), start);
        for (function, unit) in self.names.overloads(callee).to_vec() {
            self.expansion.spend_tokens(function.body.tokens + arguments, name.span)?;
            self.include(unit);
            let next = self.routines.len();
            if let Some(previous) = self.routines[start..].last_mut() {
                previous.fallback = Some(next);
            }
            self.routines.push(Routine::new(
                binding,
                Some(function),
                function.body.statements.clone(),
                function.name.span,
            ));
        }
        Ok(Some(start))
    }

    fn unknown(&self, name: &Name, given: usize) -> Diagnostic {
        match self.names.functions.get(name.text.as_str()) {
            Some(overloads) => {
                let expected = builtin::count_of_arguments(overloads[0].0.parameters.len());
                Diagnostic::new(name.span, format!("`{}` takes {expected}, not {given}", name.text))
            }
            None => builtin::unknown(name, self.names.functions.keys().copied()),
        }
    }
}

impl<'a> Routine<'a> {
    fn new(
        binding: Option<usize>,
        function: Option<&'a Function>,
        statements: Vec<Statement>,
        span: Span,
    ) -> Self {
        Self {
            binding,
            function,
            fallback: None,
            body: Statement::Block(statements),
            written: Vec::new(),
            span,
        }
    }

    pub fn parameters(&self) -> impl DoubleEndedIterator<Item = &'a Name> + use<'a> {
        self.function.into_iter().flat_map(|function| &function.parameters).map(|(name, _)| name)
    }
}
