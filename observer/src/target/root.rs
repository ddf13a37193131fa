//! Opens files in a target's root, which the target controls.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use procfs::process::MemoryMap;

use super::Process;

/// `map_files` is always the right file, but needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE. Without
/// them the path is followed inside the target's root, and must lead to the same inode.
pub fn open_mapped(process: &Process, map: &MemoryMap, path: &Path) -> Result<File> {
    let exact = process.entry(&format!("map_files/{:x}-{:x}", map.address.0, map.address.1));
    if let Ok(found) =
        nix::fcntl::open(&exact, OFlag::O_PATH | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty())
    {
        return open_found(found.into());
    }
    let found = find_in_root(process, path)
        .ok()
        .filter(|found| found.metadata().is_ok_and(|file| file.ino() == map.inode));
    open_found(found.context(
        "it has been replaced or is out of reach; run jvmscope as root, or with CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH and CAP_CHECKPOINT_RESTORE",
    )?)
}

/// Returns an `O_PATH` descriptor, so the file is not opened yet. No symlink can lead out of the root.
pub fn find_in_root(process: &Process, path: &Path) -> Result<File> {
    let root = File::open(process.entry("root")).with_context(|| process.no_access())?;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
    Ok(openat2(root, path, how)?.into())
}

/// Opens what [`find_in_root`] found. It checks the type first, because opening a device could have effects. It does
/// not wait for the owner of the file to give up a lease.
pub fn open_found(found: File) -> Result<File> {
    ensure!(found.metadata()?.is_file(), "it is not a regular file");
    let path = format!("/proc/self/fd/{}", found.as_raw_fd());
    Ok(File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?)
}
