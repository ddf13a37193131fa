//! Retransforms classes a batch at a time, and measures how long each batch stops the JVM.

use super::java::Java;
use super::jni::Handle;
use super::loaded::Name;
use super::socket::Socket;
use super::threads::Thread;
use super::{c, probes};
use crate::message::Message;
use crate::pacing::Pacer;

/// Before this JDK, the JVM goes through all of its classes once for each class of a batch.
const ONE_PASS_A_BATCH_SINCE: u32 = 13;

pub struct Batches<'a> {
    java: &'a Java,
    thread: &'a Thread,
    socket: &'a Socket,
    pub pacer: Pacer,
}

impl<'a> Batches<'a> {
    pub fn new(java: &'a Java, thread: &'a Thread, socket: &'a Socket) -> Self {
        let pacer = Pacer::new(if java.release < ONE_PASS_A_BATCH_SINCE { 8 } else { 64 });
        Self { java, thread, socket, pacer }
    }

    /// One class that the JVM refuses fails its whole batch, with no stop, so such a batch is split.
    pub fn retransform(&mut self, classes: &[(Handle, Name)], on_refusal: &mut impl FnMut(&[u8])) {
        if classes.is_empty() || self.attempt(classes) {
            return;
        }
        if let [(_, name)] = classes {
            return on_refusal(name);
        }
        for half in classes.chunks(classes.len().div_ceil(2)) {
            self.wait_for_turn();
            self.retransform(half, on_refusal);
        }
    }

    fn attempt(&mut self, classes: &[(Handle, Name)]) -> bool {
        self.thread.unoffered.set(classes.len());
        let done =
            self.java.jvmti.retransform(&alloc::vec::Vec::from_iter(classes.iter().map(|(class, _)| *class)));
        self.thread.unoffered.set(0);
        if let Some(began_ns) = self.thread.offered_at_ns.take() {
            probes::stop(0);
            let now_ns = c::monotonic_ns();
            if done {
                self.pacer.record(classes.len(), now_ns - began_ns, now_ns);
            }
        }
        done
    }

    /// Only the agent's own thread can wait. Any other is starting a JVM that serves nobody yet.
    pub fn wait_for_turn(&self) {
        while self.thread.is_own.get() && !self.pacer.is_ready(c::monotonic_ns()) {
            c::sleep_ms(10);
        }
    }

    pub fn report(&self, classes_left: usize) {
        self.socket.send(&Message::Progress { classes_left: classes_left as u64, stops: self.pacer.stops });
    }
}
