//! The gzipped profile that `pprof` and Pyroscope read.

mod sample_types;
mod schema;

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

pub use self::sample_types::SampleTypes;
use self::sample_types::Value;
pub use self::schema::ValueType;
use self::schema::*;
use super::frames::{function_names, shown_frames};
use super::periods::Periods;
use super::pool::Pool;
use super::strings::Strings;
use crate::cost::{Cost, Measure};
use crate::model::{Projection, ShownStack, Source, Stacks};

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
        let [name, system_name, filename] =
            function_names(projection, &projection.entries[entry as usize]).map(|text| strings.id(&text));
        write(Profile {
            function: Some(Function { id, name, system_name, filename }),
            ..Profile::default()
        })?;
    }
    write(Profile { string_table: strings.into_table(), ..Profile::default() })?;
    gzip.into_inner()?.finish().map(drop)
}
