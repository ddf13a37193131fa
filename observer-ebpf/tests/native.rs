//! The sampling of native allocations.

use observer_ebpf::native::{LARGE_BLOCK_BYTES, mix, sample_weight};

#[test]
fn a_storm_has_few_samples_whose_weights_add_up_to_its_calls() {
    for (bytes, thinning) in [(24, 0), (3000, 0), (65536, 0), (65536, 3)] {
        let weights = (0..1 << 20).map(|number| sample_weight(bytes, number, thinning, mix(bytes)));
        let sampled = Vec::from_iter(weights.filter(|weight| *weight != 0));
        assert!(sampled.iter().sum::<u64>().abs_diff(1 << 20) < 1 << 14, "{bytes}");
        assert!(sampled.len() < 4000, "{bytes}: {}", sampled.len());
    }
}

#[test]
fn rare_calls_and_large_blocks_are_exact() {
    assert!((0..64).all(|number| sample_weight(8, number, 0, 1) == 1));
    assert_eq!(sample_weight(LARGE_BLOCK_BYTES, u32::MAX, 7, 1), 1);
}

#[test]
fn a_leak_at_every_fourth_call_does_not_beat_with_the_sampling() {
    let leaked = (0..20).flat_map(|second| {
        (0..8000).step_by(4).map(move |number| sample_weight(65536, number, 0, mix(second)))
    });
    let total = leaked.sum::<u64>();
    assert!(total.abs_diff(40_000) < 2000, "{total}");
}
