//! Decodes the kernel's records into events.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use observer_ebpf::record::Header;
use observer_ebpf::state::MethodSlot;
use observer_events::event::stack::Stack;
use observer_events::event::{ProbeId, Rewriting, Tid, Update, Value};
use observer_events::probe::Read;
use observer_events::stream::{EventPipeline, ProbeHit, Role};
use rustc_hash::FxHashMap;

use super::method_cache::MethodCache;
use super::sampled::SampledEvent;
use super::substitutes::{self, Verdict};
use super::{allocations, derived, gc_lookahead, off_cpu, threads};
use crate::capture::endpoint::{self, Endpoint};
use crate::capture::{Attachment, Records};
use crate::capture::{body_of, read_pod};
use crate::session::jvm::{GcPause, Jvm, LiveThread, Registry, Stage};
use crate::session::probes::{GcClue, InternalUse, Probe};

pub enum Lookahead {
    Ready,
    /// The record needs later records of the JVM with this instance, so it must stay in the ring for now.
    WaitFor(u32),
}

pub struct RingSource {
    /// This is set if the last record has completed an event at which a profile takes a sample.
    pub sampled: Option<SampledEvent>,
    probes: Rc<[Probe]>,
    /// With method probes, every method hits a probe, so the kernel sees the moment at which a virtual thread is
    /// mounted. The agent reports that moment itself.
    times_mounts: bool,
    methods: MethodCache,
    /// The values of the current event. The buffer is reused.
    values: Vec<Value>,
    /// What the lookahead found out about the `gc__begin` that is read next.
    next_gc_pause: GcPause,
    /// What the next `jvmscope.io` of each CPU was for.
    endpoints: FxHashMap<u16, Endpoint>,
    unreadable_events: u64,
}

impl RingSource {
    pub fn new(probes: Rc<[Probe]>, times_mounts: bool) -> Self {
        Self {
            sampled: None,
            probes,
            times_mounts,
            methods: MethodCache::new(),
            values: Vec::new(),
            next_gc_pause: GcPause::default(),
            endpoints: FxHashMap::default(),
            unreadable_events: 0,
        }
    }

    /// The number of events with a value that could not be read from the JVM.
    pub fn unreadable_events(&self) -> u64 {
        self.unreadable_events
    }

    /// This must come before [`RingSource::read`]. `later` has the records after this one, and in the last round no
    /// more will come.
    #[inline]
    pub fn look_ahead(
        &mut self,
        header: &Header,
        later: &Records<'_>,
        is_last_round: bool,
        registry: &Registry,
    ) -> Lookahead {
        if header.kind == Header::EVENT
            && self.probes.get(usize::from(header.probe)).is_some_and(Probe::needs_lookahead)
            && let Some(thread) = registry.threads.get(&header.tid)
            && let Some(jvm) = registry.jvms.get(&thread.instance)
        {
            match gc_lookahead::find_pause(header, later, jvm, &self.probes, is_last_round) {
                Some(pause) => self.next_gc_pause = pause,
                None => return Lookahead::WaitFor(jvm.instance()),
            }
        }
        Lookahead::Ready
    }

    /// `slots` is the kernel's method cache. A record of an unknown thread or JVM is ignored.
    #[inline]
    pub fn read(
        &mut self,
        header: &Header,
        record: &[u8],
        slots: &[MethodSlot],
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        match header.kind {
            Header::THREAD => {
                if let Some(record) = read_pod(record) {
                    threads::read_thread_record(&record, &self.probes, self.times_mounts, registry, pipeline);
                }
            }
            Header::ENDPOINT if header.flags & Header::FOR_EVENT != 0 => {
                self.endpoints.extend(endpoint::decode(record).map(|endpoint| (header.cpu, endpoint)))
            }
            Header::ENDPOINT => _ = off_cpu::read_endpoint(header, record, registry),
            Header::RESUMED => _ = off_cpu::read_resumed(record, !self.times_mounts, registry, pipeline),
            Header::WAKEUP => {
                _ = read_pod(record).and_then(|record| off_cpu::read_wakeup(&record, registry, pipeline))
            }
            Header::THROTTLED => {
                _ = read_pod(record).and_then(|record| off_cpu::read_throttled(&record, registry))
            }
            Header::THREAD_COUNTERS | Header::BLOCKER | Header::STACK => {
                if let Some(thread) = registry.threads.get_mut(&header.tid) {
                    threads::prepare_next_event(thread, header, body_of(record));
                }
            }
            _ => self.read_event(header, body_of(record), slots, registry, pipeline),
        }
    }

