//! Follows patterns from the type that they name to the classes that have the code.
//!
//! `Type+`, and a pattern that names an abstract method, lead down to subtypes and lambdas. A pattern that names a method
//! which its class only inherits leads up. Either way, the type that the pattern names becomes an *alias* of the method.

mod aliases;
mod inheritance;
mod shape;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

pub use self::aliases::Aliases;
use self::inheritance::{Inheritance, Sought};
pub use self::shape::{Lambda, Member, Name, Shape, Signature};
use crate::selection::{Rule, Selection, glob};

#[derive(Default)]
pub struct Hierarchy {
    /// Each rule, and whether it leads to subtypes. That may be unknown until its class has been seen.
    rules: Vec<(Rule, Option<bool>)>,
    inheritance: Inheritance,
    /// For each interface, those of its supertypes that a rule names.
    named_supertypes: BTreeMap<Name, Vec<Name>>,
    /// For each class, the interfaces and the aliases of each lambda that is known to be selected.
    lambdas: BTreeMap<Name, BTreeMap<BTreeSet<Name>, BTreeSet<Name>>>,
    /// The aliases that each class was last given.
    given: BTreeMap<Name, Aliases>,
    /// The classes that may have further aliases since they were last resolved.
    pub unresolved: BTreeSet<Name>,
}

impl Hierarchy {
    pub fn new(Selection { include, exclude }: &Selection) -> Self {
        let rules = include.rules().iter().chain(exclude.rules()).filter(|rule| rule.follows_hierarchy());
        Self {
            rules: rules.map(|rule| (rule.clone(), rule.has_subtypes.then_some(true))).collect(),
            ..Self::default()
        }
    }

    /// Whether names alone decide what is selected.
    pub fn is_flat(&self) -> bool {
        self.rules.is_empty()
    }

    fn has_rule_for(&self, class: &[u8]) -> bool {
        self.rules.iter().any(|(rule, _)| glob(&rule.class, class))
    }

    pub fn names(&self, class: &[u8]) -> bool {
        self.has_rule_for(class) || self.inheritance.has_passed_to(class) || self.lambdas.contains_key(class)
    }

    /// Whether some rule is known to lead to subtypes.
    pub fn leads_down(&self) -> bool {
        self.rules.iter().any(|(_, leads_down)| *leads_down == Some(true))
    }

