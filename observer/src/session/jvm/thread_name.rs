//! Keeps a thread's Java name up to date.
//!
//! A thread that starts or renames itself reports its name in the event stream, which is exact. Any other name is
//! read from the JVM's heap, a little after the event.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use observer_events::event::Thread;
use observer_events::stream::{EventPipeline, ThreadState};

use super::traced::Jvm;
use crate::clock::monotonic_ns;

/// A rename by another thread fires no probe, so an active thread's name is read again this often.
const RECHECK_NS: u64 = 1_000_000_000;
const FLIGHT_RECHECK_NS: u64 = 30 * RECHECK_NS;
const FIRST_RETRY_NS: u64 = 1_000_000;
const LONGEST_RETRY_NS: u64 = 60 * RECHECK_NS;

#[derive(Default)]
pub struct NameTracker {
    /// The name is read from the heap at the first event after this time.
    due_ns: u64,
    retry_ns: u64,
    /// When the heap first showed that the thread's `main` method had returned.
    after_main_ns: Option<u64>,
    /// The thread has had a requested event, shown or not.
    has_fired: bool,
}

impl NameTracker {
    /// Has the name read again at the next event.
    pub fn invalidate(&mut self) {
        (self.due_ns, self.retry_ns) = (0, 0);
    }

    /// The agent reports every rename from here on, so the heap could only be ahead of it.
    pub fn stop_reading(&mut self) {
        self.due_ns = u64::MAX;
    }

    /// Sets a name that an event at `event_ns` has reported.
    pub fn set(
        &mut self,
        state: &mut ThreadState,
        name: Rc<str>,
        pipeline: &mut EventPipeline,
        event_ns: u64,
    ) {
        pipeline.rename(state, Some(name));
        self.confirm(event_ns, pipeline);
    }

    /// Sets a name that the thread got at some unknown earlier time.
    pub fn set_late(&self, state: &mut ThreadState, name: Option<Rc<str>>, pipeline: &mut EventPipeline) {
        let (was_named, was_shown) = (state.thread.java_name.is_some(), state.is_shown());
        pipeline.rename(state, name);
        pipeline.totals.late_renames +=
            u64::from(was_named && self.has_fired && was_shown != state.is_shown());
    }

    #[inline]
    pub fn before_event(
        &mut self,
        state: &mut ThreadState,
        inner_tid: u32,
        jvm: &mut Jvm,
        pipeline: &mut EventPipeline,
        event_ns: u64,
    ) {
        if event_ns >= self.due_ns {
            self.read_from_heap(state, inner_tid, jvm, pipeline, event_ns);
        }
        self.has_fired = true;
    }

    #[cold]
    fn read_from_heap(
        &mut self,
        state: &mut ThreadState,
        inner_tid: u32,
        jvm: &mut Jvm,
        pipeline: &mut EventPipeline,
        event_ns: u64,
    ) {
        let name = jvm.reader.as_mut().and_then(|reader| reader.thread_name(inner_tid, event_ns));
        if name.as_deref() == Some(Thread::AFTER_MAIN) {
            // A stripped JDK without USDT probes has no probe for this rename.
            self.after_main_ns.get_or_insert_with(monotonic_ns);
        }
        // If some thread has renamed itself since the event, the heap may be ahead of the stream.
        let renamed_at_ns = jvm.attachment.state().renamed_at_ns.load(SeqCst);
        let may_be_ahead = renamed_at_ns.max(self.after_main_ns.unwrap_or(0)) > event_ns;
        let known = &state.thread.java_name;
        if name.is_none() || may_be_ahead && known.is_some() && name != *known {
            self.retry_ns = (self.retry_ns * 2).clamp(FIRST_RETRY_NS, LONGEST_RETRY_NS);
            self.due_ns = event_ns + self.retry_ns;
            return;
        }
        if state.java_id == 0 && !pipeline.has_stack_pointers {
            // The agent could not give the id: the thread was carrying a virtual thread, or the JVM was not yet up.
            state.java_id = jvm.reader.as_ref().and_then(|reader| reader.java_id(inner_tid)).unwrap_or(0);
        }
        self.set_late(state, name, pipeline);
        self.confirm(event_ns, pipeline);
    }

    fn confirm(&mut self, at_ns: u64, pipeline: &EventPipeline) {
        (self.due_ns, self.retry_ns) =
            (at_ns + if pipeline.is_flight() { FLIGHT_RECHECK_NS } else { RECHECK_NS }, 0);
    }
}
