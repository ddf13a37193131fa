//! Closes uprobe links so that no breakpoint stays behind, whenever and however jvmscope ends.
//!
//! The kernel removes a breakpoint in the task that drops the link's last reference. If that task has a fatal signal
//! pending, it cannot reach the JVM's page, gives up silently, and the `int3` stays for good. Every thread gets
//! such a signal when its process exits or is killed. A process that is already exiting takes no more signals, so
//! the last reference is always dropped by an exit: that of a child made for the purpose, or else jvmscope's own.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::SigSet;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, pipe2, read};
use syscalls::{Sysno, syscall};

use crate::target::close_all_but;

const CHILD_STACK_BYTES: usize = 64 << 10;
const STACK_ALIGNMENT: usize = 16;

/// A new child has a copy of every descriptor, so no other links may be closed until it has closed its copies.
static HANDING_OVER: Mutex<()> = Mutex::new(());
static DETACHING: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// The descriptors of uprobe links. Dropping them starts the detaching, and does not wait for it.
#[derive(Default)]
pub struct OpenLinks {
    pub descriptors: Vec<OwnedFd>,
    /// This is held until the kernel has finished detaching, so that its other owner can tell.
    pub lease: Arc<()>,
}

impl Drop for OpenLinks {
    /// The kernel takes 70 ms to close a perf link, so a separate thread waits for that.
    fn drop(&mut self) {
        if self.descriptors.is_empty() {
            return;
        }
        let (descriptors, lease) = (std::mem::take(&mut self.descriptors), self.lease.clone());
        let thread = std::thread::Builder::new().name("detach".into()).spawn(move || {
            close_in_child(descriptors);
            drop(lease);
        });
        let mut detaching = DETACHING.lock().unwrap_or_else(PoisonError::into_inner);
        detaching.retain(|thread| !thread.is_finished());
        detaching.extend(thread);
    }
}

/// Returns once the uprobes of every dropped link have been removed from their processes.
pub fn wait_until_detached() {
    let threads = std::mem::take(&mut *DETACHING.lock().unwrap_or_else(PoisonError::into_inner));
    for thread in threads {
        let _ = thread.join();
    }
}

/// If no child can be started, the links are closed here, which is safe unless jvmscope is killed meanwhile.
fn close_in_child(links: Vec<OwnedFd>) {
    let mut stack = vec![0; CHILD_STACK_BYTES];
    if let Ok(child) = hand_over(links, &mut stack) {
        // The child shares this memory, and runs on `stack`. No signal can interrupt the wait.
        let _ = waitpid(child, Some(WaitPidFlag::__WCLONE));
    }
}

fn hand_over(links: Vec<OwnedFd>, stack: &mut [u8]) -> nix::Result<Pid> {
    let _alone = HANDING_OVER.lock().unwrap_or_else(PoisonError::into_inner);
    // The child inherits this signal mask, and so runs none of jvmscope's handlers.
    SigSet::all().thread_block()?;
    // Each side learns of the other's progress from the end of a pipe.
    let (child_has_closed, in_child) = pipe2(OFlag::O_CLOEXEC)?;
    let (parent_has_closed, in_parent) = pipe2(OFlag::O_CLOEXEC)?;
    let (awaited, last) = (parent_has_closed.as_raw_fd(), in_child.as_raw_fd());
    let kept = Vec::from_iter(links.iter().map(AsRawFd::as_raw_fd).chain([awaited, last]));
    let mut arguments = ChildArguments { kept, last, awaited };
    let top = stack.as_mut_ptr_range().end.map_addr(|address| address & !(STACK_ALIGNMENT - 1));
    // SAFETY: the child makes bare system calls alone, and is done with `arguments` before it closes `last`, which is
    // awaited below. Its stack outlives it. With no exit signal, only a wait with `__WCLONE` sees it.
    let child = Errno::result(unsafe {
        libc::clone(child_main, top.cast(), libc::CLONE_VM, (&raw mut arguments).cast())
    })?;
    drop(in_child);
    let _ = read(&child_has_closed, &mut [0]);
    drop(links);
    drop(in_parent);
    Ok(Pid::from_raw(child))
}

struct ChildArguments {
    kept: Vec<RawFd>,
    last: RawFd,
    awaited: RawFd,
}

/// The child's main function. It keeps the links open until the parent has closed its copies, and then exits.
extern "C" fn child_main(arguments: *mut c_void) -> c_int {
    // SAFETY: the parent does not touch the arguments until `last` is closed.
    let ChildArguments { ref mut kept, last, awaited } = *unsafe { &mut *arguments.cast::<ChildArguments>() };
    close_all_but(kept);
    let mut byte = 0u8;
    // SAFETY: the descriptors are this process's own copies, and `byte` is on its stack.
    unsafe {
        let _ = syscall!(Sysno::close, last);
        let _ = syscall!(Sysno::read, awaited, &raw mut byte, 1);
        let _ = syscall!(Sysno::exit_group, 0);
    }
    0
}
