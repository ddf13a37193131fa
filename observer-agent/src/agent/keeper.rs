//! The agent's own thread, for the length of a session: it hooks loaded classes, and unhooks muted methods.
//!
//! Each batch waits for its turn, is cleared with jvmscope, and leaves out the classes that changing would harm.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use super::batches::Batches;
use super::classes::Work;
use super::discovery::Discovery;
use super::jni::Handle;
use super::loaded::{self, Name};
use super::session::Session;
use super::socket::Socket;
use super::stacks::Stacks;
use super::{c, loops, virtual_threads};
use crate::message::{self, Clearance, Message};
use crate::record::Note;
use crate::rewrite::Refusal;

const IDLE_WAIT_MS: u32 = 100;
const TURN_WAIT_MS: u32 = 10;
/// One method's muting is soon followed by others'.
const UNHOOKING_DELAY_NS: u64 = 500_000_000;

pub struct Keeper<'a, 'b> {
    session: &'a Session,
    socket: &'a Socket,
    batches: &'a mut Batches<'b>,
    discovery: Option<Discovery>,
    /// The classes to rewrite, in order.
    queue: Vec<Name>,
    is_ready: bool,
    is_out_of_room: bool,
    seen_unhookings: u64,
    unhook_at_ns: Option<u64>,
    /// The muted methods whose classes have been queued.
    unhooked: BTreeSet<u32>,
}

impl<'a, 'b> Keeper<'a, 'b> {
    pub fn new(session: &'a Session, socket: &'a Socket, batches: &'a mut Batches<'b>) -> Self {
        Self {
            session,
            socket,
            batches,
            discovery: None,
            queue: Vec::new(),
            is_ready: true,
            is_out_of_room: false,
            seen_unhookings: 0,
            unhook_at_ns: None,
            unhooked: BTreeSet::new(),
        }
    }

    /// Takes on the classes that were loaded before the session began.
    pub fn adopt_loaded(&mut self, work: Work<'_>) {
        let survey = work.survey(|_| false);
        let (due, sampled) = (survey.due.len() as u64, survey.sampled as u64);
        self.socket.send(&Message::Matched { classes: due + sampled + survey.spared.len() as u64, sampled });
        if self.session.narrow_includes().count() < self.session.includes.len() {
            self.discovery =
                Some(Discovery::new(survey.spared.into_iter().chain(survey.due.clone()).collect()));
        }
        (self.queue, self.is_ready) = (survey.due, false);
        if self.queue.is_empty() {
            self.ask();
        }
    }

    /// Waits, unseen by the JVM, until there is work. False once jvmscope has gone.
    pub fn await_work(&mut self) -> bool {
        while !self.socket.is_readable(IDLE_WAIT_MS) {
            self.queue_muted();
            if !self.queue.is_empty() && !self.session.is_stopped() {
                return true;
            }
        }
        false
    }

    /// Returns when there is no more to do for now.
    pub fn work(&mut self, work: Work<'_>, stacks: &mut Stacks) {
        let follows = self.discovery.is_some() && stacks.has_virtual_threads();
        if follows {
            virtual_threads::follow(work.java.jvmti);
        }
        self.work_until_idle(work, stacks);
        if follows {
            virtual_threads::stop_following(work.java.jvmti, work.jni);
        }
    }

    fn work_until_idle(&mut self, work: Work<'_>, stacks: &mut Stacks) {
        while !self.session.is_stopped() {
            self.queue_muted();
            if let Some(discovery) = &mut self.discovery {
                if c::monotonic_ns() >= discovery.next_sample_ns {
                    discovery.sample(self.session, stacks);
                }
                for name in discovery.take_wave(!self.queue.is_empty()) {
                    self.session.with_class(&name, |state| state.was_sampled = true);
                    self.queue.push(name);
                }
            }
            // The first wave joins the first batch.
            let is_waiting = self.discovery.as_ref().is_some_and(|discovery| !discovery.has_had_wave);
            if !is_waiting && !self.queue.is_empty() && self.batches.pacer.is_ready(c::monotonic_ns()) {
                self.change_batch(work, stacks);
            }
            let is_sampled = |name: &Name| self.session.class_is(name, |state| state.was_sampled);
            if !self.is_ready && !is_waiting && self.queue.iter().all(is_sampled) {
                self.is_ready = true;
                work.note(Note::Ready, &[]);
            }
            if self.queue.is_empty() && self.discovery.is_none() || self.socket.is_readable(self.wait_ms()) {
                return;
            }
        }
    }

