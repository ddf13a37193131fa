//! The agent's worker thread, which lives as long as a session. It hooks loaded classes, and unhooks muted methods.
//!
//! Each batch waits for the pacer, gets a permit from jvmscope, and leaves out the classes that a change would harm.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use super::batches::Batches;
use super::class_sampler::ClassSampler;
use super::classes::Instrumenter;
use super::jni::Handle;
use super::loaded::{self, ClassName};
use super::session::Session;
use super::socket::Socket;
use super::stacks::Stacks;
use super::{busy_loops, sys, virtual_threads};
use crate::message::{self, BatchPermit, Message};
use crate::rewrite::SkipReason;

const IDLE_WAIT_MS: u32 = 100;
/// A thread of the program may be waiting for the worker to notice its request.
const REQUEST_WAIT_MS: u32 = 5;
const PACER_WAIT_MS: u32 = 10;
/// When one method is muted, others usually follow soon, so the worker waits to unhook them together.
const UNHOOKING_DELAY_NS: u64 = 500_000_000;

pub struct Worker<'a, 'b> {
    session: &'a Session,
    socket: &'a Socket,
    batches: &'a mut Batches<'b>,
    class_sampler: Option<ClassSampler>,
    /// The classes to rewrite, in order.
    queue: Vec<ClassName>,
    is_ready: bool,
    is_out_of_memory: bool,
    seen_unhook_requests: u64,
    unhook_at_ns: Option<u64>,
    /// The muted methods whose classes have been queued.
    unhooked: BTreeSet<u32>,
    /// Some dormant hooks may be on for methods that are muted.
    has_muted_switches: bool,
}

impl<'a, 'b> Worker<'a, 'b> {
    pub fn new(session: &'a Session, socket: &'a Socket, batches: &'a mut Batches<'b>) -> Self {
        Self {
            session,
            socket,
            batches,
            class_sampler: None,
            queue: Vec::new(),
            is_ready: true,
            is_out_of_memory: false,
            seen_unhook_requests: 0,
            unhook_at_ns: None,
            unhooked: BTreeSet::new(),
            has_muted_switches: false,
        }
    }

    /// Queues the classes that were loaded before the session began.
    pub fn queue_loaded(&mut self, instrumenter: Instrumenter<'_>) {
        let selected = instrumenter.select_loaded(|_| false);
        let (due, sampled) = (selected.due.len() as u64, selected.sampled as u64);
        self.socket.send(&Message::Matched {
            classes: due + sampled + (selected.skipped.len() + selected.switched_on) as u64,
            sampled,
        });
        if self.session.narrow_includes().count() < self.session.includes.len() {
            self.class_sampler =
                Some(ClassSampler::new(selected.skipped.into_iter().chain(selected.due.clone()).collect()));
        }
        (self.queue, self.is_ready) = (selected.due, false);
        if self.queue.is_empty() {
            self.request_permit();
        }
    }

    /// Waits, detached from the JVM, until there is work. Returns false once jvmscope has gone.
    pub fn await_work(&mut self) -> bool {
        while !self.socket.is_readable(self.idle_wait_ms()) {
            self.queue_muted();
            let is_asked =
                self.session.resolving_done.load(SeqCst) < self.session.resolving_asked.load(SeqCst);
            if (!self.queue.is_empty() || self.has_muted_switches || is_asked) && !self.session.is_stopped() {
                return true;
            }
        }
        false
    }

    /// Returns when there is no more to do for now.
    pub fn work(&mut self, instrumenter: Instrumenter<'_>, stacks: &mut Stacks) {
        let follows = self.class_sampler.is_some() && stacks.has_virtual_threads();
        if follows {
            virtual_threads::follow(instrumenter.jvm.jvmti);
        }
        self.work_until_idle(instrumenter, stacks);
        if follows {
            virtual_threads::stop_following(instrumenter.jvm.jvmti, instrumenter.jni);
        }
    }

    fn work_until_idle(&mut self, instrumenter: Instrumenter<'_>, stacks: &mut Stacks) {
        while !self.session.is_stopped() {
            self.queue_muted();
            if core::mem::take(&mut self.has_muted_switches) {
                self.session.switches.switch_off_muted(self.session, instrumenter.jni);
            }
            let asked = self.session.resolving_asked.load(SeqCst);
            if self.session.resolving_done.load(SeqCst) < asked {
                self.queue.splice(..0, instrumenter.select_unresolved());
            }
            if let Some(class_sampler) = &mut self.class_sampler {
                if sys::monotonic_ns() >= class_sampler.next_sample_ns {
                    class_sampler.sample(self.session, stacks);
                }
                for name in class_sampler.take_wave(!self.queue.is_empty()) {
                    self.session.with_class(&name, |state| state.was_sampled = true);
                    self.queue.push(name);
                }
            }
            // The first wave joins the first batch.
            let is_waiting =
                self.class_sampler.as_ref().is_some_and(|class_sampler| !class_sampler.has_had_wave);
            if !is_waiting
                && !self.queue.is_empty()
                && self.batches.pacer.is_ready(self.queue.len(), sys::monotonic_ns())
            {
                self.retransform_batch(instrumenter, stacks);
            }
            let is_sampled = |name: &ClassName| self.session.class_is(name, |state| state.was_sampled);
            if self.queue.iter().all(is_sampled) {
                self.session.resolving_done.store(asked, SeqCst);
            }
            if !self.is_ready && !is_waiting && self.queue.iter().all(is_sampled) {
                self.is_ready = true;
                instrumenter.note_ready();
            }
            if self.queue.is_empty() && self.class_sampler.is_none()
                || self.socket.is_readable(self.wait_ms())
            {
                return;
            }
        }
    }

