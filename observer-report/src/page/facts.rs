//! All of a page's data but its columns.

use std::collections::BTreeMap;

use observer_events::event::pool_of;
use observer_events::event::sample::FunctionKind;
use observer_events::event::stack::StackElement;
use observer_events::notice;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::call_trees::call_trees;
use super::columns::reasons;
use super::details::details;
use super::sets::SampleSet;
use crate::cost::Measure;
use crate::model::names::{self, library_suffix, title};
use crate::model::{Category, Entry, Mode, Profile, Projection, Reason, Span, SpanKind, Thread};
use crate::range::Interval;
use crate::request::Request;
use crate::views::code::files::SourceFiles;
use crate::views::{Evidence, Finding, describe_jvm};

/// This is `Facts` in `data.js`. The long lists are text already, which takes a tenth of the memory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts {
    #[serde(flatten)]
    rest: Value,
    spans: Vec<Box<RawValue>>,
    details: BTreeMap<u32, Box<RawValue>>,
    call_trees: Option<Vec<Box<RawValue>>>,
}

pub fn facts(
    profile: &Profile,
    sets: &[SampleSet<'_>],
    findings: Vec<Finding>,
    request: &Request,
) -> serde_json::Result<Facts> {
    let projections = Mode::ALL.map(|mode| Projection::new(profile, mode));
    let mode = |projection: &Projection<'_>| {
        let entry = |Entry { title, names, function, .. }: &Entry| {
            let library =
                if names.kind == FunctionKind::Kernel { String::new() } else { library_suffix(names) };
            json!([title, names.kind.name(), function.map_or(-1, i64::from), library])
        };
        let entries = projection.entries.iter().map(entry);
        let of_frames =
            Vec::from_iter(projection.frames.iter().map(|(entry, _)| entry.map_or(-1, i64::from)));
        json!({ "name": projection.mode.name(), "entries": Value::from_iter(entries), "ofFrames": of_frames })
    };
    let thread = |thread: &Thread| {
        let (name, pool) = (
            profile.thread_title(thread),
            profile.thread_title(&Thread { name: pool_of(&thread.name).into(), ..thread.clone() }),
        );
        json!({ "name": name, "pool": pool, "tid": thread.tid.map_or(0, |tid| tid.0), "role": thread.role.name() })
    };
    let kind = |kind: SpanKind| {
        let (total, (word, name)) = (profile.spans.total(kind), kind.describe());
        let estimated_ns = total.filter(|total| total.is_estimate).map(|total| total.duration_ns);
        json!({ "word": word, "name": name, "count": total.map(|total| total.count), "estimatedNs": estimated_ns })
    };
    let Interval { start_ns, end_ns } = profile.covered();
    let finding =
        |Finding { sentence, evidence, .. }| json!({ "sentence": sentence, "link": link(evidence) });
    let rest = json!({
        "mainClasses": Vec::from_iter(profile.jvms.iter().map(|jvm| &jvm.main_class)),
        "began": profile.start.origin_ns() / 1_000_000,
        "isFlight": profile.start.is_flight(),
        "gaps": Value::from_iter(profile.gaps.all().iter().map(|(pid, gap)| json!([profile.offset_ns(gap.start_ns), profile.offset_ns(gap.end_ns), pid]))),
        "from": profile.offset_ns(start_ns),
        "to": profile.offset_ns(end_ns),
        "isSampled": profile.is_sampled,
        "measure": request.measure.name(),
        "jvms": Vec::from_iter(profile.jvms.iter().map(describe_jvm)),
        "findings": Value::from_iter(findings.into_iter().map(finding)),
        "warnings": *notice::first_warnings(),
        "stacks": profile.java_samples(),
        "mode": request.mode.name(),
        "modes": Value::from_iter(projections.iter().map(mode)),
        "categories": Category::ALL.map(Category::describe),
        "reasons": Value::from_iter(reasons().map(Reason::name)),
        "threads": Value::from_iter(profile.threads.all.iter().map(thread)),
        "spanKinds": SpanKind::ALL.map(kind),
        "frameCount": profile.symbols.frames.len(),
        "sets": Value::from_iter(sets.iter().map(set_facts)),
    });
    let spans =
        profile.spans.kept.iter().map(|each| to_raw_value(&span(profile, each))).collect::<Result<_, _>>()?;
    let details = details(profile, sets, request.measure, &mut SourceFiles::new(&request.source_path))?;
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

/// This is `SetFacts` in `data.js`.
fn set_facts(set: &SampleSet<'_>) -> Value {
    let (profile, samples) = (set.profile, &set.profile.samples.all);
    let measure = |measure: Measure| {
        let title = match measure {
            Measure::Cpu => "CPU",
            Measure::Elapsed => "Elapsed",
            Measure::Alloc => "Allocation",
            Measure::Live => "Live objects",
            Measure::Nativemem => "Native memory",
            Measure::Lock => "Lock waits",
            Measure::Holder => "Lock holders",
            Measure::Exceptions => "Exceptions",
        };
        json!({ "name": measure.name(), "title": title, "unit": measure.unit().label() })
    };
    json!({
        "measures": Value::from_iter(set.measures().into_iter().map(measure)),
        "firstSample": samples.first().map_or(0, |sample| profile.offset_ns(sample.interval.start_ns)),
        "slice": profile.samples.slice_ns,
        "hasLengths": set.needs_lengths(),
        "hasCpu": profile.has_cpu(),
        "isEstimate": profile.is_estimate,
        "nodeCount": profile.stacks.count(),
        "sampleCount": samples.len(),
    })
}

/// Gives the part of the page's state, as `state.js` has it, that shows a finding.
fn link(evidence: Evidence) -> Value {
    match evidence {
        Evidence::Function(title) => json!({ "view": "functions", "measure": "cpu", "function": title }),
        Evidence::Stacks(measure, title) => {
            let title = title.unwrap_or_default();
            json!({ "view": "flame", "measure": measure.name(), "function": title, "search": title })
        }
        Evidence::Spans(kind) => json!({ "view": "timeline", "pane": "events", "kind": kind.describe().0 }),
        Evidence::Category(Category::Interpreted) => {
            json!({ "view": "flame", "measure": "cpu", "colour": "execution" })
        }
        Evidence::Category(Category::Collector | Category::Compiler) => {
            json!({ "view": "flame", "measure": "cpu", "mode": "expert", "thread": "jvm" })
        }
        Evidence::Category(_) => json!({ "view": "flame", "measure": "cpu", "mode": "expert" }),
        Evidence::Threads => json!({ "view": "timeline", "measure": "elapsed" }),
        Evidence::CutStacks => {
            json!({ "view": "flame", "measure": "cpu", "search": "<truncated|frames frozen" })
        }
        Evidence::Lines => json!({ "view": "source", "measure": "cpu" }),
    }
}
