//! The other types that the methods of one class belong to.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::shape::{Name, Signature};
use crate::selection::{Selection, glob, split_alias};

/// An alias is a type's name. For a lambda's body it goes on with the name and the descriptor of the interface's method, each after a dot.
#[derive(Clone, Default)]
pub struct Aliases {
    /// Each has the pattern of the methods that it is for. `None` is for all methods.
    pub(super) by_pattern: BTreeSet<(Name, Option<Name>)>,
    pub(super) by_method: BTreeMap<Signature, BTreeSet<Name>>,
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
        // Most classes have no entry, and so need no copy of the key.
        let by_method = (!self.by_method.is_empty()).then(|| self.by_method.get(&method.map(Vec::from)));
        let by_method = by_method.flatten().into_iter().flatten();
        Vec::from_iter(BTreeSet::from_iter(by_pattern.chain(by_method).map(Vec::as_slice)))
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
