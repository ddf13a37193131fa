//! Corrects sampled allocations that keep in step with a program's work, by the kernel's spot checks of TLABs.
//!
//! Each sample comes with the object at a random byte of what it stands for. While the two kinds of object are equally
//! common, samples stay as they are. Where they are not, the spot check says what the bytes were for, and the thread's latest
//! sample of that kind of object gives the stack. A loop may make one kind in several places, so kinds are also told
//! apart by the objects before them, as far back as a sample has matched.

use std::collections::VecDeque;
use std::rc::Rc;

use observer_ebpf::spot_check::{EXACT, NOT_CHECKED, NOT_FOUND, size_class};
use observer_events::event::{Thread, pool_of};
use rustc_hash::FxHashMap;

/// A kind is taken to be biased at a difference of this many standard deviations. A needless correction adds noise, and no bias.
const DEVIATIONS: f64 = 3.0;
/// It takes this many where the thread has had no sample of one of the two kinds.
const DEVIATIONS_FOR_NEW_KINDS: f64 = 3.5;
/// And this many for a kind with its context, of which there are so many that some always differ by chance.
const DEVIATIONS_IN_CONTEXT: f64 = 4.0;
const RECENT_CHECKS: usize = 256;
/// Sums are halved after this many checks, since a program's work changes.
const HALF_LIFE_CHECKS: u32 = 2048;
/// The sums start again at this many kinds of object in all of a JVM's pools, and the stacks at this many in all its threads.
const MAX_KINDS: usize = 1 << 13;

#[derive(Clone)]
pub struct HeapObject {
    pub class: Rc<str>,
    pub size: u64,
    /// The [tags](observer_ebpf::spot_check::SpotCheck::tags) of the objects before it, the nearest in the lowest byte.
    pub context: u32,
}

/// The object at the end of a TLAB, and the one that the spot check found in it.
pub struct CheckedSample {
    pub sampled: HeapObject,
    pub found: HeapObject,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Kind {
    class: Rc<str>,
    size: u64,
    context: u32,
}

impl HeapObject {
    /// The first has no context, and each of the others has one more object of it.
    fn kinds(&self) -> Vec<Kind> {
        let size = if self.class.starts_with('[') { size_class(self.size) } else { 0 };
        let known = (u32::BITS - self.context.leading_zeros()).div_ceil(8);
        let contexts = (0..=known).map(|objects| self.context & !u32::MAX.unbounded_shl(8 * objects));
        contexts.map(|context| Kind { class: self.class.clone(), size, context }).collect()
    }
}

/// What a sample's bytes count for instead.
pub enum Correction<S> {
    Like(HeapObject, S),
    /// No sample has had such an object.
    Unsampled(HeapObject),
}

#[derive(Default)]
struct KindSums {
    /// The bytes that samples give the kind, less those that spot checks give it.
    surplus: f64,
    variance: f64,
}

#[derive(Default)]
struct Pool {
    kinds: FxHashMap<Kind, KindSums>,
    /// The bytes whose spot checks found no object. They may all be of one kind.
    unknown: f64,
    checks: u32,
    /// What the latest checks have found, and on which threads.
    recent: VecDeque<(i64, HeapObject)>,
    /// The number of samples with no check of their own.
    unchecked: usize,
}

/// `S` is a stack.
pub struct AllocationBias<S> {
    /// Sums are by pool, since each of a pool's threads may be too brief to tell.
    pools: FxHashMap<String, Pool>,
    kinds: usize,
    /// A thread is given only stacks of its own, since a pool's threads may do different work. A number is a [`Thread::key`].
    latest: FxHashMap<(i64, Kind), Rc<(HeapObject, S)>>,
}

impl<S> Default for AllocationBias<S> {
    fn default() -> Self {
        Self { pools: FxHashMap::default(), kinds: 0, latest: FxHashMap::default() }
    }
}

impl<S: Clone> AllocationBias<S> {
    /// `None` if the sample stands. `stack` is `None` if the sample has lost its own.
    pub fn correct(
        &mut self,
        thread: &Thread,
        checked: CheckedSample,
        weight: u64,
        stack: Option<S>,
    ) -> Option<Correction<S>> {
        let CheckedSample { sampled, found } = checked;
        if found.size == EXACT {
            return None;
        }
        if self.kinds >= MAX_KINDS {
            (self.pools, self.kinds) = Default::default();
        }
        if self.latest.len() >= MAX_KINDS {
            self.latest.clear();
        }
        let (key, own) = (thread.key(), sampled.kinds());
        let is_own_known = stack.is_none_or(|stack| {
            let sample = Rc::new((sampled, stack));
            own.iter().filter_map(|kind| self.latest.insert((key, kind.clone()), sample.clone())).count() > 0
        });
        let pool = self.pools.entry(pool_of(thread.name())).or_default();
        let known = pool.kinds.len();
        let found = pool.count(key, &own, found, weight as f64);
        self.kinds += pool.kinds.len() - known;

        let found = found?;
        let other = found.kinds();
        let like = Vec::from_iter(other.iter().map_while(|kind| self.latest.get(&(key, kind.clone()))));
        // The test is the same in both directions, so that needless corrections cancel out.
        let is_biased = |(depth, (own, other)): (usize, (&Kind, &Kind))| {
            let deviations = match depth {
                0 if is_own_known && !like.is_empty() => DEVIATIONS,
                0 => DEVIATIONS_FOR_NEW_KINDS,
                _ => DEVIATIONS_IN_CONTEXT,
            };
            pool.is_biased(own, deviations) || pool.is_biased(other, deviations)
        };
        let pairs = || own.iter().zip(&other);
        if pairs().all(|(own, other)| own == other) || !pairs().enumerate().any(is_biased) {
            return None;
        }
        // Where samples keep missing an object after this neighbour, it is likely to come from another place.
        let is_elsewhere =
            like.len() == 1 && other.get(1).is_some_and(|kind| pool.is_biased(kind, DEVIATIONS_IN_CONTEXT));
        Some(match like.last().filter(|_| !is_elsewhere) {
            Some(sample) => Correction::Like(sample.0.clone(), sample.1.clone()),
            None => Correction::Unsampled(found),
        })
    }
}

impl Pool {
    /// Gives the object that stands for the sample's bytes, if there is one.
    fn count(&mut self, thread: i64, own: &[Kind], found: HeapObject, weight: f64) -> Option<HeapObject> {
        // A check is left out whatever its TLAB holds, so the thread's recent ones take turns to stand in.
        if found.size == NOT_CHECKED {
            let own = || self.recent.iter().filter(|(owner, _)| *owner == thread);
            self.unchecked += 1;
            return own().nth(self.unchecked.checked_rem(own().count())?).map(|(_, found)| found.clone());
        }
        let found = Some(found).filter(|found| found.size != NOT_FOUND);
        let mut add = |kind: Kind, surplus: f64| {
            let sums = self.kinds.entry(kind).or_default();
            (sums.surplus, sums.variance) = (sums.surplus + surplus, sums.variance + weight * weight);
        };
        if let Some(found) = &found {
            for (own, other) in own.iter().zip(found.kinds()).filter(|(own, other)| *own != other) {
                add(own.clone(), weight);
                add(other, -weight);
            }
        } else {
            own.iter().for_each(|kind| add(kind.clone(), weight));
            self.unknown += weight;
        }
        self.checks += 1;
        if self.checks == HALF_LIFE_CHECKS {
            (self.checks, self.unknown) = (0, self.unknown / 2.0);
            for sums in self.kinds.values_mut() {
                (sums.surplus, sums.variance) = (sums.surplus / 2.0, sums.variance / 4.0);
            }
        }
        self.recent.truncate(RECENT_CHECKS - 1);
        if let Some(found) = &found {
            self.recent.push_front((thread, found.clone()));
        }
        found
    }

