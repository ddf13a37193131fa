//! Temporary files in a target's root. No symlink there can redirect them, and they are removed however jvmscope ends.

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
use super::root::find_in_root;

/// The delay before the janitor removes a file. A JVM that has just got SIGQUIT prints a thread dump if its attach
/// file is gone.
const GRACE: Duration = Duration::from_secs(1);

pub struct TargetDirectory {
    /// The path in the target's root.
    pub path: PathBuf,
    found: File,
}

impl TargetDirectory {
    pub fn find(process: &Process, path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), found: find_in_root(process, path)? })
    }

    pub fn has(&self, flag: FsFlags) -> bool {
        fstatvfs(&self.found).is_ok_and(|system| system.flags().contains(flag))
    }

    /// Returns an `O_PATH` descriptor for an entry, which is neither opened nor followed if it is a symlink.
    pub fn entry(&self, name: &str) -> io::Result<File> {
        Ok(openat(&self.found, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?
            .into())
    }

    /// `make` gets a path by which to create the entry, and must fail if anything is there already.
    pub fn create_temporary<T>(
        &self,
        name: &str,
        make: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<(TemporaryFile, T)> {
        let mut file =
            TemporaryFile::new(self.found.try_clone()?, CString::new(name)?, self.path.join(name))?;
        let made = make(format!("/proc/self/fd/{}/{name}", self.found.as_raw_fd()).as_ref())?;
        file.exists = true;
        Ok((file, made))
    }
}

/// The file is removed when this is dropped, or by a small janitor process if jvmscope dies first.
pub struct TemporaryFile {
    /// The path in the target's root.
    pub path: PathBuf,
    directory: File,
    name: CString,
    exists: bool,
    janitor: Pid,
    alive: PipeWriter,
}

impl TemporaryFile {
    fn new(directory: File, name: CString, path: PathBuf) -> io::Result<Self> {
        let (tracer_gone, alive) = io::pipe()?;
        // SAFETY: the child makes only system calls: it takes no lock, allocates nothing and never returns.
        match unsafe { fork() }? {
            ForkResult::Child => run_janitor(&tracer_gone, &directory, &name),
            ForkResult::Parent { child } => {
                Ok(Self { path, directory, name, exists: false, janitor: child, alive })
            }
        }
    }
}

fn run_janitor(tracer_gone: &PipeReader, directory: &File, name: &CString) -> ! {
    let _ = sigprocmask(SigmaskHow::SIG_SETMASK, Some(&SigSet::all()), None);
    let _ = (nix::sys::prctl::set_name(c"jvm-janitor"), setsid());
    close_all_but(&mut [tracer_gone.as_raw_fd(), directory.as_raw_fd()]);
    if nix::unistd::read(tracer_gone, &mut [0]) == Ok(0) {
        std::thread::sleep(GRACE);
        let _ = unlinkat(directory, name.as_c_str(), UnlinkatFlags::NoRemoveDir);
    }
    exit()
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        if self.exists {
            let _ = unlinkat(&self.directory, self.name.as_c_str(), UnlinkatFlags::NoRemoveDir);
        }
        let _ = self.alive.write_all(&[0]);
        let _ = nix::sys::wait::waitpid(self.janitor, None);
    }
}
