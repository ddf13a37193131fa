//! The weights of sampled allocations, and their thinning.

use bytemuck::Zeroable;
use observer_ebpf::allocation::{AllocationWeights, Filled, SlowAllocation, Weight};
use observer_ebpf::thinning::{RecentBytes, Stratum};

const TLAB: u64 = 1 << 20;

/// Allocates as HotSpot does, and gives the true and the estimated bytes of each kind of object.
fn simulate(kinds: &[(u64, f64)]) -> Vec<(u64, u64)> {
    let (mut random, mut weights) = (fastrand::Rng::with_seed(1), AllocationWeights::zeroed());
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
        let allocation = SlowAllocation {
            size,
            total,
            tlab_size: TLAB,
            tlab_top: 0,
            is_outside_tlab,
            follows_collection: false,
        };
        if let Weight::Sampled(weight) = weights.weigh(allocation, 1) {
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
    let mut weights = AllocationWeights::zeroed();
    let refill = |total, follows_collection| SlowAllocation {
        size: 16,
        total,
        tlab_size: TLAB,
        tlab_top: total,
        is_outside_tlab: false,
        follows_collection,
    };
    assert_eq!(weights.weigh(refill(50 * TLAB, false), 1), Weight::Sampled(TLAB + 8));
    assert_eq!(weights.weigh(refill(50 * TLAB + 400, true), 1), Weight::Sampled(400));
    assert_eq!(weights.filled.start, 0);
    assert_eq!(weights.weigh(refill(51 * TLAB, false), 1), Weight::Sampled(TLAB - 400));
    assert_eq!(weights.filled, Filled { start: 50 * TLAB + 400, bytes: TLAB - 416 });
    assert_eq!(weights.weigh(refill(61 * TLAB, false), 1), Weight::Unsampled(10 * TLAB));
    assert_eq!(weights.weigh(refill(90 * TLAB, true), 2), Weight::Sampled(8));
    assert_eq!(weights.remainder(90 * TLAB + 100, 116, 2), Weight::Unsampled(108));
}

/// Gives the bytes of each kind that the kept samples stand for, and their number in the last ten seconds.
fn thin(kinds: &[u64], seconds: u64) -> (Vec<u64>, u64) {
    const STEP_NS: u64 = 100_000;
    let (mut random, mut stratum, mut recent) =
        (fastrand::Rng::with_seed(2), Stratum::zeroed(), RecentBytes::default());
    let (mut sums, mut late, steps) = (vec![0; kinds.len()], 0, seconds * 10_000);
    for step in 0..steps {
        let (kind, now_ns) = (step as usize % kinds.len(), step * STEP_NS);
        let weight = stratum.draw(kinds[kind], recent.at(now_ns) / 2500, random.u64(..));
        if weight != 0 {
            recent = recent.plus(weight, now_ns);
            sums[kind] += weight;
            late += u64::from(step + 100_000 >= steps);
        }
    }
    (sums, late)
}

#[test]
fn thinning_keeps_the_shares_of_work_that_repeats_in_a_run_of_any_length() {
    let kinds = [TLAB, TLAB, 3 * TLAB, TLAB / 2];
    for seconds in [1, 5, 120] {
        let sums = thin(&kinds, seconds).0;
        let truths = kinds.map(|bytes| bytes * seconds * 2500);
        for (sum, truth) in sums.iter().zip(truths) {
            assert!(sum.abs_diff(truth) < truth / 12, "{seconds} s: {sum} for {truth}");
        }
        let total = truths.iter().sum::<u64>();
        assert!(sums.iter().sum::<u64>().abs_diff(total) < total / 200, "{seconds} s");
    }
}

#[test]
fn a_long_run_settles_at_a_hundred_samples_a_second() {
    assert!((950..1050).contains(&thin(&[TLAB], 120).1));
}

#[test]
fn a_storm_is_forgotten_once_it_is_over() {
    assert_eq!(RecentBytes::default().plus(1 << 40, 0).at(26_000_000_000), 0);
}
