//! Gives the kernel's records their threads and names, and hands them to the stream.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use observer_ebpf::record::{Header, HoldRecord, ThreadRecord};
use observer_ebpf::state::MethodSlot;
use observer_events::event::{Pid, ProbeId, Rewriting, Thread, Tid, Time, Update, Value};
use observer_events::notice;
use observer_events::probe::{Read, Timing};
use observer_events::stream::{EventPipeline, Gap, ProbeHit, Role};
use rustc_hash::FxHashMap;

use super::budget::Governor;
use super::collections::{Clue, Pause};
use super::hooked::Hooked;
use super::hooks::Hook;
use super::jvm::{Jvm, Stage};
use super::probes::Probe;
use super::samples::Profiler;
use super::slots::SlotNames;
use super::thread::LiveThread;
use super::{Purpose, lookahead};
use crate::agent::Agent;
use crate::capture::{Attachment, Records};
use crate::clock::{Clock, Pauses};
use crate::hotspot::FrameNames;
use crate::target::Runtimes;

pub enum Accepted {
    Done,
    /// The caller's to act on.
    Hold(HoldRecord),
    /// A process that may have become a JVM.
    Suspect(Pid),
    /// The record needs later ones of this instance, so offer it again.
    NotYet(u32),
}

pub struct Resolver {
    pub pipeline: EventPipeline,
    pub probes: Vec<Probe>,
    pub purpose: Purpose,
    pub has_cpu: bool,
    /// With `--instrument`.
    pub hooked: Option<Hooked>,
    pub profiler: Option<Profiler>,
    /// With an overhead budget.
    pub governor: Option<Governor>,
    /// The running JVMs that have been attached to, in all.
    pub admitted: usize,
    /// By instance.
    pub jvms: FxHashMap<u32, Jvm>,
    pub clock: Clock,
    /// Events with a value that could not be read from the JVM.
    pub unreadable: u64,
    /// Events that were lost since an agent had too few buffers for its threads.
    pub crowded_out: u64,
    pub threads: FxHashMap<u32, LiveThread>,
    /// Their ids, by instance and the id in that JVM's own namespace.
    pub tids: FxHashMap<(u32, u32), u32>,
    slot_names: SlotNames,
    values: Vec<Value>,
    /// For the `gc__begin` being accepted.
    foreseen: Pause,
}

