//! Merges the calls of one JVM's threads by time. The JVM can write anything to the pool at any time, so each word is
//! copied once and then checked, and which blocks are out is known only from jvmscope's own count.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use observer_agent::pool::BLOCK_RECORDS;
use observer_agent::record::{MAX_NOTE_BYTES, Record, Step, TIME_BITS};
use observer_events::notice;
use observer_events::stream::Gap;

use super::ledger::{Ledger, Subject, counted};
use super::memory::Memory;
use super::timebase::Timebase;

/// No call has a time this far past that of the look that finds it, however long reading takes.
const FAR_FUTURE_NS: u64 = 86_400_000_000_000;
/// Of all the notes that threads have begun and not finished.
const MAX_UNFINISHED_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// In the JVM's own pid namespace.
    pub tid: u32,
    /// A virtual thread, or 0.
    pub mounted: u64,
    pub step: Step,
    /// For [`Ledger::method`].
    pub method: u32,
    pub time_ns: u64,
}

#[derive(Default)]
struct Lane {
    tid: u32,
    blocks: VecDeque<u32>,
    /// How many of the first block's records have been copied.
    copied: usize,
    words: Vec<u64>,
    position: usize,
    era: u64,
    mounted: u64,
    text: Vec<u8>,
    subject: Subject,
    /// Its next call, and what it lost before that.
    next: Option<Call>,
    gap: Option<Gap>,
    /// As the agent wrote it. It may lie beyond the last look, and is converted again at each.
    next_time: u64,
}

struct Supply {
    memory: Arc<Memory>,
    /// The blocks that have not been taken, in the order in which they will be.
    given: VecDeque<u32>,
    turns: u64,
    timebase: Timebase,
    latest_ns: u64,
    unfinished_bytes: usize,
    damaged: u64,
}

pub struct Reader {
    pub ledger: Ledger,
    supply: Supply,
    /// Taken, and not yet claimed.
    unclaimed: Vec<u32>,
    /// In the order of their ids.
    lanes: Vec<Lane>,
    /// The time of each lane's next call, and its position.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    /// The time of the last look.
    looked_ns: u64,
    reported_losses: u64,
    most_lanes: usize,
    /// Calls that were read and could not be placed.
    pub dropped: u64,
}

impl Supply {
    fn give(&mut self, block: u32) {
        self.memory.pool().give(self.turns, block);
        self.given.push_back(block);
        self.turns += 1;
    }
}

impl Lane {
    /// False if nothing more has been published.
    #[inline(never)]
    fn refill(&mut self, supply: &mut Supply) -> bool {
        (self.position, _) = (0, self.words.clear());
        while self.words.is_empty() {
            let Some(block) = self.blocks.front().and_then(|index| supply.memory.pool().block(*index)) else {
                return false;
            };
            if self.copied == 0 {
                (self.era, self.mounted) = (0, 0);
            }
            let label = block.label();
            let published = usize::from(label.records).clamp(self.copied, BLOCK_RECORDS);
            self.words.extend(block.records[self.copied..published].iter().map(|word| word.load(Relaxed)));
            self.copied = published;
            if !label.closed {
                break;
            }
            self.copied = 0;
            self.blocks.pop_front().into_iter().for_each(|index| supply.give(index));
        }
        !self.words.is_empty()
    }

    /// Reads up to its next call, and returns the time of that.
    #[inline]
    fn advance(&mut self, supply: &mut Supply, ledger: &mut Ledger) -> Option<u64> {
        self.next = None;
        while self.position < self.words.len() || self.refill(supply) {
            self.position += 1;
            let record = Record::decode(self.words[self.position - 1]);
            if let Some(Record::Call { step, method, time }) = record {
                self.next_time = self.era << TIME_BITS | time;
                let time_ns = supply.timebase.ns(self.next_time);
                if time_ns <= supply.latest_ns {
                    self.next = Some(Call { tid: self.tid, mounted: self.mounted, step, method, time_ns });
                    return Some(time_ns);
                }
            }
            supply.damaged +=
                u64::from(record.and_then(|record| self.take(record, supply, ledger)).is_none());
        }
        None
    }

