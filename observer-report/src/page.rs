//! The page: one HTML file, with the profile inside it. All that came from a JVM is in its packed data, so none of that
//! can be taken for markup.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use base64::Engine;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use observer_events::event::stack::{FrameKind, StackElement};
use observer_events::notice;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::calltree::{Options, Row, Tree, fold, heaviest_path, millis, rows, thrown_note};
use crate::cost::Measure;
use crate::model::names::{self, title};
use crate::model::{
    Category, Mode, Profile, Projection, Sample, Source, Span, SpanKind, StackId, Thread, Visibility,
};
use crate::range::Interval;
use crate::request::Request;
use crate::views::code::files::SourceFiles;
use crate::views::code::listing::{self, Section};
use crate::views::{describe_jvm, findings};

const SHELL: &str = include_str!("../page/index.html");
const STYLE: &str = include_str!("../page/style.css");
/// Each comes after those that it imports.
const MODULES: [&str; 13] = [
    include_str!("../page/shell.js"),
    include_str!("../page/data.js"),
    include_str!("../page/figures.js"),
    include_str!("../page/parts.js"),
    include_str!("../page/flames.js"),
    include_str!("../page/elements.js"),
    include_str!("../page/overview.js"),
    include_str!("../page/functions.js"),
    include_str!("../page/tree.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/code.js"),
    include_str!("../page/calls.js"),
    include_str!("../page/main.js"),
];
/// The page has source and code for this many functions by self time, and as many by total time.
const DETAILED_FUNCTIONS: usize = 250;
const MAX_LISTING_ROWS: usize = 300_000;

pub fn push(profile: &Profile, request: &Request, out: &mut Vec<u8>) -> Result<()> {
    let facts = serde_json::to_vec(&facts(profile, request)?)?;
    // A quarter smaller than the fastest level, and a browser takes time for each byte of the page.
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::new(2));
    packed.write_all(&(facts.len() as u32).to_le_bytes())?;
    packed.write_all(&facts)?;
    packed.write_all(&[0; 3][..facts.len().next_multiple_of(4) - facts.len()])?;
    for column in columns(profile, request.measure) {
        packed.write_all(bytemuck::cast_slice(&Vec::from_iter(column.map(u32::to_le))))?;
    }
    out.extend(assemble(SHELL, &MODULES, &packed.finish()?).bytes());
    Ok(())
}

/// Puts the style, the script and the data in a page's `shell`.
pub fn assemble(shell: &str, modules: &[&str], data: &[u8]) -> String {
    // One module needs no imports, and so makes no requests.
    let lines = modules.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    let script = Vec::from_iter(lines.map(|line| line.trim_start_matches("export "))).join("\n");
    let data = base64::engine::general_purpose::STANDARD.encode(data);
    shell.replace("/*STYLE*/", STYLE).replace("/*SCRIPT*/", &script).replacen("DATA", &data, 1)
}

/// Gives the columns in the order in which `data.js` reads them.
fn columns(profile: &Profile, measure: Measure) -> Vec<Box<dyn Iterator<Item = u32> + '_>> {
    let (frames, stacks, samples) = (&profile.symbols.frames, &profile.stacks, &profile.samples.all);
    let (stack_ids, or_none) =
        (0..stacks.count() as StackId, |number: Option<u32>| number.unwrap_or(u32::MAX));
    let mut visibilities = vec![Visibility::of_root(profile.source)];
    for stack in stack_ids.clone().skip(1) {
        let kind = profile.symbols.names(frames[stacks.frame(stack) as usize].function).kind;
        visibilities.push(visibilities[stacks.parent(stack) as usize].of_callee(kind));
    }
    let word = |(stack, Visibility { is_hidden, group, .. })| {
        stacks.frame(stack) << 3 | group.map_or(0, |group| u32::from(group) + 1) << 1 | u32::from(is_hidden)
    };
    let microseconds = || {
        samples.iter().map(|sample| {
            (sample.interval.start_ns - samples[0].interval.start_ns).saturating_add(500) / 1000
        })
    };
    let float = |number: u64| (number as f32).to_bits();
    let amount = if measure.is_time() { Measure::Elapsed } else { measure };
    let lengths = if needs_lengths(profile) { &samples[..] } else { &[] }.iter();
    vec![
        Box::new(frames.iter().map(|frame| frame.function)),
        Box::new(frames.iter().map(move |frame| or_none(frame.line))),
        Box::new(frames.iter().map(move |frame| or_none(frame.bytecode_index))),
        Box::new(frames.iter().map(move |frame| or_none(frame.version.map(|(version, _)| version)))),
        Box::new(frames.iter().map(|frame| frame.version.map_or(0, |(_, offset)| offset))),
        Box::new(frames.iter().map(|frame| (frame.kind == FrameKind::Inlined).into())),
        Box::new(stack_ids.clone().map(|stack| stack - stacks.parent(stack))),
        Box::new(stack_ids.zip(visibilities).map(word)),
        Box::new(
            microseconds().zip([0].into_iter().chain(microseconds())).map(|(now, last)| step(now - last)),
        ),
        Box::new(samples.iter().map(|sample| sample.thread << 4 | sample.category as u32)),
        Box::new(samples.iter().map(|sample| sample.stack)),
        Box::new(samples.iter().map(move |sample| float(amount.of(sample.cost)))),
        Box::new(samples.iter().map(move |sample| float(sample.cost.cpu_ns))),
        Box::new(lengths.map(move |sample| float(sample.interval.length_ns()))),
    ]
}

