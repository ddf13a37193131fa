//! Gives each variable a slot. Longs and strings are numbered apart, and a slot never changes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::types::{Scope, Type, Types};
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::limits;
use crate::script::program::{Action, Handler, Joined, Long, Operand, Part, Slot, Text, Variables};
use crate::script::source::Span;
use crate::script::syntax::ast::{Global, Literal, Name};

/// The variables of one scope.
#[derive(Default)]
pub struct Slots<'a> {
    positions: FxHashMap<&'a str, usize>,
    pub longs: usize,
    pub strings: usize,
}

impl<'a> Slots<'a> {
    /// Finds the position of a variable, or gives it one.
    pub fn position(&mut self, name: &'a str, holds: Type, span: Span) -> Result<usize> {
        if let Some(position) = self.positions.get(name) {
            return Ok(*position);
        }
        if self.positions.len() == limits::VARIABLES {
            let message = format!("there are more variables than the limit of {}", limits::VARIABLES);
            return Err(Diagnostic::new(span, message));
        }
        let count = match holds {
            Type::Long => &mut self.longs,
            Type::String => &mut self.strings,
        };
        self.positions.insert(name, *count);
        *count += 1;
        Ok(*count - 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    /// Also `n++` and `n += 1`, when their value is unused.
    Write,
}

pub struct Globals<'a> {
    /// In declaration order. A global of unknown type has no slot, and any use of it is an error.
    typed: Vec<(&'a Name, Type)>,
    slots: Slots<'a>,
    initial: Variables,
    accesses: FxHashSet<(&'a str, Access)>,
}

impl<'a> Globals<'a> {
    pub fn new(declared: &'a [Global], types: &Types<'_>) -> Result<Self> {
        let (mut typed, mut slots, mut values) = (Vec::new(), Slots::default(), Variables::default());
        for Global { name, initial } in declared {
            let Some(holds) = types.of_variable(Scope::Global, &name.text) else { continue };
            slots.position(&name.text, holds, name.span)?;
            typed.push((name, holds));
            match (initial, holds) {
                (Some(Literal::Long(value)), _) => values.longs.push(*value),
                (Some(Literal::String(value)), _) => values.strings.push(value.clone()),
                (None, Type::Long) => values.longs.push(0),
                (None, Type::String) => values.strings.push([].into()),
            }
        }
        Ok(Self { typed, slots, initial: values, accesses: FxHashSet::default() })
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.typed.iter().map(|(name, _)| name.text.as_str())
    }

    /// The slot of `name`, if it is a global.
    pub fn access(&mut self, name: &'a str, access: Access) -> Option<Slot> {
        let position = *self.slots.positions.get(name)?;
        self.accesses.insert((name, access));
        Some(Slot::Global(position))
    }

    /// An `end` handler that prints the globals which are written and never read, as SystemTap does.
    pub fn report_of_unread(&self) -> Handler {
        let literal = |text: &str| Operand::Text(Text::Literal(text.as_bytes().into()));
        let mut actions = Vec::new();
        for (Name { text: name, span }, holds) in &self.typed {
            let accessed = |access| self.accesses.contains(&(name.as_str(), access));
            if accessed(Access::Read) || !accessed(Access::Write) {
                continue;
            }
            let slot = Slot::Global(self.slots.positions[name.as_str()]);
            let (quote, value) = match holds {
                Type::Long => ("", Operand::Long(Long::Variable(slot))),
                Type::String => ("\"", Operand::Text(Text::Variable(slot))),
            };
            let parts = [literal(&format!("{name}={quote}")), value, literal(&format!("{quote}\n"))];
            actions.push(Action::Print(Joined { parts: parts.map(Part::Plain).into(), span: *span }));
        }
        Handler { actions, ..Handler::default() }
    }

    pub fn into_initial_values(self) -> Variables {
        self.initial
    }
}
