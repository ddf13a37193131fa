//! The sample types of each measure, named as Go's own profiles name them.
//!
//! Pyroscope files a profile by these names. Any `wall` makes it `wall`. Otherwise the first type decides: `samples`
//! means CPU time, `alloc_` and `inuse_` memory, and `contentions` locks. So only a profile of time has `samples`.

use crate::cost::Measure;
use crate::model::{Profile, Source};

#[derive(Clone, Copy)]
pub enum Value {
    /// The number of calls, events or samples.
    Count,
    /// The measure, in periods.
    Periods(Measure),
    Of(Measure),
}

pub struct SampleTypes {
    /// Each has its name and its unit.
    pub all: Vec<(&'static str, &'static str, Value)>,
    pub default: &'static str,
    /// Its type, its unit and its length.
    pub period: (&'static str, &'static str, u64),
}

const NANOSECONDS: &str = "nanoseconds";

impl SampleTypes {
    pub fn new(profile: &Profile, measure: Measure) -> Self {
        let (time, count) =
            (|name, of| (name, NANOSECONDS, Value::Of(of)), |name| (name, "count", Value::Count));
        let (cpu, samples) = (time("cpu", Measure::Cpu), |of| ("samples", "count", Value::Periods(of)));
        let (space, of_memory) = (|name| (name, "bytes", Value::Of(measure)), ("space", "bytes", 1));
        let (all, period) = match (profile.source, measure) {
            (Source::Samples, Measure::Elapsed) if profile.has_elapsed() => (
                vec![samples(measure), cpu, time("wall", measure)],
                ("wall", NANOSECONDS, profile.period_ns()),
            ),
            (Source::Samples, _) => {
                (vec![samples(Measure::Cpu), cpu], ("cpu", NANOSECONDS, profile.period_ns()))
            }
            (Source::Calls, _) => {
                let mut all = vec![count("calls"), time("elapsed", Measure::Elapsed)];
                all.splice(1..1, profile.has_cpu().then_some(cpu));
                (all, ("calls", "count", 1))
            }
            // A sample stands for an unknown number of objects, so there is no `alloc_objects`.
            (_, Measure::Alloc) => (vec![count("alloc_samples"), space("alloc_space")], of_memory),
            (_, Measure::Live | Measure::Nativemem) => {
                (vec![count("inuse_samples"), space("inuse_space")], of_memory)
            }
            (_, Measure::Lock) => {
                (vec![count("contentions"), time("delay", measure)], ("contentions", "count", 1))
            }
            (_, Measure::Holder) => {
                (vec![count("holder_samples"), time("holder_delay", measure)], ("holder_samples", "count", 1))
            }
            (_, Measure::Exceptions) => {
                (vec![("exceptions", "count", Value::Of(measure))], ("exceptions", "count", 1))
            }
            (_, Measure::Elapsed | Measure::Cpu) => {
                (vec![count("events"), time("elapsed", Measure::Elapsed)], ("events", "count", 1))
            }
        };
        let last = all.last().map_or("", |(name, ..)| name);
        Self { default: if measure == Measure::Cpu && profile.has_cpu() { "cpu" } else { last }, all, period }
    }
}
