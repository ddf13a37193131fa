//! The statistics of every watched JVM, which `top` shows and `serve` exports. This module touches no process.
//!
//! The session's thread writes them. A reader copies what it needs under the lock, and works on the copy.

mod histogram;
pub mod metrics;
mod rates;
pub mod top;
mod watcher;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use observer_events::event::coverage::Family;
use observer_events::event::jvm::{JvmInfo, JvmStats, MemoryUsage, PerfCounters, Safepoint};
use observer_events::event::wait::Deadlock;
use observer_events::event::{Pid, Time};

pub use self::histogram::DurationHistogram;
use self::rates::{Quantities, Rates};
pub use self::watcher::{Options, Watcher};

const MOST_DEADLOCKS_SHOWN: usize = 3;

#[derive(Clone, Default)]
pub struct SharedFleet(Arc<Mutex<Fleet>>);

impl SharedFleet {
    /// The event stream is blocked while this lock is held.
    pub fn lock(&self) -> MutexGuard<'_, Fleet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Default)]
pub struct Fleet {
    /// This includes JVMs that have exited and not yet expired.
    pub jvms: BTreeMap<Pid, WatchedJvm>,
    /// Every event before this has been counted. `None` until watching has begun.
    pub counted_until: Option<Time>,
    /// The total over all JVMs, including expired ones.
    pub events: u64,
    pub lost: u64,
    /// Running JVMs that could not be attached to.
    pub untraceable: usize,
    /// The metrics that the daemon's other parts keep of themselves.
    pub own: BTreeMap<metrics::Metric, f64>,
    /// Set by a reader: the JVM whose statistics should list its threads.
    pub opened: Option<Pid>,
    /// Set by a reader: the run should end.
    pub stop: bool,
}

/// Totals from events count from the time of attaching. Totals from `hsperfdata` counters count from the JVM's start.
#[derive(Clone)]
pub struct WatchedJvm {
    pub info: JvmInfo,
    pub ended: Option<Time>,
    pub stats: Option<JvmStats>,
    pub rates: Rates,
    /// The longest pause seen in the counters, which hold only each collector's last pause at each poll.
    pub longest_polled_pause_ns: Option<u64>,
    /// Keyed by the name of the collector's MXBean. A concurrent collector's cycles are included.
    pub collections: BTreeMap<String, DurationHistogram>,
    /// The usage of each memory pool after the last collection.
    pub pools: BTreeMap<String, MemoryUsage>,
    /// Every pause of all Java threads, for a collection or anything else.
    pub safepoints: DurationHistogram,
    /// When the current safepoint began, if a probe reported it.
    safepoint_began: Option<Time>,
    /// Waits for `synchronized` locks.
    pub lock_waits: DurationHistogram,
    /// Those in the gaps of the probe are estimated.
    pub exceptions: u64,
    /// Totals from events, for a JVM without `hsperfdata` counters.
    event_counts: EventCounts,
    pub lost: u64,
    /// The latest events, oldest first. This is empty unless [`Options::describes_events`] is set.
    pub latest: VecDeque<RecentEvent>,
}

#[derive(Clone, Copy, Default)]
struct EventCounts {
    classes_loaded: u64,
    classes_unloaded: u64,
    compiles: u64,
    threads_started: u64,
}

/// An event in `top`'s list. The strings come from the JVM and are not escaped.
#[derive(Clone)]
pub struct RecentEvent {
    pub time: Time,
    pub thread: String,
    /// Such as `lock wait`.
    pub kind: &'static str,
    /// How many earlier events of the same kind this entry replaces.
    pub earlier: u64,
    pub subject: String,
    pub duration_ns: Option<u64>,
}

impl WatchedJvm {
    fn update_rates(&mut self) {
        let Some(stats) = &self.stats else { return };
        let totals = Quantities {
            cpu_ns: Some(stats.cpu_ns),
            paused_ns: self.paused_ns(),
            lock_waits: self.has(Family::Locks).then_some(self.lock_waits.count),
            classes_loaded: self.classes_loaded(),
            compiles: self.compiles(),
            thread_cpu_ns: stats.threads.iter().map(|thread| (thread.tid, thread.cpu_ns)).collect(),
        };
        self.rates.update(stats.time.unix_ns, totals);
    }

    pub fn new(info: JvmInfo) -> Self {
        let (collections, pools, safepoints, lock_waits, event_counts, latest) = Default::default();
        Self {
            info,
            ended: None,
            stats: None,
            rates: Rates::default(),
            longest_polled_pause_ns: None,
            collections,
            pools,
            safepoints,
            safepoint_began: None,
            lock_waits,
            exceptions: 0,
            event_counts,
            lost: 0,
            latest,
        }
    }