/// A timer's sample is as long as its elapsed time, unless it stands for many virtual threads.
fn needs_lengths(profile: &Profile) -> bool {
    profile.source != Source::Samples
        || profile.samples.all.iter().any(|sample| sample.interval.length_ns() != sample.cost.elapsed_ns)
}

/// A step of over half an hour does not fit in microseconds, and is written as a negative number of milliseconds.
fn step(microseconds: u64) -> u32 {
    i32::try_from(microseconds)
        .unwrap_or_else(|_| i32::try_from(microseconds / 1000).map_or(i32::MIN, |ms| -ms)) as u32
}

/// This is `Facts` in `data.js`. The long lists are text already, which takes a tenth of the memory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Facts {
    #[serde(flatten)]
    rest: Value,
    spans: Vec<Box<RawValue>>,
    details: BTreeMap<u32, Box<RawValue>>,
    call_trees: Option<Vec<Box<RawValue>>>,
}

fn facts(profile: &Profile, request: &Request) -> serde_json::Result<Facts> {
    let projections = Mode::ALL.map(|mode| Projection::new(profile, mode));
    let mode = |projection: &Projection<'_>| {
        let entries = projection
            .entries
            .iter()
            .map(|entry| json!([entry.title, entry.names.kind.name(), entry.function.map_or(-1, i64::from)]));
        let of_frames =
            Vec::from_iter(projection.frames.iter().map(|(entry, _)| entry.map_or(-1, i64::from)));
        json!({ "name": projection.mode.name(), "entries": Value::from_iter(entries), "ofFrames": of_frames })
    };
    let thread = |thread: &Thread| json!({ "name": profile.thread_title(thread), "tid": thread.tid.map_or(0, |tid| tid.0), "role": thread.role.name() });
    let kind = |kind: SpanKind| {
        let (total, (word, name)) = (profile.spans.total(kind), kind.describe());
        let estimated_ns = total.filter(|total| total.is_estimate).map(|total| total.duration_ns);
        json!({ "word": word, "name": name, "count": total.map(|total| total.count), "estimatedNs": estimated_ns })
    };
    let (Interval { start_ns, end_ns }, samples) = (profile.covered(), &profile.samples.all);
    let rest = json!({
        "title": profile.jvms.first().map(|jvm| &jvm.main_class),
        "began": profile.start.time.unix_ns / 1_000_000,
        "from": profile.offset_ns(start_ns),
        "to": profile.offset_ns(end_ns),
        "firstSample": samples.first().map_or(0, |sample| profile.offset_ns(sample.interval.start_ns)),
        "slice": profile.samples.slice_ns,
        "isSampled": profile.is_sampled,
        "hasLengths": needs_lengths(profile),
        "measure": request.measure.name(),
        "unit": request.measure.unit().label(),
        "hasCpu": profile.has_cpu(),
        "hasElapsed": profile.has_elapsed(),
        "jvms": Vec::from_iter(profile.jvms.iter().map(describe_jvm)),
        "findings": findings(&projections[Mode::User as usize]),
        "warnings": *notice::first_warnings(),
        "stacks": profile.java_samples(),
        "mode": request.mode as usize,
        "modes": Value::from_iter(projections.iter().map(mode)),
        "categories": Category::ALL.map(Category::describe),
        "threads": Value::from_iter(profile.threads.all.iter().map(thread)),
        "spanKinds": SpanKind::ALL.map(kind),
        "counts": [profile.symbols.frames.len(), profile.stacks.count(), samples.len()],
    });
    let spans =
        profile.spans.kept.iter().map(|each| to_raw_value(&span(profile, each))).collect::<Result<_, _>>()?;
    let details = details(&projections[Mode::Expert as usize], &mut SourceFiles::new(&request.source_path))?;
    Ok(Facts { rest, spans, details, call_trees: call_trees(profile, request)? })
}

