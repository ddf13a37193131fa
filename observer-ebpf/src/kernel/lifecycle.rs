//! Raw tracepoints that follow processes: a launched tree, the loading of libjvm, and every exec and exit.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use observer_ebpf::record::Header;
use observer_ebpf::state::{Control, MAX_JVMS};

use crate::maps::{CODE_PAGES, CONTROL, JVM_SLOTS, LOADING_LIBJVM, TREE, config};
use crate::stop;
use crate::sys::{self, SharedWord};
use crate::task::Task;
use crate::thread::ThreadState;

const PROT_EXEC: u64 = 4;

#[raw_tracepoint]
pub fn sched_process_fork(context: RawTracePointContext) -> u32 {
    if TREE.get_ptr(Task::current_pid()).is_none() {
        return 0;
    }
    let child = Task(sys::context_word::<1>(context.as_ptr())).pid();
    if TREE.get_ptr(child).is_none() {
        debug!(&context, "following pid {}", child);
        if let (Err(_), Some(control)) = (TREE.insert(child, 0, 0), CONTROL.get(0)) {
            control.missed_processes.increment();
        }
    }
    0
}

/// The dynamic linker closes libjvm when all of it is mapped and none of it has run.
#[raw_tracepoint]
pub fn sys_enter(context: RawTracePointContext) -> u32 {
    let registers = sys::context_word::<0>(context.as_ptr());
    let number = sys::context_word::<1>(context.as_ptr());
    let argument = |register: u32| sys::read_kernel::<u64>(registers + u64::from(register) * 8);
    if number == config!(abi.mmap_syscall).into() {
        if argument(config!(abi.syscall_arguments[2])) & PROT_EXEC != 0 {
            on_executable_mapping(argument(config!(abi.syscall_arguments[4])) as u32);
        }
    } else if number == config!(abi.close_syscall).into()
        && let Some(descriptor) = sys::lookup(&LOADING_LIBJVM, bpf_get_current_pid_tgid())
        && descriptor == argument(config!(abi.syscall_arguments[0])) as u32
        && let Some(control) = CONTROL.get(0)
    {
        let _ = LOADING_LIBJVM.remove(bpf_get_current_pid_tgid());
        stop::hold(control, Task::current_pid().into(), Header::LIBJVM_MAPPED, 0, 0);
    }
    0
}

fn on_executable_mapping(descriptor: u32) {
    let task = Task::current();
    if task.has_libjvm_open(descriptor)
        && TREE.get_ptr(task.pid()).is_some()
        && LOADING_LIBJVM.insert(bpf_get_current_pid_tgid(), descriptor, 0).is_err()
        && let Some(control) = CONTROL.get(0)
    {
        control.missed_processes.increment();
    }
}

#[raw_tracepoint]
pub fn sched_process_exec(_: RawTracePointContext) -> u32 {
    if let Some(control) = CONTROL.get(0) {
        end_process(control, Task::current_pid(), 0);
    }
    0
}

#[raw_tracepoint]
pub fn sched_process_exit(_: RawTracePointContext) -> u32 {
    let Some(control) = CONTROL.get(0) else { return 0 };
    let task = Task::current();
    let (pid, last) = (task.pid(), task.is_last_thread());
    // This runs before jvmscope's descriptors close and continue whatever is stopped.
    if pid == config!(tracer_pid) && task.tid() == pid {
        control.disarmed.set(1);
    }
    let _ = LOADING_LIBJVM.remove(bpf_get_current_pid_tgid());
    if let Some(thread) = sys::thread_state(false)
        && thread.instance != 0
        && control.stopped.get() == 0
    {
        thread.set_activity(ThreadState::EXITED);
        thread.request_record(Header::THREAD_EXITED);
        thread.send_record(sys::now_ns());
    }
    if last {
        let _ = TREE.remove(pid);
        end_process(control, pid, task.exit_status());
    }
    0
}

fn end_process(control: &Control, pid: u32, status: u32) {
    let _ = CODE_PAGES.remove(pid);
    if let Some(slot) = sys::lookup(&JVM_SLOTS, pid) {
        let jvm = &control.jvms[slot as usize % MAX_JVMS];
        if jvm.pid.get() == pid.into() {
            jvm.ended.set(u64::from(status) << 32 | 1);
        }
        let _ = JVM_SLOTS.remove(pid);
    }
}