pub fn read<T: bytemuck::Pod>(record: &[u8]) -> Option<T> {
    record.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// `None` for a record that has no time of its own.
pub fn time_of(record: &[u8]) -> Option<u64> {
    read::<Header>(record).filter(|header| header.kind != Header::EFFORT).map(|header| header.time_ns)
}

impl Resolver {
    pub fn new(
        pipeline: EventPipeline,
        probes: Vec<Probe>,
        purpose: Purpose,
        timing: Timing,
        hooked: Option<Hooked>,
    ) -> Self {
        Self {
            hooked,
            profiler: None,
            governor: None,
            tids: FxHashMap::default(),
            has_cpu: timing == Timing::WithCpu,
            pipeline,
            probes,
            purpose,
            admitted: 0,
            jvms: FxHashMap::default(),
            clock: Clock::new(),
            unreadable: 0,
            crowded_out: 0,
            threads: FxHashMap::default(),
            slot_names: SlotNames::new(),
            values: Vec::new(),
            foreseen: Pause::default(),
        }
    }

    /// `later` holds the records after this one. In the `last_round` no more will come.
    pub fn accept(
        &mut self,
        record: &[u8],
        later: &Records<'_>,
        last_round: bool,
        slots: &[MethodSlot],
    ) -> Accepted {
        let Some(header) = read::<Header>(record) else { return Accepted::Done };
        if header.kind == Header::EVENT
            && self.probes.get(usize::from(header.probe)).is_some_and(Probe::needs_foresight)
            && let Some(jvm) =
                self.threads.get(&header.tid).and_then(|thread| self.jvms.get(&thread.instance))
        {
            let Some(pause) = lookahead::foresee(&header, later, jvm, &self.probes, last_round) else {
                return Accepted::NotYet(jvm.attachment.instance);
            };
            self.foreseen = pause;
        }
        match header.kind {
            Header::HOLD => return read(record).map_or(Accepted::Done, Accepted::Hold),
            Header::SUSPECT => {
                return read(record)
                    .map_or(Accepted::Done, |HoldRecord { pid, .. }| Accepted::Suspect(Pid(pid as u32)));
            }
            Header::THREAD => read(record).and_then(|record| self.on_thread(&record)),
            Header::EFFORT => self.threads.get_mut(&header.tid).map(|thread| {
                thread.cpu_clock.off_cpu_ns = header.time_ns;
                thread.track.java_thread.counters.hits += u64::from(header.stack_pointer);
            }),
            Header::RESUMED => self.threads.get_mut(&header.tid).map(|thread| {
                thread.cpu_clock.off_cpu_ns = read(&record[size_of::<Header>()..]).unwrap_or(0);
                thread.cpu = header.cpu;
            }),
            Header::STACK_PIECE => self
                .profiler
                .as_mut()
                .and_then(|profiler| profiler.add_piece(&header, &record[size_of::<Header>()..])),
            Header::SAMPLE => read(record).and_then(|record| self.on_sample(&record)),
            Header::STACK => self
                .threads
                .get_mut(&header.tid)
                .map(|thread| thread.add_frames(&header, &record[size_of::<Header>()..])),
            _ => self.on_event(&header, &record[size_of::<Header>()..], slots),
        };
        Accepted::Done
    }

    fn on_event(&mut self, header: &Header, body: &[u8], slots: &[MethodSlot]) -> Option<()> {
        let mut thread = self.threads.get_mut(&header.tid)?;
        if let id = thread.running()
            && thread.mounted != Some(id)
        {
            self.mount(header.tid, id);
            thread = self.threads.get_mut(&header.tid)?;
        }
        thread.cpu = header.cpu;
        let jvm = self.jvms.get_mut(&thread.instance)?;
        let time = self.clock.advance(header.time_ns, &jvm.pauses);
        thread.track.java_thread.counters.hits += 1;
        if self.has_cpu {
            thread.cpu_clock.advance(header.time_ns, time, &mut thread.track.java_thread.counters);
        }
        let hit = ProbeHit {
            probe: ProbeId(header.probe),
            time,
            cpu: header.cpu,
            stack_pointer: header.stack_pointer,
        };
        let probe = self.probes.get(hit.probe.index())?;
        if header.kind == Header::CACHED_METHOD {
            let method = self.slot_names.get(header.slot as usize)?;
            thread.check_name(jvm, &mut self.pipeline, header.time_ns);
            thread.track.stack = thread.stack(header, probe, jvm, Some(method));
            self.pipeline.method_event(&mut thread.track, hit, method, &[]);
            return Some(());
        }

        if header.flags & Header::CONTINUES == 0 {
            thread.parts.clear();
        }
        thread.parts.extend_from_slice(body);
        if header.flags & Header::MORE != 0 {
            return None;
        }
        let slot_version = probe.recipe.decode(&thread.parts, &mut self.values)?;
        if self.pipeline.role(hit.probe) == Role::Other {
            return self.on_other_event(header, hit);
        }

        let (java_id, method) = self.pipeline.method_of(hit.probe, &self.values)?;
        self.unreadable += u64::from(self.values.contains(&Value::Unreadable));
        thread.set_java_id(java_id);
        thread.check_name(jvm, &mut self.pipeline, header.time_ns);
        thread.track.stack = thread.stack(header, probe, jvm, Some(&method));
        if let Some(slot) = slots.get(header.slot as usize) {
            slot.verdict.store(slot_version + u64::from(method.shown), Relaxed);
            self.slot_names.define(header.slot as usize, method.clone());
        }
        self.pipeline.method_event(&mut thread.track, hit, &method, &self.values);
        self.slot_names.sweep_if_due(header.time_ns, slots, |epoch| {
            let owner = self.jvms.get(&Attachment::instance_of(epoch));
            owner.is_some_and(|jvm| jvm.attachment.state().name_epoch.load(SeqCst) == epoch)
        });
        Some(())
    }

    /// Its values have been decoded.
    fn on_other_event(&mut self, header: &Header, hit: ProbeHit) -> Option<()> {
        let thread = self.threads.get_mut(&header.tid)?;
        let (jvm, probe) = (self.jvms.get_mut(&thread.instance)?, self.probes.get(hit.probe.index())?);
        let mut stack = thread.stack(header, probe, jvm, None);
        match probe.hook {
            Some(Hook::Collection(clue)) => {
                let ended = jvm.collections.observe(Tid(header.tid), clue, &self.values, stack.as_ref());
                if matches!(clue, Clue::Begin | Clue::End) {
                    let pause = ended.as_ref().unwrap_or(&self.foreseen);
                    stack = stack.map(|_| jvm.collections.stack(pause));
                    for (read, value) in probe.reads.iter().zip(&mut self.values) {
                        match read {
                            Read::Pause(fact) => *value = jvm.collections.fact(pause, *fact),
                            Read::Corrected { .. } => *value = pause.is_full(),
                            _ => {}
                        }
                    }
                }
            }
            Some(Hook::CallStack(depth)) => thread.keep_call_stack(stack.take(), depth),
            Some(Hook::Rewriting) => {
                let is_stopped = self.values.first() != Some(&Value::Int(0));
                self.pipeline.update(Update::Rewriting(Rewriting {
                    time: hit.time,
                    pid: jvm.process.pid,
                    is_stopped,
                }));
            }
            Some(Hook::ClassesRedefined) => jvm.frames.iter_mut().for_each(FrameNames::forget),
            // A process can have one JVM, so a later call is refused.
            Some(Hook::CreateVm) if jvm.stage != Stage::Starting => {}
            Some(hook) => {
                if jvm.stage == Stage::Starting && matches!(hook, Hook::Names(_) | Hook::Starts(..)) {
                    jvm.missed_start();
                }
                thread.on_hook(hook, &self.values, &mut self.pipeline, header.time_ns);
            }
            None => {}
        }
        probe.demand?;
        thread.check_name(jvm, &mut self.pipeline, header.time_ns);
        if let Some(Hook::Monitor(id_at)) = probe.hook.filter(|_| jvm.substitutes_monitors) {
            thread.complete_monitor_event(probe, id_at, &mut self.values, jvm).then_some(())?;
        }
        if let Some(correction) = probe.correction {
            correction.apply(&mut self.values, thread, jvm, header.time_ns);
        }
        self.unreadable += u64::from(self.values.contains(&Value::Unreadable));
        thread.track.stack = stack.filter(|_| probe.shown_frames > 0);
        thread.follow_wait(probe, hit.time, &self.values, jvm);
        self.pipeline.event(&mut thread.track, &mut jvm.spans, hit, &self.values);
        Some(())
    }

    pub fn on_thread(&mut self, record: &ThreadRecord) -> Option<()> {
        let ThreadRecord {
            header,
            instance,
            inner_tid,
            uid,
            gid,
            virtual_id,
            runtime_ns,
            off_cpu_ns,
            gap,
            kernel_name,
        } = *record;
        let jvm = self.jvms.get_mut(&instance)?;
        let time = self.clock.advance(header.time_ns, &jvm.pauses);
        let kernel_name = String::from_utf8_lossy(kernel_name.split(|byte| *byte == 0).next()?).into();
        let was_sampled = self.threads.get_mut(&header.tid).is_some_and(|known| {
            (known.instance, known.inner_tid) == (instance, inner_tid)
                && std::mem::take(&mut known.is_only_sampled)
        });
        if header.flags & Header::THREAD_NEW != 0 && !was_sampled {
            let java_name = jvm.names.as_mut().and_then(|names| names.take_remembered(inner_tid));
            let thread = Thread {
                pid: jvm.process.pid,
                tid: Tid(header.tid),
                uid,
                gid,
                virtual_id: None,
                java_name,
                kernel_name,
            };
            let new = LiveThread::new(self.pipeline.track(thread), instance, inner_tid, runtime_ns);
            self.tids.insert((instance, inner_tid), header.tid);
            // The id's last holder, whose exit fell into a gap.
            if let Some(old) = self.threads.insert(header.tid, new) {
                self.pipeline.thread_ended(old.track, time);
            }
        } else {
            self.threads.get_mut(&header.tid)?.track.thread.kernel_name = kernel_name;
        }

        let thread = self.threads.get_mut(&header.tid)?;
        let is_switch = std::mem::replace(&mut thread.mounted_for_kernel, virtual_id) != virtual_id;
        // Every method hits a probe, so this is the moment of the switch. The agent gives its own.
        if is_switch && self.has_cpu && self.hooked.is_none() && header.flags & Header::THREAD_EXITED == 0 {
            thread.cpu_clock.off_cpu_ns = off_cpu_ns;
            thread.cpu_clock.advance(header.time_ns, time, &mut thread.track.java_thread.counters);
        }
        let running = thread.running();
        self.mount(header.tid, running);
        let (thread, jvm) = (self.threads.get_mut(&header.tid)?, self.jvms.get_mut(&instance)?);
        if thread.track.thread.virtual_id.is_some() {
            jvm.on_virtual_thread(&self.probes);
        }
        if header.flags & Header::THREAD_GAP != 0 {
            // A rename may have been among what was lost.
            thread.doubt_name();
            thread.wait = None;
            thread.check_name(jvm, &mut self.pipeline, header.time_ns);
            jvm.reported_losses += gap.events;
            // The VM thread, which runs no Java code, may have collected or redefined meanwhile.
            if thread.track.java_id == 0 {
                jvm.collections.forget();
                jvm.frames.iter_mut().for_each(FrameNames::forget);
            }
            let gap = Gap {
                events: gap.events,
                frames_closed: gap.frames_closed,
                frames_opened: gap.frames_opened,
            };
            self.pipeline.gap(&mut thread.track, &mut jvm.spans, time, gap);
        }
        if header.flags & Header::THREAD_EXITED != 0 {
            thread.cpu_clock.catch_up(runtime_ns, time, &mut thread.track.java_thread.counters);
            thread.report_unended_wait(jvm, &mut self.pipeline, time);
            self.tids.remove(&(instance, inner_tid));
            self.pipeline.thread_ended(self.threads.remove(&header.tid)?.into_track(jvm), time);
        }
        Some(())
    }

    /// An unmount is seen only at the carrier's next event, so a virtual thread may turn up on another first.
    pub fn mount(&mut self, tid: u32, id: u64) -> Option<()> {
        let instance = self.threads.get(&tid)?.instance;
        let jvm = self.jvms.get_mut(&instance)?;
        if let Some(Tid(last)) = jvm.unmounted.last_carrier(id).filter(|last| last.0 != tid)
            && let Some(last) = self.threads.get_mut(&last)
            && (last.instance, last.track.thread.virtual_id) == (instance, Some(id))
        {
            last.mount(0, jvm);
            last.mounted = None;
        }
        self.threads.get_mut(&tid)?.mount(id, jvm);
        Some(())
    }

    pub fn admit(&mut self, jvm: Jvm) {
        jvm.info().iter().for_each(|info| self.pipeline.update(Update::JvmBegan(info)));
        let instance = jvm.attachment.instance;
        self.jvms.insert(instance, jvm);
        self.admitted += 1;
        self.govern(instance);
        self.watch(instance);
    }

    /// Takes a reading of a watched JVM. Of a traced one, it only notes a safepoint, to know its age at the end.
    pub fn watch(&mut self, instance: u32) -> Option<()> {
        let jvm = self.jvms.get_mut(&instance).filter(|jvm| jvm.stage == Stage::Traced)?;
        if self.purpose == Purpose::Trace {
            return jvm.look_for_safepoint().map(drop);
        }
        let with_threads = self.pipeline.sink.wants_threads(jvm.process.pid);
        self.pipeline.update(Update::Stats(&jvm.reading(self.clock.now(), with_threads)?));
        Some(())
    }

    /// Closes the account of a JVM whose last record has been read.
    pub fn retire(
        &mut self,
        instance: u32,
        agent: Option<&Agent>,
        last_runtimes: Option<&Runtimes>,
    ) -> Option<Jvm> {
        for report in self.governor.as_mut().map(|governor| governor.retire(instance)).unwrap_or_default() {
            self.deliver(&report);
        }
        let mut jvm = self.jvms.remove(&instance)?;
        if let Some(stall) = jvm.look_for_safepoint().and_then(|safepoint| safepoint.stall()) {
            notice::warn(format_args!("pid {} {stall}", jvm.process.pid));
        }
        let (state, time) = (jvm.attachment.state(), self.clock.latest(&jvm.pauses));
        let unreported = state.lost_events.load(SeqCst).saturating_sub(jvm.reported_losses);
        let unreported = unreported.saturating_add(agent.map_or(0, |agent| agent.reader.unreported_losses()));
        self.crowded_out =
            self.crowded_out.saturating_add(agent.map_or(0, |agent| agent.reader.crowded_out()));
        self.profiler.iter_mut().for_each(|profiler| profiler.retire(instance));
        self.tids.retain(|(owner, _), _| *owner != instance);
        if unreported > 0 {
            self.pipeline.unplaced_loss(jvm.process.pid, time, unreported);
        }
        let mut threads: Vec<_> = self.threads.extract_if(|_, thread| thread.instance == instance).collect();
        threads.sort_by_key(|(tid, _)| *tid);
        let has_ended = jvm.has_ended();
        let runtimes = match last_runtimes {
            None if self.has_cpu && !has_ended => &jvm.process.runtimes(),
            None => &Runtimes::default(),
            Some(runtimes) => runtimes,
        };
        for (tid, mut thread) in threads {
            if let Some(runtime_ns) = runtimes.get(&Tid(tid)) {
                thread.cpu_clock.catch_up(*runtime_ns, time, &mut thread.track.java_thread.counters);
            }
            // The end of its wait may be among what it could not report.
            thread.wait.take_if(|_| unreported > 0);
            thread.report_unended_wait(&mut jvm, &mut self.pipeline, time);
            match has_ended {
                true => self.pipeline.thread_ended(thread.track, time),
                // The frames of a JVM that runs on have not ended.
                false => self.pipeline.thread_leaving(&thread.track, time, false),
            }
        }
        for (thread, wait) in jvm.waiters.take_all(time) {
            self.pipeline.unended_wait(&thread, &wait);
        }
        if has_ended {
            self.pipeline.jvm_ended(time, jvm.process.pid);
        }
        Some(jvm)
    }

    pub fn now(&mut self) -> Time {
        self.watermark(crate::clock::monotonic_ns())
    }

    /// Promises that no later event has an earlier time. It must be one at which the ring had been read to its end.
    pub fn watermark(&mut self, monotonic_ns: u64) -> Time {
        self.clock.advance(monotonic_ns, &Pauses::default())
    }
}
