//! What the stream does with each probe's events, worked out once from the plan.

use super::Filter;
use super::spans::{self, SpanRule};
use crate::event::coverage::Family;
use crate::probe::{Catalog, Meaning, Plan, Requirement, Scope};

/// The reads of a method probe.
pub const METHOD_FIELDS: [&str; 4] = ["thread_id", "class", "method", "sig"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    MethodEntry,
    MethodReturn,
    Other,
}

/// How the pipeline handles one probe's events. Each position is an index into the event's values.
pub struct Rule {
    pub role: Role,
    /// False for a probe that only the stream itself needs.
    pub wanted: bool,
    pub on_any_thread: bool,
    pub reads: usize,
    pub stack_depth: u16,
    /// For a method probe, the position of each of [`METHOD_FIELDS`].
    pub method_fields: [usize; 4],
    pub class: Option<usize>,
    pub method: Option<usize>,
    pub lock_class: Option<usize>,
    pub span: SpanRule,
    pub family: Option<Family>,
}

/// Returns a rule for each probe id, and adds to `plan` what the rules need.
pub fn for_plan(plan: &mut Plan, catalog: &Catalog, filter: &Filter) -> Vec<Rule> {
    let wanted = plan.iter().count();
    let mark = |meaning| catalog.meaning(meaning).map(|alias| &alias.mark);
    let method_return = mark(Meaning::MethodReturn).and_then(|mark| plan.find(mark));
    // Returns cannot be repaired without their entries.
    let method_entry = mark(Meaning::MethodEntry).and_then(|mark| match method_return {
        Some(_) => plan.subscribe(mark, Requirement::Default),
        None => plan.find(mark),
    });
    let spans = spans::rules(plan, catalog);
    let probes: Vec<_> =
        plan.iter().map(|(id, probe)| (id, catalog.on_mark(&probe.mark), probe.on_any_thread)).collect();
    let mut rules = Vec::new();
    for ((id, alias, on_any_thread), span) in probes.into_iter().zip(spans) {
        let role = match Some(id) {
            id if id == method_entry => Role::MethodEntry,
            id if id == method_return => Role::MethodReturn,
            _ => Role::Other,
        };
        let scope = alias.map_or(Scope::Thread, |alias| alias.scope);
        let mut field =
            |needed: bool, name: &str| Some(plan.capture(id, alias?.field(name).filter(|_| needed)?.read));
        let by_class = filter.selects_classes() && scope == Scope::Class;
        rules.push(Rule {
            role,
            wanted: id.index() < wanted,
            on_any_thread,
            method_fields: METHOD_FIELDS.map(|name| field(role != Role::Other, name).unwrap_or(0)),
            class: field(by_class, "class"),
            method: field(by_class, "method"),
            lock_class: field(filter.selects_locks() && scope == Scope::Lock, "class"),
            reads: plan[id].reads.len(),
            stack_depth: plan[id].stack_depth,
            span,
            family: alias.and_then(|alias| alias.family),
        });
    }
    rules
}
