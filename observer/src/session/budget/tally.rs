//! Corrects a gap's estimate by what the window before it has turned out to hold, which only the reader knows.

use std::rc::Rc;

use observer_events::event::coverage::{Estimate, Family};
use observer_events::event::pool_of;
use rustc_hash::FxHashMap;

use crate::hotspot::{Allocated, PoolBytes};

/// An exception that is made for its throw takes at least this much of the heap.
const SMALLEST_EXCEPTION_BYTES: u64 = 32;
/// A pool that has lost more threads than this in a gap has allocated much more than was read.
const FEW_EXITS: u32 = 2;
/// The probes slow no throw by more than this.
const MAX_THROW_SLOWDOWN: f64 = 100.0;

/// What the JVM itself has counted over a window and the gap after it.
#[derive(Default)]
pub struct Counted {
    pub allocated_bytes: Option<u64>,
    /// These are for the window, and for the gap.
    pub pool_bytes: [PoolBytes; 2],
    /// The gap's length, as a multiple of the window's.
    pub by_time: f64,
}

/// What has been read since the latest window began. Each is `None` until its family has had a window.
#[derive(Default)]
pub struct WindowTally {
    allocated_bytes: Option<u64>,
    /// The key is the thread's name.
    exceptions: Option<FxHashMap<Rc<str>, u64>>,
}

impl WindowTally {
    pub fn add_allocation(&mut self, weight: u64) {
        self.allocated_bytes = self.allocated_bytes.map(|bytes| bytes.saturating_add(weight));
    }

    pub fn add_exception(&mut self, thread_name: Option<&Rc<str>>) {
        if let Some((counts, name)) = self.exceptions.as_mut().zip(thread_name) {
            *counts.entry(name.clone()).or_default() += 1;
        }
    }

    /// Begins the family's next window. Gives the scale for the last one's counts, if it knows better than `estimate`.
    pub fn restart(&mut self, family: Family, counted: &Counted, estimate: Estimate) -> Option<u64> {
        let scale = match family {
            Family::Allocations => {
                let seen = self.allocated_bytes.replace(0).filter(|bytes| *bytes > 0)?;
                counted.allocated_bytes?.saturating_sub(seen) as f64 / seen as f64
            }
            Family::Exceptions => {
                let usual = estimate.count_scale as f64 / Estimate::SCALE_UNIT as f64;
                scale_of_exceptions(self.exceptions.replace(FxHashMap::default())?, counted, usual)?
            }
            _ => return None,
        };
        Some((scale * Estimate::SCALE_UNIT as f64) as u64)
    }
}

/// The JVM keeps no count of exceptions. But the threads that throw allocate in step with that, whether or not a probe
/// slows them. They are taken by pool, since a window sees only a few of a pool's threads at work.
fn scale_of_exceptions(by_thread: FxHashMap<Rc<str>, u64>, counted: &Counted, usual: f64) -> Option<f64> {
    let mut by_pool = FxHashMap::<String, u64>::default();
    by_thread.into_iter().for_each(|(name, count)| *by_pool.entry(pool_of(&name)).or_default() += count);
    let in_gap = |(pool, count): (&String, &u64)| {
        let [window, gap]: [Allocated; 2] =
            counted.pool_bytes.each_ref().map(|bytes| bytes.get(pool).copied().unwrap_or_default());
        // A JVM that has exited has no counts, and a thread that throws one object again and again allocates nothing.
        let is_measure =
            window.bytes / SMALLEST_EXCEPTION_BYTES >= *count && !counted.pool_bytes[1].is_empty();
        let by_bytes = (gap.bytes as f64 / window.bytes as f64).min(counted.by_time * MAX_THROW_SLOWDOWN);
        let scale = match is_measure {
            true if gap.exits > FEW_EXITS => by_bytes.max(usual),
            true => by_bytes,
            false => usual,
        };
        *count as f64 * scale
    };
    let seen = by_pool.values().sum::<u64>();
    (seen > 0).then(|| by_pool.iter().map(in_gap).sum::<f64>() / seen as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Estimate = Estimate { gap_ns: 0, count_scale: 7000, time_scale: 0 };

    fn scale_after(throwers: &[&str], pools: &[(&str, u64, u64)]) -> Option<u64> {
        let mut tally = WindowTally::default();
        assert_eq!(tally.restart(Family::Exceptions, &Counted::default(), USUAL), None);
        throwers.iter().for_each(|name| tally.add_exception(Some(&Rc::from(*name))));
        let pool_bytes = [0, 1].map(|side| {
            pools
                .iter()
                .map(|pool| (pool.0.into(), Allocated { bytes: [pool.1, pool.2][side], exits: 0 }))
                .collect()
        });
        tally.restart(
            Family::Exceptions,
            &Counted { allocated_bytes: None, pool_bytes, by_time: 10.0 },
            USUAL,
        )
    }

    #[test]
    fn exceptions_are_scaled_by_what_their_own_pools_allocated() {
        let pools = [("http-", 2000, 100_000), ("pool-2-thread-", 1 << 20, 10 << 20), ("ended", 1000, 0)];
        assert_eq!(scale_after(&["http-1", "http-27"], &pools), Some(50_000));
        assert_eq!(scale_after(&["http-1", "ended"], &pools), Some(25_000));
        assert_eq!(scale_after(&["pool-2-thread-13"], &pools), Some(10_000));
        assert_eq!(scale_after(&["pool-1-thread-13"], &pools), Some(7000));
        assert_eq!(scale_after(&[], &pools), None);
    }

    #[test]
    fn a_window_and_its_gap_add_up_to_what_the_jvm_allocated() {
        let (mut tally, counted) =
            (WindowTally::default(), Counted { allocated_bytes: Some(1000), ..Counted::default() });
        tally.add_allocation(5000);
        assert_eq!(tally.restart(Family::Allocations, &counted, USUAL), None);
        tally.add_allocation(40);
        assert_eq!(tally.restart(Family::Allocations, &counted, USUAL), Some(24_000));
    }
}
