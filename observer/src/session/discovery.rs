//! `--all`: finds the JVMs that run now, and each new one as it comes up. None is ever stopped or waited for.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use observer_events::event::Pid;
use observer_events::notice;

use super::candidate::{Candidate, Mapping};
use super::resolve::Resolver;
use crate::capture::Capture;
use crate::target::{self, Process};

/// A process may load libjvm long before it creates a JVM. The kernel reports its next thread.
const PATIENCE: Duration = Duration::from_secs(1);

/// A process that has libjvm mapped, and whose JVM is not up yet.
struct Pending {
    mapping: Mapping,
    since: Instant,
}

#[derive(Default)]
pub struct Discovery {
    suspects: Vec<Pid>,
    pending: Vec<Pending>,
    /// Kept until they exit, so that each is named once.
    refused: Vec<Process>,
    /// The kernel's count of reports that found the ring full, at the last census.
    missed: Option<u64>,
}

impl Discovery {
    pub fn suspect(&mut self, pid: Pid) {
        if !self.suspects.contains(&pid) {
            self.suspects.push(pid);
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.pending.is_empty() || !self.suspects.is_empty()
    }

    /// Attaches to every JVM that has come up. Those that have ended must have been retired.
    pub fn step(&mut self, capture: &mut Capture, resolver: &mut Resolver) -> Result<()> {
        let missed = capture.control.missed_processes.load(SeqCst);
        if self.missed.replace(missed) != Some(missed) {
            target::threaded_processes()?.for_each(|process| self.suspect(process.pid));
        }
        for pid in std::mem::take(&mut self.suspects) {
            self.examine(pid, resolver);
            // At once, so that few libraries are in memory together.
            self.attach_ready(capture, resolver);
        }
        self.attach_ready(capture, resolver);
        Ok(())
    }

    /// Also forgets those that have exited.
    pub fn count_refused(&mut self) -> usize {
        self.refused.retain(|process| !process.has_exited());
        self.refused.len()
    }

    fn examine(&mut self, pid: Pid, resolver: &Resolver) {
        // The pid's last holder must leave the stream before its next enters it.
        if let Some(jvm) = resolver.jvms.values().find(|jvm| jvm.process.pid == pid) {
            if jvm.notice_end() {
                self.suspect(pid);
            }
            return;
        }
        let mut known =
            self.refused.iter().chain(self.pending.iter().map(|pending| &pending.mapping.process));
        if known.any(|process| process.pid == pid && !process.has_exited()) {
            return;
        }
        let Ok(process) = Process::open(pid) else { return };
        match Mapping::find(process) {
            Ok(found) => self.pending.extend(found.map(|mapping| Pending { mapping, since: Instant::now() })),
            Err(error) => self.refuse(pid, &error),
        }
    }

    fn attach_ready(&mut self, capture: &mut Capture, resolver: &mut Resolver) {
        for Pending { mapping, since } in std::mem::take(&mut self.pending) {
            let (pid, last_try) = (mapping.process.pid, since.elapsed() > PATIENCE);
            // Before the look: a JVM that is not up by then has threads still to start.
            if last_try {
                capture.report_next_thread(pid);
            }
            match mapping.read_vm() {
                Ok(vm) if vm.is_up() => {
                    let attached =
                        Candidate { mapping, vm }.attach(capture, &resolver.probes, resolver.purpose);
                    attached.map_or_else(|error| self.refuse(pid, &error), |jvm| resolver.admit(jvm));
                }
                Err(error) if last_try => self.refuse(pid, &error),
                _ if last_try || mapping.process.has_exited() => {}
                _ => self.pending.push(Pending { mapping, since }),
            }
        }
    }

    fn refuse(&mut self, pid: Pid, why: &anyhow::Error) {
        // A process that is going makes anything fail.
        if let Some(process) = Process::open(pid).ok().filter(|process| !process.is_exiting()) {
            notice::warn(format_args!("not tracing pid {pid}: {why:#}"));
            self.refused.push(process);
        }
    }
}