    #[cold]
    fn take(&mut self, record: Record, supply: &mut Supply, ledger: &mut Ledger) -> Option<()> {
        let no_gap = Gap { events: 0, frames_closed: 0, frames_opened: 0 };
        match record {
            Record::Call { .. } => return None,
            Record::Era(era) => self.era = era,
            Record::Mounted(id) => self.mounted = id,
            Record::Lost(events) => self.gap = Some(Gap { events, ..no_gap }),
            Record::Frames { closed, opened } => {
                self.gap = Some(Gap { frames_closed: closed, frames_opened: opened, ..self.gap? })
            }
            Record::Text([0, 0, 0, 0, 0, 0, 0]) => {
                supply.unfinished_bytes -= std::mem::take(&mut self.text).len()
            }
            Record::Text(piece) => {
                (self.text.len() < MAX_NOTE_BYTES && supply.unfinished_bytes < MAX_UNFINISHED_BYTES)
                    .then_some(())?;
                self.text.extend(piece);
                supply.unfinished_bytes += piece.len();
            }
            Record::Note(note) => {
                let text = std::mem::take(&mut self.text);
                supply.unfinished_bytes -= text.len();
                ledger.take(note, &text, &mut self.subject)?
            }
        }
        Some(())
    }
}

impl Reader {
    pub(super) fn new(memory: Arc<Memory>, ledger: Ledger, timebase: Timebase) -> Self {
        let blocks = memory.pool().blocks() as u32;
        let mut supply = Supply {
            memory,
            given: VecDeque::new(),
            turns: 0,
            timebase,
            latest_ns: 0,
            unfinished_bytes: 0,
            damaged: 0,
        };
        (0..blocks).for_each(|block| supply.give(block));
        let (unclaimed, lanes, queue, looked_ns, reported_losses, most_lanes, dropped) = Default::default();
        Self { ledger, supply, unclaimed, lanes, queue, looked_ns, reported_losses, most_lanes, dropped }
    }

    /// Finds every call that has been published. One that has not is of a thread that is still in its hook, so any
    /// time up to `now_ns` is as true a time for it.
    pub fn look(&mut self, now_ns: u64) {
        if self.next_ns().is_none_or(|time_ns| time_ns > self.looked_ns) {
            self.supply.memory.pool().emptied.fetch_add(1, Release);
        }
        self.looked_ns = now_ns;
        let Self { supply, lanes, ledger, .. } = self;
        supply.timebase.update();
        supply.latest_ns = now_ns.saturating_add(FAR_FUTURE_NS);
        let pool = supply.memory.pool();
        let taken = pool.taken.load(Acquire).saturating_sub(supply.turns - supply.given.len() as u64);
        self.unclaimed.extend(supply.given.drain(..supply.given.len().min(taken as usize)));
        let mut in_order = true;
        self.unclaimed.retain(|index| {
            let tid = pool.block(*index).map_or(0, |block| block.label().tid);
            if tid != 0 {
                let position = lanes.binary_search_by_key(&tid, |lane| lane.tid).unwrap_or_else(|position| {
                    lanes.insert(position, Lane { tid, ..Lane::default() });
                    position
                });
                lanes[position].blocks.push_back(*index);
            }
            in_order &= tid != 0;
            tid == 0
        });
        let is_finished = |lane: &mut Lane| in_order && lane.blocks.is_empty() && lane.next.is_none();
        supply.unfinished_bytes -=
            lanes.extract_if(.., is_finished).map(|lane| lane.text.len()).sum::<usize>();
        self.most_lanes = self.most_lanes.max(lanes.len());
        self.queue.clear();
        for (position, lane) in lanes.iter_mut().enumerate() {
            lane.next.iter_mut().for_each(|call| call.time_ns = supply.timebase.ns(lane.next_time));
            let time_ns = lane.next.map(|call| call.time_ns).or_else(|| lane.advance(supply, ledger));
            self.queue.extend(time_ns.map(|time_ns| Reverse((time_ns, position))));
        }
    }

