//! Chooses which of a wide pattern's classes to hook, by sampling stacks. A call that is slow enough to matter is seen.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::c;
use super::loaded::{self, Name};
use super::session::Session;
use super::stacks::Stacks;

const FIRST_WAVE_NS: u64 = 700_000_000;
/// Each wave stops the JVM and has it compile again, so they come ever more seldom.
const WAVES_APART_NS: (u64, u64) = (1_000_000_000, 30_000_000_000);
/// The least time between samples, and the most time as a multiple of what one costs: at first, and later.
const FIRST_PACE: (u64, u64) = (10_000_000, 20);
const LATER_PACE: (u64, u64) = (50_000_000, 100);

pub struct Discovery {
    began_ns: u64,
    pub next_sample_ns: u64,
    next_wave_ns: u64,
    pub has_had_wave: bool,
    /// How many frames of each have been seen since the last wave.
    seen: BTreeMap<Name, u32>,
    /// Those that need no more thought.
    settled: BTreeSet<Name>,
}

impl Discovery {
    pub fn new(settled: BTreeSet<Name>) -> Self {
        let began_ns = c::monotonic_ns();
        Self {
            began_ns,
            next_sample_ns: began_ns,
            next_wave_ns: began_ns + FIRST_WAVE_NS,
            has_had_wave: false,
            seen: BTreeMap::new(),
            settled,
        }
    }

    pub fn sample(&mut self, session: &Session, stacks: &mut Stacks) {
        let cost_clock = if stacks.stops_the_jvm() { c::monotonic_ns } else { c::thread_cpu_ns };
        let before_ns = cost_clock();
        stacks.sample(|class| {
            if let Some(count) = self.seen.get_mut(class) {
                *count += 1;
            } else if !self.settled.contains(class) {
                if session.selection.reaches(class) && !loaded::is_jfr_event(class) {
                    self.seen.insert(class.into(), 1);
                } else {
                    self.settled.insert(class.into());
                }
            }
        });
        let (least_ns, multiple) = if self.has_had_wave { LATER_PACE } else { FIRST_PACE };
        self.next_sample_ns = c::monotonic_ns() + least_ns.max((cost_clock() - before_ns) * multiple);
    }

    /// The classes to hook, if it is time for more. Those that were seen most come first.
    pub fn take_wave(&mut self) -> Vec<Name> {
        let now_ns = c::monotonic_ns();
        if now_ns < self.next_wave_ns {
            return Vec::new();
        }
        self.has_had_wave = true;
        let mut wave = Vec::from_iter(core::mem::take(&mut self.seen));
        if !wave.is_empty() {
            self.next_wave_ns =
                now_ns + ((now_ns - self.began_ns) / 2).max(WAVES_APART_NS.0).min(WAVES_APART_NS.1);
        }
        wave.sort_unstable_by_key(|(_, count)| core::cmp::Reverse(*count));
        self.settled.extend(wave.iter().map(|(name, _)| name.clone()));
        wave.into_iter().map(|(name, _)| name).collect()
    }
}
