//! Each function's self time and total time, and its callers and callees. Recursion counts once.

use std::io::Write;

use anyhow::Result;
use observer_events::event::escape_controls;
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::context::{Context, percent};
use super::json::{self, Figures, Name, Row};
use super::subject;
use crate::cost::Cost;
use crate::model::Source;

/// An entry's callers and its callees, heaviest first, each with the cost of the stacks that have that call.
type Neighbours = [Vec<(u32, Cost)>; 2];

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Function<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    #[serde(flatten)]
    figures: Figures,
    unhooked: Option<bool>,
    callers: Option<Vec<Row<Name<'a>, Figures>>>,
    callees: Option<Vec<Row<Name<'a>, Figures>>>,
}

/// Gives the entries that have any cost, the greatest self time first.
pub fn heaviest(context: &Context<'_>) -> Vec<u32> {
    let totals = |entry: &u32| context.projection.totals()[*entry as usize];
    let is_shown = |entry: &u32| match context.profile.source {
        Source::Calls => !totals(entry).total.is_zero(),
        Source::Samples | Source::Events => context.weight(totals(entry).total) > 0,
    };
    let mut entries = Vec::from_iter((0..context.projection.entries.len() as u32).filter(is_shown));
    entries.sort_by_key(|entry| {
        (!context.weight(totals(entry).own), !context.weight(totals(entry).total), *entry)
    });
    entries
}

/// Recorded calls have stacks only where the report needs them.
fn neighbours(context: &Context<'_>, entries: &[u32]) -> FxHashMap<u32, Neighbours> {
    let mut all = FxHashMap::from_iter(entries.iter().map(|entry| (*entry, Neighbours::default())));
    let is_wanted =
        Vec::from_iter((0..context.projection.entries.len() as u32).map(|entry| all.contains_key(&entry)));
    let (mut calls, mut serial) = (FxHashMap::<(u32, u32), (Cost, u32)>::default(), 0);
    context.projection.for_each_stack(|sample, stack| {
        serial += 1;
        for pair in
            stack.entries.windows(2).filter(|pair| pair.iter().any(|entry| is_wanted[*entry as usize]))
        {
            let (cost, counted_in) = calls.entry((pair[0], pair[1])).or_default();
            if std::mem::replace(counted_in, serial) != serial {
                cost.add(sample.cost);
            }
        }
    });
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|(call, (cost, _))| (!context.weight(*cost), *call));
    for ((caller, callee), (cost, _)) in calls {
        for (side, entry, other) in [(0, callee, caller), (1, caller, callee)] {
            if let Some(neighbours) = all.get_mut(&entry) {
                neighbours[side].push((other, cost));
            }
        }
    }
    all
}

pub fn json_rows<'a>(context: &Context<'a>, entries: &[u32]) -> Vec<Function<'a>> {
    let (profile, mut neighbours) = (context.profile, neighbours(context, entries));
    let row = |(entry, cost): (u32, Cost)| Row {
        name: Name::only(&context.entry(entry).title),
        rest: context.figures(cost),
    };
    let function = |entry: &u32| {
        let [callers, callees] = neighbours
            .remove(entry)
            .unwrap_or_default()
            .map(|others| (!profile.totals.is_empty()).then(|| others.into_iter().map(row).collect()));
        Function {
            name: context.entry_name(*entry),
            figures: context.figures_with_own(context.projection.totals()[*entry as usize]),
            unhooked: json::flag(
                !profile.calls.unhooked.flags_of(&context.entry(*entry).method()).is_empty(),
            ),
            callers,
            callees,
        }
    };
    entries.iter().map(function).collect()
}

pub fn table(context: &Context<'_>, entries: &[u32]) -> String {
    let row = |entry: &u32| (context.projection.totals()[*entry as usize], vec![context.label(*entry)]);
    context.table(
        &[if context.profile.source == Source::Calls { "method" } else { "function" }],
        entries.iter().map(row),
    )
}

pub fn push(context: &Context<'_>, out: &mut Vec<u8>) -> Result<()> {
    let (all, functions) = (heaviest(context), subject::choose(context, |_| true)?);
    let is_subject =
        |entry: &u32| context.entry(*entry).function.is_some_and(|function| functions.contains(&function));
    let subjects = Vec::from_iter(all.iter().copied().filter(is_subject));
    let shown = if context.request.function.is_some() { &subjects } else { &all };
    if context.request.json {
        json::push_list("functions", json_rows(context, shown).into_iter(), out);
        return Ok(());
    }
    out.extend(table(context, shown).bytes());
    let neighbours = neighbours(context, &subjects);
    for entry in &subjects {
        let whole = context.weight(context.projection.totals()[*entry as usize].total);
        let row = |(other, cost): &(u32, Cost)| {
            vec![context.show(*cost), percent(context.weight(*cost), whole), context.label(*other)]
        };
        for (relation, others) in ["callers", "callees"]
            .into_iter()
            .zip(&neighbours[entry])
            .filter(|(_, others)| !others.is_empty())
        {
            let heading = format!("{relation} of {}", escape_controls(&context.label(*entry)));
            _ = write!(
                out,
                "\n{}",
                numeric_table(
                    &[context.request.measure.unit().label(), "share", &heading],
                    others.iter().map(row)
                )
            );
        }
    }
    Ok(())
}
