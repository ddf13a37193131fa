//! Waits, in a JVM that was started with the agent, for jvmscope to begin a session.
//!
//! The wait is on a pair of sockets that have no name. Only a process that may trace the JVM can get the other end.

use core::ffi::c_void;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicI32, AtomicPtr};

use super::jni::Vm;
use super::socket::{Descriptor, Socket};
use super::sys;
use crate::control::attach_error;
use crate::live::protocol::MODE_PREFIX;

/// See [`crate::control::STANDBY_SYMBOL`].
// SAFETY: no other library has this symbol.
#[unsafe(export_name = "jvmscope_standby")]
pub static OTHER_END: AtomicI32 = AtomicI32::new(-1);
static VM: AtomicPtr<*const *const c_void> = AtomicPtr::new(core::ptr::null_mut());

/// Until it is woken, the agent asks nothing of the JVM, and so costs it nothing.
pub fn start(vm: Vm) {
    let Some([own, other]) = Socket::pair().filter(|_| VM.swap(vm.0, SeqCst).is_null()) else { return };
    if sys::spawn(wait, own.0.0 as usize) {
        OTHER_END.store(other.0.0, SeqCst);
        core::mem::forget([own, other]);
    }
}

extern "C" fn wait(descriptor: usize) -> usize {
    // A program that has closed the descriptor may have used its number again.
    let (own, vm) =
        (core::mem::ManuallyDrop::new(Socket(Descriptor(descriptor as i32))), Vm(VM.load(SeqCst)));
    let mut buffer = [0; MODE_PREFIX.len()];
    while let Some((mode, sent)) = own.receive(&mut buffer) {
        let Some(socket) = sent.map(Socket) else { continue };
        let open = || socket.duplicate().inspect(|socket| socket.send_bytes(&0i32.to_le_bytes()));
        let is_live = mode == MODE_PREFIX.as_bytes();
        let attach = |_| if is_live { super::live::attach(vm, open) } else { super::attach(vm, open) };
        if let code @ 1.. = vm.with_attached_thread(attach).unwrap_or(attach_error::NOT_YET) {
            socket.send_bytes(&code.to_le_bytes());
        }
    }
    OTHER_END.store(-1, SeqCst);
    0
}
