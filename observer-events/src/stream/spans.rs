//! Pairs end events with their beginnings. An end whose beginning was not seen has no duration.

use std::collections::VecDeque;

use crate::event::{ProbeId, Value};
use crate::probe::{Catalog, Plan};

/// Past this many, the oldest open span is forgotten.
const MAX_OPEN: usize = 1024;

#[derive(Clone, Default)]
pub struct SpanRule {
    pub begins: bool,
    /// The probe whose span this one ends.
    ends: Option<ProbeId>,
    /// The positions of the values that must agree.
    keys: Vec<usize>,
    pub any_thread: bool,
}

/// Returns a rule for each probe. Where the plan has both ends of a span, their keys are added to it.
pub fn rules(plan: &mut Plan, catalog: &Catalog) -> Vec<SpanRule> {
    let mut rules = vec![SpanRule::default(); plan.iter().count()];
    for end in &catalog.aliases {
        if let Some(pairing) = &end.pairing
            && let Some(end_id) = plan.find(&end.mark)
            && let Some(begin) = catalog.named(&pairing.begin)
            && let Some(begin_id) = plan.find(&begin.mark)
        {
            for (id, alias) in [(begin_id, begin), (end_id, end)] {
                let keys = pairing.keys.iter().filter_map(|key| alias.field(key));
                rules[id.index()] = SpanRule {
                    begins: id == begin_id,
                    ends: (id == end_id).then_some(begin_id),
                    keys: keys.map(|key| plan.capture(id, key.read)).collect(),
                    any_thread: pairing.any_thread,
                };
            }
        }
    }
    rules
}

struct Open {
    probe: ProbeId,
    key: Vec<Value>,
    began_ns: u64,
}

#[derive(Default)]
pub struct Spans(VecDeque<Open>);

impl Spans {
    /// Records a begin event, or returns an end event's duration. The probes have been attached since `attached_ns`.
    pub fn follow(
        &mut self,
        rule: &SpanRule,
        probe: ProbeId,
        values: &[Value],
        [attached_ns, now_ns]: [u64; 2],
    ) -> Option<u64> {
        if attached_ns > 0 {
            // An end event that fell into a gap would leave its begin event to pair with a later end.
            let begin = rule.ends.unwrap_or(probe);
            self.0.retain(|open| open.probe != begin || open.began_ns >= attached_ns);
        }
        let key = rule.keys.iter().filter_map(|position| values.get(*position));
        if rule.begins {
            if self.0.len() == MAX_OPEN {
                self.0.pop_front();
            }
            self.0.push_back(Open { probe, key: key.cloned().collect(), began_ns: now_ns });
            return None;
        }
        let begin = rule.ends?;
        let latest =
            self.0.iter().rposition(|open| open.probe == begin && open.key.iter().eq(key.clone()))?;
        self.0.remove(latest).map(|open| now_ns.saturating_sub(open.began_ns))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
