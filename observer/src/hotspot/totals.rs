//! What a JVM counts by itself, whether or not any probe is attached.

use rustc_hash::FxHashMap;

use super::Vm;
use super::memory::{Address, Memory};
use super::threads::list;

/// `JavaThread::_thread_stat` is not exported. It is among so many words before `_lock_stack`, which is.
const SEARCHED_WORDS: u64 = 64;
const SEARCHED_THREADS: usize = 256;
/// No count is so large, and any address on the C heap is larger.
const MOST_COUNT: u64 = 1 << 40;

/// A `ThreadStatistics`: contended enters, waits and sleeps, and then two flags.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Statistics {
    timed_counts: [TimedCount; 3],
    pending_resets: [u8; 8],
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct TimedCount {
    count: u64,
    ticks: [u64; 2],
    is_timing: [u8; 8],
}

impl Statistics {
    /// A flag's padding may hold anything.
    fn is_plausible(&self) -> bool {
        self.timed_counts.iter().all(|timed| timed.count < MOST_COUNT && timed.is_timing[0] <= 1)
            && self.pending_resets[..2].iter().all(|flag| *flag <= 1)
    }
}

/// The sum of a count that each thread has. It does not fall when a thread exits.
#[derive(Default)]
struct ThreadSum {
    last: FxHashMap<Address, u64>,
    total: u64,
}

impl ThreadSum {
    fn update(&mut self, counts: impl Iterator<Item = (Address, u64)>) -> u64 {
        let before = std::mem::replace(&mut self.last, counts.collect());
        for (thread, count) in &self.last {
            // A count that has fallen is that of a new thread at the same address.
            let grown = before.get(thread).and_then(|before| count.checked_sub(*before));
            self.total = self.total.saturating_add(grown.unwrap_or(*count));
        }
        self.total
    }
}

/// Only the difference between two readings means anything.
pub struct Totals {
    vm: Vm,
    allocated: ThreadSum,
    lock_waits: ThreadSum,
    statistics_offset: Option<u64>,
}

impl Totals {
    pub fn new(vm: Vm) -> Self {
        Self {
            vm,
            allocated: ThreadSum::default(),
            lock_waits: ThreadSum::default(),
            statistics_offset: None,
        }
    }

    /// A thread's count lags by what it has in its current TLAB.
    pub fn allocated_bytes(&mut self) -> Option<u64> {
        let vm = &self.vm;
        let offset = vm.offset(&["Thread::_allocated_bytes", "JavaThread::_allocated_bytes"]).ok()?;
        let of_thread = |thread: Address| Some((thread, vm.memory.read(thread.plus(offset)).ok()?));
        Some(self.allocated.update(list(vm).ok()?.into_iter().filter_map(of_thread)))
    }

    /// From JDK 25, there are only the counts that `ThreadMXBean` reads.
    pub fn lock_waits(&mut self) -> Option<u64> {
        let vm = &self.vm;
        if let Some(waits) = vm.counter("sun.rt._sync_ContendedLockAttempts") {
            return Some(waits);
        }
        let threads = list(vm).ok()?;
        self.statistics_offset = self.statistics_offset.or_else(|| find_statistics(vm, &threads));
        let offset = self.statistics_offset?;
        let of_thread = |thread| Some((thread, contended_enters(vm, thread, offset)?));
        Some(self.lock_waits.update(threads.into_iter().filter_map(of_thread)))
    }
}

fn contended_enters(vm: &Vm, thread: Address, offset: u64) -> Option<u64> {
    let statistics: Statistics = vm.memory.read(vm.memory.read(thread.plus(offset)).ok()?).ok()?;
    statistics.is_plausible().then_some(statistics.timed_counts[0].count)
}

/// The one field that leads to such counts in nearly every thread, and to different ones. So there must have been waits.
fn find_statistics(vm: &Vm, threads: &[Address]) -> Option<u64> {
    let end = vm.offset(&["JavaThread::_lock_stack"]).ok()?;
    let is_statistics = |offset: &u64| {
        let mut counts = threads.iter().map(|thread| contended_enters(vm, *thread, *offset));
        // One may be exiting.
        counts.clone().take(SEARCHED_THREADS).filter(Option::is_none).nth(1).is_none()
            && counts.clone().any(|count| count == Some(0))
            && counts.any(|count| count > Some(0))
    };
    let offsets = (1..=SEARCHED_WORDS).filter_map(|words| end.checked_sub(8 * words));
    match Vec::from_iter(offsets.filter(is_statistics))[..] {
        [offset] => Some(offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_keeps_what_threads_counted_before_they_exited() {
        let mut sum = ThreadSum::default();
        let mut update =
            |counts: &[(u64, u64)]| sum.update(counts.iter().map(|(at, count)| (Address(*at), *count)));
        assert_eq!(update(&[(1, 100), (2, 50)]), 150);
        assert_eq!(update(&[(2, 60)]), 160);
        assert_eq!(update(&[(2, 5), (3, 7)]), 172);
    }
}
