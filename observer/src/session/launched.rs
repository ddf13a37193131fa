//! A launched command's part in a run: its JVMs' holds and pauses, and when it is over.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use observer_ebpf::record::{Header, HoldRecord};
use observer_events::event::{Pid, Update};
use observer_events::notice;

use super::hooks::Hook;
use super::jvm::{Jvm, Stage};
use super::resolve::Resolver;
use crate::capture::Capture;
use crate::clock::monotonic_ns;
use crate::target::{Launch, Process};

/// How long processes that the command left behind get to become JVMs, as in `sh -c 'java Main &'`.
const STRAGGLER_GRACE: Duration = Duration::from_secs(2);

pub struct Launched {
    pub launch: Launch,
    pub traced_jvms: usize,
    /// Why the last JVM that could not serve was skipped.
    pub refusal: Option<anyhow::Error>,
    pub paused_ns: u64,
    last_needed: Instant,
    /// The command has ended by itself, and left a JVM running.
    pub outlived: bool,
}

impl Launched {
    pub fn new(launch: Launch) -> Self {
        Self {
            launch,
            traced_jvms: 0,
            refusal: None,
            paused_ns: 0,
            last_needed: Instant::now(),
            outlived: false,
        }
    }

    /// Does what the hold is for. The process is continued whatever comes of that.
    pub fn on_hold(
        &mut self,
        hold: &HoldRecord,
        capture: &mut Capture,
        resolver: &mut Resolver,
    ) -> Result<()> {
        let pid = Pid(hold.pid as u32);
        if hold.header.probe == Header::LIBJVM_MAPPED {
            let Ok(process) = Process::open(pid).map(Arc::new) else { return Ok(()) };
            self.launch.adopt(&process);
            match Jvm::on_mapped(process.clone(), capture, &resolver.probes) {
                Ok((jvm, refusal)) => {
                    refusal.into_iter().for_each(|refusal| self.skip(&process, refusal));
                    resolver.jvms.insert(jvm.attachment.instance, jvm);
                }
                Err(error) => self.skip(&process, error),
            }
            return self.launch.resume(&process, true);
        }

        let live = |jvm: &&mut Jvm| jvm.process.pid == pid && !jvm.has_ended();
        let Some(jvm) = resolver.jvms.values_mut().find(live) else { return Ok(()) };
        let hook = resolver.probes.get(usize::from(hold.header.probe)).and_then(|probe| probe.hook);
        let was_counted = jvm.stage == Stage::Traced && self.traced_jvms > 0;
        let prepared = match (hook, jvm.stage) {
            (Some(Hook::CreateVm), Stage::Starting) => jvm.on_create(hold.argument).and_then(|()| {
                if resolver.hooked.is_some() {
                    jvm.invite_agent(hold.argument, hold.stack_pointer)?;
                }
                // It has no flags to set, and no mark at which to set them.
                if !jvm.has_probes {
                    jvm.stage = Stage::Traced;
                    self.traced_jvms += 1;
                }
                Ok(())
            }),
            (Some(Hook::CreateVm), _) => jvm.on_create(hold.argument),
            (Some(Hook::InitBegin), Stage::Starting) => jvm.on_init(&resolver.probes).map(|()| {
                self.traced_jvms += 1;
            }),
            // Only now has it chosen its collector.
            (Some(Hook::LaidOut), _) => jvm.on_laid_out(capture, &resolver.probes).map(|()| {
                jvm.info().iter().for_each(|info| resolver.pipeline.update(Update::JvmBegan(info)));
            }),
            // At a shutdown, the events before it have now been named.
            _ => Ok(()),
        };
        if let Err(error) = prepared.with_context(|| format!("cannot prepare pid {pid}")) {
            self.traced_jvms -= usize::from(was_counted);
            jvm.stage = Stage::Skipped;
            jvm.attachment.state().ended.store(1, SeqCst);
            self.skip(&jvm.process, error);
        }
        jvm.pauses.add(hold.header.time_ns, monotonic_ns());
        let held_again =
            jvm.stage != Stage::Skipped && matches!(hook, Some(Hook::CreateVm | Hook::InitBegin));
        let (process, instance) = (jvm.process.clone(), jvm.attachment.instance);
        resolver.govern(instance);
        self.launch.resume(&process, held_again)
    }

    fn skip(&mut self, process: &Process, why: anyhow::Error) {
        if !process.has_exited() {
            notice::warn(format_args!("not tracing pid {}: {why:#}", process.pid));
        }
        self.refusal = Some(why);
    }

    /// Continues each JVM that was paused before `read_until_ns`, up to which the ring and the agents' calls
    /// have been read.
    pub fn resume_paused(&mut self, resolver: &mut Resolver, read_until_ns: u64) -> Result<()> {
        for jvm in resolver.jvms.values_mut() {
            self.resume_if_paused(jvm, read_until_ns)?;
        }
        self.launch.continue_stopped_ancestors();
        Ok(())
    }

    pub fn resume_if_paused(&mut self, jvm: &mut Jvm, before_ns: u64) -> Result<()> {
        let paused_at = &jvm.attachment.state().paused_at_ns;
        if (1..before_ns).contains(&paused_at.load(SeqCst)) {
            self.paused_ns += jvm.pauses.add(paused_at.swap(0, SeqCst), monotonic_ns());
            self.launch.resume(&jvm.process, false)?;
        }
        Ok(())
    }

    /// Whether the command has ended, and left no JVM behind.
    pub fn is_over(&mut self) -> Result<bool> {
        let running = self.launch.status()?.is_none();
        if running || self.launch.control.has_jvms() {
            self.last_needed = Instant::now();
            if !running && !std::mem::replace(&mut self.outlived, true) {
                notice::say(
                    "the command has ended, but a JVM that it started runs on; Ctrl-C stops tracing it",
                );
            }
            return Ok(false);
        }
        Ok(self.launch.control.any_process().is_none() || self.last_needed.elapsed() > STRAGGLER_GRACE)
    }

    /// Waits for the command after tracing has ended, and for the JVMs that were told to end with it.
    pub fn wait(&mut self) -> Result<u8> {
        let status = loop {
            match self.launch.status()? {
                Some(status) if !self.launch.control.was_told_to_end() || !self.launch.control.has_jvms() => {
                    break status;
                }
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
            self.launch.continue_stopped_ancestors();
        };
        if let Some(pid) =
            self.launch.control.any_process().filter(|_| !self.launch.control.was_told_to_end())
        {
            notice::say(format_args!(
                "the command left pid {pid} running; from here on, it and any JVM that it starts are not traced"
            ));
        }
        Ok(status)
    }
}
