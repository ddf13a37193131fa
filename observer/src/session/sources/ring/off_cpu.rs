//! Reads the kernel's records of why threads were off the CPU.

use observer_ebpf::blocker::Blocker;
use observer_ebpf::record::{ClockRecord, Header, ResumedRecord, ThrottledRecord, WakeupRecord};
use observer_events::event::wait::{OffCpu, WaitKind, Wakeup};
use observer_events::stream::EventPipeline;

use crate::capture::{endpoint, read_pod};
use crate::dump::Status;
use crate::session::jvm::{OpenWait, Registry};

/// Every thread that wakes takes a moment to get a CPU. Less than this counts as part of the wait before it.
const NOTABLE_RUN_QUEUE_NS: u64 = 100_000;
/// The probes report a shorter wait well enough without its owner.
const NOTABLE_OWNED_WAIT_NS: u64 = 1_000_000;

pub fn read_endpoint(header: &Header, record: &[u8], registry: &mut Registry) -> Option<()> {
    let thread = registry.threads.get_mut(&header.tid).filter(|thread| thread.state.is_in_call())?;
    let began = registry.clock.advance(header.time_ns, &registry.jvms.get(&thread.instance)?.pauses);
    thread.kernel_wait = Some((OpenWait::for_endpoint(endpoint::decode(record)?, began), header.time_ns));
    Some(())
}

/// `sets_clock` is for a thread whose events carry no CPU time of their own.
pub fn read_resumed(
    record: &[u8],
    sets_clock: bool,
    registry: &mut Registry,
    pipeline: &mut EventPipeline,
) -> Option<()> {
    // The longer record begins as the shorter does.
    let (ClockRecord { header, cpu_ns }, measures_cpu) = (read_pod(record)?, registry.measures_cpu());
    let thread = registry.threads.get_mut(&header.tid)?;
    if sets_clock {
        (thread.cpu_clock.off_cpu_ns, thread.cpu) = (header.time_ns.wrapping_sub(cpu_ns), header.cpu);
    }
    let kernel_wait = thread.kernel_wait.take();
    let ResumedRecord { off_cpu, .. } = read_pod(record)?;
    let in_kernel = kernel_wait.filter(|(_, left_ns)| *left_ns == off_cpu.left_ns);
    let jvm =
        registry.jvms.get_mut(&thread.instance).filter(|_| measures_cpu && thread.state.is_in_call())?;
    let time = registry.clock.advance(header.time_ns, &jvm.pauses);
    let ready_ns = match off_cpu.woken_ns {
        woken_ns if woken_ns == off_cpu.left_ns => woken_ns,
        // Some kernels fire no tracepoint in certain tasks, and a timeout may interrupt one of those.
        0 => header.time_ns,
        woken_ns if header.time_ns.saturating_sub(woken_ns) < NOTABLE_RUN_QUEUE_NS => header.time_ns,
        woken_ns => woken_ns,
    };
    let (blocked_ns, throttled_ns) =
        (ready_ns.saturating_sub(off_cpu.left_ns), jvm.throttling.overlap_ns(ready_ns, header.time_ns));
    let blocked = match (in_kernel, Status::of_bits(off_cpu.blocker.status).wait_kind()) {
        (Some((wait, _)), _) => Some((wait.endpoint(), None)),
        (None, Some(kind)) if thread.wait.is_none() || blocked_ns >= NOTABLE_OWNED_WAIT_NS => {
            let (class, owner) = jvm.name_blocker(&off_cpu.blocker, header.time_ns);
            Some(((kind, class), owner))
        }
        (None, _) => None,
    };
    let run_queue_ns = header.time_ns.saturating_sub(ready_ns).saturating_sub(throttled_ns);
    let waits = blocked
        .map(|((kind, detail), owner)| OffCpu { time, kind, detail, owner, elapsed_ns: blocked_ns })
        .into_iter()
        .chain(
            [(WaitKind::Throttled, throttled_ns), (WaitKind::RunQueue, run_queue_ns)]
                .map(|(kind, elapsed_ns)| OffCpu { time, kind, detail: None, owner: None, elapsed_ns }),
        );
    waits.filter(|wait| wait.elapsed_ns > 0).for_each(|wait| pipeline.off_cpu(&thread.state, &wait));
    Some(())
}

pub fn read_wakeup(
    &WakeupRecord { header, left_ns, class, waker_tid, waker_inner_tid }: &WakeupRecord,
    registry: &mut Registry,
    pipeline: &mut EventPipeline,
) -> Option<()> {
    let thread = registry.threads.get(&header.tid).filter(|thread| thread.state.is_in_call())?;
    let jvm = registry.jvms.get_mut(&thread.instance)?;
    let known = registry.threads.get(&waker_tid).filter(|waker| waker.instance == thread.instance);
    let known = known.map(|waker| &waker.state.thread);
    let waker = match known.and_then(|waker| Some((waker, waker.java_name.clone()?))) {
        Some((waker, name)) => {
            jvm.blockers.remember(waker_inner_tid, name, header.time_ns);
            waker.own_name()
        }
        None => jvm.blockers.thread(jvm.reader.as_mut()?, waker_inner_tid, header.time_ns)?,
    };
    let wakeup = Wakeup {
        time: registry.clock.advance(header.time_ns, &jvm.pauses),
        waker,
        waker_key: known.map_or(waker_tid.into(), |waker| waker.key()),
        class: jvm.name_blocker(&Blocker { class, ..Blocker::default() }, header.time_ns).0,
        elapsed_ns: header.time_ns.saturating_sub(left_ns),
    };
    pipeline.wakeup(&thread.state, &wakeup);
    Some(())
}

pub fn read_throttled(
    &ThrottledRecord { header, instance, length_ns }: &ThrottledRecord,
    registry: &mut Registry,
) -> Option<()> {
    registry.jvms.get_mut(&(instance as u32))?.throttling.add(header.time_ns, length_ns);
    Some(())
}