    /// Where many checks have failed, corrections would go only one way, so none is made.
    fn is_biased(&self, kind: &Kind, deviations: f64) -> bool {
        self.kinds
            .get(kind)
            .is_some_and(|sums| sums.surplus.abs() - 2.0 * self.unknown > deviations * sums.variance.sqrt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: u64 = 5000;

    /// Gives the thousandths of the samples that each stack has, and that have none. Object 3 is never found.
    fn shares(mut draw: impl FnMut(&mut fastrand::Rng) -> [usize; 2]) -> ([u64; 6], u64) {
        let objects = [("A", 24, 1), ("[B", 1024, 1), ("[B", 3072, 1), ("Locked", 16, 1), ("A", 24, 2)];
        let (mut bias, mut random) = (AllocationBias::default(), fastrand::Rng::with_seed(1));
        let (mut counts, mut corrected) = ([0; 6], 0);
        let thread = Thread::exited(observer_events::event::Pid(1));
        for _ in 0..SAMPLES {
            let [own, other] = draw(&mut random);
            let [sampled, mut found] = [own, other].map(|at| HeapObject {
                class: objects[at].0.into(),
                size: objects[at].1,
                context: objects[at].2,
            });
            found.size = if other == 3 { NOT_FOUND } else { found.size };
            let correction = bias.correct(&thread, CheckedSample { sampled, found }, 1 << 20, Some(own));
            corrected += u64::from(correction.is_some());
            counts[match correction {
                None => own,
                Some(Correction::Like(_, stack)) => stack,
                Some(Correction::Unsampled(_)) => 5,
            }] += 1;
        }
        (counts.map(|count| count * 1000 / SAMPLES), corrected)
    }

    fn assert_near(seen: [u64; 6], truth: [u64; 6]) {
        assert!(seen.iter().zip(truth).all(|(seen, truth)| seen.abs_diff(truth) < 25), "{seen:?}");
    }

    #[test]
    fn fair_samples_keep_their_shares_even_if_a_kind_is_never_found() {
        let (seen, corrected) = shares(|random| [random.usize(..4), random.usize(..4)]);
        assert_near(seen, [250, 250, 250, 250, 0, 0]);
        assert_eq!(corrected, 0);
    }

    #[test]
    fn samples_in_step_with_a_loop_get_the_shares_of_the_spot_checks() {
        let seen =
            shares(|random| [1 + usize::from(random.u8(..10) == 0), 1 + usize::from(random.u8(..4) > 0)]).0;
        assert_near(seen, [0, 250, 750, 0, 0, 0]);
    }

    #[test]
    fn bytes_of_a_kind_that_no_sample_has_are_given_to_no_stack() {
        assert_near(shares(|random| [0, usize::from(random.u8(..10) > 2)]).0, [300, 0, 0, 0, 0, 700]);
    }

    #[test]
    fn places_that_make_the_same_object_are_told_apart_by_the_one_before_it() {
        let either = |random: &mut fastrand::Rng, one_in| 4 * usize::from(random.u8(..one_in) == 0);
        assert_near(shares(|random| [either(random, 20), either(random, 2)]).0, [500, 0, 0, 0, 500, 0]);
        assert_near(shares(|random| [0, either(random, 2)]).0, [500, 0, 0, 0, 0, 500]);
    }
}
