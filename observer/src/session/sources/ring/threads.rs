//! Reads the kernel's records about threads: their starts, mounts, losses and exits.

use observer_ebpf::record::{Header, ThreadRecord};
use observer_events::event::Time;
use observer_events::stream::{EventPipeline, Gap};

use crate::capture::read_pod;
use crate::session::jvm::{Jvm, LiveThread, Registry};
use crate::session::probes::Probe;

/// Reads a record that carries a thread's counters, its park blocker or its stack, ahead of the event that needs them.
pub fn prepare_next_event(thread: &mut LiveThread, header: &Header, body: &[u8]) {
    match header.kind {
        // This record has its two counters in the header's fields.
        Header::THREAD_COUNTERS => {
            thread.cpu_clock.off_cpu_ns = header.time_ns;
            thread.state.java_thread.counters.hits += u64::from(header.stack_pointer);
        }
        Header::BLOCKER => thread.blocker = read_pod(body).unwrap_or_default(),
        _ => thread.raw_stack.add_record(header, body),
    }
}

/// With `times_mounts`, a record that reports another virtual thread comes at the moment of the switch.
pub fn read_thread_record(
    record: &ThreadRecord,
    probes: &[Probe],
    times_mounts: bool,
    registry: &mut Registry,
    pipeline: &mut EventPipeline,
) {
    let ThreadRecord { header, instance, virtual_id, .. } = *record;
    let has_flag = |flag| header.flags & flag != 0;
    let Some(jvm) = registry.jvms.get(&instance) else { return };
    let time = registry.clock.advance(header.time_ns, &jvm.pauses);
    let was_sampled =
        registry.known_thread(record).is_some_and(|known| std::mem::take(&mut known.is_only_sampled));
    if has_flag(Header::THREAD_NEW) && !was_sampled {
        registry.add_thread(record, pipeline);
    } else if let Some(thread) = registry.threads.get_mut(&header.tid) {
        thread.state.thread.kernel_name = Registry::kernel_name(record);
    }

    let Some(thread) = registry.threads.get_mut(&header.tid) else { return };
    let is_switch = std::mem::replace(&mut thread.mounted_for_kernel, virtual_id) != virtual_id;
    if is_switch && times_mounts && !has_flag(Header::THREAD_EXITED) {
        thread.cpu_clock.off_cpu_ns = record.off_cpu_ns;
        thread.charge_cpu(header.time_ns, time);
    }
    let running = thread.running_virtual_thread();
    registry.mount(header.tid, running, pipeline);

    let (Some(thread), Some(jvm)) = (registry.threads.get_mut(&header.tid), registry.jvms.get_mut(&instance))
    else {
        return;
    };
    if thread.state.thread.virtual_id.is_some() && !pipeline.measures_unmounted {
        jvm.on_virtual_thread(probes);
    }
    if has_flag(Header::THREAD_GAP) {
        report_lost_events(record, time, thread, jvm, pipeline);
    }
    if has_flag(Header::THREAD_EXITED) {
        thread.charge_remaining_cpu(record.runtime_ns, time);
        thread.report_unended_wait(jvm, pipeline, time);
        thread.mount(0, jvm, time, pipeline);
        if let Some(thread) = registry.remove_thread(header.tid) {
            pipeline.thread_ended(thread.state, time);
        }
    }
}

fn report_lost_events(
    ThreadRecord { header, gap, .. }: &ThreadRecord,
    time: Time,
    thread: &mut LiveThread,
    jvm: &mut Jvm,
    pipeline: &mut EventPipeline,
) {
    // A rename, or the end of a wait, may be among the lost events.
    thread.invalidate_name();
    thread.losses = thread.losses.saturating_add(1);
    (thread.wait, thread.kernel_wait) = (None, None);
    thread.refresh_name(jvm, pipeline, header.time_ns);
    jvm.reported_losses += gap.events;
    // The VM thread, which runs no Java code, may have collected garbage or redefined classes meanwhile.
    if thread.state.java_id == 0 {
        jvm.gc.reset();
        jvm.stacks.clear_cache();
    }
    let gap = Gap { events: gap.events, frames_closed: gap.frames_closed, frames_opened: gap.frames_opened };
    pipeline.gap(&mut thread.state, &mut jvm.spans, time, gap);
}
