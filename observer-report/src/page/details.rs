//! The source and the code of a page's heaviest functions.

use std::collections::BTreeMap;

use observer_events::event::stack::FrameKind;
use rustc_hash::FxHashSet;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::sets::SampleSet;
use crate::cost::Measure;
use crate::model::{Mode, Profile, Projection, Sample};
use crate::views::code::files::SourceFiles;
use crate::views::code::listing::{self, Section};

/// The page has source and code for this many functions by self time, and as many by total time.
const DETAILED_FUNCTIONS: usize = 250;
/// A measure other than time or the one that was asked for has this many of each.
const FOR_OTHER_MEASURES: usize = 50;
const MAX_LISTING_ROWS: usize = 300_000;

/// Gives the functions with the most of their own and in all, in turn, by their ids in `main`. Recursion may count again here.
fn heaviest_functions(set: &SampleSet<'_>, main: &Profile) -> Vec<u32> {
    let (projection, symbols) = (Projection::new(set.profile, Mode::Expert), &set.profile.symbols);
    let measure = set.measures()[0];
    let [mut own, mut total] = [(); 2]
        .map(|()| Vec::from_iter((0..symbols.functions.len() as u32).map(|function| (0u64, function))));
    projection.for_each_stack(|Sample { cost, .. }, stack| {
        let functions = stack.frames.iter().rev().map(|(frame, _)| symbols.frames[*frame as usize].function);
        // The frame that ran counts, and so do the Java method that it ran for and the one that that is inlined in.
        let mut frames = stack.frames.iter().rev().map(|(frame, _)| symbols.frames[*frame as usize]);
        let host = frames
            .find(|frame| frame.kind != FrameKind::Inlined && symbols.names(frame.function).kind.is_java());
        let weight = measure.of(*cost) / 1000 + cost.count;
        let java = functions.clone().find(|function| symbols.names(*function).kind.is_java());
        let shown = stack.entries.last().and_then(|entry| projection.entries[*entry as usize].function);
        for function in
            [java, host.map(|frame| frame.function), shown, functions.clone().next()].into_iter().flatten()
        {
            own[function as usize].0 = weight.saturating_add(own[function as usize].0);
        }
        for function in functions {
            total[function as usize].0 = weight.saturating_add(total[function as usize].0);
        }
    });
    for ranks in [&mut own, &mut total] {
        ranks.sort_by_key(|(samples, _)| !samples);
    }
    let mut ids = vec![0; symbols.functions.len()];
    for (frame, id) in symbols.frames.iter().zip(&set.frames) {
        ids[frame.function as usize] = main.symbols.frames[*id as usize].function;
    }
    own.into_iter()
        .zip(total)
        .flat_map(|(own, total)| [own.1, total.1])
        .map(|function| ids[function as usize])
        .collect()
}

/// The measures take turns, so that each has its heaviest even if there is no room for all.
fn detailed_functions(
    sets: &[SampleSet<'_>],
    main: &Profile,
    asked_for: Measure,
) -> impl Iterator<Item = u32> + use<> {
    let ranked = |set: &SampleSet<'_>| {
        let is_foremost = set.profile.measure.is_time() || set.profile.measure == asked_for;
        heaviest_functions(set, main)
            .into_iter()
            .take(2 * if is_foremost { DETAILED_FUNCTIONS } else { FOR_OTHER_MEASURES })
            .enumerate()
    };
    let (mut all, mut seen) = (Vec::from_iter(sets.iter().flat_map(ranked)), FxHashSet::default());
    all.sort_by_key(|(rank, _)| *rank);
    all.into_iter().map(|(_, function)| function).filter(move |function| seen.insert(*function))
}

pub fn details(
    profile: &Profile,
    sets: &[SampleSet<'_>],
    asked_for: Measure,
    files: &mut SourceFiles,
) -> serde_json::Result<BTreeMap<u32, Box<RawValue>>> {
    if !profile.is_sampled {
        return Ok(BTreeMap::new());
    }
    let (versions, mut lines, mut room) =
        (listing::versions(profile), vec![Vec::new(); profile.symbols.functions.len()], MAX_LISTING_ROWS);
    for frame in &profile.symbols.frames {
        lines[frame.function as usize].extend(frame.line);
    }
    let section = |Section { title, version, rows, .. }: Section| {
        let rows = rows
            .into_iter()
            .map(|row| json!([row.offset, row.text, row.source.map(|source| source.to_string())]));
        json!({ "title": title, "version": version, "rows": Value::from_iter(rows) })
    };
    let detail = |function: u32| {
        let excerpt = files.excerpt(profile, function, lines[function as usize].iter().copied());
        let mut sections = if room == 0 {
            Vec::new()
        } else {
            listing::sections(profile, function, &versions[function as usize], files)
        };
        sections.retain(|section| room.checked_sub(section.rows.len()).map(|left| room = left).is_some());
        let source = excerpt.map(
            |excerpt| json!({ "path": excerpt.path, "first": excerpt.lines.start(), "text": excerpt.text }),
        );
        let sections = Value::from_iter(sections.into_iter().map(section));
        Ok((function, to_raw_value(&json!({ "source": source, "sections": sections }))?))
    };
    detailed_functions(sets, profile, asked_for).map(detail).collect()
}
