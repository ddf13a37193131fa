//! The figures of every watched JVM, which `top` shows and `serve` exports. It touches no process.
//!
//! The session's thread writes them. A reader copies what it needs under the lock, and works on the copy.

mod durations;
pub mod metrics;
mod rates;
pub mod top;
mod watcher;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use observer_events::event::coverage::Family;
use observer_events::event::facts::{Counters, JvmInfo, JvmStats, Safepoint, Usage};
use observer_events::event::{Pid, Time};

pub use self::durations::Durations;
use self::rates::Rates;
pub use self::watcher::{Options, Watcher};

#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<Fleet>>);

impl Shared {
    /// The stream waits while this is held.
    pub fn lock(&self) -> MutexGuard<'_, Fleet> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Default)]
pub struct Fleet {
    /// With those that have exited and not yet expired.
    pub jvms: BTreeMap<Pid, Watched>,
    /// Every event before this has been counted. `None` until watching has begun.
    pub counted_until: Option<Time>,
    /// Over all JVMs, gone ones too.
    pub events: u64,
    pub lost: u64,
    /// Running JVMs that could not be attached to.
    pub untraceable: usize,
    /// Set by a reader: the JVM whose readings should list its threads.
    pub opened: Option<Pid>,
    /// Set by a reader: the run should end.
    pub stop: bool,
}

/// What comes from events counts from the time of attaching, and what comes from counters from the JVM's start.
#[derive(Clone)]
pub struct Watched {
    pub info: JvmInfo,
    pub ended: Option<Time>,
    pub reading: Option<JvmStats>,
    pub rates: Rates,
    /// Of the pauses that its counters have shown, which are only each collector's last at each reading.
    pub longest_pause_read_ns: Option<u64>,
    /// By the name of the collector's MXBean. A concurrent collector's cycles are among them.
    pub collections: BTreeMap<String, Durations>,
    /// Each memory pool, as the last collection left it.
    pub pools: BTreeMap<String, Usage>,
    /// Every pause of all Java threads, for a collection or anything else.
    pub safepoints: Durations,
    /// When the one under way began, if a probe said so.
    safepoint_began: Option<Time>,
    /// For `synchronized` locks.
    pub lock_waits: Durations,
    /// As events counted them, for a JVM with no counters.
    tallies: Tallies,
    pub lost: u64,
    /// The oldest first. Empty unless [`Options::describes_events`].
    pub latest: VecDeque<Recent>,
}

#[derive(Clone, Copy, Default)]
struct Tallies {
    classes_loaded: u64,
    classes_unloaded: u64,
    compiles: u64,
    threads_started: u64,
}

/// Its text comes from the JVM, and is not escaped.
#[derive(Clone)]
pub struct Recent {
    pub time: Time,
    pub thread: String,
    /// Such as `lock wait`.
    pub kind: &'static str,
    /// How many more of its kind it stands for.
    pub earlier: u64,
    pub subject: String,
    pub duration_ns: Option<u64>,
}

impl Watched {
    pub fn new(info: JvmInfo) -> Self {
        let (collections, pools, safepoints, lock_waits, tallies, latest) = Default::default();
        Self {
            info,
            ended: None,
            reading: None,
            rates: Rates::default(),
            longest_pause_read_ns: None,
            collections,
            pools,
            safepoints,
            safepoint_began: None,
            lock_waits,
            tallies,
            lost: 0,
            latest,
        }
    }

    pub fn counters(&self) -> Option<&Counters> {
        self.reading.as_ref()?.counters.as_ref()
    }

    /// Whether the family's events are counted. If not, its figures are unknown, and not zero.
    pub fn has(&self, family: Family) -> bool {
        self.reading.iter().flat_map(|reading| &reading.families).any(|(known, _)| *known == family)
    }

    pub fn shed_families(&self) -> impl Iterator<Item = Family> {
        let families = self.reading.iter().flat_map(|reading| &reading.families);
        families.filter(|(_, shedding)| shedding.times > 0).map(|(family, _)| *family)
    }

    pub fn classes_loaded(&self) -> Option<u64> {
        self.total(|counters| counters.classes_loaded, Family::Classes, self.tallies.classes_loaded)
    }

    pub fn classes_unloaded(&self) -> Option<u64> {
        self.total(|counters| counters.classes_unloaded, Family::Classes, self.tallies.classes_unloaded)
    }

    pub fn compiles(&self) -> Option<u64> {
        self.total(|counters| counters.compiles, Family::Compiles, self.tallies.compiles)
    }

    pub fn threads_started(&self) -> Option<u64> {
        self.total(|counters| counters.threads_started, Family::Threads, self.tallies.threads_started)
    }

    pub fn heap(&self) -> Option<Usage> {
        self.reading.as_ref()?.heap
    }

    /// The one under way at its last reading. `None` if that cannot be told.
    pub fn safepoint(&self) -> Option<&Safepoint> {
        self.reading.as_ref()?.safepoint.as_ref()
    }

    /// Its memory does not say whether a safepoint is under way, and no probe has seen one end.
    pub fn may_be_frozen(&self) -> bool {
        self.safepoint().is_none() && self.safepoints.count == 0
    }

    /// The time that its Java threads have spent stopping or stopped.
    pub fn paused_ns(&self) -> Option<u64> {
        let ended_ns =
            self.total(|counters| counters.safepoint_ns, Family::Pauses, self.safepoints.total_ns)?;
        Some(ended_ns.saturating_add(self.safepoint().map_or(0, |safepoint| safepoint.elapsed_ns)))
    }

    fn total(&self, counter: fn(&Counters) -> Option<u64>, family: Family, tally: u64) -> Option<u64> {
        self.counters().and_then(counter).or(self.has(family).then_some(tally))
    }
}

#[cfg(test)]
impl Watched {
    /// With probes of every family, and no counters.
    pub fn example(pid: u32, main_class: &str) -> Self {
        let reading = JvmStats {
            time: Time::default(),
            pid: Pid(pid),
            cpu_ns: 0,
            resident_bytes: 0,
            heap: None,
            safepoint: None,
            counters: None,
            families: Family::ALL.map(|family| (family, Default::default())).into(),
            threads: Vec::new(),
        };
        Self { reading: Some(reading), ..Self::new(JvmInfo::example(pid, main_class)) }
    }
}
