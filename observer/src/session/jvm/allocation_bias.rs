//! Corrects sampled allocations that keep in step with a program's work, by the kernel's spot checks of TLABs.
//!
//! Each sample comes with the object at a random byte of what it stands for. While the two kinds of object are equally
//! common, samples stay as they are. Where they are not, the spot check says what the bytes were for, and the latest
//! sample of that kind of object gives the stack.

use std::rc::Rc;

use observer_ebpf::spot_check::{LARGE_BYTES, NOT_CHECKED, NOT_FOUND};
use rustc_hash::FxHashMap;

use crate::hotspot::pool_of;

/// A kind is taken to be biased at a difference of this many standard deviations. A needless correction adds no bias.
const DEVIATIONS: f64 = 2.0;
/// It takes this many for a sample's bytes to be given to no stack.
const DEVIATIONS_FOR_NO_STACK: f64 = 3.5;
/// Sums are halved after this many checks, since a program's work changes.
const HALF_LIFE_CHECKS: u32 = 2048;
/// All is forgotten once a JVM's pools have had this many kinds of object.
const MAX_KINDS: usize = 1 << 13;

#[derive(Clone)]
pub struct HeapObject {
    pub class: Rc<str>,
    pub size: u64,
}

/// The object at the end of a TLAB, and the one that the spot check found in it.
pub struct CheckedSample {
    pub sampled: HeapObject,
    pub found: HeapObject,
}

/// Arrays of one class are told apart by their sizes, to within a quarter.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Kind {
    Small { class: Rc<str>, size: u64 },
    Large,
}

impl Kind {
    fn of(HeapObject { class, size }: &HeapObject) -> Self {
        let low_bits = size.checked_ilog2().unwrap_or(0).saturating_sub(2);
        match *size {
            LARGE_BYTES.. => Self::Large,
            _ if class.starts_with('[') => {
                Self::Small { class: class.clone(), size: size >> low_bits << low_bits }
            }
            _ => Self::Small { class: class.clone(), size: 0 },
        }
    }
}

/// What a sample's bytes count for instead.
pub enum Correction<S> {
    Like(HeapObject, S),
    /// No sample has had such an object. The class of a large one is not known either.
    Unsampled(Option<HeapObject>),
}

struct KindSums<S> {
    latest: Option<(HeapObject, S)>,
    /// The bytes that samples give the kind, less those that spot checks give it.
    surplus: f64,
    variance: f64,
}

struct Pool<S> {
    kinds: FxHashMap<Kind, KindSums<S>>,
    /// The bytes whose spot checks found no object. They may all be of one kind.
    unknown: f64,
    checks: u32,
    last_found: Option<HeapObject>,
}

/// `S` is a stack. Threads are taken by pool, since each of a pool's may be too brief to tell.
pub struct AllocationBias<S> {
    pools: FxHashMap<String, Pool<S>>,
    kinds: usize,
}

impl<S> Default for AllocationBias<S> {
    fn default() -> Self {
        Self { pools: FxHashMap::default(), kinds: 0 }
    }
}

impl<S: Clone> AllocationBias<S> {
    /// `None` if the sample stands. `stack` is `None` if the sample has lost its own.
    pub fn correct(
        &mut self,
        thread_name: &str,
        checked: CheckedSample,
        weight: u64,
        stack: Option<S>,
    ) -> Option<Correction<S>> {
        if self.kinds >= MAX_KINDS {
            *self = Self::default();
        }
        let new = || Pool { kinds: FxHashMap::default(), unknown: 0.0, checks: 0, last_found: None };
        let pool = self.pools.entry(pool_of(thread_name)).or_insert_with(new);
        let known = pool.kinds.len();
        let correction = pool.correct(checked, weight as f64, stack);
        self.kinds += pool.kinds.len() - known;
        correction
    }
}

