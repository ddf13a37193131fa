//! Writes one thread's events, as changes to the state that a reader will have for it.

use std::rc::Rc;

use observer_agent::value::put_number;
use rustc_hash::FxHashMap;

use super::encoding::{DeltaBase, kind, put, put_record};
use super::open_chunk::Chunk;
use super::records::{self, Checkpoint, OpenFrame, Record};
use crate::event::{Event, Method, OpenCalls, Origin, Thread, ThreadCounters, Time};

pub struct RecordedCall {
    method: Rc<Method>,
    began_ns: u64,
    counters: ThreadCounters,
}

pub struct RecordedThread {
    pub thread: Thread,
    pub java_id: i64,
    /// The thread's number in this chunk.
    pub slot: Option<u32>,
    pub delta_base: DeltaBase,
    pub calls: OpenCalls<RecordedCall>,
    pub needs_checkpoint: bool,
    /// The time of the thread's last record.
    pub time: Time,
    /// The bytes written before the last chunk that mentions the thread.
    pub written_before: u64,
    /// The thread is exiting, and a reader synthesises its last returns.
    pub leaving: bool,
    /// The thread's events that have not yet been added to its JVM's count.
    pub uncounted: u64,
}

impl RecordedThread {
    pub fn new(thread: &Thread) -> Self {
        Self {
            thread: thread.clone(),
            java_id: 0,
            slot: None,
            delta_base: DeltaBase::default(),
            calls: OpenCalls::default(),
            needs_checkpoint: true,
            time: Time::default(),
            written_before: 0,
            leaving: false,
            uncounted: 0,
        }
    }

    pub fn count_events(&mut self, by_pid: &mut FxHashMap<u32, u64>) {
        if self.uncounted > 0 {
            *by_pid.entry(self.thread.pid.0).or_default() += std::mem::take(&mut self.uncounted);
        }
    }

    /// Makes this the chunk's current thread, at `depth`.
    #[inline(always)]
    pub fn select(&mut self, thread: &Thread, java_id: i64, depth: u32, time: Time, chunk: &mut Chunk) {
        match self.slot.filter(|_| self.java_id == java_id && self.thread == *thread) {
            None => self.declare(thread, java_id, chunk),
            Some(slot) if chunk.current != self.slot => put(&mut chunk.bytes, (kind::SWITCH, slot)),
            Some(_) => {}
        }
        (chunk.current, self.time) = (self.slot, time);
        if self.needs_checkpoint || depth != self.calls.depth() {
            self.checkpoint(depth, time, chunk);
        }
    }

    #[cold]
    fn declare(&mut self, thread: &Thread, java_id: i64, chunk: &mut Chunk) {
        (self.thread, self.java_id) = (thread.clone(), java_id);
        let slot = *self.slot.get_or_insert(chunk.slots);
        chunk.slots = chunk.slots.max(slot + 1);
        let Thread { pid, tid, uid, gid, virtual_id, .. } = *thread;
        let mut text = |text: &str| chunk.tables.text(text, &mut chunk.bytes);
        let (java_name, kernel_name) =
            (thread.java_name.as_deref().map(&mut text), text(&thread.kernel_name));
        let record = records::Thread {
            slot,
            pid: pid.0,
            tid: tid.0,
            uid,
            gid,
            virtual_id,
            java_id,
            java_name,
            kernel_name,
        };
        put_record(&mut chunk.bytes, &Record::Thread(record));
    }

    #[cold]
    fn checkpoint(&mut self, depth: u32, time: Time, chunk: &mut Chunk) {
        let before = chunk.bytes.len();
        self.needs_checkpoint = false;
        self.calls.set_depth(depth);
        let frames = Vec::from_iter(self.calls.seen().iter().map(|(depth, call)| OpenFrame {
            method: chunk.tables.method(&call.method, &mut chunk.bytes),
            depth: *depth,
            began_ns: call.began_ns,
            cpu_ns: call.counters.cpu_ns,
            hits: call.counters.hits,
        }));
        put_record(&mut chunk.bytes, &Record::Checkpoint(Checkpoint { time: time.into(), depth, frames }));
        chunk.checkpoint_bytes += chunk.bytes.len() - before;
    }

    #[inline(always)]
    pub fn push(&mut self, event: &Event<'_>, method: &Rc<Method>) {
        let began_ns = event.time.earlier_by(event.duration_ns.unwrap_or(0)).running_ns;
        self.calls.push(RecordedCall { method: method.clone(), began_ns, counters: event.counters });
        self.time = event.time;
    }

    #[inline(always)]
    pub fn put_call(
        &mut self,
        event: &Event<'_>,
        kind: u8,
        closes: bool,
        method: &Rc<Method>,
        chunk: &mut Chunk,
    ) {
        let mut header = chunk.header_of(event);
        if closes {
            if self.calls.pop().is_none() {
                header.origin = Origin::EntryLost;
            }
        } else if kind == kind::ENTRY {
            self.push(event, method);
        }
        let is_named = kind == kind::ENTRY || matches!(header.origin, Origin::EntryLost | Origin::Unmatched);
        let named = is_named.then(|| chunk.tables.method(method, &mut chunk.bytes));
        if let Some(captured) = event.captured {
            put_record(&mut chunk.bytes, &Record::Captured(captured.0.clone()));
        }
        chunk.codec.put(&mut chunk.bytes, kind, header, &mut self.delta_base);
        if let Some(position) = named {
            put_number(&mut chunk.bytes, position.into());
        }
    }

    #[inline(never)]
    pub fn put_other(&mut self, event: &Event<'_>, kind: u8, field_count: usize, chunk: &mut Chunk) {
        let (header, values) = (chunk.header_of(event), event.values.iter().take(field_count));
        let fields = Vec::from_iter(values.map(|value| chunk.tables.field(value, &mut chunk.bytes)));
        chunk.codec.put(&mut chunk.bytes, kind, header, &mut self.delta_base);
        put(&mut chunk.bytes, (event.probe.0, fields));
    }
}
