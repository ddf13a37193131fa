//! Folded stacks, for flame graphs: a line for each stack, with its own nanoseconds or bytes.

use std::io::Write;

use observer_events::event::escape_controls;
use rustc_hash::FxHashMap;

use crate::cost::Measure;
use crate::model::names::dotted;
use crate::model::{Entry, Projection};

pub fn push(projection: &Projection<'_>, measure: Measure, out: &mut Vec<u8>) {
    let name = |entry: &Entry| escape_controls(&dotted(&entry.method())).replace([';', ' '], "_");
    let (names, mut first_of_name) =
        (Vec::from_iter(projection.entries.iter().map(name)), FxHashMap::default());
    // Overloads have one name here, so they are one frame.
    let keys = Vec::from_iter(
        names.iter().zip(0..).map(|(name, entry)| *first_of_name.entry(name).or_insert(entry)),
    );
    for (stack, cost) in projection.merged_stacks(&keys).filter(|(_, cost)| measure.of(*cost) > 0) {
        let frames = Vec::from_iter(stack.iter().rev().map(|entry| &*names[*entry as usize]));
        _ = writeln!(out, "{} {}", frames.join(";"), measure.of(cost));
    }
}
