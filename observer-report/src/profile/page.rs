//! The page: one HTML file, with the profile inside it. All that came from a JVM is in its packed data, so none of that
//! can be taken for markup.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use observer_events::event::stack::{FrameKind, StackElement};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::listing::{self, Section};
use super::mode::{Mode, Projection, standings};
use super::model::{Profile, Span, SpanKind, Work};
use super::sources::Sources;
use super::{Request, views};
use crate::report::describe_jvm;

const SHELL: &str = include_str!("../../page/index.html");
const STYLE: &str = include_str!("../../page/style.css");
/// Each comes after those that it imports.
const MODULES: [&str; 10] = [
    include_str!("../../page/data.js"),
    include_str!("../../page/figures.js"),
    include_str!("../../page/elements.js"),
    include_str!("../../page/overview.js"),
    include_str!("../../page/functions.js"),
    include_str!("../../page/tree.js"),
    include_str!("../../page/timeline.js"),
    include_str!("../../page/code.js"),
    include_str!("../../page/calls.js"),
    include_str!("../../page/main.js"),
];
/// The page has source and code for this many functions by own time, and as many by total time.
const DETAILED_FUNCTIONS: usize = 250;
const MAX_LISTING_ROWS: usize = 300_000;

pub fn push(profile: &Profile, request: &Request, sources: &mut Sources, out: &mut Vec<u8>) -> Result<()> {
    let facts = serde_json::to_vec(&facts(profile, request, sources)?)?;
    // A quarter smaller than the fastest level, and a browser takes time for each byte of the page.
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::new(2));
    packed.write_all(&(facts.len() as u32).to_le_bytes())?;
    packed.write_all(&facts)?;
    packed.write_all(&[0; 3][..facts.len().next_multiple_of(4) - facts.len()])?;
    for column in columns(profile) {
        packed.write_all(bytemuck::cast_slice(&Vec::from_iter(column.map(u32::to_le))))?;
    }
    // One module needs no imports, and so makes no requests.
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    let script = Vec::from_iter(lines.map(|line| line.trim_start_matches("export "))).join("\n");
    let data = base64::engine::general_purpose::STANDARD.encode(packed.finish()?);
    out.extend(
        SHELL.replace("/*STYLE*/", STYLE).replace("/*SCRIPT*/", &script).replacen("DATA", &data, 1).bytes(),
    );
    Ok(())
}

/// In the order in which `data.js` reads them.
fn columns(profile: &Profile) -> Vec<Box<dyn Iterator<Item = u32> + '_>> {
    let Profile { spots, nodes, samples, .. } = profile;
    let or_none = |number: Option<u32>| number.unwrap_or(u32::MAX);
    let microseconds = || samples.iter().map(|sample| sample.time_ns / 1000);
    let standing = |standing: super::mode::Standing| {
        u32::from(standing.is_hidden) | standing.tail.map_or(0, |tail| u32::from(tail) + 1) << 1
    };
    vec![
        Box::new(spots.iter().map(|spot| spot.function)),
        Box::new(spots.iter().map(move |spot| or_none(spot.line))),
        Box::new(spots.iter().map(move |spot| or_none(spot.bytecode_index))),
        Box::new(spots.iter().map(move |spot| or_none(spot.version.map(|(version, _)| version)))),
        Box::new(spots.iter().map(|spot| spot.version.map_or(0, |(_, offset)| offset))),
        Box::new(spots.iter().map(|spot| (spot.kind == FrameKind::Inlined).into())),
        Box::new((0..).zip(nodes).map(|(position, node)| position - node.parent)),
        Box::new(
            nodes.iter().zip(standings(profile)).map(move |(node, known)| node.spot << 3 | standing(known)),
        ),
        Box::new(
            microseconds()
                .zip([0].into_iter().chain(microseconds()))
                .map(|(now, last)| (now - last).min(u32::MAX.into()) as u32),
        ),
        Box::new(samples.iter().map(|sample| sample.thread << 4 | sample.work as u32)),
        Box::new(samples.iter().map(|sample| sample.node)),
        Box::new(samples.iter().map(|sample| (sample.elapsed_ns as f32).to_bits())),
        Box::new(samples.iter().map(|sample| (sample.cpu_ns as f32).to_bits())),
    ]
}

/// As `Facts` in `data.js`. The long lists are text already, which takes a tenth of the memory.
#[derive(Serialize)]
struct Facts {
    #[serde(flatten)]
    rest: Value,
    spans: Vec<Box<RawValue>>,
    details: BTreeMap<u32, Box<RawValue>>,
}

