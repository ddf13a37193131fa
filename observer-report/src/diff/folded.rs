//! Folded stacks with two counts a line, before and after, from which flamegraph.pl draws a differential flame graph.

use std::collections::BTreeMap;
use std::io::Write;

use observer_events::event::escape_controls;

use super::comparison::Comparison;
use crate::export::periods::Periods;
use crate::model::{Source, StackId};

/// Values are rounded to this part of their unit, and the remainders are carried from line to line.
const PARTS: u64 = 256;

pub fn push(comparison: &Comparison<'_>, out: &mut Vec<u8>) {
    // Overloads have one name here, so their stacks are one line.
    let mut lines = BTreeMap::<Vec<&str>, [f64; 2]>::new();
    for (stack, values) in comparison.values.iter().enumerate().filter(|(_, values)| **values != [0.0; 2]) {
        let mut names = Vec::from_iter(
            comparison.functions_of(stack as StackId).map(|(_, function)| &*function.short_name),
        );
        names.reverse();
        let sums = lines.entry(names).or_default();
        *sums = [sums[0] + values[0], sums[1] + values[1]];
    }
    // Both counts are in samples of the later run, whatever the earlier one's frequency was.
    let period =
        if comparison.source() == Source::Samples { comparison.runs[1].profile.period_ns() } else { 1 };
    let mut counters = [Periods::new(period.saturating_mul(PARTS)); 2];
    for (names, values) in lines {
        let [before, after] =
            [0, 1].map(|side| counters[side].count((values[side] * PARTS as f64).round() as u64));
        if before > 0 || after > 0 {
            let frames =
                Vec::from_iter(names.iter().map(|name| escape_controls(name).replace([';', ' '], "_")));
            _ = writeln!(out, "{} {before} {after}", frames.join(";"));
        }
    }
}
