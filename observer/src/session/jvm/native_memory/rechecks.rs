//! Decides which blocks still count although their frees may have gone unseen.
//!
//! An address that is in use may have been freed and allocated again. So the verdict is on all blocks of a stack
//! together: they count only if none was seen to be freed after a gap, and each that was read is still there, unchanged.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Allocation;
use super::coverage::Coverage;
use super::glibc_chunk::Chunks;

/// After each gap, at most this many blocks are read, and this many of one stack. That is for a JVM that will have
/// exited by the end, when all are read.
const MAX_BLOCKS_AFTER_GAP: usize = 512;
const MAX_BLOCKS_OF_STACK: usize = 16;
const MIN_INTACT_BLOCKS: usize = 3;

pub(super) struct Rechecks {
    chunks: Chunks,
    /// This address can be read for as long as the process lives.
    landmark: u64,
    pub has_exited: bool,
    /// The calls that the sampled blocks stand for: in the windows between gaps of `free`, and since the last gap.
    calls_in_windows: u64,
    latest_calls: u64,
}

impl Rechecks {
    pub fn new(chunks: Chunks, landmark: u64) -> Self {
        Self { chunks, landmark, has_exited: false, calls_in_windows: 0, latest_calls: 0 }
    }

    pub fn count(&mut self, block: &Allocation, coverage: &Coverage) {
        if coverage.free_gaps_ns.is_some() {
            self.latest_calls = self.latest_calls.saturating_add(block.weight);
        }
    }

    pub fn after_gap(&mut self, blocks: &mut FxHashMap<u64, Allocation>, coverage: &Coverage) {
        self.calls_in_windows = self.calls_in_windows.saturating_add(std::mem::take(&mut self.latest_calls));
        let (mut by_stack, mut read) = (FxHashMap::<usize, usize>::default(), 0);
        for (address, block) in blocks {
            if read < MAX_BLOCKS_AFTER_GAP && is_from_window(block, coverage) && !block.origin.is_in_doubt() {
                let of_stack = by_stack.entry(block.origin.code_id()).or_default();
                if *of_stack < MAX_BLOCKS_OF_STACK {
                    (*of_stack, read) = (*of_stack + 1, read + 1);
                    self.read(*address, block);
                }
            }
        }
    }

    pub fn read(&mut self, address: u64, block: &mut Allocation) {
        if self.has_exited || block.origin.is_in_doubt() {
            return;
        }
        match self.chunks.fingerprint(address, block.bytes) {
            Some(now) if *block.fingerprint.get_or_insert(now) == now => {}
            None if self.chunks.word(self.landmark).is_none() => self.has_exited = true,
            _ => block.origin.doubt(),
        }
    }

    /// The code ids of the stacks whose blocks count. `blocks` has all that were not seen to be freed.
    pub fn leaking_stacks<'a>(
        &self,
        blocks: impl Iterator<Item = &'a Allocation> + Clone,
        coverage: &Coverage,
    ) -> FxHashSet<usize> {
        let mut leaking =
            recurring_stacks(blocks.clone().filter(|block| !block.origin.is_in_doubt()), coverage);
        let mut by_stack = FxHashMap::<usize, (usize, u64)>::default();
        for block in blocks {
            let (intact, calls) = by_stack.entry(block.origin.code_id()).or_default();
            *intact += usize::from(block.fingerprint.is_some());
            if is_from_window(block, coverage) {
                *calls = calls.saturating_add(block.weight);
            }
        }
        // A stack that makes much of a storm is likely to be reusing a pool too large for the windows to see its frees.
        leaking.retain(|code| {
            by_stack.get(code).is_some_and(|(intact, calls)| {
                *intact >= MIN_INTACT_BLOCKS && *calls <= self.calls_in_windows / 4
            })
        });
        leaking
    }
}

fn is_from_window(block: &Allocation, coverage: &Coverage) -> bool {
    coverage.free_gaps_ns.as_ref().is_some_and(|gaps| gaps.contains(&block.time_ns))
}

/// The code ids of the stacks that have left blocks on both sides of a gap.
pub(super) fn recurring_stacks<'a>(
    blocks: impl Iterator<Item = &'a Allocation>,
    coverage: &Coverage,
) -> FxHashSet<usize> {
    let mut first = FxHashMap::default();
    let stretches = blocks.map(|block| (block.origin.code_id(), coverage.stretch_at(block.time_ns)));
    stretches
        .filter(|(code, stretch)| first.entry(*code).or_insert(*stretch) != stretch)
        .map(|(code, _)| code)
        .collect()
}
