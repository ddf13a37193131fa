//! What each probe means to a call tree.

use observer_events::event::ProbeId;
use observer_events::event::wait::WaitKind;
use observer_events::probe::{Catalog, Demand, Plan};

/// The event groups that a tree shows.
pub const TREE_GROUPS: [&str; 5] = ["method", "gc", "monitor", "wait", "safepoint"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Entry,
    Return,
    Begins(WaitKind),
    Ends(WaitKind),
}

/// With the fields that make up a wait's detail.
const PROBES: [(&str, Part, &[&str]); 14] = [
    ("method_entry", Part::Entry, &[]),
    ("method_return", Part::Return, &[]),
    ("gc_begin", Part::Begins(WaitKind::Gc), &["kind", "cause"]),
    ("gc_end", Part::Ends(WaitKind::Gc), &[]),
    ("safepoint_begin", Part::Begins(WaitKind::Safepoint), &[]),
    ("safepoint_end", Part::Ends(WaitKind::Safepoint), &[]),
    ("monitor_contended_enter", Part::Begins(WaitKind::Lock), &["class"]),
    ("monitor_contended_entered", Part::Ends(WaitKind::Lock), &[]),
    ("monitor_wait", Part::Begins(WaitKind::Wait), &["class"]),
    ("monitor_waited", Part::Ends(WaitKind::Wait), &[]),
    ("thread_park_begin", Part::Begins(WaitKind::Park), &[]),
    ("thread_park_end", Part::Ends(WaitKind::Park), &[]),
    ("thread_sleep_begin", Part::Begins(WaitKind::Sleep), &[]),
    ("thread_sleep_end", Part::Ends(WaitKind::Sleep), &[]),
];

/// By probe: its part, and the positions of the values of its detail.
#[derive(Clone, Debug, Default)]
pub struct Parts(Vec<Option<(Part, Vec<usize>)>>);

impl Parts {
    /// Plans the probes of each group for which `demand` gives one.
    pub fn plan(plan: &mut Plan, catalog: &Catalog, demand: impl Fn(&str) -> Option<Demand>) -> Self {
        let mut parts = Vec::new();
        for (name, part, details) in PROBES {
            if let Some(alias) = catalog.named(&format!("hotspot.{name}"))
                && let Some(probe) =
                    demand(&alias.group).and_then(|demand| plan.subscribe(&alias.mark, demand))
            {
                let fields = details.iter().filter_map(|name| alias.field(name));
                parts.resize(parts.len().max(probe.index() + 1), None);
                parts[probe.index()] =
                    Some((part, fields.map(|field| plan.capture(probe, field.read)).collect()));
            }
        }
        if demand("gc").or(demand("safepoint")).is_some() {
            plan.keep_pauses_on_any_thread(catalog);
        }
        Self(parts)
    }

    #[inline]
    pub fn of(&self, probe: ProbeId) -> Option<&(Part, Vec<usize>)> {
        self.0.get(probe.index())?.as_ref()
    }

    pub fn entry(&self) -> Option<ProbeId> {
        let is_entry = |part: &Option<_>| matches!(part, Some((Part::Entry, _)));
        self.0.iter().position(is_entry).map(|index| ProbeId(index as u16))
    }
}
