//! Follows one JVM's agent, and keeps the set of survivors that its records describe.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use observer_agent::live::protocol::{Allocation, Config, MAX_PACKET_BYTES, Record};
use observer_events::event::sample::{Sample, SampleType, SampleValue, ThreadRole};
use observer_events::event::{ProbeId, decode_name};
use observer_events::notice;
use observer_events::stream::{EventPipeline, ProbeHit};

use super::frames::FrameTable;
use super::summary::Summary;
use super::survivors::{MAX_SURVIVORS, Site, Survivor, Survivors};
use super::threads::AllocatingThreads;
use crate::agent::{Connection, HeapSampler, HookMeter, PacketBuffer, Received, refusal_error};
use crate::clock::monotonic_ns;
use crate::hotspot::{HumongousObjects, Occupant, OldCollections, Vm};
use crate::session::jvm::{Jvm, Registry, VmReader};
use crate::target::Process;

/// The session's other sources get their turn after this many packets.
const MAX_PACKETS_AT_ONCE: usize = 16;
/// A last report is at most some tens of megabytes.
const MAX_LAST_PACKETS: usize = 4096;
const HUMONGOUS_ATTEMPTS_AT_END: usize = 200;

/// A survivor that jvmscope watches in place of the agent.
struct Humongous {
    id: u64,
    address: u64,
    hash: u32,
    /// The agent reports these whether or not they have survived, so one counts only once it has been seen.
    was_seen: bool,
}

pub struct HeapWatch {
    pub instance: u32,
    pub meter: Arc<HookMeter>,
    process: Arc<Process>,
    /// `None` once the agent has ended or gone.
    sampler: Option<HeapSampler>,
    config: Config,
    clock_offset_ns: i64,
    began_ns: Option<u64>,
    /// The agent has made its last report.
    has_ended: bool,
    frames: FrameTable,
    threads: AllocatingThreads,
    survivors: Survivors,
    examined_ns: u64,
    old_collections: OldCollections,
    regions: Option<HumongousObjects>,
    humongous: Vec<Humongous>,
    /// There has been a collection since the humongous objects were looked at, and it may have moved them.
    must_look: bool,
    may_have_moved: bool,
    samples: u64,
    lost: u64,
    needs_steering: bool,
    is_steering: bool,
    missed_percent: u64,
}

impl HeapWatch {
    pub fn new(connection: Connection, jvm: &Jvm, config: Config) -> Result<Self> {
        Ok(Self {
            instance: jvm.instance(),
            meter: Arc::new(HookMeter::new(config.share)),
            process: jvm.process.clone(),
            sampler: Some(HeapSampler::greet(connection)?),
            config,
            clock_offset_ns: jvm.process.clock_offset_ns(),
            began_ns: None,
            has_ended: false,
            frames: FrameTable::new(),
            threads: AllocatingThreads::of(&jvm.process)?,
            survivors: Survivors::default(),
            examined_ns: 0,
            old_collections: OldCollections::Unknown,
            regions: None,
            humongous: Vec::new(),
            must_look: false,
            may_have_moved: false,
            samples: 0,
            lost: 0,
            needs_steering: false,
            is_steering: false,
            missed_percent: 0,
        })
    }

    /// Waits until the agent of a running JVM is sampling.
    pub fn await_start(&mut self, jvm: &Jvm) -> Result<()> {
        let (pid, mut buffer) = (self.process.pid, [0; MAX_PACKET_BYTES]);
        let failed = || format!("the agent could not start in pid {pid}, which may be short of memory");
        // The agent is ready, and then it has started.
        for _ in 0..2 {
            let sampler = self.sampler.as_ref().with_context(failed)?;
            let received = sampler.await_packet(&self.process, &mut buffer);
            if let Received::Packet(mut packet) =
                received.with_context(|| format!("the agent in pid {pid} did not answer"))?
            {
                self.handle_start(&Record::take(&mut packet).with_context(failed)?, jvm)?;
            }
        }
        self.began_ns.map(drop).with_context(failed)
    }

    /// Reads what the agent has sent. Fails if it cannot sample, or makes no sense.
    pub fn poll(&mut self, buffer: &mut PacketBuffer, registry: &mut Registry) -> Result<()> {
        for _ in 0..MAX_PACKETS_AT_ONCE {
            match self.sampler.as_ref().map_or(Received::Nothing, |sampler| sampler.receive(buffer)) {
                Received::Nothing => break,
                received => self.read(received, registry)?,
            }
        }
        if let Some(jvm) = registry.jvms.get_mut(&self.instance) {
            self.frames.name_new(jvm, false);
            self.look_at_humongous(jvm);
        }
        Ok(())
    }

