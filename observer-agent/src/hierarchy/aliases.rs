//! The other types that the methods of one class belong to.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::shape::{Name, Signature};
use crate::selection::{Selection, glob, split_alias};

/// An alias is a type's name. For a lambda's body it goes on with a dot and the name of the interface's method.
#[derive(Clone, Default)]
pub struct Aliases {
    /// Each has the pattern of the methods that it is for. `None` is for all methods.
    pub(super) by_pattern: BTreeSet<(Name, Option<Name>)>,
    pub(super) by_method: BTreeMap<Signature, BTreeSet<Name>>,
    /// How many of a body's last parameters are its lambda's own. The others are what the lambda has captured.
    pub(super) lambda_arguments: BTreeMap<Signature, usize>,
    /// The aliases of lambdas whose bodies cannot be told without the class's file.
    pub unread_lambdas: Vec<Name>,
    /// Each method reference has an alias, a class and a method. That method has other callers, so it gets no alias.
    pub(super) references: Vec<[Name; 3]>,
}

impl Aliases {
    pub fn is_empty(&self) -> bool {
        self.types().next().is_none()
    }

    pub fn of(&self, method: [&[u8]; 2]) -> Vec<&[u8]> {
        let [name, _] = method;
        let by_pattern = self.by_pattern.iter().filter_map(|(alias, pattern)| {
            pattern.as_ref().is_none_or(|pattern| glob(pattern, name)).then_some(alias)
        });
        let by_method = find(&self.by_method, method).into_iter().flatten();
        Vec::from_iter(BTreeSet::from_iter(by_pattern.chain(by_method).map(Vec::as_slice)))
    }

    pub fn lambda_arguments(&self, method: [&[u8]; 2]) -> Option<usize> {
        find(&self.lambda_arguments, method).copied()
    }

    /// Gives the method references whose interface is selected, and whose own method is not.
    pub fn unselected_references<'a>(
        &'a self,
        selection: &'a Selection,
    ) -> impl Iterator<Item = &'a [Name; 3]> {
        self.references.iter().filter(|[alias, class, method]| {
            selection.selects_as(class, &[alias], Some(method)) && !selection.selects(class, Some(method))
        })
    }

    pub fn types(&self) -> impl Iterator<Item = &[u8]> {
        let by_pattern = self.by_pattern.iter().map(|(alias, _)| alias);
        let all = by_pattern.chain(self.by_method.values().flatten()).chain(&self.unread_lambdas);
        all.map(|alias| split_alias(alias).0)
    }
}

/// Most classes have no entry, and so need no copy of the key.
fn find<'a, T>(map: &'a BTreeMap<Signature, T>, method: [&[u8]; 2]) -> Option<&'a T> {
    if map.is_empty() { None } else { map.get(&method.map(Vec::from)) }
}