    #[inline]
    pub fn next_ns(&self) -> Option<u64> {
        self.queue.peek().map(|Reverse((time_ns, _))| *time_ns)
    }

    #[inline]
    pub fn peek(&self) -> Option<Call> {
        self.lanes[self.queue.peek()?.0.1].next
    }

    /// The earliest call, and what its thread lost before it.
    #[inline]
    pub fn pop_if(&mut self, wanted: impl FnOnce(&Call) -> bool) -> Option<(Call, Option<Gap>)> {
        let mut first = self.queue.peek_mut()?;
        let lane = &mut self.lanes[first.0.1];
        if !wanted(lane.next.as_ref()?) {
            return None;
        }
        let popped = (lane.next?, lane.gap.take());
        match lane.advance(&mut self.supply, &mut self.ledger) {
            Some(time_ns) => first.0.0 = time_ns,
            None => drop(PeekMut::pop(first)),
        }
        Some(popped)
    }

    /// The agent records no more calls of the method.
    pub fn mute(&mut self, method: u32) {
        self.supply.memory.pool().mute(method);
        self.ledger.note_unhooked(method);
    }

    /// Has the agent take the muted methods' hooks out, as soon as it can.
    pub fn unhook_muted(&self) {
        self.supply.memory.pool().unhookings.fetch_add(1, Release);
    }

    /// For a gap that has been given its place in the stream.
    pub fn reported(&mut self, gap: Gap) {
        self.reported_losses = self.reported_losses.saturating_add(gap.events);
    }

    /// It is left in the shared memory, where it serves even if jvmscope is killed.
    pub fn set_restoring_room(&self, bytes: u64) {
        self.supply.memory.pool().restoring_room.store(bytes.saturating_add(1), Release);
    }

    /// The events that have found no room so far.
    pub fn lost(&self) -> u64 {
        self.supply.memory.pool().lost.load(Relaxed)
    }

    /// The losses that have no place in the stream.
    pub fn unreported_losses(&self) -> u64 {
        let lost = self.supply.memory.pool().lost.load(Relaxed);
        lost.saturating_sub(self.reported_losses)
            .saturating_add(self.dropped)
            .saturating_add(self.supply.damaged)
    }

    fn thread_limit(&self) -> usize {
        let pool = self.supply.memory.pool();
        pool.blocks() - 2 * pool.spare()
    }

    /// The agent's losses, if its threads have ever held all the blocks that calls may have.
    pub fn crowded_out(&self) -> u64 {
        if self.most_lanes < self.thread_limit() { 0 } else { self.supply.memory.pool().lost.load(Relaxed) }
    }

