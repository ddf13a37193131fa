//! Passes a selected method up from a class that lacks it to the supertypes that may have its code.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::Aliases;
use super::shape::{Member, Name, Shape, Signature};
use crate::selection::glob;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sought {
    /// This is a method of an interface.
    Member(Signature),
    /// Every overload is sought, but for those that a subtype has overridden.
    Overloads { name: Name, overridden: BTreeSet<Signature> },
    /// A wildcard goes up only until it matches, since a class's own methods are what is meant if it has any.
    Matching(Name),
}

impl Sought {
    pub fn by(pattern: &[u8]) -> Option<Self> {
        match pattern {
            b"*" | [b'<', ..] => None,
            _ if pattern.contains(&b'*') => Some(Self::Matching(pattern.into())),
            _ => Some(Self::Overloads { name: pattern.into(), overridden: BTreeSet::new() }),
        }
    }

    fn pattern(&self) -> &[u8] {
        let (Self::Member([pattern, _]) | Self::Overloads { name: pattern, .. } | Self::Matching(pattern)) =
            self;
        pattern
    }

    fn is(&self, method: &Member) -> bool {
        match self {
            Self::Member(signature) => *signature == method.signature,
            Self::Overloads { name, overridden } => {
                name == method.name() && !overridden.contains(&method.signature)
            }
            Self::Matching(pattern) => glob(pattern, method.name()),
        }
    }

    /// What is still sought above a class.
    fn above(&self, shape: &Shape) -> Option<Self> {
        let mut declared = shape.methods.as_ref()?.iter().filter(|method| self.is(method));
        let mut rest = self.clone();
        match &mut rest {
            Self::Overloads { overridden, .. } => {
                overridden.extend(declared.map(|method| method.signature.clone()))
            }
            _ if declared.next().is_some() => return None,
            _ => {}
        }
        Some(rest)
    }
}

struct Interface {
    supertypes: Vec<Name>,
    members: Vec<Signature>,
}

#[derive(Default)]
pub struct Inheritance {
    /// What has been passed up to each class, with the alias that it will get.
    passed: BTreeMap<Name, BTreeSet<(Name, Sought)>>,
    /// The interfaces whose members may be sought. Each is `None` until it has been seen.
    interfaces: BTreeMap<Name, Option<Interface>>,
}

impl Inheritance {
    pub fn has_passed_to(&self, class: &[u8]) -> bool {
        self.passed.contains_key(class)
    }

    pub fn lacks_members_of(&self, interface: &[u8]) -> bool {
        self.interfaces.get(interface).is_some_and(Option::is_none)
    }

    pub fn learn_members(&mut self, shape: &Shape) {
        let members = Vec::from_iter(shape.inheritable().map(|method| method.signature.clone()));
        let known = self.interfaces.entry(shape.name.clone()).or_default();
        if shape.methods.is_some() {
            *known = Some(Interface { supertypes: shape.supertypes.clone(), members });
        }
        for supertype in shape.supertypes.iter().filter(|name| *name != OBJECT) {
            self.interfaces.entry(supertype.clone()).or_default();
        }
    }

    /// Lists the members that an interface declares or inherits, as far as they are known.
    pub fn members_of<'a>(&'a self, interface: &'a [u8]) -> Vec<&'a Signature> {
        let (mut members, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), Vec::from([interface]));
        while let Some(name) = pending.pop() {
            if let Some(Some(Interface { supertypes, members: declared })) =
                self.interfaces.get(name).filter(|_| seen.insert(name))
            {
                members.extend(declared);
                pending.extend(supertypes.iter().map(Vec::as_slice));
            }
        }
        members
    }

    /// The aliases that subtypes give to the class's methods.
    pub fn aliases(&self, shape: &Shape) -> Aliases {
        let mut aliases = Aliases::default();
        for (alias, sought) in self.passed.get(&shape.name).into_iter().flatten() {
            if shape.methods.is_none() {
                aliases.by_pattern.insert((alias.clone(), Some(sought.pattern().into())));
            }
            for method in shape.inheritable().filter(|method| sought.is(method) && !method.is_abstract()) {
                aliases.by_method.entry(method.signature.clone()).or_default().insert(alias.clone());
            }
        }
        aliases
    }

    /// Passes up what the class itself seeks and what its subtypes do. Returns the supertypes to which that is new.
    pub fn pass_up(&mut self, shape: &Shape, own: Vec<(Name, Sought)>) -> BTreeSet<Name> {
        let all = own.iter().chain(self.passed.get(&shape.name).into_iter().flatten());
        let rest =
            Vec::from_iter(all.filter_map(|(alias, sought)| Some((alias.clone(), sought.above(shape)?))));
        let mut changed = BTreeSet::new();
        for supertype in shape.supertypes.iter().filter(|name| *name != OBJECT) {
            for entry in rest.iter().filter(|(alias, _)| alias != supertype) {
                if self.passed.entry(supertype.clone()).or_default().insert(entry.clone()) {
                    changed.insert(supertype.clone());
                }
            }
        }
        changed
    }
}

/// Nothing is passed up to `Object`, since every class would be traced in its methods.
const OBJECT: &[u8] = b"java/lang/Object";
