//! The classes that a JVM has loaded, and which of them the patterns select.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::classes::{Work, metadata_bytes};
use super::jni::{Handle, Jni};
use super::jvmti::Jvmti;
use super::patches::Patches;
use crate::record::Note;
use crate::rewrite::{self, Refusal};

/// Past this many, a pattern's classes are hooked only as they are seen on stacks.
const MOST_CLASSES_AT_ONCE: usize = 300;
/// Retransforming one of these has JFR start, or add its code a second time, which can fail.
const JFR_EVENT_PACKAGES: [&[u8]; 2] = [b"jdk/internal/event/", b"jdk/jfr/events/"];

pub type Name = Vec<u8>;

/// Gives `work` each class that can be changed and that is `wanted`. The handles last until it returns.
pub fn with_classes<R>(
    jvmti: Jvmti,
    jni: Jni,
    wanted: impl Fn(&[u8]) -> bool,
    work: impl FnOnce(Vec<(Handle, Name)>) -> R,
) -> Option<R> {
    jni.framed(|| {
        let classes = jvmti.loaded_classes()?;
        jni.expect_references(classes.len());
        let named = classes.into_iter().filter_map(|class| Some((class, jvmti.class_name(class)?)));
        Some(work(named.filter(|(_, name)| !rewrite::is_generated(name) && wanted(name)).collect()))
    })
}

pub fn names(jvmti: Jvmti, jni: Jni) -> BTreeSet<Name> {
    with_classes(jvmti, jni, |_| true, |all| all.into_iter().map(|(_, name)| name).collect())
        .unwrap_or_default()
}

pub fn metadata_bytes_of(jvmti: Jvmti, class: Handle) -> u64 {
    metadata_bytes(jvmti.methods(class).map_or(0, |methods| methods.len()))
}

pub fn is_jfr_event(name: &[u8]) -> bool {
    JFR_EVENT_PACKAGES.iter().any(|package| name.starts_with(package))
}

/// The selected classes that were loaded before the session began.
#[derive(Default)]
pub struct Survey {
    pub due: Vec<Name>,
    /// How many others wait to be seen on a stack.
    pub sampled: usize,
    /// Those that must not be changed.
    pub spared: BTreeSet<Name>,
}

impl Work<'_> {
    /// The positions of the includes that select a method of the class, as far as can be told without its bytes.
    fn selecting(&self, class: Handle, name: &[u8]) -> Vec<usize> {
        let (jvmti, session) = (self.java.jvmti, self.session);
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
                self.note(Note::Passed, &[method]);
            }
            is_selected
        });
        let selecting = reaching()
            .filter(|(_, include)| methods.iter().any(|method| include.patterns.matches(name, Some(method))));
        selecting.map(|(position, _)| position).collect()
    }

    /// Also decides which patterns are wide.
    pub fn survey(&self, skips: impl Fn(&[u8]) -> bool) -> Survey {
        let (patches, mut survey, mut selected) =
            (Patches { java: self.java, jni: self.jni }, Survey::default(), Vec::new());
        with_classes(
            self.java.jvmti,
            self.jni,
            |name| !skips(name),
            |classes| {
                for (class, name) in classes {
                    self.note(Note::Class, &[&name]);
                    let (is_patched, includes) = (patches.check(class, &name), self.selecting(class, &name));
                    if includes.is_empty() {
                        continue;
                    }
                    if is_patched || is_jfr_event(&name) {
                        self.leave_alone(&name, if is_patched { Refusal::Patched } else { Refusal::Exempt });
                        survey.spared.insert(name);
                    } else {
                        selected.push((name, includes));
                    }
                }
            },
        );
        if self.session.orders.may_sample {
            self.mark_wide_includes(&selected);
        }
        let is_narrow = |position: &usize| {
            self.session.includes.get(*position).is_some_and(|include| !include.is_wide.load(Relaxed))
        };
        for (name, includes) in selected.into_iter().filter(|(name, _)| !survey.spared.contains(name)) {
            if includes.iter().any(is_narrow) {
                survey.due.push(name);
            } else {
                survey.sampled += 1;
            }
        }
        survey.due.sort_unstable();
        survey.due.dedup();
        survey
    }

    /// The patterns with the fewest classes are served first.
    fn mark_wide_includes(&self, selected: &[(Name, Vec<usize>)]) {
        if selected.len() <= MOST_CLASSES_AT_ONCE {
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
            include.is_wide.store(include.has_wildcard && total > MOST_CLASSES_AT_ONCE, Relaxed);
        }
    }
}
