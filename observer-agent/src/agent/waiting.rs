//! Holds a thread back while the worker hooks a loaded class in which that thread has just found selected code.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::classes::Instrumenter;
use super::jni::Handle;
use super::jvm::Jvm;
use super::loaded::ClassName;
use super::sys;
use crate::hierarchy::Hierarchy;
use crate::pacing;

/// The pacer may hold a batch back for a whole window, and a wait that ends sooner would be for nothing.
const MAX_WAIT_NS: u64 = pacing::WINDOW_NS + 1_000_000_000;
/// Under an overhead budget, no thread waits once the waits of a run add up to this.
const MAX_TOTAL_WAIT_NS: u64 = 10_000_000_000;

impl Instrumenter<'_> {
    /// Asks the worker to hook those of `classes` that are unresolved. Returns the number of the last request for any of them.
    pub fn request_hooks(&self, hierarchy: &Hierarchy, classes: &[ClassName]) -> u64 {
        let request = |class: &ClassName| {
            if hierarchy.unresolved.contains(class) {
                let asked = self.session.resolving_asked.fetch_add(1, SeqCst) + 1;
                self.session.with_class(class, |state| state.request = asked);
            }
            self.session.classes.with(|classes| Some(classes.get(class)?.request))
        };
        classes.iter().filter_map(request).max().unwrap_or(0)
    }

    /// Without this wait, the first calls would go unseen.
    pub fn await_hooks(&self, request: u64, loader: Option<Handle>) {
        let (session, pool, began_ns) = (self.session, &self.session.pool, sys::monotonic_ns());
        let is_pending = || session.resolving_done.load(SeqCst) < request && !session.is_stopped();
        // A thread that changes classes for the agent would wait for itself.
        let is_agents = self.thread.is_worker.get() || self.thread.batch_classes_left.get() > 0;
        if is_agents || !session.is_ready.load(SeqCst) || !is_pending() {
            return;
        }
        // The worker may need the loader's lock to verify the class.
        let may_wait = (!session.config.may_sample || pool.waited_ns.load(Relaxed) < MAX_TOTAL_WAIT_NS)
            && !loader.is_some_and(|loader| Jvm::holds_lock(self.jni, loader));
        while may_wait && is_pending() && sys::monotonic_ns() - began_ns < MAX_WAIT_NS {
            sys::sleep_ms(1);
        }
        pool.waited_ns.fetch_add(sys::monotonic_ns() - began_ns, Relaxed);
        pool.late_hookings.fetch_add(is_pending().into(), Relaxed);
    }
}
