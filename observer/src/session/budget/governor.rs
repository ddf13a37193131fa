//! The thread that keeps each JVM within its budget. The reader cannot, since it may be blocked on its output.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use observer_events::event::coverage::Family;
use rustc_hash::FxHashMap;

use super::Report;
use super::governed::{Governed, Subject};
use crate::agent::HookMeter;
use crate::capture::Bundle;

const QUIET_STEP: Duration = Duration::from_millis(50);
/// While some probes are attached only in windows.
const CYCLING_STEP: Duration = Duration::from_millis(10);

enum Command {
    Admit(Subject),
    Probes(Family, Bundle),
    Hooks(Arc<HookMeter>),
    /// The sender is dropped once the JVM's last report has been made.
    Retire(Sender<()>),
}

pub struct Governor {
    commands: Sender<(u32, Command)>,
    reports: Receiver<Report>,
    /// In time order.
    received: VecDeque<Report>,
}

impl Governor {
    /// `share` is of each JVM's CPU time. `trap_ns` is what a hit costs before its program starts.
    pub fn start(share: f64, trap_ns: u64) -> Result<Self> {
        let ((commands, inbox), (outbox, reports)) = (channel(), channel());
        let report = move |report| drop(outbox.send(report));
        std::thread::Builder::new()
            .name("budget".into())
            .spawn(move || govern(share, trap_ns, &inbox, &report))?;
        Ok(Self { commands, reports, received: VecDeque::new() })
    }

    fn send(&self, instance: u32, command: Command) {
        // The thread runs for as long as this sender lives.
        let _ = self.commands.send((instance, command));
    }

    /// Changes nothing for a JVM that it has already.
    pub fn admit(&self, subject: Subject) {
        self.send(subject.instance, Command::Admit(subject));
    }

    pub fn add_probes(&self, instance: u32, family: Family, bundle: Bundle) {
        self.send(instance, Command::Probes(family, bundle));
    }

    pub fn add_hooks(&self, instance: u32, hooks: Arc<HookMeter>) {
        self.send(instance, Command::Hooks(hooks));
    }

    /// Returns the JVM's remaining reports, once its probes are being detached.
    pub fn retire(&mut self, instance: u32) -> Vec<Report> {
        let (done, awaited) = channel();
        self.send(instance, Command::Retire(done));
        let _ = awaited.recv();
        self.receive();
        let (own, others) =
            self.received.drain(..).partition::<Vec<_>, _>(|report| report.instance == instance);
        self.received = others.into();
        own
    }

    /// Comes after the ring's end has been read, so that no record there is later than a report still unseen.
    pub fn receive(&mut self) {
        self.received.extend(self.reports.try_iter());
    }

    #[inline]
    pub fn next_time_ns(&self) -> Option<u64> {
        self.received.front().map(|report| report.time_ns)
    }

    pub fn take_report(&mut self) -> Option<Report> {
        self.received.pop_front()
    }
}

fn govern(share: f64, trap_ns: u64, inbox: &Receiver<(u32, Command)>, report: &impl Fn(Report)) {
    let (mut jvms, mut next_step) = (FxHashMap::<u32, Governed>::default(), Instant::now());
    loop {
        match inbox.recv_timeout(next_step.saturating_duration_since(Instant::now())) {
            Ok((instance, Command::Admit(subject))) => {
                jvms.entry(instance).or_insert_with(|| Governed::new(subject, share, trap_ns));
            }
            Ok((instance, Command::Probes(family, bundle))) => {
                if let Some(jvm) = jvms.get_mut(&instance) {
                    jvm.add(family, bundle);
                }
            }
            Ok((instance, Command::Hooks(hooks))) => {
                if let Some(jvm) = jvms.get_mut(&instance) {
                    jvm.hooks = Some(hooks);
                }
            }
            Ok((instance, Command::Retire(_done))) => {
                if let Some(jvm) = jvms.remove(&instance) {
                    jvm.close(report);
                }
            }
            Err(RecvTimeoutError::Timeout) => {
                for (_, jvm) in jvms.extract_if(|_, jvm| jvm.is_over()) {
                    jvm.close(report);
                }
                for jvm in jvms.values_mut() {
                    jvm.step(report);
                }
                let step = if jvms.values().any(Governed::is_cycling) { CYCLING_STEP } else { QUIET_STEP };
                next_step = Instant::now() + step;
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
