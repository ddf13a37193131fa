//! Files that jvmscope puts in a target's root. No link there can redirect them, and they go however jvmscope ends.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use nix::fcntl::{OFlag, openat};
use nix::sys::signal::{SigSet, SigmaskHow, sigprocmask};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::unistd::{ForkResult, Pid, UnlinkatFlags, fork, setsid, unlinkat};

use super::Process;
use super::guard::{close_all_but, exit};
use super::library::find_in_root;

/// A JVM that has just been signalled prints its threads if it finds no file that says why.
const GRACE: Duration = Duration::from_secs(1);

pub struct Folder {
    /// As the target spells it.
    pub path: PathBuf,
    found: File,
}

impl Folder {
    pub fn find(process: &Process, path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), found: find_in_root(process, path)? })
    }

    pub fn has(&self, flag: FsFlags) -> bool {
        fstatvfs(&self.found).is_ok_and(|system| system.flags().contains(flag))
    }

    /// An entry, which is not opened, nor followed if it is a link.
    pub fn entry(&self, name: &str) -> io::Result<File> {
        Ok(openat(&self.found, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?
            .into())
    }

    /// `make` gets a path by which to create the entry. It must fail if anything is there already.
    pub fn place<T>(&self, name: &str, make: impl FnOnce(&Path) -> Result<T>) -> Result<(Placed, T)> {
        let mut placed = Placed::new(self.found.try_clone()?, CString::new(name)?, self.path.join(name))?;
        let made = make(format!("/proc/self/fd/{}/{name}", self.found.as_raw_fd()).as_ref())?;
        placed.exists = true;
        Ok((placed, made))
    }
}

/// It is removed when this is dropped, or by a small process if jvmscope dies first.
pub struct Placed {
    /// As the target spells it.
    pub path: PathBuf,
    folder: File,
    name: CString,
    exists: bool,
    janitor: Pid,
    alive: PipeWriter,
}

impl Placed {
    fn new(folder: File, name: CString, path: PathBuf) -> io::Result<Self> {
        let (tracer_gone, alive) = io::pipe()?;
        // SAFETY: the child makes only system calls: it takes no lock, allocates nothing and never returns.
        match unsafe { fork() }? {
            ForkResult::Child => tidy_after_death(&tracer_gone, &folder, &name),
            ForkResult::Parent { child } => {
                Ok(Self { path, folder, name, exists: false, janitor: child, alive })
            }
        }
    }
}

fn tidy_after_death(tracer_gone: &PipeReader, folder: &File, name: &CString) -> ! {
    let _ = sigprocmask(SigmaskHow::SIG_SETMASK, Some(&SigSet::all()), None);
    let _ = (nix::sys::prctl::set_name(c"jvm-janitor"), setsid());
    close_all_but(&mut [tracer_gone.as_raw_fd(), folder.as_raw_fd()]);
    if nix::unistd::read(tracer_gone, &mut [0]) == Ok(0) {
        std::thread::sleep(GRACE);
        let _ = unlinkat(folder, name.as_c_str(), UnlinkatFlags::NoRemoveDir);
    }
    exit()
}

impl Drop for Placed {
    fn drop(&mut self) {
        if self.exists {
            let _ = unlinkat(&self.folder, self.name.as_c_str(), UnlinkatFlags::NoRemoveDir);
        }
        let _ = self.alive.write_all(&[0]);
        let _ = nix::sys::wait::waitpid(self.janitor, None);
    }
}
