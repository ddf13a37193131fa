//! How fast a JVM's totals grew between its last two readings.

use std::collections::HashMap;

use observer_events::event::Tid;
use observer_events::event::coverage::Family;

use super::Watched;

/// The kernel counts CPU time in hundredths of a second, so a shorter span says little.
const SHORTEST_SPAN_NS: u64 = 500_000_000;

/// What is unknown is `None`.
#[derive(Clone, Default)]
pub struct Measures<T> {
    pub cpu_ns: Option<T>,
    pub paused_ns: Option<T>,
    pub lock_waits: Option<T>,
    pub classes_loaded: Option<T>,
    pub compiles: Option<T>,
    pub thread_cpu_ns: HashMap<Tid, T>,
}

#[derive(Clone, Default)]
pub struct Rates {
    pub per_second: Measures<f64>,
    totals: Measures<u64>,
    taken_ns: u64,
}

impl Rates {
    /// Those of `jvm` after its newest reading, unless that came too soon.
    pub fn following(jvm: &Watched) -> Option<Self> {
        let (reading, before) = (jvm.reading.as_ref()?, &jvm.rates.totals);
        let span_ns =
            reading.time.unix_ns.checked_sub(jvm.rates.taken_ns).filter(|ns| *ns >= SHORTEST_SPAN_NS)?;
        let totals = Measures {
            cpu_ns: Some(reading.cpu_ns),
            paused_ns: jvm.paused_ns(),
            lock_waits: jvm.has(Family::Locks).then_some(jvm.lock_waits.count),
            classes_loaded: jvm.classes_loaded(),
            compiles: jvm.compiles(),
            thread_cpu_ns: reading.threads.iter().map(|thread| (thread.tid, thread.cpu_ns)).collect(),
        };
        let rate = |now: Option<u64>, then: Option<u64>| {
            Some(now?.checked_sub(then?)? as f64 * 1e9 / span_ns as f64)
        };
        let of_thread = |(tid, now): (&Tid, &u64)| {
            Some((*tid, rate(Some(*now), before.thread_cpu_ns.get(tid).copied())?))
        };
        let per_second = Measures {
            cpu_ns: rate(totals.cpu_ns, before.cpu_ns),
            // A safepoint that began unseen adds all its time as it ends.
            paused_ns: rate(totals.paused_ns, before.paused_ns).map(|ns| ns.min(1e9)),
            lock_waits: rate(totals.lock_waits, before.lock_waits),
            classes_loaded: rate(totals.classes_loaded, before.classes_loaded),
            compiles: rate(totals.compiles, before.compiles),
            thread_cpu_ns: totals.thread_cpu_ns.iter().filter_map(of_thread).collect(),
        };
        Some(Self { per_second, totals, taken_ns: reading.time.unix_ns })
    }
}
