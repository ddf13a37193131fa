//! The pairs of probes that begin and end a wait.

use observer_events::event::ProbeId;
use observer_events::event::wait::WaitKind;
use observer_events::probe::{Activity, Catalog, Meaning, Plan};

#[derive(Clone, Copy)]
pub enum WaitEdge {
    /// `class_at` is the position of the lock's class among the event's values.
    Begin {
        kind: WaitKind,
        class_at: Option<usize>,
    },
    End,
}

/// If the plan wants unended waits, this gives the edges of each wait for which it has both probes.
pub fn plan_edges(plan: &mut Plan, catalog: &Catalog) -> Vec<(ProbeId, WaitEdge)> {
    let mut edges = Vec::new();
    if !plan.wants_unended_waits {
        return edges;
    }
    // A garbage collection is inside a safepoint, which is reported in its place.
    for kind in WaitKind::probed().filter(|kind| *kind != WaitKind::Gc) {
        let planned = |meaning| {
            let alias = catalog.meaning(meaning)?;
            Some((plan.find(&alias.mark)?, alias))
        };
        let meanings = [Meaning::Begins(Activity::Wait(kind)), Meaning::Ends(Activity::Wait(kind))];
        if let [Some((begin, alias)), Some((end, _))] = meanings.map(planned) {
            let class_at = alias.field("class").map(|class| plan.capture(begin, class.read));
            edges.extend([(begin, WaitEdge::Begin { kind, class_at }), (end, WaitEdge::End)]);
        }
    }
    edges
}
