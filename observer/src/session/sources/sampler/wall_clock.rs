//! `--wall`: samples blocked Java threads from outside. A stack is read only once for as long as its thread has not run.

use observer_ebpf::record::ThreadRecord;
use observer_events::event::sample::{FunctionKind, Sample, ThreadRole};
use observer_events::event::wait::WaitKind;
use observer_events::probe::Sampling;
use observer_events::stream::EventPipeline;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ledger::Ledger;
use super::outside::OutsideThread;
use super::reasons::{self, Peers};
use super::threads::SampledThreads;
use crate::clock::monotonic_ns;
use crate::session::jvm::{Jvm, Registry, Stage};
use crate::target::SchedStat;

/// With many threads, each is polled less often, and its samples stand for more time.
const MAX_POLLS_PER_SECOND: u64 = 10_000;
/// Further threads' files are opened for each poll, since a JVM may have more threads than a process may have files.
const MAX_OPEN_FILES: usize = 256;
/// After looking for new threads, the sampler rests this many times as long, up to a limit.
const RELIST_FACTOR: u64 = 20;
const MAX_RELIST_NS: u64 = 200_000_000;

pub struct WallClock {
    sampling: Sampling,
    /// The key is the JVM's instance and the tid.
    threads: FxHashMap<(u32, u32), PolledThread>,
    /// The key is the JVM's instance.
    peers: FxHashMap<u32, Peers>,
    polled_ns: u64,
    listed_ns: u64,
    relist_at_ns: u64,
}

struct PolledThread {
    outside: OutsideThread,
    ledger: Ledger,
    /// The kernel keeps the scheduler's totals.
    is_counted: bool,
    /// Where the thread was last seen, on a CPU or blocked.
    last: Option<Sample>,
    /// The thread is still blocked there while the scheduler's totals are these.
    blocked_with: Option<SchedStat>,
}

/// What polling a thread needs.
struct Poll<'a> {
    peers: &'a mut Peers,
    sampled: &'a mut SampledThreads,
    registry: &'a mut Registry,
    pipeline: &'a mut EventPipeline,
}

impl WallClock {
    pub fn new(sampling: Sampling) -> Self {
        Self {
            sampling,
            threads: FxHashMap::default(),
            peers: FxHashMap::default(),
            polled_ns: 0,
            listed_ns: 0,
            relist_at_ns: 0,
        }
    }

    pub fn remove_jvm(&mut self, instance: u32) {
        self.threads.retain(|(owner, _), _| *owner != instance);
        self.peers.remove(&instance);
    }

    pub fn sample_if_due(
        &mut self,
        now_ns: u64,
        is_last: bool,
        sampled: &mut SampledThreads,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        let period_ns = self.sampling.period_ns();
        let interval_ns = period_ns
            .max(self.sampling.wall_period_ns)
            .max(self.threads.len() as u64 * 1_000_000_000 / MAX_POLLS_PER_SECOND);
        if now_ns < self.polled_ns + interval_ns && !is_last {
            return self.add_new_jvms(now_ns, registry);
        }
        self.polled_ns = now_ns;
        if self.relist_at_ns <= now_ns {
            let began_ns = monotonic_ns();
            for jvm in registry.jvms.values_mut().filter(|jvm| jvm.stage == Stage::Traced) {
                self.add_new_threads(jvm, now_ns);
            }
            self.listed_ns = monotonic_ns();
            self.relist_at_ns =
                self.listed_ns + ((self.listed_ns - began_ns) * RELIST_FACTOR).min(MAX_RELIST_NS);
        }
        self.threads.retain(|(instance, _), thread| {
            thread.outside.record.header.time_ns = now_ns;
            let peers = self.peers.entry(*instance).or_default();
            let mut poll = Poll { peers, sampled, registry, pipeline };
            let is_alive = thread.poll(&mut poll);
            thread.emit_ready_time(if is_alive && !is_last { period_ns } else { 1 }, &mut poll);
            is_alive
        });
    }

    /// Where looks are seldom, a JVM's threads are listed at once, so that their time counts from the attach.
    fn add_new_jvms(&mut self, now_ns: u64, registry: &mut Registry) {
        for jvm in registry.jvms.values_mut().filter(|jvm| jvm.stage == Stage::Traced) {
            if self.sampling.is_flight() && !self.peers.contains_key(&jvm.instance()) {
                self.peers.insert(jvm.instance(), Peers::default());
                self.add_new_threads(jvm, now_ns);
            }
        }
    }

    /// Corrects the weight of a sample, and keeps its stack for the thread's time in the run queue.
    pub fn on_cpu_sample(&mut self, record: &ThreadRecord, sample: &mut Sample) {
        if let Some(thread) =
            self.threads.get_mut(&(record.instance, record.header.tid)).filter(|thread| thread.is_counted)
        {
            // A flight recorder's samples are far apart, and CPU time must stay near the time at which it was used.
            if !self.sampling.is_flight() {
                sample.weight_ns = thread.ledger.weigh(sample.weight_ns, record.runtime_ns);
            }
            let in_kernel = sample
                .frames
                .iter()
                .take_while(|frame| frame.function.names.kind == FunctionKind::Kernel)
                .count();
            thread.last =
                Some(Sample::new(sample.role, sample.frames[in_kernel..].to_vec(), sample.end.clone()));
            (thread.blocked_with, thread.outside.record.virtual_id) = (None, record.virtual_id);
        }
    }

