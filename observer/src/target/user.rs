//! Acts as a target's user. JDK 8 lets nobody else attach, and root may be unable to create a container's files.

use anyhow::{Result, anyhow};

use super::Process;

#[derive(Clone, Copy)]
pub struct User {
    uid: u32,
    gid: u32,
}

impl User {
    pub fn of(process: &Process) -> Result<Self> {
        let status = process.proc.status()?;
        Ok(Self { uid: status.euid, gid: status.egid })
    }

    /// Runs `work` on a new thread with the user's effective ids. The real ids stay, so that user can neither signal
    /// nor trace the thread. Without the right to change ids, `work` runs as jvmscope's own user.
    pub fn run_as<T: Send>(self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let as_user = || {
            for (call, id) in [(libc::SYS_setresgid, self.gid), (libc::SYS_setresuid, self.uid)] {
                // SAFETY: the calls take no pointer. libc's own wrappers would change every thread.
                unsafe { libc::syscall(call, u32::MAX, id, u32::MAX) };
            }
            work()
        };
        std::thread::scope(|scope| scope.spawn(as_user).join()).map_err(|_| anyhow!("a thread failed"))?
    }
}
