//! The totals of allocation and lock contention that a JVM keeps, whether or not any probe is attached.

use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Vm;
use super::memory::{Address, Memory};
use super::pool_allocation::{PoolAllocation, PoolBytes};
use super::threads::{MAX_THREADS, list, thread_id};
use crate::clock::monotonic_ns;

/// `JavaThread::_thread_stat` is not exported. It lies within this many words before `_lock_stack`, which is exported.
const SEARCHED_WORDS: u64 = 64;
const SEARCHED_THREADS: usize = 256;
/// A search fails if several threads exit during it.
const SEARCHES: usize = 3;
const GROWTH_WAIT: Duration = Duration::from_millis(5);
/// No count is so large, and any address on the C heap is larger.
const MAX_COUNT: u64 = 1 << 40;

/// JDK 21 added this total, and later updates of 8, 11 and 17 have it too.
pub(super) const EXITED_BYTES_SYMBOL: &str = "_ZN13ThreadService23_exited_allocated_bytesE";
const ALLOCATED_FIELD: &[&str] = &["Thread::_allocated_bytes", "JavaThread::_allocated_bytes"];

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
        self.timed_counts.iter().all(|timed| timed.count < MAX_COUNT && timed.is_timing[0] <= 1)
            && self.pending_resets[..2].iter().all(|flag| *flag <= 1)
    }
}

/// The sum of a count that each thread has. It does not fall when a thread exits.
#[derive(Default)]
struct ThreadSum {
    last: FxHashMap<Address, LastCount>,
    read_ns: u64,
    total: u64,
}

/// A new thread often gets the address of one that has just exited, so only its id tells them apart.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Count {
    tid: u32,
    value: u64,
}

#[derive(Clone, Copy)]
struct LastCount {
    count: Count,
    /// The count's growth per nanosecond since the previous reading.
    rate: f64,
}

/// Each thread's count, and the list of threads before and after those were read.
struct Reading {
    before: Vec<Address>,
    counts: Vec<(Address, Count)>,
    after: Vec<Address>,
}

impl Reading {
    fn take(vm: &Vm, value_of: impl Fn(Address) -> Option<u64>) -> Option<Self> {
        let count_of = |thread| Some(Count { tid: thread_id(vm, thread).ok()?, value: value_of(thread)? });
        let before = list(vm).ok()?;
        let counts = Vec::from_iter(before.iter().filter_map(|thread| Some((*thread, count_of(*thread)?))));
        let counts = confirmed(counts, count_of);
        Some(Self { before, counts, after: list(vm).ok()? })
    }
}

impl ThreadSum {
    fn update(&mut self, vm: &Vm, value_of: impl Fn(Address) -> Option<u64>) -> Option<u64> {
        let Reading { before, counts, after } = Reading::take(vm, value_of)?;
        Some(self.add(&before, counts, &after, monotonic_ns()))
    }

    /// A thread is unlisted before it is freed, so a count is valid only if its thread is still listed in `after`.
    fn add(
        &mut self,
        before: &[Address],
        counts: Vec<(Address, Count)>,
        after: &[Address],
        now_ns: u64,
    ) -> u64 {
        let alive = FxHashSet::from_iter(after);
        let elapsed_ns = now_ns.saturating_sub(std::mem::replace(&mut self.read_ns, now_ns)).max(1) as f64;
        // A thread that has exited went on, on average, for half of the time since it was last read.
        let unread = |exited: LastCount| (exited.rate * elapsed_ns / 2.0) as u64;
        for (thread, count) in counts.into_iter().filter(|(thread, _)| alive.contains(thread)) {
            let (grown, lived_ns, of_exited) = match self.last.get(&thread) {
                Some(last) if count.tid == last.count.tid => {
                    (count.value.saturating_sub(last.count.value), elapsed_ns, 0)
                }
                // Likewise, a new thread has lived for half of that time.
                last => (count.value, elapsed_ns / 2.0, last.copied().map_or(0, unread)),
            };
            self.last.insert(thread, LastCount { count, rate: grown as f64 / lived_ns });
            self.total = self.total.saturating_add(grown).saturating_add(of_exited);
        }
        // A list that was being replaced may lack live threads, whose counts would then be added twice.
        if before == after || self.last.len() > MAX_THREADS {
            for (_, exited) in self.last.extract_if(|thread, _| !alive.contains(thread)) {
                self.total = self.total.saturating_add(unread(exited));
            }
        }
        self.total
    }
}

