//! The gzipped profile that `pprof` reads. Tags are those of its `profile.proto`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use observer_events::event::escape_controls;
use prost::Message;

use crate::calltree::signed_name;
use crate::cost::{Cost, Measure, Unit};
use crate::model::names::dotted;
use crate::model::{Projection, Source};

/// Messages that are joined read as one, so each of these has one part of the profile.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<ValueType>,
    #[prost(message, optional, tag = 2)]
    sample: Option<Sample>,
    #[prost(message, optional, tag = 3)]
    mapping: Option<Mapping>,
    #[prost(message, optional, tag = 4)]
    location: Option<Location>,
    #[prost(message, optional, tag = 5)]
    function: Option<Function>,
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
    #[prost(uint64, tag = 9)]
    time_nanos: u64,
    #[prost(uint64, tag = 10)]
    duration_nanos: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = 1)]
    kind: u64,
    #[prost(uint64, tag = 2)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = 1)]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    value: Vec<u64>,
}

/// It tells pprof not to look for symbols.
#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping_id: u64,
    #[prost(message, optional, tag = 4)]
    line: Option<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = 1)]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
    #[prost(uint64, tag = 3)]
    system_name: u64,
}

/// A sample type's name, its unit and its value.
type SampleType = (&'static str, &'static str, fn(Cost) -> u64);

/// pprof shows the last type first.
fn sample_types(projection: &Projection<'_>, measure: Measure) -> Vec<SampleType> {
    let (profile, is_alloc) = (projection.profile, measure.unit() != Unit::Nanoseconds);
    let elapsed = if measure == Measure::Lock { "lock" } else { "elapsed" };
    let all: [(bool, SampleType); 5] = [
        (profile.source == Source::Calls, ("calls", "count", |cost| cost.count)),
        (profile.source == Source::Events, ("events", "count", |cost| cost.count)),
        (profile.has_cpu(), ("cpu", "nanoseconds", |cost| cost.cpu_ns)),
        (profile.has_elapsed() && !is_alloc, (elapsed, "nanoseconds", |cost| cost.elapsed_ns)),
        (is_alloc, ("alloc", "bytes", |cost| cost.amount)),
    ];
    all.into_iter().filter_map(|(is_measured, sample_type)| is_measured.then_some(sample_type)).collect()
}

pub fn push(projection: &Projection<'_>, measure: Measure, out: &mut Vec<u8>) -> std::io::Result<()> {
    let (mut gzip, types) = (GzEncoder::new(out, Compression::default()), sample_types(projection, measure));
    let mut write = |part: Profile| gzip.write_all(&part.encode_to_vec());
    // After the empty string, each sample type and then each function adds two strings.
    let first_string = |pair: u64| 1 + 2 * pair;
    let value_type = |pair| ValueType { kind: first_string(pair), unit: first_string(pair) + 1 };
    write(Profile {
        sample_type: (0..types.len() as u64).map(value_type).collect(),
        mapping: Some(Mapping { id: 1, has_functions: true }),
        string_table: [""]
            .into_iter()
            .chain(types.iter().flat_map(|(name, unit, _)| [*name, unit]))
            .map(Into::into)
            .collect(),
        time_nanos: projection.profile.covered().start_ns,
        duration_nanos: projection.profile.covered().length_ns(),
        ..Profile::default()
    })?;
    for (id, entry) in (1..).zip(&projection.entries) {
        let (method, name) = (entry.method(), first_string(types.len() as u64 + id - 1));
        write(Profile {
            location: Some(Location { id, mapping_id: 1, line: Some(Line { function_id: id }) }),
            function: Some(Function { id, name, system_name: name + 1 }),
            string_table: [dotted(&method), signed_name(&method)]
                .map(|name| escape_controls(&name).into_owned())
                .into(),
            ..Profile::default()
        })?;
    }
    for (stack, cost) in projection.merged_stacks(&Vec::from_iter(1..=projection.entries.len() as u32)) {
        let (location_id, value) =
            (stack.into_iter().map(Into::into).collect(), types.iter().map(|(.., of)| of(cost)).collect());
        write(Profile { sample: Some(Sample { location_id, value }), ..Profile::default() })?;
    }
    gzip.finish().map(drop)
}
