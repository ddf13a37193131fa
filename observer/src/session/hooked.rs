//! The agent's part in a run: starting it in each JVM, and merging its calls with the kernel's records.

use anyhow::{Context, Result, ensure};
use observer_agent::control::Orders;
use observer_agent::record::Step;
use observer_events::event::{Origin, ProbeId, Unhooking};
use observer_events::stream::{EventPipeline, ProbeHit, Role};

use super::jvm::Jvm;
use super::names::Names;
use super::probes::{Probe, Source};
use super::resolve::Resolver;
use super::sites::Sites;
use crate::agent::{self, Agent, Brief, Call, Connection, Invitation};
use crate::capture::Capture;
use crate::hotspot::{self, OwnOptions};

pub struct Hooked {
    pub brief: Brief,
    /// Each with its JVM's instance.
    pub agents: Vec<(u32, Agent)>,
    /// The probe of each [`Step`] that is planned, and whether it has stacks.
    probes: [Option<(ProbeId, bool)>; 2],
}

/// A launched JVM that has been told to load the agent.
pub struct Invited(Invitation, OwnOptions);

impl Hooked {
    pub fn new(
        probes: &[Probe],
        pipeline: &EventPipeline,
        launches: bool,
        ring_bytes: u32,
        share: Option<f64>,
        follows_mounts: bool,
    ) -> Result<Self> {
        let planned = [Role::MethodEntry, Role::MethodReturn].map(|role| {
            let (id, probe) = (0..).map(ProbeId).zip(probes).find(|(id, _)| pipeline.role(*id) == role)?;
            Some((id, probe.shown_frames > 0))
        });
        ensure!(planned[0].is_some(), "--instrument gives method events, and none is asked for");
        ensure!(
            planned.iter().flatten().all(|(id, _)| pipeline.needs_only_names(*id)),
            "the agent has no $arg variables; with --instrument, use the probe's thread_id, class, method and sig"
        );
        let [entry_stacks, return_stacks] = planned.map(|probe| probe.is_some_and(|(_, stacks)| stacks));
        let orders =
            Orders { pauses: launches, entry_stacks, return_stacks, follows_mounts, ..Orders::default() };
        Ok(Self {
            brief: Brief::new(orders, ring_bytes, &pipeline.filter, share)?,
            agents: Vec::new(),
            probes: planned,
        })
    }

    fn start(
        &mut self,
        connection: Connection,
        jvm: &mut Jvm,
        greeting: Option<String>,
        capture: &mut Capture,
        probes: &[Probe],
    ) -> Result<()> {
        let mut sites = Sites::default();
        for probe in probes.iter().filter(|probe| matches!(probe.source, Source::AgentFunction(_))) {
            sites.add(probe, &jvm.process, &connection.library)?;
        }
        jvm.attach_sites(&sites, &connection.library, capture)?;
        let agent =
            Agent::start(connection, jvm.process.clone(), &jvm.read_tables()?.vm, &self.brief, greeting)?;
        self.agents.push((jvm.attachment.instance, agent));
        Ok(())
    }

    /// For a running JVM.
    pub fn attach(&mut self, jvm: &mut Jvm, capture: &mut Capture, probes: &[Probe]) -> Result<()> {
        let Names { vm, flags, .. } = jvm.names.as_ref().context("its tables have not been read")?;
        let (connection, greeting) = (agent::load_into(&jvm.process, vm, flags)?, jvm.description());
        self.start(connection, jvm, greeting, capture, probes)
    }

    pub fn is_starting(&self) -> bool {
        self.agents.iter().any(|(_, agent)| agent.is_starting())
    }

    /// The agent with the earliest call, and the time up to which it has the earliest.
    #[inline]
    fn earliest(&self, until_ns: u64) -> Option<(usize, u64)> {
        let times = || {
            self.agents.iter().enumerate().filter_map(|(at, (_, agent))| Some((agent.reader.next_ns()?, at)))
        };
        let (_, first) = times().min().filter(|(time_ns, _)| *time_ns <= until_ns)?;
        Some((
            first,
            times().filter(|(_, at)| *at != first).fold(until_ns, |least, (time_ns, _)| least.min(time_ns)),
        ))
    }
}

impl Jvm {
    /// Held at `JNI_CreateJavaVM`.
    pub fn invite_agent(&mut self, arguments: u64, stack_pointer: u64) -> Result<()> {
        let (invitation, names) = (Invitation::new(&self.process, true)?, self.read_tables()?);
        let own_options =
            hotspot::add_option(&names.vm, arguments, stack_pointer, invitation.option().as_bytes())?;
        self.invited = Some(Invited(invitation, own_options));
        Ok(())
    }
}

impl Resolver {
    /// Starts the agents that have called back, and says what has come of those that were started.
    pub fn tend_agents(&mut self, capture: &mut Capture) -> Result<()> {
        let Some(hooked) = &mut self.hooked else { return Ok(()) };
        for jvm in self.jvms.values_mut() {
            let accepted = jvm
                .invited
                .as_ref()
                .map(|Invited(invitation, _)| invitation.accept(&jvm.process))
                .transpose();
            let started = accepted.and_then(|connection| {
                let Some(connection) = connection.flatten() else { return Ok(()) };
                if let Some(Invited(_, own_options)) = jvm.invited.take() {
                    own_options.put_back(&jvm.read_tables()?.vm)?;
                }
                hooked.start(connection, jvm, None, capture, &self.probes)
            });
            if !jvm.process.is_exiting() {
                started.with_context(|| format!("cannot start the agent in pid {}", jvm.process.pid))?;
            }
        }
        for (instance, agent) in &mut hooked.agents {
            if let Some(Names { vm, flags, .. }) = self.jvms.get(instance).and_then(|jvm| jvm.names.as_ref())
            {
                agent.tend(vm, flags)?;
            }
        }
        Ok(())
    }

