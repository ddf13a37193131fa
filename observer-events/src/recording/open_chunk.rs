//! The chunk that the recorder is filling.

use std::rc::Rc;

use super::encoding::{EventHeader, HeaderCodec, put_record};
use super::records::{self, Record};
use super::tables::WriteTables;
use crate::event::wait::{OffCpu, UnendedWait, Wakeup};
use crate::event::{Event, Unhooking};

#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// How many of the bytes are checkpoints of open calls.
    pub checkpoint_bytes: usize,
    pub tables: WriteTables,
    pub codec: HeaderCodec,
    pub slots: u32,
    pub current: Option<u32>,
}

impl Chunk {
    pub fn put_unhooking(&mut self, Unhooking { time, pid, method }: Unhooking<'_>) {
        let method = self.tables.method(method, &mut self.bytes);
        put_record(&mut self.bytes, &Record::Unhooking { pid: pid.0, time: time.into(), method });
    }

    pub fn optional_text(&mut self, text: &Option<Rc<str>>) -> Option<u32> {
        text.as_ref().map(|text| self.tables.text(text, &mut self.bytes))
    }

    pub fn wait(&mut self, wait: &UnendedWait) -> records::Wait {
        let (&UnendedWait { time, kind, elapsed_ns, .. }, class) = (wait, self.optional_text(&wait.class));
        let stack = wait.stack.as_ref().map(|stack| self.tables.stack(stack, &mut self.bytes));
        records::Wait { time: time.into(), kind, class, elapsed_ns, stack }
    }

    pub fn off_cpu(&mut self, wait: &OffCpu) -> Record {
        let (detail, owner) = (self.optional_text(&wait.detail), self.optional_text(&wait.owner));
        Record::OffCpu { time: wait.time.into(), kind: wait.kind, detail, owner, elapsed_ns: wait.elapsed_ns }
    }

    pub fn wakeup(&mut self, wakeup: &Wakeup) -> Record {
        let (&Wakeup { time, waker_key, elapsed_ns, .. }, class) =
            (wakeup, self.optional_text(&wakeup.class));
        let waker = self.tables.text(&wakeup.waker, &mut self.bytes);
        Record::Wakeup { time: time.into(), waker, waker_key, class, elapsed_ns }
    }

    /// Declares the event's stack, unless the event's sample already holds the frames.
    #[inline(always)]
    pub fn header_of(&mut self, event: &Event<'_>) -> EventHeader {
        let Event { time, cpu, counters, origin, stack, sample, .. } = *event;
        let stack = stack.filter(|_| sample.is_none()).map(|stack| self.tables.stack(stack, &mut self.bytes));
        EventHeader { time, cpu, counters, origin, stack }
    }
}
