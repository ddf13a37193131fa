//! Classifies a sampled thread by its name and its frames. Both are needed, since JDK 8 does not name its own threads,
//! and a stripped libjvm does not name its functions.

use std::rc::Rc;

use observer_events::event::sample::{Frame, FunctionKind, ThreadRole};

const COMPILER_THREADS: [&str; 3] = ["C1 Compiler", "C2 Compiler", "JVMCI"];
const COLLECTOR_THREADS: [&str; 8] =
    ["GC Thread", "G1 ", "ZWorker", "ZDriver", "XWorker", "XDriver", "Shenandoah", "ParGC"];
const COMPILER_FUNCTIONS: [&str; 1] = ["CompileBroker::"];
const COLLECTOR_FUNCTIONS: [&str; 8] = [
    "GangWorker::",
    "WorkerThread::",
    "GCTaskThread::",
    "Concurrent",
    "VM_G1",
    "VM_Parallel",
    "VM_Serial",
    "VM_GenCollect",
];

/// `is_java_thread` says that the VM lists the thread as a `JavaThread`.
pub fn thread_role(
    thread_name: &str,
    is_java_thread: bool,
    frames: &[Rc<Frame>],
    is_complete: bool,
) -> ThreadRole {
    let names = || frames.iter().map(|frame| &frame.function.names);
    let starts = |name: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let is = |threads: &[&str], functions: &[&str]| {
        starts(thread_name, threads)
            || names().any(|names| names.kind == FunctionKind::Vm && starts(&names.name, functions))
    };
    if names().any(|names| names.kind.is_java()) {
        ThreadRole::Java
    } else if is(&COMPILER_THREADS, &COMPILER_FUNCTIONS) {
        ThreadRole::Compiler
    } else if is(&COLLECTOR_THREADS, &COLLECTOR_FUNCTIONS) {
        ThreadRole::Collector
    } else if is_java_thread && !is_complete {
        ThreadRole::Java
    } else if names().any(|names| names.kind == FunctionKind::Native)
        && names().all(|names| names.kind != FunctionKind::Vm)
    {
        ThreadRole::Native
    } else {
        ThreadRole::Vm
    }
}
