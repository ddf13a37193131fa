//! Decides what to do with each class that was already loaded when a session began.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::classes::Instrumenter;
use super::jni::Handle;
use super::loaded::{ClassName, is_jfr_event, with_classes};
use super::redefinitions::Redefinitions;
use crate::record::Note;
use crate::rewrite::SkipReason;

/// Beyond this many classes, a pattern's classes are hooked only after a stack sample has shown them.
const MAX_CLASSES_AT_ONCE: usize = 300;

/// The selected classes that were loaded before the session began.
#[derive(Default)]
pub struct LoadedSelection {
    /// The classes to hook at once.
    pub due: Vec<ClassName>,
    /// How many other classes wait to be seen in a stack sample.
    pub sampled: usize,
    /// The classes that must not be changed.
    pub skipped: BTreeSet<ClassName>,
}

impl Instrumenter<'_> {
    /// The positions of the includes that select a method of the class, as far as can be told without its bytes.
    fn selecting(&self, class: Handle, name: &[u8]) -> Vec<usize> {
        let (jvmti, session) = (self.jvm.jvmti, self.session);
        if !session.selection.reaches(name) {
            return Vec::new();
        }
        let reaching =
            || session.includes.iter().enumerate().filter(|(_, include)| include.patterns.reaches(name));
        let needs_methods = reaching().any(|(_, include)| !include.patterns.matches(name, None));
        let Some(methods) = needs_methods.then(|| jvmti.methods(class)).flatten() else {
            return reaching().map(|(position, _)| position).collect();
        };
        let mut methods = Vec::from_iter(methods.into_iter().filter_map(|method| jvmti.method_name(method)));
        methods.retain(|method| {
            let is_selected = session.selection.selects(name, Some(method));
            if !is_selected {
                self.note(Note::NotSelected, &[method]);
            }
            is_selected
        });
        let selecting = reaching()
            .filter(|(_, include)| methods.iter().any(|method| include.patterns.matches(name, Some(method))));
        selecting.map(|(position, _)| position).collect()
    }

    /// Lists the selected classes that are loaded, and decides which patterns are wide.
    pub fn select_loaded(&self, skips: impl Fn(&[u8]) -> bool) -> LoadedSelection {
        let (redefinitions, mut loaded, mut selected) =
            (Redefinitions { jvm: self.jvm, jni: self.jni }, LoadedSelection::default(), Vec::new());
        with_classes(
            self.jvm.jvmti,
            self.jni,
            |name| !skips(name),
            |classes| {
                for (class, name) in classes {
                    self.note(Note::Class, &[&name]);
                    let (is_redefined, includes) =
                        (redefinitions.check(class, &name), self.selecting(class, &name));
                    if includes.is_empty() {
                        continue;
                    }
                    if is_redefined || is_jfr_event(&name) {
                        self.report_skipped(
                            &name,
                            if is_redefined { SkipReason::RedefinedByOtherAgent } else { SkipReason::Exempt },
                        );
                        loaded.skipped.insert(name);
                    } else {
                        selected.push((name, includes));
                    }
                }
            },
        );
        if self.session.config.may_sample {
            self.mark_wide_includes(&selected);
        }
        let is_narrow = |position: &usize| {
            self.session.includes.get(*position).is_some_and(|include| !include.is_wide.load(Relaxed))
        };
        for (name, includes) in selected.into_iter().filter(|(name, _)| !loaded.skipped.contains(name)) {
            if includes.iter().any(is_narrow) {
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