    /// Comes after the ring's end has been read, so that no record there is later than a call that is not yet found.
    pub fn look_at_agents(&mut self, now_ns: u64) {
        self.hooked
            .iter_mut()
            .flat_map(|hooked| &mut hooked.agents)
            .for_each(|(_, agent)| agent.reader.look(now_ns));
    }

    /// Hands on some of the calls up to `until_ns`, and says how many.
    pub fn feed_calls(&mut self, until_ns: u64) -> usize {
        const MOST: usize = 512;
        let Some((at, until_ns)) = self.hooked.as_ref().and_then(|hooked| hooked.earliest(until_ns)) else {
            return 0;
        };
        let mut fed = 0;
        while fed < MOST
            && let Some(hooked) = &self.hooked
            && let Some(first) = hooked.agents[at].1.reader.peek().filter(|call| call.time_ns <= until_ns)
        {
            fed += self.feed_thread(at, first, until_ns, MOST - fed).unwrap_or_else(|| self.drop_call(at));
        }
        fed
    }

    /// Hands on `first`, and those after it until another thread's is next. `None` if the thread is not known.
    #[inline]
    fn feed_thread(&mut self, agent: usize, first: Call, until_ns: u64, most: usize) -> Option<usize> {
        let instance = self.hooked.as_ref()?.agents[agent].0;
        let tid = *self.tids.get(&(instance, first.tid))?;
        if first.step.is_switch() {
            return self.feed_switch(agent, tid).map(|()| 1);
        }
        let mut thread = self.threads.get_mut(&tid)?;
        thread.mounted_for_agent = if self.has_cpu { first.mounted } else { 0 };
        if thread.mounted != Some(first.mounted) {
            self.mount(tid, first.mounted);
            thread = self.threads.get_mut(&tid)?;
        }
        let (jvm, Hooked { agents, probes, brief }) = (self.jvms.get_mut(&instance)?, self.hooked.as_mut()?);
        agents[agent].1.review_load(first.time_ns, |method| {
            let time = self.clock.advance(first.time_ns, &jvm.pauses);
            self.pipeline.unhooking(Unhooking { time, pid: jvm.process.pid, method });
        });
        let Agent { reader, load, .. } = &mut agents[agent].1;
        let follows = |call: &Call| {
            (call.tid, call.mounted) == (first.tid, first.mounted)
                && call.time_ns <= until_ns
                && !call.step.is_switch()
        };
        let mut fed = 0;
        while fed < most
            && let Some((call, gap)) = reader.pop_if(follows)
        {
            fed += 1;
            let time = self.clock.advance(call.time_ns, &jvm.pauses);
            thread.track.java_thread.counters.hits += 1;
            if self.has_cpu {
                thread.cpu_clock.advance(
                    self.clock.latest_ns(),
                    time,
                    &mut thread.track.java_thread.counters,
                );
            }
            thread.check_name(jvm, &mut self.pipeline, call.time_ns);
            if let Some(gap) = gap {
                reader.reported(gap);
                self.pipeline.gap(&mut thread.track, &mut Default::default(), time, gap);
            }
            let Some((probe, has_stack)) = probes[usize::from(call.step != Step::Entry)] else { continue };
            let Some(method) = reader.ledger.method(call.method) else {
                reader.dropped += 1;
                continue;
            };
            if let Some(load) = load {
                load.count(call.method, call.step, call.time_ns, || brief.names(method));
            }
            thread.track.stack = has_stack.then(|| thread.take_call_stack());
            let (track, hit) =
                (&mut thread.track, ProbeHit { probe, time, cpu: thread.cpu, stack_pointer: 0 });
            match call.step {
                Step::Entry => self.pipeline.enter(track, hit, method, None, &[]),
                Step::Return => self.pipeline.method_return(track, hit, method, Origin::Fired, &[]),
                Step::Unwound => self.pipeline.method_return(track, hit, method, Origin::Unwound, &[]),
                Step::Mount | Step::Unmount => {}
            }
        }
        Some(fed)
    }

    /// The CPU time up to a mount is the carrier's, and that up to an unmount is the virtual thread's.
    fn feed_switch(&mut self, agent: usize, tid: u32) -> Option<()> {
        let (instance, Agent { reader, .. }) = &mut self.hooked.as_mut()?.agents[agent];
        let (jvm, (switch, gap)) = (self.jvms.get(instance)?, reader.pop_if(|_| true)?);
        gap.into_iter().for_each(|gap| reader.reported(gap));
        let time = self.clock.advance(switch.time_ns, &jvm.pauses);
        let [before, after] =
            if switch.step == Step::Mount { [0, switch.mounted] } else { [switch.mounted, 0] };
        self.mount(tid, before);
        let thread = self.threads.get_mut(&tid)?;
        thread.cpu_clock.advance(self.clock.latest_ns(), time, &mut thread.track.java_thread.counters);
        thread.mounted_for_agent = after;
        if let Some(gap) = gap {
            self.mount(tid, switch.mounted);
            self.pipeline.gap(&mut self.threads.get_mut(&tid)?.track, &mut Default::default(), time, gap);
        }
        self.mount(tid, after)
    }

    #[cold]
    fn drop_call(&mut self, agent: usize) -> usize {
        if let Some(hooked) = &mut self.hooked {
            let reader = &mut hooked.agents[agent].1.reader;
            reader.dropped += u64::from(reader.pop_if(|_| true).is_some());
        }
        1
    }

    pub fn take_agent(&mut self, instance: u32) -> Option<Agent> {
        Some(self.hooked.as_mut()?.agents.extract_if(.., |(owner, _)| *owner == instance).next()?.1)
    }
}
