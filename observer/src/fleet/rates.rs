//! How fast a JVM's totals grew between its last two polls.

use std::collections::HashMap;

use observer_events::event::Tid;

/// The kernel counts CPU time in hundredths of a second, so a shorter interval would give a noisy rate.
const MIN_INTERVAL_NS: u64 = 500_000_000;

/// An unknown value is `None`.
#[derive(Clone, Default)]
pub struct Quantities<T> {
    pub cpu_ns: Option<T>,
    pub paused_ns: Option<T>,
    pub lock_waits: Option<T>,
    pub classes_loaded: Option<T>,
    pub compiles: Option<T>,
    pub thread_cpu_ns: HashMap<Tid, T>,
}

#[derive(Clone, Default)]
pub struct Rates {
    pub per_second: Quantities<f64>,
    totals: Quantities<u64>,
    taken_ns: u64,
}

impl Rates {
    /// Computes the rates from a poll's `totals`, unless that poll came too soon after the previous one.
    pub fn update(&mut self, taken_ns: u64, totals: Quantities<u64>) {
        let before = &self.totals;
        let Some(span_ns) = taken_ns.checked_sub(self.taken_ns).filter(|ns| *ns >= MIN_INTERVAL_NS) else {
            return;
        };
        let rate = |now: Option<u64>, then: Option<u64>| {
            Some(now?.checked_sub(then?)? as f64 * 1e9 / span_ns as f64)
        };
        let of_thread = |(tid, now): (&Tid, &u64)| {
            Some((*tid, rate(Some(*now), before.thread_cpu_ns.get(tid).copied())?))
        };
        let per_second = Quantities {
            cpu_ns: rate(totals.cpu_ns, before.cpu_ns),
            // A safepoint whose start was missed adds all its time when it ends.
            paused_ns: rate(totals.paused_ns, before.paused_ns).map(|ns| ns.min(1e9)),
            lock_waits: rate(totals.lock_waits, before.lock_waits),
            classes_loaded: rate(totals.classes_loaded, before.classes_loaded),
            compiles: rate(totals.compiles, before.compiles),
            thread_cpu_ns: totals.thread_cpu_ns.iter().filter_map(of_thread).collect(),
        };
        *self = Self { per_second, totals, taken_ns };
    }
}
