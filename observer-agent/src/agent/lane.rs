//! Writes one thread's records into blocks of the pool. What finds no room is counted.

use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::session::Session;
use super::{c, probes};
use crate::control;
use crate::pool::{BLOCK_RECORDS, BLOCK_WORDS, Block, Label};
use crate::record::{Note, Record, Step, TIME_BITS};

/// A call, and all that may have to come before it.
const CALL_RECORDS: usize = 5;
/// A pause may end with nothing read: when jvmscope awaits a collection's records, or at once if it has gone.
const MOST_PAUSES: u32 = 1024;
const MAX_OPEN: usize = 1 << 12;
const LONGEST_WAIT_MS: u32 = 10_000;

#[derive(Default)]
pub struct Lane {
    /// The number of the session that the rest belongs to.
    pub session: u32,
    /// The JNI environment that the thread was announced with. It gets another if it detaches and attaches.
    pub announced: usize,
    tid: u32,
    block: Option<&'static [AtomicU64; BLOCK_WORDS]>,
    used: usize,
    /// As this block has them.
    era: u64,
    mounted: u64,
    gap: Gap,
    /// The methods whose entries it has recorded, and not their returns. Virtual threads move, and are left out.
    open: Vec<u32>,
}

#[derive(Default)]
struct Gap {
    events: u64,
    mounted: u64,
    closed: u32,
    opened: u32,
}

impl Lane {
    pub fn new(session: &Session) -> Self {
        Self { session: session.number, tid: c::thread_id(), used: BLOCK_RECORDS, ..Self::default() }
    }

    #[inline]
    fn publish(&self, closed: bool) {
        if let Some(block) = self.block {
            Block::of(block).set_label(Label { tid: self.tid, records: self.used as u16, closed });
        }
    }

    /// There must be room.
    #[inline]
    fn put(&mut self, record: Record) {
        if let Some(word) = self.block.and_then(|block| Block::of(block).records.get(self.used)) {
            word.store(record.encode(), Relaxed);
            self.used += 1;
        }
    }

    /// Gives up its block.
    pub fn leave(&mut self, session: &Session) {
        if self.session == session.number {
            self.publish(true);
        }
        (self.block, self.used) = (None, BLOCK_RECORDS);
    }

    #[cold]
    fn next_block(&mut self, session: &Session, spare: usize, tries: u32, wait: impl Fn()) -> bool {
        self.publish(false);
        let next = session.pool.take_waiting(spare, tries, wait);
        // Claimed before the last is closed, so a thread with no block has nothing unfinished.
        next.inspect(|next| Block::of(next).set_label(Label { tid: self.tid, records: 0, closed: false }));
        self.leave(session);
        if next.is_some() {
            (self.block, self.used, self.era, self.mounted) = (next, 0, 0, 0);
        }
        next.is_some()
    }

    fn pauses(session: &Session) -> u32 {
        if session.orders.pauses { MOST_PAUSES } else { 0 }
    }

    #[inline]
    pub fn call(&mut self, session: &Session, step: Step, method: u32, mounted: u64) {
        if mounted == 0 && !self.follow(session, step, method) {
            return;
        }
        if self.used > BLOCK_RECORDS - CALL_RECORDS && !self.make_room(session) {
            return self.lose(session, step, mounted);
        }
        if match step {
            Step::Entry => session.orders.entry_stacks,
            Step::Return | Step::Unwound => session.orders.return_stacks,
            Step::Mount | Step::Unmount => false,
        } {
            probes::stack();
        }
        let time = if session.orders.reads_counter { control::counter() } else { c::monotonic_ns() };
        if (time >> TIME_BITS ^ self.era) | (mounted ^ self.mounted) | self.gap.events != 0 {
            self.catch_up(time >> TIME_BITS, mounted);
        }
        self.put(Record::Call { step, method, time });
        self.publish(false);
    }

    /// False for a muted method, except for the return of a call that began before it was muted.
    #[inline]
    fn follow(&mut self, session: &Session, step: Step, method: u32) -> bool {
        if step != Step::Entry && self.open.pop_if(|innermost| *innermost == method).is_some() {
            return true;
        }
        if session.pool.is_muted(method) {
            return false;
        }
        match step {
            Step::Entry if self.open.len() < MAX_OPEN => self.open.push(method),
            Step::Entry => {}
            // The calls inside it ended unseen.
            _ => self.open.truncate(self.open.iter().rposition(|open| *open == method).unwrap_or(usize::MAX)),
        }
        true
    }

    #[cold]
    fn make_room(&mut self, session: &Session) -> bool {
        let spare = session.pool.spare();
        match self.gap.events {
            0 => self.next_block(session, spare, Self::pauses(session), || probes::full()),
            _ => self.next_block(session, 2 * spare, 0, || ()),
        }
    }

    #[cold]
    fn catch_up(&mut self, era: u64, mounted: u64) {
        if core::mem::replace(&mut self.era, era) != era {
            self.put(Record::Era(era));
        }
        if core::mem::replace(&mut self.mounted, mounted) != mounted {
            self.put(Record::Mounted(mounted));
        }
        let Gap { events, closed, opened, mounted: in_gap } = core::mem::take(&mut self.gap);
        if events != 0 {
            self.put(Record::Lost(events));
            if in_gap == mounted {
                self.put(Record::Frames { closed, opened });
            }
        }
    }

    #[cold]
    fn lose(&mut self, session: &Session, step: Step, mounted: u64) {
        if session.is_stopped() {
            return;
        }
        session.pool.lost.fetch_add(1, Relaxed);
        let gap = &mut self.gap;
        // Frames counted so far were another thread's.
        if gap.mounted != mounted {
            *gap = Gap { events: gap.events, mounted, closed: 0, opened: 0 };
        }
        gap.events += 1;
        match (step, gap.opened) {
            (Step::Mount | Step::Unmount, _) => {}
            (Step::Entry, _) => gap.opened += 1,
            (_, 0) => gap.closed += 1,
            _ => gap.opened -= 1,
        }
    }

    /// `None` if there was no room. A thread that `may_sleep` waits for some.
    pub fn note(&mut self, session: &Session, note: Note, names: &[&[u8]], may_sleep: bool) -> Option<()> {
        let text = names.join(&0);
        let pieces = text
            .chunks(7)
            .map(|piece| Record::Text(core::array::from_fn(|at| piece.get(at).map_or(0, |byte| *byte))));
        // An empty piece ends whatever an earlier note left unfinished.
        for record in [Record::Text([0; 7])].into_iter().chain(pieces).chain([Record::Note(note)]) {
            let has_room = self.used < BLOCK_RECORDS
                || match may_sleep {
                    true => self.next_block(session, 0, LONGEST_WAIT_MS, || c::sleep_ms(1)),
                    false => self.next_block(session, 0, Self::pauses(session), || probes::full()),
                };
            has_room.then(|| self.put(record))?;
        }
        self.publish(false);
        Some(())
    }
}
