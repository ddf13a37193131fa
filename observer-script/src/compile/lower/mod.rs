//! Turns each routine's syntax into operations on slots. Inference has already accepted that syntax.

mod calls;
mod expression;
mod reads;
mod statement;

use observer_events::event::ProbeId;
use observer_events::probe::Plan;
use rustc_hash::FxHashMap;

use self::statement::EnclosingBlock;
use super::captures::Captures;
use super::globals::Globals;
use super::iteration::{Iterations, changed_in_foreach};
use super::link::{Linked, Routine};
use super::types::Types;
use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::program::{Code, Op, RoutineLayout, Slot, Target, Yield};
use crate::source::Span;
use crate::syntax::ast::{Bytes, Name, Type};

/// `probes` has an entry for each binding.
pub fn lower<'a>(
    linked: &'a Linked<'a>,
    types: &'a Types<'a>,
    probes: &[Option<ProbeId>],
    globals: &mut Globals,
    plan: &mut Plan,
) -> Result<Code> {
    let mut shared = Shared {
        globals,
        plan,
        code: Code::default(),
        patterns: Vec::new(),
        iterations: Iterations::default(),
    };
    for (index, routine) in linked.routines.iter().enumerate() {
        let binding = routine.binding.map(|binding| &linked.bindings[binding]);
        let probe = routine.binding.and_then(|binding| probes[binding]);
        let captures =
            Captures::new(binding, probe, &routine.body, |name| types.global(index, name).is_none());
        let layout = RoutineLayout { start: shared.code.ops.len(), ..RoutineLayout::default() };
        let (locals, originals, enclosing_blocks) = Default::default();
        Lowering {
            linked,
            types,
            shared: &mut shared,
            index,
            routine,
            captures,
            layout,
            locals,
            originals,
            enclosing_blocks,
        }
        .routine()?;
    }
    shared.iterations.check_calls(|array| &shared.globals.shape(array).name)?;
    Ok(shared.code)
}

/// The output that all routines add to.
struct Shared<'s> {
    globals: &'s mut Globals,
    plan: &'s mut Plan,
    code: Code,
    /// The text of each of the code's patterns.
    patterns: Vec<Bytes>,
    iterations: Iterations,
}

struct Lowering<'a, 'r, 's> {
    linked: &'a Linked<'a>,
    types: &'a Types<'a>,
    shared: &'r mut Shared<'s>,
    index: usize,
    routine: &'a Routine<'a>,
    captures: Captures<'a>,
    layout: RoutineLayout,
    locals: FxHashMap<&'a str, Slot>,
    /// The arguments as they were passed, if there is an overload to pass them on to.
    originals: Vec<(Type, Slot)>,
    /// The loops and `try` blocks around the current statement, outermost first.
    enclosing_blocks: Vec<EnclosingBlock>,
}

/// What a use does to a global. `n++` is only a write if its value is unused.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
    Both,
}

impl<'a> Lowering<'a, '_, '_> {
    fn routine(mut self) -> Result<()> {
        let (routine, span) = (self.routine, self.routine.span);
        for parameter in routine.parameters().rev() {
            let (value_type, target) = self.scalar(parameter, Access::Write)?;
            self.store(value_type, target, span);
            if let (Some(_), Target::Variable(slot)) = (routine.fallback, target) {
                let original = self.new_slot(value_type);
                self.load_argument(value_type, slot, span);
                self.store(value_type, Target::Variable(original), span);
                self.originals.push((value_type, original));
            }
        }
        self.statement(&routine.body)?;
        self.return_nothing(span);
        self.shared
            .code
            .routines
            .push(RoutineLayout { length: self.here() - self.layout.start, ..self.layout });
        Ok(())
    }

    /// Returns 0 or an empty string.
    fn return_nothing(&mut self, span: Span) {
        if self.result_of(self.index) == Some(Type::Long) {
            self.emit(Op::Push(0), span);
        }
        self.emit(Op::Return, span);
    }

    fn result_of(&self, routine: usize) -> Option<Type> {
        self.types.known(self.types.results[routine])
    }

    fn here(&self) -> usize {
        self.shared.code.ops.len()
    }

    fn emit(&mut self, op: Op, span: Span) {
        self.shared.code.ops.push(op);
        self.shared.code.spans.push(span);
    }

    /// Emits a jump whose target [`Self::patch_jump`] sets later.
    fn jump(&mut self, op: fn(usize) -> Op, span: Span) -> usize {
        self.emit(op(0), span);
        self.here() - 1
    }

