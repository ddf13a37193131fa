//! Samples a blocked thread from outside. Its stack does not change, so it can be read without hurry.

use bytemuck::Zeroable;
use observer_ebpf::record::{Header, RED_ZONE_BYTES, ThreadRecord};
use observer_events::event::sample::Sample;
use observer_events::stream::EventPipeline;

use super::threads::SampledThreads;
use crate::session::jvm::{Jvm, Registry};
use crate::target::{SchedStat, Task};
use crate::unwind::RawSample;

pub struct OutsideThread {
    pub task: Task,
    /// This describes the thread as the kernel's record of a sample would.
    pub record: ThreadRecord,
}

impl OutsideThread {
    /// Lists the threads of the JVM's process.
    pub fn list(jvm: &Jvm) -> Vec<Self> {
        let (Ok(status), Ok(tasks)) = (jvm.process.proc.status(), Task::list(&jvm.process)) else {
            return Vec::new();
        };
        let describe = |task: Task| {
            let mut record = ThreadRecord {
                header: Header { tid: task.thread.tid.0, ..Header::zeroed() },
                instance: jvm.instance(),
                inner_tid: task.thread.inner_tid,
                uid: status.euid,
                gid: status.egid,
                ..ThreadRecord::zeroed()
            };
            for (place, byte) in record.kernel_name.iter_mut().zip(task.thread.name.bytes()) {
                *place = byte;
            }
            Self { task, record }
        };
        tasks.map(describe).collect()
    }

    /// `None` if the thread is not blocked, or has run since `schedstat` was read.
    pub fn unwind(
        &mut self,
        schedstat: SchedStat,
        sampled: &mut SampledThreads,
        registry: &mut Registry,
        pipeline: &mut EventPipeline,
    ) -> Option<Sample> {
        let ([sp, pc], max_stack_bytes) = (self.task.blocked_at()?, sampled.sampling.stack_bytes().into());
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
        let sample = sampled.unwind(&self.record, &raw_sample, Vec::new(), registry, pipeline)?;
        Some(Sample { is_blocked: true, ..sample })
    }
}