/// A thread may have been freed as it was read, and a new one listed at its address. A second reading then differs.
fn confirmed(
    mut counts: Vec<(Address, Count)>,
    count_of: impl Fn(Address) -> Option<Count>,
) -> Vec<(Address, Count)> {
    counts.retain(|(thread, count)| {
        count_of(*thread).is_some_and(|again| again.tid == count.tid && again.value >= count.value)
    });
    counts
}

fn retired_bytes(vm: &Vm, thread: Address) -> Option<u64> {
    let offset = vm.offset(ALLOCATED_FIELD).ok()?;
    vm.memory.read(thread.plus(offset)).ok()
}

/// All that a JVM has allocated in its heap, but for what is in its threads' current TLABs. It never falls.
#[derive(Default)]
pub struct AllocatedBytes {
    estimate: ThreadSum,
    total: Option<u64>,
}

impl AllocatedBytes {
    /// Without the JVM's own total for threads that have exited, their last bytes are estimated.
    pub fn read(&mut self, vm: &Vm) -> Option<u64> {
        let total = match vm.private_static(EXITED_BYTES_SYMBOL) {
            Some(exited) => Self::exact(vm, exited),
            None => self.estimate.update(vm, |thread| retired_bytes(vm, thread)),
        };
        self.total = self.total.max(total.filter(|total| *total > 0));
        self.total
    }

    /// The exited threads' total is read first, so a thread that exits meanwhile is missed once, and not counted twice.
    fn exact(vm: &Vm, exited: Address) -> Option<u64> {
        let exited: u64 = vm.memory.read(exited).ok()?;
        let Reading { counts, after, .. } = Reading::take(vm, |thread| retired_bytes(vm, thread))?;
        let alive = FxHashSet::from_iter(after);
        let counts = counts.into_iter().filter(|(thread, _)| alive.contains(thread));
        Some(counts.map(|(_, count)| count.value).fold(exited, u64::saturating_add))
    }
}

/// Only the difference between two readings means anything.
pub struct Totals {
    vm: Vm,
    allocated: ThreadSum,
    /// This is opened when it is first needed.
    pools: Option<PoolAllocation>,
    lock_waits: ThreadSum,
    statistics_offset: Option<u64>,
}

impl Totals {
    pub fn new(vm: Vm) -> Self {
        Self {
            vm,
            allocated: ThreadSum::default(),
            pools: None,
            lock_waits: ThreadSum::default(),
            statistics_offset: None,
        }
    }

    /// A thread's count lags by what it has in its current TLAB. A JVM that has exited keeps its last total.
    pub fn allocated_bytes(&mut self) -> Option<u64> {
        let vm = &self.vm;
        vm.offset(ALLOCATED_FIELD).ok()?;
        let total = self.allocated.update(vm, |thread| retired_bytes(vm, thread));
        total.or(Some(self.allocated.total).filter(|total| *total > 0))
    }

    /// What each pool of threads has allocated since the last call.
    pub fn take_pool_bytes(&mut self) -> PoolBytes {
        self.pools = self.pools.take().or_else(|| PoolAllocation::open(&self.vm).ok());
        self.pools.as_mut().map(|pools| pools.take(&self.vm)).unwrap_or_default()
    }

    /// A thread's count vanishes when it exits, so this is called often.
    pub fn read_pool_bytes(&mut self) {
        if let Some(pools) = &mut self.pools {
            pools.read(&self.vm);
        }
    }

    /// From JDK 25, there are only the counts that `ThreadMXBean` reads.
    pub fn lock_waits(&mut self) -> Option<u64> {
        let vm = &self.vm;
        if let Some(waits) = vm.counter("sun.rt._sync_ContendedLockAttempts") {
            return Some(waits);
        }
        let search = || (0..SEARCHES).find_map(|_| find_statistics(vm, &list(vm).ok()?));
        self.statistics_offset = self.statistics_offset.or_else(search);
        let offset = self.statistics_offset?;
        self.lock_waits.update(vm, |thread| contended_enters(vm, thread, offset))
    }
}

fn contended_enters(vm: &Vm, thread: Address, offset: u64) -> Option<u64> {
    let statistics: Statistics = vm.memory.read(vm.memory.read(thread.plus(offset)).ok()?).ok()?;
    statistics.is_plausible().then_some(statistics.timed_counts[0].count)
}