impl<S: Clone> Pool<S> {
    fn correct(&mut self, checked: CheckedSample, weight: f64, stack: Option<S>) -> Option<Correction<S>> {
        let CheckedSample { sampled, found } = checked;
        let own = Kind::of(&sampled);
        let latest = &mut self.sums(&own).latest;
        *latest = stack.map(|stack| (sampled, stack)).or(latest.take());
        let found = match found.size {
            // Collections come whatever the TLAB holds, so the last check is as good as one of this.
            NOT_CHECKED => self.last_found.clone()?,
            NOT_FOUND => {
                self.unknown += weight;
                return None;
            }
            _ => {
                self.count(&own, &Kind::of(&found), weight);
                self.last_found.insert(found).clone()
            }
        };
        let other = Kind::of(&found);
        let latest = self.kinds.get(&other).and_then(|sums| sums.latest.as_ref());
        let deviations = if latest.is_some() { DEVIATIONS } else { DEVIATIONS_FOR_NO_STACK };
        if other == own || !(self.is_biased(&own, deviations) || self.is_biased(&other, deviations)) {
            return None;
        }
        Some(match latest.cloned() {
            Some((object, stack)) => Correction::Like(object, stack),
            None => Correction::Unsampled((other != Kind::Large).then_some(found)),
        })
    }

    fn sums(&mut self, kind: &Kind) -> &mut KindSums<S> {
        self.kinds.entry(kind.clone()).or_insert(KindSums { latest: None, surplus: 0.0, variance: 0.0 })
    }

    fn count(&mut self, sampled: &Kind, found: &Kind, weight: f64) {
        if sampled != found {
            for (kind, surplus) in [(sampled, weight), (found, -weight)] {
                let sums = self.sums(kind);
                (sums.surplus, sums.variance) = (sums.surplus + surplus, sums.variance + weight * weight);
            }
        }
        self.checks += 1;
        if self.checks == HALF_LIFE_CHECKS {
            (self.checks, self.unknown) = (0, self.unknown / 2.0);
            for sums in self.kinds.values_mut() {
                (sums.surplus, sums.variance) = (sums.surplus / 2.0, sums.variance / 4.0);
            }
        }
    }

    fn is_biased(&self, kind: &Kind, deviations: f64) -> bool {
        self.kinds.get(kind).is_some_and(|sums| {
            (sums.surplus - self.unknown).max(-sums.surplus) > deviations * sums.variance.sqrt()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: u64 = 5000;

    /// Gives the thousandths of the samples that each stack has, and that have none. Object 3 is never found.
    fn shares(mut draw: impl FnMut(&mut fastrand::Rng) -> [usize; 2]) -> ([u64; 5], u64) {
        let objects = [("A", 24), ("[B", 1024), ("[B", 3072), ("Locked", 16)];
        let (mut bias, mut random) = (AllocationBias::default(), fastrand::Rng::with_seed(1));
        let (mut counts, mut corrected) = ([0; 5], 0);
        for number in 0..SAMPLES {
            let [own, other] = draw(&mut random);
            let [sampled, mut found] =
                [own, other].map(|at| HeapObject { class: objects[at].0.into(), size: objects[at].1 });
            found.size = if other == 3 { NOT_FOUND } else { found.size };
            let correction = bias.correct(
                &format!("Thread-{number}"),
                CheckedSample { sampled, found },
                1 << 20,
                Some(own),
            );
            corrected += u64::from(correction.is_some());
            counts[match correction {
                None => own,
                Some(Correction::Like(_, stack)) => stack,
                Some(Correction::Unsampled(_)) => 4,
            }] += 1;
        }
        (counts.map(|count| count * 1000 / SAMPLES), corrected)
    }

    fn assert_near(seen: [u64; 5], truth: [u64; 5]) {
        assert!(seen.iter().zip(truth).all(|(seen, truth)| seen.abs_diff(truth) < 25), "{seen:?}");
    }

    #[test]
    fn fair_samples_keep_their_shares_even_if_a_kind_is_never_found() {
        let (seen, corrected) = shares(|random| [random.usize(..4), random.usize(..4)]);
        assert_near(seen, [250, 250, 250, 250, 0]);
        assert!(corrected < SAMPLES / 10, "{corrected}");
    }

    #[test]
    fn samples_in_step_with_a_loop_get_the_shares_of_the_spot_checks() {
        let seen =
            shares(|random| [1 + usize::from(random.u8(..10) == 0), 1 + usize::from(random.u8(..4) > 0)]).0;
        assert_near(seen, [0, 250, 750, 0, 0]);
    }

    #[test]
    fn bytes_of_a_kind_that_no_sample_has_are_given_to_no_stack() {
        assert_near(shares(|random| [0, usize::from(random.u8(..10) > 2)]).0, [300, 0, 0, 0, 700]);
    }
}
