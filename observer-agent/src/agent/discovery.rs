//! Chooses which of a wide pattern's classes to hook, by sampling stacks. A call that is slow enough to matter is seen.
//!
//! Each wave of classes stops the JVM and has it compile much again. So a class must be seen in several samples in a
//! row, which a brief call's seldom is, and waves come ever more seldom.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::c;
use super::loaded::{self, Name};
use super::session::Session;
use super::stacks::Stacks;

const FIRST_WAVE_NS: u64 = 1_000_000_000;
/// It grows fourfold with each wave, since a busy JVM compiles for a second or two after each.
const WAVES_APART_NS: (u64, u64) = (4_000_000_000, 60_000_000_000);
const IN_A_ROW_APART_MS: u32 = 5;

struct Pace {
    samples_in_a_row: u32,
    least_rest_ns: u64,
    /// The rest, as a multiple of what the samples before it cost.
    rest_for_cost: u64,
}

const FIRST_PACE: Pace = Pace { samples_in_a_row: 2, least_rest_ns: 5_000_000, rest_for_cost: 15 };
const EARLY_PACE: Pace = Pace { samples_in_a_row: 2, least_rest_ns: 20_000_000, rest_for_cost: 50 };
/// After this, the JVM is to settle, and a class needs a slow call of its own.
const EARLY_NS: u64 = 5_000_000_000;
const LATER_PACE: Pace = Pace { samples_in_a_row: 4, least_rest_ns: 15_000_000, rest_for_cost: 100 };

pub struct Discovery {
    began_ns: u64,
    pub next_sample_ns: u64,
    next_wave_ns: u64,
    waves_apart_ns: u64,
    pub has_had_wave: bool,
    /// How often each has been seen since the last wave.
    seen: BTreeMap<Name, u32>,
    /// Those that need no more thought.
    settled: BTreeSet<Name>,
}

impl Discovery {
    pub fn new(settled: BTreeSet<Name>) -> Self {
        let now_ns = c::monotonic_ns();
        Self {
            began_ns: now_ns,
            next_sample_ns: now_ns,
            next_wave_ns: now_ns + FIRST_WAVE_NS,
            waves_apart_ns: WAVES_APART_NS.0,
            has_had_wave: false,
            seen: BTreeMap::new(),
            settled,
        }
    }

    pub fn sample(&mut self, session: &Session, stacks: &mut Stacks) {
        let pace = match c::monotonic_ns() - self.began_ns {
            ..FIRST_WAVE_NS => FIRST_PACE,
            FIRST_WAVE_NS..EARLY_NS => EARLY_PACE,
            _ => LATER_PACE,
        };
        let (mut lasting, mut cost_ns) = self.unsettled_on_stacks(session, stacks);
        for _ in 1..pace.samples_in_a_row {
            if lasting.iter().all(|class| self.seen.contains_key(class)) {
                break;
            }
            c::sleep_ms(IN_A_ROW_APART_MS);
            let (classes, more_ns) = self.unsettled_on_stacks(session, stacks);
            lasting.retain(|class| classes.contains(class));
            cost_ns += more_ns;
        }
        for class in lasting {
            *self.seen.entry(class).or_default() += 1;
        }
        self.next_sample_ns = c::monotonic_ns() + pace.least_rest_ns.max(cost_ns * pace.rest_for_cost);
    }

    /// Also gives what the sample cost the JVM.
    fn unsettled_on_stacks(&mut self, session: &Session, stacks: &mut Stacks) -> (BTreeSet<Name>, u64) {
        let cost_clock = if stacks.stops_the_jvm() { c::monotonic_ns } else { c::thread_cpu_ns };
        let (before_ns, mut classes) = (cost_clock(), BTreeSet::new());
        stacks.sample(|class, _| {
            if !self.settled.contains(class) && !classes.contains(class) {
                let is_wanted = session.selection.reaches(class) && !loaded::is_jfr_event(class);
                if is_wanted { &mut classes } else { &mut self.settled }.insert(Name::from(class));
            }
        });
        (classes, cost_clock() - before_ns)
    }

    /// The classes to hook, if it is time for more or they can `join` a batch. Those that were seen most come first.
    pub fn take_wave(&mut self, join: bool) -> Vec<Name> {
        let now_ns = c::monotonic_ns();
        let is_due = now_ns >= self.next_wave_ns;
        if !(is_due || join && self.has_had_wave) {
            return Vec::new();
        }
        self.has_had_wave = true;
        let mut wave = Vec::from_iter(core::mem::take(&mut self.seen));
        if is_due && !wave.is_empty() {
            self.next_wave_ns = now_ns + self.waves_apart_ns;
            self.waves_apart_ns = (4 * self.waves_apart_ns).min(WAVES_APART_NS.1);
        }
        wave.sort_unstable_by_key(|(_, count)| core::cmp::Reverse(*count));
        self.settled.extend(wave.iter().map(|(name, _)| name.clone()));
        wave.into_iter().map(|(name, _)| name).collect()
    }
}