    fn idle_wait_ms(&self) -> u32 {
        if self.session.is_flat { IDLE_WAIT_MS } else { REQUEST_WAIT_MS }
    }

    fn wait_ms(&self) -> u32 {
        let most_ms = if self.queue.is_empty() { self.idle_wait_ms() } else { PACER_WAIT_MS };
        let until_sample =
            |class_sampler: &ClassSampler| class_sampler.next_sample_ns.saturating_sub(sys::monotonic_ns());
        let sample_ms = self
            .class_sampler
            .as_ref()
            .map_or(u64::MAX, |class_sampler| until_sample(class_sampler).div_ceil(1_000_000));
        sample_ms.min(most_ms.into()) as u32
    }

    fn queue_muted(&mut self) {
        let (pool, now_ns) = (&self.session.pool, sys::monotonic_ns());
        if core::mem::replace(&mut self.seen_unhook_requests, pool.unhook_requests.load(Acquire))
            != self.seen_unhook_requests
        {
            self.unhook_at_ns.get_or_insert(now_ns + UNHOOKING_DELAY_NS);
        }
        if self.unhook_at_ns.take_if(|due_ns| now_ns >= *due_ns).is_none() {
            return;
        }
        self.has_muted_switches = !self.session.switches.is_empty();
        let mut muted = Vec::new();
        self.session.classes.with(|classes| {
            for (name, state) in classes {
                let known = self.unhooked.len();
                self.unhooked.extend(state.ids.values().filter(|id| pool.is_muted(**id)));
                if self.unhooked.len() > known {
                    muted.push(name.clone());
                }
            }
        });
        self.queue.retain(|name| muted.binary_search(name).is_err());
        self.queue.splice(..0, muted);
    }

    /// Asks jvmscope for a permit for the next batch. Returns `None` if jvmscope has gone.
    fn request_permit(&self) -> Option<BatchPermit> {
        self.socket.send(&Message::RequestBatch);
        let permit = BatchPermit::decode(self.socket.receive(&mut alloc::vec![0; message::MAX_BYTES])?.0)?;
        self.session.headroom_bytes.store(permit.headroom_bytes, Relaxed);
        Some(permit)
    }

    fn retransform_batch(&mut self, instrumenter: Instrumenter<'_>, stacks: &mut Stacks) {
        let size = self.batches.pacer.batch_size().min(self.queue.len());
        let mut batch = BTreeSet::from_iter(self.queue.drain(..size));
        let found = busy_loops::find_busy(
            instrumenter.jvm,
            instrumenter.jni,
            self.session.config,
            stacks,
            |class, _| batch.contains(class),
        );
        let Some(permit) = self.request_permit() else { return };
        let busy = found.busy.iter().map(|name| (name.as_slice(), SkipReason::BusyLoop));
        for (name, why) in busy.chain(permit.debugged.iter().map(|name| (name, SkipReason::HasBreakpoint))) {
            if batch.remove(name) {
                self.skip(instrumenter, name, why);
            }
        }
        for (class, method) in found.on_stacks.into_iter().filter(|(class, _)| batch.contains(class)) {
            self.session.with_class(&class, |state| state.had_frames.extend([method]));
        }
        loaded::with_classes(
            instrumenter.jvm.jvmti,
            instrumenter.jni,
            |name| batch.contains(name),
            |mut classes| {
                self.keep_what_fits(instrumenter, &mut classes, permit.headroom_bytes);
                self.batches.retransform(&classes, &mut |name| {
                    instrumenter.report_skipped(name, SkipReason::Rejected)
                });
            },
        );
        self.batches.report(self.queue.len());
    }

    /// Reports a skipped class. A class that was already changed only keeps its muted hooks, which needs no report.
    fn skip(&self, instrumenter: Instrumenter<'_>, name: &[u8], why: SkipReason) {
        if !self.session.class_is(name, |state| state.is_changed) {
            instrumenter.report_skipped(name, why);
        }
    }

    /// Keeps in `classes` only those that the JVM has enough memory to change and later to restore.
    fn keep_what_fits(
        &mut self,
        instrumenter: Instrumenter<'_>,
        classes: &mut Vec<(Handle, ClassName)>,
        headroom_bytes: u64,
    ) {
        let (mut needed, mut too_large) = (self.session.restoring_bytes.load(Relaxed), Vec::new());
        classes.retain(|(class, name)| {
            let versions = if self.session.class_is(name, |state| state.is_changed) { 1 } else { 2 };
            needed += versions * loaded::metadata_bytes_of(instrumenter.jvm.jvmti, *class);
            if needed > headroom_bytes {
                too_large.push(name.clone());
            }
            needed <= headroom_bytes
        });
        if too_large.is_empty() {
            return;
        }
        // The sizes are estimates. While some classes fit, the rest are queued again for a new measurement.
        if !classes.is_empty() {
            self.queue.splice(..0, too_large);
            return;
        }
        if !core::mem::replace(&mut self.is_out_of_memory, true) {
            self.socket.send(&Message::OutOfMemory);
        }
        self.class_sampler = None;
        for name in too_large.into_iter().chain(core::mem::take(&mut self.queue)) {
            self.skip(instrumenter, &name, SkipReason::LowMemory);
        }
    }
}