    fn read(&mut self, received: Received<'_>, registry: &mut Registry) -> Result<()> {
        let Received::Packet(mut packet) = received else {
            self.sampler = None;
            return Ok(());
        };
        let pid = self.process.pid;
        let damaged = || format!("the agent in pid {pid} has sent damaged samples");
        while !packet.is_empty() {
            let record = Record::take(&mut packet).with_context(damaged)?;
            let Some(jvm) = registry.jvms.get_mut(&self.instance) else { return Ok(()) };
            match record {
                Record::Ready | Record::Started | Record::Refused(_) => self.handle_start(&record, jvm)?,
                Record::Survived { id, time_ns, weight, allocation } => {
                    let allocation = Allocation::decode(allocation).with_context(damaged)?;
                    self.add(id, self.own_time_ns(time_ns), weight, &allocation, registry)
                        .with_context(damaged)?;
                }
                Record::Died { id } => self.survivors.note_death(id),
                Record::Thinned { id, weight } => self.survivors.set_weight(id, weight),
                Record::Swept { examined_ns: 0 } => {}
                Record::Swept { examined_ns } => self.end_sweep(self.own_time_ns(examined_ns), jvm),
                Record::Progress { spent_ns, samples, lost, is_steering, missed_percent } => {
                    self.missed_percent = missed_percent;
                    self.meter.spent_ns.fetch_max(spent_ns.min(monotonic_ns().saturating_mul(1024)), Relaxed);
                    (self.samples, self.lost, self.is_steering) = (samples, lost, is_steering);
                }
                Record::Ended => self.end(jvm),
            }
        }
        Ok(())
    }

    fn own_time_ns(&self, agent_ns: u64) -> u64 {
        agent_ns.wrapping_sub(self.clock_offset_ns as u64)
    }

    fn handle_start(&mut self, record: &Record<'_>, jvm: &Jvm) -> Result<()> {
        let pid = self.process.pid;
        let VmReader { vm, flags, .. } =
            jvm.reader.as_ref().context("its VM structures have not been read")?;
        match (record, &self.sampler) {
            (Record::Ready, Some(sampler)) if self.began_ns.is_none() => {
                self.regions = HumongousObjects::of(vm, flags)
                    .inspect_err(|error| tracing::debug!(%error, "no regions"))
                    .ok();
                self.config.region_bytes = self.regions.as_ref().map_or(0, |regions| regions.region_bytes);
                self.needs_steering = vm.samples_unfairly();
                if self.needs_steering {
                    self.config.thread_offsets = vm
                        .sampler_offsets()
                        .inspect_err(|error| tracing::debug!(%error, "no steering"))
                        .unwrap_or_default();
                }
                self.old_collections = vm.old_collections(flags);
                sampler.configure(&self.config)?;
            }
            (Record::Started, _) if self.began_ns.is_none() => {
                self.began_ns = Some(monotonic_ns());
                notice::say(format_args!(
                    "--live has loaded the agent into pid {pid}, to sample allocations; it changes no class, and forces no collection"
                ));
            }
            (Record::Refused(why), _) => {
                self.sampler = None;
                return Err(refusal_error(pid, *why));
            }
            _ => {}
        }
        Ok(())
    }

    fn add(
        &mut self,
        id: u64,
        time_ns: u64,
        weight: u64,
        allocation: &Allocation<'_>,
        registry: &mut Registry,
    ) -> Result<()> {
        let Allocation { address, hash, class, .. } = *allocation;
        let depth = usize::from(self.config.depth);
        let site = self.survivors.intern(Site {
            class: decode_name(class, Some(class.len())),
            frames: allocation.frames().take(depth).map(|raw| self.frames.intern(raw)).collect(),
            is_cut: allocation.frames().len() > depth,
            is_virtual: allocation.virtual_id != 0,
        });
        let thread = self.threads.find(allocation, self.instance, time_ns, registry);
        self.survivors.add(id, Survivor { site, thread, time_ns, weight })?;
        if address != 0 {
            ensure!(self.humongous.len() < MAX_SURVIVORS, "it has reported too many humongous objects");
            self.humongous.push(Humongous { id, address, hash, was_seen: false });
        }
        Ok(())
    }

    fn end_sweep(&mut self, examined_ns: u64, jvm: &Jvm) {
        (self.examined_ns, self.must_look) = (examined_ns, true);
        let Some(VmReader { vm, flags, .. }) = jvm.reader.as_ref().filter(|reader| reader.vm.is_alive())
        else {
            return;
        };
        let (before, now) = (self.old_collections, vm.old_collections(flags));
        self.old_collections = now;
        if let (OldCollections::Counted { full: then, .. }, OldCollections::Counted { full, .. }) =
            (before, now)
        {
            self.may_have_moved |= full != then;
        }
        self.may_have_moved |= now == OldCollections::Unknown;
        self.look_at_humongous(jvm);
        if now == OldCollections::Every || now != before && now != OldCollections::Unknown {
            self.survivors.note_old_collection(examined_ns);
        }
    }

