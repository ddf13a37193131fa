//! The release files: a static binary in a tarball, and a Debian package.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{licences, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Release {
    pub tarball: PathBuf,
    pub package: PathBuf,
}

pub fn build(sh: &Shell) -> Result<Release> {
    let binary = workspace::release_binary(sh)?;
    let folder = workspace::fresh_folder(sh, "dist")?;
    let (root, name) = (folder.join("root"), format!("jvmscope-{VERSION}-x86_64-linux"));
    lay_out(sh, &binary, &root.join("usr"))?;
    sh.write_file(root.join("DEBIAN/control"), control())?;
    cmd!(sh, "chmod -R u=rwX,go=rX {root}").quiet().run()?;

    let (tarball, package) =
        (folder.join(format!("{name}.tar.gz")), folder.join(format!("jvmscope_{VERSION}_amd64.deb")));
    cmd!(sh, "tar --create --gzip --owner=0 --group=0 --sort=name --file {tarball} --directory {root}")
        .args([&format!("--transform=s/^usr/{name}/"), "usr"])
        .quiet()
        .run()?;
    cmd!(sh, "dpkg-deb --root-owner-group --build {root} {package}").quiet().ignore_stdout().run()?;
    sh.remove_path(root)?;
    eprintln!("xtask: wrote {} and {}", tarball.display(), package.display());
    Ok(Release { tarball, package })
}

fn lay_out(sh: &Shell, binary: &Path, prefix: &Path) -> Result<()> {
    let bin = sh.create_dir(prefix.join("bin"))?;
    cmd!(sh, "strip -o {bin}/jvmscope {binary}").quiet().run()?;
    let libraries = sh.create_dir(prefix.join("lib/jvmscope"))?;
    cmd!(sh, "{binary} instrument --write-agent {libraries}/libjvmscope.so").quiet().run()?;
    sh.copy_file("deploy/jvmscope.service", sh.create_dir(prefix.join("lib/systemd/system"))?)?;
    cmd!(sh, "{binary} write-share {prefix}/share").quiet().run()?;
    cmd!(sh, "gzip -9 --no-name --recursive {prefix}/share/man").quiet().run()?;
    let documents = sh.create_dir(prefix.join("share/doc/jvmscope"))?;
    cmd!(sh, "cp --recursive README.md CHANGELOG.md SECURITY.md docs LICENSE-MIT LICENSE-APACHE observer-ebpf/LICENSE-GPL-2.0 {documents}").quiet().run()?;
    Ok(sh.write_file(documents.join("copyright"), licences::notices(sh)?)?)
}

fn control() -> String {
    format!(
        "Package: jvmscope
Version: {VERSION}
Architecture: amd64
Maintainer: The jvmscope project
Section: java
Priority: optional
Description: trace and profile running JVMs through eBPF
 Shows calls, collections, locks, threads, allocations and more, with Java
 stacks, and runs SystemTap's HotSpot scripts with no kernel module.
"
    )
}