fn facts(profile: &Profile, request: &Request, sources: &mut Sources) -> serde_json::Result<Facts> {
    let projections = Mode::ALL.map(|mode| Projection::new(profile, mode));
    let mode = |projection: &Projection<'_>| {
        let entries = projection
            .entries
            .iter()
            .map(|entry| json!([entry.title, entry.names.kind.name(), entry.function.map_or(-1, i64::from)]));
        let of_spots =
            Vec::from_iter(projection.spot_entries.iter().map(|entry| entry.map_or(-1, i64::from)));
        json!({ "name": projection.mode.name(), "entries": Value::from_iter(entries), "ofSpots": of_spots })
    };
    let thread = |thread: &super::model::Thread| json!({ "name": profile.thread_title(thread), "tid": thread.tid.0, "role": thread.role.name() });
    let kind = |kind: SpanKind| json!({ "word": kind.describe().0, "name": kind.describe().1, "count": profile.span_totals[kind as usize].map(|total| total.count), "estimatedNs": profile.span_totals[kind as usize].filter(|total| total.is_estimate).map(|total| total.duration_ns) });
    let rest = json!({
        "title": profile.jvms.first().map(|jvm| &jvm.main_class),
        "began": profile.began_unix_ns / 1_000_000,
        "length": profile.length_ns,
        "jvms": Vec::from_iter(profile.jvms.iter().map(describe_jvm)),
        "findings": views::findings(&projections[0]),
        "warnings": profile.warnings,
        "hasBlocked": profile.has_blocked,
        "stacks": [profile.java_samples, profile.cut_samples, profile.broken_samples],
        "mode": request.mode as usize,
        "modes": Value::from_iter(projections.iter().map(mode)),
        "work": Work::ALL.map(Work::describe),
        "threads": Value::from_iter(profile.threads.iter().map(thread)),
        "spanKinds": SpanKind::ALL.map(kind),
        "callTrees": profile.call_trees,
        "counts": [profile.spots.len(), profile.nodes.len(), profile.samples.len()],
    });
    let spans = profile.spans.iter().map(|each| to_raw_value(&span(each))).collect::<Result<_, _>>()?;
    Ok(Facts { rest, spans, details: details(profile, &projections[1], sources)? })
}

fn span(span: &Span) -> Value {
    let frame = |frame: &StackElement| match frame {
        StackElement::Java { frame, .. } => {
            let (owner, name, signature) =
                (frame.class.clone(), frame.method.clone(), frame.signature.clone());
            json!([
                super::model::title(&observer_events::event::sample::FunctionName {
                    kind: observer_events::event::sample::FunctionKind::Java,
                    owner,
                    name,
                    signature
                }),
                frame.line
            ])
        }
        StackElement::Unknown { reason, .. } => json!([format!("<{reason}>"), null]),
    };
    let stack = Value::from_iter(span.stack.iter().flat_map(|stack| &stack.frames).map(frame));
    json!([span.kind as usize, span.thread, span.time_ns, span.duration_ns, span.description(), stack])
}

/// The heaviest functions, by own time and by total time in turn. For that, recursion may count again.
fn detailed(profile: &Profile, projection: &Projection<'_>) -> Vec<u32> {
    let [mut own, mut total] = [(); 2]
        .map(|()| Vec::from_iter((0..profile.functions.len() as u32).map(|function| (0u64, function))));
    let mut beneath = vec![0u64; profile.nodes.len()];
    for sample in &profile.samples {
        beneath[sample.node as usize] += 1;
        // Both the frame that ran, and the Java method that it ran for.
        let java = profile
            .path(sample.node)
            .map(|node| profile.spot(node).function)
            .find(|function| profile.names(*function).kind.is_java());
        let innermost =
            projection.stack(sample).next().and_then(|entry| projection.entries[entry as usize].function);
        [java, innermost, Some(profile.spot(sample.node).function)]
            .into_iter()
            .flatten()
            .for_each(|function| own[function as usize].0 += 1);
    }
    for node in (1..profile.nodes.len()).rev() {
        beneath[profile.nodes[node].parent as usize] += beneath[node];
        total[profile.spot(node as u32).function as usize].0 += beneath[node];
    }
    [&mut own, &mut total].into_iter().for_each(|ranks| ranks.sort_by_key(|(samples, _)| !samples));
    let mut seen = rustc_hash::FxHashSet::default();
    let in_turn =
        own.into_iter().zip(total).take(DETAILED_FUNCTIONS).flat_map(|(own, total)| [own.1, total.1]);
    in_turn.filter(|function| seen.insert(*function)).collect()
}

fn details(
    profile: &Profile,
    projection: &Projection<'_>,
    sources: &mut Sources,
) -> serde_json::Result<BTreeMap<u32, Box<RawValue>>> {
    let (versions, mut lines, mut room) =
        (listing::versions(profile), vec![Vec::new(); profile.functions.len()], MAX_LISTING_ROWS);
    profile.spots.iter().for_each(|spot| lines[spot.function as usize].extend(spot.line));
    let section = |Section { title, version, rows, .. }: Section| {
        let comment = |source: listing::SourceLine| {
            format!("{}:{}  {}", source.file, source.line, source.text.unwrap_or_default())
        };
        let rows = rows.into_iter().map(|row| json!([row.offset, row.text, row.source.map(comment)]));
        json!({ "title": title, "version": version, "rows": Value::from_iter(rows) })
    };
    let detail = |function: u32| {
        let excerpt = sources.excerpt(profile, function, lines[function as usize].iter().copied());
        let mut sections = if room == 0 {
            Vec::new()
        } else {
            listing::sections(profile, function, &versions[function as usize], sources)
        };
        sections.retain(|section| room.checked_sub(section.rows.len()).map(|left| room = left).is_some());
        let source = excerpt.map(
            |excerpt| json!({ "path": excerpt.path, "first": excerpt.lines.start(), "text": excerpt.text }),
        );
        let sections = Value::from_iter(sections.into_iter().map(section));
        Ok((function, to_raw_value(&json!({ "source": source, "sections": sections }))?))
    };
    detailed(profile, projection).into_iter().map(detail).collect()
}
