//! What is known of every variable's type. A variable has one type for life, which any of its uses may settle.
//!
//! Variables that must agree are merged into one class, so the order of their uses does not matter.

use rustc_hash::FxHashMap;

use super::link::Linked;
use crate::syntax::ast::{Buckets, EntryValue, Global, Type};

/// A member of a class: a variable, or one of the types themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Term(usize);

const TYPES: [Type; 3] = [Type::Long, Type::String, Type::Statistic];

impl From<Type> for Term {
    fn from(known: Type) -> Self {
        Self(known as usize)
    }
}

struct Member {
    parent: Term,
    /// Of the class, at its root. Merging the smaller class into the larger keeps paths short.
    size: usize,
}

pub struct GlobalType<'a> {
    pub declaration: &'a Global,
    pub value: Term,
    /// Unknown until a use shows how many it has. A scalar has none.
    pub keys: Option<Vec<Term>>,
    pub buckets: Option<Buckets>,
    pub variance_shift: Option<i64>,
}

pub struct Types<'a> {
    members: Vec<Member>,
    /// In the order of [`Linked::globals`].
    pub globals: Vec<GlobalType<'a>>,
    global_positions: FxHashMap<&'a str, usize>,
    /// By routine. Parameters are there from the start, which is how they hide globals.
    locals: FxHashMap<(usize, &'a str), Term>,
    entry_values: FxHashMap<EntryValue, Term>,
    /// One for each routine.
    pub results: Vec<Term>,
}

impl<'a> Types<'a> {
    /// Knows only what the declarations say.
    pub fn declared(linked: &Linked<'a>) -> Self {
        let members = TYPES.map(|known| Member { parent: known.into(), size: 1 }).into();
        let (globals, global_positions, locals, entry_values, results) = Default::default();
        let mut types = Self { members, globals, global_positions, locals, entry_values, results };
        for &declaration in &linked.globals {
            let value = types.term(declaration.initial.as_ref().map(|literal| literal.holds()));
            let keys = declaration.initial.as_ref().map(|_| Vec::new());
            types.global_positions.insert(&declaration.name.text, types.globals.len());
            types.globals.push(GlobalType { declaration, value, keys, buckets: None, variance_shift: None });
        }
        for (index, routine) in linked.routines.iter().enumerate() {
            let result = types.term(routine.function.and_then(|function| function.result));
            types.results.push(result);
            for (name, stated) in routine.function.iter().flat_map(|function| &function.parameters) {
                let term = types.term(*stated);
                types.locals.insert((index, &name.text), term);
            }
        }
        types
    }

    /// The position of the global that `name` means in a routine.
    pub fn global(&self, routine: usize, name: &str) -> Option<usize> {
        self.global_positions.get(name).copied().filter(|_| !self.locals.contains_key(&(routine, name)))
    }

    pub fn local(&mut self, routine: usize, name: &'a str) -> Term {
        self.locals.get(&(routine, name)).copied().unwrap_or_else(|| {
            let term = self.term(None);
            self.locals.insert((routine, name), term);
            term
        })
    }

    pub fn entry_value(&mut self, value: EntryValue) -> Term {
        self.entry_values.get(&value).copied().unwrap_or_else(|| {
            let term = self.term(None);
            self.entry_values.insert(value, term);
            term
        })
    }

    pub fn of_entry_value(&self, value: EntryValue) -> Option<Type> {
        self.known(*self.entry_values.get(&value)?)
    }

    /// For an array, the type of its elements. `None` when nothing in the script settles it.
    pub fn of_variable(&self, routine: usize, name: &str) -> Option<Type> {
        self.known(match self.global(routine, name) {
            Some(global) => self.globals[global].value,
            None => *self.locals.get(&(routine, name))?,
        })
    }

    pub fn term(&mut self, known: Option<Type>) -> Term {
        known.map(Term::from).unwrap_or_else(|| {
            let term = Term(self.members.len());
            self.members.push(Member { parent: term, size: 1 });
            term
        })
    }

    pub fn known(&self, term: Term) -> Option<Type> {
        TYPES.into_iter().find(|known| self.root((*known).into()) == self.root(term))
    }

    /// On a conflict, gives the two types.
    pub fn merge(&mut self, one: Term, other: Term) -> Result<(), (Type, Type)> {
        let mut roots = [self.root(one), self.root(other)];
        if roots[0] == roots[1] {
            return Ok(());
        }
        if let Some(conflict) = self.known(one).zip(self.known(other)) {
            return Err(conflict);
        }
        roots.sort_by_key(|root| self.members[root.0].size);
        let [smaller, larger] = roots;
        self.members[smaller.0].parent = larger;
        self.members[larger.0].size += self.members[smaller.0].size;
        Ok(())
    }

    fn root(&self, mut term: Term) -> Term {
        while self.members[term.0].parent != term {
            term = self.members[term.0].parent;
        }
        term
    }
}
