//! The probe `jvmscope.io`: a traced JVM's system calls on sockets and files, each as it returns.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use observer_ebpf::record::Header;
use observer_ebpf::spec::{Cookie, io_call, io_register};
use observer_ebpf::state::{Control, IO_ACCOUNT, MAX_JVMS};

use crate::maps::{CONTROL, JVM_SLOTS, config, io_call_of};
use crate::sys::{self, SharedWord};
use crate::task::Task;
use crate::thread::ThreadState;
use crate::{capture, endpoint, off_cpu};

#[inline(always)]
fn is_traced(call: u32) -> bool {
    !matches!(call, io_call::NONE | io_call::SELECT | io_call::FUTEX)
}

/// Gives the current thread's JVM, unless its calls are muted. A thread that has had an event saves the search.
#[inline(always)]
fn slot_to_report(control: &Control) -> Option<u32> {
    if let Some(thread) = sys::thread_state(false).filter(|thread| thread.instance != 0)
        && let jvm = &control.jvms[thread.jvm_slot as usize % MAX_JVMS]
        && jvm.instance.get() == thread.instance.into()
    {
        thread.switch_meter.charge_system_call(jvm);
        return (jvm.muted.get() >> IO_ACCOUNT & 1 == 0).then_some(thread.jvm_slot);
    }
    sys::lookup(&JVM_SLOTS, Task::current_pid())
}

/// The time is noted in the overhead budget's gaps too, so that a call that ends after one has its whole length.
#[raw_tracepoint]
pub fn io_entry(context: RawTracePointContext) -> u32 {
    if is_traced(io_call_of(sys::context_word::<1>(context.as_ptr())))
        && let Some(thread) = sys::thread_state(false).or_else(|| {
            sys::lookup(&JVM_SLOTS, Task::current_pid())?;
            ThreadState::current(CONTROL.get(0)?)
        })
    {
        thread.io_began_ns = sys::now_ns();
    }
    0
}

#[raw_tracepoint]
pub fn io_return(context: RawTracePointContext) -> u32 {
    let (registers, result) =
        (sys::context_word::<0>(context.as_ptr()), sys::context_word::<1>(context.as_ptr()));
    let (number, _) = off_cpu::current_call();
    let call = io_call_of(number);
    if is_traced(call)
        && let Some(control) = CONTROL.get(0)
        && let Some(slot) = slot_to_report(control)
    {
        let instance = control.jvms[slot as usize % MAX_JVMS].instance.get() as u32;
        capture::on_hit(Cookie::new(sys::patched_spec(), slot as u16, instance), 0, |thread| {
            let now_ns = sys::now_ns();
            thread.registers[io_register::NUMBER] = number;
            thread.registers[io_register::BYTES] =
                if call == io_call::TRANSFER { (result as i64).max(0) as u64 } else { 0 };
            // A call that began before the attach has no known length.
            thread.registers[io_register::DURATION] =
                if thread.io_began_ns == 0 { 0 } else { now_ns - thread.io_began_ns };
            let header = Header {
                kind: Header::ENDPOINT,
                flags: Header::FOR_EVENT,
                time_ns: now_ns,
                cpu: sys::cpu() as u16,
                ..Header::zeroed()
            };
            // With a full ring the event is tried anyway, so that its loss is counted.
            endpoint::send(&header, call, registers) || sys::unread_bytes() > config!(retry_below).into()
        });
    }
    0
}
