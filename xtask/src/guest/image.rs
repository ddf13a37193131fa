//! The guest's whole file system, as an initramfs, so that the kernel needs no driver for a disk.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::jdk::Jdk;
use crate::workspace;

const SETPRIV: &str = "/usr/bin/setpriv";

pub fn build(sh: &Shell, binary: &Path, folder: &Path) -> Result<PathBuf> {
    let classes = workspace::fixture_classes(sh)?;
    let jdk = Jdk::temurin_21(sh)?;
    let (home, libjvm) = (&jdk.home, jdk.libjvm()?);

    let files = sh.create_dir(folder.join("files"))?;
    let in_files = sh.push_dir(&files);
    for name in ["bin", "dev", "proc", "sys", "tmp"] {
        sh.create_dir(name)?;
    }
    sh.copy_file("/bin/busybox", "bin/busybox")?;
    // Busybox's own cannot drop a capability.
    sh.copy_file(SETPRIV, "bin/setpriv")?;
    sh.copy_file(binary, "bin/jvmscope")?;
    sh.copy_file(workspace::root().join("xtask/src/guest/init.sh"), "init")?;
    cmd!(sh, "cp --recursive {home} jdk").quiet().run()?;
    cmd!(sh, "cp --recursive {classes} classes").quiet().run()?;
    // It fails for a static binary, and still lists what the other needs.
    let needed = cmd!(sh, "ldd {binary} {libjvm} {SETPRIV}").ignore_status().ignore_stderr().read()?;
    for word in needed.lines().filter_map(system_library) {
        let copy = files.join(word.trim_start_matches('/'));
        sh.create_dir(copy.parent().unwrap_or(&files))?;
        sh.copy_file(word, copy)?;
    }

    drop(in_files);
    pack(sh, &files)
}

/// Replaces the folder `files` with an initramfs beside it.
pub fn pack(sh: &Shell, files: &Path) -> Result<PathBuf> {
    let initramfs = files.with_file_name("initramfs.cpio");
    let in_files = sh.push_dir(files);
    let names = cmd!(sh, "find .").read()?;
    cmd!(sh, "busybox cpio -o -H newc -R 0:0 -F {initramfs}").stdin(names).quiet().run()?;
    drop(in_files);
    sh.remove_path(files)?;
    Ok(initramfs)
}

/// The path in a line of `ldd`'s such as `libc.so.6 => /lib/libc.so.6 (0x7f00)`.
fn system_library(line: &str) -> Option<&str> {
    line.strip_prefix('\t')?.split(' ').find(|word| word.starts_with('/'))
}
