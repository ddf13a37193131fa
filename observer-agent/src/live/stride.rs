//! Places samples at random among the bytes that a thread allocates, and approaches each in steps.
//!
//! Up to JDK 24, an object that is put outside its thread's TLAB makes HotSpot forget what the TLAB has had since
//! the last event, and count the TLAB's free part again. So events come late or early, and on the wrong objects.
//! A step is short enough that its event cannot pass the sample's place, and an early event only leads to another step.

use super::weight;

/// Draws the distance to the next sample from an exponential distribution. `seed` need only differ between calls.
fn draw(interval: u32, seed: u64) -> u64 {
    // These are the constants of SplitMix64.
    let mixed = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)]
        .into_iter()
        .fold(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15), |bits, (shift, factor)| {
            (bits ^ bits >> shift).wrapping_mul(factor)
        })
        | 1;
    // The agent cannot count on libm, so the logarithm of a fraction from 1/2 to 1 comes from a series.
    let halvings = mixed.leading_zeros();
    let fraction = (mixed << halvings) as f64 / u64::MAX as f64;
    let x = (1.0 - fraction) / (1.0 + fraction);
    let series = 2.0 * x * (1.0 + x * x * (1.0 / 3.0 + x * x * (1.0 / 5.0 + x * x / 7.0)));
    ((f64::from(halvings) * core::f64::consts::LN_2 + series) * f64::from(interval)) as u64
}

/// More samples than this are not made up for at one event, so that its time is bounded.
const MAX_MISSED: usize = 64;

/// One thread's way to its next sample.
#[derive(Default)]
pub struct Stride {
    /// The count of the thread's allocated bytes at which the sample is, and the interval that it was drawn with.
    pub place: u64,
    pub interval: u32,
    /// What the TLAB had free at the last event.
    pub free: u64,
    /// JDK 11 has no events in the rest of a TLAB once an object has been put outside it. The weight of the samples
    /// there goes to the next sample that would have fitted, which is one of at most `owed_size`.
    pub owed: u64,
    pub owed_size: u64,
}

impl Stride {
    pub fn draw_from(&mut self, total: u64, interval: u32, seed: u64) {
        (self.place, self.interval) = (total.saturating_add(draw(interval, seed)), interval);
    }

    /// The weight of the object that has brought the thread's count to `total`, or `None` if it is no sample.
    pub fn weigh(
        &mut self,
        size: u64,
        total: u64,
        interval: u32,
        mut seed: impl FnMut() -> u64,
    ) -> Option<u64> {
        let start = total.saturating_sub(size);
        for missed in 1..=MAX_MISSED {
            if self.place >= start {
                break;
            }
            (self.owed, self.owed_size) =
                (self.owed.saturating_add(self.interval.into()), self.owed_size.max(self.free));
            self.draw_from(if missed == MAX_MISSED { start } else { self.place }, interval, seed());
        }
        if self.place >= total {
            return None;
        }
        let mut weight = weight::of_sample(size, self.interval);
        if size <= self.owed_size {
            weight = weight.saturating_add(self.owed);
            (self.owed, self.owed_size) = (0, 0);
        }
        self.draw_from(total, interval, seed());
        Some(weight)
    }

    /// The bytes after which to ask for the next event, when the TLAB has `free` bytes.
    ///
    /// Within half of those, an object that does not fit is larger than the step, and so gets the event. Beyond that,
    /// HotSpot can forget less than two steps' worth.
    pub fn step(&mut self, total: u64, free: u64) -> u64 {
        self.free = free;
        let distance = self.place.saturating_sub(total);
        distance.min(free / 2).max(distance / 3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_are_exponential() {
        let distances = (0..100_000).map(|seed| draw(1_000_000, seed));
        assert!(distances.clone().sum::<u64>().abs_diff(100_000_000_000) < 1_000_000_000);
        for (limit, expected) in [(100_000, 9516), (1_000_000, 63_212), (3_000_000, 95_021)] {
            assert!(distances.clone().filter(|bytes| *bytes < limit).count().abs_diff(expected) < 500);
        }
    }

    /// Allocates as HotSpot does, with one `large` object for each `ratio` of 1 KB. Gives each kind's estimate over its truth.
    fn simulate(large: u64, ratio: u32, interval: u32, is_jdk11: bool) -> [f64; 2] {
        const TLAB: u64 = 512 << 10;
        let (mut stride, mut seeds, mut sums) = (Stride::default(), 1 << 40.., [(0, 0); 2]);
        let (mut total, mut free, mut until_slow_path, mut countdown, mut counted) = (0, 0, 0, 0, 0);
        for number in 0..4_000_000 {
            let is_large = draw(ratio, number) == 0;
            let (size, (truth, estimate)) =
                if is_large { (large, &mut sums[0]) } else { (1024, &mut sums[1]) };
            (total, *truth) = (total + size, *truth + size);
            if size <= until_slow_path {
                (free, until_slow_path) = (free - size, until_slow_path - size);
                continue;
            }
            let is_outside = size > free && (free > TLAB / 64 || size > TLAB);
            let passed = size + if is_outside { 0 } else { core::mem::take(&mut counted) };
            free = if is_outside { free } else { free.checked_sub(size).unwrap_or(TLAB) };
            countdown = u64::saturating_sub(countdown, passed);
            if countdown == 0 {
                *estimate += stride.weigh(size, total, interval, || seeds.next().unwrap_or(0)).unwrap_or(0);
                countdown = stride.step(total, free);
            }
            until_slow_path = free;
            if !(is_outside && is_jdk11) {
                until_slow_path = countdown.min(free);
                counted += until_slow_path;
            }
        }
        sums.map(|(truth, estimate)| estimate as f64 / truth as f64)
    }

    #[test]
    fn objects_inside_and_outside_tlabs_get_their_share() {
        for (large, ratio) in
            [(20 << 10, 20), (100 << 10, 10), (100 << 10, 100), (300 << 10, 100), (2 << 20, 1000)]
        {
            for (interval, is_jdk11) in
                [(64 << 10, false), (64 << 10, true), (1 << 20, false), (1 << 20, true)]
            {
                let shares = simulate(large, ratio, interval, is_jdk11);
                let is_near = shares.iter().all(|share| (0.94..1.06).contains(share));
                assert!(is_near, "{large} {ratio} {interval} {is_jdk11}: {shares:?}");
            }
        }
    }
}
