//! A lane for each thread, and the pauses, compilations and waits in the same time.

use std::io::Write;

use observer_events::event::escape_controls;
use observer_events::event::stack::Stack;
use observer_events::output::json::push_object;
use observer_events::output::{stack, table};
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::context::{Context, millions};
use super::json;
use super::threads::{Identity, Lane, lanes};
use crate::cost::{Measure, Unit};
use crate::model::{Sample, ShownStack, Source, Span, SpanKind};
use crate::range::{Interval, local_time};

const COLUMNS: u64 = 80;
const SHADES: [char; 6] = [' ', '.', ':', '+', '*', '#'];
const MOST_LANES: usize = 100;
/// Text shows this many spans of each kind.
const LONGEST_SHOWN: usize = 5;
const CALLER_FRAMES: usize = 8;

#[derive(Serialize)]
struct Timeline<'a> {
    time_ns: u64,
    duration_ns: u64,
    threads: Vec<LaneRow<'a>>,
    spans: Vec<SpanRow<'a>>,
}

#[derive(Serialize)]
struct LaneRow<'a> {
    #[serde(flatten)]
    identity: Identity<'a>,
    samples: Vec<SampleRow<'a>>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct SampleRow<'a> {
    time_ns: u64,
    elapsed_ns: u64,
    bytes: Option<u64>,
    exceptions: Option<u64>,
    kind: &'a str,
    name: Option<&'a str>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct SpanRow<'a> {
    kind: &'a str,
    time_ns: u64,
    duration_ns: u64,
    tid: Option<u32>,
    detail: &'a str,
    open: Option<bool>,
    #[serde(flatten)]
    stack: Option<serde_json::Value>,
}

/// Gives the fields that a stack has in the trace.
fn stack_fields(frames: &Stack) -> Option<serde_json::Value> {
    let mut text = Vec::new();
    push_object(&mut text, |out| stack::push_json(out, frames));
    serde_json::from_slice(&text).ok()
}

fn push_json(context: &Context<'_>, lanes: &[Lane], samples: &[Vec<&Sample>], out: &mut Vec<u8>) {
    let (profile, mut shown) = (context.profile, ShownStack::default());
    let mut sample = |sample: &&Sample| SampleRow {
        time_ns: sample.interval.start_ns,
        elapsed_ns: sample.cost.elapsed_ns,
        bytes: context.amount_in(Unit::Bytes, sample.cost),
        exceptions: context.amount_in(Unit::Exceptions, sample.cost),
        kind: sample.category.describe().0,
        name: context
            .projection
            .show(sample, &mut shown)
            .entries
            .last()
            .map(|entry| &*context.entry(*entry).title),
    };
    let threads = lanes.iter().zip(samples).map(|(lane, samples)| LaneRow {
        identity: lane.identity(),
        samples: samples.iter().map(&mut sample).collect(),
    });
    let spans = profile.spans.kept.iter().map(|span| SpanRow {
        kind: span.kind.describe().0,
        time_ns: span.interval.start_ns,
        duration_ns: span.duration_ns(),
        tid: profile.threads.all[span.thread as usize].tid.map(|tid| tid.0),
        detail: &span.label,
        open: json::flag(span.is_open),
        stack: span.stack.as_deref().and_then(stack_fields),
    });
    let (time_ns, duration_ns) = (profile.covered().start_ns, profile.covered().length_ns());
    json::push_line(
        &Timeline { time_ns, duration_ns, threads: threads.collect(), spans: spans.collect() },
        out,
    );
}

/// Each stretch has an amount. A lane in which they add up to `full`, evenly, has the darkest shade throughout.
fn draw(stretches: impl Iterator<Item = (Interval, u64)>, axis: Interval, full: u64) -> String {
    let (width_ns, mut busy) = (axis.length_ns().div_ceil(COLUMNS).max(1), [0u64; COLUMNS as usize]);
    let column_of = |time_ns: u64| (time_ns.saturating_sub(axis.start_ns) / width_ns).min(COLUMNS - 1);
    for (interval, busy_ns) in stretches {
        for column in column_of(interval.start_ns)..=column_of(interval.end_ns) {
            let range = Interval::starting(axis.start_ns.saturating_add(column * width_ns), width_ns);
            busy[column as usize] = busy[column as usize].saturating_add(range.share(busy_ns, interval));
        }
    }
    let shade =
        |ns: u64| SHADES[(ns as f64 / full.div_ceil(COLUMNS).max(1) as f64 * 5.0).ceil().min(5.0) as usize];
    format!("|{}|", String::from_iter(busy.map(shade)))
}

pub fn push(context: &Context<'_>, out: &mut Vec<u8>) {
    let (profile, (lanes, positions)) = (context.profile, lanes(context, true));
    let mut samples = vec![Vec::new(); lanes.len()];
    for sample in &profile.samples.all {
        if let Some(lane) = positions.get(&sample.thread) {
            samples[*lane].push(sample);
        }
    }
    if context.request.json {
        return push_json(context, &lanes, &samples, out);
    }
    let (axis, seconds) = (profile.covered(), |unix_ns| profile.offset_ns(unix_ns) as f64 / 1e9);
    let (busy, measure) = match context.request.measure {
        _ if profile.has_cpu() => ("on a CPU", Measure::Cpu),
        measure if measure.unit() == Unit::Bytes => ("allocating", measure),
        measure @ Measure::Exceptions => ("throwing", measure),
        measure @ Measure::Holder => ("holding a lock", measure),
        _ if profile.source == Source::Events => ("waiting", Measure::Elapsed),
        _ => ("in calls", Measure::Elapsed),
    };
    // A lane is full where its thread allocates or throws as fast as all threads do on average.
    let full = if measure.unit() == Unit::Nanoseconds { axis.length_ns() } else { context.total.amount };
    let threads = lanes.iter().zip(&samples).take(MOST_LANES).map(|(lane, samples)| {
        vec![
            draw(samples.iter().map(|sample| (sample.interval, measure.of(sample.cost))), axis, full),
            profile.thread_title(&lane.sum),
        ]
    });
    let kinds = || SpanKind::ALL.into_iter().filter(|kind| profile.spans.of_kind(*kind).next().is_some());
    let spans = kinds().map(|kind| {
        let stretches = profile.spans.of_kind(kind).map(|span| (span.interval, span.duration_ns()));
        vec![draw(stretches, axis, axis.length_ns()), format!("-- {}", kind.describe().1)]
    });
    let gaps = profile.gaps.all().iter().map(|(_, gap)| (*gap, gap.length_ns()));
    let gaps = (gaps.len() > 0).then(|| vec![draw(gaps, axis, axis.length_ns()), "-- not recorded".into()]);
    let [start, end] = [axis.start_ns, axis.end_ns].map(|unix_ns| match profile.start.is_flight() {
        true => local_time(unix_ns),
        false => format!("{} s", (seconds(unix_ns) * 1e3).round() / 1e3),
    });
    let titles = [format!("{start:<41}{end:>41}"), format!("{busy}, from . to #")];
    out.extend(table(&[&titles[0], &titles[1]], threads.chain(spans).chain(gaps)).bytes());
    if lanes.len() > MOST_LANES {
        _ = writeln!(out, "{} quieter threads are left out; --thread chooses them", lanes.len() - MOST_LANES);
    }
    for kind in kinds() {
        let mut longest: Vec<&Span> = profile.spans.of_kind(kind).collect();
        longest.sort_by_key(|span| !span.duration_ns());
        // A `System.gc()` is worth showing however brief.
        let asked = longest.iter().skip(LONGEST_SHOWN).find(|span| span.label.contains("System.gc"));
        _ = writeln!(out, "\nThe longest {}:", kind.describe().1);
        for span in longest.iter().take(LONGEST_SHOWN).chain(asked) {
            let what = format!(
                "{}  {}",
                profile.thread_title(&profile.threads.all[span.thread as usize]),
                span.description()
            );
            let at = match profile.start.is_flight() {
                true => local_time(span.interval.start_ns),
                false => format!("{:.3} s", seconds(span.interval.start_ns)),
            };
            _ = writeln!(
                out,
                "{:>10} ms at {at}  {}",
                millions(span.duration_ns()),
                escape_controls(what.trim_end())
            );
            if let Some(stack) = &span.stack {
                stack.push_text(CALLER_FRAMES, out);
            }
        }
    }
}
