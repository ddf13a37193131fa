//! Takes probes that fire too often out of a watched JVM for a while. Dropping their events would not spare it the trap.

use std::time::{Duration, Instant};

use super::hooks::Hook;
use super::probes::Probe;
use crate::capture::Bundle;
use crate::event::Pid;
use crate::event::facts::{Family, Shedding};
use crate::notice;

/// At about 2 µs each, 1% of one thread.
const EVENTS_PER_SECOND: f64 = 5_000.0;
const BURST_EVENTS: f64 = 50_000.0;

pub fn family_of(probe: &Probe) -> Family {
    match (probe.hook, probe.group.as_deref()) {
        (Some(Hook::Collection(_)), _) | (_, Some("gc" | "heap" | "safepoint")) => Family::Pauses,
        (_, Some("monitor")) => Family::Locks,
        (_, Some("class")) => Family::Classes,
        (_, Some("jit")) => Family::Compiles,
        _ => Family::Threads,
    }
}

/// One family of probes in one JVM, and the events that it may still fire.
struct Ration {
    family: Family,
    bundle: Bundle,
    allowance: f64,
    shedding: Shedding,
}

pub struct Shedder {
    rations: Vec<Ration>,
    refilled: Instant,
}

impl Shedder {
    pub fn new(bundles: Vec<(Family, Bundle)>) -> Self {
        let ration = |(family, bundle)| Ration {
            family,
            bundle,
            allowance: BURST_EVENTS,
            shedding: Shedding::default(),
        };
        Self { rations: bundles.into_iter().map(ration).collect(), refilled: Instant::now() }
    }

    /// Counts a firing. False if its family is shed: the other half of a pair may then be missing.
    pub fn spend(&mut self, probe: &Probe, pid: Pid) -> bool {
        let family = family_of(probe);
        let Some(ration) = self.rations.iter_mut().find(|ration| ration.family == family) else {
            return true;
        };
        if ration.shedding.now {
            return false;
        }
        ration.allowance -= 1.0;
        if ration.allowance < 1.0 {
            ration.bundle.take_out();
            ration.shedding.now = true;
            ration.shedding.times += 1;
            if ration.shedding.times == 1 {
                notice::warn(format_args!(
                    "the probes for {} fire over {EVENTS_PER_SECOND} times a second in pid {pid}, so they are shed for {} s at a time, and its figures for them are too low",
                    family.name(),
                    BURST_EVENTS / EVENTS_PER_SECOND
                ));
            }
        }
        true
    }

    /// Returns the families that have been put back.
    pub fn refill(&mut self) -> Vec<Family> {
        let elapsed: Duration = std::mem::replace(&mut self.refilled, Instant::now()).elapsed();
        let mut restored = Vec::new();
        for Ration { family, bundle, allowance, shedding } in &mut self.rations {
            *allowance = (*allowance + elapsed.as_secs_f64() * EVENTS_PER_SECOND).min(BURST_EVENTS);
            if shedding.now {
                shedding.total_ns += elapsed.as_nanos() as u64;
                // One that cannot be put back stays shed, and says so in every reading.
                if *allowance >= BURST_EVENTS && bundle.is_out() && bundle.put_in().is_ok() {
                    shedding.now = false;
                    restored.push(*family);
                }
            }
        }
        restored
    }

    pub fn families(&self) -> Vec<(Family, Shedding)> {
        self.rations.iter().map(|ration| (ration.family, ration.shedding)).collect()
    }
}
