//! Decides what to do with each class that was already loaded when a session began.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::classes::Instrumenter;
use super::jni::Handle;
use super::jvmti::BYTECODE_CAPABILITIES;
use super::loaded::{ClassName, is_jfr_event, with_all_classes, with_classes};
use super::redefinitions::Redefinitions;
use crate::hierarchy::Aliases;
use crate::record::Note;
use crate::rewrite::{self, SkipReason, access, dormant};
use crate::selection::{Patterns, is_jdk_class};

/// Beyond this many classes, a pattern's classes are hooked only after a stack sample has shown them.
const MAX_CLASSES_AT_ONCE: usize = 300;

/// The selected classes that were loaded before the session began.
#[derive(Default)]
pub struct LoadedSelection {
    /// The classes to hook at once.
    pub due: Vec<ClassName>,
    /// How many other classes wait to be seen in a stack sample.
    pub sampled: usize,
    /// How many others have dormant hooks, which are now on.
    pub switched_on: usize,
    /// The classes that must not be changed.
    pub skipped: BTreeSet<ClassName>,
}

impl Instrumenter<'_> {
    /// The positions of the includes that select a method of the class, as far as can be told without its bytes.
    fn selecting(&self, class: Handle, name: &[u8], aliases: &Aliases) -> Vec<usize> {
        let (jvmti, session) = (self.jvm.jvmti, self.session);
        if !session.selection.reaches(name) && aliases.is_empty() {
            return Vec::new();
        }
        let reaches = |patterns: &Patterns| aliases.types().chain([name]).any(|name| patterns.reaches(name));
        let reaching =
            || session.includes.iter().enumerate().filter(|(_, include)| reaches(&include.patterns));
        let needs_methods = reaching().any(|(_, include)| !include.patterns.matches(name, None));
        let Some(methods) = needs_methods.then(|| jvmti.methods(class)).flatten() else {
            return reaching().map(|(position, _)| position).collect();
        };
        let selected = |method: Handle| {
            let [method_name, descriptor] = jvmti.method_signature(method)?;
            let aliases = aliases.of([&method_name, &descriptor]);
            let is_selected = jvmti.method_modifiers(method) & access::ABSTRACT == 0
                && session.selection.selects_as(name, &aliases, Some(&method_name));
            if !is_selected {
                self.note(Note::NotSelected, &[&method_name]);
            }
            is_selected.then_some((method_name, aliases))
        };
        let methods = Vec::from_iter(methods.into_iter().filter_map(selected));
        let selecting = reaching().filter(|(_, include)| {
            methods.iter().any(|(method, aliases)| include.patterns.matches_as(name, aliases, Some(method)))
                || !aliases.unread_lambdas.is_empty()
                    && include.patterns.matches_as(name, &aliases.unread_lambdas, None)
        });
        selecting.map(|(position, _)| position).collect()
    }

    /// Switches on the class's dormant hooks. Returns whether it needs no others, as is also so if it has no bytecode.
    fn has_dormant_hooks(&self, class: Handle, name: &[u8], aliases: &Aliases) -> bool {
        let jvmti = self.jvm.jvmti;
        let pool = (!is_jdk_class(name)).then(|| jvmti.constant_pool(class)).flatten().unwrap_or_default();
        let Some(markers) = rewrite::markers_of_pool(&pool) else { return true };
        let switch_on = || {
            self.switch_on(name, &self.describe_loader(jvmti.loader(class)), &markers, aliases).is_complete
        };
        !markers.is_empty()
            && self.jni.with_local_frame(switch_on) == Some(true)
            && aliases.unread_lambdas.is_empty()
    }

    /// Adds the classes that are selected, and cannot be changed or need no change, to `loaded`. Returns the others,
    /// each with the includes that select it.
    fn sort_out(
        &self,
        classes: &[(Handle, ClassName)],
        was_offered: impl Fn(&[u8]) -> bool,
        loaded: &mut LoadedSelection,
    ) -> Vec<(ClassName, Vec<usize>)> {
        let (redefinitions, mut aliases) =
            (Redefinitions { jvm: self.jvm, jni: self.jni }, self.aliases_of_loaded(classes));
        let mut selected = Vec::new();
        for (position, (class, name)) in classes.iter().enumerate() {
            let aliases = aliases.remove(&position).unwrap_or_default();
            // Supertypes cannot be found until the JVM is up.
            if rewrite::is_generated(name) || was_offered(name) && aliases.is_empty() {
                continue;
            }
            self.note(Note::Class, &[name]);
            let is_redefined =
                !self.session.class_is(name, |state| state.is_changed) && redefinitions.check(*class, name);
            let includes = self.selecting(*class, name, &aliases);
            if includes.is_empty() {
                continue;
            }
            if is_redefined || is_jfr_event(name) {
                self.report_skipped(
                    name,
                    if is_redefined { SkipReason::RedefinedByOtherAgent } else { SkipReason::Exempt },
                );
                loaded.skipped.insert(name.clone());
            } else {
                selected.push((*class, name, aliases, includes));
            }
        }
        // Reading a constant pool takes a while. A switch class is loaded by the first call in its package.
        if selected.len() <= MAX_CLASSES_AT_ONCE || classes.iter().any(|(_, name)| dormant::is_switch(name)) {
            self.jvm.jvmti.add_capabilities(BYTECODE_CAPABILITIES);
            let count = selected.len();
            selected.retain(|(class, name, aliases, _)| !self.has_dormant_hooks(*class, name, aliases));
            loaded.switched_on = count - selected.len();
        }
        selected.into_iter().map(|(_, name, _, includes)| (name.clone(), includes)).collect()
    }

    /// Lists the loaded classes that have gained a selected method: one that a new class inherits, or a lambda's body.
    pub fn select_unresolved(&self) -> Vec<ClassName> {
        let mut due = Vec::new();
        loop {
            let names = self.session.hierarchy.with(|hierarchy| core::mem::take(&mut hierarchy.unresolved));
            if names.is_empty() {
                return due;
            }
            let select =
                |classes: Vec<_>| self.sort_out(&classes, |_| false, &mut LoadedSelection::default());
            let selected = with_classes(self.jvm.jvmti, self.jni, |name| names.contains(name), select);
            let is_due = |(name, includes): &(ClassName, Vec<usize>)| {
                self.has_narrow(includes) || self.session.class_is(name, |state| state.was_sampled)
            };
            due.extend(selected.into_iter().flatten().filter(is_due).map(|(name, _)| name));
        }
    }

    fn has_narrow(&self, includes: &[usize]) -> bool {
        let mut includes = includes.iter().filter_map(|position| self.session.includes.get(*position));
        includes.any(|include| !include.is_wide.load(Relaxed))
    }

    /// Lists the selected classes that are loaded, and decides which patterns are wide.
    pub fn select_loaded(&self, was_offered: impl Fn(&[u8]) -> bool) -> LoadedSelection {
        let mut loaded = LoadedSelection::default();
        self.meet_linked_lambdas();
        let selected = with_all_classes(self.jvm.jvmti, self.jni, |classes| {
            self.sort_out(&classes, was_offered, &mut loaded)
        });
        let selected = selected.unwrap_or_default();
        if self.session.config.may_sample {
            self.mark_wide_includes(&selected);
        }
        for (name, includes) in selected.into_iter().filter(|(name, _)| !loaded.skipped.contains(name)) {
            if self.has_narrow(&includes) {
                loaded.due.push(name);
            } else {
                loaded.sampled += 1;
            }
        }
        loaded.due.sort_unstable();
        loaded.due.dedup();
        loaded
    }

    /// The patterns with the fewest classes are the first to count as narrow.
    fn mark_wide_includes(&self, selected: &[(ClassName, Vec<usize>)]) {
        if selected.len() <= MAX_CLASSES_AT_ONCE {
            return;
        }
        let mut counts = Vec::from_iter(self.session.includes.iter().map(|include| (0, include)));
        for position in selected.iter().flat_map(|(_, includes)| includes) {
            if let Some((count, _)) = counts.get_mut(*position) {
                *count += 1;
            }
        }
        counts.sort_unstable_by_key(|(count, _)| *count);
        let mut total = 0;
        for (count, include) in counts {
            total += count;
            include.is_wide.store(include.has_wildcard && total > MAX_CLASSES_AT_ONCE, Relaxed);
        }
    }
}