    /// Forgets the humongous objects that have been freed. During a pause, this waits for the next call.
    fn look_at_humongous(&mut self, jvm: &Jvm) {
        self.must_look &= !self.humongous.is_empty();
        let Some(addresses) = jvm
            .reader
            .as_ref()
            .filter(|_| self.must_look)
            .and_then(|reader| self.locate_humongous(&reader.vm))
        else {
            return;
        };
        (self.must_look, self.may_have_moved) = (false, false);
        for (object, address) in std::mem::take(&mut self.humongous).into_iter().zip(addresses) {
            match address {
                Some(address) => self.humongous.push(Humongous { address, was_seen: true, ..object }),
                None if object.was_seen => self.survivors.note_death(object.id),
                None => self.survivors.set_weight(object.id, 0),
            }
        }
    }

    /// Gives the address of each humongous object that still exists.
    fn locate_humongous(&self, vm: &Vm) -> Option<Vec<Option<u64>>> {
        let regions = self.regions.as_ref()?;
        let (epoch, mut moved, mut addresses) = (regions.epoch(vm)?, None, Vec::new());
        for &Humongous { address, hash, .. } in &self.humongous {
            let occupant = regions.at(vm, address).ok()?;
            let is_there = occupant == Occupant::Hashed(hash) || occupant == Occupant::Locked;
            if !is_there && self.may_have_moved && moved.is_none() {
                moved = Some(regions.by_hash(vm).ok()?);
            }
            addresses.push(is_there.then_some(address).or_else(|| moved.as_ref()?.get(&hash).copied()));
        }
        (regions.epoch(vm)? == epoch).then_some(addresses)
    }

    /// Reads the rest of what needs the JVM. If that is exiting, it waits until the socket is closed.
    fn end(&mut self, jvm: &mut Jvm) {
        self.frames.name_new(jvm, true);
        for _ in 0..HUMONGOUS_ATTEMPTS_AT_END {
            self.look_at_humongous(jvm);
            if !self.must_look {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        (self.sampler, self.has_ended) = (None, true);
    }

    fn await_last_report(&mut self, buffer: &mut PacketBuffer, registry: &mut Registry) -> Result<()> {
        // Until it has started, the agent would take the request for its configuration.
        if let Some(sampler) = self.sampler.as_ref().filter(|_| self.began_ns.is_some()) {
            sampler.ask_for_last_report();
            for _ in 0..MAX_LAST_PACKETS {
                let Some(sampler) = &self.sampler else { break };
                let received = sampler.await_packet(&self.process, buffer)?;
                self.read(received, registry)?;
            }
        }
        ensure!(self.has_ended, "it has ended abruptly");
        Ok(())
    }

    /// Ends the sampling, and emits a sample for each survivor.
    pub fn finish(
        mut self,
        probe: ProbeId,
        buffer: &mut PacketBuffer,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        let (pid, reported) = (self.process.pid, self.await_last_report(buffer, registry));
        let (Some(began_ns), Some(jvm)) = (self.began_ns, registry.jvms.get_mut(&self.instance)) else {
            return;
        };
        if let Err(error) = reported {
            notice::warn(format_args!(
                "pid {pid} has made no last report of its live objects ({error:#}), so they are those of a moment earlier"
            ));
            self.frames.name_new(jvm, true);
        }
        for unseen in self.humongous.iter().filter(|object| !object.was_seen) {
            self.survivors.set_weight(unseen.id, 0);
        }
        let (time, now_ns) = (registry.clock.latest(&jvm.pauses), registry.clock.latest_ns());
        let (since_start, old_collected_ns) =
            (|time_ns: u64| time_ns.saturating_sub(began_ns), self.survivors.old_collected_ns());
        let mut summary = Summary {
            pid,
            duration_ns: since_start(now_ns.max(self.examined_ns)),
            examined_ns: (self.examined_ns > 0).then(|| since_start(self.examined_ns)),
            old_collected_ns: old_collected_ns.map(since_start),
            old_collections: self.old_collections,
            samples: self.samples,
            lost: self.lost,
            missed_percent: self.missed_percent,
            is_biased: self.needs_steering && !self.is_steering,
            survivors: 0,
            bytes: 0,
            unconfirmed_bytes: 0,
            discounted_bytes: 0,
        };
        for (Survivor { site, thread, time_ns, weight }, amount) in self.survivors.estimates() {
            summary.count(
                amount,
                *weight,
                old_collected_ns.is_some_and(|collected_ns| *time_ns <= collected_ns),
            );
            let value = SampleValue {
                sample_type: SampleType::Live,
                amount,
                class: Some(site.class.clone()),
                age_ns: now_ns.saturating_sub(*time_ns),
                is_estimate: false,
            };
            let frames = site.frames.iter().map(|id| self.frames.get(*id)).collect();
            let sample = Sample { value: Some(value), ..Sample::new(ThreadRole::Java, frames, site.end()) };
            let hit = ProbeHit { probe, time, cpu: 0, stack_pointer: 0 };
            pipeline.sample(&mut pipeline.new_thread(thread.clone()), hit, sample);
        }
        summary.tell();
    }
}