    fn wait_ms(&self) -> u32 {
        let most_ms = if self.queue.is_empty() { IDLE_WAIT_MS } else { TURN_WAIT_MS };
        let until_sample = |discovery: &Discovery| discovery.next_sample_ns.saturating_sub(c::monotonic_ns());
        let sample_ms =
            self.discovery.as_ref().map_or(u64::MAX, |discovery| until_sample(discovery).div_ceil(1_000_000));
        sample_ms.min(most_ms.into()) as u32
    }

    fn queue_muted(&mut self) {
        let (pool, now_ns) = (&self.session.pool, c::monotonic_ns());
        if core::mem::replace(&mut self.seen_unhookings, pool.unhookings.load(Acquire))
            != self.seen_unhookings
        {
            self.unhook_at_ns.get_or_insert(now_ns + UNHOOKING_DELAY_NS);
        }
        if self.unhook_at_ns.take_if(|due_ns| now_ns >= *due_ns).is_none() {
            return;
        }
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

    /// `None` if jvmscope has gone.
    fn ask(&self) -> Option<Clearance> {
        self.socket.send(&Message::MayChange);
        let clearance = Clearance::decode(self.socket.receive(&mut alloc::vec![0; message::MAX_BYTES])?.0)?;
        self.session.room_bytes.store(clearance.room_bytes, Relaxed);
        Some(clearance)
    }

    fn change_batch(&mut self, work: Work<'_>, stacks: &mut Stacks) {
        let size = self.batches.pacer.batch_size().min(self.queue.len());
        let mut batch = BTreeSet::from_iter(self.queue.drain(..size));
        let found = loops::find_busy(work.java, work.jni, self.session.orders, stacks, |class, _| {
            batch.contains(class)
        });
        let Some(clearance) = self.ask() else { return };
        let busy = found.busy.iter().map(|name| (name.as_slice(), Refusal::BusyLoop));
        for (name, why) in busy.chain(clearance.debugged.iter().map(|name| (name, Refusal::Debugged))) {
            if batch.remove(name) {
                self.spare(work, name, why);
            }
        }
        for (class, method) in found.on_stacks.into_iter().filter(|(class, _)| batch.contains(class)) {
            self.session.with_class(&class, |state| state.had_frames.extend([method]));
        }
        loaded::with_classes(
            work.java.jvmti,
            work.jni,
            |name| batch.contains(name),
            |mut classes| {
                self.fit(work, &mut classes, clearance.room_bytes);
                self.batches.retransform(&classes, &mut |name| _ = work.leave_alone(name, Refusal::Rejected));
            },
        );
        self.batches.report(self.queue.len());
    }

    /// A class that has been changed already keeps its muted hooks, which needs no word.
    fn spare(&self, work: Work<'_>, name: &[u8], why: Refusal) {
        if !self.session.class_is(name, |state| state.is_changed) {
            work.leave_alone(name, why);
        }
    }

    /// Leaves in `classes` those that there is room to change, and then to restore.
    fn fit(&mut self, work: Work<'_>, classes: &mut Vec<(Handle, Name)>, room_bytes: u64) {
        let (mut needed, mut unfit) = (self.session.restoring_bytes.load(Relaxed), Vec::new());
        classes.retain(|(class, name)| {
            let versions = if self.session.class_is(name, |state| state.is_changed) { 1 } else { 2 };
            needed += versions * loaded::metadata_bytes_of(work.java.jvmti, *class);
            if needed > room_bytes {
                unfit.push(name.clone());
            }
            needed <= room_bytes
        });
        if unfit.is_empty() {
            return;
        }
        // The sizes are guesses, so while some fit, the rest get a fresh measure.
        if !classes.is_empty() {
            self.queue.splice(..0, unfit);
            return;
        }
        if !core::mem::replace(&mut self.is_out_of_room, true) {
            self.socket.send(&Message::OutOfRoom);
        }
        self.discovery = None;
        for name in unfit.into_iter().chain(core::mem::take(&mut self.queue)) {
            self.spare(work, &name, Refusal::NoRoom);
        }
    }
}