    fn read_event(
        &mut self,
        header: &Header,
        body: &[u8],
        slots: &[MethodSlot],
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        let measures_cpu = registry.measures_cpu();
        let Some(mut thread) = registry.threads.get_mut(&header.tid) else { return };
        let running = thread.running_virtual_thread();
        if thread.mounted != Some(running) {
            registry.mount(header.tid, running, pipeline);
            let Some(carrier) = registry.threads.get_mut(&header.tid) else { return };
            thread = carrier;
        }
        thread.cpu = header.cpu;
        let Some(jvm) = registry.jvms.get_mut(&thread.instance) else { return };
        let time = registry.clock.advance(header.time_ns, &jvm.pauses);
        thread.state.java_thread.counters.hits += 1;
        if measures_cpu {
            thread.charge_cpu(header.time_ns, time);
        }
        let hit = ProbeHit {
            probe: ProbeId(header.probe),
            time,
            cpu: header.cpu,
            stack_pointer: header.stack_pointer,
        };
        let Some(probe) = self.probes.get(hit.probe.index()) else { return };
        let slot_index = usize::from(header.slot);
        if header.kind == Header::CACHED_METHOD {
            if let Some(method) = self.methods.get(slot_index) {
                thread.refresh_name(jvm, pipeline, header.time_ns);
                thread.state.stack = thread.event_stack(header, probe, jvm, Some(method));
                pipeline.method_event(&mut thread.state, hit, method, &[]);
            }
            return;
        }

        if header.flags & Header::CONTINUES == 0 {
            thread.partial_event.clear();
        }
        thread.partial_event.extend_from_slice(body);
        if header.flags & Header::MORE != 0 {
            return;
        }
        let Some(slot_version) = probe.template.decode(&thread.partial_event, &mut self.values) else {
            return;
        };
        if pipeline.role(hit.probe) == Role::Other {
            return self.finish_other_event(header, hit, thread, jvm, pipeline);
        }

        let Some((java_id, method)) = pipeline.method_of(hit.probe, &self.values) else { return };
        self.unreadable_events += u64::from(self.values.contains(&Value::Unreadable));
        thread.set_java_id(java_id);
        thread.refresh_name(jvm, pipeline, header.time_ns);
        thread.state.stack = thread.event_stack(header, probe, jvm, Some(&method));
        if let Some(slot) = slots.get(slot_index) {
            slot.filter_result.store(slot_version + u64::from(method.shown), Relaxed);
            self.methods.define(slot_index, method.clone());
        }
        pipeline.method_event(&mut thread.state, hit, &method, &self.values);
        self.methods.sweep_if_due(header.time_ns, slots, |epoch| {
            let owner = registry.jvms.get(&Attachment::instance_of(epoch));
            owner.is_some_and(|jvm| jvm.attachment.state().name_epoch.load(SeqCst) == epoch)
        });
    }

    /// Handles any event but a method's entry or return, once its values have been decoded.
    fn finish_other_event(
        &mut self,
        header: &Header,
        hit: ProbeHit,
        thread: &mut LiveThread,
        jvm: &mut Jvm,
        pipeline: &mut EventPipeline,
    ) {
        let Some(probe) = self.probes.get(hit.probe.index()) else { return };
        let values = &mut self.values;
        if probe.reads.iter().any(|read| matches!(read, Read::Derived(_))) {
            let endpoint = probe.tracepoint().and_then(|_| self.endpoints.remove(&header.cpu));
            derived::fill(probe, values, endpoint, thread, jvm, header.time_ns);
        }
        let (mut stack, is_sampled) = match substitutes::complete(probe, values, thread, jvm, header.time_ns)
        {
            Verdict::Complete => (thread.event_stack(header, probe, jvm, None), true),
            Verdict::WithStack { stack, is_sampled } => (Some(stack), is_sampled),
            Verdict::OnlySampled(stack) => {
                thread.refresh_name(jvm, pipeline, header.time_ns);
                self.sampled = SampledEvent::of(probe, values, &Some(stack));
                return;
            }
            Verdict::Spurious => return,
        };
        match probe.internal_use {
            Some(InternalUse::Gc(clue)) => {
                let ended = jvm.gc.observe(Tid(header.tid), clue, values, stack.as_ref());
                if matches!(clue, GcClue::Begin | GcClue::End) {
                    describe_gc_pause(
                        ended.as_ref().unwrap_or(&self.next_gc_pause),
                        jvm,
                        probe,
                        values,
                        &mut stack,
                    );
                }
            }
            Some(InternalUse::AgentCallStack { depth }) => thread.keep_call_stack(stack.take(), depth),
            Some(InternalUse::AgentRetransform) => {
                let is_stopped = values.first() != Some(&Value::Int(0));
                pipeline.update(Update::Rewriting(Rewriting {
                    time: hit.time,
                    pid: jvm.process.pid,
                    is_stopped,
                }));
            }
            Some(InternalUse::ClassesRedefined) => jvm.stacks.clear_cache(),
            // A process can have only one JVM, so HotSpot refuses a later call.
            Some(InternalUse::CreateVm) if jvm.stage != Stage::Starting => {}
            Some(other) => {
                if matches!(other, InternalUse::ThreadRename { .. } | InternalUse::ThreadStart { .. }) {
                    jvm.on_thread_named();
                }
                thread.identify(other, values, pipeline, header.time_ns);
            }
            None => {}
        }
        if probe.requirement.is_none() {
            return;
        }
        thread.refresh_name(jvm, pipeline, header.time_ns);
        if let Some(correction) = probe.correction {
            correction
                .apply(values, jvm.allocation_sizes, || thread.java_id_for_allocation(jvm, header.time_ns));
        }
        allocations::correct(probe, values, &mut stack, &thread.state.thread, jvm);
        self.unreadable_events += u64::from(values.contains(&Value::Unreadable));
        self.sampled = SampledEvent::of(probe, values, &stack).filter(|_| is_sampled);
        thread.state.stack = stack.filter(|_| probe.shown_frames > 0);
        thread.follow_wait(probe, hit.time, values, jvm, pipeline);
        pipeline.event(&mut thread.state, &mut jvm.spans, hit, values);
    }
}

/// Gives a `gc__begin` or `gc__end` the pause's kind and cause, and the stack of the thread that requested it.
fn describe_gc_pause(
    pause: &GcPause,
    jvm: &Jvm,
    probe: &Probe,
    values: &mut [Value],
    stack: &mut Option<Rc<Stack>>,
) {
    if let Some(stack) = stack {
        *stack = jvm.gc.stack(pause);
    }
    for (read, value) in probe.reads.iter().zip(values) {
        match read {
            Read::Pause(fact) => *value = jvm.gc.fact(pause, *fact),
            Read::Corrected { .. } => *value = pause.is_full(),
            _ => {}
        }
    }
}
