//! The probes that a call tree needs.

use observer_events::event::ProbeId;
use observer_events::probe::{Activity, Catalog, Meaning, Plan, Requirement};

/// The event groups that a tree shows.
pub const TREE_GROUPS: [&str; 5] = ["method", "gc", "monitor", "wait", "safepoint"];

/// For each probe, its meaning and the positions of the values that label a wait.
#[derive(Clone, Debug, Default)]
pub struct Probes(Vec<Option<(Meaning, Vec<usize>)>>);

impl Probes {
    /// Plans the probes of each group for which `requirement` gives one.
    pub fn plan(
        plan: &mut Plan,
        catalog: &Catalog,
        requirement: impl Fn(&str) -> Option<Requirement>,
    ) -> Self {
        let mut probes = Vec::new();
        for alias in &catalog.aliases {
            let has_label = match alias.meaning {
                Meaning::Begins(Activity::Wait(_)) => true,
                Meaning::MethodEntry | Meaning::MethodReturn | Meaning::Ends(Activity::Wait(_)) => false,
                _ => continue,
            };
            if let Some(probe) =
                requirement(&alias.group).and_then(|requirement| plan.subscribe(&alias.mark, requirement))
            {
                let fields = alias.subject_fields().filter(|_| has_label);
                probes.resize(probes.len().max(probe.index() + 1), None);
                probes[probe.index()] =
                    Some((alias.meaning, fields.map(|field| plan.capture(probe, field.read)).collect()));
            }
        }
        if requirement("gc").or(requirement("safepoint")).is_some() {
            plan.keep_pauses_on_any_thread(catalog);
        }
        Self(probes)
    }

    #[inline]
    pub fn of(&self, probe: ProbeId) -> Option<&(Meaning, Vec<usize>)> {
        self.0.get(probe.index())?.as_ref()
    }

    pub fn entry(&self) -> Option<ProbeId> {
        let is_entry = |probe: &Option<_>| matches!(probe, Some((Meaning::MethodEntry, _)));
        self.0.iter().position(is_entry).map(|index| ProbeId(index as u16))
    }
}
