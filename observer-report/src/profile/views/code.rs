//! The source view and the disassembly view.

use std::io::Write;

use anyhow::Result;
use observer_events::event::escape_controls;
use observer_events::output::json::{push_integer, push_line, push_list, push_null, push_string};
use observer_events::output::numeric_table;

use super::{Scene, cost_fields, name_fields};
use crate::profile::listing::{self, Row, Section};
use crate::profile::places::{Time, by_place};
use crate::profile::sources::Sources;
use crate::profile::subject;

struct Line {
    number: u32,
    text: Option<String>,
    time: Time,
}

fn push_functions<T>(
    scene: &Scene<'_>,
    all: Vec<(u32, T)>,
    out: &mut Vec<u8>,
    json: impl Fn(&mut Vec<u8>, T),
    text: impl Fn(&mut Vec<u8>, T),
) {
    let (profile, title) =
        (scene.projection.profile, |function: u32| &scene.projection.titles[function as usize]);
    if scene.request.style.json {
        return push_line(out, |out| {
            push_list(out, "functions", all, |out, (function, content)| {
                name_fields(out, title(function), profile.names(function));
                json(out, content);
            })
        });
    }
    if all.is_empty() {
        observer_events::notice::say("the report is empty, as no sampled function has any");
    }
    for (position, (function, content)) in all.into_iter().enumerate() {
        _ = writeln!(out, "{}{}", if position == 0 { "" } else { "\n" }, escape_controls(title(function)));
        text(out, content);
    }
}

pub fn push_source(scene: &Scene<'_>, sources: &mut Sources, out: &mut Vec<u8>) -> Result<()> {
    let (Scene { projection, request, .. }, profile) = (scene, scene.projection.profile);
    let has_file = |function: u32| profile.functions[function as usize].file.is_some();
    let lines_of = |function: u32| {
        let mut times =
            by_place(projection, false, |spot| (spot.function == function).then_some(spot.line.unwrap_or(0)));
        let unplaced = times.remove(&0).map(|time| Line { number: 0, text: None, time });
        let excerpt = sources.excerpt(profile, function, times.keys().copied());
        let mut lines = Vec::from_iter(unplaced);
        if let Some((excerpt, text)) =
            excerpt.as_ref().and_then(|excerpt| Some((excerpt, excerpt.text.clone()?)))
        {
            let line = |(number, text)| Line {
                number,
                text: Some(text),
                time: times.remove(&number).unwrap_or_default(),
            };
            lines.extend(excerpt.lines.clone().zip(text).map(line));
        }
        lines.extend(times.into_iter().map(|(number, time)| Line { number, text: None, time }));
        (function, (excerpt, lines))
    };
    let all = subject::choose(projection, request.function.as_deref(), request.measure, has_file)?
        .into_iter()
        .map(lines_of)
        .collect();
    push_functions(
        scene,
        all,
        out,
        |out, (excerpt, lines): (Option<_>, Vec<Line>)| {
            excerpt.iter().for_each(|excerpt: &crate::profile::sources::Excerpt| {
                push_string(out, "file", &excerpt.path)
            });
            push_list(out, "lines", lines, |out, Line { number, text, time }| {
                if number == 0 {
                    push_null(out, "line")
                } else {
                    push_integer(out, "line", number)
                }
                text.iter().for_each(|text| push_string(out, "text", text));
                cost_fields(out, time.total, Some(time.own));
            });
        },
        |out, (excerpt, lines)| {
            let heading = match &excerpt {
                None => "it has no line numbers that can be read".into(),
                Some(excerpt) if excerpt.text.is_none() => format!(
                    "{} was not found; name its folder or jar with --source-path",
                    escape_controls(&excerpt.path)
                ),
                Some(excerpt) => escape_controls(&excerpt.path).into_owned(),
            };
            let cells = |Line { number, text, time }: Line| {
                let number = if number == 0 { "?".into() } else { number.to_string() };
                [scene.cells(time.own, time.total), vec![number, text.unwrap_or_default()]].concat()
            };
            out.extend(
                numeric_table(
                    &[scene.titles(), vec!["line", &heading]].concat(),
                    lines.into_iter().map(cells),
                )
                .bytes(),
            );
        },
    );
    Ok(())
}