    fn patch_jump(&mut self, jump: usize) {
        let here = self.here();
        if let Op::Jump(to) | Op::JumpIfZero(to) | Op::Advance(to) | Op::Try(to) =
            &mut self.shared.code.ops[jump]
        {
            *to = here;
        }
    }

    /// Emits a branch on the long at the top of the stack.
    fn if_else(
        &mut self,
        span: Span,
        then: impl FnOnce(&mut Self) -> Result<()>,
        otherwise: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let to_otherwise = self.jump(Op::JumpIfZero, span);
        then(self)?;
        let to_end = self.jump(Op::Jump, span);
        self.patch_jump(to_otherwise);
        otherwise(self)?;
        self.patch_jump(to_end);
        Ok(())
    }

    /// Pops a value into `target`.
    fn store(&mut self, value_type: Type, target: Target, span: Span) {
        match value_type {
            Type::String => self.emit(Op::SetText { target, joins: false, yields: false }, span),
            _ => self.emit(Op::SetLong { target, operator: None, yields: Yield::Nothing }, span),
        }
    }

    fn load_argument(&mut self, value_type: Type, slot: Slot, span: Span) {
        self.open_if_text(value_type, span);
        self.emit(if value_type == Type::String { Op::AppendVariable(slot) } else { Op::Load(slot) }, span);
    }

    fn open_if_text(&mut self, value_type: Type, span: Span) {
        if value_type == Type::String {
            self.emit(Op::Open, span);
        }
    }

    fn new_slot(&mut self, value_type: Type) -> Slot {
        let count =
            if value_type == Type::String { &mut self.layout.strings } else { &mut self.layout.longs };
        *count += 1;
        Slot::Local(*count as u32 - 1)
    }

    /// Resolves a variable or an array whose values are longs or strings.
    fn scalar(&mut self, name: &'a Name, access: Access) -> Result<(Type, Target)> {
        match self.variable(name, access)? {
            (Type::Statistic, _) => Err(raw_statistic(name)),
            found => Ok(found),
        }
    }

    fn array(&mut self, name: &'a Name, access: Access) -> Result<u32> {
        match self.variable(name, access)? {
            (_, Target::Element(array)) => Ok(array),
            _ => Err(Diagnostic::new(name.span, "expected an array")),
        }
    }

    fn variable(&mut self, name: &'a Name, access: Access) -> Result<(Type, Target)> {
        let Some(global) = self.types.global(self.index, &name.text) else { return self.local(name) };
        let (value_type, target) = self.shared.globals.place(global).ok_or_else(|| self.untyped(name))?;
        if access != Access::Write {
            self.shared.globals.note_read(global);
        }
        if access != Access::Read {
            self.shared.globals.note_write(global);
            if let Target::Element(array) = target {
                if self.enclosing_blocks.iter().any(|block| block.iterated() == Some(array)) {
                    return Err(changed_in_foreach(&name.text, name.span));
                }
                self.shared.iterations.note_write(self.index, array);
            }
        }
        Ok((value_type, target))
    }

    fn local(&mut self, name: &'a Name) -> Result<(Type, Target)> {
        let value_type = self.type_of_variable(name)?;
        if !self.locals.contains_key(name.text.as_str()) {
            if self.locals.len() == limits::VARIABLES {
                return Err(limits::too_many_variables(name.span));
            }
            let slot = self.new_slot(value_type);
            self.locals.insert(&name.text, slot);
        }
        Ok((value_type, Target::Variable(self.locals[name.text.as_str()])))
    }

    fn type_of_variable(&self, name: &Name) -> Result<Type> {
        match self.types.of_variable(self.index, &name.text) {
            Some(Type::Statistic) => Err(raw_statistic(name)),
            known => known.ok_or_else(|| self.untyped(name)),
        }
    }

    fn untyped(&self, Name { text, span }: &Name) -> Diagnostic {
        let globals = self.linked.globals.iter().map(|global| &global.name.text);
        let known = self
            .routine
            .written
            .iter()
            .chain(globals)
            .chain(self.routine.parameters().map(|name| &name.text));
        let place = self.linked.name_of(self.routine);
        Diagnostic::new(*span, format!("`{text}` has no known type in `{place}`: nothing gives it a value"))
            .suggest(text, known.filter(|known| *known != text).map(String::as_str))
    }
}

fn raw_statistic(Name { text, span }: &Name) -> Diagnostic {
    Diagnostic::new(*span, format!("`{text}` would be a statistic, which cannot be read or copied"))
        .help("use `@count`, `@sum`, `@min`, `@max`, `@avg`, `@variance` or a histogram")
}
