//! Reads a watched JVM's state, for `top` and `serve`.

use observer_events::event::Time;
use observer_events::event::facts::{JvmStats, Safepoint, ThreadStats};

use super::jvm::Jvm;
use crate::clock::{monotonic_ns, ticks_to_ns};

impl Jvm {
    /// `None` if that cannot be told.
    pub fn look_for_safepoint(&mut self) -> Option<Safepoint> {
        self.names.as_mut()?.safepoint(&self.process)
    }

    /// `None` for one that is going.
    pub fn reading(&mut self, time: Time, with_threads: bool) -> Option<JvmStats> {
        let (stat, counters) = (self.process.proc.stat().ok()?, self.names.as_ref()?.vm.counters().ok());
        let (safepoint, names) = (self.look_for_safepoint(), self.names.as_mut()?);
        let heap = names.vm.heap_usage(&names.flags).ok();
        let now_ns = monotonic_ns();
        let threads = with_threads.then(|| self.process.threads().ok()).flatten().into_iter().flatten();
        let threads = threads.map(|thread| ThreadStats {
            name: names
                .read(thread.inner_tid, now_ns)
                .map_or(format!("[{}]", thread.name), |name| name.to_string()),
            tid: thread.tid,
            state: thread.state,
            cpu_ns: thread.cpu_ns,
        });
        let reading = JvmStats {
            time,
            pid: self.process.pid,
            cpu_ns: ticks_to_ns(stat.utime + stat.stime),
            resident_bytes: stat.rss * procfs::page_size(),
            heap,
            safepoint,
            counters,
            families: self.families.clone(),
            threads: threads.collect(),
        };
        (!self.process.is_exiting()).then_some(reading)
    }
}
