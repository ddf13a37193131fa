//! Reads a watched JVM's statistics, for `top` and `serve`.

use observer_events::event::Time;
use observer_events::event::jvm::{JvmStats, ThreadStats};

use super::traced::Jvm;
use super::vm_reader::VmReader;
use crate::clock::{monotonic_ns, ticks_to_ns};
use crate::target::Process;

/// `None` for a JVM that is exiting.
pub fn read_stats(jvm: &mut Jvm, time: Time, with_threads: bool) -> Option<JvmStats> {
    let (stat, counters) = (jvm.process.proc.stat().ok()?, jvm.reader.as_ref()?.vm.counters().ok());
    let (safepoint, reader) = (jvm.current_safepoint(), jvm.reader.as_mut()?);
    let (heap, heap_pools) = reader.vm.heap_and_pools(&reader.flags).ok().unzip();
    let stats = JvmStats {
        time,
        pid: jvm.process.pid,
        cpu_ns: ticks_to_ns(stat.utime + stat.stime),
        resident_bytes: stat.rss * procfs::page_size(),
        heap,
        heap_pools: heap_pools.unwrap_or_default(),
        resources: jvm.resources.latest.clone(),
        safepoint,
        deadlocks: jvm.deadlocks.latest.clone(),
        counters,
        families: jvm.probes.families.clone(),
        threads: if with_threads { thread_stats(&jvm.process, reader) } else { Vec::new() },
    };
    (!jvm.process.is_exiting()).then_some(stats)
}

fn thread_stats(process: &Process, reader: &mut VmReader) -> Vec<ThreadStats> {
    let now_ns = monotonic_ns();
    let Ok(threads) = process.threads() else { return Vec::new() };
    let stats = threads.map(|thread| ThreadStats {
        name: reader
            .thread_name(thread.inner_tid, now_ns)
            .map_or(format!("[{}]", thread.name), |name| name.to_string()),
        tid: thread.tid,
        state: thread.state,
        cpu_ns: thread.cpu_ns,
    });
    stats.collect()
}
