//! The shared memory: a pool of blocks that threads take, fill and close, and that jvmscope gives back.
//!
//! Blocks are taken in the order in which they were given, so jvmscope knows each thread's in order.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::MAX_METHODS;

pub const BLOCK_WORDS: usize = 256;
pub const BLOCK_RECORDS: usize = BLOCK_WORDS - 1;
/// The first two that are counted during a wait may have begun before it. After the third, only threads hold blocks.
const LOOKS_TO_EMPTY: u64 = 3;
/// Each counter has a cache line.
type Counters = [[AtomicU64; 8]; 9];
const MUTED_WORDS: usize = MAX_METHODS as usize / 64;

/// The first word of a block. It is 0 until a thread has claimed it.
#[derive(Clone, Copy)]
pub struct Label {
    /// In the JVM's own pid namespace.
    pub tid: u32,
    pub records: u16,
    pub closed: bool,
}

pub struct Block<'a> {
    label: &'a AtomicU64,
    pub records: &'a [AtomicU64; BLOCK_RECORDS],
}

impl<'a> Block<'a> {
    #[inline]
    pub fn of([label, records @ ..]: &'a [AtomicU64; BLOCK_WORDS]) -> Self {
        Self { label, records }
    }

    #[inline]
    pub fn label(&self) -> Label {
        let word = self.label.load(Acquire);
        Label { tid: (word >> 32) as u32, records: word as u16, closed: word & 1 << 16 != 0 }
    }

    /// Publishes the records that it counts.
    #[inline]
    pub fn set_label(&self, Label { tid, records, closed }: Label) {
        self.label.store(u64::from(tid) << 32 | u64::from(closed) << 16 | u64::from(records), Release);
    }
}

#[derive(Clone, Copy)]
pub struct Pool<'a> {
    /// Set by jvmscope: record nothing more.
    pub stopped: &'a AtomicU64,
    /// Events for which there was no room.
    pub lost: &'a AtomicU64,
    /// Classes that were left alone, since there was no room for their names.
    pub unnamed_classes: &'a AtomicU64,
    /// How many of jvmscope's looks have been followed by reading all that they found.
    pub emptied: &'a AtomicU64,
    pub taken: &'a AtomicU64,
    given: &'a AtomicU64,
    /// The sum of `taken` and `given` when a thread last found that threads hold all the blocks.
    exhausted_at: &'a AtomicU64,
    /// Grows whenever jvmscope asks for the hooks of the muted methods to be taken out.
    pub unhookings: &'a AtomicU64,
    /// As jvmscope last measured it: one more than the bytes of metadata that restoring may take, or 0 for no limit.
    pub restoring_room: &'a AtomicU64,
    /// A bit for each method whose calls are no longer recorded, and whose hooks are to go.
    muted: &'a [AtomicU64; MUTED_WORDS],
    queue: &'a [AtomicU64],
    blocks: &'a [[AtomicU64; BLOCK_WORDS]],
}

impl<'a> Pool<'a> {
    pub const fn words(blocks: usize) -> usize {
        (size_of::<Counters>() / 8 + MUTED_WORDS + blocks).next_multiple_of(BLOCK_WORDS)
            + blocks * BLOCK_WORDS
    }

    /// `None` if `memory` is too small.
    pub fn new(memory: &'a [AtomicU64], blocks: usize) -> Option<Self> {
        let (head, body) = memory
            .get(..Self::words(blocks))?
            .split_at_checked(Self::words(blocks) - blocks * BLOCK_WORDS)?;
        let (counters, queue) = head.as_chunks::<8>().0.split_first_chunk()?;
        let counters: &Counters = counters;
        let [stopped, lost, unnamed_classes, emptied, taken, given, exhausted_at, unhookings, restoring_room] =
            counters.each_ref().map(|[first, ..]| first);
        let (muted, queue) = queue.as_flattened().split_first_chunk()?;
        let queue = queue.get(..blocks)?;
        Some(Self {
            stopped,
            lost,
            unnamed_classes,
            emptied,
            taken,
            given,
            exhausted_at,
            unhookings,
            restoring_room,
            muted,
            queue,
            blocks: body.as_chunks().0,
        })
    }

    #[inline]
    pub fn is_muted(&self, method: u32) -> bool {
        let word = self.muted.get((method % MAX_METHODS / 64) as usize);
        word.is_some_and(|word| word.load(Relaxed) >> (method % 64) & 1 != 0)
    }

    pub fn mute(&self, method: u32) {
        if let Some(word) = self.muted.get((method % MAX_METHODS / 64) as usize) {
            word.fetch_or(1 << (method % 64), Relaxed);
        }
    }

    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// Calls leave so many blocks for the names of methods, and twice as many after a loss, which keeps gaps few.
    pub fn spare(&self) -> usize {
        self.blocks() / 16
    }

    #[inline]
    pub fn block(&self, index: u32) -> Option<Block<'a>> {
        self.blocks.get(index as usize).map(Block::of)
    }

    fn slot(&self, turn: u64) -> Option<&AtomicU64> {
        self.queue.get(turn.checked_rem(self.queue.len() as u64)? as usize)
    }

    /// For jvmscope, which counts the turns itself.
    pub fn give(&self, turn: u64, index: u32) -> Option<()> {
        self.block(index)?.label.store(0, Relaxed);
        self.slot(turn)?.store(index.into(), Relaxed);
        self.given.store(turn + 1, Release);
        Some(())
    }

    /// For the agent. It leaves at least `spare` blocks.
    pub fn take(&self, spare: usize) -> Option<&'a [AtomicU64; BLOCK_WORDS]> {
        loop {
            let turn = self.taken.load(Acquire);
            if self.given.load(Acquire).saturating_sub(turn) <= spare as u64 {
                return None;
            }
            let index = self.slot(turn)?.load(Relaxed);
            if self.taken.compare_exchange_weak(turn, turn + 1, Release, Relaxed).is_ok() {
                return self.blocks.get(index as usize);
            }
        }
    }

    /// The same, but it waits for room, up to `tries` times in a row with no block taken by any thread.
    pub fn take_waiting(
        &self,
        spare: usize,
        tries: u32,
        wait: impl Fn(),
    ) -> Option<&'a [AtomicU64; BLOCK_WORDS]> {
        let (mut taken, mut emptied, mut fruitless) =
            (self.taken.load(Acquire), self.emptied.load(Acquire), 0);
        loop {
            let is_hopeless = self.emptied.load(Acquire).wrapping_sub(emptied) >= LOOKS_TO_EMPTY;
            let turns = self.taken.load(Acquire).wrapping_add(self.given.load(Acquire));
            if let Some(block) = self.take(spare) {
                return Some(block);
            }
            // If other threads got there first, there will be room again.
            if let now = self.taken.load(Acquire)
                && now != taken
            {
                (taken, emptied, fruitless) = (now, self.emptied.load(Acquire), 0);
            } else if is_hopeless {
                // Other threads need not pause the JVM to learn the same.
                self.exhausted_at.store(turns, Relaxed);
            }
            if fruitless == tries
                || self.exhausted_at.load(Relaxed) == turns
                || self.stopped.load(Relaxed) != 0
            {
                return None;
            }
            fruitless += 1;
            wait();
        }
    }
}