fn span(profile: &Profile, span: &Span) -> Value {
    let frame = |frame: &StackElement| match frame {
        StackElement::Java { frame, .. } => json!([title(&names::of_frame(frame)), frame.line]),
        StackElement::Unknown { reason, .. } => json!([format!("<{reason}>"), null]),
    };
    let stack = Value::from_iter(span.stack.iter().flat_map(|stack| &stack.frames).map(frame));
    json!([
        span.kind as usize,
        span.thread,
        profile.offset_ns(span.interval.start_ns),
        span.duration_ns(),
        span.description(),
        stack
    ])
}

/// Gives all calls merged, and then the slowest, as `CallTree` in `data.js`.
fn call_trees(profile: &Profile, request: &Request) -> serde_json::Result<Option<Vec<Box<RawValue>>>> {
    let Some(merged) = &profile.calls.merged else { return Ok(None) };
    let call_rows = |tree: &Tree, top| {
        let all = rows(tree, top, Some(request.measure));
        let paths = [Measure::Elapsed, Measure::Cpu].map(|measure| heaviest_path(&all, measure));
        let row = |Row { node, level, own, .. }: &Row<'_>| {
            let waits = node
                .waits()
                .iter()
                .map(|wait| format!("{} {} ms", wait.kind.name(), millis(wait.elapsed_ns)));
            let cycle =
                node.cycle().iter().map(|(method, calls)| format!("cycle: {calls} × {}", method.name));
            let flags =
                node.flags.relevant(profile.has_cpu()) | profile.calls.unhooked.flags_of(&node.method);
            let pruned = node.pruned().map(|pruned| format!("{} calls pruned", pruned.count));
            let notes = thrown_note(node)
                .into_iter()
                .chain(waits)
                .chain(cycle)
                .chain(flags.describe().map(|(_, phrase)| phrase.to_owned()))
                .chain(pruned);
            let on_path = paths
                .each_ref()
                .map(|path| path.get(*level).is_some_and(|step| std::ptr::eq(step.node, *node)));
            json!({
                "level": level, "name": names::method_title(&node.method),
                "values": node.slowest().map(|slowest| slowest.values().to_string().trim_start().to_owned()), "count": node.cost.count,
                "times": [node.cost.elapsed_ns, own.elapsed_ns, node.cost.cpu_ns, own.cpu_ns],
                "notes": Vec::from_iter(notes).join("; "), "onPath": on_path,
            })
        };
        Value::from_iter(all.iter().map(row))
    };
    let call_tree = |tree: &Tree, top, thread: Option<u32>, unix_ns: u64| {
        let ((folded, folded_top), time) =
            (fold(tree, top), profile.offset_ns(unix_ns.max(profile.range.start_ns)));
        to_raw_value(
            &json!({ "thread": thread, "time": time, "plain": call_rows(tree, top), "folded": call_rows(&folded, folded_top) }),
        )
    };
    let all = merged.tree.pruned_copy(1, request.max_nodes.unwrap_or(Options::DEFAULT_NODES));
    let slowest = profile
        .calls
        .slowest
        .iter()
        .map(|slow| call_tree(&slow.tree, 1, Some(slow.thread), slow.began_unix_ns));
    [call_tree(&all, Tree::TOP, None, profile.start.time.unix_ns)]
        .into_iter()
        .chain(slowest)
        .collect::<Result<_, _>>()
        .map(Some)
}

/// Gives the functions with the most samples, of their own and in all, in turn. Recursion may count again here.
fn heaviest_functions(projection: &Projection<'_>) -> Vec<u32> {
    let symbols = &projection.profile.symbols;
    let [mut own, mut total] = [(); 2]
        .map(|()| Vec::from_iter((0..symbols.functions.len() as u32).map(|function| (0u64, function))));
    projection.for_each_stack(|Sample { cost, .. }, stack| {
        let functions = stack.frames.iter().rev().map(|(frame, _)| symbols.frames[*frame as usize].function);
        // The frame that ran counts, and so does the Java method that it ran for.
        let java = functions.clone().find(|function| symbols.names(*function).kind.is_java());
        let shown = stack.entries.last().and_then(|entry| projection.entries[*entry as usize].function);
        for function in [java, shown, functions.clone().next()].into_iter().flatten() {
            own[function as usize].0 += cost.count;
        }
        for function in functions {
            total[function as usize].0 += cost.count;
        }
    });
    for ranks in [&mut own, &mut total] {
        ranks.sort_by_key(|(samples, _)| !samples);
    }
    let mut seen = rustc_hash::FxHashSet::default();
    let in_turn =
        own.into_iter().zip(total).take(DETAILED_FUNCTIONS).flat_map(|(own, total)| [own.1, total.1]);
    in_turn.filter(|function| seen.insert(*function)).collect()
}

fn details(
    projection: &Projection<'_>,
    files: &mut SourceFiles,
) -> serde_json::Result<BTreeMap<u32, Box<RawValue>>> {
    let profile = projection.profile;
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
    heaviest_functions(projection).into_iter().map(detail).collect()
}
