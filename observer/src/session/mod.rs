//! A live run: from the targets, through the ring, to the sink and the output.
//!
//! One thread does all of it. When the output blocks, the ring fills, and the kernel then pauses a
//! launched JVM or counts an attached one's losses. There is no other queue.

mod alone;
mod blocked;
mod budget;
mod candidate;
mod collections;
mod corrections;
mod coverage;
mod discovery;
mod effort;
mod ending;
mod hooked;
mod hooks;
mod idle;
mod jvm;
mod launched;
mod lookahead;
mod names;
mod probes;
mod readings;
mod resolve;
mod safepoints;
mod samples;
mod sites;
mod slots;
mod strands;
mod survey;
mod thread;
mod unended;
mod waiters;

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::writer::Writer;
use anyhow::{Context, Result, anyhow, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use observer_events::event::{Flow, Pid, Sink, Start, Update};
use observer_events::notice;
use observer_events::probe::{Catalog, Plan, Timing};
use observer_events::stream::{EventPipeline, Filter, Outcome, Summary};

pub use self::alone::run_alone;
use self::budget::Governor;
pub use self::budget::{Budget, Chosen};
use self::candidate::Candidate;
use self::discovery::Discovery;
use self::ending::Ending;
use self::hooked::Hooked;
use self::idle::Idle;
use self::launched::Launched;
use self::probes::Probe;
use self::resolve::{Accepted, Resolver};
pub use self::survey::{Reach, Survey, Surveyor};
use crate::capture::{self, Capture, Links, Ring, Settings};
use crate::clock;
use crate::target::{self, Launch, Process};

const WRITE_AT_BYTES: usize = 64 << 10;
/// Waking the reader for each event would triple its cost, so the reader looks on a timer.
const BUSY_WAIT_MS: u8 = 2;
const IDLE_WAIT_MS: u8 = 10;
const WATCH_WAIT_MS: u8 = 50;
const STARTING_JVM_WAIT_MS: u8 = 10;
/// After this many of the agent's calls in one round, more will be waiting.
const BUSY_CALLS: usize = 8192;
const ROUNDS_EVERY: Duration = Duration::from_secs(1);
const USUAL_TRAP_NS: u64 = 1000;
const BLOCKED_WAIT: Duration = Duration::from_micros(500);

pub enum Target {
    Launch {
        words: Vec<OsString>,
        stdout_to_stderr: bool,
    },
    Attach(Vec<Pid>),
    /// Every JVM, present and future.
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Every event is wanted.
    Trace,
    /// Figures are wanted, at little cost: readings come each second, and a JVM with no probes serves too.
    Watch,
}

pub struct Request {
    pub target: Target,
    pub purpose: Purpose,
    pub plan: Plan,
    pub filter: Filter,
    pub duration: Option<Duration>,
    pub ring_bytes: u32,
    pub links: Links,
    /// Method events come from the agent.
    pub instruments: bool,
    pub budget: Budget,
}

struct Session {
    capture: Capture,
    ring: Ring,
    resolver: Resolver,
    writer: Writer,
    launched: Option<Launched>,
    discovery: Option<Discovery>,
    ending: Arc<Ending>,
    runtime: tokio::runtime::Handle,
    /// Until its timer has been set.
    duration: Option<Duration>,
    /// Of a JVM that had the agent in it, which may be to blame.
    death: Option<anyhow::Error>,
}

pub fn run(request: Request, catalog: &Catalog, sink: Box<dyn Sink>, mut writer: Writer) -> Result<Outcome> {
    let Request { target, purpose, mut plan, filter, duration, ring_bytes, links, instruments, budget } =
        request;
    capture::Privileges::own()?.check()?;
    capture::lockdown()?;
    let launches = matches!(target, Target::Launch { .. });
    let discovers = matches!(target, Target::All);
    let timer = plan.timer();
    let walks_stacks =
        plan.iter().any(|(id, probe)| probe.stack_depth > 0 && timer.is_none_or(|(timer, _)| timer != id));
    let timing = plan.timing;
    let settings = Settings {
        timing,
        ring_bytes,
        links,
        launches,
        discovers,
        filters_methods: filter.selects_classes(),
        walks_stacks,
        sampling: timer.map(|(_, sampling)| sampling),
        // Without `--no-cpu`, a script or a recording is to have the right CPU for each call too.
        reports_switches: instruments && timing != Timing::WithoutCpu,
    };
    let mut pipeline = EventPipeline::new(&mut plan, catalog, filter, sink);
    pipeline.has_stack_pointers = !instruments;
    let mut probes = probes::assemble(plan, catalog, &pipeline, launches, instruments);
    if budget.share.is_some() || purpose == Purpose::Watch {
        budget::assign_families(&mut probes, budget.chosen);
    }
    let hooked = instruments
        .then(|| {
            Hooked::new(&probes, &pipeline, launches, ring_bytes, budget.share, timing == Timing::WithCpu)
        })
        .transpose()?;
    let pools = hooked.as_ref().map(|hooked| hooked.brief.pools.clone()).unwrap_or_default();
    let mut resolver = Resolver::new(pipeline, probes, purpose, timing, hooked);

    let (mut capture, ring, tree) =
        Capture::load(&settings, &Vec::from_iter(resolver.probes.iter().filter_map(Probe::in_kernel)))?;
    if let Some((probe, sampling)) = timer {
        capture::warn_of_sampling_shortfall(sampling.hertz);
        resolver.profiler = Some(samples::Profiler::new(probe, sampling));
        resolver.tend_profiler(&mut capture, false);
    }
    let needs_trap_cost = budget.share.is_some() || timing != Timing::Off && !instruments;
    let trap_ns = match needs_trap_cost.then(|| capture.hit_cost_ns()).transpose() {
        // JVMs have their counters even where no probe can be attached.
        Err(_) if purpose == Purpose::Watch => USUAL_TRAP_NS,
        timed => timed.context("cannot time a probe")?.unwrap_or(0),
    };
    let hit_ns = match timing {
        Timing::Off => 0,
        _ if instruments => crate::agent::hook_cost_ns(),
        _ => trap_ns,
    };
    resolver.governor = budget.share.map(|share| Governor::start(share, trap_ns)).transpose()?;
    let ignored = target::ignored_signals()?;
    let (ending, runtime) = Ending::watch(capture.control.clone(), pools, ignored)?;
    let began = resolver.now();
    let mut discovery = None;
    let (launched, target) = match target {
        Target::All => {
            raise_descriptor_limit()?;
            discovery.insert(Discovery::default()).step(&mut capture, &mut resolver)?;
            let place = target::visible_place();
            notice::say(format_args!(
                "tracing every JVM {place}: {} now, and each new one",
                resolver.jvms.len()
            ));
            (None, None)
        }
        Target::Attach(pids) => {
            raise_descriptor_limit()?;
            attach(&pids, &mut capture, &mut resolver)?;
            (None, pids.first().copied())
        }
        Target::Launch { words, stdout_to_stderr } => {
            let launch = Launch::start(&words, stdout_to_stderr, ignored, tree, &capture.control.disarmed)?;
            // Only now, so that the command keeps the limit that it was given.
            raise_descriptor_limit()?;
            ending.adopt(&launch.control);
            let pid = launch.control.pid;
            (Some(Launched::new(launch)), Some(pid))
        }
    };
    let started = writer.start();
    let mut session = Session {
        capture,
        ring,
        resolver,
        writer,
        launched,
        discovery,
        ending,
        runtime,
        duration,
        death: None,
    };
    let start = Start { time: began, target, has_cpu: timing == Timing::WithCpu, hit_ns };
    let traced = started.and_then(|()| session.trace(start));
    Ok(session.finish(traced))
}

/// Perf links take a descriptor a site.
fn raise_descriptor_limit() -> Result<()> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

/// Among several JVMs, one that cannot serve is named and skipped.
fn attach(pids: &[Pid], capture: &mut Capture, resolver: &mut Resolver) -> Result<()> {
    for pid in pids {
        let attached = Candidate::examine(*pid)
            .and_then(|candidate| candidate.attach(capture, &resolver.probes, resolver.purpose))
            .and_then(|mut jvm| {
                let hooked = resolver.hooked.as_mut();
                hooked
                    .map_or(Ok(()), |hooked| hooked.attach(&mut jvm, capture, &resolver.probes))
                    .map(|()| jvm)
            });
        // A process that has gone makes anything fail, and that is the reason to give.
        match attached.map_err(|error| Process::open(*pid).err().unwrap_or(error)) {
            Ok(jvm) => resolver.admit(jvm),
            Err(error) if pids.len() == 1 => return Err(error),
            Err(error) => notice::warn(format_args!("not tracing pid {pid}: {error:#}")),
        }
    }
    if resolver.jvms.is_empty() {
        bail!("none of the {} processes can be traced", pids.len());
    }
    Ok(())
}

impl Session {
    fn trace(&mut self, start: Start) -> Result<()> {
        let idle = Idle::new(&self.ring, &self.writer)?;
        self.resolver.pipeline.begin(start);
        let (mut last_rounds, mut last_examined) = (Instant::now(), Instant::now());
        loop {
            self.resolver.tend_agents(&mut self.capture)?;
            let is_starting = self.resolver.hooked.as_ref().is_some_and(Hooked::is_starting);
            if let Some(duration) = self.duration.take_if(|_| !is_starting) {
                self.runtime.spawn(self.ending.clone().after(duration));
            }
            // What is known to have ended before the ring is read has all its records in it.
            let ended: Vec<_> = (self.resolver.jvms.iter())
                .filter_map(|(instance, jvm)| jvm.has_ended().then_some(*instance))
                .collect();
            let over = match &mut self.launched {
                Some(launched) => launched.is_over()?,
                None => self.discovery.is_none() && ended.len() == self.resolver.jvms.len(),
            };
            if over {
                self.ending.stop_probes();
            }
            let last_round = self.ending.has_ended();
            let (began_ns, start, end) = (clock::monotonic_ns(), self.ring.position(), self.ring.catch_up());
            self.resolver.look_at_agents(began_ns);
            if let Some(governor) = &mut self.resolver.governor {
                governor.receive();
            }
            let mut calls = self.read(last_round)?;
            if self.ring.position() >= end {
                calls += self.read_between_records(began_ns)?;
            }
            if self.ring.position() >= end && !last_round {
                self.resolver.sample_blocked(began_ns);
                let now = self.resolver.watermark(began_ns);
                self.resolver.pipeline.tick(now);
            }
            self.writer.write_lines(&mut self.resolver.pipeline.out)?;
            if self.wants_no_more() {
                self.ending.end_now();
                return Ok(());
            }
            if self.ring.position() < end {
                // A record is still being written, or waits for those after it.
                std::thread::sleep(BLOCKED_WAIT);
                continue;
            }
            if let Some(launched) = &mut self.launched {
                launched.resume_paused(&mut self.resolver, began_ns)?;
            }
            if last_round {
                return Ok(());
            }
            ended.into_iter().for_each(|instance| self.retire(instance));
            if let Some(discovery) = &mut self.discovery {
                discovery.step(&mut self.capture, &mut self.resolver)?;
            }
            if last_examined.elapsed() >= unended::EXAMINE_EVERY {
                last_examined = Instant::now();
                self.resolver.examine_long_waits(|| !self.ending.has_ended());
            }
            let is_due = last_rounds.elapsed() >= ROUNDS_EVERY;
            self.resolver.tend_profiler(&mut self.capture, is_due);
            if is_due {
                last_rounds = Instant::now();
                self.do_rounds();
            }
            self.capture.flush_log();
            if self.ring.end() - end < WRITE_AT_BYTES as u64 && calls < BUSY_CALLS {
                self.writer.closed |= idle.sleep(self.wait_ms(end > start || calls > 0 || is_starting));
            }
        }
    }

    fn wait_ms(&self, busy: bool) -> u8 {
        match self.resolver.purpose {
            Purpose::Trace if busy && self.resolver.profiler.is_none() => BUSY_WAIT_MS,
            Purpose::Trace => IDLE_WAIT_MS,
            Purpose::Watch if self.discovery.as_ref().is_some_and(Discovery::is_waiting) => {
                STARTING_JVM_WAIT_MS
            }
            Purpose::Watch => WATCH_WAIT_MS,
        }
    }

    fn do_rounds(&mut self) {
        self.capture.control.refusals.store(0, SeqCst);
        if let Some(discovery) = &mut self.discovery {
            self.resolver.pipeline.update(Update::Untraceable(discovery.count_refused()));
        }
        let running = self.resolver.jvms.iter().filter(|(_, jvm)| !jvm.notice_end());
        for instance in Vec::from_iter(running.map(|(instance, _)| *instance)) {
            self.resolver.watch(instance);
        }
    }

    fn wants_no_more(&self) -> bool {
        self.writer.closed || self.resolver.pipeline.flow == Flow::Stop
    }

    fn write_if_due(&mut self) -> Result<()> {
        if self.resolver.pipeline.out.len() >= WRITE_AT_BYTES {
            self.writer.write_lines(&mut self.resolver.pipeline.out)?;
        }
        Ok(())
    }

    /// Those of the agents, up to a time. Returns how many there were.
    fn read_calls(&mut self, until_ns: u64) -> Result<usize> {
        let mut calls = 0;
        while !self.wants_no_more()
            && let fed @ 1.. = self.resolver.feed_calls(until_ns)
        {
            calls += fed;
            self.write_if_due()?;
        }
        Ok(calls)
    }

    /// The agents' calls and the governor's reports, up to a time. Returns how many calls there were.
    fn read_between_records(&mut self, until_ns: u64) -> Result<usize> {
        let mut calls = 0;
        while let Some(report_ns) = self.resolver.next_report_ns().filter(|report_ns| *report_ns <= until_ns)
        {
            calls += self.read_calls(report_ns)?;
            self.resolver.deliver_next_report();
        }
        Ok(calls + self.read_calls(until_ns)?)
    }

    /// Reads the ring, and what falls between its records. Returns how many calls there were.
    fn read(&mut self, last_round: bool) -> Result<usize> {
        let mut calls = 0;
        while !self.wants_no_more() {
            if (self.resolver.hooked.is_some() || self.resolver.next_report_ns().is_some())
                && let Some(time_ns) = self.ring.unread().next().and_then(resolve::time_of)
            {
                calls += self.read_between_records(time_ns)?;
            }
            let mut records = self.ring.unread();
            let accepted = records
                .next()
                .map(|record| self.resolver.accept(record, &records, last_round, &*self.capture.methods));
            match (&accepted, &mut self.launched) {
                (Some(Accepted::NotYet(instance)), launched) => {
                    // The records that are awaited come only if their JVM runs.
                    if let Some((launched, jvm)) = launched.as_mut().zip(self.resolver.jvms.get_mut(instance))
                    {
                        launched.resume_if_paused(jvm, u64::MAX)?;
                    }
                    break;
                }
                (Some(Accepted::Hold(hold)), Some(launched)) => {
                    launched.on_hold(hold, &mut self.capture, &mut self.resolver)?
                }
                (Some(Accepted::Suspect(pid)), _) => {
                    self.discovery.iter_mut().for_each(|discovery| discovery.suspect(*pid))
                }
                _ => {}
            }
            self.ring.consume(records.position());
            if accepted.is_none() {
                break;
            }
            self.write_if_due()?;
        }
        Ok(calls)
    }

    fn retire(&mut self, instance: u32) {
        let agent = self.resolver.take_agent(instance);
        let last_runtimes = self.ending.last_runtimes.get();
        let Some(jvm) = self.resolver.retire(instance, agent.as_ref(), last_runtimes) else { return };
        let (is_attached, had_agent) = (self.launched.is_none(), agent.is_some());
        if let Some(agent) = agent {
            let tables = jvm.names.as_ref().map(|names| (&names.vm, &names.flags));
            agent.finish(tables.filter(|_| is_attached && !jvm.has_ended()));
        }
        // It may also have ended as its classes were being restored.
        if is_attached && jvm.has_ended() {
            let killer = jvm.say_how_it_ended();
            if let Some(signal) = killer.filter(|_| had_agent) {
                let clue = if signal == Signal::SIGKILL {
                    "the kernel's log, for a lack of memory"
                } else {
                    "its hs_err file"
                };
                let pid = jvm.process.pid;
                self.death =
                    Some(anyhow!("pid {pid} died of {signal} while it was instrumented; look at {clue}"));
            }
        }
        self.capture.release(jvm.attachment);
    }

    fn finish(mut self, traced: Result<()>) -> Outcome {
        self.ending.end_now();
        let mut instances: Vec<_> = self.resolver.jvms.keys().copied().collect();
        instances.sort_unstable();
        instances.into_iter().for_each(|instance| self.retire(instance));
        let missed = self.capture.control.missed_switches.load(SeqCst);
        if missed > 0 && self.resolver.has_cpu {
            notice::warn(format_args!(
                "{missed} switches of threads found no room in the ring, so some CPU times are too high; raise --ring-size"
            ));
        }
        let starved = self.capture.control.starved_events.load(SeqCst);
        if starved > 0 {
            notice::warn(format_args!(
                "the kernel had no memory at hand for a new thread, which lost {starved} of the events; free some, or raise vm.min_free_kbytes"
            ));
        }
        let now = self.resolver.now();
        let ended = self.resolver.pipeline.end(now);
        let written = traced.and_then(|()| self.writer.write_all(&self.resolver.pipeline.out));
        let status = self.status();
        let written = written.and_then(|()| self.writer.finish(ended.is_ok() && status.is_ok()));
        Outcome {
            status: written.and(ended).and(status),
            summary: Summary {
                totals: self.resolver.pipeline.totals,
                of_sink: self.resolver.pipeline.sink.summary(),
                unreadable: self.resolver.unreadable,
                explained_losses: starved.saturating_add(self.resolver.crowded_out),
                paused: Duration::from_nanos(self.launched.as_ref().map_or(0, |launched| launched.paused_ns)),
                output_closed: self.writer.closed,
                output_failed: self.writer.failed,
                traced_a_jvm: self.wants_jvm()
                    && self.resolver.admitted
                        + self.launched.as_ref().map_or(0, |launched| launched.traced_jvms)
                        > 0,
                found_no_jvm: self.discovery.is_some() && self.resolver.admitted == 0,
                replayed: false,
            },
        }
    }

    fn wants_jvm(&self) -> bool {
        self.resolver.probes.iter().any(|probe| probe.demand.is_some())
    }

    fn status(&mut self) -> Result<u8> {
        let (wants_jvm, cut_short) = (self.wants_jvm(), self.ending.was_cut_short());
        let Some(launched) = &mut self.launched else { return self.death.take().map_or(Ok(0), Err) };
        let ended_by_itself = !cut_short || launched.outlived;
        let status = Some(launched.wait()?).filter(|_| ended_by_itself).unwrap_or(0);
        let missed = self.capture.control.missed_processes.load(SeqCst);
        if missed > 0 {
            notice::warn(format_args!(
                "{missed} times a process of the command could not be followed or held, so a JVM may be missing"
            ));
        }
        match launched.refusal.take() {
            _ if launched.traced_jvms > 0 || !wants_jvm => Ok(status),
            Some(refusal) => Err(refusal.context("no JVM could be traced")),
            None if cut_short => {
                notice::warn("tracing ended before any JVM had started");
                Ok(status)
            }
            None if status == 0 => Err(anyhow!(
                "the command started no JVM; if it hands work to a daemon or a container, attach to that with -p PID"
            )),
            None => {
                notice::warn("the command failed before any JVM had started");
                Ok(status)
            }
        }
    }
}
