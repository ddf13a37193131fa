//! Compiles and links jvmscope for arm64. Nothing here runs it.

use std::os::unix::fs::symlink;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::ebpf::RUST;
use crate::{cache, packages, workspace};

pub const PACKAGES: &[&str] = &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"];
const TARGET: &str = "aarch64-unknown-linux-gnu";

pub fn build(sh: &Shell) -> Result<()> {
    packages::apt_install(sh, PACKAGES)?;
    let library = cache::entry(&format!("rust-std-{TARGET}-{RUST}"), |folder| {
        packages::conda_install(sh, &["--no-deps", &format!("rust-std-{TARGET}={RUST}")], folder)
    })?;
    let sysroot = workspace::fresh_folder(sh, "sysroot-arm64")?;
    symlink(
        library.join("lib/rustlib").join(TARGET),
        sh.create_dir(sysroot.join("lib/rustlib"))?.join(TARGET),
    )?;
    let build = cmd!(sh, "cargo build --locked --package jvmscope --target {TARGET}")
        .env("CARGO_ENCODED_RUSTFLAGS", format!("--sysroot={}\x1f-Cdebuginfo=0", sysroot.display()))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    Ok(build.run()?)
}
