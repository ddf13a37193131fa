//! The peer that only puts a record in a ring.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::Setup;
use super::running::Running;
use crate::{packages, workspace};

/// A folder with the program and its loader.
pub fn build(sh: &Shell) -> Result<PathBuf> {
    packages::apt_install(sh, &["llvm-22"])?;
    let folder = workspace::fresh_folder(sh, "bare")?;
    cmd!(sh, "llvm-mc-22 --triple=bpfel --filetype=obj -o {folder}/bare.o xtask/src/bench/bare.s").run()?;
    let build = cmd!(sh, "cargo build --release --locked --package jvmscope --example bare-record");
    sh.copy_file(workspace::executable(build, "bare-record")?, &folder)?;
    Ok(folder)
}

/// On method entries and returns. The last line of `output` is the count of records.
pub fn start(setup: &Setup, pid: u32, output: &Path) -> Result<Running> {
    let (folder, libjvm) =
        (setup.bare.as_ref().context("the bare peer was not built")?, setup.jdk().libjvm()?);
    let notes = String::from_utf8(Command::new("readelf").arg("--notes").arg(&libjvm).output()?.stdout)?;
    let of_methods = notes
        .split("Name: ")
        .filter(|note| note.starts_with("method__entry\n") || note.starts_with("method__return\n"));
    let addresses = of_methods.filter_map(|note| note.split_once("Location: 0x")?.1.split(',').next());
    let mut loader = Command::new(folder.join("bare-record"));
    loader.arg(folder.join("bare.o")).arg(&libjvm).arg(pid.to_string()).args(addresses);
    let mut running = Running::start(&mut loader, File::create(output)?)?;
    running.await_message("attached")?;
    Ok(running)
}
