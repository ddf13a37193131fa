//! Finds new JVMs at no cost to a system call: a JVM starts a thread soon after it has mapped libjvm.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use observer_ebpf::record::{Header, HoldRecord};

use crate::maps::{CODE_PAGES, CONTROL, RING, config};
use crate::sys::{self, SharedWord};
use crate::task::Task;

/// On `sched_process_fork`. Reports a process whose code has grown by a library as large as libjvm.
#[raw_tracepoint]
pub fn thread_created(context: RawTracePointContext) -> u32 {
    let task = Task::current();
    if task.leader().0 != Task(sys::context_word::<1>(context.as_ptr())).leader().0 {
        return 0;
    }
    let (pid, pages) = (task.pid(), task.code_pages());
    let before = sys::lookup(&CODE_PAGES, pid).unwrap_or(0);
    let has_grown = pages >= before.saturating_add(config!(libjvm_code_pages));
    if pid == 0 || !has_grown && pages >= before {
        return 0;
    }
    // If the map is full, the process is only reported more often.
    let _ = CODE_PAGES.insert(pid, pages, 0);
    if has_grown {
        report(pid);
    }
    0
}

fn report(pid: u32) {
    if let Some(mut entry) = RING.reserve::<HoldRecord>(0) {
        let header = Header { kind: Header::JVM_CANDIDATE, ..Header::zeroed() };
        entry.write(HoldRecord { header, argument: 0, pid: pid.into(), stack_pointer: 0 });
        entry.submit(sys::WAKEUP);
    } else if let Some(control) = CONTROL.get(0) {
        control.missed_processes.increment();
    }
}
