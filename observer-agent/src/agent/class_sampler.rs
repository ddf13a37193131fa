//! Chooses which of a wide pattern's classes to hook, by sampling stacks. A call that is slow enough to matter is seen.
//!
//! Each wave of classes stops the JVM and makes it recompile much code. So a class must appear in several samples in
//! a row, which a short call's class seldom does, and the time between waves grows.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use super::loaded::{self, ClassName};
use super::session::Session;
use super::stacks::Stacks;
use super::sys;

const FIRST_WAVE_NS: u64 = 1_000_000_000;
/// The time between waves grows fourfold with each wave, because a busy JVM compiles for a second or two after each.
const MIN_WAVE_INTERVAL_NS: u64 = 4_000_000_000;
const MAX_WAVE_INTERVAL_NS: u64 = 60_000_000_000;
const SAMPLE_INTERVAL_MS: u32 = 5;

struct SamplingRate {
    samples_in_a_row: u32,
    min_sleep_ns: u64,
    /// The sleep after a run of samples, as a multiple of what those samples cost.
    sleep_per_cost: u64,
}

const FIRST_RATE: SamplingRate =
    SamplingRate { samples_in_a_row: 2, min_sleep_ns: 5_000_000, sleep_per_cost: 15 };
const EARLY_RATE: SamplingRate =
    SamplingRate { samples_in_a_row: 2, min_sleep_ns: 20_000_000, sleep_per_cost: 50 };
/// After this time the JVM should be left to settle, so a class needs a slow call of its own.
const EARLY_NS: u64 = 5_000_000_000;
const LATER_RATE: SamplingRate =
    SamplingRate { samples_in_a_row: 4, min_sleep_ns: 15_000_000, sleep_per_cost: 100 };

pub struct ClassSampler {
    began_ns: u64,
    pub next_sample_ns: u64,
    next_wave_ns: u64,
    wave_interval_ns: u64,
    pub has_had_wave: bool,
    /// How often each class has been sampled since the last wave.
    seen: BTreeMap<ClassName, u32>,
    /// The classes that are already hooked, queued or ruled out.
    decided: BTreeSet<ClassName>,
}

impl ClassSampler {
    pub fn new(decided: BTreeSet<ClassName>) -> Self {
        let now_ns = sys::monotonic_ns();
        Self {
            began_ns: now_ns,
            next_sample_ns: now_ns,
            next_wave_ns: now_ns + FIRST_WAVE_NS,
            wave_interval_ns: MIN_WAVE_INTERVAL_NS,
            has_had_wave: false,
            seen: BTreeMap::new(),
            decided,
        }
    }

    pub fn sample(&mut self, session: &Session, stacks: &mut Stacks) {
        let rate = match sys::monotonic_ns() - self.began_ns {
            ..FIRST_WAVE_NS => FIRST_RATE,
            FIRST_WAVE_NS..EARLY_NS => EARLY_RATE,
            _ => LATER_RATE,
        };
        let (mut lasting, mut cost_ns) = self.sample_undecided(session, stacks);
        for _ in 1..rate.samples_in_a_row {
            if lasting.iter().all(|class| self.seen.contains_key(class)) {
                break;
            }
            sys::sleep_ms(SAMPLE_INTERVAL_MS);
            let (classes, more_ns) = self.sample_undecided(session, stacks);
            lasting.retain(|class| classes.contains(class));
            cost_ns += more_ns;
        }
        for class in lasting {
            *self.seen.entry(class).or_default() += 1;
        }
        self.next_sample_ns = sys::monotonic_ns() + rate.min_sleep_ns.max(cost_ns * rate.sleep_per_cost);
    }

    /// Takes one sample. Returns the undecided classes in it, and what the sample cost the JVM.
    fn sample_undecided(&mut self, session: &Session, stacks: &mut Stacks) -> (BTreeSet<ClassName>, u64) {
        let cost_clock = if stacks.needs_safepoint() { sys::monotonic_ns } else { sys::thread_cpu_ns };
        let (before_ns, mut classes) = (cost_clock(), BTreeSet::new());
        stacks.sample(|class, _| {
            if !self.decided.contains(class) && !classes.contains(class) {
                let is_selected =
                    session.selection.reaches(class) || session.class_is(class, |state| state.has_aliases);
                let is_wanted = is_selected && !loaded::is_jfr_event(class);
                if is_wanted { &mut classes } else { &mut self.decided }.insert(ClassName::from(class));
            }
        });
        (classes, cost_clock() - before_ns)
    }

    /// Returns the classes to hook, most sampled first, if a wave is due or the classes can `join` a pending batch.
    pub fn take_wave(&mut self, join: bool) -> Vec<ClassName> {
        let now_ns = sys::monotonic_ns();
        let is_due = now_ns >= self.next_wave_ns;
        if !(is_due || join && self.has_had_wave) {
            return Vec::new();
        }
        self.has_had_wave = true;
        let mut wave = Vec::from_iter(core::mem::take(&mut self.seen));
        if is_due && !wave.is_empty() {
            self.next_wave_ns = now_ns + self.wave_interval_ns;
            self.wave_interval_ns = (4 * self.wave_interval_ns).min(MAX_WAVE_INTERVAL_NS);
        }
        wave.sort_unstable_by_key(|(_, count)| core::cmp::Reverse(*count));
        self.decided.extend(wave.iter().map(|(name, _)| name.clone()));
        wave.into_iter().map(|(name, _)| name).collect()
    }
}
