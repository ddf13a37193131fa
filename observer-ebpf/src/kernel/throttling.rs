//! Reports the times for which a CPU quota has throttled a traced JVM.

use bytemuck::Zeroable;
use observer_ebpf::record::{Header, ThrottledRecord};
use observer_ebpf::state::{MAX_JVMS, THROTTLE_SLOTS};

use crate::maps::{CONTROL, JVM_SLOTS, THROTTLED_NS, config};
use crate::off_cpu::has_room;
use crate::sys::{self, SharedWord, typed_field};
use crate::task::Task;

/// A cgroup's run queue on each CPU adds up the time for which its quota has throttled it, as each such time ends.
/// The first thread to run afterwards finds the total changed. `next` is that thread's task, as a typed pointer.
#[inline(always)]
pub fn follow(next: u64) {
    let queue: u64 = typed_field(next, config!(kernel.task_run_queue));
    let process: u32 = typed_field(next, config!(kernel.task_group_id));
    let total_ns: u64 = typed_field(queue, config!(kernel.run_queue_throttled));
    let Some(last) = THROTTLED_NS.get_ptr_mut(process % THROTTLE_SLOTS).map(sys::per_cpu) else { return };
    let [last_queue, last_process, last_ns] = core::mem::replace(last, [queue, process.into(), total_ns]);
    if total_ns > last_ns && last_queue == sys::opaque(&last[0]) && last_process == process.into() {
        report(Task(next), total_ns - last_ns);
    }
}

#[inline(never)]
fn report(task: Task, length_ns: u64) {
    if let Some(slot) = sys::lookup(&JVM_SLOTS, task.pid())
        && let Some(control) = CONTROL.get(0)
        && has_room()
    {
        let header = Header { kind: Header::THROTTLED, time_ns: sys::now_ns(), ..Header::zeroed() };
        let instance = control.jvms[slot as usize % MAX_JVMS].instance.get();
        sys::send(bytemuck::bytes_of(&ThrottledRecord { header, instance, length_ns }));
    }
}
