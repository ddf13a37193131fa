//! The copies of stacks that probes send ahead of their events. A probe can be preempted, so they are kept by thread.

use observer_ebpf::record::{Header, SampleRecord, ThreadRecord};
use observer_events::event::sample::Sample;
use observer_events::stream::EventPipeline;
use rustc_hash::FxHashMap;

use super::threads::SampledThreads;
use crate::session::jvm::Registry;
use crate::unwind::StackCopy;

/// A copy whose event has not come after this long belongs to a lost event.
const FORGET_AFTER_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub struct EventCopy {
    time_ns: u64,
    pub stack: StackCopy,
    pub record: Option<SampleRecord>,
}

/// The key is the tid.
#[derive(Default)]
pub struct EventCopies(FxHashMap<u32, EventCopy>);

impl EventCopies {
    /// The copy that a record with this header adds to.
    pub fn of(&mut self, header: &Header) -> &mut EventCopy {
        let copy = self.0.entry(header.tid).or_default();
        copy.time_ns = header.time_ns;
        copy
    }

    /// Takes the copy that came ahead of the event with this header.
    pub fn take(&mut self, header: &Header) -> Option<EventCopy> {
        self.0.remove(&header.tid).filter(|copy| copy.time_ns == header.time_ns)
    }

    pub fn forget_lost(&mut self, now_ns: u64) {
        self.0.retain(|_, copy| copy.time_ns + FORGET_AFTER_NS > now_ns);
    }
}

impl EventCopy {
    /// Gives the record by which the sample is emitted, and the sample, which has no value yet.
    pub fn unwind(
        &self,
        threads: &mut SampledThreads,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) -> Option<(ThreadRecord, Sample)> {
        let record = self.record.as_ref()?;
        let sample =
            threads.unwind(&record.thread, &self.stack.sample(record), Vec::new(), registry, pipeline)?;
        Some((record.thread, sample))
    }
}
