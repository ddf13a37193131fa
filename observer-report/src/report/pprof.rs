//! The gzipped profile that `pprof` reads. Tags are those of its `profile.proto`.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use observer_events::event::escape_controls;
use prost::Message;
use rustc_hash::FxHashMap;

use super::folded::dotted;
use crate::calltree::{Tree, rows, spell};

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

const FIRST_STRINGS: [&str; 6] = ["", "calls", "count", "cpu", "elapsed", "nanoseconds"];

/// Which each sample has.
#[derive(Clone, Copy)]
pub struct Values {
    pub calls: bool,
    pub cpu: bool,
    pub elapsed: bool,
}

pub fn push(
    tree: &Tree,
    has: Values,
    [time_nanos, duration_nanos]: [u64; 2],
    out: &mut Vec<u8>,
) -> std::io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::default());
    let mut write = |part: Profile| gzip.write_all(&part.encode_to_vec());
    // The last is the one that pprof shows first.
    let types = [has.calls.then_some((1, 2)), has.cpu.then_some((3, 5)), has.elapsed.then_some((4, 5))];
    write(Profile {
        sample_type: types.into_iter().flatten().map(|(kind, unit)| ValueType { kind, unit }).collect(),
        mapping: Some(Mapping { id: 1, has_functions: true }),
        string_table: FIRST_STRINGS.map(Into::into).into(),
        time_nanos,
        duration_nanos,
        ..Profile::default()
    })?;
    let (mut ids, mut path) = (FxHashMap::default(), Vec::new());
    for row in &rows(tree, Tree::TOP, true)[1..] {
        let (method, id) = (&row.node.method, ids.len() as u64 + 1);
        path.truncate(row.level - 1);
        path.push(*ids.entry(method).or_insert(id));
        if path.last() == Some(&id) {
            let name = FIRST_STRINGS.len() as u64 + 2 * (id - 1);
            write(Profile {
                location: Some(Location { id, mapping_id: 1, line: Some(Line { function_id: id }) }),
                function: Some(Function { id, name, system_name: name + 1 }),
                string_table: [dotted(method), spell(method)]
                    .map(|name| escape_controls(&name).into_owned())
                    .into(),
                ..Profile::default()
            })?;
        }
        let values = [
            has.calls.then_some(row.own.calls),
            has.cpu.then_some(row.own.cpu_ns),
            has.elapsed.then_some(row.own.elapsed_ns),
        ];
        let sample = Sample {
            location_id: path.iter().rev().copied().collect(),
            value: values.into_iter().flatten().collect(),
        };
        write(Profile { sample: Some(sample), ..Profile::default() })?;
    }
    gzip.finish().map(drop)
}
