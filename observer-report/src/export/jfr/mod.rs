//! A profile as a JDK Flight Recorder file, with every measure that has an event there.
//!
//! The file is one chunk: a header, the metadata, the events and their constants. The format has no specification, so
//! this follows the JDK's reader, in `jdk.jfr.internal.consumer`.

mod constants;
mod encoding;
mod events;
mod metadata;
mod stacks;
mod types;

use anyhow::Result;
use observer_events::notice;

use self::events::Events;
use crate::cost::Measure;
use crate::model::{Mode, Profile, Projection, SpanKind};

/// The magic number, and version 2.0, which JDK 8u262 and all later ones read.
const MAGIC: &[u8] = b"FLR\0\0\x02\0\0";
const HEADER_BYTES: usize = 68;
const TICKS_PER_SECOND: u64 = 1_000_000_000;
const HAS_COMPRESSED_INTEGERS: u32 = 1;

pub fn push(profile: &Profile, mode: Mode, out: &mut Vec<u8>) -> Result<()> {
    let (mut chunk, covered) = (vec![0; HEADER_BYTES], profile.covered());
    metadata::push(&mut chunk);
    let (mut events, mut left_out) =
        (Events { constants: Default::default(), covered, out: &mut chunk }, Vec::new());
    for profile in profile.with_others() {
        let projection = Projection::new(profile, mode);
        match profile.measure {
            Measure::Elapsed | Measure::Cpu => {
                events.add_jvms_and_spans(profile);
                events.add_time(&projection)?;
                warn_of_missing_spans(profile);
            }
            Measure::Alloc => events.add_allocations(&projection)?,
            Measure::Live => events.add_live_objects(&projection)?,
            Measure::Lock => events.add_lock_waits(&projection)?,
            Measure::Exceptions => events.add_exceptions(&projection)?,
            Measure::Nativemem | Measure::Holder => {
                left_out.push(format!("--by {}", profile.measure.name()));
                continue;
            }
        }
        tell_of_estimates(profile);
    }
    let has_locks = profile.with_others().any(|each| each.measure == Measure::Lock);
    if !has_locks && profile.spans.of_kind(SpanKind::Lock).next().is_some() {
        left_out.push("lock waits that were not taken with --lock".into());
    }
    if !left_out.is_empty() {
        notice::say(format_args!("the JFR file has no place for {}; the page has them", left_out.join(", ")));
    }

    let constants = events.constants;
    let (constants_at, metadata_at, start_ticks) = (chunk.len() as u64, HEADER_BYTES as u64, 0);
    constants.push(&mut chunk);
    let numbers = [
        chunk.len() as u64,
        constants_at,
        metadata_at,
        covered.start_ns,
        covered.length_ns(),
        start_ticks,
        TICKS_PER_SECOND,
    ];
    let header =
        [MAGIC, numbers.map(u64::to_be_bytes).as_flattened(), &HAS_COMPRESSED_INTEGERS.to_be_bytes()]
            .concat();
    chunk[..HEADER_BYTES].copy_from_slice(&header);
    out.append(&mut chunk);
    Ok(())
}

fn warn_of_missing_spans(profile: &Profile) {
    for kind in [SpanKind::Pause, SpanKind::Safepoint, SpanKind::Compile] {
        let kept = profile.spans.of_kind(kind).count() as u64;
        if let Some(all) = profile.spans.total(kind).filter(|all| all.count > kept) {
            notice::warn(format_args!(
                "the JFR file has {kept} of about {} {}; the overview has their total",
                all.count,
                kind.describe().1
            ));
        }
    }
}

/// A JFR event cannot be marked as an estimate.
fn tell_of_estimates(profile: &Profile) {
    let name = profile.measure.name();
    if profile.is_estimate {
        notice::say(format_args!("the events of --by {name} are estimates, scaled for what was not seen"));
    }
    if profile.samples.slice_ns > 0 {
        let slice_ms = profile.samples.slice_ns as f64 / 1e6;
        notice::say(format_args!(
            "the samples of --by {name} are many, so each stack keeps only its total in each {slice_ms} ms"
        ));
    }
}
