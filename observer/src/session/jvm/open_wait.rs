//! A thread's current wait, which is followed so that a wait that never ends can be shown.
//!
//! A stack at every wait would slow the JVM. The stack of a thread that has waited for long does not change, so it is
//! read from outside, while the probes are still attached to report whether the thread moves on.

use std::rc::Rc;

use observer_events::event::jvm::Safepoint;
use observer_events::event::stack::Stack;
use observer_events::event::wait::{UnendedWait, WaitKind};
use observer_events::event::{Time, Value};
use observer_events::stream::{EventPipeline, ThreadState};

use super::traced::Jvm;
use crate::capture::endpoint::Endpoint;
use crate::clock::monotonic_ns;
use crate::session::probes::WaitEdge;

/// A wait gets its stack once it is this old.
pub const LONG_WAIT_NS: u64 = 100_000_000;

#[derive(Clone)]
pub struct OpenWait {
    pub kind: WaitKind,
    pub began: Time,
    pub is_examined: bool,
    class: Option<Rc<str>>,
    stack: Option<Rc<Stack>>,
}

impl OpenWait {
    /// The wait that `thread` is in after an event with these `values`.
    pub fn after(edge: WaitEdge, thread: &ThreadState, time: Time, values: &[Value]) -> Option<Self> {
        let WaitEdge::Begin { kind, class_at } = edge else { return None };
        // From JDK 24 a virtual thread unmounts for these waits, and no probe says when they end.
        if matches!(kind, WaitKind::Lock | WaitKind::Wait) && thread.thread.virtual_id.is_some() {
            return None;
        }
        let class = class_at
            .and_then(|position| values.get(position)?.text().filter(|class| !class.is_empty()).cloned());
        Some(Self { kind, began: time, is_examined: false, class, stack: thread.stack.clone() })
    }

    /// Takes a wait in the kernel.
    pub fn for_endpoint((kind, class): Endpoint, began: Time) -> Self {
        Self { kind, began, is_examined: false, class, stack: None }
    }

    pub fn endpoint(&self) -> Endpoint {
        (self.kind, self.class.clone())
    }

    /// Gives a copy that has the stack and the park blocker, as read from the JVM now.
    pub fn examined(&self, inner_tid: u32, jvm: &mut Jvm) -> Self {
        let mut wait = Self { is_examined: true, ..self.clone() };
        if let Some(reader) = &mut jvm.reader
            && let Some(java_thread) = reader.java_thread(inner_tid, monotonic_ns() - LONG_WAIT_NS)
        {
            if wait.kind == WaitKind::Park && wait.class.is_none() {
                wait.class = reader.blocker_class(inner_tid);
            }
            wait.stack = wait.stack.or_else(|| jvm.stacks.of_blocked_thread(&reader.vm, java_thread));
        }
        wait
    }

    /// `None` if the wait's end may have fallen into a gap.
    pub fn into_unended(self, jvm: &Jvm, pipeline: &EventPipeline, time: Time) -> Option<UnendedWait> {
        let Self { kind, began, class, stack, .. } = self;
        let elapsed_ns = time.running_ns.saturating_sub(began.running_ns);
        let is_certain = kind.family().is_none_or(|family| {
            let window = pipeline.windows.get(&(jvm.process.pid, family));
            !jvm.probes.is_shed(family) && window.is_none_or(|window| window.attached_ns <= began.running_ns)
        });
        // Every JVM exits inside a safepoint, so only a stalled safepoint is reported.
        (is_certain && (kind != WaitKind::Safepoint || elapsed_ns >= Safepoint::STALLED_NS))
            .then_some(UnendedWait { time, kind, class, elapsed_ns, stack })
    }
}
