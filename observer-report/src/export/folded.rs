//! Folded stacks, for flame graphs: a line for each stack, with its own samples, nanoseconds, bytes or exceptions.

use std::io::Write;

use observer_events::event::escape_controls;
use rustc_hash::FxHashMap;

use super::periods::Periods;
use crate::cost::Measure;
use crate::model::names::dotted;
use crate::model::{Entry, Projection, Source};

pub fn push(projection: &Projection<'_>, measure: Measure, out: &mut Vec<u8>) {
    let name = |entry: &Entry| escape_controls(&dotted(&entry.method())).replace([';', ' '], "_");
    let (names, mut first_of_name) =
        (Vec::from_iter(projection.entries.iter().map(name)), FxHashMap::default());
    // Overloads have one name here, so they are one frame.
    let keys = Vec::from_iter(
        names.iter().zip(0..).map(|(name, entry)| *first_of_name.entry(name).or_insert(entry)),
    );
    let (mut stacks, mut periods) = (Vec::from_iter(projection.merged_stacks(&keys)), Periods::new(1));
    let frames = |stack: &[u32]| Vec::from_iter(stack.iter().rev().map(|entry| &*names[*entry as usize]));
    if projection.profile.source == Source::Samples {
        // With a frame's callees next to it, rounding moves no frame's total by more than one sample.
        let name = |entry: &u32| &names[*entry as usize];
        stacks.sort_by(|(one, _), (other, _)| one.iter().rev().map(name).cmp(other.iter().rev().map(name)));
        periods = Periods::new(projection.profile.period_ns());
    }
    for (stack, cost) in stacks {
        if let count @ 1.. = periods.count(measure.of(cost)) {
            _ = writeln!(out, "{} {count}", frames(&stack).join(";"));
        }
    }
}
