//! The agent's thread for heap sampling. It sets the interval, sweeps the samples after collections, and reports.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::outbox::Outbox;
use super::tracker::Tracker;
use super::{IS_EXITING, chooser, sampler};
use crate::agent::jni::Jni;
use crate::agent::jvmti::Jvmti;
use crate::agent::socket::Socket;
use crate::agent::sys;
use crate::live::interval::{IntervalControl, Totals};
use crate::live::protocol::Record;

const STEP_MS: u32 = 50;
/// jvmscope empties the socket about this often.
const SENDING_STEP_MS: u32 = 5;
/// This part of the agent's share is for sweeps, and the rest is for samples.
const SWEEPING_PART: f64 = 0.2;

pub struct Worker {
    jvmti: Jvmti,
    tracker: Tracker,
    outbox: Outbox,
    interval: IntervalControl,
    share: f64,
    has_collected: bool,
    next_sweep_ns: u64,
    reported_ns: u64,
}

fn totals() -> Totals {
    Totals {
        time_ns: sys::monotonic_ns(),
        cpu_ns: sys::process_cpu_ns(),
        spent_ns: sampler::SPENT_NS.load(Relaxed),
    }
}

pub fn first_interval(share: f64) -> IntervalControl {
    IntervalControl::new(share * (1.0 - SWEEPING_PART), totals())
}

impl Worker {
    pub fn new(jvmti: Jvmti, jni: Jni, share: f64, interval: IntervalControl) -> Self {
        let (tracker, outbox) = (Tracker::new(jni), Outbox::default());
        Self {
            jvmti,
            tracker,
            outbox,
            interval,
            share,
            has_collected: false,
            next_sweep_ns: 0,
            reported_ns: 0,
        }
    }

    /// Returns once jvmscope has asked for the last report or has gone, or the JVM is exiting.
    pub fn run(&mut self, socket: &Socket) {
        while !IS_EXITING.load(SeqCst) {
            self.step();
            self.outbox.flush(socket);
            if socket.is_readable(if self.outbox.is_empty() { STEP_MS } else { SENDING_STEP_MS }) {
                return;
            }
        }
    }

    fn step(&mut self) {
        let (now_ns, spent_ns) = (sys::monotonic_ns(), sampler::SPENT_NS.load(Relaxed));
        if self.interval.is_due(now_ns, spent_ns) {
            self.interval.review(totals());
            chooser::set_interval(self.jvmti, self.interval.bytes);
        }
        self.tracker.add(sampler::take());
        self.has_collected |= self.tracker.notices_collection();
        self.tracker.prepare_for_collection();
        // While jvmscope is not reading, the samples wait here, where their size is limited.
        if !self.outbox.is_empty() {
            return;
        }
        if now_ns >= self.next_sweep_ns && core::mem::take(&mut self.has_collected) {
            let began_ns = sys::thread_cpu_ns();
            self.tracker.sweep(&mut self.outbox);
            let cost_ns = sys::thread_cpu_ns() - began_ns;
            self.next_sweep_ns =
                now_ns.saturating_add((cost_ns as f64 / (self.share * SWEEPING_PART)) as u64);
        }
        if core::mem::replace(&mut self.reported_ns, spent_ns) != spent_ns {
            self.report_progress();
        }
    }

    fn report_progress(&mut self) {
        self.outbox.add(&Record::Progress {
            spent_ns: sampler::SPENT_NS.load(Relaxed) + sys::thread_cpu_ns(),
            samples: self.tracker.samples,
            lost: sampler::LOST.load(Relaxed),
            is_steering: chooser::is_steering(),
            missed_percent: chooser::missed_percent(),
        });
    }

    /// Deletes every weak reference, and returns the last report.
    pub fn finish(mut self) -> Outbox {
        self.tracker.add(sampler::take());
        self.tracker.notices_collection();
        self.tracker.sweep(&mut self.outbox);
        self.report_progress();
        self.outbox.add(&Record::Ended);
        self.tracker.release();
        self.outbox
    }
}
