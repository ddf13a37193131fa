//! Gathers the code that can run: each handler, and the functions that they reach. The rest is never checked.
//!
//! As in SystemTap, using anything from a library brings in all of that file's probes and globals.

use rustc_hash::{FxHashMap, FxHashSet};

use super::builtin::{self, Builtin};
use super::entry::Split;
use super::points::{Binding, Expansion};
use super::prune::prune;
use super::specialise::specialise;
use super::units::{SCRIPT, Units};
use crate::diagnostic::{Diagnostic, Result};
use crate::program;
use crate::source::Span;
use crate::syntax::Mention;
use crate::syntax::ast::{Expr, ExprKind, File, Function, Global, Name, Statement, Unary};

pub struct Linked<'a> {
    pub bindings: Vec<Binding<'a>>,
    pub routines: Vec<Routine<'a>>,
    /// The script's own come first, in the order of their declarations.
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

/// A handler or a function, with a copy of its code that fits where it runs.
pub struct Routine<'a> {
    /// For a function, only if it uses the probe's arguments. It then has a routine for each probe.
    pub binding: Option<usize>,
    pub function: Option<&'a Function>,
    /// The overload that `next` passes the call on to.
    pub fallback: Option<usize>,
    pub body: Statement,
    /// The variables that it wrote before it was pruned, for suggestions.
    pub written: Vec<String>,
    pub span: Span,
}

impl Linked<'_> {
    /// What messages call a routine.
    pub fn name_of<'s>(&'s self, routine: &'s Routine<'_>) -> &'s str {
        let binding = routine.binding.map(|binding| self.bindings[binding].name.as_str());
        routine.function.map(|function| function.name.text.as_str()).or(binding).unwrap_or_default()
    }
}

/// A function's name and its number of parameters.
type Callee<'a> = (&'a str, usize);

/// What all the files define, each with the position of its file.
pub struct Names<'a> {
    globals: FxHashMap<&'a str, (&'a Global, usize)>,
    /// For each name, the overloads in the order in which they are tried.
    functions: FxHashMap<&'a str, Vec<(&'a Function, usize)>>,
}

impl<'a> Names<'a> {
    fn new(files: &'a [File]) -> Result<Self> {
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

    fn overloads(&self, (name, parameters): Callee<'_>) -> &[(&'a Function, usize)] {
        let all = self.functions.get(name).map_or(&[][..], Vec::as_slice);
        let below = |count: usize| all.partition_point(|(function, _)| function.parameters.len() < count);
        &all[below(parameters)..below(parameters + 1)]
    }

    /// The functions that use a probe's arguments, or call one that does.
    fn tied_to_probes(&self) -> FxHashSet<Callee<'a>> {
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
                                | Builtin::ReturnValue
                                | Builtin::Stack { .. }
                                | Builtin::Library(program::Function::Call(_))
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
        let mut tied = FxHashSet::default();
        while let Some(callee) = pending.pop() {
            tied.insert(callee);
            pending.extend(callers.remove(&callee).unwrap_or_default());
        }
        tied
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
        tied: names.tied_to_probes(),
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
    tied: FxHashSet<Callee<'a>>,
    expansion: Expansion<'a>,
    /// The positions of the files in use.
    included: Vec<usize>,
    routines: Vec<Routine<'a>>,
    /// The routine of each function's first overload, for each binding if it is tied to one.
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

    /// Makes `if (!condition) next` of a probe point's condition.
    fn guard(&self, condition: &Expr) -> Result<Statement> {
        let mut offender = None;
        condition.walk(&mut |expr| {
            let allowed = match expr.kind.mention() {
                Some((name, mention)) => mention == Mention::Read && self.names.is_global(&name.text),
                None => !matches!(expr.kind, ExprKind::Call { .. } | ExprKind::Argument(_)),
            };
            offender = offender.or((!allowed).then_some(expr.span));
        });
        if let Some(span) = offender {
            return Err(Diagnostic::new(span, "the condition of a probe point can only read globals")
                .help("for anything else, write `if (...) next` in the handler"));
        }
        let fails = Expr::made(ExprKind::Unary(Unary::Not, Box::new(condition.clone())), condition.span);
        Ok(Statement::If { branches: vec![(fails, Statement::Next(condition.span))], otherwise: None })
    }

    /// Fits a routine's code to its place, and adds whatever that code uses.
    fn finish(&mut self, index: usize, dead_code: DeadCode) -> Result<()> {
        let routine = &mut self.routines[index];
        let (binding, mut body) = (routine.binding, std::mem::replace(&mut routine.body, Statement::EMPTY));
        specialise(&mut body, binding.map(|binding| &self.expansion.bindings[binding]));
        body.walk_mentions(&mut |name, mention| {
            routine.written.extend((mention != Mention::Read).then(|| name.text.clone()));
        });
        if dead_code == DeadCode::Drop {
            prune(&mut body, &self.names);
        }
        let parameters = routine.function.map_or(&[][..], |function| &function.parameters);
        if self.add_entry_handler(index, &mut body)? && dead_code == DeadCode::Drop {
            // A variable that was read only inside `@entry` is not needed at the return.
            prune(&mut body, &self.names);
        }
        body.walk_mentions(&mut |name, _| {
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

    /// Moves what is inside each `@entry` of a routine's `body` to a new handler. Says whether there was any.
    fn add_entry_handler(&mut self, index: usize, body: &mut Statement) -> Result<bool> {
        let Routine { binding, function, span, .. } = self.routines[index];
        let site = binding.and_then(|binding| self.expansion.bindings[binding].site());
        let at_entry = self.routines.len();
        let mut split = Split { site, in_function: function.is_some(), routine: at_entry, saves: Vec::new() };
        split.statement(body)?;
        let saves = split.saves;
        let entry = site.filter(|_| !saves.is_empty()).and_then(|site| site.entry.clone());
        let Some((binding, (entry, nesting))) = binding.zip(entry) else { return Ok(false) };
        self.pairs.push(Pair { at_entry, at_return: index, values: saves.len(), nesting });

        let (binding, prologue) = self.expansion.bind_entry(binding, &entry)?;
        // The script did not ask for the entry's alias, so that must not overwrite a global.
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

    /// `None` for a built-in function.
    fn routine_of(&mut self, name: &Name, arguments: usize, binding: Option<usize>) -> Result<Option<usize>> {
        let Some(&(first, _)) = self.names.overloads((&name.text, arguments)).first() else {
            return builtin::find(&name.text).map(|_| None).ok_or_else(|| self.unknown(name, arguments));
        };
        let callee = (first.name.text.as_str(), arguments);
        let binding = binding.filter(|_| self.tied.contains(&callee));
        if let Some(known) = self.instances.get(&(callee, binding)) {
            return Ok(Some(*known));
        }
        let start = self.routines.len();
        self.instances.insert((callee, binding), start);
        for (function, unit) in self.names.overloads(callee).to_vec() {
            self.expansion.spend_tokens(function.body.tokens + arguments, name.span)?;
            self.include(unit);
            let next = self.routines.len();
            self.routines[start..].last_mut().into_iter().for_each(|previous| previous.fallback = Some(next));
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
