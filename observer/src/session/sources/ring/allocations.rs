//! Gives each sampled allocation its weight.

use observer_events::event::Value;
use observer_events::event::coverage::Family;
use observer_events::event::sample::UNSAMPLED;
use observer_events::probe::Read;

use super::substitutes::Verdict;
use crate::hotspot::substitutes::allocations::argument;
use crate::session::jvm::{Jvm, LiveThread, SlowAllocation, Weight};
use crate::session::probes::Probe;

pub fn complete(probe: &Probe, values: &mut [Value], thread: &mut LiveThread, jvm: &Jvm) -> Verdict {
    let number = |arg| probe.number(values, arg).map(|number| number as u64);
    let [size, retired, top, start, tlab_words, refills] = [
        argument::SIZE,
        argument::RETIRED_BYTES,
        argument::TLAB_TOP,
        argument::TLAB_START,
        argument::TLAB_WORDS,
        argument::REFILLS,
    ]
    .map(|arg| number(arg).unwrap_or(0));
    let (place, tlab_used) = (number(argument::PLACE), top.saturating_sub(start));
    let stretch = jvm.probes.gap_count(Family::Allocations);
    let (is_exit, is_outside_tlab) =
        (place == Some(argument::AT_EXIT), place == Some(argument::OUTSIDE_TLAB));
    // JDK 8 reports a new TLAB before it has put the object there.
    let total = retired.saturating_add(if is_outside_tlab { tlab_used } else { tlab_used.max(size) });
    let weight = if is_exit {
        thread.allocations.remainder(total, tlab_used, stretch)
    } else {
        let follows_collection = refills <= u64::from(!is_outside_tlab && tlab_used > 0);
        let tlab_size = tlab_words.saturating_mul(size_of::<u64>() as u64);
        let allocation = SlowAllocation { size, total, tlab_size, is_outside_tlab, follows_collection };
        thread.allocations.weigh(allocation, stretch)
    };
    let (Weight::Sampled(bytes) | Weight::Unsampled(bytes)) = weight;
    let is_sampled = weight == Weight::Sampled(bytes);
    for (read, value) in probe.reads.iter().zip(values) {
        match read {
            Read::Int { arg: argument::WEIGHT } => *value = Value::Int(bytes as i64),
            Read::Int { arg: argument::SIZE } if !is_sampled => *value = Value::Int(bytes as i64),
            Read::Text { .. } if !is_sampled => *value = Value::Text(UNSAMPLED.into()),
            _ => {}
        }
    }
    if bytes == 0 { Verdict::Spurious } else { Verdict::Complete }
}