/// Finds the one field that leads to plausible statistics in nearly every thread, with counts that differ between
/// threads. So this succeeds only after some thread has waited for a lock.
fn find_statistics(vm: &Vm, threads: &[Address]) -> Option<u64> {
    let end = vm.offset(&["JavaThread::_lock_stack"]).ok()?;
    let is_statistics = |offset: &u64| {
        let mut counts = threads.iter().map(|thread| contended_enters(vm, *thread, *offset));
        // One thread may be exiting.
        counts.clone().take(SEARCHED_THREADS).filter(Option::is_none).nth(1).is_none()
            && counts.clone().any(|count| count == Some(0))
            && counts.any(|count| count > Some(0))
    };
    let offsets = (1..=SEARCHED_WORDS).filter_map(|words| end.checked_sub(8 * words));
    let counts = |offset| Vec::from_iter(threads.iter().map(|thread| contended_enters(vm, *thread, offset)));
    choose_field(Vec::from_iter(offsets.filter(is_statistics)), counts)
}

/// Another field can lead to memory that looks the same, but only the real counts grow under contention.
fn choose_field(mut offsets: Vec<u64>, counts: impl Fn(u64) -> Vec<Option<u64>>) -> Option<u64> {
    if offsets.len() > 1 {
        let earlier = FxHashMap::from_iter(offsets.iter().map(|offset| (*offset, counts(*offset))));
        std::thread::sleep(GROWTH_WAIT);
        offsets.retain(|offset| {
            earlier[offset].iter().zip(counts(*offset)).any(|(then, now)| then.is_some() && now > *then)
        });
    }
    match offsets[..] {
        [offset] => Some(offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Threads 2 and 12 have the same address.
    fn count(tid: u32, value: u64) -> (Address, Count) {
        (Address(u64::from(tid % 10)), Count { tid, value })
    }

    fn add(sum: &mut ThreadSum, counts: &[(u32, u64)], after: &[u64]) -> u64 {
        let counts = Vec::from_iter(counts.iter().map(|&(tid, value)| count(tid, value)));
        let before = Vec::from_iter(counts.iter().map(|(thread, _)| *thread));
        // The first reading comes long after the machine has started.
        let now_ns = sum.read_ns.max(1 << 40) + (1 << 20);
        sum.add(&before, counts, &Vec::from_iter(after.iter().copied().map(Address)), now_ns)
    }

    #[test]
    fn a_sum_keeps_what_threads_counted_and_half_a_last_step_for_each_that_exits() {
        let mut sum = ThreadSum::default();
        assert_eq!(add(&mut sum, &[(1, 100), (2, 50)], &[1, 2]), 150);
        assert_eq!(add(&mut sum, &[(2, 60)], &[2]), 160);
        assert_eq!(add(&mut sum, &[(12, 70), (3, 7)], &[2, 3]), 160 + 10 / 2 + 70 + 7);
        assert_eq!(add(&mut sum, &[(12, 70), (3, 47), (4, 8)], &[2, 3, 4]), 290);
        assert_eq!(add(&mut sum, &[], &[]), 290 + 40 / 2 + 8);
    }

    #[test]
    fn freed_memory_is_not_taken_for_the_count_of_a_new_thread_at_its_address() {
        const FREED: u64 = 0x7_fe24_0001;
        let counts = vec![count(1, FREED), count(2, 40), count(3, 9), count(4, 9)];
        let second = [Some(count(1, 3)), Some(count(2, FREED)), None, Some(count(14, 20))];
        let again = |thread: Address| Some(second[thread.0 as usize - 1]?.1);
        assert_eq!(confirmed(counts, again), [count(2, 40)]);
    }

    #[test]
    fn of_several_fields_the_one_whose_counts_grow_is_chosen() {
        let readings = std::cell::Cell::new(0);
        let counts = |offset| {
            readings.set(readings.get() + 1);
            vec![None, Some(0), Some(if offset < 100 { readings.get() } else { 7 })]
        };
        assert_eq!(choose_field(vec![200, 8, 300], counts), Some(8));
        assert_eq!(choose_field(vec![200, 300], counts), None);
        assert_eq!(choose_field(vec![8, 16], counts), None);
        assert_eq!(choose_field(vec![200], counts), Some(200));
    }

    #[test]
    fn freed_memory_and_a_torn_list_add_nothing() {
        let mut sum = ThreadSum::default();
        assert_eq!(add(&mut sum, &[(1, 100), (2, 50)], &[1, 2]), 150);
        assert_eq!(add(&mut sum, &[(1, 100), (2, 1 << 35)], &[1]), 150);
        assert_eq!(add(&mut sum, &[(1, 100)], &[9]), 150);
        assert_eq!(add(&mut sum, &[(1, 101)], &[1]), 151);
    }
}