pub fn push_disassembly(scene: &Scene<'_>, sources: &mut Sources, out: &mut Vec<u8>) -> Result<()> {
    let (Scene { projection, request, .. }, profile) = (scene, scene.projection.profile);
    let versions = listing::versions(profile);
    let has_code = |function: u32| {
        profile.functions[function as usize].bytecode.is_some() || !versions[function as usize].is_empty()
    };
    let sections_of = |function: u32| {
        let timed = |section: Section| {
            // A return address less one, or an offset in padding, is within the row before.
            let row_of = |offset: u32| {
                section.rows.partition_point(|row| row.offset <= offset).checked_sub(1).map(|row| row as u32)
            };
            let times = by_place(projection, section.version.is_some(), |spot| match section.version {
                None => spot.bytecode_index.filter(|_| spot.function == function).and_then(row_of),
                version => spot
                    .version
                    .filter(|(own, _)| Some(*own) == version)
                    .and_then(|(_, offset)| row_of(offset)),
            });
            let times = Vec::from_iter(
                (0..section.rows.len() as u32).map(|row| times.get(&row).copied().unwrap_or_default()),
            );
            (section, times)
        };
        (
            function,
            Vec::from_iter(
                listing::sections(profile, function, &versions[function as usize], sources)
                    .into_iter()
                    .map(timed),
            ),
        )
    };
    let all = subject::choose(projection, request.function.as_deref(), request.measure, has_code)?
        .into_iter()
        .map(sections_of)
        .collect();
    push_functions(scene, all, out, push_sections, |out, sections| {
        if sections.is_empty() {
            _ = writeln!(
                out,
                "No code was kept: that is done for a function in which a sample fell, outside the kernel."
            );
        }
        sections.into_iter().for_each(|(section, times)| push_section_text(scene, section, times, out));
    });
    Ok(())
}

fn push_sections(out: &mut Vec<u8>, sections: Vec<(Section, Vec<Time>)>) {
    push_list(out, "listings", sections, |out, (section, times)| {
        push_string(out, "title", &section.title);
        push_integer(out, "address", section.address);
        push_list(
            out,
            "instructions",
            section.rows.into_iter().zip(times),
            |out, (Row { offset, text, source }, time)| {
                push_integer(out, "offset", offset);
                push_string(out, "text", &text);
                if let Some(source) = source {
                    push_string(out, "file", &source.file);
                    push_integer(out, "line", source.line);
                    source.text.iter().for_each(|text| push_string(out, "source", text));
                }
                cost_fields(out, time.total, Some(time.own));
            },
        );
    });
}

fn push_section_text(
    scene: &Scene<'_>,
    Section { title, version, address, rows }: Section,
    times: Vec<Time>,
    out: &mut Vec<u8>,
) {
    let cells = rows.into_iter().zip(times).flat_map(|(Row { offset, text, source }, time)| {
        let source = source.map(|source| {
            let comment = format!("// {}:{}  {}", source.file, source.line, source.text.unwrap_or_default());
            [scene.cells(Default::default(), Default::default()), vec![String::new(), comment]].concat()
        });
        let offset = if version.is_some() { format!("{offset:#x}") } else { offset.to_string() };
        source
            .into_iter()
            .chain([[scene.cells(time.own, time.total), vec![offset, format!("  {text}")]].concat()])
    });
    let heading = escape_controls(&title).into_owned()
        + &version.map(|_| format!(", at {address:#x}")).unwrap_or_default();
    _ = write!(out, "\n{}", numeric_table(&[scene.titles(), vec!["offset", &heading]].concat(), cells));
}