    fn add_new_threads(&mut self, jvm: &mut Jvm, now_ns: u64) {
        let instance = jvm.instance();
        let polled = self.threads.values().filter(|thread| thread.outside.record.instance == instance);
        let known = FxHashSet::from_iter(polled.map(|thread| thread.outside.record.inner_tid));
        let Some(reader) = &mut jvm.reader else { return };
        if reader.inner_tids(now_ns).all(|id| known.contains(&id)) {
            return;
        }
        for mut outside in OutsideThread::list(jvm) {
            let (tid, inner_tid) = (outside.record.header.tid, outside.record.inner_tid);
            let is_java =
                jvm.reader.as_mut().is_some_and(|reader| reader.java_thread(inner_tid, 0).is_some());
            if known.contains(&inner_tid) || !is_java {
                continue;
            }
            if self.threads.len() < MAX_OPEN_FILES {
                outside.task.keep_schedstat_open();
            }
            let Some(first) = outside.task.schedstat() else { continue };
            // A new thread began, on average, halfway since the last look, and has been blocked for the rest of that time.
            let found_ns = monotonic_ns();
            let age_ns = if known.is_empty() { 0 } else { found_ns.saturating_sub(self.listed_ns) / 2 };
            let blocked_ns = age_ns.saturating_sub(first.cpu_ns + first.run_queue_ns);
            let (ledger, is_counted) = (Ledger::new(first, found_ns - blocked_ns), first.is_counted());
            self.threads.insert(
                (instance, tid),
                PolledThread { outside, ledger, is_counted, last: None, blocked_with: None },
            );
        }
    }
}

impl PolledThread {
    /// Returns false once the thread has exited.
    fn poll(&mut self, poll: &mut Poll<'_>) -> bool {
        let read_ns = monotonic_ns();
        let Some(totals) = self.outside.task.schedstat() else { return false };
        // A thread that has been woken keeps its totals until it gets a CPU.
        let is_unchanged = self.is_counted && self.blocked_with == Some(totals);
        if !is_unchanged {
            self.blocked_with =
                self.outside.unwind(totals, poll.sampled, poll.registry, poll.pipeline).map(|sample| {
                    self.last = Some(sample);
                    totals
                });
        }
        let Some(jvm) = poll.registry.jvms.get_mut(&self.outside.record.instance) else { return false };
        let throttled_since = |since_ns| jvm.throttling.overlap_ns(since_ns, read_ns);
        self.ledger.update(totals, read_ns, self.blocked_with.is_some() && !is_unchanged, throttled_since);
        if self.blocked_with.is_none() {
            // Without the scheduler's totals, a thread that is not blocked is taken to have been running.
            if !self.is_counted {
                self.ledger.take_blocked(read_ns);
            }
            return true;
        }
        let Some(mut sample) = self.last.take_if(|sample| sample.role == ThreadRole::Java) else {
            // This time must not go to the Java code in which the thread next waits.
            self.ledger.take_blocked(read_ns);
            return true;
        };
        // A peer or a class may not have been readable at first.
        let lacks_detail =
            matches!(sample.wait, Some((WaitKind::Socket | WaitKind::Lock, None))) && !sample.is_idle();
        if !is_unchanged || lacks_detail {
            sample.wait = reasons::of(&self.outside.task, &sample, jvm, poll.peers)
                .filter(|_| self.outside.task.schedstat() == Some(totals))
                .or(sample.wait);
        }
        self.last = self.emit(sample, |ledger| ledger.take_blocked(read_ns), poll);
        true
    }

    /// Gives the last stack the time in the run queue and the throttled time, each once it has reached `least_ns`.
    fn emit_ready_time(&mut self, least_ns: u64, poll: &mut Poll<'_>) {
        for (kind, weight_ns) in
            [(WaitKind::RunQueue, self.ledger.run_queue_ns), (WaitKind::Throttled, self.ledger.throttled_ns)]
        {
            if let Some(last) =
                self.last.as_ref().filter(|last| weight_ns >= least_ns && last.role == ThreadRole::Java)
            {
                let take = |ledger: &mut Ledger| {
                    std::mem::take(if kind == WaitKind::RunQueue {
                        &mut ledger.run_queue_ns
                    } else {
                        &mut ledger.throttled_ns
                    })
                };
                self.emit(Sample { wait: Some((kind, None)), ..last.clone() }, take, poll);
            }
        }
    }

    fn emit(
        &mut self,
        sample: Sample,
        weigh: impl FnOnce(&mut Ledger) -> u64,
        poll: &mut Poll<'_>,
    ) -> Option<Sample> {
        match weigh(&mut self.ledger) {
            0 => Some(sample),
            weight_ns => poll.sampled.emit(
                &self.outside.record,
                Sample { weight_ns, is_blocked: true, ..sample },
                poll.registry,
                poll.pipeline,
            ),
        }
    }
}