    pub(super) fn warn_of_faults(&self) {
        let (pid, unnamed) = (self.ledger.pid, self.supply.memory.pool().unnamed_classes.load(Relaxed));
        if self.crowded_out() > 0 {
            notice::warn(format_args!(
                "pid {pid} had more threads making calls than the {} that the agent has buffers for; raise --ring-size",
                self.thread_limit()
            ));
        }
        if unnamed > 0 {
            notice::warn(format_args!(
                "pid {pid} loaded {} while the agent's buffers were full, which were left alone; raise --ring-size",
                counted(unnamed as usize, "selected class")
            ));
        }
        if self.supply.damaged > 0 {
            notice::warn(format_args!(
                "{} of the agent in pid {pid} made no sense, and count as lost: something there writes over its buffers",
                counted(self.supply.damaged as usize, "record")
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use observer_agent::pool::{Block, Label};
    use observer_events::event::Pid;

    use super::*;

    fn reader(blocks: usize) -> (Reader, Arc<Memory>) {
        let memory = Arc::new(Memory::new(blocks).unwrap().0);
        let ledger = Ledger::new(Pid(1), &["*".into()]);
        (Reader::new(memory.clone(), ledger, Timebase::Clock { offset_ns: 0 }), memory)
    }

    fn fill(memory: &Memory, label: Label, words: &[u64]) -> Option<()> {
        let block = Block::of(memory.pool().take(0)?);
        block.records.iter().zip(words).for_each(|(place, word)| place.store(*word, Relaxed));
        block.set_label(label);
        Some(())
    }

    #[test]
    fn threads_merge_by_time_and_their_blocks_come_back() {
        let (mut reader, memory) = reader(3);
        for (tid, times) in [(7, [1, 4]), (8, [2, 6]), (7, [5, 9])] {
            let calls = times.map(|time| Record::Call { step: Step::Entry, method: 0, time }.encode());
            fill(&memory, Label { tid, records: 2, closed: true }, &calls).unwrap();
        }
        assert!(memory.pool().take(0).is_none());
        reader.look(10);
        let calls = Vec::from_iter(
            std::iter::from_fn(|| reader.pop_if(|_| true)).map(|(call, _)| (call.time_ns, call.tid)),
        );
        assert_eq!(calls, [(1, 7), (2, 8), (4, 7), (5, 7), (6, 8), (9, 7)]);
        assert!(memory.pool().take(2).is_some());
    }

    /// For two threads in turn, how often each waits and whether it gets a block. Both blocks have a call of a third
    /// thread's, and reading begins after `unread_looks`.
    fn waits_for_a_block(last_is_closed: bool, unread_looks: u32) -> [(u32, bool); 2] {
        let (reader, memory) = reader(2);
        let call = Record::Call { step: Step::Entry, method: 0, time: 1 }.encode();
        for closed in [true, last_is_closed] {
            fill(&memory, Label { tid: 7, records: 1, closed }, &[call]).unwrap();
        }
        let (reader, looks) = (RefCell::new(reader), Cell::new(0));
        [(); 2].map(|()| {
            let before = looks.get();
            let block = memory.pool().take_waiting(1, 100, || {
                reader.borrow_mut().look(10);
                while reader.borrow_mut().pop_if(|_| looks.get() >= unread_looks).is_some() {}
                looks.set(looks.get() + 1);
            });
            (looks.get() - before, block.is_some())
        })
    }

    #[test]
    fn a_thread_waits_for_as_long_as_reading_may_free_a_block() {
        assert_eq!(waits_for_a_block(true, 50), [(51, true), (3, false)]);
        assert_eq!(waits_for_a_block(false, 0), [(3, false), (0, false)]);
        assert_eq!(waits_for_a_block(true, 1000), [(100, false); 2]);
    }

    proptest::proptest! {
        #![proptest_config(observer_events::stream::simulation::seeded(4))]

        #[test]
        fn whatever_the_jvm_writes_no_block_is_lost_and_the_damage_is_counted(seed: u64) {
            scribble(fastrand::Rng::with_seed(seed));
        }
    }

    fn scribble(mut random: fastrand::Rng) {
        let (mut reader, memory) = reader(8);
        for _ in 0..500 {
            let word = |_| random.u64(..) >> random.u32(0..64) << 8 | random.u64(..64);
            let words = Vec::from_iter((0..BLOCK_RECORDS).map(word));
            fill(&memory, Label { tid: random.u32(1..4), records: random.u16(..300), closed: true }, &words);
            if random.u8(..50) == 0 {
                memory.pool().taken.store(reader.supply.turns - random.u64(..8), Relaxed);
            }
            reader.look(0);
            while reader.pop_if(|_| true).is_some() {}
            let held = reader.lanes.iter().map(|lane| lane.blocks.len()).sum::<usize>();
            assert_eq!(held + reader.unclaimed.len() + reader.supply.given.len(), 8);
        }
        assert!(reader.unreported_losses() > 0);
    }
}
