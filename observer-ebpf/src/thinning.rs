//! Keeps only some of a profile's sampled allocations, since each costs a copy of a stack, and a busy JVM has thousands a second.
//!
//! One is kept for each interval of bytes, which is a fixed part of what the JVM has lately allocated. So a short run
//! is as precise as a long one, and a long one is cheap.

use bytemuck::{Pod, Zeroable};

/// Time is counted in ticks of 2 to this power of nanoseconds, so that no product overflows.
const TICK_BITS: u32 = 16;
/// Bytes fade over about 25 seconds.
const FADING_TICKS: u64 = 25_000_000_000 >> TICK_BITS;
/// Positions in a stratum have this many bits.
const STRATUM_BITS: u32 = 24;
const STRATUM: u64 = 1 << STRATUM_BITS;
const LONGEST_INTERVAL: u64 = 1 << 38;

/// What a JVM had lately allocated, at one time.
#[derive(Clone, Copy, Default)]
pub struct RecentBytes {
    pub bytes: u64,
    pub time_ns: u64,
}

impl RecentBytes {
    #[inline(always)]
    pub fn at(self, now_ns: u64) -> u64 {
        let ticks = (now_ns >> TICK_BITS).saturating_sub(self.time_ns >> TICK_BITS).min(2 * FADING_TICKS);
        self.bytes.saturating_sub(self.bytes / FADING_TICKS * ticks)
    }

    #[inline(always)]
    pub fn plus(self, bytes: u64, now_ns: u64) -> Self {
        Self { bytes: self.at(now_ns).saturating_add(bytes.min(LONGEST_INTERVAL)), time_ns: now_ns }
    }
}

/// The interval that a thread is in. The sample at a random point of each is kept, so totals stay right, and work that
/// repeats cannot keep in step with the choice.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stratum {
    position: u64,
    /// This is 0 until the first is drawn.
    point: u64,
}

impl Stratum {
    /// Gives the bytes that a sample of `weight` stands for from now on, or 0 if it is not kept.
    #[inline(always)]
    pub fn draw(&mut self, weight: u64, interval: u64, random: u64) -> u64 {
        let interval = interval.min(LONGEST_INTERVAL);
        if weight >= interval {
            return weight;
        }
        let [first, next] =
            [random, random << STRATUM_BITS].map(|bits| (bits >> (u64::BITS - STRATUM_BITS)) + 1);
        if self.point == 0 {
            self.point = first;
        }
        let (start, end) = (self.position, self.position + (weight << STRATUM_BITS) / interval);
        let mut points = u64::from(start < self.point && self.point <= end);
        self.position = end % STRATUM;
        if end >= STRATUM {
            self.point = next;
            points += u64::from(next <= self.position);
        }
        points * interval
    }
}
