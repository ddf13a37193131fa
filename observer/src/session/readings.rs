//! Reads a watched JVM's state, for `top` and `serve`.

use super::jvm::Jvm;
use crate::clock::monotonic_ns;
use crate::clock::ticks_to_ns;
use crate::event::Time;
use crate::event::facts::{Reading, ThreadReading};

impl Jvm {
    /// `None` for one that is going.
    pub fn reading(&mut self, time: Time, with_threads: bool) -> Option<Reading> {
        let (stat, names) = (self.process.proc.stat().ok()?, self.names.as_mut()?);
        let mut counters = names.vm.counters().ok();
        if let Some(heap) = counters.as_mut().and_then(|counters| counters.heap.as_mut()) {
            heap.max = names.flags.size(&names.vm, "MaxHeapSize");
        }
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
            counters,
            families: self.families.clone(),
            threads: threads.collect(),
        };
        (!self.process.is_exiting()).then_some(reading)
    }
}
