//! The gzipped profile that `pprof` and Pyroscope read.

mod sample_types;
mod schema;

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use observer_events::event::escape_controls;
use observer_events::event::sample::java_source_path;
use prost::Message;

use self::sample_types::{SampleTypes, Value};
use self::schema::*;
use super::frames::shown_frames;
use super::periods::Periods;
use super::pool::Pool;
use crate::calltree::signed_name;
use crate::cost::{Cost, Measure};
use crate::model::names::dotted;
use crate::model::{Entry, Projection, ShownStack, Source, Stacks};

/// The string table, whose first string is the empty one.
#[derive(Default)]
struct Strings(Pool<String>);

impl Strings {
    fn id(&mut self, text: &str) -> u64 {
        if text.is_empty() { 0 } else { self.0.id(escape_controls(text).into_owned()) }
    }

    fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType { kind: self.id(kind), unit: self.id(unit) }
    }
}

pub fn push(projection: &Projection<'_>, measure: Measure, out: &mut Vec<u8>) -> std::io::Result<()> {
    let (profile, mut gzip) =
        (projection.profile, BufWriter::new(GzEncoder::new(out, Compression::default())));
    let mut write = |part: Profile| gzip.write_all(&part.encode_to_vec());
    let (mut strings, types) = (Strings::default(), SampleTypes::new(profile, measure));
    write(Profile {
        sample_type: types.all.iter().map(|(kind, unit, _)| strings.value_type(kind, unit)).collect(),
        default_sample_type: strings.id(types.default),
        period_type: Some(strings.value_type(types.period.0, types.period.1)),
        period: types.period.2,
        mapping: Some(Mapping { id: 1, has_functions: true, has_filenames: true, has_line_numbers: true }),
        time_nanos: profile.covered().start_ns,
        duration_nanos: profile.covered().length_ns(),
        ..Profile::default()
    })?;

    // A location is an entry and a line. Each thread's name has its own costs.
    let (mut locations, mut stacks, mut shown) = (Pool::default(), Stacks::default(), ShownStack::default());
    let mut costs = BTreeMap::<_, Cost>::new();
    for total in &profile.totals {
        let frames = shown_frames(projection, total, &mut shown);
        let stack = stacks.add(
            frames.map(|(entry, frame)| locations.id((entry, frame.and_then(|frame| frame.line))) as u32),
        );
        // The calls of all threads have been merged.
        let thread = (profile.source != Source::Calls)
            .then(|| strings.id(&profile.thread_title(&profile.threads.all[total.thread as usize])));
        costs.entry((thread, stack)).or_default().add(total.cost);
    }
    let mut periods = Periods::new(types.period.2);
    for ((thread, stack), cost) in costs {
        let value = Vec::from_iter(types.all.iter().map(|(.., value)| match *value {
            Value::Count => cost.count,
            Value::Periods(measure) => periods.count(measure.of(cost)),
            Value::Of(measure) => measure.of(cost),
        }));
        if value.iter().any(|value| *value > 0) {
            let label =
                thread.filter(|name| *name != 0).map(|name| Label { key: strings.id("thread"), str: name });
            let sample = Sample { location_id: stacks.frames(stack).map(Into::into).collect(), value, label };
            write(Profile { sample: Some(sample), ..Profile::default() })?;
        }
    }

    let mut functions = Pool::default();
    for (id, (entry, line)) in locations.into_items() {
        let line = Some(Line { function_id: functions.id(entry), line: line.unwrap_or(0).into() });
        write(Profile { location: Some(Location { id, mapping_id: 1, line }), ..Profile::default() })?;
    }
    for (id, entry) in functions.into_items() {
        let entry = &projection.entries[entry as usize];
        let (method, file) = (entry.method(), source_file(projection, entry).unwrap_or_default());
        // If both names are the same, pprof takes `<JVM>` for the arguments of a C++ template, and removes it.
        let signed = if entry.title.starts_with('<') { String::new() } else { signed_name(&method) };
        let [name, system_name, filename] = [dotted(&method), signed, file].map(|text| strings.id(&text));
        write(Profile {
            function: Some(Function { id, name, system_name, filename }),
            ..Profile::default()
        })?;
    }
    let string_table =
        [String::new()].into_iter().chain(strings.0.into_items().map(|(_, text)| text)).collect();
    write(Profile { string_table, ..Profile::default() })?;
    gzip.into_inner()?.finish().map(drop)
}

/// A Java file has the folders of its package, so that `pprof -source_path` finds it.
fn source_file(projection: &Projection<'_>, entry: &Entry) -> Option<String> {
    let file = projection.profile.symbols.functions[entry.function? as usize].file.as_deref()?;
    Some(if entry.names.kind.is_java() {
        java_source_path(&entry.names.owner, file).to_string()
    } else {
        file.into()
    })
}
