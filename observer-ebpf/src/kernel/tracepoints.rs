//! System calls and kernel tracepoints as probes. They fire for the whole host, and are dropped here
//! unless a traced JVM's thread is running.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use observer_ebpf::spec::{
    Cookie, MAX_SYSCALLS, TRACEPOINT_ARGUMENTS, X86_64_ORIGINAL_RAX, X86_64_REGISTERS,
};
use observer_ebpf::state::MAX_JVMS;

use crate::capture;
use crate::maps::{CONTROL, JVM_SLOTS, SYSCALL_SPECS};
use crate::sys::{self, SharedWord};
use crate::task::Task;

#[raw_tracepoint]
pub fn syscall_entry(context: RawTracePointContext) -> u32 {
    on_syscall(sys::context_word::<0>(context.as_ptr()), sys::context_word::<1>(context.as_ptr()), 0);
    0
}

#[raw_tracepoint]
pub fn syscall_return(context: RawTracePointContext) -> u32 {
    let registers = sys::context_word::<0>(context.as_ptr());
    on_syscall(registers, sys::read_kernel(registers + 8 * X86_64_ORIGINAL_RAX), MAX_SYSCALLS);
    0
}

/// This program is loaded once for each tracepoint. The tracepoint's arguments take the place of registers.
#[raw_tracepoint]
pub fn tracepoint(context: RawTracePointContext) -> u32 {
    fire::<TRACEPOINT_ARGUMENTS>(sys::patched_spec(), context.as_ptr() as u64);
    0
}

#[inline(always)]
fn on_syscall(registers: u64, number: u64, first: u32) {
    if number < MAX_SYSCALLS.into()
        && let Some(&spec_plus_one) = SYSCALL_SPECS.get(first + number as u32)
        && spec_plus_one != 0
    {
        fire::<{ X86_64_REGISTERS as usize }>(spec_plus_one as u16 - 1, registers);
    }
}

#[inline(always)]
fn fire<const WORDS: usize>(spec: u16, words: u64) {
    if let Some(slot) = sys::lookup(&JVM_SLOTS, Task::current_pid())
        && let Some(control) = CONTROL.get(0)
    {
        let cookie =
            Cookie::new(spec, slot as u16, control.jvms[slot as usize % MAX_JVMS].instance.get() as u32);
        capture::on_hit(cookie, 0, |thread| {
            sys::read_kernel_into(&mut thread.registers[..WORDS], words);
            true
        });
    }
}
