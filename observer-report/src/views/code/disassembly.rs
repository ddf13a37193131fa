//! The disassembly view.

use anyhow::Result;
use observer_events::event::escape_controls;
use serde::Serialize;

use super::files::SourceFiles;
use super::listing::{self, Section};
use super::places::{by_place, push_functions};
use crate::model::Totals;
use crate::views::context::Context;
use crate::views::json::{self, Figures, Row};
use crate::views::subject;

#[derive(Serialize)]
struct Listings {
    listings: Vec<Listing>,
}

#[derive(Serialize)]
struct Listing {
    title: String,
    address: u64,
    instructions: Vec<Row<listing::Row, Figures>>,
}

/// Gives the time of each of the section's rows.
fn times(context: &Context<'_>, function: u32, section: &Section) -> Vec<Totals> {
    // A return address less one, or an offset in padding, is within the row before.
    let row_of = |offset: u32| {
        section.rows.partition_point(|row| row.offset <= offset).checked_sub(1).map(|row| row as u32)
    };
    let times = by_place(context.projection, section.version.is_some(), |frame| match section.version {
        None => frame.bytecode_index.filter(|_| frame.function == function).and_then(row_of),
        version => {
            frame.version.filter(|(own, _)| Some(*own) == version).and_then(|(_, offset)| row_of(offset))
        }
    });
    (0..section.rows.len() as u32).map(|row| times.get(&row).copied().unwrap_or_default()).collect()
}

fn text(context: &Context<'_>, function: u32, section: Section) -> String {
    let (times, Section { title, version, address, rows }) = (times(context, function, &section), section);
    let rows = rows.into_iter().zip(times).flat_map(|(listing::Row { offset, text, source }, time)| {
        let comment = source.map(|source| (Totals::default(), vec![String::new(), format!("// {source}")]));
        let offset = if version.is_some() { format!("{offset:#x}") } else { offset.to_string() };
        comment.into_iter().chain([(time, vec![offset, format!("  {text}")])])
    });
    let heading = escape_controls(&title).into_owned()
        + &version.map(|_| format!(", at {address:#x}")).unwrap_or_default();
    format!("\n{}", context.table(&["offset", &heading], rows))
}

pub fn push(context: &Context<'_>, mut files: SourceFiles, out: &mut Vec<u8>) -> Result<()> {
    let profile = context.profile;
    let versions = listing::versions(profile);
    let has_code = |function: u32| {
        profile.symbols.functions[function as usize].bytecode.is_some()
            || !versions[function as usize].is_empty()
    };
    let functions = subject::choose(context, has_code)?;
    let mut sections =
        |function: u32| listing::sections(profile, function, &versions[function as usize], &mut files);
    if context.request.json {
        let listing = |function: u32, section: Section| {
            let figures =
                times(context, function, &section).into_iter().map(|time| context.figures_with_own(time));
            let instructions =
                section.rows.into_iter().zip(figures).map(|(name, rest)| Row { name, rest }).collect();
            Listing { title: section.title, address: section.address, instructions }
        };
        let row = |function: &u32| {
            let listings =
                sections(*function).into_iter().map(|section| listing(*function, section)).collect();
            Row { name: context.function_name(*function), rest: Listings { listings } }
        };
        json::push_list("functions", functions.iter().map(row), out);
        return Ok(());
    }
    push_functions(context, &functions, out, |function| match sections(function) {
        none if none.is_empty() && context.profile.start.is_flight() => {
            "No disassembly: a flight recording has the machine code of only the hottest functions.\n".into()
        }
        none if none.is_empty() => {
            "No disassembly: this function has no samples of its own, or is in the kernel.\n".into()
        }
        sections => sections.into_iter().map(|section| text(context, function, section)).collect(),
    });
    Ok(())
}
