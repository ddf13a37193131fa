//! Says how many bytes a sampled allocation stands for, from the thread's own count of all that it has allocated.
//!
//! HotSpot reports only the objects that do not fit in a thread's TLAB. The first of those is a fair sample of the bytes
//! in it, since an object's chance to cross the TLAB's end grows with its size. The one that gets the next TLAB is not:
//! a large object is put outside, and small ones then fill what is left.

/// An object that did not fit in its thread's TLAB.
#[derive(Clone, Copy)]
pub struct SlowAllocation {
    pub size: u64,
    /// All that the thread has allocated, with this object.
    pub total: u64,
    /// The usual size of the thread's TLABs, or 0 if it has none.
    pub tlab_size: u64,
    pub is_outside_tlab: bool,
    /// A collection has taken the thread's last TLAB, perhaps almost unused.
    pub follows_collection: bool,
}

/// An object is a sample of its own TLAB. More than this many TLABs' worth has gone by unseen.
const MOST_TLABS: u64 = 4;

#[derive(Debug, PartialEq, Eq)]
pub enum Weight {
    Sampled(u64),
    /// Nothing says what these bytes were for. Events were lost, or JDK 8's C1 code has refilled TLABs by itself.
    Unsampled(u64),
}

#[derive(Default)]
pub struct AllocationWeights {
    /// The part of the thread's total that samples stand for, and the stretch without gaps in which that holds.
    counted: Option<(u64, u64)>,
    /// An object has already been the sample for the current TLAB.
    is_tlab_sampled: bool,
    tlab_size: u64,
    /// Half of a sample lies past its TLAB's end, on average. That part goes to the next TLAB's sample, since large
    /// objects would otherwise be both likelier samples and heavier ones.
    carried: u64,
}

impl AllocationWeights {
    /// `stretch` changes with each gap of the overhead budget, for which there is an estimate.
    pub fn weigh(&mut self, allocation: SlowAllocation, stretch: u64) -> Weight {
        let SlowAllocation { size, total, tlab_size, is_outside_tlab, follows_collection } = allocation;
        let before = total.saturating_sub(size);
        let counted = self.counted_in(stretch).unwrap_or_else(|| {
            (self.is_tlab_sampled, self.carried) = (false, 0);
            before.saturating_sub(if follows_collection { 0 } else { tlab_size })
        });
        // An object that fits in no TLAB is always seen, and says nothing of the others.
        let is_sample = size < tlab_size && !(is_outside_tlab && self.is_tlab_sampled);
        let is_first_sample = is_sample && !self.is_tlab_sampled;
        self.is_tlab_sampled = is_outside_tlab && (is_sample || self.is_tlab_sampled);
        let weight = size.saturating_add(if is_sample { before.saturating_sub(counted) } else { 0 });
        self.counted = Some((counted.saturating_add(weight), stretch));
        // A collection may have changed the size of TLABs.
        let limit =
            tlab_size.max(std::mem::replace(&mut self.tlab_size, tlab_size)).saturating_mul(MOST_TLABS);
        if weight - size > limit {
            return Weight::Unsampled(weight);
        }
        if !is_first_sample {
            return Weight::Sampled(weight);
        }
        Weight::Sampled((weight - size / 2).saturating_add(std::mem::replace(&mut self.carried, size / 2)))
    }

    /// What an exiting thread has allocated since its last sample. Many threads never fill their first TLAB.
    pub fn remainder(&mut self, total: u64, tlab_used: u64, stretch: u64) -> Weight {
        let remainder = self
            .counted_in(stretch)
            .map_or(tlab_used, |counted| total.saturating_sub(counted).saturating_add(self.carried));
        (self.counted, self.carried) = (Some((total, stretch)), 0);
        Weight::Unsampled(remainder)
    }

    fn counted_in(&self, stretch: u64) -> Option<u64> {
        self.counted.filter(|(_, known)| *known == stretch).map(|(counted, _)| counted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TLAB: u64 = 1 << 20;

    /// Allocates as HotSpot does, and gives the true and the estimated bytes of each kind of object.
    fn simulate(kinds: &[(u64, f64)]) -> Vec<(u64, u64)> {
        let (mut random, mut weights) = (fastrand::Rng::with_seed(1), AllocationWeights::default());
        let (mut sums, mut total, mut free, mut waste_limit) = (vec![(0, 0); kinds.len()], 0, 0, TLAB / 64);
        while total < 4000 * TLAB {
            let kind = kinds.iter().position(|(_, chance)| random.f64() < *chance).unwrap();
            let size = kinds[kind].0;
            (total, sums[kind].0) = (total + size, sums[kind].0 + size);
            if size <= free {
                free -= size;
                continue;
            }
            let is_outside_tlab = free > waste_limit || size >= TLAB;
            (free, waste_limit) = if is_outside_tlab { (free, waste_limit + 32) } else { (TLAB, TLAB / 64) };
            let allocation =
                SlowAllocation { size, total, tlab_size: TLAB, is_outside_tlab, follows_collection: false };
            if let Weight::Sampled(weight) = weights.weigh(allocation, 0) {
                sums[kind].1 += weight;
            }
        }
        sums
    }

    #[test]
    fn objects_of_every_size_get_their_share_when_they_are_mixed() {
        for large in [16 << 10, 64 << 10, 200 << 10, 500 << 10, 4 << 20] {
            for (truth, estimate) in simulate(&[(large, 1024.0 / large as f64), (1024, 1.0)]) {
                assert!(truth.abs_diff(estimate) < truth / 20, "{large}: {estimate} for {truth}");
            }
        }
    }

    #[test]
    fn what_came_before_a_gap_or_an_attach_is_not_counted() {
        let mut weights = AllocationWeights::default();
        let refill = |total, follows_collection| SlowAllocation {
            size: 16,
            total,
            tlab_size: TLAB,
            is_outside_tlab: false,
            follows_collection,
        };
        assert_eq!(weights.weigh(refill(50 * TLAB, false), 0), Weight::Sampled(TLAB + 8));
        assert_eq!(weights.weigh(refill(50 * TLAB + 400, true), 0), Weight::Sampled(400));
        assert_eq!(weights.weigh(refill(60 * TLAB + 400, false), 0), Weight::Unsampled(10 * TLAB));
        assert_eq!(weights.weigh(refill(90 * TLAB, true), 1), Weight::Sampled(8));
        assert_eq!(weights.remainder(90 * TLAB + 100, 116, 1), Weight::Unsampled(108));
    }
}
