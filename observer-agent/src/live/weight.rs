//! The bytes that a sample stands for. Nothing here changes the expected sum of the weights of any set of objects.

/// An object is sampled with probability `1 - exp(-size / interval)`, and stands for its size divided by that.
pub fn of_sample(size: u64, interval: u32) -> u64 {
    let (size, interval) = (size.max(1) as f64, f64::from(interval.max(1)));
    (size / hit_probability(size / interval) + 0.5) as u64
}

/// Computes `1 - exp(-x)`. The agent cannot count on libm.
fn hit_probability(x: f64) -> f64 {
    const DOUBLINGS: u32 = 16;
    const CERTAIN: f64 = 40.0;
    let small = x.min(CERTAIN) / f64::from(1 << DOUBLINGS);
    let once = small * (1.0 - small / 2.0 * (1.0 - small / 3.0));
    (0..DOUBLINGS).fold(once, |hit, _| hit * (2.0 - hit))
}

/// Threshold sampling: a sample below the threshold is kept with probability `weight / threshold`, and then has
/// the threshold as its weight.
pub struct Thinning {
    threshold: u64,
    random: u64,
}

impl Thinning {
    /// `samples` gives each weight and cost. Returns `None` if the costs are within `limit`. Otherwise the samples
    /// that are kept are expected to cost at most three quarters of it.
    pub fn to_fit(
        samples: impl Iterator<Item = (u64, usize)> + Clone,
        limit: usize,
        seed: u64,
    ) -> Option<Self> {
        let kept_cost = |threshold: u64| {
            let kept =
                |(weight, cost): (u64, usize)| cost as f64 * (weight as f64 / threshold as f64).min(1.0);
            samples.clone().map(kept).sum::<f64>()
        };
        if samples.clone().map(|(_, cost)| cost).sum::<usize>() <= limit {
            return None;
        }
        let mut threshold = samples.clone().map(|(weight, _)| weight).min()?.max(2);
        while threshold < u64::MAX && kept_cost(threshold) > limit as f64 * 0.75 {
            threshold = threshold.saturating_add(threshold / 2);
        }
        Some(Self { threshold, random: seed })
    }

    /// Returns the sample's new weight, which is 0 if it is dropped.
    pub fn apply(&mut self, weight: u64) -> u64 {
        // This is Knuth's linear congruential generator, whose high bits are the good ones.
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let drawn = (u128::from(self.random) * u128::from(self.threshold)) >> u64::BITS;
        if drawn < weight.into() { weight.max(self.threshold) } else { 0 }
    }
}

#[cfg(test)]
#[allow(clippy::indexing_slicing)]
mod tests {
    extern crate std;

    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn a_weight_is_the_size_over_the_chance_of_a_sample() {
        for interval in [16 << 10, 512 << 10, 1 << 30] {
            for size in [16, 1000, 100_000, 1 << 20, 1 << 34] {
                let exact = size as f64 / -(-(size as f64) / f64::from(interval)).exp_m1();
                assert!((of_sample(size, interval) as f64 - exact).abs() < 1.0, "{size} in {interval}");
            }
        }
    }

    #[test]
    fn thinning_again_and_again_keeps_the_sum_of_light_and_of_heavy_samples() {
        const LIMIT: usize = 16_000;
        let (weights, mut kept) = ([20_000, 300_000, 1 << 40], Vec::new());
        for round in 0..100 {
            kept.extend(
                (0..4000).map(|index| (usize::from(index % 10 == 0), weights[usize::from(index % 10 == 0)])),
            );
            kept.push((2, weights[2]));
            if let Some(mut thinning) =
                Thinning::to_fit(kept.iter().map(|(_, weight)| (*weight, 1)), LIMIT, round)
            {
                kept.iter_mut().for_each(|(_, weight)| *weight = thinning.apply(*weight));
                kept.retain(|(_, weight)| *weight > 0);
            }
            assert!(kept.len() <= LIMIT);
        }
        for (kind, count) in [(0, 360_000), (1, 40_000), (2, 100)] {
            let sum: u64 = kept.iter().filter(|(own, _)| *own == kind).map(|(_, weight)| weight).sum();
            let ratio = sum as f64 / (count * weights[kind]) as f64;
            assert!((0.95..1.05).contains(&ratio), "{kind}: {ratio}");
        }
    }
}