    /// Learns from a class that a rule names whether the code is in its subtypes, and which methods those may inherit.
    pub fn observe(&mut self, shape: &Shape) {
        for (rule, leads_down) in self.rules.iter_mut().filter(|(rule, _)| rule.class == shape.name) {
            let matching = Vec::from_iter(shape.matching(rule.method.as_deref().unwrap_or_default()));
            let lacks_code = matching.iter().any(|method| method.is_abstract())
                || matching.is_empty() && shape.is_abstract;
            *leads_down = Some(*leads_down == Some(true) || shape.is_interface || lacks_code);
        }
        if shape.is_interface
            && (self.has_rule_for(&shape.name) || self.inheritance.lacks_members_of(&shape.name))
        {
            self.inheritance.learn_members(shape);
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

    /// Whether a loaded class should be [reviewed](Self::review).
    pub fn needs_review(&self, class: &[u8]) -> bool {
        self.unresolved.contains(class) || self.inheritance.lacks_members_of(class)
    }

    /// Passes what is sought on through a loaded class. The class stays unresolved only if it may need further hooks.
    pub fn review(&mut self, shape: &Shape) {
        self.observe(shape);
        let (aliases, given) = (self.inheritance.aliases(shape), self.given.get(&shape.name));
        let is_given = |([name, descriptor], aliases): (&[Name; 2], &BTreeSet<Name>)| {
            let given = given.map(|given| given.of([name, descriptor])).unwrap_or_default();
            aliases.iter().all(|alias| given.contains(&alias.as_slice()))
        };
        let has_unread_lambdas = self.lambdas.contains_key(&shape.name);
        if shape.methods.is_some() && !has_unread_lambdas && aliases.by_method.iter().all(is_given) {
            self.unresolved.remove(&shape.name);
        }
        self.unresolved.extend(self.inheritance.pass_up(shape, Vec::new()));
    }

    /// `ancestors` are all of the class's supertypes, if it [needs them](Self::needs_ancestors).
    pub fn resolve(&mut self, shape: &Shape, ancestors: &[Name]) -> Aliases {
        self.unresolved.remove(&shape.name);
        let (mut aliases, mut sought) = (self.inheritance.aliases(shape), Vec::new());
        for (rule, leads_down) in &self.rules {
            let by_pattern = rule.method.as_deref().and_then(Sought::by);
            if glob(&rule.class, &shape.name) {
                sought.extend(by_pattern.map(|method| (shape.name.clone(), method)));
            } else if *leads_down == Some(true)
                && let Some(ancestor) = ancestors.iter().find(|ancestor| glob(&rule.class, ancestor))
            {
                aliases.by_pattern.insert((ancestor.clone(), rule.method.clone()));
                let members = self.inheritance.members_of(ancestor).into_iter();
                let members =
                    members.filter(|[name, _]| rule.takes_method(name)).cloned().map(Sought::Member);
                let methods = members.chain(by_pattern).filter(|_| !shape.is_abstract);
                sought.extend(methods.map(|method| (ancestor.clone(), method)));
            }
        }
        self.unresolved.extend(self.inheritance.pass_up(shape, sought));
        if shape.is_interface {
            self.learn_supertypes(&shape.name, ancestors);
        }
        self.add_lambdas(shape, &mut aliases);
        if !aliases.is_empty() {
            self.given.insert(shape.name.clone(), aliases.clone());
        }
        aliases
    }

    pub fn learn_supertypes(&mut self, interface: &[u8], ancestors: &[Name]) {
        let named = Vec::from_iter(ancestors.iter().filter(|ancestor| self.has_rule_for(ancestor)).cloned());
        if !named.is_empty() {
            self.named_supertypes.insert(interface.into(), named);
        }
    }

    fn aliases_of_lambda(&self, interfaces: &[Name], [method, descriptor]: &Signature) -> BTreeSet<Name> {
        let is_named = |name: &&Name| {
            self.rules.iter().any(|(rule, _)| glob(&rule.class, name) && rule.takes_method(method))
        };
        let supertypes =
            interfaces.iter().filter_map(|interface| self.named_supertypes.get(interface)).flatten();
        let types = supertypes.chain(interfaces).filter(is_named);
        types.map(|name| [name, method, descriptor].map(Vec::as_slice).join(&b'.')).collect()
    }

    /// Returns whether the class was not known to have such a lambda.
    fn remember_lambda(&mut self, class: &[u8], interfaces: &[Name], aliases: &BTreeSet<Name>) -> bool {
        // A class file asks for this interface with a flag, so only the proxy lists it.
        let interfaces = interfaces.iter().filter(|name| *name != b"java/io/Serializable").cloned().collect();
        self.lambdas.entry(class.into()).or_default().insert(interfaces, aliases.clone()).is_none()
    }

    fn add_lambdas(&mut self, shape: &Shape, aliases: &mut Aliases) {
        let Some(lambdas) = &shape.lambdas else {
            let known = self.lambdas.get(&shape.name).into_iter().flat_map(BTreeMap::values);
            return aliases.unread_lambdas.extend(known.flatten().cloned());
        };
        for Lambda { interfaces, method, target: target @ [name, _], owner, has_own_body } in lambdas {
            let found = self.aliases_of_lambda(interfaces, method);
            if found.is_empty() {
                continue;
            }
            self.remember_lambda(&shape.name, interfaces, &found);
            if *has_own_body {
                aliases.by_method.entry(target.clone()).or_default().extend(found);
            } else {
                aliases
                    .references
                    .extend(found.into_iter().map(|alias| [alias, owner.clone(), name.clone()]));
            }
        }
    }

    /// Takes note of a lambda that the JVM has linked in `class`, and returns its aliases.
    pub fn meet_lambda(&mut self, class: &[u8], interfaces: &[Name], method: &Signature) -> Vec<Name> {
        let found = self.aliases_of_lambda(interfaces, method);
        if !found.is_empty() && self.remember_lambda(class, interfaces, &found) {
            self.unresolved.insert(class.into());
        }
        found.into_iter().collect()
    }
}