    pub fn counters(&self) -> Option<&PerfCounters> {
        self.stats.as_ref()?.counters.as_ref()
    }

    /// Whether the family's events are counted. If not, its figures are unknown, and not zero.
    pub fn has(&self, family: Family) -> bool {
        self.stats.iter().flat_map(|stats| &stats.families).any(|(known, _)| *known == family)
    }

    /// Whether any probe is attached, to a USDT mark or to one of the VM's functions.
    pub fn has_events(&self) -> bool {
        self.stats.as_ref().map_or(self.info.has_probes, |stats| !stats.families.is_empty())
    }

    pub fn shed_families(&self) -> impl Iterator<Item = Family> {
        let families = self.stats.iter().flat_map(|stats| &stats.families);
        families.filter(|(_, detach_stats)| detach_stats.times > 0).map(|(family, _)| *family)
    }

    pub fn classes_loaded(&self) -> Option<u64> {
        self.total(|counters| counters.classes_loaded, Family::Classes, self.event_counts.classes_loaded)
    }

    pub fn classes_unloaded(&self) -> Option<u64> {
        self.total(|counters| counters.classes_unloaded, Family::Classes, self.event_counts.classes_unloaded)
    }

    pub fn compiles(&self) -> Option<u64> {
        self.total(|counters| counters.compiles, Family::Compiles, self.event_counts.compiles)
    }

    pub fn threads_started(&self) -> Option<u64> {
        self.total(|counters| counters.threads_started, Family::Threads, self.event_counts.threads_started)
    }

    pub fn heap(&self) -> Option<MemoryUsage> {
        self.stats.as_ref()?.heap
    }

    /// The safepoint in progress at the last poll, or `None` if that is unknown.
    pub fn safepoint(&self) -> Option<&Safepoint> {
        self.stats.as_ref()?.safepoint.as_ref()
    }

    /// `None` if it is not known whether the JVM has any.
    pub fn deadlocks(&self) -> Option<&[Deadlock]> {
        self.stats.as_ref()?.deadlocks.as_deref()
    }

    pub fn deadlocked_threads(&self) -> Option<u64> {
        Some(self.deadlocks()?.iter().map(|deadlock| deadlock.threads.len() as u64).sum())
    }

    /// Says why the JVM is stuck, as the ends of sentences about it. They are not escaped.
    pub fn stalls(&self) -> impl Iterator<Item = String> {
        let deadlocks = self.deadlocks().unwrap_or_default().iter().take(MOST_DEADLOCKS_SHOWN);
        let deadlocks = deadlocks.map(|deadlock| format!("has a DEADLOCK: {}", deadlock.describe()));
        self.safepoint().and_then(Safepoint::stall).into_iter().chain(deadlocks)
    }

    /// Whether the JVM's memory does not show if a safepoint is in progress, and no probe has seen one end.
    pub fn may_be_frozen(&self) -> bool {
        self.safepoint().is_none() && self.safepoints.count == 0
    }

    /// The time that the Java threads have spent reaching or in safepoints.
    pub fn paused_ns(&self) -> Option<u64> {
        let ended_ns =
            self.total(|counters| counters.safepoint_ns, Family::Pauses, self.safepoints.total_ns)?;
        Some(ended_ns.saturating_add(self.safepoint().map_or(0, |safepoint| safepoint.elapsed_ns)))
    }

    fn total(
        &self,
        counter: fn(&PerfCounters) -> Option<u64>,
        family: Family,
        from_events: u64,
    ) -> Option<u64> {
        self.counters().and_then(counter).or(self.has(family).then_some(from_events))
    }
}

#[cfg(test)]
impl WatchedJvm {
    /// Makes a JVM with probes of every family, and no counters.
    pub fn example(pid: u32, main_class: &str) -> Self {
        let stats = JvmStats {
            deadlocks: None,
            time: Time::default(),
            pid: Pid(pid),
            cpu_ns: 0,
            resident_bytes: 0,
            heap: None,
            heap_pools: Vec::new(),
            resources: Default::default(),
            safepoint: None,
            counters: None,
            families: Family::ALL.map(|family| (family, Default::default())).into(),
            threads: Vec::new(),
        };
        Self { stats: Some(stats), ..Self::new(JvmInfo::example(pid, main_class)) }
    }
}
