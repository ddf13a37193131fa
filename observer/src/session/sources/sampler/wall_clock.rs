//! `--wall`: samples blocked Java threads from outside. A blocked thread's stack does not change, so it is read without
//! hurry, and only once for as long as the thread has not run.

use bytemuck::Zeroable;
use observer_ebpf::record::{Header, RED_ZONE_BYTES, ThreadRecord};
use observer_events::event::sample::{Sample, ThreadRole};
use observer_events::probe::Sampling;
use observer_events::stream::EventPipeline;
use rustc_hash::{FxHashMap, FxHashSet};

use super::threads::SampledThreads;
use crate::session::jvm::{Jvm, Registry, Stage};
use crate::target::{SchedStat, Task};
use crate::unwind::RawSample;

/// With many threads, each is polled less often, and its samples stand for more time.
const MAX_POLLS_PER_SECOND: u64 = 10_000;
/// Further threads' files are opened for each poll, since a JVM may have more threads than a process may have files.
const MAX_OPEN_FILES: usize = 256;
const RELIST_NS: u64 = 200_000_000;

pub struct WallClock {
    sampling: Sampling,
    /// The key is the JVM's instance and the tid.
    threads: FxHashMap<(u32, u32), PolledThread>,
    polled_ns: u64,
    listed_ns: u64,
}

struct PolledThread {
    task: Task,
    /// This describes the thread as the kernel's record of a sample would.
    record: ThreadRecord,
    /// The last sample stays valid while the scheduler's totals are unchanged.
    last: Option<(SchedStat, Sample)>,
}

impl WallClock {
    pub fn new(sampling: Sampling) -> Self {
        Self { sampling, threads: FxHashMap::default(), polled_ns: 0, listed_ns: 0 }
    }

    pub fn remove_jvm(&mut self, instance: u32) {
        self.threads.retain(|(owner, _), _| *owner != instance);
    }

    pub fn sample_if_due(
        &mut self,
        now_ns: u64,
        sampled: &mut SampledThreads,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) {
        let period_ns = self.sampling.period_ns();
        let weight_ns = if self.polled_ns == 0 { period_ns } else { now_ns.saturating_sub(self.polled_ns) };
        if weight_ns < period_ns.max(self.threads.len() as u64 * 1_000_000_000 / MAX_POLLS_PER_SECOND) {
            return;
        }
        self.polled_ns = now_ns;
        if self.listed_ns + RELIST_NS <= now_ns {
            self.listed_ns = now_ns;
            for jvm in registry.jvms.values_mut().filter(|jvm| jvm.stage == Stage::Traced) {
                self.add_new_threads(jvm, now_ns);
            }
        }
        let max_stack_bytes = self.sampling.stack_bytes().into();
        self.threads.retain(|_, thread| {
            let Some(schedstat) = thread.task.schedstat() else { return false };
            thread.record.header.time_ns = now_ns;
            let sample = match thread.last.take() {
                Some((last, sample)) if last == schedstat && schedstat.is_counted() => Some(sample),
                _ => thread.unwind(schedstat, max_stack_bytes, sampled, registry, pipeline),
            };
            let sample = match sample {
                Some(sample) if sample.role == ThreadRole::Java => sampled.emit(
                    &thread.record,
                    Sample { weight_ns, is_blocked: true, ..sample },
                    registry,
                    pipeline,
                ),
                other => other,
            };
            thread.last = sample.map(|sample| (schedstat, sample));
            true
        });
    }

    fn add_new_threads(&mut self, jvm: &mut Jvm, now_ns: u64) {
        let instance = jvm.instance();
        let polled = self.threads.values().filter(|thread| thread.record.instance == instance);
        let known = FxHashSet::from_iter(polled.map(|thread| thread.record.inner_tid));
        let Some(reader) = &mut jvm.reader else { return };
        if reader.inner_tids(now_ns).all(|id| known.contains(&id)) {
            return;
        }
        let (Ok(status), Ok(tasks)) = (jvm.process.proc.status(), Task::list(&jvm.process)) else { return };
        for mut task in tasks {
            let (tid, inner_tid) = (task.thread.tid.0, task.thread.inner_tid);
            if known.contains(&inner_tid) || reader.java_thread(inner_tid, 0).is_none() {
                continue;
            }
            if self.threads.len() < MAX_OPEN_FILES {
                task.keep_schedstat_open();
            }
            let mut record = ThreadRecord {
                header: Header { tid, ..Header::zeroed() },
                instance,
                inner_tid,
                uid: status.euid,
                gid: status.egid,
                ..ThreadRecord::zeroed()
            };
            for (place, byte) in record.kernel_name.iter_mut().zip(task.thread.name.bytes()) {
                *place = byte;
            }
            self.threads.insert((instance, tid), PolledThread { task, record, last: None });
        }
    }
}

impl PolledThread {
    /// `None` if the thread is not blocked, or has run since `schedstat` was read.
    fn unwind(
        &mut self,
        schedstat: SchedStat,
        max_stack_bytes: u64,
        sampled: &mut SampledThreads,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) -> Option<Sample> {
        let [sp, pc] = self.task.blocked_at()?;
        let jvm = registry.jvms.get_mut(&self.record.instance)?;
        let (layout, reader) = (jvm.stacks.layout()?, jvm.reader.as_mut()?);
        let java_thread = reader.java_thread(self.record.inner_tid, 0)?;
        let (anchor, stack_base, virtual_id) = reader.vm.thread_state(&layout, java_thread);
        let (stack_start, used) = (sp.checked_sub(RED_ZONE_BYTES)?, stack_base.checked_sub(sp)?);
        let mut stack = vec![0; (used.min(max_stack_bytes) + RED_ZONE_BYTES) as usize];
        reader.vm.memory.read_exact_at(&mut stack, stack_start).ok()?;
        if self.task.blocked_at() != Some([sp, pc]) || self.task.schedstat() != Some(schedstat) {
            return None;
        }
        let (time_ns, is_cut) = (self.record.header.time_ns, used > max_stack_bytes);
        self.record.virtual_id = virtual_id;
        let raw_sample =
            RawSample { time_ns, pc, sp, anchor, stack_start, stack: &stack, is_cut, ..RawSample::default() };
        sampled.unwind(&self.record, &raw_sample, Vec::new(), registry, pipeline)
    }
}
