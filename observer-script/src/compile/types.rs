//! The type of every variable. A variable has one type, which any of its uses may determine.
//!
//! Variables that must agree are merged with union-find, so the order of their uses does not matter.

use rustc_hash::FxHashMap;

use super::link::Linked;
use crate::syntax::ast::{Buckets, EntryValue, Global, Type};

/// A type variable, or one of the concrete types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TypeVar(usize);

const TYPES: [Type; 3] = [Type::Long, Type::String, Type::Statistic];

impl From<Type> for TypeVar {
    fn from(known: Type) -> Self {
        Self(known as usize)
    }
}

struct Member {
    parent: TypeVar,
    /// The size of the set, valid at its root. Merging the smaller set into the larger keeps paths short.
    size: usize,
}

pub struct GlobalType<'a> {
    pub declaration: &'a Global,
    pub value: TypeVar,
    /// The keys are unknown until a use shows their number. A scalar has none.
    pub keys: Option<Vec<TypeVar>>,
    pub buckets: Option<Buckets>,
    pub variance_shift: Option<i64>,
}

pub struct Types<'a> {
    members: Vec<Member>,
    /// In the order of [`Linked::globals`].
    pub globals: Vec<GlobalType<'a>>,
    global_positions: FxHashMap<&'a str, usize>,
    /// Keyed by routine and name. Parameters are added first, so that they shadow globals.
    locals: FxHashMap<(usize, &'a str), TypeVar>,
    entry_values: FxHashMap<EntryValue, TypeVar>,
    /// One for each routine.
    pub results: Vec<TypeVar>,
}

impl<'a> Types<'a> {
    /// Knows only what the declarations say.
    pub fn declared(linked: &Linked<'a>) -> Self {
        let members = TYPES.map(|known| Member { parent: known.into(), size: 1 }).into();
        let (globals, global_positions, locals, entry_values, results) = Default::default();
        let mut types = Self { members, globals, global_positions, locals, entry_values, results };
        for &declaration in &linked.globals {
            let value = types.type_var(declaration.initial.as_ref().map(|literal| literal.value_type()));
            let keys = declaration.initial.as_ref().map(|_| Vec::new());
            types.global_positions.insert(&declaration.name.text, types.globals.len());
            types.globals.push(GlobalType { declaration, value, keys, buckets: None, variance_shift: None });
        }
        for (index, routine) in linked.routines.iter().enumerate() {
            let result = types.type_var(routine.function.and_then(|function| function.result));
            types.results.push(result);
            for (name, stated) in routine.function.iter().flat_map(|function| &function.parameters) {
                let type_var = types.type_var(*stated);
                types.locals.insert((index, &name.text), type_var);
            }
        }
        types
    }

    /// The position of the global that `name` means in a routine.
    pub fn global(&self, routine: usize, name: &str) -> Option<usize> {
        self.global_positions.get(name).copied().filter(|_| !self.locals.contains_key(&(routine, name)))
    }

    pub fn local(&mut self, routine: usize, name: &'a str) -> TypeVar {
        self.locals.get(&(routine, name)).copied().unwrap_or_else(|| {
            let type_var = self.type_var(None);
            self.locals.insert((routine, name), type_var);
            type_var
        })
    }

    pub fn entry_value(&mut self, value: EntryValue) -> TypeVar {
        self.entry_values.get(&value).copied().unwrap_or_else(|| {
            let type_var = self.type_var(None);
            self.entry_values.insert(value, type_var);
            type_var
        })
    }

    pub fn of_entry_value(&self, value: EntryValue) -> Option<Type> {
        self.known(*self.entry_values.get(&value)?)
    }

    /// Returns a variable's type, or an array's element type. `None` means that nothing in the script determines it.
    pub fn of_variable(&self, routine: usize, name: &str) -> Option<Type> {
        self.known(match self.global(routine, name) {
            Some(global) => self.globals[global].value,
            None => *self.locals.get(&(routine, name))?,
        })
    }

    pub fn type_var(&mut self, known: Option<Type>) -> TypeVar {
        known.map(TypeVar::from).unwrap_or_else(|| {
            let type_var = TypeVar(self.members.len());
            self.members.push(Member { parent: type_var, size: 1 });
            type_var
        })
    }

    pub fn known(&self, type_var: TypeVar) -> Option<Type> {
        TYPES.into_iter().find(|known| self.root((*known).into()) == self.root(type_var))
    }

    /// On a conflict, gives the two types.
    pub fn merge(&mut self, one: TypeVar, other: TypeVar) -> Result<(), (Type, Type)> {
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

    fn root(&self, mut type_var: TypeVar) -> TypeVar {
        while self.members[type_var.0].parent != type_var {
            type_var = self.members[type_var.0].parent;
        }
        type_var
    }
}
