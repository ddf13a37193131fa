//! Follows patterns from the type that they name to the classes that have the code.
//!
//! `Type+`, and a pattern that names an abstract method, lead down to subtypes. A pattern that names a method which its
//! class only inherits leads up. Either way, the type that the pattern names becomes an *alias* of the method.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use crate::selection::{Rule, Selection, glob};

pub type Name = Vec<u8>;

/// What a class declares.
#[derive(Default)]
pub struct Shape {
    pub name: Name,
    /// The direct superclass and interfaces.
    pub supertypes: Vec<Name>,
    pub is_interface: bool,
    pub is_abstract: bool,
    /// Each method's name, and whether it is abstract. The JVM does not list those of a class that it has not linked.
    pub methods: Option<Vec<(Name, bool)>>,
}

impl Shape {
    /// For each method that matches, whether it is abstract.
    fn matching<'a>(&'a self, pattern: &'a [u8]) -> impl Iterator<Item = bool> + 'a {
        let methods = self.methods.iter().flatten();
        methods.filter(move |(name, _)| glob(pattern, name)).map(|(_, is_abstract)| *is_abstract)
    }
}

/// A type, and the pattern of the methods that have it as an alias. `None` is for all methods.
type Alias = (Name, Option<Name>);

/// The aliases of one class's methods.
#[derive(Default)]
pub struct Aliases(BTreeSet<Alias>);

impl Aliases {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, method: &[u8]) -> Vec<&[u8]> {
        let applies = |(_, pattern): &&Alias| pattern.as_ref().is_none_or(|pattern| glob(pattern, method));
        let mut names = Vec::from_iter(self.0.iter().filter(applies).map(|(name, _)| name.as_slice()));
        names.dedup();
        names
    }

    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|(name, _)| name.as_slice())
    }
}

pub struct Hierarchy {
    /// Each rule, and whether it leads to subtypes. That may be unknown until its class has been seen.
    rules: Vec<(Rule, Option<bool>)>,
    /// What has been passed up to each class, by subtypes that do not declare a method.
    inherited: BTreeMap<Name, BTreeSet<Alias>>,
    /// The classes to which something has been passed up since they were last resolved.
    pub unresolved: BTreeSet<Name>,
}

impl Hierarchy {
    pub fn new(Selection { include, exclude }: &Selection) -> Self {
        let rules = include.rules().iter().chain(exclude.rules()).filter(|rule| rule.follows_hierarchy());
        Self {
            rules: rules.map(|rule| (rule.clone(), rule.has_subtypes.then_some(true))).collect(),
            inherited: BTreeMap::new(),
            unresolved: BTreeSet::new(),
        }
    }

    /// Whether names alone decide what is selected.
    pub fn is_flat(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn names(&self, class: &[u8]) -> bool {
        self.rules.iter().any(|(rule, _)| glob(&rule.class, class)) || self.inherited.contains_key(class)
    }

    /// Whether some rule is known to lead to subtypes.
    pub fn leads_down(&self) -> bool {
        self.rules.iter().any(|(_, leads_down)| *leads_down == Some(true))
    }

    /// Learns from a class that a rule names whether the code is in its subtypes.
    pub fn observe(&mut self, shape: &Shape) {
        for (rule, leads_down) in self.rules.iter_mut().filter(|(rule, _)| rule.class == shape.name) {
            let matching = Vec::from_iter(shape.matching(rule.method.as_deref().unwrap_or_default()));
            let lacks_code = matching.contains(&true) || matching.is_empty() && shape.is_abstract;
            *leads_down = Some(*leads_down == Some(true) || shape.is_interface || lacks_code);
        }
    }

    /// Finding a class's supertypes takes time, and may load them, so it is done only where it could matter.
    pub fn needs_ancestors(&self, shape: &Shape) -> bool {
        self.rules.iter().any(|(rule, leads_down)| {
            leads_down.unwrap_or_else(|| {
                shape.supertypes.contains(&rule.class)
                    || rule.method.as_ref().is_some_and(|method| shape.matching(method).next().is_some())
            })
        })
    }

    /// `ancestors` are all of the class's supertypes, if it [needs them](Self::needs_ancestors).
    pub fn resolve(&mut self, shape: &Shape, ancestors: &[Name]) -> Aliases {
        self.unresolved.remove(&shape.name);
        let mut aliases = self.inherited.get(&shape.name).cloned().unwrap_or_default();
        let mut sought = aliases.clone();
        for (rule, leads_down) in &self.rules {
            if glob(&rule.class, &shape.name) {
                sought.insert((shape.name.clone(), rule.method.clone()));
            } else if *leads_down == Some(true)
                && let Some(ancestor) = ancestors.iter().find(|ancestor| glob(&rule.class, ancestor))
            {
                let alias = (ancestor.clone(), rule.method.clone());
                sought.extend((!shape.is_abstract).then(|| alias.clone()));
                aliases.insert(alias);
            }
        }
        for alias in sought {
            self.pass_up(shape, alias);
        }
        Aliases(aliases)
    }

    /// `Object`'s methods are left out, since every class would be traced in them.
    fn pass_up(&mut self, shape: &Shape, alias: Alias) {
        let is_inherited = |pattern: &Name| {
            !pattern.starts_with(b"<") && pattern != b"*" && shape.matching(pattern).next().is_none()
        };
        if shape.methods.is_some() && alias.1.as_ref().is_some_and(is_inherited) {
            for supertype in shape.supertypes.iter().filter(|name| *name != b"java/lang/Object") {
                if *supertype != alias.0
                    && self.inherited.entry(supertype.clone()).or_default().insert(alias.clone())
                {
                    self.unresolved.insert(supertype.clone());
                }
            }
        }
    }
}
