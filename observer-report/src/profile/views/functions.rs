//! Each function's own and total time, and its callers and callees. Recursion counts once.

use std::io::Write;

use anyhow::Result;
use observer_events::event::escape_controls;
use observer_events::output::json::{push_line, push_list, push_string};
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;

use super::{Scene, cost_fields, entry_fields, millis, percent};
use crate::calltree::{Cost, rows};
use crate::profile::subject;

#[derive(Clone, Default)]
pub struct Function {
    entry: usize,
    own: Cost,
    total: Cost,
    /// Entries, each with the time of the stacks that have that call.
    callers: Vec<(usize, Cost)>,
    callees: Vec<(usize, Cost)>,
}

/// Those that have time, by own time.
pub fn all(scene: &Scene<'_>) -> Vec<Function> {
    let (tree, methods) = (scene.projection.tree(), scene.projection.methods());
    let entries: FxHashMap<_, _> =
        methods.iter().enumerate().map(|(at, method)| (method, at)).rev().collect();
    let mut functions =
        Vec::from_iter((0..methods.len()).map(|entry| Function { entry, ..Function::default() }));
    // How often each function, and each call, is on the way to the row.
    let (mut path, mut open) = (Vec::<usize>::new(), vec![0u32; methods.len()]);
    let mut calls = FxHashMap::<(usize, usize), (u32, Cost)>::default();
    for row in &rows(&tree, 0, false)[1..] {
        while path.len() >= row.level
            && let Some(left) = path.pop()
        {
            open[left] -= 1;
            path.last()
                .and_then(|caller| calls.get_mut(&(*caller, left)))
                .into_iter()
                .for_each(|(open, _)| *open -= 1);
        }
        let entry = entries[&row.node.method];
        functions[entry].own.add(row.own);
        functions[entry].total.add(if open[entry] == 0 { row.node.cost } else { Cost::default() });
        if let Some(caller) = path.last() {
            let (open, cost) = calls.entry((*caller, entry)).or_default();
            cost.add(if *open == 0 { row.node.cost } else { Cost::default() });
            *open += 1;
        }
        open[entry] += 1;
        path.push(entry);
    }
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|(call, (_, cost))| (!scene.weight(*cost), *call));
    for ((caller, callee), (_, cost)) in calls {
        functions[caller].callees.push((callee, cost));
        functions[callee].callers.push((caller, cost));
    }
    functions.retain(|function| scene.weight(function.total) > 0);
    functions.sort_by_key(|function| (!scene.weight(function.own), !scene.weight(function.total)));
    functions
}

pub fn push_field(scene: &Scene<'_>, functions: &[Function], out: &mut Vec<u8>) {
    let entries = &scene.projection.entries;
    push_list(out, "functions", functions, |out, function| {
        entry_fields(out, &entries[function.entry]);
        cost_fields(out, function.total, Some(function.own));
        for (key, others) in [("callers", &function.callers), ("callees", &function.callees)] {
            push_list(out, key, others, |out, (other, cost)| {
                push_string(out, "name", &entries[*other].title);
                cost_fields(out, *cost, None);
            });
        }
    });
}

pub fn table(scene: &Scene<'_>, functions: &[Function]) -> String {
    let row = |function: &Function| {
        [
            scene.cells(function.own, function.total),
            vec![scene.projection.entries[function.entry].title.clone()],
        ]
        .concat()
    };
    numeric_table(&[scene.titles(), vec!["function"]].concat(), functions.iter().map(row))
}

pub fn push(scene: &Scene<'_>, out: &mut Vec<u8>) -> Result<()> {
    let (Scene { projection, request, .. }, mut functions) = (scene, all(scene));
    let subjects = subject::choose(projection, request.function.as_deref(), request.measure, |_| true)?;
    let is_subject = |function: &Function| {
        projection.entries[function.entry].function.is_some_and(|function| subjects.contains(&function))
    };
    functions.retain(|function| request.function.is_none() || is_subject(function));
    if request.style.json {
        push_line(out, |out| push_field(scene, &functions, out));
        return Ok(());
    }
    out.extend(table(scene, &functions).bytes());
    for function in functions.iter().filter(|function| is_subject(function)) {
        for (relation, others) in [("callers", &function.callers), ("callees", &function.callees)] {
            let heading =
                format!("{relation} of {}", escape_controls(&projection.entries[function.entry].title));
            let row = |(other, cost): &(usize, Cost)| {
                let weight = scene.weight(*cost);
                vec![
                    millis(weight),
                    percent(weight, scene.weight(function.total)),
                    projection.entries[*other].title.clone(),
                ]
            };
            if !others.is_empty() {
                _ = write!(out, "\n{}", numeric_table(&["ms", "of its", &heading], others.iter().map(row)));
            }
        }
    }
    Ok(())
}
