//! Reads a watched JVM's state, for `top` and `serve`.

use super::jvm::Jvm;
use crate::clock::monotonic_ns;
use crate::clock::ticks_to_ns;
use crate::event::Time;
use crate::event::facts::{Reading, Safepoint, ThreadReading};

impl Jvm {
    /// `None` if that cannot be told.
    pub fn look_for_safepoint(&mut self) -> Option<Safepoint> {
        self.names.as_mut()?.safepoint(&self.process)
    }

    /// `None` for one that is going.
    pub fn reading(&mut self, time: Time, with_threads: bool) -> Option<Reading> {
        let (stat, counters) = (self.process.proc.stat().ok()?, self.names.as_ref()?.vm.counters().ok());
        let (safepoint, names) = (self.look_for_safepoint(), self.names.as_mut()?);
        let heap = names.vm.heap_usage(&names.flags).ok();
        let now_ns = monotonic_ns();
        let threads = with_threads.then(|| self.process.threads().ok()).flatten().into_iter().flatten();
        let threads = threads.map(|thread| ThreadReading {
            name: names
                .read(thread.inner_tid, now_ns)
                .map_or(format!("[{}]", thread.name), |name| name.to_string()),
            tid: thread.tid,
            state: thread.state,
            cpu_ns: thread.cpu_ns,
        });
        let reading = Reading {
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
