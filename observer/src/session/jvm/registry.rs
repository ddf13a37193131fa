//! The traced JVMs and their live threads.

use std::sync::atomic::Ordering::SeqCst;

use observer_ebpf::record::ThreadRecord;
use observer_events::event::{Thread, Tid, Time};
use observer_events::notice;
use observer_events::stream::EventPipeline;
use rustc_hash::FxHashMap;

use super::thread::LiveThread;
use super::traced::Jvm;
use crate::clock::{Clock, Pauses, monotonic_ns};
use crate::target::ThreadCpuTimes;

/// The tables are public so that a source can borrow a thread, its JVM and the clock at once.
pub struct Registry {
    /// The key is the JVM's instance.
    pub jvms: FxHashMap<u32, Jvm>,
    /// The key is the tid. Threads are added and removed only through the methods here.
    pub threads: FxHashMap<u32, LiveThread>,
    pub clock: Clock,
    /// Maps an instance and a thread's id in that JVM's pid namespace to the tid.
    tids: FxHashMap<(u32, u32), u32>,
    measures_cpu: bool,
}

impl Registry {
    pub fn new(measures_cpu: bool) -> Self {
        let (jvms, threads, tids) = Default::default();
        Self { jvms, threads, clock: Clock::new(), tids, measures_cpu }
    }

    #[inline]
    pub fn measures_cpu(&self) -> bool {
        self.measures_cpu
    }

    pub fn now(&mut self) -> Time {
        self.watermark(monotonic_ns())
    }

    /// Promises that no later event has an earlier time. All records up to `monotonic_ns` must have been read.
    pub fn watermark(&mut self, monotonic_ns: u64) -> Time {
        self.clock.advance(monotonic_ns, &Pauses::default())
    }

    #[inline]
    pub fn tid_of(&self, instance: u32, inner_tid: u32) -> Option<u32> {
        self.tids.get(&(instance, inner_tid)).copied()
    }

    /// The thread that `record` describes, if it is known. A reused tid does not match.
    pub fn known_thread(&mut self, record: &ThreadRecord) -> Option<&mut LiveThread> {
        let known = self.threads.get_mut(&record.header.tid);
        known.filter(|known| (known.instance, known.inner_tid) == (record.instance, record.inner_tid))
    }

    /// `None` if the thread's JVM is not traced.
    pub fn add_thread(
        &mut self,
        record: &ThreadRecord,
        pipeline: &mut EventPipeline,
    ) -> Option<&mut LiveThread> {
        let ThreadRecord { header, instance, inner_tid, uid, gid, runtime_ns, .. } = *record;
        let jvm = self.jvms.get_mut(&instance)?;
        let time = self.clock.advance(header.time_ns, &jvm.pauses);
        let thread = Thread {
            pid: jvm.process.pid,
            tid: Tid(header.tid),
            uid,
            gid,
            virtual_id: None,
            java_name: jvm.reader.as_mut().and_then(|reader| reader.take_name_at_attach(inner_tid)),
            kernel_name: Self::kernel_name(record),
        };
        let state = pipeline.new_thread(thread);
        self.tids.insert((instance, inner_tid), header.tid);
        // If an older thread had this tid, its exit fell into a gap.
        if let Some(older) =
            self.threads.insert(header.tid, LiveThread::new(state, instance, inner_tid, runtime_ns))
        {
            pipeline.thread_ended(older.state, time);
        }
        self.threads.get_mut(&header.tid)
    }

    pub fn kernel_name(record: &ThreadRecord) -> std::rc::Rc<str> {
        String::from_utf8_lossy(record.kernel_name.split(|byte| *byte == 0).next().unwrap_or_default()).into()
    }

    pub fn remove_thread(&mut self, tid: u32) -> Option<LiveThread> {
        let thread = self.threads.remove(&tid)?;
        self.tids.remove(&(thread.instance, thread.inner_tid));
        Some(thread)
    }

    /// Mounts the virtual thread `id` on the thread `tid`, or unmounts if `id` is 0.
    ///
    /// An unmount is seen only at the carrier's next event, so a virtual thread may appear on another carrier first.
    pub fn mount(&mut self, tid: u32, id: u64, pipeline: &mut EventPipeline) {
        let Some(instance) = self.threads.get(&tid).map(|thread| thread.instance) else { return };
        let Some(jvm) = self.jvms.get_mut(&instance) else { return };
        let time = self.clock.latest(&jvm.pauses);
        jvm.unmounted_locks.on_mount(id as i64, time);
        if let Some(Tid(last)) = jvm.unmounted.last_carrier(id).filter(|last| last.0 != tid)
            && let Some(last) = self.threads.get_mut(&last)
            && (last.instance, last.state.thread.virtual_id) == (instance, Some(id))
        {
            last.mount(0, jvm, time, pipeline);
            last.mounted = None;
        }
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.mount(id, jvm, time, pipeline);
        }
    }

    /// Removes a JVM whose last record has been read, and reports its remaining losses, waits and threads.
    ///
    /// `agent_losses` counts the events that its agent lost and no thread has reported. `last_cpu_times` has the CPU
    /// times of threads that may be gone by now.
    pub fn remove_jvm(
        &mut self,
        instance: u32,
        agent_losses: u64,
        last_cpu_times: Option<&ThreadCpuTimes>,
        pipeline: &mut EventPipeline,
    ) -> Option<Jvm> {
        let mut jvm = self.jvms.remove(&instance)?;
        jvm.remove_added_flags();
        let pid = jvm.process.pid;
        if let Some(stall) = jvm.current_safepoint().and_then(|safepoint| safepoint.stall()) {
            notice::warn(format_args!("pid {pid} {stall}"));
        }
        let time = self.clock.latest(&jvm.pauses);
        let kernel_losses =
            jvm.attachment.state().lost_events.load(SeqCst).saturating_sub(jvm.reported_losses);
        let unreported = kernel_losses.saturating_add(agent_losses);
        if unreported > 0 {
            pipeline.unplaced_loss(pid, time, unreported);
        }
        self.tids.retain(|(owner, _), _| *owner != instance);
        let mut threads: Vec<_> = self.threads.extract_if(|_, thread| thread.instance == instance).collect();
        threads.sort_by_key(|(tid, _)| *tid);
        let has_ended = jvm.has_ended();
        let cpu_times = match last_cpu_times {
            None if self.measures_cpu && !has_ended => &jvm.process.thread_cpu_times(),
            None => &ThreadCpuTimes::default(),
            Some(cpu_times) => cpu_times,
        };
        for (tid, mut thread) in threads {
            if let Some(runtime_ns) = cpu_times.get(&Tid(tid)) {
                thread.charge_remaining_cpu(*runtime_ns, time);
            }
            // The end of the wait may be among the lost events.
            if unreported > 0 {
                (thread.wait, thread.kernel_wait) = (None, None);
            }
            thread.report_unended_wait(&mut jvm, pipeline, time);
            match has_ended {
                true => pipeline.thread_ended(thread.state, time),
                // The calls of a JVM that keeps running have not ended.
                false => pipeline.thread_leaving(&thread.state, time, false),
            }
        }
        jvm.unmounted.report_all(time, pipeline);
        jvm.unmounted_locks.report_all(pid, pipeline);
        jvm.lock_waiters.report_ended(time, pipeline);
        for (thread, wait) in jvm.lock_waiters.take_all(time) {
            pipeline.unended_wait(&thread, &wait);
        }
        if has_ended {
            pipeline.jvm_ended(time, pid);
        }
        Some(jvm)
    }
}
