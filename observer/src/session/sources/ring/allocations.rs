//! Counts a sampled allocation for the budget, and names the bytes for which there is no sample.

use observer_events::event::Value;
use observer_events::event::sample::UNSAMPLED;
use observer_events::probe::Read;

use crate::hotspot::substitutes::allocations::argument;
use crate::session::jvm::Jvm;
use crate::session::probes::Probe;

pub fn complete(probe: &Probe, values: &mut [Value], jvm: &mut Jvm) {
    let [is_unsampled, weight] =
        [argument::IS_UNSAMPLED, argument::WEIGHT].map(|arg| probe.number(values, arg).unwrap_or(0));
    jvm.window_tally.add_allocation(weight as u64);
    if is_unsampled == 0 {
        return;
    }
    for (read, value) in probe.reads.iter().zip(values) {
        match read {
            Read::Int { arg: argument::SIZE } => *value = Value::Int(weight),
            Read::Text { .. } => *value = Value::Text(UNSAMPLED.into()),
            _ => {}
        }
    }
}
